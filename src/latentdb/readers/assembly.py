"""Parts become tables over shared domains."""

from dataclasses import replace

import numpy as np

from latentdb.errors import Error
from latentdb.readers import boxes
from latentdb.readers.domains import make_domain, near_twins
from latentdb.readers.inference.links import Key, link
from latentdb.readers.parts import Coding, Part
from latentdb.readers.records import completed, keeps_rows, records_of, referred
from latentdb.readers.sheet import fresh_name, without_folders
from latentdb.tables import Database, Domain, Ints, Table


def _domains(linked: list[list[Key]]) -> dict[Part, dict[str, tuple[Domain, Ints]]]:
    codings: dict[Part, dict[str, tuple[Domain, Ints]]] = {}
    taken: list[str] = []
    for keys in linked:
        entities = sum(key.is_entity for key in keys) > 1
        name = keys[0].part.sheet.name if keys[0].column.lower() == "id" else keys[0].column
        taken.append(fresh_name("entity" if entities else name, taken))
        padded = any(key.text.has_gaps and not key.is_class for key in keys)
        domain, numbers = make_domain(taken[-1], [key.text for key in keys], keys[0].bin, padded)
        for key, own in zip(keys, numbers, strict=True):
            codings.setdefault(key.part, {})[key.column] = domain, own
    return codings


def _tables(
    part: Part, coding: Coding, taken: list[str]
) -> tuple[dict[str | None, Table], list[str]]:
    """The table of each value column, and remarks."""
    tables, remarks = {}, list(part.sheet.remarks)
    for column, values in part.values.items():
        if len(values.numbers) and np.isnan(values.numbers).all():
            remarks.append(f"Left out {part.sheet.name}.{column}, which has no known value.")
            continue
        whole = column is None or len(part.values) == 1
        taken.append(fresh_name(part.sheet.name if whole else f"{part.sheet.name}_{column}", taken))
        table, said = part.table(taken[-1], column, coding)
        tables[column] = boxes.padded(table)
        remarks += said
    return tables, remarks


def assemble(parts: list[Part], same: list[list[str]], remarks: list[str]) -> Database:
    linked, ambiguities = link(parts, same)
    codings = _domains(linked)
    tables: list[Table] = []
    sheets, stored = {}, []
    for part in parts:
        made, said = _tables(part, codings[part], [table.name for table in tables])
        tables += made.values()
        remarks += said
        if keeps_rows(part):
            stored.append(records_of(part, made, codings[part], referred(part.sheet, parts)))
        sheets[part.sheet.name] = {
            "fields": list(part.sheet.columns),
            "options": part.options.given(),
            "tables": {table.name: column for column, table in made.items()},
            "habits": dict(part.sheet.habits),
        }
    if not tables:
        problem = " ".join([f"{parts[0].sheet.origin} has nothing to model.", *remarks])
        raise Error(f"{problem} Choose columns with --keys and --value.")
    named = [[f"{key.part.sheet.name}.{key.column}" for key in keys] for keys in linked]
    options = {"sheets": sheets, "same": [group for group in named if len(group) > 1]}
    database = Database(tuple(tables), (), options)
    ambiguities += [remark for domain in database.domains.values() for remark in near_twins(domain)]
    rows = completed(stored, database.domains)
    public = without_folders([*remarks, *ambiguities], [part.sheet for part in parts])
    return replace(database, remarks=public, stored=rows)
