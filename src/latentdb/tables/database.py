"""A database: tables of cells over shared domains, and the user's rows that they came from."""

import html
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentdb.errors import Error
from latentdb.spelling import nearest
from latentdb.tables.cells import Cells, Ints
from latentdb.tables.derived import all_records
from latentdb.tables.mixed import as_strings
from latentdb.tables.records import ForeignKey, Records, matching_rows
from latentdb.tables.table import Domain, Table

Names = Mapping[Domain, NDArray[np.object_]]
"""A name for each label of some domains, which is empty where it is not known."""


def shown(domain: Domain, names: Names) -> Domain:
    """The domain as people read it: each label's name, or the label itself where it has none."""
    if domain not in names:
        return domain
    return replace(domain, labels=np.where(names[domain] == "", domain.labels, names[domain]))


@dataclass(frozen=True, eq=False)
class Database:
    """Tables whose keys share a `Domain` object wherever they name the same things."""

    tables: tuple[Table, ...]
    remarks: tuple[str, ...] = ()
    """What the reader merged, converted or skipped, as sentences."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the reader needs to read more data of the same form. JSON values only."""
    stored: tuple[Records, ...] = ()
    """The rows of wide tables and of a database's. Those of graphs and tensors are not stored."""

    @cached_property
    def records(self) -> tuple[Records, ...]:
        """Each of the user's tables. Those that are not `stored` are first made from the cells."""
        return all_records(self.tables, self.stored, self.options.get("sheets", {}))

    def cells_of(self, records: Records, column: str | None) -> Cells:
        """Each row's cell in the column's table. A key or class that is blank or unseen is -1."""
        keys = self.table(records.tables[column]).keys
        return np.stack([records.codes[key] for key in keys], dtype=np.int32)

    def parents(self, records: Records, key: ForeignKey, parent: Records | None = None) -> Ints:
        """Each row's row in the table that `key` refers to, or -1. `parent` replaces that table."""
        if parent is None:
            parent = next(other for other in self.records if other.name == key.table)
        return matching_rows(records, key, parent)

    def only(self, names: Collection[str]) -> "Database":
        """Some of the tables of cells, in their order, without the rows that they came from."""
        return replace(self, tables=tuple(t for t in self.tables if t.name in names), stored=())

    @property
    def domains(self) -> dict[str, Domain]:
        return {domain.name: domain for table in self.tables for domain in table.domains}

    def table(self, name: str | None = None) -> Table:
        """The cells of the named column or table, or the only ones."""
        exact = [table for table in self.tables if table.name == name]
        if len(matches := exact or self.tables_of(name)) == 1:
            return matches[0]
        owners = {self.owner(table)[0] for table in matches}
        is_one = name is not None or len(owners) == 1
        problem = (
            f"{name or owners.pop()} has several columns" if is_one else "There are several tables"
        )
        titles = ", ".join(map(self.title, matches))
        raise Error(f"{problem}; choose one with --table: {titles}.")

    def tables_of(self, name: str | None = None) -> list[Table]:
        """The cells of all modelled columns of a table, or of the one that TABLE.COLUMN names."""
        if name is None:
            return list(self.tables)
        owners = {table: self.owner(table) for table in self.tables}
        for spelled in (
            lambda table: owners[table][0],
            lambda table: table.name,
            lambda table: ".".join(filter(None, owners[table])),
            lambda table: owners[table][1] or "",
        ):
            if found := [t for t in self.tables if spelled(t).casefold() == str(name).casefold()]:
                return found
        names = list(dict.fromkeys(own for own, _ in owners.values()))
        hint = nearest(str(name), [*names, *map(self.title, self.tables)])
        raise Error(
            f"There is no table {name!r}, nor a modelled column of that name; choose one with "
            f"--table: {', '.join(names)}.{hint}"
        )

    def owner(self, table: Table) -> tuple[str, str | None]:
        """The user's table that the cells come from, and their column unless they are its rows."""
        for name, sheet in self.options.get("sheets", {}).items():
            if table.name in sheet["tables"]:
                return name, sheet["tables"][table.name]
        return table.name, table.keys[-1] if table.kind == "classes" else table.value

    def title(self, table: Table) -> str:
        """What the user calls the cells: TABLE.COLUMN, or TABLE for its rows as facts."""
        return ".".join(filter(None, self.owner(table)))

    @cached_property
    def names(self) -> Names:
        """The names of each domain that has any: those given, or else its table's name column."""
        found: dict[Domain, Any] = {}
        for records in self.stored:
            if records.name_column and (key := records.keys[0]) in records.domains:
                domain, codes = self.domains[records.domains[key]], records.codes[key]
                own = as_strings(records.rows[records.name_column]).fill_null("")
                names = found.setdefault(domain, np.full(len(domain), "", object))
                names[codes[codes >= 0]] = own.to_numpy(zero_copy_only=False)[codes >= 0]
        for name, domain in self.domains.items():
            if given := self.options.get("names", {}).get(name):
                pairs = zip(domain.labels, found.get(domain, [""] * len(domain)), strict=True)
                found[domain] = np.array([str(given.get(*pair)) for pair in pairs], object)
        return found

    def _lines(self) -> list[tuple[str, str, str]]:
        """Each table's name, contents and keys."""
        lines = []
        for table in self.tables:
            keys = (f"{key} ({size:,})" for key, size in zip(table.keys, table.shape, strict=True))
            unlisted = "" if table.kind == "classes" else f", unlisted {table.unlisted}"
            lines.append((table.name, f"{len(table):,} {table.kind}{unlisted}", " × ".join(keys)))
        return lines

    def __repr__(self) -> str:
        lines = (f"  {name}: {contents}; {keys}" for name, contents, keys in self._lines())
        return "\n".join(["Database", *lines])

    def _repr_html_(self) -> str:
        def row(tag: str, texts: tuple[str, ...]) -> str:
            cells = (f'<{tag} style="text-align: left">{html.escape(t)}</{tag}>' for t in texts)
            return f"<tr>{''.join(cells)}</tr>"

        rows = [row("th", ("table", "listed", "keys")), *(row("td", t) for t in self._lines())]
        remarks = (f"<p>{html.escape(remark)}</p>" for remark in self.remarks)
        return f"<table>{''.join(rows)}</table>{''.join(remarks)}"
