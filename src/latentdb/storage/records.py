"""The user's rows in a model file: each column is its type and its plain Arrow buffers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.storage.archive import Archive, require, words
from latentdb.tables import Domain, ForeignKey, Records, Table

_WITH_SETTINGS = {"timestamp": ("unit", "tz")} | dict.fromkeys(
    ("decimal32", "decimal64", "decimal128", "decimal256"), ("precision", "scale")
)


def records_entry(records: Records) -> dict[str, Any]:
    plain = ("name", "fields", "keys", "name_column")
    return {name: getattr(records, name) for name in plain} | {
        "length": len(records),
        "rows": {name: _column_entry(records.rows[name]) for name in records.rows.column_names},
        "references": [vars(key) for key in records.references],
        "tables": list(records.tables.items()),
        "suspects": {name: list(rows.items()) for name, rows in records.suspects.items()},
        "domains": dict(records.domains),
        "codes": {name: np.asarray(codes, np.int32) for name, codes in records.codes.items()},
    }


def _column_entry(column: pa.ChunkedArray) -> dict[str, Any]:
    # A copy, since the buffers of a slice also hold the values around it.
    array = pa.concat_arrays([pa.array([], column.type), *column.chunks])
    family = str(array.type).partition("[")[0].partition("(")[0]
    settings = [getattr(array.type, name) for name in _WITH_SETTINGS.get(family, ())]
    return {
        "type": [family, *settings] if settings else str(array.type),
        "buffers": [None if b is None else np.frombuffer(b, np.uint8) for b in array.buffers()],
    }


def _column(archive: Archive, entry: Mapping[str, Any], length: int) -> pa.Array:
    if isinstance(entry["type"], str):
        kind = pa.type_for_alias(entry["type"])
    else:
        family, *settings = entry["type"]
        require(family in _WITH_SETTINGS, "a column is of no known type")
        kind = getattr(pa, family)(*settings)
    require(not pa.types.is_string_view(kind) and not pa.types.is_binary_view(kind), "no such type")
    buffers = [n and pa.py_buffer(archive.array(n, "uint8", None)) for n in entry["buffers"]]
    require(length <= 8 * sum(b.size for b in buffers if b is not None), "a column is cut")
    array = pa.Array.from_buffers(kind, length, buffers)
    array.validate(full=True)
    return array


def read_stored(
    archive: Archive, entries: Sequence[Any], tables: Sequence[Table], domains: Mapping[str, Domain]
) -> tuple[Records, ...]:
    stored = tuple(_records(archive, entry, domains) for entry in entries)
    columns = {records.name: set(records.rows.column_names) for records in stored}
    require(len(columns) == len(stored), "two tables have one name")
    named = {table.name: table for table in tables}
    for records in stored:
        used = {*records.keys, *records.tables, *records.suspects, *records.codes}
        require({*used, records.name_column} - {None} <= columns[records.name], "no such column")
        for key in records.references:
            known = set(key.columns) <= columns[records.name] and set(key.to) <= columns[key.table]
            require(known and 0 < len(key.columns) == len(key.to), "a foreign key is wrong")
        for table in map(named.__getitem__, records.tables.values()):
            own = [records.domains[key] for key in table.keys]
            require(own == [domain.name for domain in table.domains], "a key has the wrong domain")
    return stored


def _records(archive: Archive, entry: Mapping[str, Any], domains: Mapping[str, Domain]) -> Records:
    length = entry["length"]
    require(type(length) is int and length >= 0, "a table has no length")
    rows = pa.table({name: _column(archive, own, length) for name, own in entry["rows"].items()})
    codes = {name: archive.array(own, "int32", length) for name, own in entry["codes"].items()}
    require(entry["domains"].keys() == codes.keys(), "a column has no domain")
    for name, own in codes.items():
        size = len(domains[entry["domains"][name]])
        require(((own >= -1) & (own < size)).all(), "a label is out of range")
    suspects = {name: dict(pairs) for name, pairs in entry["suspects"].items()}
    for strays in suspects.values():
        words(list(strays.values()))
        require(all(type(row) is int and 0 <= row < length for row in strays), "no such row")
    words([entry["name"], entry["name_column"] or ""])
    return Records(
        name=entry["name"],
        rows=rows,
        fields=words(entry["fields"]),
        keys=words(entry["keys"]),
        references=tuple(
            ForeignKey(words(key["columns"]), key["table"], words(key["to"]))
            for key in entry["references"]
        ),
        name_column=entry["name_column"],
        tables=dict(entry["tables"]),
        suspects=suspects,
        domains=entry["domains"],
        codes=codes,
    )
