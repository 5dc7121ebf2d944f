"""The steps of reading one table a partition at a time, so that no process needs all its rows.

A sample settles the roles. Then each partition gives its labels, which make the domains, and is
numbered by them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.readers.assembly import assemble
from latentdb.readers.inference import roles
from latentdb.readers.options import ReadOptions, groups
from latentdb.readers.parts import Part, make_part
from latentdb.readers.sheet import ROW_NUMBER, Sheet, join, qualified_columns
from latentdb.readers.sources.frames import own_fields, range_index, sheet_of
from latentdb.readers.sources.parquet import as_parquet, partitioned
from latentdb.readers.text.column import Text, stack, strings
from latentdb.readers.values import Values
from latentdb.tables import Cells, Database, Domain, Kind, Table, pack

PARTITION_ROWS = 1_000_000
TELLING_ROWS = 100
"""A sample has this many different values of each column, so that a rare one decides its kind."""


@dataclass(frozen=True)
class Partition:
    """Some row groups of a Parquet data set, each with the number of its first row in its file."""

    name: str
    schema: pa.Schema
    groups: list[tuple[Any, int]]

    @property
    def rows(self) -> int:
        return sum(group.row_groups[0].num_rows for group, _ in self.groups)

    @property
    def paths(self) -> list[str]:
        return [group.path for group, _ in self.groups]

    def _sheet(self, group: Any, first: int) -> Sheet:
        path, fields = group.path, own_fields(self.schema)
        with as_parquet(path):
            columns = group.to_table(schema=self.schema, columns=fields, use_threads=False).columns
        sheet = sheet_of(self.name, path, fields, columns)
        return replace(sheet, locate=lambda row: f"{path}, row {first + row + 1}", paths=(path,))

    def read(self) -> Sheet:
        sheet = join([self._sheet(*group) for group in self.groups], self.name)
        pa.default_memory_pool().release_unused()
        return replace(sheet, remarks=())


def of_parquet(name: str, source: Path | list[Path]) -> list[Partition]:
    """None, if the files differ in their columns, or hold one only as a note."""
    import pyarrow.dataset as ds

    found, rows = list[Partition](), PARTITION_ROWS
    with as_parquet(name):
        data = (
            partitioned(source)
            if isinstance(source, Path)
            else ds.dataset(source, format="parquet")
        )
        files = list(data.get_fragments())
        for file in files:
            schema = file.physical_schema
            if schema != files[0].physical_schema or range_index(schema, file.metadata.num_rows):
                return []
        for file in files:
            first = 0
            for group in file.split_by_row_group():
                if rows >= PARTITION_ROWS:
                    found, rows = [*found, Partition(name, data.schema, [])], 0
                found[-1].groups.append((group, first))
                first, rows = (n + group.row_groups[0].num_rows for n in (first, rows))
    return found


def suit(options: Mapping[str, Any]) -> bool:
    """Whether these options of `read` can be followed in each partition alone."""
    whole = (
        options.get(name) for name in ("types", "schema", "attributes", "tables", "target", "names")
    )
    return all(one is None for one in whole) and isinstance(options.get("weight", ""), str)


def thinned(sheet: Sheet, share: float) -> Sheet:
    """A random share of the rows, and those that could change how all are read."""
    kept = np.random.default_rng(len(sheet)).random(len(sheet)) < share
    for column in sheet.columns.values():
        values = column.codes if isinstance(column, Text) else column
        kept[np.unique(values, return_index=True)[1][:TELLING_ROWS]] = True
        if isinstance(column, Text):
            kept[np.flatnonzero(column.holds(""))[:TELLING_ROWS]] = True
    rows, locate = np.flatnonzero(kept), sheet.locate
    return replace(sheet.keep(kept), locate=lambda row: locate(rows[row]))


@dataclass(frozen=True)
class Roles:
    options: ReadOptions
    prefer: Kind | None
    values: Values
    """Without numbers."""

    def apply(self, sheet: Sheet) -> Part:
        # Counts are left to be recognized as before, since naming them allows fractions.
        kind = self.options.kind if self.values.kind == "counts" else self.values.kind
        part = make_part(sheet, replace(self.options, kind=kind), self.prefer, pad=False)
        ((column, found),) = part.values.items()
        return replace(part, values={column: replace(self.values, numbers=found.numbers)})


def labels_of(part: Part) -> dict[str, Text]:
    return {
        key: replace(text, codes=np.empty(0, np.int32), exact=None)
        for key, text in part.texts.items()
    }


@dataclass(frozen=True)
class Agreement:
    sample: Part
    roles: Roles
    same: list[list[str]]
    remarks: tuple[str, ...]

    @classmethod
    def of(cls, sheet: Sheet, given: Mapping[str, Any]) -> "Agreement | None":
        """From a sample, and the options of `read`. None unless it is one table of one arity."""
        own, known = dict(given), qualified_columns([sheet])
        same, prefer = groups(own.pop("same", None), known), own.pop("prefer", None)
        options = ReadOptions.parse(own, known)
        stored = set(sheet.columns)
        sheet, options = roles.settle(roles.prepare(sheet, options), options, [sheet])
        if ROW_NUMBER in set(sheet.columns) - stored:  # no partition knows where its rows begin
            return None
        part = make_part(sheet, options, prefer)
        values, *others = part.values.values()
        if others or part.padded or values.kind == "classes" or not sheet.named:
            return None
        empty = replace(values, numbers=values.numbers[:0].copy())
        return cls(part, Roles(options, prefer, empty), same, sheet.remarks)

    def database(self, labels: Iterable[Mapping[str, Text]]) -> Database:
        """One without observations, over the labels of all partitions."""
        part, texts = self.sample, dict[str, Any](labels_of(self.sample))
        for more in labels:
            texts = {key: stack([text, more[key]]) for key, text in texts.items()}
        sheet = replace(part.sheet.keep(np.zeros(len(part.sheet), bool)), remarks=self.remarks)
        values = dict.fromkeys(part.values, self.roles.values)
        return assemble([Part(sheet, part.options, texts, values, sheet)], self.same, [])


@dataclass(frozen=True)
class Coding:
    """Turns a part into a table."""

    name: str
    keys: dict[str, tuple[Domain, pa.Array]]

    @classmethod
    def of(cls, table: Table, domains: Iterable[Domain]) -> "Coding":
        """The tables that it makes have these domains in place of the table's own."""
        labels = {domain: strings(domain.labels) for domain in set(table.domains)}
        others = dict(zip(table.domains, domains, strict=True))
        keys = zip(table.keys, table.domains, strict=True)
        return cls(table.name, {key: (others[domain], labels[domain]) for key, domain in keys})

    def apply(self, part: Part) -> Table:
        numbers = {
            key: (domain, pc.index_in(part.texts[key].labels, labels).fill_null(0).to_numpy())
            for key, (domain, labels) in self.keys.items()
        }
        return part.table(self.name, next(iter(part.values)), numbers)[0]


def cut(table: Table, bounds: Cells) -> list[Table]:
    """The runs of a sorted table that end before each of these sorted cells, and the rest."""

    def runs(cells: Cells) -> list[Any]:
        edges, codes = np.split(pack(np.hstack([bounds, cells]), table.shape), [bounds.shape[1]])
        return np.split(np.arange(len(codes)), codes.searchsorted(edges))

    pairs = zip(runs(table.cells), runs(table.blanks), strict=True)
    return [replace(table.take(rows), blanks=table.blanks[:, blank]) for rows, blank in pairs]
