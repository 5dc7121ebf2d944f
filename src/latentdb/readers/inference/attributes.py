"""Which columns of a wide table are worth modelling, and as what."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from latentdb.readers.inference.links import mostly_shared
from latentdb.readers.inference.names import is_identifier
from latentdb.readers.options import FACTS, ReadOptions, setting_for
from latentdb.readers.sheet import MAX_LABEL, Sheet, find
from latentdb.readers.text.bins import natural_unit
from latentdb.readers.text.column import Text
from latentdb.readers.text.numbers import matches, parse_truths
from latentdb.readers.text.words import words
from latentdb.readers.values import is_quantity
from latentdb.tables import Kind

_CODES = re.compile(
    r"(^| )(zip|isbn|(tele)?phone|fax)( \d|$)|(code|type|category|status|uuid| (number|no|nr|key))$"
)
"""The words of a column whose whole numbers are codes."""
_UNIQUE = 0.9
"""With more labels for each row than this, a column names its rows."""
_FEW = 1000
"""So few classes cost little, even if most occur once."""


def _is_reference(sheet: Sheet, name: str, sheets: Sequence[Sheet]) -> bool:
    """Whether the column names entities that have rows or facts of their own."""
    if name in sheet.references:
        return True
    if sheet.sql or sheet.graph or not isinstance(text := sheet.columns[name], Text):
        return False
    for other in sheets:
        first, theirs = next(iter(other.columns.items()))
        settled = other.name == sheet.name or other.primary or first in other.references
        if settled or not isinstance(theirs, Text) or len(theirs.filled) < 2:
            continue
        alike = not text.numeric or first.casefold() == name.casefold()
        if alike and mostly_shared(text, theirs):
            return True
    return False


def _is_quantity(sheet: Sheet, name: str) -> bool:
    coded = is_identifier(name) or _CODES.search(" ".join(words(name)))
    if coded and not sheet.has_fractions(name):
        return False
    if not isinstance(text := sheet.columns[name], Text):
        return True
    if text.coded or matches(text.sample.labels, r"^0\d").any():
        return False
    return is_quantity(text)


def is_informative(sheet: Sheet, name: str) -> bool:
    """Numbers, dates and categories are; constants, unique labels and free text are not."""
    if not isinstance(column := sheet.columns[name], Text) and _is_quantity(sheet, name):
        return bool(np.fmin.reduce(column) < np.fmax.reduce(column))
    text = sheet.text(name)
    if len(text.filled) < 2:
        return False
    if _is_quantity(sheet, name) or text.dates or parse_truths(text.labels) is not None:
        return True
    rows = text.rows[~text.among([""])]
    if pc.max(pc.utf8_length(text.labels)).as_py() > MAX_LABEL:
        return False
    if len(rows) > _UNIQUE * rows.sum():
        return False
    if sheet.graph:  # whose literals only inform its links
        return 2 * len(rows) <= rows.sum() and not text.is_prose
    return (len(rows) <= _FEW and not text.is_prose) or 2 * (rows == 1).sum() <= rows.sum()


def choose(
    sheet: Sheet, options: ReadOptions, free: list[str], sheets: Sequence[Sheet]
) -> tuple[Sheet, ReadOptions]:
    referred = (
        to for other in sheets for key in other.foreign if key.table == sheet.name for to in key.to
    )
    kept = {find(name, sheet.columns) for name in referred}
    free = [name for name in free if name not in sheet.primary]
    chosen = [
        name
        for name in free
        if is_informative(sheet, name) or _is_reference(sheet, name, sheets) or name in options.bin
    ]
    left_out = tuple(name for name in free if name not in (*chosen, *kept))
    return replace(sheet, left_out=left_out), replace(options, attributes=chosen)


def with_kinds(sheet: Sheet, options: ReadOptions, sheets: Sequence[Sheet]) -> ReadOptions:
    """Dates get bins, and codes are classes even where they are written as numbers."""
    kinds = {name: setting_for(options.kind, name) for name in (FACTS, *(options.value or ()))}
    bins = dict(options.bin)
    for name in options.attributes or ():
        if isinstance(options.kind, dict) and (kind := setting_for(options.kind, name)):
            kinds[name] = kind
            continue
        column, refers = sheet.columns[name], _is_reference(sheet, name, sheets)
        if name not in (*bins, *sheet.references) and isinstance(column, Text) and column.dates:
            bins[name] = natural_unit(column.dates.times[column.dates.fits])
        truths = isinstance(column, Text) and parse_truths(column.labels) is not None
        if name in bins or refers or not (truths or _is_quantity(sheet, name)):
            kinds[name] = "classes"
        elif isinstance(options.kind, str) and not options.facts:
            kinds[name] = options.kind
        else:
            kinds[name] = None if truths else _numeric_kind(sheet, name)
    return replace(options, bin=bins, kind={name: kind for name, kind in kinds.items() if kind})


def _numeric_kind(sheet: Sheet, name: str) -> Kind | None:
    """None leaves it to the values. A column called count need not hold counts."""
    if name.casefold() == "count":
        numbers = sheet.values(name)
        return "measurements" if ((numbers < 0) | (numbers % 1 > 0)).any() else None
    return None
