"""The tables that SQL can name, and the rows that they list."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, TypeVar

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.queries.engine import Engine
from latentdb.queries.lookup import Numbering
from latentdb.queries.source import true_cells, weighted
from latentdb.readers import read_records
from latentdb.readers.positions import dates_of
from latentdb.readers.records import spelled
from latentdb.readers.text.dates import iso_times
from latentdb.spelling import nearest
from latentdb.tables import CellIndex, Cells, Database, Domain, Floats, Ints, Records, Table
from latentdb.tables.mixed import plain, single
from latentdb.tables.table import domains_by_key

T = TypeVar("T")
Entries = list[tuple[str, tuple[Table, int | None]]]
Kind = Literal["rows", "facts", "cells"]
KINDS: dict[str, Kind] = {"facts": "facts", "classes": "cells"}
"""What the name of one column's cells, or of a relation, stands for. Numbers give rows."""


@dataclass(frozen=True)
class View:
    """What a name in FROM stands for."""

    name: str
    kind: Kind
    """The listed rows; those and every unlisted one, by its probability; or every cell."""
    tables: tuple[Table, ...]
    records: Records | None = None
    """Set where it is a whole table of the user's."""
    relation: int | None = None

    @property
    def keys(self) -> dict[str, int]:
        """The columns that hold labels of its first table, and their positions in a cell."""
        table = self.tables[0]
        shown = range(len(table.keys)) if self.relation is None else table.entity_keys
        return {table.keys[key]: key for key in shown}


@dataclass(frozen=True)
class Blanks:
    """The rows where a modelled column is blank, and their cells."""

    table: Table
    rows: Ints
    cells: Cells
    outcomes: pa.Array | None
    """The value for each class, or for false and true. Numbers have none."""
    every: Cells | None = None
    """The cell of each row, blank or not."""


@dataclass(frozen=True)
class Rows:
    values: pa.Table
    blanks: Mapping[str, Blanks]


def named(name: str, things: Iterable[tuple[str, T]]) -> list[T]:
    """The things with exactly this name, or else with it in any letter case."""
    alike = [(key, thing) for key, thing in things if key.casefold() == name.casefold()]
    return [thing for key, thing in alike if key == name] or [thing for _, thing in alike]


def one_type(column: pa.ChunkedArray) -> pa.Array:
    values = single(plain(column))
    return values.cast(pa.string()) if pa.types.is_large_string(values.type) else values


class Catalog:
    """Made once for a model: it keeps what queries have worked out or loaded."""

    def __init__(self, database: Database) -> None:
        self.database, self.engine = database, Engine()
        self.true_cells = cache(true_cells)
        self._labels: dict[Domain, pa.Array] = {}
        self._rows: dict[View, Rows] = {}
        self._given: tuple[object, Sequence[Records]] = None, ()

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(list(self.database.domains.values()))

    def given(self, data: object) -> Sequence[Records]:
        """The tables of the data. A file is read again only once it has changed."""
        if not (isinstance(data, str | os.PathLike) and os.path.isfile(data)):
            return read_records(data, self.database)
        # SQLite and DuckDB write first to a log beside their file.
        paths = filter(os.path.exists, (f"{os.fspath(data)}{end}" for end in ("", "-wal", ".wal")))
        state = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, paths)]
        if (last := self._given)[0] != state:
            self._given = last = state, read_records(data, self.database)
        return last[1]

    def find(self, name: str, owner: str = "", function: str = "") -> View:
        """A table of the user's; else one column's cells; else a relation."""
        tables: Entries = [(table.name, (table, None)) for table in self.database.tables]
        relations: Entries = [
            (f"{table.name}.{label}" if owner else label, (table, number))
            for table in self.database.tables
            if table.relation is not None
            for number, label in enumerate(table.domains[table.relation].labels)
        ]
        name = f"{owner}.{name}" if owner else name
        own = [(records.name, records) for records in self.database.records]
        views = [self._own(records) for records in named(name, own)]
        for table, relation in () if views else named(name, tables) or named(name, relations):
            views.append(View(name, KINDS.get(table.kind, "rows"), (table,), relation=relation))
        if len(views) > 1:
            raise Error(f"{name!r} names several tables; write TABLE.RELATION in its exact case.")
        if not views:
            hint = nearest(name, (key for key, _ in [*own, *tables, *relations]))
            names = ", ".join(key for key, _ in own)
            raise Error(f"There is no table or relation {name!r}.{hint} The tables are: {names}.")
        return _through(function, views[0]) if function else views[0]

    def _own(self, records: Records) -> View:
        tables = tuple(map(self.database.table, records.tables.values()))
        is_links = list(records.tables) == [None] and tables[0].kind == "facts"
        return View(records.name, "facts" if is_links else "rows", tables, records)

    def labels(self, domain: Domain) -> pa.Array:
        """The domain's labels as values: those of a column of the user's, or what they spell."""
        if domain not in self._labels:
            self._labels[domain] = self._typed(domain)
        return self._labels[domain]

    def _typed(self, domain: Domain) -> pa.Array:
        labels = pa.array(domain.labels, pa.string(), mask=domain.labels == "")
        columns = [
            (one_type(records.rows[key]), records.codes[key])
            for records in self.database.stored
            for key, own in self._domains(records).items()
            if own is domain and not domain.bin
        ]
        for values, codes in columns:
            rows = np.full(len(domain) + 1, -1)
            rows[codes] = np.arange(len(codes))
            if (rows[:-1] >= 0).all():
                return values.take(rows[:-1])
        for values, _ in columns:
            with suppress(pa.ArrowException):
                return labels.cast(values.type)
        if domain.order == "date" and iso_times(labels) is None:  # They may be spelled unalike.
            labels = pa.array(np.datetime_as_string(dates_of(domain), unit="auto"))
        return spelled(labels)

    def _domains(self, records: Records) -> dict[str, Domain]:
        return domains_by_key(map(self.database.table, records.tables.values()))

    def take(self, domain: Domain, codes: Ints) -> pa.Array:
        return self.labels(domain).take(pa.array(codes, mask=codes < 0))

    def labelled(self, table: Table, cells: Cells, keys: Iterable[int]) -> dict[str, pa.Array]:
        return {table.keys[key]: self.take(table.domains[key], cells[key]) for key in keys}

    def rows(self, view: View) -> Rows:
        """Those that are listed. A view of every cell has its columns, and as yet no rows."""
        if view not in self._rows:
            self._rows[view] = self._listed(view)
        return self._rows[view]

    def _listed(self, view: View) -> Rows:
        if view.records is not None:
            return self._of_records(view.records)
        table = view.tables[0]
        if view.kind == "cells":
            return self.of_cells(view, table.cells[:, :0], {})
        if view.kind == "facts":
            cells = self.true_cells(table)
            if view.relation is not None:
                cells = cells[:, cells[table.relation] == view.relation]
            return Rows(pa.table(self.labelled(table, cells, view.keys.values())), {})
        records, column = next(
            (records, column)
            for records in self.database.records
            for column, name in records.tables.items()
            if name == table.name and column
        )
        kept = np.ones(len(records), bool)
        if view.relation is not None and table.relation is not None:
            kept = records.codes[table.keys[table.relation]] == view.relation
        whole = self.rows(self._own(records))
        values = whole.values.select([*view.keys, column]).filter(kept)
        if (blanks := whole.blanks.get(column)) is None:
            return Rows(values, {})
        inside, places = kept[blanks.rows], np.cumsum(kept) - 1
        assert blanks.every is not None
        own = places[blanks.rows[inside]], blanks.cells[:, inside]
        blanks = Blanks(table, *own, blanks.outcomes, blanks.every[:, kept])
        return Rows(values, {column: blanks})

    def _of_records(self, records: Records) -> Rows:
        columns = {name: one_type(records.rows[name]) for name in records.rows.column_names}
        if records not in self.database.stored:
            domains = self._domains(records)
            columns |= {key: self.take(d, records.codes[key]) for key, d in domains.items()}
        blanks = {}
        for column, name in records.tables.items():
            if column and columns[column].null_count:
                table, values = self.database.table(name), columns[column]
                cells = self.database.cells_of(records, column)
                blank = values.is_null().to_numpy(zero_copy_only=False).copy()
                outcomes = self._outcomes(table, values.filter(~blank), cells[:, ~blank])
                blank[list(records.suspects.get(column, ()))] = False
                if table.kind == "classes":
                    cells[-1] = 0
                rows = np.flatnonzero(blank & (cells >= 0).all(axis=0))
                blanks[column] = Blanks(table, rows, cells.take(rows, axis=1), outcomes, cells)
        return Rows(pa.table(columns), blanks)

    def _outcomes(self, table: Table, listed: pa.Array, cells: Cells) -> pa.Array | None:
        if table.kind == "facts":
            truths = np.append(table.values, np.nan)[table.index.find(cells)]
            if (truths == 0).any() and (truths == 1).any():  # As the column spells them.
                return listed.take([np.argmax(truths == 0), np.argmax(truths == 1)])
            return pa.array([False, True])
        if table.kind != "classes":
            return None
        if (domain := table.domains[-1]).bin and pa.types.is_temporal(listed.type):
            return pa.array(domain.labels.astype("datetime64[s]"))
        return self.labels(domain)

    def of_cells(self, view: View, cells: Cells, numbers: Mapping[Table, Floats]) -> Rows:
        """These cells as rows, with their numbers, and with their classes listed or blank."""
        first = view.tables[0]
        keys = len(first.keys) - (first.kind == "classes")
        columns, blanks = self.labelled(first, cells, set(view.keys.values()) - {keys}), {}
        for table in view.tables:
            if table.kind != "classes":
                columns[table.value_name] = pa.array(numbers.get(table, ()), pa.float64())
                continue
            listed = weighted(table).cells
            tuples = CellIndex(listed[:-1], table.shape[:-1])
            classes, firsts = np.append(listed[-1], -1), tuples.find(listed[:-1])
            classes[firsts[listed[-1] != listed[-1][firsts]]] = -1  # Rows that disagree.
            classes = classes[tuples.find(cells[:keys])]
            columns[table.keys[-1]] = self.take(table.domains[-1], classes)
            rows = np.flatnonzero(classes < 0)
            own = np.vstack([cells[:keys, rows], np.zeros(len(rows))]).astype(np.int32)
            blanks[table.keys[-1]] = Blanks(table, rows, own, self.labels(table.domains[-1]))
        return Rows(pa.table(columns), blanks)


def _through(function: str, view: View) -> View:
    """`all_cells` or `true_cells` of a table."""
    tables = view.tables
    if view.records and len(tables) > 1:
        tables = tuple(t for t in tables if t.name != view.records.tables.get(None))
    if function == "all_cells" and tables:
        return View(view.name, "cells", tables, relation=view.relation)
    if function == "true_cells" and [table.kind for table in tables] == ["facts"]:
        return View(view.name, "facts", tables, relation=view.relation)
    needs = "a modelled column" if function == "all_cells" else "one column, of true and false"
    raise Error(f"{function} needs a table with {needs}, and {view.name} is not one.")
