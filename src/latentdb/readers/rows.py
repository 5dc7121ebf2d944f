"""Rows that name no cell."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from latentdb.errors import Error
from latentdb.readers.options import ReadOptions
from latentdb.readers.sheet import Sheet
from latentdb.readers.text.column import Text, strings
from latentdb.readers.text.dates import DATE_LIKE
from latentdb.readers.text.numbers import Mask, is_blank, matches

_TOTALS = ("total", "totals", "grand total", "sum")


def lacks_a_key(sheet: Sheet, options: ReadOptions, pad: bool) -> Mask:
    """Rows with an empty key, unless it is padding: one that trails throughout its relation."""
    lacking = np.zeros(len(sheet), bool)
    texts = {key: sheet.text(key) for key in options.keys or ()}
    if not any(text.has_gaps for text in texts.values()):
        return lacking
    relation = texts.pop(options.relation or "none", None)
    if relation is None:
        return np.logical_or.reduce([text.holds("") for text in texts.values()])
    reached = np.full(len(relation.labels), not pad)
    for position, text in reversed(list(enumerate(texts.values()))):
        empty = text.holds("")
        reached[relation.codes[~empty]] = True
        lacking |= empty & (reached[relation.codes] | (position == 0))
    return lacking | relation.holds("")


def without_margins(sheet: Sheet) -> Sheet:
    """Drops a first row of units and a last row of totals, as spreadsheets have."""
    if sheet.sql or sheet.tensor or sheet.graph or len(sheet) < 3:
        return sheet
    for what, row, is_such in (("totals", len(sheet) - 1, _are_totals), ("units", 0, _are_units)):
        fields = {n: c.label(row) for n, c in sheet.columns.items() if isinstance(c, Text)}
        if is_such(sheet, {name: field for name, field in fields.items() if field}):
            remark = f"Skipped the row of {what} ({sheet.locate(row)})."
            sheet = sheet.keep(np.arange(len(sheet)) != row).remark(remark)
    return sheet


def _are_totals(sheet: Sheet, fields: Mapping[str, str]) -> bool:
    """Whether the last row is called a total, and is the sum of the others in some column."""
    if not any(field.casefold().rstrip(":") in _TOTALS for field in fields.values()):
        return False
    for name in sheet.columns:
        with suppress(Error):  # a decimal mark in doubt is reported when the values are read
            numbers = sheet.values(name)
            if numbers[-1] and np.isclose(np.nansum(numbers[:-1]), numbers[-1], 1e-6, 0):
                return True
    return False


def _are_units(sheet: Sheet, fields: Mapping[str, str]) -> bool:
    """Whether the first row of a file holds only words, and only above numbers or dates.

    Above the key it may have a dash, or call itself units.
    """
    said = strings(fields.values())
    titles, blank = matches(said, r"(?i)^\W*(units?|text)?\W*$"), is_blank(said)
    units = [name for name, other in zip(fields, titles | blank, strict=True) if not other]
    if not (sheet.paths and sheet.named and (units or titles.any())) or len(sheet.columns) < 2:
        return False
    if matches(said, r"^\W*\d[\d.,]*($|[^\d/^.,])").any():  # but 1/s and 10^3 are units
        return False
    if any(sheet.text(name).is_words or DATE_LIKE.fullmatch(fields[name]) for name in units):
        return False
    return all(isinstance(c, Text) or np.isnan(c[0]) for c in sheet.columns.values())
