"""`fill --repair`: values that are probably wrong give way to their likely ones."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.answers.estimates import fitted_records
from latentdb.answers.values import class_values, like_column, numbers_of, truths
from latentdb.cleaning import check, check_cells
from latentdb.columns import predictable, with_rows
from latentdb.features.view import View, take
from latentdb.fitted import Ensemble
from latentdb.readers import widen
from latentdb.readers.sheet import count
from latentdb.tables import Floats, Ints, Records
from latentdb.tables.mixed import as_strings, plain, single
from latentdb.tables.originals import Original
from latentdb.tables.records import comparable
from latentdb.writers.patching import patched, with_column

Repairs = Iterator[tuple[str, Ints, pa.Array, Floats]]
"""For each column: its name, some rows, their likely values, and the chance that each was wrong."""


def repaired(
    model: Ensemble, originals: Sequence[Original], wanted: set[str], least: float, details: bool
) -> list[Original]:
    view, places = _view(model, [own.records for own in originals if own.records.name])
    found, counts = [], {}
    for own in originals:
        records = own.records
        if wanted & {*records.tables.values()}:
            in_rows = _in_rows(view, records, places[records.name], wanted, least)
            for column, rows, values, chances in (
                *in_rows,
                *_in_cells(model, records, wanted, least),
            ):
                if len(rows := rows[(proposed := np.array(values.is_valid()))]):
                    counts[f"{own.name}.{column}"] = len(rows)
                    own = _with(
                        model,
                        own,
                        column,
                        rows,
                        values.filter(proposed),
                        chances[proposed],
                        details,
                    )
        found.append(own)
    where = ", ".join(f"{name} ({n:,})" for name, n in counts.items())
    words = f"{count(sum(counts.values()), 'value')}: {where}" if counts else "no values"
    logging.getLogger("latentdb").info("Repaired %s.", words)
    return found


def _view(model: Ensemble, given: Sequence[Records]) -> tuple[View, dict[str, Ints]]:
    """The model's rows with the given ones, whose new classes are labels too: they may be typos."""
    domains, coded = model.database.domains, []
    for records in given:
        codes = dict(records.codes)
        for column in filter(None, codes.keys() & records.tables.keys()):
            domain, own = domains[records.domains[column]], records.rows[column]
            if not domain.bin and (new := (codes[column] < 0) & np.array(own.is_valid())).any():
                labels = as_strings(own.filter(new)).dictionary_encode()
                codes[column] = codes[column].copy()
                codes[column][new] = len(domain) + labels.indices.to_numpy()
                grown = np.append(domain.labels, labels.dictionary.to_numpy(zero_copy_only=False))
                domains[domain.name] = replace(domain, labels=grown, order=None)
        coded.append(replace(records, codes=codes))
    view, places = with_rows(model.view, coded)
    tables = dict(view.records)
    for records in given:
        whole, at = tables[records.name], places[records.name]
        strays = {
            column: {
                at[row]: word
                for row, word in own.items()
                if not whole.rows[column][at[row]].is_valid
            }
            for column, own in records.suspects.items()
        }
        tables[records.name] = replace(whole, suspects=strays)
    return View(widen(model.database, domains), list(tables.values())), places


def _in_rows(view: View, records: Records, places: Ints, wanted: set[str], least: float) -> Repairs:
    predicted = predictable(view.database)
    columns = [column for column, name in records.tables.items() if column and name in predicted]
    given = np.full(view.length(records.name), -1)
    given[places] = np.arange(len(places))
    for own in check(view, records.name, columns) if columns else ():
        column, chances = own.target.column, own.verdicts.probability
        held = np.array(records.rows[column].is_valid())
        held[list(records.suspects.get(column, ()))] = True
        if records.tables[column] in wanted:
            at = np.flatnonzero((chances >= least) & take(held, given[own.rows], False))
            yield column, given[own.rows[at]], own.likely(at), chances[at]


def _in_cells(model: Ensemble, records: Records, wanted: set[str], least: float) -> Repairs:
    """Refits judge only the values that the model was fitted to."""
    database = model.database
    for column, name in records.tables.items():
        if column not in records.fields or name not in wanted or name in predictable(database):
            continue
        assert column
        table, fitted = database.table(name), fitted_records(model, records.name)
        if not len(found := check_cells(model, table)):
            continue
        found = found[found["error_probability"] >= least]
        cells, listed = database.cells_of(records, column), table.take(found.index.to_numpy())
        at = np.where((cells >= 0).all(axis=0), listed.index.find(cells.clip(0)), -1)
        if table.kind != "classes":
            own = numbers_of(records.rows[column])
            at = np.where(np.isclose(own, take(listed.values, at)), at, -1)
        found, known = found.iloc[at[at >= 0]], fitted.rows[column]
        if table.kind == "classes":
            values = class_values(known, fitted.codes[column], found["likely"].to_numpy(int))
        elif table.kind == "facts":
            values = truths(fitted, column, found["likely"].to_numpy() > 0)
        else:
            values = like_column(found["likely"].to_numpy(), known)
        if values is not None:
            yield column, np.flatnonzero(at >= 0), values, found["error_probability"].to_numpy()


def _with(
    model: Ensemble,
    original: Original,
    column: str,
    rows: Ints,
    values: pa.Array,
    chances: Floats,
    details: bool,
) -> Original:
    at = original.records.fields.index(column)
    before = single(plain(original.rows.column(at))).take(original.places[rows])
    original = patched(original, column, rows, values)
    if column in (records := original.records).codes:
        # The blanks are then filled from the mended values.
        fitted, codes = fitted_records(model, records.name), records.codes[column].copy()
        twins = pc.index_in(*comparable(values, single(fitted.rows[column])))
        codes[rows] = take(fitted.codes[column], twins.fill_null(-1).to_numpy(), -1)
        original = replace(
            original, records=replace(records, codes={**records.codes, column: codes})
        )
    if details:
        original = with_column(original, f"{column}_observed", rows, before, None)
        original = with_column(original, f"{column}_error_probability", rows, chances, None)
    return original
