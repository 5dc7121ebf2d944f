"""Parts become tables over shared domains."""

from dataclasses import replace

import numpy as np

from latentdb.errors import Error
from latentdb.readers import boxes
from latentdb.readers.domains import make_domain, near_twins
from latentdb.readers.links import Key, link
from latentdb.readers.parts import Part
from latentdb.readers.sheet import fresh_name
from latentdb.tables import Database, Domain, Ints, Table


def _domains(linked: list[list[Key]]) -> dict[Part, dict[str, tuple[Domain, Ints]]]:
    codings: dict[Part, dict[str, tuple[Domain, Ints]]] = {}
    taken: list[str] = []
    for keys in linked:
        entities = sum(key.is_entity for key in keys) > 1
        taken.append(fresh_name("entity" if entities else keys[0].column, taken))
        padded = any(key.text.has_gaps and not key.is_class for key in keys)
        domain, numbers = make_domain(taken[-1], [key.text for key in keys], keys[0].bin, padded)
        for key, own in zip(keys, numbers, strict=True):
            codings.setdefault(key.part, {})[key.column] = domain, own
    return codings


def assemble(parts: list[Part], same: list[list[str]], remarks: list[str]) -> Database:
    linked, doubts = link(parts, same)
    codings = _domains(linked)
    tables: list[Table] = []
    sheets = {}
    for part in parts:
        remarks += part.sheet.remarks
        made = {}
        for column, values in part.values.items():
            if np.isnan(values.numbers).all() and len(values.numbers):
                remarks.append(f"Left out {part.sheet.name}.{column}, which has no known value.")
                continue
            whole = column is None or len(part.values) == 1
            name = part.sheet.name if whole else f"{part.sheet.name}_{column}"
            table, said = part.table(
                fresh_name(name, (t.name for t in tables)), column, codings[part]
            )
            tables.append(boxes.padded(table))
            made[table.name] = column
            remarks += said
        if made:
            fields = list(part.sheet.columns)
            sheets[part.sheet.name] = {
                "fields": fields,
                "options": part.options.given(),
                "tables": made,
            }
    if not tables:
        raise Error(
            " ".join([f"{parts[0].sheet.origin} has nothing to model.", *remarks])
            + " Choose columns with --keys and --value."
        )
    named = [
        [f"{key.part.sheet.name}.{key.column}" for key in keys if key.part.sheet.name in sheets]
        for keys in linked
    ]
    database = Database(
        tuple(tables), (), {"sheets": sheets, "same": [g for g in named if len(g) > 1]}
    )
    doubts += [remark for domain in database.domains.values() for remark in near_twins(domain)]
    return replace(database, remarks=(*remarks, *doubts))
