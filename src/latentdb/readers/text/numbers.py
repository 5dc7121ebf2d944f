"""Numbers and truth values, as people write them."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentdb.tables import Floats
from latentdb.tables.records import FALSE, TRUE

Mask = NDArray[np.bool_]
_UNKNOWN = (
    *("na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "<na>", "(null)", "\\n"),
    *("missing", "unknown", "empty", "not available", "n.d."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!"),
)
_MARKS = " \t\r\n?.*_/…-‐‑‒–—―−－"

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({mark}\d*)?([eE][+-]?\d+)?$"
_SPACE = r"[ '’\x{a0}\x{202f}\x{2009}]"


class BadLabel(Exception):
    """A label that cannot be parsed. Whoever knows its file and line turns it into an `Error`."""

    def __init__(self, position: int, problem: str, all: Mask | None = None) -> None:
        """`all` marks every label with this problem, if the others are sound without them."""
        self.position, self.problem, self.all = position, problem, all


class MarkInDoubt(BadLabel):
    """A number that depends on the decimal mark."""


def matches(labels: pa.Array, pattern: str) -> Mask:
    if not len(labels):  # Arrow compiles the pattern at every call
        return np.zeros(0, bool)
    return pc.match_substring_regex(labels, pattern).to_numpy(zero_copy_only=False)


def among(labels: pa.Array, words: tuple[str, ...]) -> Mask:
    return pc.is_in(pc.ascii_lower(labels), _listed(words)).to_numpy(zero_copy_only=False)


_listed = cache(pa.array)


def is_blank(labels: pa.Array) -> Mask:
    """Which labels stand for no value among numbers, truths or dates, such as NA or a dash."""
    return among(labels, _UNKNOWN) | among(pc.utf8_trim(labels, _MARKS), ("",))


def _are_plain(labels: pa.Array) -> Mask:
    plain = pc.ascii_is_decimal(labels).to_numpy(zero_copy_only=False)  # far faster than a pattern
    plain[~plain] = matches(labels.filter(~plain), _PLAIN)
    return plain


def all_numbers(labels: pa.Array) -> bool:
    """Whether there are labels, and each is a number in the plain spelling."""
    return len(labels) > 0 and all(_are_plain(part).all() for part in (labels[:8], labels))


def _floats(labels: pa.Array, valid: Mask) -> Floats:
    return np.array(pc.if_else(valid, labels, "nan").cast(pa.float64()))


def plain_numbers(labels: pa.Array) -> Floats:
    """NaN where a label is not a number in the plain spelling."""
    return _floats(labels, _are_plain(labels))


def _with_mark(labels: pa.Array, mark: str, group: str) -> Floats:
    pattern = _GROUPED.format(mark=f"[{mark}]", group=f"(?:[{group}]|{_SPACE})")
    digits = pc.replace_substring_regex(labels, f"[{group}]|{_SPACE}", "")
    return _floats(pc.replace_substring(digits, mark, "."), matches(labels, pattern))


def both_readings(labels: pa.Array) -> tuple[Floats, Floats]:
    """The labels' values with a decimal point, and with a decimal comma."""
    labels = pc.replace_substring(labels, "−", "-")
    labels = pc.replace_substring_regex(
        labels, r"^\((.*)\)$|^(.*)-$", r"-\1\2"
    )  # as accountants do
    point = np.fmax(plain_numbers(labels), _with_mark(labels, ".", ","))
    return point, _with_mark(labels, ",", ".")


def number_like(labels: pa.Array) -> Mask:
    """Which labels are meant as numbers: under either decimal mark, or as money or a percentage."""
    plain = _are_plain(labels)
    odd = ~plain
    odd[odd] = matches(labels.filter(odd), r"^[\W\deE]+$")
    if odd.any():
        rest = pc.replace_substring_regex(labels.filter(odd), r" ?[\p{Sc}%] ?", "")
        plain[odd] = ~np.isnan(np.fmax(*both_readings(rest)))
    return plain


def parse_numbers(labels: pa.Array, comma_likely: bool = False, whole: bool = False) -> Floats:
    """The value of each label, NaN if unknown. One decimal mark must serve them all.

    `comma_likely` is for files that separate fields with semicolons, where 1.234 is in doubt.
    `whole` is for counts, where neither that nor 1,234 is.
    """
    values = plain_numbers(labels)
    odd = np.isnan(values)
    unknown = odd.copy()
    unknown[odd] = is_blank(labels.filter(odd))
    if not comma_likely and (odd == unknown).all():
        return values
    return with_one_mark(*both_readings(labels), unknown, whole)


def with_one_mark(point: Floats, comma: Floats, unknown: Mask, whole: bool) -> Floats:
    """The reading that serves every known label, if only one does or both agree."""
    bad_point, bad_comma = np.isnan(point) & ~unknown, np.isnan(comma) & ~unknown
    if bad_point.any() and bad_comma.any():
        if (neither := bad_point & bad_comma).any():
            raise BadLabel(
                int(neither.argmax()), "is not a number; write a bare number, or leave it empty"
            )
        fewer = min(bad_point, bad_comma, key=np.sum)
        raise MarkInDoubt(int(fewer.argmax()), "has another decimal mark than the rest")
    if bad_point.any() or bad_comma.any():
        return comma if bad_point.any() else point
    if (differ := (point != comma) & ~unknown).any():
        if whole and np.nanmax(np.fmin(point, comma) % 1) > 0:
            return np.fmax(point, comma)
        at = int(differ.argmax())
        raise MarkInDoubt(at, f"may mean {point[at]:g} or {comma[at]:g}")
    return point


def parse_truths(labels: pa.Array) -> Floats | None:
    """1, 0 or NaN for each label, if all are words for true, false or unknown."""
    for part in (labels[:8], labels):
        true, false = among(part, TRUE), among(part, FALSE)
        if not is_blank(part.filter(~true & ~false)).all():
            return None
    return np.where(true, 1.0, np.where(false, 0.0, np.nan))
