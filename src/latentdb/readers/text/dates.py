"""Dates and times. A time stays in the zone that it is written in."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentdb.readers.text.numbers import BadLabel, all_numbers, matches, plain_numbers

Times = NDArray[np.datetime64]

_ISO = r"^\d{4}-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?$"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?[.,]* +"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)"
)
_DAY, _GAP, _YEAR = r"\d\d?(?:st|nd|rd|th)?", "[-/., ]", r"[12]\d{3}"
_SHAPES = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}",
    rf"\d{{4}}-\d\d|{_YEAR}/(?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])[-/](?:19|20)\d\d",
    rf"{_DAY}(?: of)?{_GAP}*{_MONTH}{_GAP}*\d{{2,4}}",
    rf"{_MONTH}{_GAP}*{_DAY}{_GAP}+\d{{2,4}}",
    rf"{_YEAR}{_GAP}+{_MONTH}(?:{_GAP}+{_DAY})?|{_MONTH}{_GAP}*{_YEAR}",
    r"\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?, \d{4}",  # months in other languages
)
DATE_LIKE = re.compile(
    rf"(?:{_WEEKDAY})?(?:{'|'.join(_SHAPES)})(?:(?:[T:]|,? +(?:at )?)\d.*)?", re.IGNORECASE
)
_PLAINER = (
    (f"^{_WEEKDAY}", ""),
    (r"^(.* )(\d\d?:[\d:]+(?: utc| gmt)?) (\d{4})$", r"\1\3 \2"),  # ctime puts the year last
    (f"(?i){_ZONE}", r"\1"),
    (r"(\d)(?:st|nd|rd|th)(?: of)?", r"\1"),
    (rf"{_GAP}*({_MONTH}){_GAP}*", r" \1 "),
    (r"([a-z]{3})[a-z]* ", r"\1 "),
    (r"([a-z]{3} \d\d?)[-/.]", r"\1 "),
    (r"(\d):(\d\d:\d\d:\d\d)", r"\1 \2"),  # as web servers log it
    (r"(\d)(?:t|,? +(?:at )?|,)(\d)", r"\1 \2"),
    (r"(\d) ?([ap])\.?m\.?$", r"\1 \2m"),
    ("^ | $", ""),
)
"""Rewritings of lower-case text that leave few spellings for `_DAYS` and `_CLOCKS` to list."""
_DAYS = [
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%d{mark}%m{mark}{year}" for mark in "-/." for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "-/" for year in ("%Y", "%y")),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d"),
    *("%b %Y", "%Y %b", "%Y/%m", "%m/%Y", "%m-%Y"),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I %p", " %I:%M %p", " %I:%M:%S %p"]
_Y, _M, _D = r"((?:19|20)\d\d)", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_DIGITS = {
    rf"{_Y}{_M}([0-3]\d)": r"\1-\2-\3",
    rf"{_Y}{_M}{_D}(\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
    rf"{_Y}{_M}{_D}(\d\d)(\d\d)": r"\1-\2-\3 \4:\5",
    rf"{_Y}{_M}{_D}([01]\d|2[0-3])": r"\1-\2-\3 \4:00",
    rf"{_Y}{_M}": r"\1-\2",
    r"((?:1\d|20)\d\d)": r"\1-01",
}
_DOUBTFUL_DIGITS = (
    rf"^(\d?\d{_M}{_D}|[0-3]?\d{_M}({_Y}|\d\d)|[01]?\d{_D}({_Y}|\d\d)|[01]?\d{_Y}|{_Y}[0-3]?\d\d)$"
)
"""Such as YYMMDD, DDMMYYYY and YYYYDDD. As epoch seconds, they would all fall in 1970."""
_IN_NUMBERS = r"^(?:[A-Za-z]+[.,]* +)?{}[-/.]{}[-/.]\d\d(?:\d\d)?(?:$|[T:, ])"
_WAY_OUT = "write dates as 2024-01-31"


def iso_times(labels: pa.Array) -> Times | None:
    """The labels' times, if all are ISO dates."""
    if not len(labels) or not matches(labels[:1], r"^\d{4}-\d\d").all():
        return None
    labels = pc.replace_substring_regex(labels, _ZONE, r"\1")
    if not matches(labels, _ISO).all():
        return None
    with suppress(pa.ArrowInvalid):  # much the faster, but it takes no bare month
        return labels.cast(pa.timestamp("us")).to_numpy()
    try:
        return labels.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    except ValueError:  # a day that no calendar has
        return None


def orders_shown(labels: pa.Array) -> set[str] | None:
    """Which of day and month some labels show to be first. None unless they are like 1/7/2024."""
    small, large = "(?:0?[1-9]|1[0-2])", r"(?:1[3-9]|2\d|3[01])"
    if not matches(labels[:8], _IN_NUMBERS.format(r"\d\d?", r"\d\d?")).any():
        return None
    orders = {"day": (large, small), "month": (small, large)}
    return {o for o, parts in orders.items() if matches(labels, _IN_NUMBERS.format(*parts)).any()}


def written_times(labels: pa.Array, first: str | None = None) -> Times | None:
    """The labels' times, if all are dates in one spelling that leaves no doubt."""
    if not len(labels) or not DATE_LIKE.fullmatch(labels[0].as_py()):
        return None
    try:
        return parse_times(labels, first)
    except BadLabel:
        return None


def in_doubt(labels: pa.Array) -> bool:
    """Whether all labels look like dates, and yet no one spelling reads them."""
    alike = all(DATE_LIKE.fullmatch(label.as_py()) for label in labels)
    return alike and written_times(labels) is None


def parse_times(labels: pa.Array, first: str | None = None) -> Times:
    """From dates in any one spelling, or from epoch seconds.

    `first` is "day" or "month", for dates that could have either first.
    """
    if (times := iso_times(labels)) is not None:
        return times
    if all_numbers(labels):
        return _from_numbers(labels)
    plain = pc.ascii_lower(labels)
    for pattern, replacement in _PLAINER:
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    texts = plain.to_pylist()
    days = [day for day in _DAYS if any(_fits(texts[0], day + clock) for clock in _CLOCKS)]
    readings = [_read(texts, [day + clock for clock in _CLOCKS]) for day in days]
    whole = [times for times in readings if not np.isnat(times).any()]
    if not whole:
        readings.append(_read([t if re.match(_ISO, t) else "" for t in texts], ["ISO8601"]))
        readings.append(np.where(matches(labels, r"^\d+$"), 0, -(2**63)).astype("datetime64[us]"))
        bad = min((np.isnat(times) for times in readings), key=np.sum)
        raise BadLabel(int(bad.argmax()), f"is not a date like the others; {_WAY_OUT}", bad)
    if first is None and (differ := whole[0] != whole[-1]).any():
        raise BadLabel(int(differ.argmax()), f"may have its day or its month first; {_WAY_OUT}")
    return whole[-1 if first == "month" else 0]


def mixed_times(labels: pa.Array, first: str | None = None) -> Times:
    """The same, but dates may have several spellings, as those that come after a fit do."""
    try:
        return parse_times(labels, first)
    except BadLabel as bad:
        odd, dated = bad.all, matches(labels, f"(?i)^(?:{DATE_LIKE.pattern})$").all()
        if odd is None or odd.all() or not dated or len(orders_shown(labels) or ()) > 1:
            raise
        times = np.empty(len(labels), "datetime64[us]")
        with suppress(BadLabel):
            for part in (odd, ~odd):
                times[part] = mixed_times(labels.filter(part), first)
            return times
        raise


def _fits(text: str, form: str) -> bool:
    try:
        return datetime.strptime(text, form).year >= 1000
    except ValueError:
        return False


def _read(texts: list[str], forms: list[str]) -> Times:
    import pandas as pd

    times = np.full(len(texts), "NaT", "datetime64[us]")
    for form in forms:
        if (left := np.isnat(times)).any():
            times[left] = pd.to_datetime(
                np.array(texts, object)[left], format=form, errors="coerce"
            )
    return times


def _from_numbers(labels: pa.Array) -> Times:
    """Dates written as digits alone, or else epoch seconds."""
    labels = pc.replace_substring_regex(labels, r"\.0+$", "")
    filler = matches(labels, r"^(-1|0+|9{4,})$")
    for pattern, spelling in _DIGITS.items():
        if (fits := matches(labels, f"^{pattern}$")).all():
            return parse_times(pc.replace_substring_regex(labels, f"^{pattern}$", spelling))
        if 2 * fits.sum() > (~filler).sum():
            raise BadLabel(int(fits.argmin()), "is not a date like the others; leave it empty")
    doubtful = matches(labels, _DOUBTFUL_DIGITS)
    if doubtful.any() and (doubtful | filler).all():
        raise BadLabel(int(doubtful.argmax()), f"is a date whose order is in doubt; {_WAY_OUT}")
    seconds = plain_numbers(labels)
    if ((seconds > 20_000) & (seconds < 60_000)).all():
        raise BadLabel(0, f"looks like a spreadsheet's day number, not epoch seconds; {_WAY_OUT}")
    if (huge := np.abs(seconds) > 1e11).any():
        raise BadLabel(int(huge.argmax()), "is too large for epoch seconds; convert it to seconds")
    return np.floor(seconds).astype(np.int64).astype("datetime64[s]").astype("datetime64[us]")
