"""SQLite files and database URLs, read through SQLAlchemy and never written."""

import os
import re
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import sqlalchemy as sql

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.sources.frames import sheet_of
from latentdb.readers.sources.sql_tables import (
    Declared,
    Wanted,
    declared,
    finished,
    public_url,
)
from latentdb.tables import ForeignKey
from latentdb.tables.mixed import exact
from latentdb.tables.originals import Source

Place = tuple[str | None, str]
"""A table's schema, unless that is the default one, and its name."""

# A parent table gives the rows of its partitions and heirs too.
_PARTITIONS = """
    SELECT nspname, relname FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
"""
_MYSQL = ("mysql", "mariadb")
# For a URL that names no driver: those that install without a compiler.
_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql", "mariadb": "pymysql"}
_PACKAGES = {
    "psycopg": '"psycopg[binary]"',
    "psycopg2": "psycopg2-binary",
    "pymysql": '"pymysql[rsa]"',
    "mysqldb": "mysqlclient",
    "mysqlconnector": "mysql-connector-python",
}
# SQLAlchemy overlooks a MySQL foreign key if one of its names holds a bracket or a backtick.
_MYSQL_LINKS = """
    SELECT constraint_name, column_name, referenced_table_name, referenced_column_name
    FROM information_schema.key_column_usage
    WHERE table_schema = DATABASE() AND table_name = :name AND referenced_table_schema = DATABASE()
    ORDER BY constraint_name, ordinal_position
"""
_READ_ONLY = {
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
}


def _reason(error: Exception, url: str) -> str:
    """The driver's first line, unless it quotes any piece of the password or the parameters."""
    cause = getattr(error, "orig", None) or error
    numbered = len(cause.args) == 2 and isinstance(cause.args[0], int)  # MySQL's (code, text)
    reason = str(cause.args[1] if numbered else cause).strip().partition("\n")[0]
    reason = reason.partition(" with text ")[0]  # SQLite quotes a value that it cannot decode
    rest = url.partition("://")[2]
    login = rest.rpartition("@")[0] or rest.partition("/")[0]
    secret = f"{login.partition(':')[2]}&{rest.partition('?')[2]}&{rest.partition(';')[2]}"
    pieces = re.split(r"[:/@?&=;#]", f"{secret}&{unquote(secret)}")
    return "" if any(piece and piece in reason for piece in pieces) else f" ({reason})"


def read_url(url: str, wanted: Wanted) -> list[Sheet]:
    origin = public_url(url)
    if url.lower().startswith(("http:", "https:", "ftp:", "s3:", "gs:")):
        raise Error(f"Cannot read {origin}: only database URLs are read; download the file first.")
    try:
        parsed = sql.make_url(re.sub("^postgres:", "postgresql:", url))
        if parsed.get_backend_name() == "sqlite":
            return read_sqlite(Path(parsed.database or ""), wanted)
        return _read(_engine(parsed, origin), origin, wanted, url)
    except (Error, MemoryError):
        raise
    except Exception as error:  # given a bad parameter, drivers raise errors of every class
        message = f"Cannot read {origin}; check the URL, password and server.{_reason(error, url)}"
    # Raised out here so that the driver's exception, which may quote the URL, is not attached.
    raise Error(message)


def _engine(url: Any, origin: str) -> Any:
    if url.drivername in _DRIVERS:
        url = url.set(drivername=f"{url.drivername}+{_DRIVERS[url.drivername]}")
    if url.get_backend_name() in _MYSQL and not (url.database or {"database", "db"} & {*url.query}):
        raise Error(f"{origin} names no database; put /NAME after the server.")
    driver = url.get_driver_name()
    # PyMySQL would send text as Latin-1, but the server holds the password in UTF-8.
    login = {"password": url.password.encode()} if driver == "pymysql" and url.password else {}
    try:
        return sql.create_engine(url, poolclass=sql.NullPool, connect_args=login)
    except ImportError as error:
        package = _PACKAGES.get(driver, error.name)
        raise Error(f"Reading {origin} needs its driver: run pip install {package}.") from None


def read_sqlite(path: Path, wanted: Wanted) -> list[Sheet]:
    file = path.resolve()
    # In WAL mode even a reader makes files beside the database, unless told that none can change.
    sealed = not os.access(file.parent, os.W_OK) and not Path(f"{file}-wal").exists()
    address = f"{file.as_uri()}?mode=ro{'&immutable=1' * sealed}"
    engine = sql.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=sql.NullPool
    )
    try:
        sheets = _read(engine, str(path), wanted)
    except sql.exc.DBAPIError as error:
        raise Error(
            f"Cannot read {path} as a SQLite database ({error.orig}); check the file."
        ) from None
    return [
        replace(s, paths=(str(path),), source=s.source and replace(s.source, database=path))
        for s in sheets
    ]


def _read(engine: Any, origin: str, wanted: Wanted, url: str = "") -> list[Sheet]:
    with engine.connect() as connection, warnings.catch_warnings():
        warnings.simplefilter("ignore", sql.exc.SAWarning)  # column types that it does not know
        if statement := _READ_ONLY.get(engine.dialect.name):
            connection.exec_driver_sql(statement)
        catalog = sql.inspect(connection)
        usual, others = _places(connection, catalog)
        places, sheets = usual | others, []
        indexes = _indexes(connection)
        titles = wanted.among([t for t in usual if t not in indexes], [*others, *indexes], origin)
        failed = {}
        for title in titles:
            try:
                sheets.append(_table(connection, catalog, title, places, origin))
            except sql.exc.SQLAlchemyError as error:
                if getattr(error, "connection_invalidated", False):
                    raise
                failed[title] = _reason(error, url)
    unread = [] if wanted.only else [title for title in others if title not in titles]
    sheets = finished(sheets, unread, failed, origin)
    if sheets and (virtual := [n for n, own in indexes.items() if own and n not in titles]):
        sheets[0] = sheets[0].remark(f"Did not read the search indexes {', '.join(virtual)}.")
    return sheets


def _places(connection: Any, catalog: Any) -> tuple[dict[str, Place], dict[str, Place]]:
    """By their titles: the tables of the default schema, and then views and all other tables."""
    postgres = catalog.dialect.name == "postgresql"
    pieces = set(map(tuple, connection.exec_driver_sql(_PARTITIONS))) if postgres else set()
    home = catalog.default_schema_name
    tables = sorted(name for name in catalog.get_table_names() if (home, name) not in pieces)
    usual: dict[str, Place] = {name: (None, name) for name in tables}
    others: dict[str, Place] = {}
    schemas = (
        sorted(set(catalog.get_schema_names()) - {home, "information_schema"}) if postgres else []
    )
    for schema in (None, *schemas):
        names = catalog.get_view_names(schema) + (catalog.get_table_names(schema) if schema else [])
        names += catalog.get_materialized_view_names(schema) if postgres else []
        for name in sorted(names):
            if (schema, name) not in pieces:
                others[_title(schema, name)] = schema, name
    return usual, others


def _title(schema: str | None, name: str) -> str:
    return f"{schema}.{name}" if schema else name


def _indexes(connection: Any) -> dict[str, bool]:
    """SQLite's virtual tables, such as those of FTS5, as True; and their own tables, as False."""
    if connection.dialect.name != "sqlite":
        return {}
    rows = connection.exec_driver_sql("PRAGMA main.table_list")
    kinds = {row[1]: row[2] for row in rows} if rows.returns_rows else {}
    return {
        name: kind == "virtual" for name, kind in kinds.items() if kind in ("virtual", "shadow")
    }


def _table(
    connection: Any, catalog: Any, title: str, places: Mapping[str, Place], origin: str
) -> Sheet:
    schema, name = places[title]
    about, primary = catalog.get_columns(name, schema), _primary(catalog, name, schema)
    if catalog.dialect.name in _MYSQL:
        columns = [_mysql_column(column) for column in about]
        primary = tuple(map(_mysql_name, primary))
        links = _mysql_links(connection.execute(sql.text(_MYSQL_LINKS), {"name": name}))
    else:
        # Untyped columns give the stored values, even where SQLite's defy their declared type.
        columns = [sql.column(column["name"]) for column in about]
        links = _links(catalog, name, schema, places)
    fields, table = [column.name for column in columns], sql.table(name, schema=schema)
    if catalog.dialect.name == "postgresql":
        data = _postgres_columns(connection, table, about)
    else:
        data = _by_column(connection.execute(sql.select(*columns).select_from(table)))
    sheet = sheet_of(title, f"{origin}, table {title}", fields, data)
    sheet = replace(sheet, source=Source(lambda: pa.table(list(map(exact, data)), fields)))
    return declared(sheet, [_declared(column["type"]) for column in about], primary, list(links))


def _by_column(result: Any) -> list[list[Any]]:
    """A few rows at a time, which stay in the cache and are gone before the collector looks."""
    data: list[list[Any]] = [[] for _ in result.keys()]  # noqa: SIM118
    for rows in result.partitions(256):
        for column, values in zip(data, zip(*rows, strict=True), strict=True):
            column += values
    return data


def _postgres_columns(connection: Any, table: Any, about: Sequence[Any]) -> list[Any]:
    """Each attempt has a savepoint, since a failure would end the transaction for all tables."""

    def read(dates_as_text: bool) -> list[Any]:
        columns = []
        for own in about:
            column: Any = sql.column(own["name"])
            if type(own["type"]).__name__ == "MONEY":
                column = sql.cast(column, sql.Numeric)
            elif dates_as_text and _declared(own["type"]) == "date":
                column = sql.cast(column, sql.Text)
            columns.append(column)
        with connection.begin_nested():
            return _by_column(connection.execute(sql.select(*columns).select_from(table)))

    try:
        return read(dates_as_text=False)
    except sql.exc.DataError:  # Python has no date for infinity
        return read(dates_as_text=True)


def _declared(kind: Any) -> Declared:
    if isinstance(kind, sql.String):
        return "enum" if isinstance(kind, sql.Enum) else "text"
    if isinstance(kind, sql.Date | sql.DateTime):
        return "date"
    return "number" if isinstance(kind, sql.Integer | sql.Numeric | sql.Float) else "other"


def _primary(catalog: Any, table: str, schema: str | None) -> tuple[str, ...]:
    return tuple(catalog.get_pk_constraint(table, schema)["constrained_columns"])


def _links(
    catalog: Any, name: str, schema: str | None, places: Mapping[str, Place]
) -> Iterator[ForeignKey]:
    for key in catalog.get_foreign_keys(name, schema):
        home = key["referred_schema"] in (None, catalog.default_schema_name)
        title = _title(None if home else key["referred_schema"], key["referred_table"])
        if target := find(title, places):
            own, theirs = key["constrained_columns"], key["referred_columns"]
            if len(own) == len(theirs := theirs or _primary(catalog, *places[target][::-1])):
                yield ForeignKey(tuple(own), target, tuple(theirs))


def _mysql_links(rows: Any) -> Iterator[ForeignKey]:
    for _, group in groupby(rows, lambda row: row[0]):
        _, own, tables, theirs = zip(*group, strict=True)
        yield ForeignKey(own, tables[0], theirs)


def _mysql_name(reflected: str) -> str:
    return reflected.replace("``", "`")  # SQLAlchemy leaves a column's backticks doubled


def _mysql_column(about: Any) -> Any:
    """A column with the values that other databases would give."""
    column: Any = sql.column(_mysql_name(about["name"]))
    match type(about["type"]).__name__:
        case "BIT":  # drivers give bytes
            return (column + 0).label(column.name)
        case "TIME":  # drivers give durations
            return sql.cast(column, sql.String).label(column.name)
        case "DATE" | "DATETIME" | "TIMESTAMP":  # 0000-00-00 stands for no date
            real = sql.func.month(column) * sql.func.day(column) > 0
            return sql.case((real, column)).label(column.name)
    return column
