"""The names of entities, from a file of the user's."""

from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.readers.domains import numbers_in
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.sources import load
from latentdb.readers.sources.layout import Header
from latentdb.tables import Database, Domain, Records

TITLES = ("name", "title", "label")


def with_names(database: Database, source: Any) -> Database:
    """With the names in some tables of id and name; or with none at all, for "none"."""
    if source is None:
        return database
    if source is False or (isinstance(source, str) and source.casefold() == "none"):
        options = {name: own for name, own in database.options.items() if name != "names"}
        return replace(database, options=options, stored=tuple(map(_nameless, database.stored)))
    keys = {
        name: domain
        for table in database.tables
        for key, domain in zip(table.keys, table.domains, strict=True)
        for name in (key, domain.name)
    }
    names = {domain: dict(own) for domain, own in database.options.get("names", {}).items()}
    header = Header(names=frozenset(name.casefold() for name in (*keys, *TITLES, "id")))
    for sheet in load(source, header):
        for domain, pairs in _named(sheet, keys).items():
            names.setdefault(domain.name, {}).update(pairs)
    return replace(database, options={**database.options, "names": names})


def _nameless(records: Records) -> Records:
    name = records.name_column
    if name is None or name in records.tables or name in records.keys:
        return replace(records, name_column=None)
    return replace(records, name_column=None, rows=records.rows.drop_columns(name))


def _named(sheet: Sheet, keys: dict[str, Domain]) -> dict[Domain, dict[str, str]]:
    """The ids are those of the key that their column is called after, or else of any key."""
    first, *others = sheet.columns
    if not others:
        raise Error(f"{sheet.origin} has one column. Names need two: the id, then the name.")
    ids = sheet.text(first)
    titles = sheet.text(next(filter(None, (find(title, others) for title in TITLES)), others[0]))
    names = titles.labels.to_numpy(zero_copy_only=False)[titles.codes]
    key, found = find(first, keys), {}
    for domain in [keys[key]] if key else dict.fromkeys(keys.values()):
        numbers = numbers_in(domain, ids)[ids.codes]
        if len(rows := np.flatnonzero((numbers >= 0) & (names != ""))):
            found[domain] = dict(zip(domain.labels[numbers[rows]], names[rows], strict=True))
    if not found:
        raise Error(
            f"No id in the first column of {sheet.origin} is in the data. Put the ids first, "
            "spelt as they are there."
        )
    if len(found) > 1 and ids.numeric:
        choices = ", ".join(domain.name for domain in found)
        raise Error(
            f"The ids in {sheet.origin} could be those of {choices}. Call its first column by one "
            "of these."
        )
    return found
