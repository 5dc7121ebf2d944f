"""The form in which a sheet was read, as `Database.options` keeps it, for reading new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from latentdb.errors import Error
from latentdb.readers.options import ReadOptions
from latentdb.readers.sheet import ROW_NUMBER, Sheet, count, find
from latentdb.readers.sources.layout import Header
from latentdb.tables import Database, Table


@dataclass(frozen=True, eq=False)
class Form:
    name: str
    fields: list[str]
    """All the source's columns, in its order."""
    options: ReadOptions
    tables: dict[str, str | None]
    """Each table that was made, with its value column."""
    habits: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def kept(cls, name: str, sheet: Mapping[str, Any], tables: dict[str, str | None]) -> "Form":
        options = ReadOptions(**sheet["options"])
        return cls(name, sheet["fields"], options, tables, sheet.get("habits", {}))

    @property
    def keys(self) -> list[str]:
        return self.options.keys or []

    def _layouts(self, from_file: bool) -> list[list[str]]:
        """The columns that a row without a header may have."""
        values = [column for column in self.tables.values() if column]
        own = [self.keys, self.keys + values, self.keys + self.options.columns]
        whole = [self.fields, [name for name in self.fields if name != ROW_NUMBER]]
        return [*whole, *own] if from_file else [*own, *whole]

    def _is_positional(self, sheet: Sheet) -> bool:
        unknown = not any(find(name, self.fields) for name in sheet.columns)
        return not sheet.named or bool(sheet.tensor) or (unknown and not self.options.header)

    def fit(self, sheet: Sheet) -> int:
        """How many of the sheet's columns this form would use; 0 if it cannot be of this form."""
        if not sheet.named:
            return int(len(sheet.columns) in map(len, self._layouts(True)))
        has = [column is None or find(column, sheet.columns) for column in self.tables.values()]
        if not all(find(key, [*sheet.columns, ROW_NUMBER]) for key in self.keys):
            return 0
        if not self.tables:
            return len(sheet.columns) * all(find(name, self.fields) for name in sheet.columns)
        if not any(has) and not (self.options.value and len(sheet.columns) == len(self.keys)):
            return 0
        return sum(find(name, sheet.columns) is not None for name in self.options.mentioned())

    def aligned(self, sheet: Sheet, from_file: bool) -> Sheet:
        """The sheet with its columns named, and its numbers and dates read, as they were."""
        sheet = replace(sheet, decimal=self.options.decimal).with_habits(self.habits)
        if not self._is_positional(sheet):
            return sheet.renamed([find(name, self.fields) or name for name in sheet.columns])
        if sheet.tensor and len(sheet.columns) == len(self.keys) + 1:
            *axes, value = sheet.columns
            if set(axes) == set(self.keys):  # An xarray's dimensions may come in any order.
                sheet = replace(sheet, columns={n: sheet.columns[n] for n in (*self.keys, value)})
            return sheet.renamed([*self.keys, next(iter(self.tables.values())) or "value"])
        for layout in self._layouts(from_file):
            if len(layout) == len(sheet.columns) and not sheet.tensor:
                return sheet.renamed(layout)
        raise Error(
            f"{sheet.origin} has {count(len(sheet.columns), 'column')} and no header that names "
            f"them; give it the columns {', '.join(self.keys)}."
        )


def form_of(table: Table, options: Mapping[str, Any]) -> Form:
    """The form of one table. A table that was built by hand has the form of its own columns."""
    for name, sheet in options.get("sheets", {}).items():
        if table.name in sheet["tables"]:
            return Form.kept(name, sheet, {table.name: sheet["tables"][table.name]})
    classes = table.kind == "classes"
    keys = list(table.keys[: -1 if classes else None])
    value = table.keys[-1] if classes else table.value
    if value is None and table.kind == "measurements":
        value = "value"
    settings = ReadOptions(
        keys=keys,
        value=[value] if value else [],
        relation=None if table.relation is None else table.keys[table.relation],
        columns=list(table.columns),
        bin={k: d.bin for k, d in zip(table.keys, table.domains, strict=True) if d.bin},
    )
    return Form(
        table.name, [*keys, *(settings.value or ()), *table.columns], settings, {table.name: value}
    )


def forms(database: Database) -> list[Form]:
    found: dict[str, Form] = {}
    for table in database.tables:
        form = form_of(table, database.options)
        found.setdefault(form.name, form).tables.update(form.tables)
    for name in (records.name for records in database.stored if not records.tables):
        found[name] = Form.kept(name, database.options["sheets"][name], {})
    return list(found.values())


def header_for(known: Sequence[Form]) -> Header:
    """A first row is a header if it has the names that the columns had."""
    names = frozenset(name.casefold() for form in known for name in form.fields)
    return Header(names=names, needed=True)
