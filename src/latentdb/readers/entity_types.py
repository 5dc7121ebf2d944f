"""The `types` option: a table of entities and their types, "observed", or a graph's own types."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from latentdb.errors import Error
from latentdb.readers import boxes
from latentdb.readers.sheet import Sheet
from latentdb.readers.sources import is_path, load
from latentdb.readers.sources.frames import is_scalar
from latentdb.readers.sources.layout import Header
from latentdb.readers.sources.sql_tables import is_url
from latentdb.readers.text.column import as_text, stack
from latentdb.tables import Database


def with_types(database: Database, source: Any, sheets: list[Sheet]) -> Database:
    if is_path(source) and not is_url(source):
        database = replace(database, options={**database.options, "types": str(source)})
    if isinstance(source, str) and source == "none":
        return database
    if isinstance(source, str) and source == "observed":
        return replace(database, tables=tuple(map(boxes.observed, database.tables)))
    if not (tables := _of_graphs(sheets) if source is None else [_given(source)]):
        return database
    columns = [list(sheet.columns.values()) for sheet in tables]
    entities, types = (as_text(stack([own[at] for own in columns])) for at in (0, -1))
    typings = (boxes.Typing(domain, entities, types) for domain in database.domains.values())
    known = {typing.domain: typing for typing in typings if typing.informative}
    if source is not None and not known:
        raise Error("No entity in the first column of types occurs in the data; spell them alike.")
    return replace(database, tables=tuple(boxes.typed(table, known) for table in database.tables))


def _of_graphs(sheets: list[Sheet]) -> list[Sheet]:
    return [s.keep(s.text("relation").holds(s.typing)) for s in sheets if s.typing]


def _given(source: Any) -> Sheet:
    if isinstance(source, Mapping) and list(source) != ["entity", "type"]:
        source = [(e, t) for e, own in source.items() for t in ([own] if is_scalar(own) else own)]
    sheet, *others = load(source, Header(names=frozenset(("entity", "type"))))
    if others or len(sheet.columns) != 2:
        raise Error(
            f"{sheet.origin} must have two columns to give types: an entity, then its type."
        )
    return sheet
