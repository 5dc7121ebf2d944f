"""Answers for a table's listed cells from fits that did not see them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from latentdb.fitted import Ensemble
from latentdb.fitted.answerer import Answerer, answerers
from latentdb.kernels import threads
from latentdb.solvers import budget_of
from latentdb.tables import Ints, Table
from latentdb.training.options import Options
from latentdb.training.trainer import train
from latentdb.validation.scoring import monitor_for, validate
from latentdb.validation.splits import hide

FOLDS = 5


def refits(model: Ensemble, table: Table) -> Iterator[tuple[Ints, Answerer]]:
    """For each fold: its observations, and a calibrated fit of the model's recipe without them.

    An observation that is the only one of some label cannot be held out, and is in no fold.
    """
    database, recipe = model.database, model.members[0].recipe
    at, fits = database.tables.index(table), []
    # A fit that was cut short is refitted no further than it went.
    cut = model.summary.get("stopped_because") in ("iterations", "max_seconds", "interrupted")
    options = Options(iterations=model.summary["iterations"] if cut else None)
    with budget_of(None) as budget, threads.limit():
        for fold in range(FOLDS):
            holdout = hide(database, fold, FOLDS, seed=0, only=table)
            stage = budget.share(1, f"Refitting without fold {fold + 1} of {FOLDS}")
            trained = train(holdout.training, recipe, options, stage, monitor_for(holdout))
            if trained.stopped_because == "interrupted":
                raise KeyboardInterrupt
            fits.append((holdout, [trained.member], trained.calibrators))
        pooled = validate(fits, seed=0).calibrators
    for holdout, members, own in fits:
        calibrators = [
            replace(calibrator, scales=mine.scales)
            for calibrator, mine in zip(pooled, own, strict=True)
        ]
        rows = np.flatnonzero(holdout.training.tables[at].index.find(table.cells) < 0)
        yield rows, answerers(holdout.training, members, calibrators)[at]
