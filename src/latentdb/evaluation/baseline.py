"""A model of frequencies or means alone, to set every figure against."""

from dataclasses import replace

import numpy as np

from latentdb.api.fitting import holdouts_for, learn
from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.likelihoods import parse_likelihood
from latentdb.models import CP, Bias
from latentdb.solvers import Budget
from latentdb.tables import Database
from latentdb.training.options import Options
from latentdb.validation.scoring import validate
from latentdb.validation.splits import Holdout

MOST_COUNTS = 30_000_000
"""Frequencies are kept for each relation, unless that would take more numbers than this."""


def frequencies(database: Database) -> Member:
    """Within each relation the keys are independent, with labels as frequent as they were seen."""
    (table,) = database.tables
    apart = table.relation is not None and table.relations * sum(table.shape) <= MOST_COUNTS
    groups = table.cells[table.relation] if apart else np.zeros(len(table), int)
    rank = table.relations if apart else 1
    recipe = Recipe(CP(rank), (parse_likelihood("poisson"),), (0, 0), nonnegative=True)
    layout, scorers = recipe.bind(database)
    values, totals = {}, np.bincount(groups, table.values, rank)
    for key, name in enumerate(layout.blocks):
        size, labels = table.shape[key], table.cells[key].astype(int)
        counts = np.bincount(labels * rank + groups, table.values, size * rank).reshape(size, rank)
        if not (apart and key == table.relation):
            # One more observation, spread as the label is overall, keeps every share above zero.
            counts += (counts.sum(axis=1, keepdims=True) + 1) / (totals.sum() + size)
        shares = counts / np.maximum(counts.sum(axis=0), 1e-300)
        values[name] = (shares if key else shares * totals).astype(np.float32)
    return Member(recipe, layout, scorers, values)


def baseline(split: Holdout, seed: int, calibrate: bool = True) -> Answerer:
    """Fitted to the training part of one table's split."""
    database, (table,) = split.training, split.training.tables
    if table.unlisted == "unknown" or table.kind == "measurements":
        plain = replace(database, tables=(replace(table, likelihood=None),))
        options = Options(model=Bias(), penalty=((1.0, 1.0),), seed=seed)
        model = learn(plain, options, Budget(), outer=split)
        return answerers(plain, model.members, model.calibrators)[0]
    calibrators = (Calibrator(),)
    if calibrate and table.kind == "facts" and (holdouts := holdouts_for(database, seed, split)):
        calibrators = validate(
            [(one, [frequencies(one.training)], calibrators) for one in holdouts], seed
        ).calibrators  # type: ignore[assignment]
    return answerers(database, [frequencies(database)], calibrators)[0]
