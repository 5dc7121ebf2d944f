"""Which values of a modelled column are blank, and which are strays that do not fit its type."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from latentdb.readers.sheet import Sheet, count, quote
from latentdb.readers.text.bins import UNITS
from latentdb.readers.text.column import Text
from latentdb.readers.text.numbers import Mask, is_blank, matches, parse_truths
from latentdb.tables import Kind


def _misfits(sheet: Sheet, name: str, kind: Kind | None, bin: str | None) -> tuple[Mask, Mask]:
    """Which of the column's labels are blank, and which are strays."""
    text = sheet.text(name)
    none = np.zeros(len(text.labels), bool)
    if kind is None:
        return text.among([""]), none
    if kind != "classes":
        if parse_truths(text.labels) is not None:
            return is_blank(text.labels), none
        return text.numbers.blank, np.isnan(sheet.label_values(name)) & ~text.numbers.blank
    if bin in UNITS and text.dates:
        return text.dates.blank, ~text.dates.fits & ~text.dates.blank
    if bin:
        return is_blank(text.labels), none
    # Only a text file needs a mark for a blank. Other sources have a null for that.
    literal = text.exact is not None or sheet.sql or sheet.literal.get(name)
    marks = [] if literal else ["\\N", "NA"] if _na_is_blank(sheet, name) else ["\\N"]
    return text.among(["", *marks]), none


def _na_is_blank(sheet: Sheet, name: str) -> bool:
    """R writes a blank as NA, which is also Namibia and North America. The file shows which."""
    text = sheet.text(name)
    if name in sheet.literal or not text.among(["NA"]).any():
        return True
    columns = [sheet.text(other) for other in sheet.columns]
    if any(own.among(["NA"]).any() and not own.is_words for own in columns):
        return True
    codes = matches(text.labels, "^[A-Z]{2}$").sum() > 1
    return not codes and not any(own.has_gaps for own in columns)


def unusable(sheet: Sheet, name: str, kind: Kind | None, bin: str | None) -> Mask:
    """The labels that give the model no value."""
    return np.logical_or(*_misfits(sheet, name, kind, bin))


def suspects(sheet: Sheet, name: str, kind: Kind | None, bin: str | None) -> dict[int, str]:
    """The column's strays, by row."""
    column = sheet.columns[name]
    if not isinstance(column, Text):
        return {row: str(column[row]) for row in np.flatnonzero(np.isinf(column)).tolist()}
    if not (strays := _misfits(sheet, name, kind, bin)[1]).any():
        return {}
    rows = np.flatnonzero(strays[column.codes])
    return dict(zip(rows.tolist(), column.labels.take(column.codes[rows]).to_pylist(), strict=True))


def suspects_remark(sheet: Sheet, name: str, kind: Kind, strays: dict[int, str]) -> str:
    row, label = next(iter(strays.items()))
    return (
        f"{sheet.name}.{name} has {count(len(strays), 'suspect value')} among its "
        f"{'dates' if kind == 'classes' else 'numbers'}, which the fit does not use "
        f"(first: {quote(label)} in {sheet.locate(row)})."
    )


def class_labels(sheet: Sheet, name: str, bin: str | None) -> Text:
    """The column as classes, with "" for each row that has none."""
    text = sheet.text(name)
    text = text.relabel(pc.if_else(unusable(sheet, name, "classes", bin), "", text.labels))
    return replace(sheet, columns={name: text}).labels(name, bin)
