"""Which columns of a wide table are worth modelling, and as what."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from latentdb.readers.inference.links import is_identifier, mostly_shared
from latentdb.readers.options import FACTS, ReadOptions, setting_for
from latentdb.readers.sheet import Sheet
from latentdb.readers.text.bins import natural_unit
from latentdb.readers.text.column import Text
from latentdb.readers.text.dates import written_times
from latentdb.readers.text.numbers import UNKNOWN, among, matches, number_like, parse_truths

_CODES = re.compile(r"(postal|zip|post)[ _]?code|zip|phone|fax|isbn", re.IGNORECASE)
_FREE_TEXT = 80
"""The mean length of label above which a column is prose."""


def _is_reference(sheet: Sheet, name: str, sheets: Sequence[Sheet]) -> bool:
    """Whether the column names entities that have rows or facts of their own."""
    if name in sheet.references:
        return True
    if sheet.primary or not isinstance(sheet.columns[name], Text):
        return False
    text = sheet.text(name)
    for other in sheets:
        first = next(iter(other.columns))
        if other is sheet and first == name:
            continue
        alike = not text.numeric or first.casefold() == name.casefold()
        if alike and mostly_shared(text, other.text(first)):
            return True
    return False


def _is_quantity(sheet: Sheet, name: str) -> bool:
    if is_identifier(name) or _CODES.search(name):
        return False
    if not isinstance(column := sheet.columns[name], Text):
        return True
    known = ~among(column.labels, UNKNOWN)
    if matches(column.labels, r"^0\d").any():
        return False
    # A few words among numbers are mistakes to report, not a sign of categories.
    rows = np.bincount(column.codes, minlength=len(known))
    return bool(rows[number_like(column.labels)].sum() > 0.9 * rows[known].sum())


def is_informative(sheet: Sheet, name: str) -> bool:
    """Numbers, dates and categories are; constants, prose and text that seldom repeats are not."""
    text = sheet.text(name)
    if len(text.filled) < 2:
        return False
    if _is_quantity(sheet, name) or written_times(text.filled) is not None:
        return True
    filled = len(sheet) - text.holds("").sum()
    short = pc.mean(pc.utf8_length(text.filled)).as_py() <= _FREE_TEXT
    return bool(short and 2 * len(text.filled) <= filled)


def choose(
    sheet: Sheet, options: ReadOptions, free: list[str], sheets: Sequence[Sheet]
) -> tuple[Sheet, ReadOptions]:
    free = [name for name in free if name not in sheet.primary]
    chosen = [
        name
        for name in free
        if is_informative(sheet, name) or _is_reference(sheet, name, sheets) or name in options.bin
    ]
    return replace(sheet, left_out=tuple(n for n in free if n not in chosen)), replace(
        options, attributes=chosen
    )


def with_kinds(sheet: Sheet, options: ReadOptions, sheets: Sequence[Sheet]) -> ReadOptions:
    """Dates get bins, and codes are classes even where they are written as numbers."""
    kinds = {name: setting_for(options.kind, name) for name in (FACTS, *(options.value or ()))}
    bins = dict(options.bin)
    for name in options.attributes or ():
        if isinstance(options.kind, dict) and (kind := setting_for(options.kind, name)):
            kinds[name] = kind
            continue
        column = sheet.columns[name]
        labels = column.filled if isinstance(column, Text) else None
        if name not in bins and labels and (times := written_times(labels)) is not None:
            bins[name] = natural_unit(times)
        if name in bins or _is_reference(sheet, name, sheets):
            kinds[name] = "classes"
        elif _is_quantity(sheet, name) or (labels and parse_truths(labels) is not None):
            kinds[name] = (
                options.kind if isinstance(options.kind, str) and not options.facts else None
            )
        else:
            kinds[name] = "classes"
    return replace(options, bin=bins, kind={name: kind for name, kind in kinds.items() if kind})
