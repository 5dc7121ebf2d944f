"""Latent factors of links and of ratings, as features."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.columns import Target
from latentdb.columns.screening import choose_low_rank
from latentdb.features.catalogue import pairings

SCHEMA = """
    CREATE TABLE reader (reader_id INTEGER PRIMARY KEY);
    CREATE TABLE book (book_id INTEGER PRIMARY KEY);
    CREATE TABLE loan (reader_id INTEGER REFERENCES reader, book_id INTEGER REFERENCES book);
    CREATE TABLE fine (fine_id INTEGER PRIMARY KEY, reader_id INTEGER REFERENCES reader, due REAL);
"""


def test_a_value_follows_the_kinds_of_thing_that_its_parent_is_linked_to(write_database, tmp_path):
    """No reader has two fines, and no column tells a reader's taste."""
    rng, readers = np.random.default_rng(0), np.arange(600)
    borrowers = readers.repeat(8)
    loans = {"reader_id": borrowers, "book_id": borrowers % 3 + 3 * rng.integers(40, size=4800)}
    due = 10.0 * (readers % 3) + rng.normal(size=600)
    fines = {"fine_id": readers, "reader_id": readers, "due": np.where(readers < 60, np.nan, due)}
    tables = {"reader": {"reader_id": readers}, "book": {"book_id": range(120)}, "loan": loans}
    frames = {name: pd.DataFrame(own) for name, own in (tables | {"fine": fines}).items()}
    frames["loan"] = frames["loan"].drop_duplicates()
    path = write_database(tmp_path / "library.sqlite", frames, SCHEMA)
    ldb.fit(path, target="fine.due", threads=1, max_seconds=600).save(tmp_path / "model.ldb")
    answers = (model := ldb.load(tmp_path / "model.ldb")).predict(table="fine.due")
    assert np.sqrt(np.mean((answers["expected"] - due[:60]) ** 2)) < 1.5
    answers = model.predict(answers[["fine_id"]][:12], table="fine.due", explain=True)
    assert answers["because"].str.contains("latent factor").mean() > 0.5


@pytest.fixture(scope="module")
def ratings():
    """Tastes, a price that all dislike, and a length that only those of one taste like."""
    rng, count = np.random.default_rng(0), 4000
    tastes, kinds = rng.normal(size=(120, 2)), rng.normal(size=(60, 2))
    user, film = np.divmod(rng.choice(120 * 60, count, replace=False), 60)
    price, length, noise = rng.normal(size=(3, count))
    stars = (tastes[user] * kinds[film]).sum(axis=1) - 0.5 * price + 0.6 * tastes[user, 0] * length
    columns = {"user_id": user, "film_id": film, "price": price, "length": length, "luck": noise}
    stars += 0.2 * rng.normal(size=count)
    return tastes, pd.DataFrame({"id": range(count), **columns, "stars": stars, "liked": stars > 0})


def fitted(frame, column, folder):
    frame = frame.astype({"user_id": str, "film_id": str})
    frame[column] = frame[column].where(frame["id"] >= 200)
    wide = {"keys": ["id"], "attributes": list(frame)[1:], "target": column}
    ldb.fit(frame, **wide, threads=1, max_seconds=600).save(folder / "model.ldb")
    return frame, ldb.load(folder / "model.ldb")


def test_scores_and_vectors_join_the_side_columns(ratings, tmp_path):
    frame, model = fitted(ratings[1].drop(columns="liked"), "stars", tmp_path)
    errors = model.predict(table="stars")["expected"] - ratings[1]["stars"][:200]
    assert np.sqrt(np.mean(errors**2)) < 0.55  # The score and the price alone would leave 0.63.
    because = model.predict(frame[["id"]][:10], table="stars", explain=True)["because"]
    assert because.str.contains(r"latent factors of user_id = \d+ and film_id").mean() > 0.5
    luck = Target(model.view, model.answerer("stars").target.table, "luck")
    assert not choose_low_rank(luck, luck.known)
    own = [model.predict(frame[300:301].assign(stars=x), table="stars") for x in (-5.0, 5.0)]
    assert own[0]["expected"].equals(own[1]["expected"])


def test_a_truth_has_a_factor_model_too(ratings, tmp_path):
    frame, model = fitted(ratings[1][["id", "user_id", "film_id", "liked"]], "liked", tmp_path)
    answers = model.predict(table="liked")
    assert np.mean((answers["probability"] > 0.5) == ratings[1]["liked"][:200]) > 0.7
    because = model.predict(frame[["id"]][:10], table="liked", explain=True)["because"]
    assert because.str.contains("% that liked is true").mean() > 0.5


RATINGS = """
    CREATE TABLE user (user_id INTEGER PRIMARY KEY, age REAL);
    CREATE TABLE film (film_id INTEGER PRIMARY KEY);
    CREATE TABLE rating (id INTEGER PRIMARY KEY, user_id INTEGER REFERENCES user,
        film_id INTEGER REFERENCES film, stars REAL);
"""


def test_a_parent_is_known_by_what_it_rates_highly(ratings, write_database, tmp_path):
    """Who rates what is random."""
    ages, users = 40 + 10 * ratings[0][:, 1], np.arange(120)
    tables = {
        "user": pd.DataFrame({"user_id": users, "age": np.where(users < 20, np.nan, ages)}),
        "film": pd.DataFrame({"film_id": range(60)}),
        "rating": ratings[1][["id", "user_id", "film_id", "stars"]],
    }
    path = write_database(tmp_path / "films.sqlite", tables, RATINGS)
    ldb.fit(path, target="age", threads=1, max_seconds=600).save(tmp_path / "model.ldb")
    model = ldb.load(tmp_path / "model.ldb")
    errors = model.predict(table="user.age")["expected"] - ages[:20]
    assert np.sqrt(np.mean(errors**2)) < 0.6 * ages[:20].std()
    # The two parents are no columns of their own here, but they still group the rows.
    assert pairings(model.view, "rating", "stars") == [("user_id", "film_id")]
