"""Numbers and truth values, as people write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentdb.tables import Floats

UNKNOWN = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>")
TRUE, FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({mark}\d*)?([eE][+-]?\d+)?$"
_SPACE = r"[ '’\x{a0}\x{202f}\x{2009}]"


class BadLabel(Exception):
    """A label that cannot be parsed. Whoever knows its file and line turns it into an `Error`."""

    def __init__(self, position: int, problem: str) -> None:
        self.position, self.problem = position, problem


def matches(labels: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(labels, pattern).to_numpy(zero_copy_only=False)


def among(labels: pa.Array, words: tuple[str, ...]) -> NDArray[np.bool_]:
    return pc.is_in(pc.ascii_lower(labels), pa.array(words)).to_numpy(zero_copy_only=False)


def all_numbers(labels: pa.Array) -> bool:
    """Whether there are labels, and each is a number in the plain spelling."""
    return len(labels) > 0 and all(matches(part, _PLAIN).all() for part in (labels[:8], labels))


def _floats(labels: pa.Array, valid: NDArray[np.bool_]) -> Floats:
    return np.array(pc.if_else(valid, labels, "nan").cast(pa.float64()))


def plain_numbers(labels: pa.Array) -> Floats:
    """NaN where a label is not a number in the plain spelling."""
    return _floats(labels, matches(labels, _PLAIN))


def _with_mark(labels: pa.Array, mark: str, group: str) -> Floats:
    pattern = _GROUPED.format(mark=f"[{mark}]", group=f"(?:[{group}]|{_SPACE})")
    digits = pc.replace_substring_regex(labels, f"[{group}]|{_SPACE}", "")
    return _floats(pc.replace_substring(digits, mark, "."), matches(labels, pattern))


def _both_readings(labels: pa.Array) -> tuple[Floats, Floats]:
    """The labels' values with a decimal point, and with a decimal comma."""
    labels = pc.replace_substring(labels, "−", "-")
    labels = pc.replace_substring_regex(
        labels, r"^\((.*)\)$|^(.*)-$", r"-\1\2"
    )  # as accountants do
    point = np.fmax(plain_numbers(labels), _with_mark(labels, ".", ","))
    return point, _with_mark(labels, ",", ".")


def number_like(labels: pa.Array) -> NDArray[np.bool_]:
    """Which labels are meant as numbers: under either decimal mark, or as money or a percentage."""
    plain = matches(labels, _PLAIN)
    if not plain.all():
        rest = pc.replace_substring_regex(labels.filter(~plain), r" ?[\p{Sc}%] ?", "")
        plain[~plain] = ~np.isnan(np.fmax(*_both_readings(rest)))
    return plain


def parse_numbers(labels: pa.Array, comma_likely: bool = False, whole: bool = False) -> Floats:
    """The value of each label, NaN if unknown. One decimal mark must serve them all.

    `comma_likely` is for files that separate fields with semicolons, where 1.234 is in doubt.
    `whole` is for counts, where neither that nor 1,234 is.
    """
    values = plain_numbers(labels)
    odd = np.isnan(values)
    unknown = odd.copy()
    unknown[odd] = among(labels.filter(odd), UNKNOWN)
    if not comma_likely and (odd == unknown).all():
        return values
    point, comma = _both_readings(labels)
    bad_point, bad_comma = np.isnan(point) & ~unknown, np.isnan(comma) & ~unknown
    if bad_point.any() and bad_comma.any():
        if (neither := bad_point & bad_comma).any():
            raise BadLabel(
                int(neither.argmax()), "is not a number; write a bare number, or leave it empty"
            )
        fewer = min(bad_point, bad_comma, key=np.sum)
        raise BadLabel(int(fewer.argmax()), "has another decimal mark than the rest; use only one")
    if bad_point.any() or bad_comma.any():
        return comma if bad_point.any() else point
    if (differ := (point != comma) & ~unknown).any():
        if whole and np.nanmax(np.fmin(point, comma) % 1) > 0:
            return np.fmax(point, comma)
        at = int(differ.argmax())
        raise BadLabel(
            at,
            f"may mean {point[at]:g} or {comma[at]:g}; save the numbers with no thousands "
            "separator, and with one more decimal if they have three",
        )
    return point


def parse_truths(labels: pa.Array) -> Floats | None:
    """1, 0 or NaN for each label, if all are words for true, false or unknown."""
    true, false = among(labels, TRUE), among(labels, FALSE)
    if not (true | false | among(labels, UNKNOWN)).all():
        return None
    return np.where(true, 1.0, np.where(false, 0.0, np.nan))
