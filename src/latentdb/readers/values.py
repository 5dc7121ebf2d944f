"""What a value column means: its kind, its numbers, and what unlisted cells count as."""

from dataclasses import dataclass

import numpy as np

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet
from latentdb.readers.text.column import Text
from latentdb.readers.text.numbers import UNKNOWN, among, number_like, parse_truths
from latentdb.tables import Floats, Kind, Unlisted


@dataclass(frozen=True)
class Values:
    kind: Kind
    unlisted: Unlisted
    numbers: Floats
    """One for each row; NaN is unknown."""
    thresholded: bool = False
    """Counts that were read as facts."""


def _holds_classes(text: Text) -> bool:
    """Whether most of the known rows hold something other than a number."""
    known = ~among(text.labels, UNKNOWN)
    rows = np.bincount(text.codes, minlength=len(known))
    return bool(rows[known].sum() > 2 * rows[number_like(text.labels)].sum())


def _natural_kind(sheet: Sheet, name: str, numbers: Floats, worded: bool) -> Kind:
    if name.casefold() == "count":
        return "counts"
    if sheet.tensor and not worded:
        # Zeros and ones in an array are as likely an identity matrix as facts.
        return "facts" if sheet.tensor == "sparse" and (numbers == 1).all() else "measurements"
    return "facts" if _is_binary(numbers) else "measurements"


def _is_binary(numbers: Floats) -> bool:
    return bool(((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all())


def read_values(sheet: Sheet, name: str | None, kind: Kind | None, prefer: Kind | None) -> Values:
    """`prefer` acts as `kind`, except on classes."""
    if name is None:
        kind = kind or prefer or "facts"
        if kind not in ("facts", "counts"):
            raise Error(f"{sheet.origin} has no column to read as {kind}; name one with --value.")
        return Values(kind, "zero", np.ones(len(sheet), np.float32))
    column = sheet.columns[name]
    truths = parse_truths(column.labels) if isinstance(column, Text) else None
    inferred = kind is None and truths is None and name.casefold() != "count"
    if kind == "classes" or (inferred and isinstance(column, Text) and _holds_classes(column)):
        text = sheet.text(name)
        return Values("classes", "unknown", np.where(text.holds("") | text.holds("NA"), np.nan, 1))
    numbers = sheet.numbers(name) if truths is None else truths[sheet.text(name).codes]
    natural = _natural_kind(sheet, name, numbers, worded=truths is not None)
    asked = kind or prefer
    if (kind := asked or natural) == "measurements":
        return Values(kind, "zero" if sheet.tensor == "sparse" else "unknown", numbers)
    way_out = "correct it, or read the table with --kind measurements and a likelihood for them"
    sheet.refuse(name, numbers < 0, f"is negative, which {kind} cannot be; {way_out}")
    if kind == "facts" or not asked:
        what = "a whole number" if kind == "counts" else "true, false or a count"
        sheet.refuse(name, numbers % 1 > 0, f"is not {what}; {way_out}")
    counted = natural == "counts" or not _is_binary(numbers)
    if sheet.tensor:
        open_world = sheet.tensor == "dense" and np.isnan(numbers).any()
    else:
        open_world = not counted and (numbers == 0).any()
    thresholded = kind == "facts" and counted
    numbers = np.sign(numbers) if thresholded else numbers
    return Values(kind, "unknown" if open_world else "zero", numbers, thresholded)
