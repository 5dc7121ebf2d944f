"""What was read, in words and as JSON."""

from typing import Any

import numpy as np

from latentdb.readers.boxes import padding
from latentdb.readers.inference.keys import spelled_key
from latentdb.readers.sheet import ROW_NUMBER, count
from latentdb.readers.text.bins import UNITS
from latentdb.spelling import first_few, plain
from latentdb.tables import Database, Domain, Records, Table

_NOUNS = {"facts": "fact", "counts": "count", "measurements": "measurement", "classes": "row"}


def _size(domain: Domain) -> int:
    return len(domain) - padding(domain)


def _keys(table: Table) -> str:
    groups: dict[Domain, list[str]] = {}
    for key, domain in zip(table.keys, table.domains, strict=True):
        groups.setdefault(domain, []).append(key)

    def size(domain: Domain, keys: list[str]) -> str:
        if domain.bin:
            return count(_size(domain), domain.bin if domain.bin.isalpha() else "bin")
        return count(_size(domain), "entity", "entities") if len(keys) > 1 else f"{_size(domain):,}"

    return ", ".join(f"{', '.join(keys)} ({size(d, keys)})" for d, keys in groups.items())


def _unlisted(table: Table) -> str:
    if table.unlisted == "unknown":
        return "are unknown"
    return "count as false" if table.kind == "facts" else "count as zero"


def _contents(table: Table) -> str:
    words = count(table.count, _NOUNS[table.kind])
    if table.value and table.kind != "facts" and table.value.casefold() not in ("count", "value"):
        words += (
            f" with a class in {table.value}" if table.kind == "classes" else f" of {table.value}"
        )
    details = []
    if table.kind == "facts" and (false := table.total(lambda own: np.sum(own.values == 0))):
        details.append(f"{false:,} false")
    if blanks := table.total(lambda own: own.blanks.shape[1]):
        details.append(f"{blanks:,} more unknown")
    if table.weights is not None:
        details.append("weighted")
    if table.columns:
        details.append(f"with {', '.join(table.columns)}")
    return f"{words}{f' ({listed})' if (listed := '; '.join(details)) else ''}: {_keys(table)}."


def _role(records: Records, column: str, table: Table) -> tuple[str, str]:
    """The heading that a modelled column stands under, and its entry."""
    if table.kind != "classes":
        return ("true or false" if table.kind == "facts" else "numbers"), column
    if size := table.domains[-1].bin:
        return ("dates" if size in UNITS else "classes"), f"{column} (by {size})"
    used = np.count_nonzero(np.bincount(records.codes[column] + 1)[1:])
    return "classes", f"{column} ({used:,})"


def _record_lines(database: Database, records: Records) -> list[str]:
    """One of the user's tables: its rows and blanks, and then its columns by what they hold."""
    first = f"{records.name}: {count(len(records), 'row')}"
    if records.keys != (ROW_NUMBER,):
        first += f", keyed by {spelled_key(records.keys)}"
    if records.name_column:
        first += f", named by {records.name_column}"
    blanks = {
        column: records.rows[column].null_count - len(records.suspects.get(column, ()))
        for column in filter(None, records.tables)
    }
    if gaps := [f"{column} has {count(n, 'blank')}" for column, n in blanks.items() if n]:
        first += f"; {first_few(gaps)}"
    groups: dict[str, list[str]] = {}
    for key in records.references:
        groups.setdefault("references", []).append(f"{spelled_key(key.columns)} to {key.table}")
    referring = {column for key in records.references for column in key.columns}
    for column, name in records.tables.items():
        if column and column not in referring:
            heading, entry = _role(records, column, database.table(name))
            groups.setdefault(heading, []).append(entry)
    lines = [f"  {heading}: {first_few(entries)}" for heading, entries in groups.items()]
    for table in map(database.table, records.tables.values()):
        if table.kind != "classes" and table.unlisted == "zero" and len(table.keys) > 1:
            lines.append(f"  unlisted combinations of {', '.join(table.keys)} {_unlisted(table)}")
    return [f"{first}.", *lines]


def describe(database: Database) -> str:
    """What was read, then each remark on a line of its own."""

    def sentence(table: Table) -> str:
        rest = "" if table.kind == "classes" else f" Unlisted cells {_unlisted(table)}."
        return _contents(table) + rest

    present = {table.name for table in database.tables}
    stored = [one for one in database.stored if present >= set(one.tables.values())]
    covered = {name for one in stored for name in one.tables.values()}
    blocks = [_record_lines(database, records) for records in stored]
    blocks += [[f"{t.name}: {sentence(t)}"] for t in database.tables if t.name not in covered]
    if len(blocks) > 1:
        lines = [f"Read {len(blocks)} tables.", *(f"  {line}" for own in blocks for line in own)]
    elif stored:
        lines = [f"Read 1 table. {blocks[0][0]}", *blocks[0][1:]]
    else:
        lines = [f"Read {sentence(database.tables[0])}"]
    return "\n".join([*lines, *database.remarks])


def summarize(database: Database) -> dict[str, Any]:
    tables = [
        {
            "name": table.name,
            "kind": table.kind,
            "keys": list(table.keys),
            "domains": [domain.name for domain in table.domains],
            "shape": list(table.shape),
            "relation": None if table.relation is None else table.keys[table.relation],
            "value": table.value,
            "unlisted": table.unlisted,
            "observations": len(table),
            "total": float(table.values.sum(dtype=np.float64)),
            "blanks": table.blanks.shape[1],
            "cells": table.size,
            "weighted": table.weights is not None,
            "columns": list(table.columns),
        }
        for table in database.tables
    ]
    domains = {
        name: {"size": len(d), "order": d.order, "bin": d.bin, "first": d.labels[:5].tolist()}
        for name, d in database.domains.items()
    }
    records = [
        {
            "name": one.name,
            "rows": len(one),
            "keys": list(one.keys),
            "references": [plain(vars(key)) for key in one.references],
            "name_column": one.name_column,
            "columns": {column: name for column, name in one.tables.items() if column},
            "suspects": {column: len(rows) for column, rows in one.suspects.items()},
        }
        for one in database.stored
    ]
    return {
        "records": records,
        "tables": tables,
        "domains": domains,
        "remarks": list(database.remarks),
    }
