"""DuckDB, in memory, with no way out to files, extensions or a network."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from threading import Lock

import duckdb
import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.spelling import quoted

ROW = "__row"
SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "lock_configuration": True,
}


def numbered(rows: pa.Table) -> pa.Table:
    return rows.append_column(ROW, pa.array(np.arange(len(rows))))


class Engine:
    """One for each model. It keeps the tables that earlier queries loaded."""

    def __init__(self) -> None:
        self._connection = duckdb.connect(config=SETTINGS)
        self._stored: dict[Hashable, str] = {}
        self._lock = Lock()

    def stored(self, key: Hashable, rows: Callable[[], pa.Table]) -> str:
        """The name of a table that holds these rows, and their positions in `ROW`."""
        with self._lock:
            if key not in self._stored:
                name = f"__stored{len(self._stored)}"
                self._connection.from_arrow(numbered(rows())).create(name)
                self._stored[key] = name
            return self._stored[key]

    @contextmanager
    def session(self) -> Iterator["Session"]:
        with self._lock:
            cursor = self._connection.cursor()
        try:
            yield Session(cursor)
        except duckdb.Error as error:
            # The line that DuckDB quotes may be of the rewritten query.
            raise Error(str(error).partition("\n\nLINE ")[0].strip()) from None
        finally:
            cursor.close()


class Session:
    """One query's temporary tables, which no other query sees."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection) -> None:
        self._cursor, self._numbers = cursor, count()

    def add(self, rows: pa.Table) -> str:
        name = f"__added{next(self._numbers)}"
        self._cursor.register(name, rows)
        return name

    def define(self, name: str, select: str) -> None:
        self._cursor.execute(f"CREATE OR REPLACE TEMP VIEW {quoted(name)} AS {select}")

    def select(self, sql: str) -> duckdb.DuckDBPyRelation:
        statements = self._cursor.extract_statements(sql)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise Error("Give one SELECT statement: a query can do nothing else.")
        return self._cursor.sql(statements[0])

    def column(self, sql: str) -> np.ndarray:
        return self.select(sql).to_arrow_table()[0].to_numpy()
