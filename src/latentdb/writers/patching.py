"""New values for some rows of the user's table, in each column's own type and spelling."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.spelling import free_name
from latentdb.tables import Ints
from latentdb.tables.mixed import as_strings, is_text, put, single
from latentdb.tables.originals import Original

EXAMPLES = 200
"""How many of a column's values show how it is spelt."""


def patched(original: Original, name: str, rows: Ints, values: pa.Array) -> Original:
    """`rows` number the records, and `values` have the type of their column."""
    records, at = original.records, original.records.fields.index(name)
    parsed, column = records.rows[name], original.rows.column(at)
    title, places = original.rows.column_names[at], original.places[rows]
    written = values
    if is_text(column.type) and not is_text(values.type):
        written = _spelled(values, single(parsed), single(column).take(original.places))
    elif pa.types.is_union(column.type) or column.type != values.type:
        written = _as_elsewhere(values, single(parsed), single(column).take(original.places))
    strays = records.suspects.get(name, {})
    strays = {row: strays[row] for row in np.setdiff1d(list(strays), rows).astype(int).tolist()}
    position = records.rows.column_names.index(name)
    records = replace(
        records,
        rows=records.rows.set_column(position, name, put(parsed, rows, values)),
        suspects={**records.suspects, name: strays},
    )
    table = original.rows.set_column(at, title, put(column, places, written))
    places = np.append(original.changed.get(title, places[:0]), places)
    return replace(
        original, rows=table, records=records, changed={**original.changed, title: places}
    )


def with_column(original: Original, name: str, rows: Ints, values: Any, rest: Any) -> Original:
    """A further column, under a name of its own, whose other rows hold `rest`."""
    name = free_name(name, original.rows.column_names)
    values, size = pa.array(values, from_pandas=True), len(original.rows)
    column = put(pa.repeat(pa.scalar(rest, values.type), size), original.places[rows], values)
    changed = original.places[rows] if rest is None else np.arange(size)
    table = original.rows.append_column(name, column)
    return replace(original, rows=table, changed={**original.changed, name: changed})


def _twins(values: pa.Array, parsed: pa.Array) -> pa.Array:
    """For each value, a row that has it already, or null."""
    if values.type != parsed.type:
        return pa.nulls(len(values), pa.int32())
    return pc.index_in(values, parsed)


def _as_elsewhere(values: pa.Array, parsed: pa.Array, given: pa.Array) -> pa.Array:
    twins = _twins(values, parsed)
    return values if twins.null_count else given.take(twins)


def _spelled(values: pa.Array, parsed: pa.Array, given: pa.Array) -> pa.Array:
    """A value that the column has is written as it is there, and another in the same manner."""
    given = given.cast(pa.string())
    if not (copied := given.take(_twins(values, parsed))).null_count:
        return copied
    known = np.flatnonzero(parsed.is_valid().to_numpy(zero_copy_only=False))
    known = known[:: len(known) // EXAMPLES + 1]
    examples = pc.utf8_trim_whitespace(given.take(known)).to_pylist()
    dated = pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)
    manner = _date_manner(parsed.take(known), examples) if dated else _number_manner(examples)
    return pc.coalesce(copied, manner(values))


def _date_manner(dates: pa.Array, examples: list[str]) -> Callable[[pa.Array], pa.Array]:
    from pandas import to_datetime
    from pandas.tseries.api import guess_datetime_format

    def written(values: pa.Array, form: str) -> pa.Array:
        times = values.cast(pa.timestamp("us"), safe=False).to_pandas()
        return pa.array(times.dt.strftime(form), pa.string())

    with warnings.catch_warnings(action="ignore"):
        forms = [guess_datetime_format(e, day) for e in examples[:5] for day in (False, True)]
    meant = dates.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
    for form in filter(None, forms):
        if (
            "%z" not in form
            and (to_datetime(examples, format=form, errors="coerce") == meant).all()
        ):
            return lambda values: written(values, form)
    return as_strings


def _number_manner(examples: list[str]) -> Callable[[pa.Array], pa.Array]:
    """With the unit or currency that all have, and their decimal mark."""
    parts = [re.fullmatch(r"-?([^\d.,+(-]*).*?([^\d)]*)", example) for example in examples]
    affixes = {part.groups() for part in parts if part}
    before, after = affixes.pop() if len(affixes) == 1 else ("", "")
    comma = any(re.search(r",(\d{1,2}|\d{4,})\D*$|^\D*0,", example) for example in examples)

    def written(values: pa.Array) -> pa.Array:
        digits = as_strings(values)
        digits = pc.replace_substring(digits, ".", ",") if comma else digits
        return pc.binary_join_element_wise(before, digits, after, "")

    return written
