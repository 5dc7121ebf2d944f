"""A sheet's rows as records: exact values in the source's types, or in those that text spells."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.readers.domains import numbers_in
from latentdb.readers.parts import Coding, Part
from latentdb.readers.sheet import ROW_NUMBER, Sheet, find
from latentdb.readers.strays import class_labels, suspects, unusable
from latentdb.readers.text.column import Text, as_column, as_text, mask
from latentdb.readers.text.numbers import Mask, among, matches, parse_truths
from latentdb.tables import Database, Domain, ForeignKey, Ints, Kind, Records, Table
from latentdb.tables.records import comparable, integers, matching_rows


class _Type(NamedTuple):
    kind: Kind | None
    """None for a column that is not modelled."""
    bin: str | None
    like: pa.DataType | None = None
    """The type that it had when the model was fitted."""
    truths: pa.Array | None = None
    """For a column of truths, the distinct values that it had then."""


def keeps_rows(part: Part) -> bool:
    """Wide tables and a database's do. The cells of a graph or a tensor are its rows already."""
    sheet, options = part.sheet, part.options
    if sheet.graph or sheet.tensor or part.padded:
        return sheet.sql
    wide = options.attributes or options.name or sheet.left_out or len(sheet.primary) == 1
    values = ((name, own.kind, options.bin.get(name)) for name, own in part.values.items() if name)
    return bool(sheet.sql or wide or any(suspects(part.source, *column) for column in values))


def referred(sheet: Sheet, parts: Sequence[Part]) -> list[str]:
    """The sheet's columns that foreign keys refer to."""
    keys = (key for part in parts for key in part.sheet.foreign if key.table == sheet.name)
    return [own for key in keys for to in key.to if (own := find(to, sheet.columns))]


def records_of(
    part: Part, tables: Mapping[str | None, Table], coding: Coding, referred: Sequence[str]
) -> Records:
    sheet, options = part.source, part.options
    name = None if options.name == "none" else options.name
    kept = {*options.mentioned(), *sheet.primary, *sheet.references, *referred, name}
    kinds = {column: values.kind for column, values in part.values.items()}
    types = {n: _Type(kinds.get(n), options.bin.get(n)) for n in sheet.columns if n in kept}
    columns, strays = _columns(sheet, types)
    return Records(
        name=sheet.name,
        rows=pa.table(columns),
        fields=sheet.fields or tuple(sheet.columns),
        keys=sheet.primary or tuple(part.keys),
        references=sheet.foreign,
        name_column=name,
        suspects=strays,
        tables={column: table.name for column, table in tables.items()},
        domains={name: coding[name][0].name for name in part.texts},
        codes=_codes(part, coding),
    )


def completed(stored: Sequence[Records], domains: Collection[str]) -> tuple[Records, ...]:
    """Without foreign keys to or from columns that were not read, and domains of no table."""
    columns = {records.name: records.rows.column_names for records in stored}

    def valid(records: Records) -> Records:
        keys = (
            replace(key, to=tuple(find(to, columns.get(key.table, ())) or "" for to in key.to))
            for key in records.references
            if set(key.columns) <= set(columns[records.name])
        )
        coded = {name: domain for name, domain in records.domains.items() if domain in domains}
        return replace(
            records,
            references=tuple(key for key in keys if all(key.to)),
            domains=coded,
            codes={name: records.codes[name] for name in coded},
        )

    return tuple(map(valid, stored))


def _codes(part: Part, coding: Coding) -> dict[str, Ints]:
    codes: dict[str, Ints] = {}
    for name in coding.keys() & part.texts.keys():
        text, rows = part.texts[name], slice(None) if part.lacking is None else ~part.lacking
        numbers = np.where(mask(pc.equal(text.labels, "")), -1, coding[name][1])
        codes[name] = np.full(len(part.source), -1, np.int32)
        codes[name][rows] = numbers[text.codes]
    return codes


def recoded(records: Records, domains: Mapping[str, Domain]) -> Records:
    """A table with no modelled column adds no labels, but learns those that others have added."""
    if records.tables:
        return records
    texts = {name: as_text(as_column(records.rows[name])) for name in records.codes}
    codes = {n: numbers_in(domains[records.domains[n]], t)[t.codes] for n, t in texts.items()}
    return replace(records, codes=codes)


def more_records(part: Part, old: Records, database: Database, coding: Coding) -> Records:
    """Further rows, with the old columns. Those that the part lacks are blank."""
    sheet = part.source
    names = [name for name in old.rows.column_names if name in sheet.columns]
    typed, strays = _columns(sheet, _old_types(names, old, database))
    columns = {f.name: typed.get(f.name, pa.nulls(len(sheet), f.type)) for f in old.rows.schema}
    blank = dict.fromkeys(old.codes, np.full(len(sheet), -1, np.int32))
    codes = blank | {n: c for n, c in _codes(part, coding).items() if n in blank}
    return replace(old, rows=pa.table(columns), codes=codes, suspects=strays)


def asked_records(sheet: Sheet, old: Records, database: Database) -> Records:
    """All of the sheet, numbered by the database's domains."""
    sheet = sheet.numbered() if old.keys == (ROW_NUMBER,) else sheet
    numbered = old.keys == (ROW_NUMBER,) and ROW_NUMBER not in (sheet.fields or sheet.columns)
    for key in old.domains.keys() - old.tables.keys():
        sheet.column(key)
    columns, strays = _columns(sheet, _old_types(sheet.columns, old, database))
    columns |= {
        f.name: pa.nulls(len(sheet), f.type) for f in old.rows.schema if f.name not in columns
    }
    codes = dict.fromkeys(old.codes, np.full(len(sheet), -1, np.int32))
    for name in old.domains.keys() & sheet.columns.keys():
        domain = database.domains[old.domains[name]]
        labels = class_labels if name in old.tables else Sheet.labels
        text = labels(sheet, name, domain.bin)
        codes[name] = numbers_in(domain, text)[text.codes]
    if numbered:
        codes[ROW_NUMBER] = np.where(_unchanged(columns, old), codes[ROW_NUMBER], -1)
    fields = sheet.fields or tuple(sheet.columns)
    return replace(old, rows=pa.table(columns), fields=fields, codes=codes, suspects=strays)


def _unchanged(columns: Mapping[str, pa.Array], old: Records) -> Mask:
    """Rows without a key are the old ones only where they hold, in the same place, the same."""
    same = np.arange(len(columns[ROW_NUMBER])) < len(old)
    length = int(same.sum())
    for name in filter(None, old.tables):
        new, before = comparable(
            pa.chunked_array([columns[name][:length]]), old.rows[name][:length]
        )
        same[:length] &= mask(
            pc.equal(new, before).fill_null(pc.equal(new.is_null(), before.is_null()))
        )
    return same


def _old_types(names: Iterable[str], old: Records, database: Database) -> dict[str, _Type]:
    kinds = {column: database.table(name).kind for column, name in old.tables.items()}
    domains = database.domains
    bins = {column: domains[name].bin for column, name in old.domains.items()}
    types = dict(zip(old.rows.schema.names, old.rows.schema.types, strict=True))
    truths = {name: old.rows[name].unique() for name in types if kinds.get(name) == "facts"}
    return {n: _Type(kinds.get(n), bins.get(n), types.get(n), truths.get(n)) for n in names}


def appended(old: Records, new: Records) -> Records:
    """The rows of both. Where keys never repeat, a new row updates the old one with its key."""
    key = ForeignKey(old.keys, old.name, old.keys)
    firsts = matching_rows(old, key, old)
    unique = ((firsts < 0) | (firsts == np.arange(len(old)))).all()
    return overlaid(old, new, matching_rows(new, key, old) if unique else np.full(len(new), -1))


def overlaid(old: Records, new: Records, at: Ints) -> Records:
    """Each new row gives its known values to the old row `at` it, or if that is -1, comes last."""
    length, later = len(old), np.arange(len(new))
    order = np.concatenate([np.arange(length), length + later[at < 0]])
    columns, codes, doubted = {}, {}, {}
    for name in old.rows.column_names:
        updates = (at >= 0) & mask(new.rows[name].is_valid())
        rows = order.copy()
        rows[at[updates]] = length + later[updates]
        more, before = comparable(new.rows[name], old.rows[name])
        columns[name] = pa.chunked_array([*before.chunks, *more.chunks], before.type).take(rows)
        if name in old.codes:
            codes[name] = np.concatenate([old.codes[name], new.codes[name]])[rows]
        strays = {length + row: text for row, text in new.suspects.get(name, {}).items()}
        if strays := {**old.suspects.get(name, {}), **strays}:
            kept = np.flatnonzero(np.isin(rows, list(strays))).tolist()
            doubted[name] = {row: strays[rows[row]] for row in kept}
    return replace(old, rows=pa.table(columns), codes=codes, suspects=doubted)


def _columns(
    sheet: Sheet, types: Mapping[str, _Type]
) -> tuple[dict[str, pa.Array], dict[str, dict[int, str]]]:
    """The values of these columns, and their suspects."""
    columns = {
        name: _alike(_same_truths(_values(sheet, name, own), own.truths), own.like)
        for name, own in types.items()
    }
    strays = {n: suspects(sheet, n, own.kind, own.bin) for n, own in types.items() if own.kind}
    return columns, {name: rows for name, rows in strays.items() if rows}


def _same_truths(values: pa.Array, words: pa.Array | None) -> pa.Array:
    """True and false as the fit knew them, since a later file may say yes where it said true."""
    if words is None:
        return values
    given, known = (parse_truths(own.cast(pa.string()).fill_null("")) for own in (values, words))
    if given is None or known is None:
        return values
    at = pc.index_in(*(pa.array(own, from_pandas=True) for own in (given, known)), skip_nulls=True)
    return words.take(at) if at.null_count == values.null_count else values


def _alike(values: pa.Array, like: pa.DataType | None) -> pa.Array:
    """In the type given, where that loses nothing."""
    if like and values.type != like:
        with suppress(pa.ArrowException):
            if (cast := values.cast(like)).cast(values.type).equals(values):
                return cast
    return values


def _values(sheet: Sheet, name: str, own: _Type) -> pa.Array:
    text = sheet.columns[name]
    if not isinstance(text, Text):
        return pa.array(text, mask=~np.isfinite(text) if own.kind else np.isnan(text))
    if text.exact is not None and not text.is_text:
        exact, floating = text.exact.dictionary_decode(), pa.types.is_floating
        return pc.if_else(pc.is_nan(exact), None, exact) if floating(exact.type) else exact
    blank = unusable(sheet, name, own.kind, own.bin)
    numeric, was_text = own.kind in ("measurements", "counts"), own.like == pa.string()
    dated = own.like and pa.types.is_temporal(own.like) and text.dates
    if text.exact is not None and (was_text or sheet.sql or not numeric) and not dated:
        return pc.if_else(blank[text.codes], None, text.exact.dictionary_decode()).cast(pa.string())
    refers = name in sheet.references and not (text.dates or was_text)
    labels = pc.if_else(blank, None, text.canonical if refers else text.labels)
    if was_text:
        values = labels
    elif not numeric:
        values = spelled(labels, text)
    elif (values := integers(labels)) is None:
        values = pa.array(sheet.label_values(name), from_pandas=True)
    return values.take(text.codes)


def spelled(labels: pa.Array, text: Text | None = None) -> pa.Array:
    """Labels in the type that they spell. Text that a type would merge or shorten stays text.

    `text` is the column that they come from, which may have parsed its dates already.
    """
    if (whole := integers(labels)) is not None:
        return whole
    filled, known = labels.drop_null(), labels.is_valid()
    if among(filled, ("true", "false")).all():
        return pc.if_else(known, parse_truths(labels.fill_null("")) == 1, None)
    if matches(filled, r"^-?(0|[1-9]\d{0,14})(\.\d+)?$").all():
        numbers = labels.cast(pa.float64())
        return numbers if len(numbers.unique()) == len(labels.unique()) else labels
    if text is None:
        text = Text(np.arange(len(labels), dtype=np.int32), labels.fill_null(""))
    if not text.dates or (text.dates.fits != mask(known)).any():
        return labels
    if matches(filled, r"^\d{4}-\d\d$").any():  # months
        return labels
    dates = pa.array(text.dates.times, from_pandas=True)
    days = pc.floor_temporal(dates, unit="day").equals(dates) and not matches(filled, ":").any()
    return dates.cast(pa.date32()) if days else dates
