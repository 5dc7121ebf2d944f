"""How many splines a smooth key gets, where the user does not say."""

from dataclasses import replace
from typing import cast

import numpy as np

from latentdb.fitted import Recipe
from latentdb.models.cp import CP, FEWEST_SPLINES
from latentdb.solvers.variables import splines
from latentdb.study.tensors import Effort, tensor_of
from latentdb.tables import Database, Domain, Floats, Ints
from latentdb.training.standardizing import as_fitted

PILOT_RANK, MOST_SPLINES = 3, 1024


def _count(domain: Domain, curves: Floats, seen: Ints) -> int:
    """By generalized cross-validation, on the labels that have data."""

    def score(count: int) -> float:
        basis = splines(domain, count)[seen]
        errors = curves[seen] - basis @ np.linalg.lstsq(basis, curves[seen])[0]
        return float(np.square(errors).sum() / max(len(seen) - count, 1e-3) ** 2)

    most = np.clip(0.75 * len(seen), FEWEST_SPLINES, MOST_SPLINES)
    return min(
        np.unique(np.geomspace(FEWEST_SPLINES, most, 16).round().astype(int)).tolist(), key=score
    )


def with_splines(database: Database, recipe: Recipe, effort: Effort) -> Recipe:
    """With numbers chosen on the factors of a fit that is not smooth."""
    model = cast(CP, recipe.model)
    replace(recipe, model=model.with_rank(1)).bind(database)  # It refuses keys that have no order.
    rough = replace(recipe, model=replace(model, smooth=(), nonnegative=()), solver=None)
    database, rough = as_fitted(database, rough)
    (table,) = database.tables
    pilots = tensor_of(table, rough, effort).fits(
        model.rank or PILOT_RANK, recipe.penalty[0], [0, 1]
    )
    (weights, units), smooth = pilots[0].form, []
    for name, count in model.smooth:
        key = table.key(name)
        seen = (
            np.unique(table.cells[key])
            if table.unlisted == "unknown"
            else np.arange(table.shape[key])
        )
        smooth.append((name, count or _count(table.domains[key], units[key] * weights, seen)))
    return replace(recipe, model=replace(model, smooth=tuple(smooth)))
