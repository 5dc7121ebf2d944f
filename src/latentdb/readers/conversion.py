"""Reads a finished database as another kind."""

from dataclasses import replace

import numpy as np

from latentdb.errors import Error
from latentdb.readers.observations import arrange
from latentdb.readers.options import setting_for
from latentdb.readers.sheet import Sheet
from latentdb.readers.values import read_values
from latentdb.tables import Database, Kind, Table, Unlisted


def convert(
    database: Database, kind: Kind | None, unlisted: Unlisted | None, prefer: Kind | None
) -> Database:
    """What `read` would have made of the source with these options. Itself, if nothing changes."""
    tables, remarks = [], list(database.remarks)
    for table in database.tables:
        column, settings = _origin(database, table)
        beside = len(database.tables) > 1 and table.kind == "measurements"
        fixed = table.kind == "classes" or column in settings.get("attributes", ())
        chosen = beside or setting_for(settings.get("kind"), column) is not None
        wanted = kind or (None if fixed or chosen else prefer) or table.kind
        if wanted != table.kind and not (fixed and len(database.tables) > 1):
            table, said = _as_kind(
                table, wanted, unlisted or setting_for(settings.get("unlisted"), column)
            )
            remarks += said
        elif unlisted not in (None, table.unlisted) and not fixed:
            table = replace(table, unlisted=unlisted or table.unlisted)
        tables.append(table)
    if tuple(tables) == database.tables:
        return database
    return replace(database, tables=tuple(tables), remarks=tuple(remarks))


def _origin(database: Database, table: Table) -> tuple[str | None, dict]:
    """The table's value column and options. A table built by hand keeps its unlisted cells."""
    for sheet in database.options.get("sheets", {}).values():
        if table.name in sheet["tables"]:
            return sheet["tables"][table.name], sheet["options"]
    return table.value, {"unlisted": table.unlisted}


def _as_kind(table: Table, kind: Kind, unlisted: Unlisted | None) -> tuple[Table, list[str]]:
    if "classes" in (kind, table.kind):
        raise Error(f"Cannot turn {table.kind} into {kind}; give kind to latentdb.read instead.")

    def locate(row: int) -> str:
        labels = (d.labels[at] for d, at in zip(table.domains, table.cells[:, row], strict=True))
        return f"Table {table.name}, cell ({', '.join(labels)})"

    name = "count" if table.kind == "counts" else table.value or "value"
    sheet = Sheet(table.name, table.name, {name: table.values.astype(np.float64)}, locate)
    values = read_values(sheet, name, kind, None)
    complete = (
        len(table) >= table.size and len(np.unique(table.index.find(table.cells))) == table.size
    )
    closed = kind != "measurements" and (complete or table.unlisted == "zero")
    bare = values.thresholded or (complete and kind == "facts")
    converted = replace(
        table,
        kind=kind,
        values=values.numbers,
        unlisted=unlisted or ("zero" if closed else values.unlisted),
        value=None if bare else table.value,
    )
    converted, remarks = arrange(converted, drop_zeros=bare or complete)
    if values.thresholded:
        remarks.insert(0, f"Read {name} as facts: true where it is above zero.")
    return converted, remarks
