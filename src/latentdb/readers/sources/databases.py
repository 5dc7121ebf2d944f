"""SQLite files and database URLs, read through SQLAlchemy and never written."""

import re
import sqlite3
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from latentdb.errors import Error
from latentdb.extras import require
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.sources.frames import sheet_of
from latentdb.readers.text.column import Text
from latentdb.tables import ForeignKey
from latentdb.tables.mixed import exact
from latentdb.tables.originals import Source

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


def is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def public_url(url: str) -> str:
    """The URL without its user, password and parameters, however badly it is formed."""
    scheme, _, rest = url.partition("://")
    address, *parameters = rest.split("?", 1)
    if "@" in "".join(parameters):  # either part may hold the password
        return f"{scheme}://..."
    place = re.split("[;&]", address.rpartition("@")[2])[0]
    return f"{scheme}://{re.sub(r':[^/]*', '', place) if '@' not in address else place}"


def _reason(error: Exception, url: str) -> str:
    """The driver's first line, unless it quotes any piece of the password or the parameters."""
    cause = getattr(error, "orig", None) or error
    numbered = len(cause.args) == 2 and isinstance(cause.args[0], int)  # MySQL's (code, text)
    reason = str(cause.args[1] if numbered else cause).strip().partition("\n")[0]
    rest = url.partition("://")[2]
    login = rest.rpartition("@")[0] or rest.partition("/")[0]
    secret = f"{login.partition(':')[2]}&{rest.partition('?')[2]}&{rest.partition(';')[2]}"
    pieces = re.split(r"[:/@?&=;#]", f"{secret}&{unquote(secret)}")
    return "" if any(piece and piece in reason for piece in pieces) else f" ({reason})"


def read_url(url: str) -> list[Sheet]:
    origin = public_url(url)
    if url.lower().startswith(("http:", "https:", "ftp:", "s3:", "gs:")):
        raise Error(f"Cannot read {origin}: only database URLs are read; download the file first.")
    sql = require("sqlalchemy", "databases", f"Reading {origin}")
    try:
        parsed = sql.make_url(re.sub("^postgres:", "postgresql:", url))
        if parsed.get_backend_name() == "sqlite":
            return read_sqlite(Path(parsed.database or ""))
        return _read(sql, _engine(sql, parsed, origin), origin)
    except (Error, MemoryError):
        raise
    except Exception as error:  # given a bad parameter, drivers raise errors of every class
        message = f"Cannot read {origin}; check the URL, password and server.{_reason(error, url)}"
    # Raised out here so that the driver's exception, which may quote the URL, is not attached.
    raise Error(message)


def _engine(sql: Any, url: Any, origin: str) -> Any:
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


def read_sqlite(path: Path) -> list[Sheet]:
    sql = require("sqlalchemy", "databases", f"Reading {path}")
    address = f"{path.resolve().as_uri()}?mode=ro"
    engine = sql.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=sql.NullPool
    )
    try:
        sheets = _read(sql, engine, str(path))
        return [replace(s, source=s.source and replace(s.source, database=path)) for s in sheets]
    except sql.exc.DBAPIError as error:
        raise Error(
            f"Cannot read {path} as a SQLite database ({error.orig}); check the file."
        ) from None


def _read(sql: Any, engine: Any, origin: str) -> list[Sheet]:
    with engine.connect() as connection, warnings.catch_warnings():
        warnings.simplefilter("ignore", sql.exc.SAWarning)  # column types that it does not know
        if statement := _READ_ONLY.get(engine.dialect.name):
            connection.exec_driver_sql(statement)
        catalog = sql.inspect(connection)
        names = sorted(catalog.get_table_names())
        return [_table(sql, connection, catalog, name, names, origin) for name in names]


def _table(
    sql: Any, connection: Any, catalog: Any, name: str, names: list[str], origin: str
) -> Sheet:
    declared, primary = catalog.get_columns(name), _primary(catalog, name)
    if catalog.dialect.name in _MYSQL:
        columns = [_mysql_column(sql, column) for column in declared]
        primary = tuple(map(_mysql_name, primary))
        links = _mysql_links(connection.execute(sql.text(_MYSQL_LINKS), {"name": name}))
    else:
        # Untyped columns give the stored values, even where SQLite's defy their declared type.
        columns = [sql.column(column["name"]) for column in declared]
        links = _links(catalog, name, names)
    fields = [column.name for column in columns]
    rows = connection.execute(sql.select(*columns).select_from(sql.table(name))).all()
    data = [list(column) for column in zip(*rows, strict=True)] or [[] for _ in fields]
    foreign = tuple(
        ForeignKey(tuple(find(own, fields) or own for own in key.columns), target, key.to)
        for key in links
        if (target := find(key.table, names))
    )
    sheet = sheet_of(name, f"{origin}, table {name}", fields, data)
    # SQLite holds dates as text, whatever their declared type.
    dated = {
        field: replace(column, exact=None)
        for (field, column), about in zip(sheet.columns.items(), declared, strict=True)
        if catalog.dialect.name == "sqlite"
        and isinstance(about["type"], sql.Date | sql.DateTime)
        and isinstance(column, Text)
    }
    verbatim = pa.table(list(map(exact, data)), fields)
    sheet = replace(sheet, source=Source(lambda: verbatim))
    return replace(
        sheet, columns={**sheet.columns, **dated}, primary=primary, foreign=foreign, sql=True
    )


def _primary(catalog: Any, table: str) -> tuple[str, ...]:
    return tuple(catalog.get_pk_constraint(table)["constrained_columns"])


def _links(catalog: Any, name: str, names: list[str]) -> Iterator[ForeignKey]:
    """The foreign keys within the schema."""
    for key in catalog.get_foreign_keys(name):
        if not key["referred_schema"] and (target := find(key["referred_table"], names)):
            own, theirs = key["constrained_columns"], key["referred_columns"]
            if len(own) == len(theirs := theirs or _primary(catalog, target)):
                yield ForeignKey(tuple(own), target, tuple(theirs))


def _mysql_links(rows: Any) -> Iterator[ForeignKey]:
    for _, group in groupby(rows, lambda row: row[0]):
        _, own, tables, theirs = zip(*group, strict=True)
        yield ForeignKey(own, tables[0], theirs)


def _mysql_name(reflected: str) -> str:
    return reflected.replace("``", "`")  # SQLAlchemy leaves a column's backticks doubled


def _mysql_column(sql: Any, declared: Any) -> Any:
    """A column with the values that other databases would give."""
    column = sql.column(_mysql_name(declared["name"]))
    match type(declared["type"]).__name__:
        case "BIT":  # drivers give bytes
            return (column + 0).label(column.name)
        case "TIME":  # drivers give durations
            return sql.cast(column, sql.String).label(column.name)
        case "DATE" | "DATETIME" | "TIMESTAMP":  # 0000-00-00 stands for no date
            real = sql.func.month(column) * sql.func.day(column) > 0
            return sql.case((real, column)).label(column.name)
    return column
