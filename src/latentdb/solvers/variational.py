"""Variational Bayes for least squares: each parameter has a mean and a variance.

The noise and each column's prior are learnt along with them, so no penalty needs choosing, and
components that the data do not support fade away.
"""

import math
from dataclasses import dataclass

from latentdb.kernels import Array, namespace
from latentdb.objectives import Objective
from latentdb.solvers.als import ALS, conjugate_gradients
from latentdb.solvers.base import State, copy

FIRST_NOISE, NOISE_GROWTH = 0.1, 1.3
"""The noise starts at this share of the mean square, and grows by at most this factor a sweep.

Much noise at a random start would make every component fade before it had found its structure.
"""
IRRELEVANT = 1e-8
"""The least prior variance of a column, for values of unit size."""


@dataclass(frozen=True)
class Variational(ALS):
    """For sums of products in which each parameter occurs once, as in `cp+bias`.

    There the variance of a score is m(means² + variances) − m(means²), so that all it needs beyond
    `als` is the sum of the scores at those two points.
    """

    name, vectors, learns_penalty = "variational", 5, True

    def start(self, objective: Objective, state: State) -> None:
        data_term = objective.passes[0].data_term
        state.variances = namespace(state.vector).zeros_like(state.vector)
        state.noise = FIRST_NOISE * (data_term.squares / data_term.known or 1)
        for name in objective.spans:
            self.update(objective, state, name, loss=False)
        self.prepare(state, _free_energy(objective, state))

    def update(self, objective: Objective, state: State, name: str, loss: bool) -> float:
        span, form = objective.spans[name], objective.layout.blocks[name]
        block, variances = (v[span].reshape(form.shape) for v in (state.vector, state.variances))
        squares, xp = state.vector**2, namespace(block)
        certain, curvature = (
            copy(objective.scores(point, [name])[1][span]).reshape(form.shape)
            for point in (squares, squares + state.variances)
        )
        ridge = state.noise / _prior(objective, state, name) if form.role != "intercept" else 0
        penalty = xp.clip(curvature - certain, 0, None) + ridge
        scales = 1 / (certain + penalty)

        def slope() -> Array:
            gradient = objective.data(state.vector, [name], loss=False)[1][span]
            return 0.5 * gradient.reshape(form.shape) + penalty * block

        if form.shape[1] == 1:
            block -= scales * slope()
        else:
            steps = min(self.inner, form.shape[1])
            block += conjugate_gradients(block, slope(), slope, scales.__mul__, steps, True, False)
        variances[...] = state.noise * scales
        return _free_energy(objective, state) if loss else 0.0


def _prior(objective: Objective, state: State, name: str) -> Array:
    """The variance of each column's prior."""
    span, form = objective.spans[name], objective.layout.blocks[name]
    moments = (state.vector[span] ** 2 + state.variances[span]).reshape(form.shape)
    xp, unit = namespace(moments), objective.units[name] ** 2
    means = xp.astype(xp.mean(xp.astype(moments, xp.float64), axis=0), moments.dtype)
    return xp.where(means > 0, means + IRRELEVANT * unit, unit)


def _free_energy(objective: Objective, state: State) -> float:
    """Renew the noise. Returns the bound on −log evidence, as the squared error that it equals."""
    cells, squares, xp = (
        objective.passes[0].data_term.known,
        state.vector**2,
        namespace(state.vector),
    )
    doubt = objective.scores(squares + state.variances)[0] - objective.scores(squares)[0]
    error = max(objective.data(state.vector)[0], 0) + max(doubt, 0) + 1e-12 * cells * state.noise
    state.noise = min(error / cells, NOISE_GROWTH * state.noise)
    divergence = 0.0
    for name, form in objective.layout.blocks.items():
        if form.role != "intercept":
            variances = state.variances[objective.spans[name]].reshape(form.shape)
            ratios = _prior(objective, state, name) / variances
            divergence += float(xp.sum(xp.log(ratios), dtype=xp.float64))
    return cells * state.noise * math.exp(min((error / state.noise + divergence) / cells - 1, 500))
