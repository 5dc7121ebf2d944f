"""Answers name their entities, and metrics stand beside their baselines."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb

PLAYS = pd.DataFrame(
    [(user, song) for user in range(40) for song in range(30) if (user + song) % 3 == 0][1:],
    columns=["user", "song"],
)
TITLES = pd.DataFrame({"song": range(29), "title": [f"Song {n}" for n in range(29)]})
QUICK = {"model": "cp", "rank": 3, "threads": 1}


@pytest.fixture(scope="module")
def model():
    return ldb.fit(PLAYS, names=TITLES, same="none", **QUICK)


def test_names_from_the_fit_are_saved_and_shown(model, tmp_path):
    model.save(tmp_path / "plays.ldb")
    best = ldb.load(tmp_path / "plays.ldb").suggest(top=1, explain=True)
    assert best.iloc[0, :3].tolist() == ["0", "0", "Song 0"] and list(best)[2] == "song_name"
    assert "Song " in best["because"][0]
    asked = model.predict(pd.DataFrame({"user": [1, 1, 1], "song": [2, 29, 99]}))
    assert asked["song_name"].tolist() == ["Song 2", "", ""]
    assert model.similar(3, 1, domain="song")["song_name"][0].startswith("Song ")


def test_names_can_be_given_or_dropped_when_asking(model):
    users = pd.DataFrame({"user": [0], "name": ["Ann"]})
    assert model.suggest(top=1, names=users).loc[0, ["user_name", "song_name"]].tolist() == [
        "Ann",
        "Song 0",
    ]
    assert "song_name" not in model.suggest(top=1, names="none")
    with pytest.raises(ldb.Error, match="could be those of user, song"):
        model.suggest(names=users.rename(columns={"user": "id"}))


def test_a_name_column_is_used_unless_it_is_kept_out(tmp_path):
    songs = TITLES.assign(kind=np.array(["a", "b", "c"])[TITLES["song"] % 3])
    data = {"songs": songs, "plays": PLAYS}
    named = ldb.fit(data, **QUICK)
    assert named.suggest(table="plays", top=1)["song_name"][0].startswith("Song ")
    ldb.fit(data, names="none", **QUICK).save(path := tmp_path / "plays.ldb")
    assert b"Song 1" not in path.read_bytes()


def test_a_fit_that_its_limit_cut_says_so(model):
    assert "cut short" not in str(model) and "(frequencies alone: " in str(model)
    assert "cut short" in str(ldb.fit(PLAYS, max_seconds=0.0, **QUICK))
