"""Several tables in one fit, with no options."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentdb as ldb
from api.conftest import GENRES
from latentdb.autodiff import Parameters
from latentdb.models import Batch
from latentdb.selection.defaults import recipe_for
from latentdb.selection.request import Request
from latentdb.training.plan import plan
from objectives.test_contract import EXACT, check_gradient

QUICK = {"rank": 2, "penalty": 1.5, "threads": 1}


def numbers(column):
    return column.astype(int).to_numpy()


def test_blank_classes_are_filled_with_their_probabilities(music):
    filled = music.predict(table="track_genre")
    assert numbers(filled["id"]).tolist() == list(range(0, 180, 7))
    assert filled["genre"].tolist() == GENRES[numbers(filled["id"]) % 3].tolist()
    assert filled["probability"].between(0.6, 1, inclusive="neither").all()


def test_skewed_numbers_are_filled_with_positive_intervals(music):
    filled = music.predict(table="track_bytes")
    filled = filled[numbers(filled["id"]) % 30 != 2]
    assert "gamma-log" in music.summary["likelihood"]
    assert_allclose(filled["expected"], 1e6 * 8.0 ** (numbers(filled["id"]) % 3), rtol=0.8)
    assert ((filled["lower"] > 0) & (filled["upper"] > filled["expected"])).all()


def test_suggestions_follow_a_listeners_genre(music):
    best = music.suggest(table="likes", per="listener", top=3)
    assert np.mean(numbers(best["listener"]) % 3 == numbers(best["track"]) % 3) > 0.95
    assert {answerer.column for answerer in music.answerers} == {"probability", "expected"}


def test_a_join_agrees_with_its_cells(music):
    found = music.query(
        "SELECT g.genre FROM likes l JOIN track_genre g ON l.track = g.id "
        "WHERE l.listener = '1' AND l.track = '7' AND g.genre = 'jazz'"
    )
    like = music.predict([("1", "7")], table="likes")["probability"][0]
    genre = music.predict([("7", "jazz")], table="track_genre")["probability"][0]
    assert found["probability"].tolist() == pytest.approx([like * genre], rel=1e-4)


def test_units_do_not_matter(tables, write):
    other = tables | {
        "track": tables["track"].assign(bytes=tables["track"]["bytes"] * 1e-9),
        "listener": tables["listener"].assign(shoe=tables["listener"]["shoe"] * 1e4 + 1e9),
    }
    first, second = (ldb.fit(write(own), **QUICK) for own in (tables, other))
    sizes = [model.predict(table="track_bytes")["expected"] for model in (first, second)]
    assert_allclose(sizes[0] * 1e-9, sizes[1], rtol=0.1)
    genres = [model.predict(table="track_genre")["probability"] for model in (first, second)]
    assert_allclose(*genres, atol=0.03)


def test_the_command_fits_fills_and_reloads(tables, write, run):
    run("fit", write(tables), "--rank", 2, "--penalty", 1.5, "--threads", 1)
    header, *rows = run("predict", "music.ldb", "--table", "track_genre").rows
    assert header[:3] == ["id", "genre", "probability"]
    assert [row[1] for row in rows] == [GENRES[int(row[0]) % 3] for row in rows]
    assert len(rows) == 26


def test_a_reloaded_model_answers_alike(music, tmp_path):
    music.save(tmp_path / "music.ldb")
    again = ldb.load(tmp_path / "music.ldb")
    for table in ("track_genre", "track_bytes"):
        pd.testing.assert_frame_equal(again.predict(table=table), music.predict(table=table))


def test_similar_tracks_share_a_genre(music):
    assert (numbers(music.similar("100", top=5).iloc[:, 0]) % 3 == 1).all()


def test_a_new_entity_with_attributes_alone_gets_predictions(music):
    track = pd.DataFrame({"id": [900, 901], "album": 4, "genre": ["jazz", None], "bytes": 8e6})
    extended = ldb.extend(music, {"track": track})
    assert extended.predict([("901",)], table="track_genre")["genre"].tolist() == ["jazz"]
    fans = extended.suggest({"track": "900"}, top=10, table="likes")
    assert (numbers(fans["listener"]) % 3 == 1).all()
    usual = music.suggest({"track": "4"}, top=10, table="likes")["probability"].mean()
    assert fans["probability"].mean() == pytest.approx(usual, rel=0.5)


def test_a_new_class_can_be_predicted(music):
    genres = ["soul"] * 5 + [None]
    tracks = pd.DataFrame({"id": range(900, 906), "album": 4, "genre": genres, "bytes": 1e9})
    extended = ldb.extend(music, {"track": tracks})
    chances = extended.predict([("905", "soul"), ("0", "soul")], table="track_genre")["probability"]
    assert chances[0] > 5 * chances[1]


def likes(tables):
    return pd.DataFrame(
        {name: name[0] + keys.astype(str) for name, keys in tables["likes"].items()}
    )


@pytest.mark.parametrize(
    "extra",
    [
        {"track": ["t1"], "value": [3.5]},
        {"track": ["t1", "t2", "t3"], "value": [7, 7, 7]},
        {"track": ["t1", "t2"], "value": [None, None]},
        {"track": ["t1", "t2", "t2"], "count": [1, 10**6, 3]},
        {"track": [f"t{n}" for n in range(50)], "value": np.geomspace(1e-30, 1e30, 50)},
        {"shop": ["a", "a", "b"], "town": ["x", "y", "x"], "day": ["mon", "tue", "tue"]},
    ],
    ids=["one row", "constant", "blank", "counts", "wild", "unrelated"],
)
def test_a_useless_table_does_no_harm(tables, extra):
    model = ldb.fit({"likes": likes(tables), "extra": pd.DataFrame(extra)}, **QUICK)
    assert model.summary["hidden"]["likes"]["roc_auc"] > 0.8


def test_a_small_table_of_facts_gets_probabilities(tables):
    loud = pd.DataFrame({"track": [f"t{n}" for n in range(90)], "value": np.arange(90) % 3 == 2})
    model = ldb.fit({"likes": likes(tables), "loud": loud}, **QUICK)
    chances = model.predict([(f"t{n}",) for n in range(90, 180)], table="loud")["probability"]
    assert np.mean((chances > 0.5) == (np.arange(90) % 3 == 2)) > 0.85


def test_labels_spread_through_a_graph():
    rng = np.random.default_rng(0)
    ends = rng.integers(100, size=(2, 500)) * 2 + rng.integers(2, size=500)
    graph = pd.DataFrame({"subject": ends[0], "relation": "cites", "object": ends[1]})
    graph[["subject", "object"]] = "n" + graph[["subject", "object"]].astype(str)
    known = pd.DataFrame({"node": [f"n{n}" for n in range(40)], "value": ["even", "odd"] * 20})
    found = ldb.fit({"graph": graph, "side": known}, **QUICK).predict(
        [(node,) for node in graph["subject"].unique()], table="side"
    )
    assert np.mean((found["value"] == "odd") == numbers(found["node"].str[1:]) % 2) > 0.95


def test_one_table_of_classes_is_fitted():
    rng = np.random.default_rng(0)
    rows = [(f"u{u}", f"q{q}", GENRES[(u + q) % 3]) for u in range(30) for q in range(30)]
    frame = pd.DataFrame(rows, columns=["user", "question", "value"])
    blank = rng.random(len(frame)) < 0.2
    filled = ldb.fit(frame.assign(value=frame["value"].mask(blank)), threads=1).predict()
    assert len(filled.merge(frame, on=["user", "question", "value"])) > 0.95 * blank.sum()


# On these few facts sgd stops by itself at 0.71, however many iterations it is allowed.
@pytest.mark.parametrize(
    ("options", "least"),
    [({"solver": "sgd"}, 0.7), ({"nonnegative": True}, 0.75), ({"model": "cp"}, 0.75)],
)
def test_options_serve_a_database(tables, write, options, least):
    model = ldb.fit(write(tables), iterations=30, **QUICK | {"rank": 4} | options)
    assert model.summary["hidden"]["likes"]["roc_auc"] > least


def test_the_linked_model_has_the_right_gradient_and_sides(music):
    database = music.database
    planned = plan(database, recipe_for(database, ldb.Linked(2), Request()), EXACT)
    vector = np.random.default_rng(0).normal(0, 0.2, planned.layout.size)
    check_gradient(planned.objective, vector)
    p = Parameters(planned.layout.views(vector))
    for scorer in planned.scorers:
        table = scorer.table
        every = scorer.scores(p, Batch(table.cells, table.shape)).value
        few = Batch(table.cells[:, :3], table.shape)
        assert_allclose(scorer.scores(p, few).value, every[:3])
        for key, labels in enumerate(few.cells):
            assert_allclose(scorer.block(p, few, key).value[range(3), labels], every[:3])


def test_a_table_is_never_its_own_trait(music):
    database, member = music.database, music.members[0]
    rows = {
        name: block.rows for name, block in member.layout.blocks.items() if block.rows is not None
    }
    table = database.table("track_genre")
    shuffled = replace(table, cells=np.stack([table.cells[0], table.cells[1, ::-1]]))
    tables = tuple(shuffled if other is table else other for other in database.tables)
    _, scorers = member.recipe.bind(replace(database, tables=tables), rows)
    at, batch = tables.index(shuffled), Batch(table.cells, table.shape)
    before, after = (
        s[at].scores(Parameters(member.values), batch) for s in (member.scorers, scorers)
    )
    assert_allclose(after.value, before.value, atol=1e-6)


def test_no_named_model_is_offered_in_place_of_predictors(caplog):
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user_id": range(30), "age": rng.normal(40, 9, 30)})
    likes = pd.DataFrame(np.argwhere(rng.random((30, 12)) < 0.3), columns=["user_id", "film_id"])
    with caplog.at_level("INFO", "latentdb"):
        model = ldb.fit({"users": users, "likes": likes}, threads=1)
    assert model.predictors and model.members and "Read 2 tables" in caplog.text
    assert "without the search" not in caplog.text
