"""The user's tables as arrays, with only the values that the database's cells list."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.tables import Database, Floats, Ints, Records, pack
from latentdb.tables.records import FALSE, TRUE, matching_rows

Value = TypeVar("Value")
DAY = 86_400e6
"""In microseconds. Dates and lengths of time count in days."""


def listed_records(database: Database) -> tuple[Records, ...]:
    """The records, blank wherever a value has been hidden from its table."""
    stored = {records.name for records in database.stored}
    return tuple(_listed(database, own) if own.name in stored else own for own in database.records)


def _listed(database: Database, records: Records) -> Records:
    columns, codes = dict(zip(records.rows.column_names, records.rows.columns, strict=True)), {}
    for column, name in records.tables.items():
        table = database.table(name)
        given = len(records) - (records.rows[column].null_count if column else 0)
        if len(table) == given and table.weights is None:
            continue
        cells = database.cells_of(records, column)
        found = np.where((cells >= 0).all(axis=0), table.index.find(cells.clip(0)), -1)
        shown = np.append(table.row_weights, 0)[found] > 0
        for own in [column] if column else [key for key in table.keys if key in columns]:
            columns[own] = pc.if_else(shown, columns[own], None)
            if own in records.codes:
                codes[own] = np.where(shown, records.codes[own], -1)
    return replace(records, rows=pa.table(columns), codes={**records.codes, **codes})


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def is_number(kind: pa.DataType) -> bool:
    tests = "integer", "floating", "decimal", "boolean", "duration"
    return is_date(kind) or any(getattr(pa.types, f"is_{test}")(kind) for test in tests)


def as_numbers(column: Any) -> Floats:
    """float64, with NaN for blanks. Dates are days since 1970."""
    if not is_number(column.type):
        return np.full(len(column), np.nan)
    if is_date(column.type) or pa.types.is_duration(column.type):
        ticks = pa.timestamp("us") if is_date(column.type) else pa.duration("us")
        return as_numbers(column.cast(ticks, safe=False).cast(pa.int64())) / DAY
    numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _as_truths(column: Any) -> Floats:
    """1, 0 or NaN, whichever words these rows have for them."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string())))
    found = pc.index_in(words, pa.array([*TRUE, *FALSE]))
    return as_numbers(pc.less(found, len(TRUE)))


def group_numbers(parts: Sequence[Ints]) -> Ints:
    """A number from 0 for each distinct combination, or -1 where any part is."""
    if len(parts) == 1:
        return parts[0]
    known = np.all([part >= 0 for part in parts], axis=0)
    packed = pack([part[known] for part in parts], [part.max(initial=0) + 1 for part in parts])
    numbers = np.full(len(known), -1, np.int32)
    numbers[known] = pa.array(packed).dictionary_encode().indices.to_numpy()
    return numbers


def take(values: Any, rows: Ints, blank: float = np.nan) -> Any:
    """values[rows], where row -1 is blank."""
    if not len(values):
        return np.full(len(rows), blank, values.dtype)
    return np.where(rows >= 0, values[rows], values.dtype.type(blank))


class View:
    """Whatever is derived from the rows is worked out once, and shared by all columns."""

    def __init__(self, database: Database, records: Sequence[Records] | None = None) -> None:
        self.database = database
        self.records = {own.name: own for own in records or listed_records(database)}
        self._derived: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def length(self, table: str) -> int:
        return len(self.records[table])

    def numbers(self, table: str, column: str) -> Floats:
        """See `as_numbers`. Truths are 0 and 1, even where they are written as words."""
        values = self.records[table].rows[column]
        if not is_number(values.type) and self.holds_truths(table, column):
            return self.shared(("numbers", table, column), lambda: _as_truths(values))
        return self.shared(("numbers", table, column), lambda: as_numbers(values))

    def holds_truths(self, table: str, column: str) -> bool:
        name = self.records[table].tables.get(column)
        return name is not None and self.database.table(name).kind == "facts"

    def groups(self, table: str, column: str) -> Ints:
        """A number for each distinct value, or -1. Unlike a label's, it holds in this view only."""

        def encoded() -> Ints:
            values = self.records[table].rows[column].combine_chunks()
            return values.dictionary_encode().indices.fill_null(-1).to_numpy()

        return self.shared(("groups", table, column), encoded)

    def parents(self, table: str, reference: int) -> Ints:
        """Each row's row in the table that one of its foreign keys refers to, or -1."""
        records = self.records[table]
        key = records.references[reference]
        return self.shared(
            ("parents", table, reference),
            lambda: matching_rows(records, key, self.records[key.table]),
        )

    def children(self, table: str) -> list[tuple[str, int]]:
        """The foreign keys that refer to a table: each one's own table, and its place there."""
        return [
            (child.name, at)
            for child in self.records.values()
            for at, key in enumerate(child.references)
            if key.table == table and len(child)
        ]
