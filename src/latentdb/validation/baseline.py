"""A model of frequencies or means alone, to set every metric against."""

from collections.abc import Sequence

import numpy as np

from latentdb.fitted.answerer import answerers
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.likelihoods import parse_likelihood
from latentdb.models import CP
from latentdb.tables import Database
from latentdb.validation.scoring import Validation, answers_for, metrics_of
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


def baseline_metrics(found: Validation, holdouts: Sequence[Holdout], at: int) -> dict[str, float]:
    """For one table's held-out cells, the metrics of the mean or of the classes' shares; or where
    unlisted cells are zero, of the labels' frequencies."""
    cases, answers, hits = found.cases[at], np.zeros(len(found.folds[at])), []
    for fold, holdout in enumerate(holdouts):
        held_out, rows = holdout.held_out[at], np.flatnonzero(found.folds[at] == fold)
        table, own = held_out.training, cases.take(rows)
        if table.kind == "classes":
            counts = np.bincount(table.cells[-1], table.row_weights, table.shape[-1]) + 0.5
            answers[rows] = (counts / counts.sum())[own.cells[-1]]
            hits.append(own.cells[-1] == counts.argmax())
        elif table.unlisted == "unknown" or table.kind == "measurements":
            zeros = (table.size - len(table)) * (table.unlisted == "zero")
            answers[rows] = table.row_weights @ table.values / (table.row_weights.sum() + zeros)
        else:
            alone = Database((table,))
            (answerer,) = answerers(alone, [frequencies(alone)], [Calibrator()])
            answers[rows] = answers_for(answerer, held_out, own)
    metrics = metrics_of(table.kind, False, cases.values, answers, cases.weights)
    if hits:
        metrics["accuracy"] = float(np.average(np.concatenate(hits), weights=cases.weights))
    return {f"baseline_{name}": value for name, value in metrics.items()}
