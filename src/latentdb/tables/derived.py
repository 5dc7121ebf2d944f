"""Records made from cells, where no rows are stored: graphs, tensors and format 1 files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.tables.cells import Cells, Floats, Ints, distinct, pack
from latentdb.tables.records import ForeignKey, Records, integers
from latentdb.tables.table import Domain, Table, domains_by_key


def all_records(
    tables: Sequence[Table], stored: Sequence[Records], sheets: Mapping[str, Any]
) -> tuple[Records, ...]:
    """The stored records, and derived ones for the other tables. `sheets` groups the tables."""
    source = {name: sheet for sheet, about in sheets.items() for name in about["tables"]}
    source |= {name: records.name for records in stored for name in records.tables.values()}
    groups: dict[str, list[Table]] = {}
    for table in tables:
        groups.setdefault(source.get(table.name, table.name), []).append(table)
    known = {records.name: records for records in stored}
    types = {d: one.rows[key].type for one in stored for key, d in one.domains.items()}
    entities = _entities({name: own for name, own in groups.items() if name not in known}) | {
        one.domains[one.keys[0]]: (one.name, one.keys[0])
        for one in sorted(stored, key=len)
        if len(one.keys) == 1 and one.keys[0] in one.domains
    }
    for name, own in groups.items():
        if name not in known:
            references = tuple(
                ForeignKey((column,), target[0], (target[1],))
                for column, domain in domains_by_key(own).items()
                if (target := entities.get(domain.name)) and target != (name, column)
            )
            derived = _derived(name, own, sheets.get(name, {}), types)
            known[name] = replace(derived, references=references)
    return tuple(known[name] for name in dict.fromkeys([*sheets, *known]) if name in known)


def _row_keys(table: Table) -> tuple[str, ...]:
    return table.keys[:-1] if table.kind == "classes" else table.keys


def _entities(groups: Mapping[str, Sequence[Table]]) -> dict[str, tuple[str, str]]:
    """For each domain, the first table that has one row for each of its labels, and its key."""
    found: dict[str, tuple[str, str]] = {}
    for name, (table, *_) in groups.items():
        if len(_row_keys(table)) == 1 and len(np.unique(table.cells[0])) == len(table):
            found.setdefault(table.domains[0].name, (name, table.keys[0]))
    return found


def _derived(
    name: str, tables: Sequence[Table], sheet: Mapping[str, Any], types: Mapping[str, Any]
) -> Records:
    keys = _row_keys(tables[0])
    cells, places = _rows(tables, len(keys))
    codes = dict(zip(keys, cells, strict=True))
    numbers, modelled = {}, {}
    for table, rows in zip(tables, places, strict=True):
        modelled[column := _value_column(table)] = table.name
        own = dict(table.columns)
        if table.weights is not None:
            own[sheet.get("options", {}).get("weight", "weight")] = table.weights
        if table.kind == "classes":
            codes[table.keys[-1]] = _spread(table.cells[-1], rows, cells.shape[1], -1)
        elif column:
            own[column] = table.values
        for extra, values in own.items():
            spread = _spread(values, rows, cells.shape[1], np.nan)
            numbers[extra] = _numbers(spread, truths=extra == column and table.kind == "facts")
    columns = {
        key: _labels(domain, None if domain.bin else types.get(domain.name)).take(
            pa.array(codes[key], mask=codes[key] < 0)
        )
        for key, domain in domains_by_key(tables).items()
    } | numbers
    fields = tuple(dict.fromkeys([*sheet.get("fields", ()), *columns]))
    rows = pa.table({field: columns[field] for field in fields if field in columns})
    domains = {key: domain.name for key, domain in domains_by_key(tables).items()}
    return Records(name, rows, fields, keys, tables=modelled, domains=domains, codes=codes)


def _value_column(table: Table) -> str | None:
    listed = table.kind == "facts" and not table.blanks.size and table.values.all()
    return table.value if listed else table.value_name


def _rows(tables: Sequence[Table], keys: int) -> tuple[Cells, list[Ints]]:
    """The rows' keys, and the row of each table's observations. A repeated cell is a new row."""
    listed = [np.hstack([table.cells[:keys], table.blanks[:keys]]) for table in tables]
    if len(tables) == 1:
        return listed[0], [np.arange(len(tables[0]))]
    shape = tables[0].shape[:keys]
    cells = np.hstack([np.vstack([own, _repeats(pack(own, shape))]) for own in listed])
    rows, places = distinct(cells, (*shape, cells.shape[1]))
    starts = np.cumsum([0, *(own.shape[1] for own in listed)])
    return rows[:keys], [places[at : at + len(t)] for at, t in zip(starts, tables, strict=False)]


def _repeats(codes: Ints) -> Ints:
    """How often each code has occurred before."""
    order = np.argsort(codes, kind="stable")
    before = np.empty(len(codes), np.int32)
    before[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return before


def _spread(values: Any, rows: Ints, length: int, blank: float) -> Any:
    column = np.full(length, blank, values.dtype)
    column[rows] = values
    return column


def _numbers(values: Floats, truths: bool) -> pa.Array:
    column = pa.array(values, from_pandas=True)
    try:
        return column.cast(pa.bool_() if truths else pa.int64())
    except pa.ArrowInvalid:  # fractions
        return column


def _labels(domain: Domain, kind: pa.DataType | None) -> pa.Array:
    """The labels in the type that stored rows give them, or else in the type that they spell."""
    labels = pa.array(domain.labels, pa.string(), mask=domain.labels == "")
    if kind is None and (whole := integers(labels)) is not None:
        return whole
    spelled = {"number": [pa.float64()], "date": [pa.date32(), pa.timestamp("s")], None: []}
    for choice in [kind] if kind else spelled[domain.order]:
        with suppress(pa.ArrowException):
            if (values := labels.cast(choice)).cast(pa.string()).equals(labels) or kind:
                return values
    return labels
