"""Where a table starts among rows of text, and whether its first row names the columns."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, column_names, count, quote
from latentdb.readers.text.column import Column, Text, Written, stack, strings, untyped
from latentdb.readers.text.dates import DATE_LIKE
from latentdb.readers.text.numbers import is_blank, number_like
from latentdb.tables import Floats

Rows = Sequence[Sequence[str]]
SAMPLE = 200
"""The number of rows that settle a layout."""
_SHORT = 50
"""In fewer rows than this, a row of data may have no field that recurs."""
_ROLES = {"subject", "relation", "predicate", "object", "value", "count", "rating", "weight"}


@dataclass(frozen=True)
class Header:
    """What is known beforehand about a file's first row."""

    present: bool | None = None
    names: frozenset[str] = frozenset()
    """Column names that the options mention, case-folded."""
    needed: bool = False
    """A first row that holds none of `names` is data."""

    def verdict(self, rows: Rows) -> bool | None:
        """Whether the first of these rows is a header; None if the whole columns must tell."""
        if self.present is not None:
            return self.present
        first = [field.strip() for field in rows[0]]
        folded = {field.casefold() for field in first}
        mentioned = len(folded & self.names)
        if mentioned > 1 or len(folded & _ROLES) > 1 or (mentioned and len(first) == 1):
            return True
        if _names_periods(first, rows[1:SAMPLE]):
            return True
        if number_like(strings(first)).any() or any(map(DATE_LIKE.fullmatch, first)):
            return False
        return False if self.needed and not mentioned else None


def _is_period(field: str) -> bool:
    return bool(re.fullmatch(r"(1[89]|20)\d\d", field) or DATE_LIKE.fullmatch(field))


def _names_periods(first: Sequence[str], below: Rows) -> bool:
    """Whether a row's only numbers are a run of years or dates, above columns of other things."""
    numbers = number_like(strings(first))
    places = [at for at, field in enumerate(first) if numbers[at] or _is_period(field)]
    periods = [first[at] for at in places]
    if len(periods) < 2 or len(set(periods)) < len(periods) or not all(map(_is_period, periods)):
        return False
    # Amounts may look like years, but seldom three or more in even steps.
    steps = np.diff([int(period) for period in periods if period.isdigit()])
    if numbers.any() and (len(steps) < 2 or np.ptp(steps)):
        return False
    fields = [row[at].strip() for row in below if len(row) == len(first) for at in places]
    fields = list(filter(None, fields))
    return 4 * sum(map(_is_period, fields)) < len(fields)


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def usual_width(rows: Rows) -> int:
    """The commonest number of fields; of equals, the largest."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _stand_apart(top: Rows, below: Rows) -> bool:
    """Whether no field of the top rows recurs in its column, as fields of data tend to."""
    fields = [pair for row in top for pair in enumerate(row) if pair[1].strip()]
    others = {pair for row in below if row != top[-1] for pair in enumerate(row)}
    return bool(below) and len(set(fields)) == len(fields) and others.isdisjoint(fields)


def table_start(rows: Rows, header: Header) -> int:
    """The number of rows above the table: titles, notes and empty rows."""
    width = usual_width(rows)
    top = next((at for at, row in enumerate(rows) if _filled(row)), 0)
    full = max(map(_filled, [row for row in rows if len(row) >= width]), default=0)
    for at, row in enumerate(rows[:30]):
        # A frame saved with its index has no name above the first column.
        indexed = full > 2 and _filled(row) == _filled(row[1:]) == full - 1
        if len(row) >= width and (_filled(row) == full or indexed):
            verdict = header.verdict(rows[at:])
            if verdict or (verdict is None and _stand_apart(rows[: at + 1], rows[at + 1 :])):
                return at
            break
    # With no header below, only a comment or a title set off by an empty row is safe to skip.
    for at, row in enumerate(rows[top:30], top):
        titled = len(row) == 1 and at + 1 < len(rows) and not _filled(rows[at + 1])
        if _filled(row) and not (len(row) != width and (titled or row[0].startswith("#"))):
            return at
    return top


def grid_sheet(
    name: str,
    origin: str,
    rows: Rows,
    read: Callable[[int], Sequence[Text | tuple[Floats, Written]]],
    locate: Callable[[int], str],
    header: Header,
) -> Sheet:
    """A sheet from a table whose first `rows` are given. `read(n)` gives its columns from row n."""
    verdict = header.verdict(rows)
    columns: dict[str, Column] = {}
    written = {}
    for number, column in enumerate(read(0 if verdict is False else 1), 1):
        if isinstance(column, tuple):
            columns[f"column{number}"], written[f"column{number}"] = column
        else:
            columns[f"column{number}"] = column
    sheet = Sheet(name, origin, columns, locate, named=False, written=written)
    if verdict is not False:
        sheet = _with_header(sheet, rows, certain=bool(verdict))
    if all(column.has_gaps for column in sheet.columns.values() if isinstance(column, Text)):
        gaps = (c.holds("") if isinstance(c, Text) else np.isnan(c) for c in sheet.columns.values())
        sheet = sheet.keep(~np.logical_and.reduce(list(gaps)))
    return sheet


def _with_header(body: Sheet, rows: Rows, certain: bool) -> Sheet:
    """Name the columns by the first row, or put it back as data if one of its fields recurs."""
    first = [untyped(strings([field])) for field in rows[0]]
    fields = [text.label(0) for text in first]
    columns = list(body.columns.values())
    pairs = [(column, field) for column, field in zip(columns, fields, strict=True) if field]
    found = [c.holds(field) for c, field in pairs if isinstance(c, Text) and c.among([field]).any()]
    # A word above a column of numbers is its name, whatever else recurs.
    certain = certain or any(
        (not isinstance(c, Text) or c.numeric) and not is_blank(strings([field]))[0]
        for c, field in pairs
        if found
    )
    familiar = certain or not {*_ROLES, "id", "name"}.isdisjoint(map(str.casefold, fields))
    # Files that were pasted together repeat their whole header, which is no sign of data.
    pasted = len(found) == len(pairs) > 1 and (familiar or len(body) >= _SHORT)
    pasted = pasted and not all(rows.all() for rows in found)
    repeats = np.logical_and.reduce(found) if pasted else np.zeros(len(body), bool)
    if not certain and any((rows & ~repeats).any() for rows in found):
        whole = map(stack, zip(first, map(body.text, body.columns), strict=True))
        return replace(body, columns=dict(zip(body.columns, whole, strict=True)), written={})
    sheet = replace(body, named=True, locate=lambda row, locate=body.locate: locate(row + 1))  # type: ignore[misc]
    sheet = sheet.renamed(column_names(fields, body.origin)).keep(~repeats)
    if repeats.any():
        sheet = sheet.remark(
            f"Skipped {count(repeats.sum(), 'repeat')} of the header in {body.origin}."
        )
    if not familiar and len(sheet) < _SHORT and not any(body.text(n).numeric for n in body.columns):
        sheet = sheet.remark(
            f"Took the first row of {body.origin} ({quote(', '.join(fields))}) for a header; "
            "if it is data, give --no-header."
        )
    return sheet


def no_rows(origin: str, headed: bool = False) -> Error:
    hint = ", or give --no-header if its one row is data" if headed else ""
    return Error(f"{origin} has no rows of data; check that it is complete{hint}.")


def skipped_titles(rows: Rows, origin: str) -> tuple[str, ...]:
    """The remark does not quote them, since a model file keeps it."""
    titles = sum(bool(_filled(row)) for row in rows)
    return (f"Skipped {count(titles, 'line')} above the table in {origin}.",) if titles else ()
