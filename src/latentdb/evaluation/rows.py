"""A test file of the user's rows, which may be new: each column is predicted from the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.answers.estimates import Estimator
from latentdb.columns import Numbers, Target
from latentdb.columns.fitting import baseline, metrics_of
from latentdb.features.view import View
from latentdb.fitted import Ensemble
from latentdb.readers import read_records
from latentdb.tables import Ints, Records, Table


def tested(model: Ensemble, source: Any, tables: Sequence[Table]) -> dict[Table, Any]:
    """The metrics of each of these columns that has a predictor, and values in the source."""
    named = {table.name: table for table in tables if table.name in model.predictors}
    test = read_records(source, model.database) if named else ()
    return {
        named[name]: _column(model, test, records, column)
        for records in test
        for column, name in records.tables.items()
        if column and name in named and records.rows[column].null_count < len(records)
    }


def blanked(records: Records, column: str) -> Records:
    at = records.rows.column_names.index(column)
    rows = records.rows.set_column(at, column, pa.nulls(len(records), records.rows[column].type))
    codes = {n: np.full_like(own, -1) if n == column else own for n, own in records.codes.items()}
    return replace(records, rows=rows, codes=codes)


def _column(
    model: Ensemble, test: Sequence[Records], records: Records, column: str
) -> dict[str, Any]:
    """The column is blank in all test rows at once, so that none learns from another."""
    estimator = Estimator(model, [blanked(own, column) if own is records else own for own in test])
    truth = Target(View(model.database, test), records.name, column)
    rows = np.flatnonzero(np.array(records.rows[column].is_valid()))
    view, places = estimator.rows_in_view(records, rows)
    shown = Target(view, records.name, column)
    answers = estimator.distribution(records, column, rows)
    return compared(answers, truth, rows, shown, places)


def compared(
    answers: Any, truth: Target, rows: Ints, shown: Target, places: Ints
) -> dict[str, Any]:
    """The metrics of answers for some rows, beside the baseline's. `shown` has them at `places`."""
    view = shown.view
    found: dict[str, Any] = {"test_cells": len(rows), "unseen": int((~truth.known[rows]).sum())}
    found["also_in_training"] = int(shown.known[places].sum())
    for prefix, own in (("", answers), ("baseline_", baseline(shown).distribution(view, places))):
        metrics = metrics_of(own, truth, rows)
        if isinstance(own, Numbers):
            (lower, upper), values = own.interval(), truth.numbers[rows]
            metrics["interval_coverage"] = float(np.mean((lower <= values) & (values <= upper)))
        found |= {prefix + name: value for name, value in metrics.items()}
    return found
