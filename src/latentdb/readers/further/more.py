"""More data of a form that was read before."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.readers import boxes
from latentdb.readers.domains import grow, label_numbers, numbers_in
from latentdb.readers.further.forms import Form, form_of, forms, header_for
from latentdb.readers.observations import together
from latentdb.readers.options import FACTS
from latentdb.readers.parts import Part, make_part
from latentdb.readers.records import appended, asked_records, more_records, recoded
from latentdb.readers.rows import without_margins
from latentdb.readers.sheet import ROW_NUMBER, Sheet, find
from latentdb.readers.sources import is_path, load
from latentdb.readers.sources.layout import no_rows
from latentdb.readers.text.column import Text, strings
from latentdb.tables import Database, Domain, Floats, Records, Table
from latentdb.tables.table import domains_by_key


def read_more(source: Any, database: Database) -> Database:
    """Only the new observations, over the old domains with any unseen labels appended."""
    every = sheets_and_forms(source, database)
    sheets = [(sheet, form) for sheet, form in every if form]
    remarks = [
        f"Left out {sheet.origin}, which adds to no table of the model."
        for sheet, form in every
        if not form
    ]
    parts = [_part(sheet, form, database) for sheet, form in sheets]
    texts: dict[str, list[Text]] = {}
    for part, tables in parts:
        for key, domain in domains_by_key(tables.values()).items():
            texts.setdefault(domain.name, []).append(part.texts[key])
    domains = {name: grow(database.domains[name], own) for name, own in texts.items()}
    found: dict[str, Table] = {}
    before = {records.name: records for records in database.stored}
    rows: dict[str, Records] = {}
    for (part, tables), (_, form) in zip(parts, sheets, strict=True):
        grown = {k: domains[d.name] for k, d in domains_by_key(tables.values()).items()}
        coding = {k: (d, numbers_in(d, part.texts[k]).clip(0)) for k, d in grown.items()}
        remarks += part.sheet.remarks
        if form.name in before:
            added = more_records(part, before[form.name], database, coding)
            rows[form.name] = appended(rows[form.name], added) if form.name in rows else added
        for column, old in tables.items():
            table, said = part.table(old.name, column, coding)
            table = replace(
                table, value=old.value, likelihood=old.likelihood, importance=old.importance
            )
            found[old.name] = together([found[old.name], table]) if old.name in found else table
            remarks += said
    new = (boxes.inherited(found[old.name], old) for old in database.tables if old.name in found)
    return Database(tuple(new), tuple(remarks), database.options, tuple(rows.values()))


def read_records(source: Any, database: Database) -> tuple[Records, ...]:
    """Every row and column of further data, typed as the database's are. Rows may be new."""
    sheets = sheets_and_forms(source, database)
    return tuple(asked(sheet, form, database) for sheet, form in sheets if form)


def asked(sheet: Sheet, form: Form, database: Database) -> Records:
    """The sheet as further rows of the form's table."""
    known = {records.name: records for records in database.stored}
    if form.name not in known:
        known = {records.name: records for records in database.records}
    return asked_records(sheet, known[form.name], database)


def sheets_and_forms(source: Any, database: Database) -> list[tuple[Sheet, Form | None]]:
    """Each sheet with its form, if it has a known one, and its columns named as they were."""
    known = forms(database)
    sheets = (
        _sheets_of(source)
        if isinstance(source, Database)
        else load(source, header_for(known), [f.name for f in known])
    )
    from_file = is_path(source) or (isinstance(source, list) and all(map(is_path, source)))
    found = [_form_of(s, known, alone=len(sheets) == 1) if len(s) else None for s in sheets]
    if not any(found):
        raise no_rows(sheets[0].origin) if not len(sheets[0]) else _no_form(sheets[0], known)
    pairs = zip(sheets, found, strict=True)
    return [(_as_before(s, form, database, from_file) if form else s, form) for s, form in pairs]


def _as_before(sheet: Sheet, form: Form, database: Database, from_file: bool) -> Sheet:
    classes = (database.table(name) for name in form.tables)
    stored = (records for records in database.stored if records.name == form.name)
    literal = {name: False for own in stored for key in own.references for name in key.columns}
    literal |= {
        t.keys[-1]: True for t in classes if t.kind == "classes" and "NA" in t.domains[-1].labels
    }
    return without_margins(replace(form.aligned(sheet, from_file), literal=literal))


def _form_of(sheet: Sheet, known: Sequence[Form], alone: bool) -> Form | None:
    """By name where the columns allow it, else the one form that the columns fit best."""
    if alone and len(known) == 1:
        return known[0]
    fits = {form: form.fit(sheet) for form in known}
    best = [form for form in known if fits[form] == max(fits.values()) > 0]
    named = [form for form in known if fits[form] and find(sheet.name, [form.name, *form.tables])]
    if not named and len(best) > 1:
        names = ", ".join(form.name for form in best)
        raise Error(f"{sheet.origin} could add to any of {names}; give it the name of one.")
    return next(iter(named or best), None)


def _no_form(sheet: Sheet, known: Sequence[Form]) -> Error:
    choices = "; ".join(f"{form.name} ({', '.join(form.options.mentioned())})" for form in known)
    return Error(f"{sheet.origin} has the columns of no table; give it those of one: {choices}.")


def _part(sheet: Sheet, form: Form, database: Database) -> tuple[Part, dict[str | None, Table]]:
    """The sheet's part, and the old table that each of its value columns adds to."""
    old = {column: database.table(name) for name, column in form.tables.items()}
    if form.keys == [ROW_NUMBER] and old:
        sheet = sheet.numbered(after=len(next(iter(old.values())).domains[0]))
    tables = {column: t for column, t in old.items() if column is None or column in sheet.columns}
    if old and not tables:
        column, table = next(iter(old.items()))
        if table.kind not in ("facts", "counts") or not form.options.value:
            sheet.column(column or FACTS)
        tables = {None: table}  # bare cells are true, or count once each
    options = form.options.respelled(lambda name: find(name, sheet.columns))
    options = replace(
        options,
        keys=list(map(sheet.column, form.keys)),
        columns=list(map(sheet.column, form.options.columns)),
        value=[column for column in tables if column],
        attributes=[],
        facts=None in tables,
        kind={column or FACTS: table.kind for column, table in tables.items()},
        unlisted={column or FACTS: table.unlisted for column, table in tables.items()},
    )
    pairs = [
        (key, domain) for key, domain in domains_by_key(tables.values()).items() if key in form.keys
    ]
    if (
        form.options.header
        and not sheet.named
        and sheet.paths
        and not any(d.bin or label_numbers(d, [sheet.text(k).label(0)])[0] >= 0 for k, d in pairs)
    ):
        raise Error(
            f"{sheet.locate(0)} is neither the header ({', '.join(form.fields)}) nor a row with a "
            "known label; begin the file with that header."
        )
    pad = any(boxes.padding(domain) for _, domain in pairs)
    return make_part(sheet, options, None, pad), tables


def _sheets_of(database: Database) -> list[Sheet]:
    """Tables as rows again, since another database numbers its labels in its own way."""
    return [_sheet_of(table, form_of(table, database.options)) for table in database.tables]


def _sheet_of(table: Table, form: Form) -> Sheet:
    value = form.tables[table.name]
    cells = np.concatenate([table.cells, table.blanks], axis=1)

    def padded(numbers: Floats) -> Floats:
        return np.concatenate([numbers, np.full(table.blanks.shape[1], np.nan)])

    columns: dict[str, Any] = {}
    for key, domain, codes in zip(table.keys, table.domains, cells, strict=True):
        labels = domain.labels.tolist()
        if table.kind == "classes" and key == table.keys[-1]:
            codes[len(table) :], labels = len(labels), [*labels, ""]
        columns[key] = Text(codes, strings(labels)).take(slice(None))
    if table.kind != "classes" and (value or table.kind == "counts"):
        columns[value or "count"] = padded(table.values)
    if table.weights is not None:
        columns[form.options.weight or "weight"] = padded(table.weights)
    columns |= {name: padded(numbers) for name, numbers in table.columns.items()}
    return Sheet(table.name, f"Table {table.name}", columns, lambda row: f"Table {table.name}")


def widen(database: Database, domains: Mapping[str, Domain]) -> Database:
    """The same observations over grown domains. A new label may stand in any relation."""

    def wider(table: Table) -> Table:
        grown = tuple(domains.get(domain.name, domain) for domain in table.domains)
        return (
            table
            if grown == table.domains
            else boxes.inherited(replace(table, domains=grown), table)
        )

    return replace(database, tables=tuple(map(wider, database.tables)))


def combine(old: Database, new: Database) -> Database:
    """The observations of both, merged as `read` merges them. `new` comes from `read_more`."""
    more = {table.name: table for table in new.tables}
    tables = [
        boxes.inherited(together([table, more[table.name]]), before)
        if table.name in more
        else table
        for table, before in zip(widen(old, new.domains).tables, old.tables, strict=True)
    ]
    rows = {records.name: records for records in new.stored}
    stored = (appended(own, rows[own.name]) if own.name in rows else own for own in old.stored)
    both = replace(old, tables=tuple(tables))
    return replace(both, stored=tuple(recoded(records, both.domains) for records in stored))
