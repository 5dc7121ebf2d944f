"""SQLite files and database URLs, read through SQLAlchemy and never written."""

import re
import sqlite3
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from latentdb.errors import Error
from latentdb.extras import require
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.sources.frames import sheet_of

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
    reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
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
        if parsed.drivername == "postgresql":
            parsed = parsed.set(drivername="postgresql+psycopg")
        return _read(sql, sql.create_engine(parsed, poolclass=sql.NullPool), origin)
    except Error:
        raise
    except ImportError as error:
        driver = '"psycopg[binary]"' if "psycopg" in str(error) else error.name
        message = f"Reading {origin} needs its driver: run pip install {driver}."
    except (sql.exc.SQLAlchemyError, ValueError, TypeError) as error:
        message = f"Cannot read {origin}; check the URL, password and server.{_reason(error, url)}"
    # Raised out here so that the driver's exception, which may quote the URL, is not attached.
    raise Error(message)


def read_sqlite(path: Path) -> list[Sheet]:
    sql = require("sqlalchemy", "databases", f"Reading {path}")
    address = f"{path.resolve().as_uri()}?mode=ro"
    engine = sql.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=sql.NullPool
    )
    try:
        return _read(sql, engine, str(path))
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
    fields = [column["name"] for column in catalog.get_columns(name)]
    # Untyped columns give the stored values, even where SQLite's do not match their declared type.
    rows = connection.execute(sql.table(name, *map(sql.column, fields)).select()).all()
    data = [list(column) for column in zip(*rows, strict=True)] or [[] for _ in fields]
    references: dict[str, tuple[str, str]] = {}
    for key in catalog.get_foreign_keys(name):
        if target := find(key["referred_table"], names):
            theirs = key["referred_columns"] or _primary(catalog, target)
            pairs = zip(key["constrained_columns"], theirs, strict=False)
            references |= {find(own, fields) or own: (target, other) for own, other in pairs}
    sheet = sheet_of(name, f"{origin}, table {name}", fields, data)
    return replace(sheet, primary=_primary(catalog, name), references=references)


def _primary(catalog: Any, table: str) -> tuple[str, ...]:
    return tuple(catalog.get_pk_constraint(table)["constrained_columns"])
