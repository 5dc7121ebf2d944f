"""Gross errors among a table's numbers, which the default fit gives no weight.

One of them can outweigh all other values, in the fit and in every comparison on held-out cells. So
they are found first, by quick fits that judge each value without having seen it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from latentdb.fitted import Answerer, Recipe, answerers
from latentdb.fitted.listing import Mask
from latentdb.models import CP, Bias
from latentdb.selection.defaults import is_long_tailed, standardizing
from latentdb.solvers import Budget, Variational
from latentdb.tables import Database, Floats, Table
from latentdb.training.executor import Executor
from latentdb.training.job import Job, Settings
from latentdb.training.trainer import train
from latentdb.validation.intervals import features_in, learn_errors
from latentdb.validation.samples import ValidationSample
from latentdb.validation.splits import fold_of

FEWEST_VALUES, MOST_WILD = 200, 0.01
GROSS = 4
"""An outlier's error is this many times those of all but `MOST_WILD` of the values. For normal
noise that is ten deviations, and one lesser error in 1,000 adds under 10% to the variance."""
FOLDS, SEED = 3, -1
"""No user has this seed, so these folds cut across those that have already been held out."""
FACTORED, MAIN_EFFECTS = (CP(8) + Bias(), Variational(0.01), 12), (Bias(), None, 2)
MOST_FACTORED = 300_000
"""The quick fit's model, solver and iterations. Of more values only main effects are quick."""


def without_outliers(database: Database, budget: Budget) -> tuple[Database, int]:
    """The database with no weight on its outliers, and their number."""
    table, *others = database.tables
    numbers = table.kind in ("counts", "measurements") and len(table.keys) > 1
    if others or not numbers or table.is_sample or np.sum(table.row_weights > 0) < FEWEST_VALUES:
        return database, 0
    if not (wild := _outliers(table, budget)).any():
        return database, 0
    values = np.where(wild, np.quantile(table.values, 0.5, method="lower"), table.values)
    tame = replace(table, values=values, weights=table.row_weights * ~wild)
    return replace(database, tables=(tame,)), int(wild.sum())


def _outliers(table: Table, budget: Budget) -> Mask:
    x, known = table.values.astype(float), table.row_weights > 0
    unit = np.quantile(x[x > 0], 0.1) if is_long_tailed(table) else None
    scaled = np.log1p(np.maximum(x, 0) / unit) if unit else x
    low, high = np.quantile(scaled[known], [MOST_WILD, 1 - MOST_WILD])

    def far_out(taught: Floats, trusted: Mask, budget: Budget) -> Mask:
        """Beyond both what is rare for the cell, and what is rare in the whole table."""
        ends = _expected(table, taught, trusted, budget)
        means, highs = unit * np.expm1(ends.clip(max=700)) if unit else ends
        errors = np.abs(x - means)
        rare = np.maximum(highs - means, np.quantile(errors[trusted], 1 - MOST_WILD))
        wild = known & (errors > GROSS * rare)
        # A label that is far out in much of what it has, such as a total, is no mistake.
        typical = [(np.bincount(own, wild) > 1 + np.bincount(own) / 4)[own] for own in table.cells]
        return wild & ~np.any(typical, axis=0)

    if low == high:
        return np.zeros(len(x), bool)
    # Clipped values cannot ruin the first fits. True peaks then look wild, until fits of the rest,
    # as they are, foretell them.
    margin = (high - low) / 4
    suspects = far_out(scaled.clip(low - margin, high + margin), known, budget.share(0.5))
    return far_out(scaled, known & ~suspects, budget) if suspects.any() else suspects


def _expected(table: Table, values: Floats, trusted: Mask, budget: Budget) -> Floats:
    """Two rows: each value's mean under a fit to other trusted ones, and that plus a rare error.

    They are NaN where the data are too thin to tell.
    """
    blanks, found = table.blanks[:, :0], np.full((2, len(table)), np.nan)
    whole = Table(
        "", table.keys, table.domains, table.cells, values, "measurements", "unknown", blanks
    )
    model, solver, iterations = FACTORED if len(table) <= MOST_FACTORED else MAIN_EFFECTS
    recipe = Recipe(model, (standardizing(whole.take(trusted)),), (1, 1), solver=solver)
    folds = fold_of(table.cells, FOLDS, SEED)
    if np.bincount(folds[trusted], minlength=FOLDS).min() == 0:
        return found

    def test(fold: int, stage: Budget) -> tuple[Answerer, ValidationSample, Floats]:
        rest = Database((whole.take(trusted & (folds != fold)),))
        job = Job(rest, recipe, Settings(iterations=iterations))
        fit = train(job, stage)
        (answerer,) = answerers(rest, [fit.member], fit.calibrators)
        own = folds == fold
        found[0, own] = answerer.unseen(table.cells.compress(own, axis=1))
        cases = ValidationSample.of(whole.take(own & trusted))
        return answerer, cases, found[0, own & trusted]

    here, database = Executor(), Database((whole,))
    small, budget = (
        FOLDS * here.can_run_beside(database, "cpu"),
        budget.share(1, "Looking for outliers"),
    )
    tested = here.map(test, range(FOLDS), budget, database, small=small)
    if errors := learn_errors(whole, tested, partial(features_in, set())):
        scales = np.empty(len(table))
        for fold, (answerer, _, _) in enumerate(tested):
            own = folds == fold
            asked = found[0, own], table.cells.compress(own, axis=1), answerer.support
            scales[own] = errors.distribution(*asked).family.scale
        residuals = (np.abs(values - found[0]) / scales)[trusted]
        found[1] = found[0] + scales * np.quantile(residuals, 1 - MOST_WILD)
    return found
