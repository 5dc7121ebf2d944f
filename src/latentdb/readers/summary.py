"""What was read, in words and as JSON."""

from typing import Any

import numpy as np

from latentdb.readers.boxes import padding
from latentdb.readers.sheet import count
from latentdb.tables import Database, Domain, Table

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


def describe(database: Database) -> str:
    """What was read, then each remark on a line of its own."""

    def sentence(table: Table) -> str:
        rest = "" if table.kind == "classes" else f" Unlisted cells {_unlisted(table)}."
        return _contents(table) + rest

    if len(database.tables) == 1:
        lines = [f"Read {sentence(database.tables[0])}"]
    else:
        lines = [f"Read {len(database.tables)} tables."]
        lines += [f"  {table.name}: {sentence(table)}" for table in database.tables]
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
    return {"tables": tables, "domains": domains, "remarks": list(database.remarks)}
