"""Answers as values that a column could hold: of its type, in its range, and with its digits."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.readers.text.numbers import parse_numbers, parse_truths
from latentdb.tables import Floats, Ints, Records
from latentdb.tables.mixed import single

MOST_DECIMALS = 9
EXAMPLES = 20_000
"""So many of a column's values show how many decimals it has."""


def decimals(numbers: Floats) -> int | None:
    """The fewest that write all the numbers, or None if they are not rounded."""
    numbers = numbers[np.isfinite(numbers)]
    some = numbers[:: len(numbers) // EXAMPLES + 1]
    exact = (n for n in range(MOST_DECIMALS + 1) if (np.round(some, n) == some).all())
    return next(exact, None)


def numbers_of(column: Any) -> Floats:
    """float64, with NaN for blanks. A database may hold its numbers or truths as text."""
    if pa.types.is_string(column.type):
        text = pc.utf8_trim_whitespace(single(column)).dictionary_encode()
        numbers = parse_truths(text.dictionary)
        numbers = parse_numbers(text.dictionary) if numbers is None else numbers
        return np.append(numbers, np.nan)[text.indices.fill_null(-1).to_numpy()]
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def like_column(numbers: Floats, column: Any, rounding: Any = np.round) -> pa.Array:
    """The nearest numbers that the column might have."""
    known = numbers_of(column)
    if (places := decimals(known)) is not None:
        numbers = rounding(numbers * 10.0**places) / 10.0**places + 0.0  # + 0.0 unsigns a zero
    numbers = np.clip(numbers, np.nanmin(known), np.nanmax(known))
    return pa.array(numbers, from_pandas=True).cast(column.type, safe=False)


def truths(records: Records, column: str, true: Any) -> pa.Array | None:
    """True and false as the column writes them, or None if it lacks one that is needed."""
    own = single(records.rows[column])
    held = pc.index_in(pa.array(true.astype(float)), pa.array(numbers_of(own)))
    return None if held.null_count else own.take(held)


def class_values(records: Records, column: str, classes: Ints) -> pa.Array:
    """Each class as some row holds it; or null for -1, and for a class that no row has."""
    held = pc.index_in(pa.array(classes, mask=classes < 0), pa.array(records.codes[column]))
    return single(records.rows[column]).take(held)
