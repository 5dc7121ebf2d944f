import sqlite3

import pytest

from latentdb.readers import summarize


@pytest.fixture
def write(tmp_path):
    """Saves text, byte for byte, and gives its path."""

    def write(text, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def listed():
    """A table's observations as (label, ..., value), in its own order."""

    def listed(source):
        table = source.table() if hasattr(source, "tables") else source
        labels = [
            domain.labels[row] for domain, row in zip(table.domains, table.cells, strict=True)
        ]
        return list(zip(*labels, table.values.tolist(), strict=True))

    return listed


@pytest.fixture
def contents(listed):
    def contents(database):
        about = summarize(database)
        return about["tables"], about["domains"], [listed(table) for table in database.tables]

    return contents


@pytest.fixture
def sqlite(tmp_path):
    """Runs a script in a new SQLite file, and gives its path."""

    def sqlite(script, name="data.sqlite"):
        connection = sqlite3.connect(tmp_path / name)
        connection.executescript(script)
        connection.close()
        return tmp_path / name

    return sqlite


@pytest.fixture
def kinds():
    """The kind of each modelled column of one of the user's tables."""

    def kinds(database, name=None):
        (records,) = (one for one in database.records if name in (None, one.name))
        return {c: database.table(table).kind for c, table in records.tables.items() if c}

    return kinds
