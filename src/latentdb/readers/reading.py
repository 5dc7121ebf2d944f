"""`read`: sources become sheets, sheets get roles, keys get domains, and values become tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.readers.assembly import assemble
from latentdb.readers.conversion import convert
from latentdb.readers.entity_types import with_types
from latentdb.readers.inference import roles
from latentdb.readers.inference.keys import with_keys
from latentdb.readers.names import with_names
from latentdb.readers.options import ReadOptions, check_forms, column_of, groups
from latentdb.readers.options import names as listed
from latentdb.readers.parts import Part, make_part
from latentdb.readers.schema import Schema, read_schema
from latentdb.readers.sheet import Sheet, find, qualified_columns
from latentdb.readers.sources import load
from latentdb.readers.sources.layout import Header, no_rows
from latentdb.tables import Database, Kind, Unlisted

READ_OPTIONS = (
    *("keys", "header", "value", "weight", "kind", "unlisted", "bin", "relation", "same"),
    *("attributes", "types", "schema", "columns", "names", "tables", "decimal"),
)


def read(
    source: Any,
    *,
    keys: str | Sequence[str] | None = None,
    header: bool | None = None,
    value: str | Sequence[str] | None = None,
    weight: Any = None,
    kind: Kind | None = None,
    unlisted: Unlisted | None = None,
    bin: Any = None,
    relation: str | None = None,
    same: Any = None,
    attributes: str | Sequence[str] | None = None,
    types: Any = None,
    schema: Any = None,
    columns: str | Sequence[str] | None = None,
    names: Any = None,
    tables: str | Sequence[str] | None = None,
    decimal: str | None = None,
    prefer: Kind | None = None,
    target: Sequence[str] = (),
) -> Database:
    """Read files, a folder, a database, frames or arrays as tables over shared domains.

    docs/input.md describes the options. `prefer` is the kind that a likelihood asks for: it acts
    as `kind` where none is given, except on classes and attributes. `target` lists the columns
    that a fit will predict: a table that would have one of them as a key is wide.
    """
    weights = None if weight is None or isinstance(weight, str) else weight
    given = {
        "keys": keys,
        "header": header,
        "value": value,
        "weight": weight if weights is None else "weight",
        "kind": kind,
        "unlisted": unlisted,
        "bin": bin,
        "relation": relation,
        "attributes": attributes,
        "columns": columns,
        "decimal": decimal,
    }
    whole = {"same": same, "schema": schema, "tables": tables}
    check_forms(given | whole | {"types": types, "names": names})
    options = ReadOptions.parse(given)
    if isinstance(source, Database):
        for name, setting in (options.given() | whole).items():
            if setting and name not in ("kind", "unlisted"):
                raise Error(f"The data has been read already; give {name} to latentdb.read.")
        database = convert(source, kind, unlisted, prefer)
        return with_names(with_types(database, types, []), names)
    plan = Schema({}) if schema is None else read_schema(schema)
    sheets = load(source, _header(options, plan), plan.tables, listed(tables))
    known = qualified_columns(sheets)
    options = ReadOptions.parse(given, known)
    if weights is not None:
        sheets = [_with_weights(sheets, weights, options)]
    for at, sheet in enumerate(sheets):
        predicted = frozenset(filter(None, (column_of(name, sheet) for name in target)))
        sheets[at] = replace(sheet, predicted=predicted)
    parts, remarks = _parts(sheets, options, plan, prefer)
    database = assemble(parts, groups(same, known) or groups(plan.same, known), remarks)
    database = with_types(database, plan.types if types is None else types, sheets)
    return with_names(database, names)


def _header(options: ReadOptions, plan: Schema) -> Header:
    planned = [ReadOptions.parse(table) for table in plan.tables.values()]
    mentioned = [name for own in (options, *planned) for name in own.mentioned()]
    headers = {own.header for own in planned}
    present = headers.pop() if options.header is None and len(headers) == 1 else options.header
    return Header(present, frozenset(name.casefold() for name in mentioned))


def _with_weights(sheets: list[Sheet], weights: Any, options: ReadOptions) -> Sheet:
    """An array of weights becomes a column."""
    sheet = roles.prepare(sheets[0], replace(options, weight=None))
    try:
        weights = np.asarray(weights, float)
    except (ValueError, TypeError):
        weights = np.array(np.nan)
    if not weights.ndim:
        raise Error("weight must be the name of a column, or an array of numbers.")
    axes = list(sheet.columns)[:-1] if sheet.tensor else []
    shape = tuple(len(sheet.text(axis).labels) for axis in axes) or (len(sheet),)
    if sheet.tensor == "sparse" or len(sheets) > 1:
        raise Error(
            "An array of weights suits one frame, file or dense array; use a weight column."
        )
    if weights.shape != shape:
        raise Error(f"The weights have the shape {weights.shape}; give them the data's, {shape}.")
    return replace(sheet, columns={**sheet.columns, "weight": weights.ravel()})


def _own_options(
    sheet: Sheet, options: ReadOptions, plan: Schema, alone: bool
) -> ReadOptions | None:
    """A sheet's options, or None if a schema leaves it out. The caller's override the schema's."""
    own = options if alone or (sheet.tensor and options.keys) else options.within(sheet)
    if not plan.tables:
        return own
    only = next(iter(plan.tables)) if alone and len(plan.tables) == 1 else None
    name = find(sheet.name, plan.tables) or only
    return (
        None if name is None else ReadOptions.parse(plan.tables[name] | own.given(), sheet.columns)
    )


def _parts(
    sheets: list[Sheet], options: ReadOptions, plan: Schema, prefer: Kind | None
) -> tuple[list[Part], list[str]]:
    alone = len(sheets) == 1
    if not alone or len(plan.tables) > 1:
        _check_names(sheets, options, plan)
    chosen = {s: own for s in sheets if (own := _own_options(s, options, plan, alone)) is not None}
    remarks = _listing(
        "Left out, as the schema does not name them", [s.name for s in sheets if s not in chosen]
    )
    empty = [sheet for sheet in chosen if not len(sheet) and not sheet.tensor]
    remarks += _listing("Left out, as they have no rows", [sheet.name for sheet in empty])
    remarks += [said for s in sheets if s in empty or s not in chosen for said in s.remarks]
    chosen = {roles.prepare(s, own): own for s, own in chosen.items() if s not in empty}
    if not chosen:
        raise no_rows(sheets[0].origin, headed=bool(sheets[0].named and sheets[0].paths))
    chosen = _with_literals(with_keys(chosen))
    parts = []
    for sheet, own in chosen.items():
        try:
            parts.append(_part(sheet, own, list(chosen), prefer, alone))
        except Error as error:
            # One odd table is no reason to refuse a database, unless an option would mend it.
            if alone or not sheet.sql or own.mentioned() or "\n" in str(error):
                raise
            remarks += [*sheet.remarks, f"Left out {sheet.name}. {error}"]
    if not parts:
        raise Error(" ".join(remarks))
    unused = [
        name if alone or name == part.sheet.name else f"{part.sheet.name}.{name}"
        for part in parts
        for name in part.sheet.left_out
    ]
    remarks += _listing("Left out, as free text, nearly unique or constant", unused)
    return parts, remarks


def _with_literals(chosen: dict[Sheet, ReadOptions]) -> dict[Sheet, ReadOptions]:
    """A foreign key of NA is no blank where the table that it refers to has such a row."""
    sheets = {sheet.name: sheet for sheet in chosen}

    def has_it(table: str, column: str) -> bool:
        own = find(column, sheets[table].columns) if table in sheets else None
        return bool(own and sheets[table].text(own).among(["NA"]).any())

    return {
        replace(s, literal={n: has_it(*to) for n, to in s.references.items()}): own
        for s, own in chosen.items()
    }


def _part(
    sheet: Sheet, options: ReadOptions, sheets: list[Sheet], prefer: Kind | None, alone: bool
) -> Part:
    sheet, options = roles.settle(sheet, options, sheets)
    # Beside other tables, a likelihood for facts or counts is not meant for measurements.
    part = make_part(sheet, options, prefer if alone else None)
    if prefer and not alone and all(v.kind != "measurements" for v in part.values.values()):
        return make_part(sheet, options, prefer)
    return part


def _listing(title: str, names: Sequence[str]) -> list[str]:
    return [f"{title}: {', '.join(names)}."] if names else []


def _check_names(sheets: list[Sheet], options: ReadOptions, plan: Schema) -> None:
    tables = [sheet.name for sheet in sheets]
    for name in plan.tables:
        if find(name, tables) is None:
            raise Error(
                f"The schema has a table {name!r}, but the data has only {', '.join(tables)}."
            )
    used = [options.within(sheet).mentioned() for sheet in sheets]
    for name in options.mentioned():
        if not any(
            s.tensor or column_of(name, s) in own for s, own in zip(sheets, used, strict=True)
        ):
            raise Error(
                f"No table has the column {name!r} as the options need it; write TABLE.COLUMN, "
                f"with one of {', '.join(tables)}, or use --schema."
            )
