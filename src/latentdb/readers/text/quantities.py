"""Columns of numbers or dates as they come: with units, marks for a blank, and stray words."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.readers.text.dates import DATE_LIKE, Times, parse_times
from latentdb.readers.text.numbers import (
    BadLabel,
    MarkInDoubt,
    Mask,
    both_readings,
    is_blank,
    matches,
    plain_numbers,
    with_one_mark,
)
from latentdb.tables import Floats, Ints

MOSTLY = 0.9
"""The share of a column's known rows that must fit a type, for the rest to be strays."""
_BEGINS = r"^\W*\d"
"""How every number begins, whatever its sign or unit."""
_LETTERS = r"a-zA-ZµÀ-\x{1fff}\x{3040}-\x{d7ff}"
"""Nearly \\pL, which takes far longer to compile than to match."""
_UNIT = (
    r"^(?P<sign>[-+(−]?)(?P<before>\p{Sc}?) ?(?P<bare>.*?) ?"
    rf"(?P<after>%|\p{{Sc}}|[°{_LETTERS}][{_LETTERS}/²³]*\.?|)$"
)


@dataclass(frozen=True, eq=False)
class Numbers:
    """The labels of a column, as far as they are numbers in its usual unit."""

    bare: pa.Array
    """Without the unit, and empty where a label is no such number."""
    fits: Mask
    blank: Mask
    unit: str = ""
    plain: Floats | None = None
    """The values, if all that fit are in the plain spelling."""

    @classmethod
    def of(cls, labels: pa.Array, rows: Ints) -> "Numbers":
        """`rows` counts the rows that hold each label."""
        plain = plain_numbers(labels)
        plain[np.isinf(plain)] = np.nan
        fits = ~np.isnan(plain)
        blank = np.zeros(len(labels), bool)
        blank[~fits] = is_blank(labels.filter(~fits))
        odd = ~fits & ~blank
        odd[odd] = matches(labels.filter(odd), _BEGINS)
        if not odd.any():
            return cls(pc.if_else(fits, labels, ""), fits, blank, plain=plain)
        bare, units = _apart(labels.filter(odd))
        like = np.isfinite(np.fmax(*both_readings(bare)))
        names, which = np.unique(np.append(units, ""), return_inverse=True)
        shares = np.bincount(which, np.append(rows[odd] * like, rows[fits].sum()))
        unit = str(names[shares.argmax()])
        # A sum of money means the same with its sign and without.
        money = matches(pa.array(names), r"^\p{Sc}$")
        same = [unit]
        if money.any() and (not unit or money[shares.argmax()]):
            same = ["", names[money][shares[money].argmax()]]
        fits &= "" in same
        fits[odd] = like & np.isin(units, same)
        bare = pc.if_else(fits, pc.replace_with_mask(labels, pa.array(odd), bare), "")
        return cls(bare, fits, blank, unit, None if fits[odd].any() else plain)

    def values(self, mark: str | None, comma_likely: bool, whole: bool, rows: Ints) -> Floats:
        """NaN for blanks and strays. `mark` is the decimal mark, should that be in doubt."""
        if self.plain is not None and not comma_likely:
            return self.plain
        point, comma = both_readings(self.bare)
        # A few rows with the other mark are strays.
        misfits = [rows[self.fits & np.isnan(own)].sum() for own in (point, comma)]
        if 0 < min(misfits) <= (1 - MOSTLY) * max(misfits):
            return point if misfits[0] < misfits[1] else comma
        try:
            return with_one_mark(point, comma, ~self.fits, whole)
        except MarkInDoubt:
            if mark is None:
                raise
            return point if mark == "." else comma


def _apart(labels: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each label without its unit, and the unit in one spelling."""
    sign, before, bare, after = (
        part.fill_null("") for part in pc.extract_regex(labels, _UNIT).flatten()
    )
    units = pc.binary_join_element_wise(before, pc.utf8_lower(after), "")
    units = pc.replace_substring_regex(units, r"(\w\w)s?\.?$", r"\1")
    return pc.binary_join_element_wise(sign, bare, ""), np.array(units.to_pylist(), str)


@dataclass(frozen=True, eq=False)
class Dates:
    times: Times
    """One for each label; NaT for blanks and strays."""
    blank: Mask

    @property
    def fits(self) -> Mask:
        return ~np.isnat(self.times)

    @classmethod
    def of(cls, labels: pa.Array, rows: Ints, first: str | None) -> "Dates | None":
        """None unless nearly all are dates, in one spelling that leaves no doubt."""
        pattern = f"(?i)^(?:{DATE_LIKE.pattern})$"
        if not matches(labels[:100], pattern).any():
            return None
        fits = matches(labels, pattern)
        blank = np.zeros(len(labels), bool)
        blank[~fits] = is_blank(labels.filter(~fits))
        blank |= matches(labels, "^0000-00-00")
        fits &= ~blank
        times = np.full(len(labels), "NaT", "datetime64[us]")
        while rows[fits].sum() > MOSTLY * rows[~blank].sum():
            try:
                times[fits] = parse_times(labels.filter(fits), first)
                return cls(times, blank)
            except BadLabel as bad:
                if bad.all is None:
                    break
                fits[np.flatnonzero(fits)[bad.all]] = False
        return None
