"""A small shop in which every kind of column follows from something."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb

SCHEMA = """
    CREATE TABLE customer (customer_id INTEGER PRIMARY KEY, name TEXT, segment TEXT, spent REAL);
    CREATE TABLE sale (sale_id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customer,
        amount REAL, till TEXT, gift BOOLEAN, sold DATE, shipped DATE, luck REAL);
"""


def write(path, tables, schema=SCHEMA):
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(schema)
        for name, frame in tables.items():
            frame.to_sql(name, db, if_exists="append", index=False)
    return path


@pytest.fixture(scope="session")
def write_database():
    return write


@pytest.fixture(scope="session")
def truth():
    rng, count = np.random.default_rng(0), 480
    owner, segment = rng.permutation(count) % 60, np.arange(60) % 3
    amount = 20 + 40 * segment[owner] + rng.normal(size=count) * np.where(segment[owner] == 2, 6, 1)
    sold = np.datetime64("2024-01-01") + rng.integers(0, 300, count)
    sale = {
        "sale_id": range(count),
        "customer_id": owner,
        "amount": amount,
        "till": [f"till {own // 2}" for own in owner],
        "gift": segment[owner] == 1,
        "sold": sold.astype(str),
        "shipped": (sold + 3).astype(str),
        "luck": rng.normal(size=count),
    }
    customer = {
        "customer_id": range(60),
        "name": [f"Customer {n}" for n in range(60)],
        "segment": np.array(["low", "middle", "high"])[segment],
        "spent": np.bincount(owner, amount),
    }
    return {"customer": pd.DataFrame(customer), "sale": pd.DataFrame(sale)}


@pytest.fixture(scope="session")
def shop(truth, tmp_path_factory):
    """Each of five columns is blank in a different eighth of the sales."""
    sale = truth["sale"].astype(object)
    for at, column in enumerate(["amount", "till", "gift", "shipped", "luck"]):
        sale.loc[at::8, column] = None
    return write(tmp_path_factory.mktemp("shop") / "shop.sqlite", truth | {"sale": sale})


@pytest.fixture(scope="session")
def model(shop):
    columns = ["amount", "till", "gift", "shipped", "luck"]
    return ldb.fit(shop, target=[f"sale.{name}" for name in columns], threads=1, max_seconds=600)
