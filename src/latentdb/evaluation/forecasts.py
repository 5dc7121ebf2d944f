"""A test of forecasts: from the training rows alone, or rolling."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from latentdb import metrics
from latentdb.columns import Classes, Target, with_rows
from latentdb.errors import Error
from latentdb.evaluation.events import events_tested
from latentdb.evaluation.rows import blanked, compared
from latentdb.evaluation.scoring import by_title
from latentdb.features.view import View
from latentdb.fitted import Ensemble
from latentdb.forecasting import Events, Forecaster, is_timed, time_columns
from latentdb.forecasting.timeline import times_of
from latentdb.readers import read_records
from latentdb.tables import Database, Records, Table


def check_test(database: Database, files: Mapping[str, Any], where: Any, rolling: bool) -> None:
    if not time_columns(database):
        if rolling:
            raise Error("rolling is for forecasts. Give time too.")
    elif set(files) != {"test"} or where:
        raise Error(
            "With time, evaluate takes a file of later rows as --test, and no folds, --valid, "
            "--negatives or --where. `fit` reports on the latest rows by itself."
        )


def forecasts_tested(
    model: Ensemble, source: Any, tables: Sequence[Table], rolling: bool
) -> dict[str, Any]:
    if isinstance(model.predictors.get(tables[0].name), Events) and len(tables) == 1:
        return events_tested(model, source, tables[0], rolling)
    test, names = read_records(source, model.database), {table.name for table in tables}
    # With no column named, those that the fit forecast.
    names = names & model.summary["forecasts"].keys() or names
    found = {
        model.database.table(name): _column(model, forecaster, test, records, rolling)
        for records in test
        for column, name in records.tables.items()
        if name in names
        and isinstance(forecaster := model.predictors[name], Forecaster)
        and records.rows[column].null_count < len(records)
    }
    if not found:
        raise Error("The test file has no values in a column that is forecast.")
    return by_title(model.database, found)


def _column(
    model: Ensemble, forecaster: Forecaster, test: Sequence[Records], own: Records, rolling: bool
) -> dict[str, Any]:
    """The row's other columns are given, but for those that are targets too."""
    column, database, fitted = forecaster.column, model.database, model.view
    rows = np.flatnonzero(np.array(own.rows[column].is_valid()))
    hidden, places = with_rows(fitted, [blanked(r, column) if r is own else r for r in test])
    until = max(
        float(np.nanmax(times_of(fitted, table), initial=-np.inf))
        for table in fitted.records
        if is_timed(fitted, table)
    )
    view, until = (with_rows(fitted, test)[0], np.inf) if rolling else (hidden, until)
    targets: Any = [database.owner(database.table(name)) for name in model.summary["targets"]]
    answers = forecaster.distribution(view, places[own.name][rows], until=until, withheld=targets)
    truth = Target(View(database, test), own.name, column)
    found = compared(answers, truth, rows, Target(hidden, own.name, column), places[own.name][rows])
    if isinstance(answers, Classes):
        labels, chances = answers.best()
        right = 1.0 * (labels == truth.labels[rows])
        found["calibration_error"] = metrics.calibration_error(right, chances)
    return found
