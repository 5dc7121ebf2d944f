"""`predict`: cells of one column, or the blanks of several."""

from typing import Any

import pandas as pd

from latentdb.answers import predict as cellwise
from latentdb.answers.estimates import blank_rows, estimate, fitted_records
from latentdb.answers.listed import listed_values, together
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.readers import read_records
from latentdb.tables import Database, Records, Table
from latentdb.tables.mixed import as_strings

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
    tables = database.tables_of(name)
    if cells is not None:
        tables = [table for table in tables if table.name == name] or tables
    if len(tables) == 1:
        known = database.options, model.label_counts, missing
        return cellwise.predict(model.answerer(tables[0].name), cells, *known, explain, named.names)
    columns = {table: database.owner(table) for table in tables if database.owner(table)[1]}
    if cells is None:
        owners = dict.fromkeys(owner for owner, _ in columns.values())
        asked = [fitted_records(model, owner) for owner in owners]
    else:
        asked = list(read_records(cells, database))
    parts = [
        _blanks(model, records, table, column, explain, named)
        for records in asked
        for table, (owner, column) in columns.items()
        if column and owner == records.name
    ]
    if not parts:
        choices = ", ".join(map(database.title, tables))
        raise Error(f"No column has values to predict here; choose with --table: {choices}.")
    return together(parts, [*ANSWERS, *["because"] * explain])


def _blanks(
    model: Ensemble, records: Records, table: Table, column: str, explain: bool, named: Database
) -> Any:
    rows = blank_rows(records, column)
    found = estimate(model, records, column, rows)
    values = found.values if found.is_number else as_strings(found.values)
    lower, upper = found.interval or (None, None)
    answers = dict(zip(ANSWERS, (values.to_pylist(), found.probability, lower, upper), strict=True))
    frame = pd.DataFrame(answers, index=found.rows).astype(dict.fromkeys(ANSWERS[1:], float))
    frame = frame.astype({"value": object}).reindex(rows)
    return listed_values(named, records, column, rows, frame)
