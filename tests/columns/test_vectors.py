"""Latent factors of links, as features."""

import numpy as np
import pandas as pd

import latentdb as ldb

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
    answers = ldb.load(tmp_path / "model.ldb").predict(table="fine.due", explain=True)
    assert np.sqrt(np.mean((answers["expected"] - due[:60]) ** 2)) < 1.5
    assert answers["because"].str.contains("latent factor").mean() > 0.5
