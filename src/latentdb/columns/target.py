"""The column to be predicted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentdb.features.view import View, is_number
from latentdb.tables import Database, Floats, Ints, Records, Table


def predictable(database: Database) -> dict[str, tuple[Records, str]]:
    """By their tables' names, the columns that have a row to be predicted from."""
    return {
        name: (records, column)
        for records in database.stored
        for column, name in records.tables.items()
        if column and _is_plain(database.table(name))
    }


def _is_plain(table: Table) -> bool:
    """Whether it holds just a value for each row, and no schema has chosen its likelihood."""
    extras = table.types or table.columns or table.likelihood or table.weights is not None
    return (table.kind == "classes" or table.unlisted == "unknown") and not extras


def is_numeric(table: Table, records: Records, column: str) -> bool:
    """Dates and other binned values are predicted as numbers, though their cells are classes."""
    if table.kind != "classes":
        return table.kind != "facts"
    return bool(table.domains[-1].bin) and is_number(records.rows[column].type)


@dataclass(frozen=True, eq=False)
class Target:
    view: View
    table: str
    column: str

    @property
    def records(self) -> Records:
        return self.view.records[self.table]

    @cached_property
    def cells(self) -> Table:
        return self.view.database.table(self.records.tables[self.column])

    @cached_property
    def is_numeric(self) -> bool:
        return is_numeric(self.cells, self.records, self.column)

    @property
    def size(self) -> int:
        """The number of labels."""
        return self.cells.shape[-1] if self.cells.kind == "classes" else 2

    @property
    def numbers(self) -> Floats:
        return self.view.numbers(self.table, self.column)

    @cached_property
    def labels(self) -> Ints:
        """Each row's label number, or -1."""
        if self.cells.kind == "classes":
            return self.records.codes[self.column]
        return np.where(np.isnan(self.numbers), -1, self.numbers > 0).astype(np.int32)

    @cached_property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.numbers) if self.is_numeric else self.labels >= 0

    @cached_property
    def barred(self) -> Ints:
        """Each row's own label, in a column that names rows of its table but never the same row."""
        domains, codes = self.records.domains, self.records.codes
        for key in self.records.keys:
            alike = key in domains and domains[key] == domains.get(self.column)
            if alike and not (self.known & (codes[key] == self.labels)).any():
                return codes[key]
        return np.full(len(self.records), -1, np.int32)
