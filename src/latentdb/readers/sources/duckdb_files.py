"""DuckDB files, opened read-only and with no access to other files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet
from latentdb.readers.sources.frames import read_frame
from latentdb.readers.sources.sql_tables import Declared, Wanted, declared, finished
from latentdb.spelling import quoted
from latentdb.tables import ForeignKey

_TABLES = """
    SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables
    WHERE table_catalog = current_database() ORDER BY ALL
"""
_KEYS = """
    SELECT constraint_column_names, referenced_table, referenced_column_names
    FROM duckdb_constraints()
    WHERE schema_name = ? AND table_name = ? AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
"""
_CLOSED = dict.fromkeys(
    ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"), False
)


def _title(schema: str, name: str) -> str:
    return name if schema == "main" else f"{schema}.{name}"


def read_duckdb(path: Path, wanted: Wanted) -> list[Sheet]:
    import duckdb

    try:
        connection = duckdb.connect(path, read_only=True, config=dict[str, Any](_CLOSED))
    except duckdb.Error as error:
        raise Error(
            f"Cannot read {path} as a DuckDB database ({_reason(error)}); check the file, and "
            "close any other connection to it."
        ) from None
    with connection:
        rows = connection.sql(_TABLES).fetchall()
        places = {_title(schema, name): (schema, name) for schema, name, _ in rows}
        usual = [name for schema, name, view in rows if schema == "main" and not view]
        others = [title for title in places if title not in usual]
        sheets, failed = [], {}
        for title in (titles := wanted.among(usual, others, str(path))):
            try:
                sheets.append(_table(connection, *places[title], path))
            except duckdb.Error as error:
                failed[title] = f" ({_reason(error)})"
    unread = [] if wanted.only else [title for title in others if title not in titles]
    return finished(sheets, unread, failed, str(path))


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _table(connection: Any, schema: str, name: str, path: Path) -> Sheet:
    place = f"{quoted(schema)}.{quoted(name)}"
    relation, title = connection.sql(f"SELECT * FROM {place}"), _title(schema, name)
    types = [_declared(kind.id) for kind in relation.types]
    sheet = read_frame(relation.to_arrow_table(), title, origin=f"{path}, table {title}")
    keys = connection.execute(_KEYS, [schema, name]).fetchall()
    primary: list[str] = next((own for own, table, _ in keys if not table), [])
    foreign = [
        ForeignKey(tuple(own), _title(schema, table), tuple(to)) for own, table, to in keys if table
    ]
    return replace(declared(sheet, types, primary, foreign), paths=(str(path),))


def _declared(kind: str) -> Declared:
    if kind in ("varchar", "enum"):
        return "text" if kind == "varchar" else "enum"
    return "number" if "int" in kind or kind in ("double", "float", "decimal") else "other"
