"""Answers as values that a column could hold: of its type, in its range, and with its digits."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.columns import Target
from latentdb.features.view import DAY, as_numbers, is_date
from latentdb.readers.text.numbers import parse_numbers, parse_truths
from latentdb.tables import Floats, Ints, Records
from latentdb.tables.mixed import as_strings, single

MOST_DECIMALS = 9
EXAMPLES = 20_000
"""So many of a column's values show how many decimals it has."""


def numbers_of(column: Any) -> Floats:
    """float64, with NaN for blanks and days for dates. Numbers or truths may be held as text."""
    if pa.types.is_string(column.type):
        text = pc.utf8_trim_whitespace(single(column)).dictionary_encode()
        numbers = parse_truths(text.dictionary)
        numbers = parse_numbers(text.dictionary) if numbers is None else numbers
        return np.append(numbers, np.nan)[text.indices.fill_null(-1).to_numpy()]
    return as_numbers(column)


def like_column(numbers: Floats, column: Any, ahead: bool = False) -> pa.Array:
    """The nearest numbers that the column might have. Those `ahead` in time may leave its range."""
    known, kind = numbers_of(column), column.type
    timed = is_date(kind) or pa.types.is_duration(kind)
    if pa.types.is_float32(kind):  # whose decimals are those that it prints
        known = numbers_of(column.cast(pa.string()).cast(pa.float64()))
    for unit in (1, 24, 1440, 86_400) if timed else 10.0 ** np.arange(MOST_DECIMALS + 1):
        if _are_whole(known[:: len(known) // EXAMPLES + 1] * unit, 1e-5 if timed else 0):
            numbers = np.round(numbers * unit) / unit + 0.0  # + 0.0 takes the sign off a zero
            break
    if not ahead:
        numbers = np.clip(numbers, np.nanmin(known), np.nanmax(known))
    elif pa.types.is_integer(kind):
        ends = np.iinfo(kind.to_pandas_dtype())
        numbers = np.clip(numbers, ends.min, np.nextafter(ends.max + 1.0, 0))
    if not timed:
        return pa.array(numbers, from_pandas=True).cast(kind, safe=False)
    ticks = pa.array(np.round(numbers * DAY / 1000), from_pandas=True).cast(pa.int64())
    return ticks.cast(pa.timestamp("ms") if is_date(kind) else pa.duration("ms")).cast(
        kind, safe=False
    )


def written(numbers: Floats, target: Target) -> Any:
    """As the text of values that the column might have."""
    own, ahead = target.records.rows[target.column], "time" in target.view.database.options
    return as_strings(like_column(numbers, own, ahead)).to_pandas().array


def _are_whole(numbers: Floats, slack: float) -> bool:
    return not (np.abs(numbers - np.round(numbers)) > slack + 1e-15 * np.abs(numbers)).any()


def truths(records: Records, column: str, true: Any) -> pa.Array | None:
    """True and false as the column writes them, or None if it lacks one that is needed."""
    own = single(records.rows[column])
    held = pc.index_in(pa.array(true.astype(float)), pa.array(numbers_of(own)))
    return None if held.null_count else own.take(held)


def class_values(column: Any, labels: Ints, classes: Ints) -> pa.Array:
    """Each class as some row holds it, given the rows' `labels`; null for -1, or if none does."""
    held = pc.index_in(
        pa.array(classes, pa.int64(), mask=classes < 0), pa.array(labels, pa.int64())
    )
    return single(column).take(held)
