"""Answers for a table's listed cells from fits that did not see them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from latentdb.fitted import Answerer, Ensemble, answerers
from latentdb.kernels import threads
from latentdb.models.offsets import Offsets
from latentdb.selection.ensembles.combining import Choice, combine
from latentdb.selection.outliers import without_outliers
from latentdb.selection.request import Request
from latentdb.selection.search import Search
from latentdb.selection.tuner import Candidate, tune_all
from latentdb.solvers import budget_of
from latentdb.tables import Ints, Table
from latentdb.validation.intervals import with_errors
from latentdb.validation.splits import hide

FOLDS = 5


def refits(model: Ensemble, table: Table) -> Iterator[tuple[Ints, Answerer]]:
    """For each fold: its observations, and the model's members fitted, combined and calibrated
    without them. The only observation of some label cannot be held out, and is in no fold.
    """
    model = model.factored() if model.predictors else model
    database, summary, at = model.database, model.summary, model.database.tables.index(table)
    recipes = [one.recipe for one in model.members if not isinstance(one.recipe.model, Offsets)]
    # A fit that was cut short is refitted no further than it went.
    cut = summary.get("stopped_because") in ("iterations", "max_seconds", "interrupted")
    request = Request().but(iterations=summary["iterations"] if cut else None)
    with budget_of(None) as budget, threads.limit():
        if summary.get("outliers"):
            database = without_outliers(database, budget)[0]
        only = database.tables[at]
        holdouts = [hide(database, fold, FOLDS, seed=0, only=only) for fold in range(FOLDS)]
        search = Search(holdouts, request)
        trials = tune_all(search, list(map(Candidate, recipes)), budget)
        if budget.interrupt.is_set():
            raise KeyboardInterrupt
        choice = combine(search, trials) if len(model.members) > 1 else Choice.alone(trials[0])
        checked = with_errors(database, holdouts, choice.members, choice.validation)
    for holdout, members, fit in zip(holdouts, choice.members, choice.trials[0].fits, strict=True):
        pairs = zip(checked, fit.calibrators, strict=True)
        calibrators = [replace(pooled, scales=own.scales) for pooled, own in pairs]
        rows = np.flatnonzero(holdout.training.tables[at].index.find(table.cells) < 0)
        yield rows, answerers(holdout.training, members, calibrators)[at]
