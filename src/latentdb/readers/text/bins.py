"""Bins of time and of numbers. A bin's label is its start, so binning a label changes nothing."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.errors import Error
from latentdb.readers.text.column import Text, mask, strings
from latentdb.readers.text.dates import Times, parse_times
from latentdb.readers.text.numbers import BadLabel, parse_numbers
from latentdb.tables import Ints

UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M", "year": "Y"}
MAX_BINS = 1_000_000


def check_bin(column: str, size: object) -> str:
    name = str(size).strip().lower()
    try:
        if name in UNITS or 0 < float(name) < math.inf:
            return name
    except ValueError:
        pass
    raise Error(f"Cannot bin {column!r} by {name!r}; use {', '.join(UNITS)} or a positive width.")


def _time_steps(times: Times, size: str) -> Ints:
    steps = times.astype(f"datetime64[{UNITS[size]}]").astype(np.int64)
    return (steps + 3) // 7 if size == "week" else steps  # 1970 began on a Thursday


def _steps(labels: pa.Array, size: str, first: str | None) -> Ints:
    """The number of each label's bin."""
    if size in UNITS:
        return _time_steps(parse_times(labels, first), size)
    # Rounding keeps 0.3 in the bin that starts at 0.3, though 0.3 / 0.1 is below 3.
    steps = np.floor(np.round(parse_numbers(labels) / float(size), 9))
    if (bad := ~(np.abs(steps) < 2**53)).any():
        raise BadLabel(
            int(bad.argmax()), f"has no bin of width {size}; correct it or leave it empty"
        )
    return steps.astype(np.int64)


def _names(steps: Ints, size: str) -> pa.Array:
    if size not in UNITS:
        return strings([f"{start:.15g}" for start in (steps * float(size)).tolist()])
    starts = (steps * 7 - 3 if size == "week" else steps).astype(f"datetime64[{UNITS[size]}]")
    names = np.datetime_as_string(starts, unit="m" if size == "hour" else None)
    return pc.replace_substring(strings(names.tolist()), "T", " ")


def binned(text: Text, size: str) -> Text:
    """The column with each label replaced by its bin's. Empty fields stay empty."""
    filled = pc.not_equal(text.labels, "")
    if not filled.true_count:
        return text
    try:
        steps, back = np.unique(_steps(text.filled, size, text.leading), return_inverse=True)
    except BadLabel as bad:
        raise BadLabel(int(np.flatnonzero(mask(filled))[bad.position]), bad.problem) from None
    labels = pc.replace_with_mask(text.labels, filled, _names(steps, size).take(back))
    return Text(text.codes, text.labels, leading=text.leading).relabel(labels)


def every_bin(labels: pa.Array, size: str, name: str) -> pa.Array:
    """All bins from the first of these to the last, in order."""
    if not len(labels := labels.filter(pc.not_equal(labels, ""))):
        return labels
    if size in UNITS:
        steps = _time_steps(labels.to_numpy(zero_copy_only=False).astype("datetime64[us]"), size)
    else:
        steps = np.round(parse_numbers(labels) / float(size)).astype(np.int64)
    if (count := int(steps.max() - steps.min()) + 1) > MAX_BINS:
        raise Error(
            f"Binning {name!r} by {size} gives {count:,} bins, and the limit is {MAX_BINS:,}; "
            "choose wider bins, or correct the outlying rows."
        )
    return _names(np.arange(steps.min(), steps.max() + 1), size)


def natural_unit(times: Times, most: int = 60) -> str:
    """The finest calendar unit that covers the times in a modest number of bins."""
    units = ("day", "week", "month")
    return next((unit for unit in units if np.ptp(_time_steps(times, unit)) < most), "year")
