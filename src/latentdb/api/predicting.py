"""`predict`: cells of one column, or the blanks of several."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latentdb import writers
from latentdb.answers import frames
from latentdb.answers import predict as cellwise
from latentdb.answers.estimates import Estimator, blank_rows, fitted_records
from latentdb.answers.events import predict_events
from latentdb.answers.listed import Part, listed_values, together
from latentdb.answers.values import like_column, written
from latentdb.api.forecasting import asked_rows, served
from latentdb.columns import Numbers, Target
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.forecasting import Events, Forecaster
from latentdb.forecasting.hints import later_notes
from latentdb.readers import read_originals, read_records
from latentdb.readers.sheet import find
from latentdb.tables import Database, Ints, Records, Table
from latentdb.tables.mixed import as_strings
from latentdb.tables.originals import Original

ANSWERS = ("value", "probability", "lower", "upper")


def predict(
    model: Ensemble,
    cells: Any,
    name: str | None,
    missing: float | None,
    explain: bool,
    named: Database,
) -> pd.DataFrame:
    database = model.database
    tables = served(model, name, explain)
    if cells is not None:
        tables = [table for table in tables if table.name == name] or tables
    if len(tables) == 1:
        if isinstance(model.predictors.get(tables[0].name), Events):
            return predict_events(model, tables[0], cells, named.names)
        if cells is not None and (whole := _whole_rows(model, cells, tables[0])):
            return _for_rows(model, whole, tables[0], explain, named)
        known = database.options, model.label_counts, missing
        return cellwise.predict(model.answerer(tables[0].name), cells, *known, explain, named.names)
    columns = {table: database.owner(table) for table in tables if database.owner(table)[1]}
    if cells is None:
        owners = dict.fromkeys(owner for owner, _ in columns.values())
        asked = [fitted_records(model, owner) for owner in owners]
    else:
        asked = list(read_records(cells, database))
    estimate = Estimator(model, None if cells is None else asked)
    parts = [
        _blanks(estimate, records, table, column, explain, named)
        for records in asked
        for table, (owner, column) in columns.items()
        if column and owner == records.name
    ]
    if not parts:
        choices = ", ".join(map(database.title, tables))
        raise Error(f"No column has values to predict here; choose with --table: {choices}.")
    return together(parts, [*ANSWERS, *["because"] * explain])


def _blanks(
    estimate: Estimator, records: Records, table: Table, column: str, explain: bool, named: Database
) -> Part:
    rows = blank_rows(records, column)
    found = estimate(records, column, rows)
    values, ends = found.values, list[Any](found.interval or (None, None))
    if not found.is_number:
        values = as_strings(values) if table.kind == "classes" else values
    elif table.kind == "classes":  # Dates and other binned values are no bare numbers.
        target = Target(estimate.model.view, records.name, column)
        values, *ends = (written(np.array(x), target) for x in (values, *ends))
    answers = dict(zip(ANSWERS, (np.array(values, object), found.probability, *ends), strict=True))
    frame = pd.DataFrame({name: x for name, x in answers.items() if x is not None})
    if explain:
        frame["because"] = _because(estimate, records, column, found.rows, named)
    return listed_values(named, records, column, rows, frame.set_axis(found.rows).reindex(rows))


def _because(
    estimate: Estimator, records: Records, column: str, rows: Ints, named: Database
) -> list[str]:
    model = estimate.model
    cells = model.database.cells_of(records, column)[:, rows]
    if model.database.table(records.tables[column]).kind == "classes":
        answerer = model.answerer(records.tables[column])
        cells[-1] = answerer.class_logs(cells.clip(0)).argmax(axis=1)
    return frames.because(model.answerer(records.tables[column]), cells.clip(0), named.names)


def _whole_rows(model: Ensemble, source: Any, table: Table) -> list[Original] | None:
    """The source's tables, if they tell a column's predictor more than which rows are meant."""
    if isinstance(model.predictors.get(table.name), Forecaster):
        return asked_rows(model, source, table)
    if table.name not in model.predictors or (isinstance(source, str) and source == "-"):
        return None
    try:
        originals = [own for own in read_originals(source, model.database) if own.records.name]
    except Error:  # They are bare cells, whose own reader names any fault.
        return None
    owner, column = model.database.owner(table)
    fitted = fitted_records(model, owner)
    telling = set(fitted.rows.column_names) - {*fitted.keys, column, fitted.name_column}
    given = [
        own for own in originals if own.records.name == owner and telling & {*own.records.fields}
    ]
    return given and [*given, *(own for own in originals if own not in given)]


def _for_rows(
    model: Ensemble, originals: list[Original], table: Table, explain: bool, named: Database
) -> pd.DataFrame:
    """As for cells, one answer for each row of the first table. It may be a new row."""
    records, column = originals[0].records, model.database.owner(table)[1] or ""
    estimate, rows = Estimator(model, [own.records for own in originals]), np.arange(len(records))
    given = writers.handed_back(originals[0]).iloc[originals[0].places]
    found, added = estimate.distribution(records, column, rows), dict[str, Any]()
    cells = model.database.cells_of(records, column)
    if table.kind == "facts":
        added["probability"] = found.chance(np.ones_like(rows))
    elif table.kind != "classes":
        added["expected"], (added["lower"], added["upper"]) = found.expected, found.interval()
    else:
        # A given class is asked about, and a blank one is chosen.
        own, blank = records.rows[column], np.array(records.rows[column].is_null())
        if isinstance(found, Numbers):
            best = like_column(
                found.expected,
                fitted_records(model, records.name).rows[column],
                ahead="time" in named.options,
            )
        else:
            cells[-1] = np.where(blank, found.best()[0], cells[-1])
            best = pa.array(table.domains[-1].labels[cells[-1]], pa.string())
            added["probability"] = found.chance(cells[-1])
        title = find(column, map(str, given)) or column
        given[title] = pc.coalesce(as_strings(own), as_strings(best)).to_pandas().array
    seen, listing = (cells >= 0).all(axis=0), model.answerer(table.name).listing
    added["known"] = np.where(seen, listing.known(cells.clip(0)), np.nan)
    added["support"] = seen * frames.support(table, cells.clip(0), model.label_counts)
    view, places = estimate.rows_in_view(records, rows)
    added["note"] = cellwise.notes_of(later_notes(Target(view, records.name, column), places))
    if explain:
        added["because"] = _because(estimate, records, column, rows, named)
    return frames.with_names(cellwise.arranged(table, given, added), table.domain_of, named.names)
