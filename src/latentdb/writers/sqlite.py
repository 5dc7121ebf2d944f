"""SQLite databases: new ones, and copies in which some values change."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.spelling import quoted
from latentdb.tables import Ints
from latentdb.tables.mixed import as_strings, single

_DECLARED = {
    pa.types.is_boolean: "BOOLEAN",
    pa.types.is_integer: "INTEGER",
    pa.types.is_floating: "REAL",
    pa.types.is_decimal: "NUMERIC",
    pa.types.is_date: "DATE",
    pa.types.is_timestamp: "TIMESTAMP",
    pa.types.is_binary: "BLOB",
    pa.types.is_large_binary: "BLOB",
    pa.types.is_union: "",
}


def _declared(field: pa.Field) -> str:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return next((name for test, name in _DECLARED.items() if test(kind)), "TEXT")


def _values(column: Any) -> list[Any]:
    """As SQLite stores them: dates and decimals go in as text."""
    column = single(column)
    if pa.types.is_union(column.type):
        plain = (int, float, str, bytes, type(None))
        return [v if isinstance(v, plain) else str(v) for v in column.to_pylist()]
    native = _declared(pa.field("", column.type)) in ("BOOLEAN", "INTEGER", "REAL", "BLOB")
    return (column if native else as_strings(column)).to_pylist()


@contextmanager
def _drafting(path: str) -> Iterator[sqlite3.Connection]:
    """A draft needs no journal, since it replaces nothing until it is whole."""
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA journal_mode = MEMORY")
            database.execute("PRAGMA synchronous = OFF")
            # Each column's updates visit most pages, so up to 256 MB of them stay in memory.
            database.execute("PRAGMA cache_size = -262144")
            yield database
            database.commit()
    except (sqlite3.Error, OverflowError) as error:
        raise Error(f"Cannot write the SQLite database: {error}. Choose another format.") from None


def write_database(tables: Mapping[str, pa.Table], path: str) -> None:
    with _drafting(path) as database:
        database.execute("BEGIN")
        for name, rows in tables.items():
            columns = ", ".join(f"{quoted(f.name)} {_declared(f)}".strip() for f in rows.schema)
            database.execute(f"CREATE TABLE {quoted(name)} ({columns})")
            insert = f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * rows.num_columns)})"
            for block in rows.to_batches(1 << 16):
                database.executemany(insert, zip(*map(_values, block.columns), strict=True))


def update_copy(
    source: Path, path: str, changes: Mapping[str, tuple[pa.Table, Mapping[str, Ints]]]
) -> int:
    """Copy a database, and give each table's changed rows of each column their new values.

    Columns that the table lacks are added. Returns how many values its constraints refused.
    """
    with _drafting(path) as database:
        with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as original:
            original.backup(database)
        database.execute("BEGIN")
        # Triggers would change other values, so they are away while the updates run.
        listing = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
        triggers = database.execute(listing).fetchall()
        for name, _ in triggers:
            database.execute(f"DROP TRIGGER {quoted(name)}")
        refused = sum(_update(database, name, *change) for name, change in changes.items())
        for _, statement in triggers:
            database.execute(statement)
    return refused


def _update(
    database: sqlite3.Connection, name: str, rows: pa.Table, changed: Mapping[str, Ints]
) -> int:
    table, refused = quoted(name), 0
    about = database.execute(
        "SELECT name, pk, hidden FROM pragma_table_xinfo(?)", [name]
    ).fetchall()
    keys = {quoted(column): rows[column] for column, place, _ in about if place}
    if not keys or any(key.null_count for key in keys.values()):
        # With all columns if there is an index, so that rows come in the order that they were read.
        indexed = database.execute("SELECT 1 FROM pragma_index_list(?)", [name]).fetchall()
        listing = f"SELECT _rowid_{', *' if indexed else ''} FROM {table}"
        numbers = [row[0] for row in database.execute(listing)]
        keys = {"_rowid_": pa.array(numbers)}
    generated = {column: hidden for column, _, hidden in about}
    condition = " AND ".join(f"{key} = ?" for key in keys)
    for column, at in changed.items():
        if column not in generated:
            kind = _declared(rows.field(column)).replace("BOOLEAN", "INTEGER")
            kind = kind if kind in ("INTEGER", "REAL") else "TEXT"  # as STRICT tables allow
            if pa.types.is_boolean((own := rows[column]).type) and not own.null_count:
                kind, at = f"{kind} DEFAULT 0", np.flatnonzero(own)  # Most rows need no update.
            database.execute(f"ALTER TABLE {table} ADD COLUMN {quoted(column)} {kind}")
        if len(at) and not generated.get(column):
            values = (_values(one.take(at)) for one in (rows[column], *keys.values()))
            update = f"UPDATE OR IGNORE {table} SET {quoted(column)} = ? WHERE {condition}"
            refused += len(at) - database.executemany(update, zip(*values, strict=True)).rowcount
    return refused
