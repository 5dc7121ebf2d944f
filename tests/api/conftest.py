import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from cli.conftest import run  # noqa: F401

SCHEMA = """
CREATE TABLE album (id INTEGER PRIMARY KEY, label TEXT);
CREATE TABLE track (id INTEGER PRIMARY KEY, album INTEGER REFERENCES album, genre TEXT, bytes REAL);
CREATE TABLE listener (id INTEGER PRIMARY KEY, shoe REAL);
CREATE TABLE likes (
    listener INTEGER REFERENCES listener, track INTEGER REFERENCES track,
    PRIMARY KEY (listener, track)
);
"""
GENRES = np.array(["folk", "jazz", "rock"])


@pytest.fixture(scope="session")
def tables():
    """A track's genre is its number modulo 3, as is its album's, and a listener's favourite.

    Every seventh track lacks its genre and the one after it its size. Shoes are noise.
    """
    rng, tracks = np.random.default_rng(0), np.arange(180)
    chances = np.where(np.arange(60)[:, None] % 3 == tracks % 3, 0.3, 0.005)
    sizes = (
        1e6 * 8.0 ** (tracks % 3) * rng.lognormal(0, 0.1, 180) * np.where(tracks % 30 == 2, 8, 1)
    )
    return {
        "album": pd.DataFrame({"id": range(30), "label": [f"label {n % 6}" for n in range(30)]}),
        "track": pd.DataFrame(
            {
                "id": tracks,
                "album": tracks % 30,
                "genre": np.where(tracks % 7, GENRES[tracks % 3], None),
                "bytes": np.where(tracks % 7 == 1, np.nan, sizes),
            }
        ),
        "listener": pd.DataFrame({"id": range(60), "shoe": rng.normal(40, 3, 60)}),
        "likes": pd.DataFrame(
            np.argwhere(rng.random(chances.shape) < chances), columns=["listener", "track"]
        ),
    }


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    def write(tables):
        path = tmp_path_factory.mktemp("music") / "music.sqlite"
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(SCHEMA)
            for name, frame in tables.items():
                frame.to_sql(name, connection, if_exists="append", index=False)
        return path

    return write


@pytest.fixture(scope="session")
def music(tables, write):
    return ldb.fit(write(tables), threads=1)
