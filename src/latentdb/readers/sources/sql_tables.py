"""What all SQL databases share: which tables to read, and what their declared types say."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.text.column import Text
from latentdb.readers.text.numbers import parse_truths
from latentdb.spelling import first_few, nearest
from latentdb.tables import ForeignKey

Declared = Literal["text", "enum", "number", "date", "other"]


@dataclass(frozen=True)
class Wanted:
    """Which tables to read. `SCHEMA.*` stands for all of a schema's."""

    only: Collection[str] = ()
    also: Collection[str] = ()
    """Read beside the usual tables if they exist, since a schema or a model names them."""

    def among(self, usual: Sequence[str], others: Sequence[str], origin: str) -> list[str]:
        every = [*usual, *others]
        if not self.only:
            return [*usual, *(name for name in others if find(name, self.also))]
        found = {wanted: [name for name in every if _is(wanted, name)] for wanted in self.only}
        for wanted, names in found.items():
            if not names:
                hint = nearest(wanted, every) or f" It has {first_few(every)}."
                raise Error(f"{origin} has no table {wanted!r}.{hint}")
        return [name for name in every if any(name in names for names in found.values())]


def _is(wanted: str, name: str) -> bool:
    wanted, name = wanted.casefold(), name.casefold()
    return name.startswith(wanted[:-1]) if wanted.endswith(".*") else name == wanted


def finished(
    sheets: list[Sheet], unread: Sequence[str], failed: Mapping[str, str], origin: str
) -> list[Sheet]:
    """With remarks on the views and tables that were not asked for, or could not be read."""
    remarks = [f"Could not read the table {name}{reason}." for name, reason in failed.items()]
    if unread:
        remarks.append(
            f"Did not read the views and other schemas' tables {first_few(unread)}; "
            "--tables chooses what to read."
        )
    if not sheets and remarks:
        raise Error(" ".join([f"{origin} has no table to read.", *remarks]))
    names = [sheet.name for sheet in sheets]

    def followed(sheet: Sheet) -> Sheet:
        keys = (replace(key, table=find(key.table, names) or "") for key in sheet.foreign)
        return replace(sheet, foreign=tuple(key for key in keys if key.table))

    return [followed(s).remark(*remarks * (at == 0)) for at, s in enumerate(sheets)]


def declared(
    sheet: Sheet, types: Sequence[Declared], primary: Sequence[str], foreign: Sequence[ForeignKey]
) -> Sheet:
    """The sheet with its table's keys and types."""
    order = list(sheet.columns)
    # A table that was imported as text throughout says nothing by it.
    typed = any(
        kind == "number" for name, kind in zip(order, types, strict=True) if name not in primary
    )
    columns = dict(sheet.columns)
    for (name, text), kind in zip(sheet.columns.items(), types, strict=True):
        if not isinstance(text, Text):
            continue
        if kind in ("number", "date") and text.is_text:  # as SQLite holds dates, and strays
            columns[name] = replace(text, exact=None)
        elif kind == "enum" or (kind == "text" and typed and not sheet.has_fractions(name)):
            columns[name] = replace(text, coded=parse_truths(text.labels) is None)

    def spelled(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(find(name, order) or name for name in names)

    keys = (replace(key, columns=spelled(key.columns)) for key in foreign)
    known = (key for key in keys if set(key.columns) <= set(order))
    ordered = sorted(known, key=lambda key: order.index(key.columns[0]))
    return replace(
        sheet, columns=columns, primary=spelled(primary), foreign=tuple(ordered), sql=True
    )


def is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def public_url(url: str) -> str:
    """The URL without its user, password and parameters, however badly it is formed."""
    scheme, _, rest = url.partition("://")
    address, *parameters = rest.split("?", 1)
    if "@" in "".join(parameters):  # either part may hold the password
        return f"{scheme}://..."
    place = re.split("[;&]", address.rpartition("@")[2])[0]
    return f"{scheme}://{re.sub(r':[^/]*', '', place) if '@' not in address else place}"
