"""A database: tables of cells over shared domains, and the user's rows that they came from."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.tables.cells import Cells, Ints
from latentdb.tables.derived import all_records
from latentdb.tables.records import ForeignKey, Records, matching_rows
from latentdb.tables.table import Domain, Table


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

    @property
    def domains(self) -> dict[str, Domain]:
        return {domain.name: domain for table in self.tables for domain in table.domains}

    def table(self, name: str | None = None) -> Table:
        """The named table, or the only one."""
        matches = [t for t in self.tables if name is None or t.name.lower() == name.lower()]
        if len(matches) == 1:
            return matches[0]
        problem = "There are several tables" if matches else f"There is no table {name!r}"
        names = ", ".join(table.name for table in self.tables)
        raise Error(f"{problem}; choose one with --table: {names}.")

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
