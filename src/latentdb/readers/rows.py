"""Rows that name no cell."""

import numpy as np

from latentdb.errors import Error
from latentdb.readers.options import ReadOptions
from latentdb.readers.sheet import Sheet
from latentdb.readers.text.numbers import Mask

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


def without_total(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Drops a last row that is called a total, and is the sum of the others."""
    last = len(sheet) - 1
    labels = [sheet.text(key).label(last) for key in options.keys or () if last > 1]
    if not any(label.casefold().rstrip(":") in _TOTALS for label in labels):
        return sheet
    for name in (*(options.value or ()), *(options.attributes or ())):
        try:
            numbers = sheet.values(name)
        except Error:  # a decimal mark in doubt is reported when the values are read
            continue
        if numbers[last] and np.isclose(np.nansum(numbers[:last]), numbers[last], 1e-6, 0):
            remark = f"Skipped the row of totals ({sheet.locate(last)})."
            return sheet.keep(np.arange(len(sheet)) < last).remark(remark)
    return sheet
