"""A query can only SELECT: no files, no extensions, no network, and no change to the model."""

import select
import socket

import pytest

from latentdb.errors import Error
from latentdb.queries.engine import Engine
from queries.dense import Dense, asking, people

ask = asking([Dense("t", {"who": people(2)}, [1, 2], "measurements")])
OUTSIDE = [
    "SELECT * FROM read_csv('{file}')",
    "SELECT * FROM read_text('{file}')",
    "SELECT * FROM '{file}'",
    "SELECT * FROM t, LATERAL read_csv('{file}')",
    "SELECT (SELECT COUNT(*) FROM glob('{folder}/*'))",
    "SELECT * FROM query('FROM read_csv(''{file}'')')",
    "SELECT * FROM read_csv('{url}/a.csv')",
    "COPY (SELECT 1) TO '{folder}/new.csv'",
    "ATTACH '{folder}/new.duckdb'",
    "EXPORT DATABASE '{folder}/export'",
    "INSTALL httpfs FROM '{url}'",
    "LOAD '{file}'",
    "SET enable_external_access = true",
    "SELECT 1; COPY (SELECT 1) TO '{folder}/new.csv'",
]
CHANGES = [
    "DELETE FROM t",
    "DROP TABLE __stored0",
    "CREATE TABLE u AS SELECT 1",
    "SELECT 1 INTO u",
    "WITH gone AS (DELETE FROM __stored0 RETURNING *) SELECT * FROM gone",
    "SELECT * FROM enable_logging()",
    "PRAGMA version",
]


@pytest.fixture
def places(tmp_path):
    """A file and a listening socket, neither of which may be touched."""
    (file := tmp_path / "private.csv").write_text("word\nhidden\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        yield {"file": file.as_posix(), "folder": tmp_path.as_posix(), "url": url}
        assert not select.select([server], [], [], 0)[0]
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "word\nhidden\n"


@pytest.mark.parametrize("sql", OUTSIDE + CHANGES)
def test_only_the_model_is_read(sql, places):
    assert len(ask("FROM t")) == 2
    with pytest.raises(Error):
        ask(sql.format(**places))
    assert len(ask("FROM t")) == 2


@pytest.mark.parametrize("sql", OUTSIDE)
def test_duckdb_refuses_without_our_parser(sql, places):
    sql = sql.replace("FROM t,", "FROM range(1),").format(**places)
    with (
        pytest.raises(Error, match=r"disabled|one SELECT|does not exist"),
        Engine().session() as session,
    ):
        session.select(sql).fetchall()
