"""Constraints as a change of variables, so that L-BFGS has no bounds to hit.

A non-negative parameter is the square of a free one. A smooth factor is a sum of cubic B-splines,
whose coefficients take the first rows of its block.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from latentdb.kernels import Array, like, namespace
from latentdb.objectives import Objective
from latentdb.readers.positions import positions
from latentdb.solvers.base import copy
from latentdb.tables import Domain, Floats


@lru_cache(4)
def splines(domain: Domain, count: int) -> Floats:
    """Labels by splines. There are as many labels between any two neighbouring knots."""
    from scipy.interpolate import BSpline

    x = positions(domain)
    x, count = (x - x.min()) / np.ptp(x), min(count, len(x))
    knots = np.quantile(x, np.linspace(0, 1, count - 2))
    return BSpline.design_matrix(x, np.pad(knots, 3, "edge"), 3).toarray()


def _constrained(objective: Objective, *vectors: Array) -> list[Any]:
    """For each block with a constraint of its own: where it has no sign, its splines, its views."""
    layout, found = objective.layout, []
    for name, block in layout.blocks.items():
        if block.smooth or np.any(block.nonnegative):
            views = [layout.views(vector)[name] for vector in vectors]
            unsigned = np.broadcast_to(block.nonnegative | objective.nonnegative, block.shape)
            basis = like(splines(*block.smooth), views[0]) if block.smooth else None
            found.append((like(unsigned * 1.0, views[0]) > 0, basis, *views))
    return found


def point_near(objective: Objective, vector: Array) -> Array:
    """The variables whose parameters are about these."""
    xp = namespace(vector)
    point = xp.sqrt(vector) if objective.nonnegative else copy(vector)
    for unsigned, basis, own, block in _constrained(objective, point, vector):
        rows, near = slice(None), block
        if basis is not None:
            rows, near = slice(basis.shape[1]), xp.linalg.pinv(basis) @ block
        own[...] = 0
        own[rows] = xp.where(unsigned[rows], xp.sqrt(xp.abs(near)), near)
    return point


def evaluate(objective: Objective, point: Array, vector: Array) -> tuple[float, Array]:
    """Set `vector` to the point's parameters. Returns F, and its gradient in the variables."""
    place(objective, point, vector)
    loss, gradient = objective(vector)
    slope = 2 * point * gradient if objective.nonnegative else copy(gradient)
    for unsigned, basis, own, along, at in _constrained(objective, slope, gradient, point):
        rows = slice(None if basis is None else basis.shape[1])
        along = along if basis is None else basis.mT @ along
        own[...] = 0
        own[rows] = namespace(at).where(unsigned[rows], 2 * at[rows] * along, along)
    return loss, slope


def place(objective: Objective, point: Array, vector: Array) -> None:
    vector[...] = point * point if objective.nonnegative else point
    for unsigned, basis, block, at in _constrained(objective, vector, point):
        own = namespace(at).where(unsigned, at * at, at)
        block[...] = own if basis is None else basis @ own[: basis.shape[1]]
