"""The `types` option: a table of entities and their types, "observed", or a graph's own types."""

from dataclasses import replace
from typing import Any

from latentdb.errors import Error
from latentdb.readers import boxes
from latentdb.readers.column import as_text, stack
from latentdb.readers.databases import is_url
from latentdb.readers.frames import is_scalar
from latentdb.readers.layout import Header
from latentdb.readers.sheet import Sheet
from latentdb.readers.sources import is_path, load
from latentdb.tables import Database


def with_types(database: Database, source: Any, sheets: list[Sheet]) -> Database:
    options = database.options
    if is_path(source) and not is_url(source):
        options = {**options, "types": str(source)}
    if isinstance(source, str) and source in ("observed", "none"):
        limit = boxes.observed if source == "observed" else lambda table: table
        return replace(database, tables=tuple(map(limit, database.tables)), options=options)
    if source is None:
        graphs = [s.keep(s.text("relation").holds(s.typing)) for s in sheets if s.typing]
        if not graphs:
            return database
        entities, types = (
            stack([graph.columns[c] for graph in graphs]) for c in ("subject", "object")
        )
    else:
        if isinstance(source, dict):
            source = [
                (e, t) for e, own in source.items() for t in ([own] if is_scalar(own) else own)
            ]
        sheet = load(source, Header(names=frozenset(("entity", "type"))))[0]
        if len(sheet.columns) != 2:
            raise Error(
                f"{sheet.origin} must have two columns to give types: an entity, then its type."
            )
        entities, types = sheet.columns.values()
    typings = {
        d: boxes.Typing(d, as_text(entities), as_text(types)) for d in database.domains.values()
    }
    typings = {domain: typing for domain, typing in typings.items() if typing.informative}
    if source is not None and not typings:
        raise Error("No entity of types occurs in the data; spell them alike, in its first column.")
    tables = tuple(boxes.typed(table, typings) for table in database.tables)
    return replace(database, tables=tables, options=options)
