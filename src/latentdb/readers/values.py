"""What a value column means: its kind, its numbers, and what unlisted cells count as."""

from dataclasses import dataclass

import numpy as np

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet
from latentdb.readers.strays import unusable
from latentdb.readers.text.column import Text
from latentdb.readers.text.numbers import number_like, parse_truths
from latentdb.readers.text.quantities import MOSTLY
from latentdb.tables import Floats, Kind, Unlisted

_VARIED = 10


@dataclass(frozen=True)
class Values:
    kind: Kind
    unlisted: Unlisted
    numbers: Floats
    """One for each row; NaN is unknown."""
    thresholded: bool = False
    """Counts that were read as facts."""


def _holds_classes(text: Text) -> bool:
    """Whether they are declared so, or most known rows hold something other than a number."""
    rows, numbers = text.sample.rows, text.sample.numbers
    worded = numbers.unit[:1].isalpha() and not is_quantity(text)
    return text.coded or worded or bool(rows[~numbers.blank].sum() > 2 * rows[numbers.fits].sum())


def is_quantity(text: Text) -> bool:
    """Whether the column holds numbers, apart from blanks and a few words, which are mistakes."""
    text, numbers = text.sample, text.sample.numbers
    known, fitting = text.rows[~numbers.blank].sum(), text.rows[numbers.fits].sum()
    if numbers.unit[:1].isalpha():  # a few, such as 4K and 8K, are names
        return bool(fitting > MOSTLY * known and numbers.fits.sum() >= _VARIED)
    like = numbers.fits | number_like(text.labels)
    # However often a word such as "refused" stands among many numbers, it makes no classes of them.
    worded = (~like & ~numbers.blank).sum() <= 2 and like.sum() >= 2 * _VARIED
    return bool(text.rows[like].sum() > (0.5 if worded else MOSTLY) * known)


def _natural_kind(sheet: Sheet, name: str, numbers: Floats, worded: bool) -> Kind:
    if name.casefold() == "count":
        return "counts"
    if sheet.tensor and not worded:
        # Zeros and ones in an array are as likely an identity matrix as facts.
        return "facts" if sheet.tensor == "sparse" and (numbers == 1).all() else "measurements"
    return "facts" if _is_binary(numbers) else "measurements"


def _is_binary(numbers: Floats) -> bool:
    return bool(((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all())


def read_values(
    sheet: Sheet, name: str | None, kind: Kind | None, prefer: Kind | None, bin: str | None = None
) -> Values:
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
        blank = unusable(sheet, name, "classes", bin)[sheet.text(name).codes]
        return Values("classes", "unknown", np.where(blank, np.nan, 1))
    if truths is not None:
        numbers = truths[sheet.text(name).codes]
    else:
        numbers = sheet.numbers(name) if sheet.tensor else sheet.values(name)
        if np.isnan(numbers).all():
            sheet.numbers(name)  # words with no number among them are no strays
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
