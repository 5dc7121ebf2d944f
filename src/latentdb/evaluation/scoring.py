"""Metrics for test cells, and the baseline that they stand beside."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.columns import fitting
from latentdb.fitted import Calibrator, answerers
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.column import ColumnAnswerer, row_keys
from latentdb.fitted.quantiles import interval
from latentdb.models import Bias
from latentdb.selection.path import holdouts_for, learn
from latentdb.selection.request import Request
from latentdb.solvers import Budget
from latentdb.tables import Database, Floats, Ints, Table
from latentdb.validation.baseline import frequencies
from latentdb.validation.intervals import coverage
from latentdb.validation.samples import ValidationSample
from latentdb.validation.scoring import accuracy, answers_for, metrics_of, validate
from latentdb.validation.splits import HeldOut, Holdout

Limits = Mapping[int, Ints]
"""For some keys, the labels whose cells are scored."""


def cell_metrics(
    answerer: Answerer, held_out: HeldOut, cells: ValidationSample
) -> tuple[dict[str, float], Floats]:
    """The figures that suit the table's kind, and the answers that they come from."""
    kind, answers = answerer.table.kind, answers_for(answerer, held_out, cells)
    found = metrics_of(kind, answerer.column == "probability", cells.values, answers, cells.weights)
    if found and kind == "classes":
        found["accuracy"] = accuracy(answerer, cells)
    if found and answerer.column == "expected":
        ends = interval(answerer, answerer.scores(cells.cells, cells.columns), cells.cells)
        if ends is not None:
            found |= coverage(ends, answers, cells, answerer.table)
    return found, answers


def by_title(database: Database, figures: Mapping[Table, dict[str, Any]]) -> dict[str, Any]:
    """One column's figures as they are, and those of several under the user's names for them."""
    titled = {database.title(table): own for table, own in figures.items()}
    return {"tables": titled} if len(titled) > 1 else titled.popitem()[1]


def rank_metrics(ranks: Floats) -> dict[str, float]:
    """An infinite rank is a miss."""
    hits = {f"hits_at_{top}": float(np.mean(ranks <= top)) for top in (1, 3, 10)}
    return {"mrr": float(np.mean(1 / ranks)), **hits}


def column_baseline(own: Answerer) -> Answerer | None:
    """The mean or the commonest class, where each row has a key of its own and so no effects."""
    if not isinstance(own, ColumnAnswerer) or len(row_keys(own.table)) > 1:
        return None
    return ColumnAnswerer(own.table, fitting.baseline(own.target), lambda: own.target.view, None)


def baseline(split: Holdout, seed: int, calibrate: bool = True) -> Answerer:
    """Main effects or frequencies alone, fitted to the training part of one table's split."""
    database, (table,) = split.training, split.training.tables
    if table.unlisted == "unknown" or table.kind == "measurements":
        plain = replace(database, tables=(replace(table, likelihood=None),))
        request = Request(Bias(), penalty=((1.0, 1.0),)).but(seed=seed)
        return learn(plain, request, Budget(), outer=split).answerers[0]
    own: tuple[Calibrator, ...] = (Calibrator(),)
    if calibrate and table.kind == "facts" and (holdouts := holdouts_for(database, seed, split)):
        own = validate([(h, [frequencies(h.training)], own) for h in holdouts], seed).calibrators
    return answerers(database, [frequencies(database)], own)[0]
