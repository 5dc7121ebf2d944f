"""Columns whose values differ in type, as those of SQLite and of workbooks may: Arrow's unions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def exact(values: Sequence[Any]) -> pa.Array:
    """Python's values as an array that gives each back with its own type."""
    kinds = sorted(set(map(type, values)) - {type(None)}, key=str)
    if len(kinds) < 2:
        return _alike(values)
    numbers = {kind: at for at, kind in enumerate(kinds)}
    chosen = np.array([numbers.get(type(value), 0) for value in values], np.int8)
    parts = [_alike([v if type(v) is kind else None for v in values]) for kind in kinds]
    return pa.UnionArray.from_sparse(pa.array(chosen), parts)


def _alike(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # Arrow has no such type
        return pa.array([None if value is None else str(value) for value in values])


def from_pandas(column: Any) -> pa.Array:
    if column.dtype == object:
        return exact([None if gap else v for v, gap in zip(column, column.isna(), strict=True)])
    return pa.array(column, from_pandas=True)


def concatenated(parts: Sequence[Any]) -> pa.Array:
    """One column of the values of several, each with the type that it had."""
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays([single(part) for part in parts])
    return exact([value for part in parts for value in part.to_pylist()])


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    columns = zip(*(table.columns for table in tables), strict=True)
    return pa.table(list(map(concatenated, columns)), tables[0].column_names)


def put(column: Any, rows: Any, values: Any) -> pa.Array:
    """The column with new values in some rows. Every other value keeps its type."""
    if pa.types.is_dictionary(kind := column.type):
        old = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        new = put(single(column), rows, values)
        if new.type != kind.value_type:
            return new
        categories = pa.concat_arrays([old.dictionary, new.take(rows)]).unique().drop_null()
        codes = pc.index_in(new, categories)
        with suppress(pa.ArrowInvalid):
            codes = codes.cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, categories, ordered=kind.ordered)
    order = np.arange(len(column))
    order[rows] = len(column) + np.arange(len(rows))
    if pa.types.is_string_view(kind):
        column = column.cast(kind := pa.large_string())
    if is_text(kind) == is_text(values.type):
        with suppress(pa.ArrowException):
            values = values.cast(kind)
    return concatenated([column, values]).take(order)


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain(column: Any) -> Any:
    """A column of one type: numbers where all its values are, and otherwise text."""
    if not pa.types.is_union(column.type):
        return column
    if {field.type for field in column.type} == {pa.int64(), pa.float64()}:
        with suppress(pa.ArrowInvalid):  # an integer that a float cannot hold
            return by_type(column, lambda values: values.cast(pa.float64()))
    return as_strings(column)


def single(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and with categories spelt out."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def by_type(column: Any, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Each value converted by a function of plain arrays, which must keep nulls."""
    column = single(column)
    if not pa.types.is_union(column.type):
        return convert(column)
    return pc.coalesce(*(convert(column.field(at)) for at in range(column.type.num_fields)))


def as_strings(column: Any) -> pa.Array:
    """Each value as text, with every digit. Nulls stay."""

    def spelled(values: pa.Array) -> pa.Array:
        kind = values.type
        if pa.types.is_boolean(kind):
            return pc.if_else(values, "True", "False")
        if pa.types.is_timestamp(kind):
            return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
        plain = ("int", "uint", "float", "double", "decimal", "date", "time", "null")
        if str(kind).startswith(plain) or (kind.num_fields == 0 and "string" in str(kind)):
            return values.cast(pa.string())
        return pa.array([_spell(value) for value in values.to_pylist()], pa.string())

    return by_type(column, spelled)


def _spell(value: Any) -> str | None:
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    return None if value is None else str(value)
