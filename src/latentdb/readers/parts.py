"""A sheet with its roles applied: rows checked, keys binned and values parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from latentdb.errors import Error
from latentdb.readers.observations import arrange
from latentdb.readers.options import ReadOptions, setting_for
from latentdb.readers.rows import lacks_a_key
from latentdb.readers.sheet import Sheet, count
from latentdb.readers.strays import class_labels, suspects, suspects_remark
from latentdb.readers.text.column import Text
from latentdb.readers.text.numbers import Mask, among
from latentdb.readers.values import Values, read_values
from latentdb.tables import Domain, Floats, Ints, Kind, Table
from latentdb.tables.records import FALSE, TRUE

Coding = Mapping[str, tuple[Domain, Ints]]
"""For each column of labels: its domain, and each label's number there."""


@dataclass(frozen=True, eq=False)
class Part:
    sheet: Sheet
    options: ReadOptions
    texts: dict[str, Text]
    """The keys, then the columns of classes."""
    values: dict[str | None, Values]
    """One entry for each table to be made, under its value column."""
    source: Sheet
    """With the rows that name no cell, which `sheet` lacks."""
    lacking: Mask | None = None
    """Those rows, if there are any."""

    @property
    def keys(self) -> list[str]:
        return self.options.keys or []

    @property
    def padded(self) -> bool:
        return any(self.texts[key].has_gaps for key in self.keys)

    def table(self, name: str, column: str | None, coding: Coding) -> tuple[Table, list[str]]:
        """The table of one value column, and remarks on it."""
        options, values = self.options, self.values[column]
        keys = [*self.keys, column] if column in self.texts else self.keys
        cells = np.empty((len(keys), len(self.sheet)), np.int32)
        for row, key in zip(cells, keys, strict=True):
            self.texts[key].number(coding[key][1], out=row)
        bare = values.thresholded or (self.sheet.tensor and values.kind == "facts")
        table = Table(
            name=name,
            keys=tuple(keys),
            domains=tuple(coding[key][0] for key in keys),
            cells=cells,
            values=values.numbers,
            kind=values.kind,
            unlisted=values.unlisted,
            blanks=np.empty((len(keys), 0), np.int32),
            weights=self._weights(),
            relation=keys.index(options.relation) if options.relation in keys else None,
            value=None if bare else column,
            columns={extra: self._filled(extra, values.numbers) for extra in options.columns},
            likelihood=setting_for(options.likelihood, column),
            importance=setting_for(options.importance, column),
        )
        table, remarks = arrange(table, drop_zeros=bool(bare or self.sheet.tensor))
        if values.thresholded:
            remarks.insert(0, f"Read {column} as facts: true where it is above zero.")
        return table, remarks

    def _weights(self) -> Floats | None:
        if (name := self.options.weight or "none") == "none":
            return None
        text = self.sheet.columns[name]
        if isinstance(text, Text) and not text.has_gaps and among(text.labels, TRUE + FALSE).all():
            return among(text.labels, TRUE)[text.codes].astype(float)
        known = np.fmax.reduce([values.numbers for values in self.values.values()])
        weights = self._filled(name, known)
        self.sheet.refuse(name, weights < 0, "is negative; a weight must be zero or more")
        return weights

    def _filled(self, name: str, values: Floats) -> Floats:
        numbers = self.sheet.numbers(name)
        lacking = np.isnan(numbers) & ~np.isnan(values)
        self.sheet.refuse(name, lacking, "is not a number; fill it in, or remove the row")
        return numbers


def make_part(sheet: Sheet, options: ReadOptions, prefer: Kind | None, pad: bool = True) -> Part:
    """`pad` allows mixed arities."""
    keys = options.keys or []
    classes = (name for name in sheet.columns if setting_for(options.kind, name) == "classes")
    labelled = {name: sheet.text(name) for name in (*keys, *classes)}
    sheet = replace(sheet, columns={**sheet.columns, **labelled}, decimal=options.decimal)
    source = sheet
    if (lacking := lacks_a_key(sheet, options, pad)).any():
        place = sheet.locate(int(lacking.argmax()))
        if lacking.all():
            raise Error(f"Every row has an empty key, from {place} on; choose others with --keys.")
        skipped = f"Skipped {count(lacking.sum(), 'row')} with an empty key (first: {place})."
        sheet = sheet.keep(~lacking).remark(skipped)
    texts = {key: sheet.labels(key, options.bin.get(key)) for key in keys}
    targets = [*[None] * bool(options.facts), *(options.value or ()), *(options.attributes or ())]
    values = {}
    for column in targets:
        kind: Kind | None = (
            "classes" if column in options.bin else setting_for(options.kind, column)
        )
        attribute = column in (options.attributes or ())
        found = read_values(
            sheet, column, kind, None if attribute else prefer, options.bin.get(column or "")
        )
        if column and found.kind == "classes":
            texts[column] = class_labels(sheet, column, options.bin.get(column))
        else:
            default = "unknown" if attribute else found.unlisted
            found = replace(found, unlisted=setting_for(options.unlisted, column) or default)
        values[column] = found
        if column and (strays := suspects(source, column, found.kind, options.bin.get(column))):
            sheet = sheet.remark(suspects_remark(source, column, found.kind, strays))
    return Part(sheet, options, texts, values, source, lacking if lacking.any() else None)
