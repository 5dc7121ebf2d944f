"""Multiplicative updates: scale each parameter by its gradient's negative part over its positive."""

from dataclasses import dataclass

from latentdb.kernels import Array, namespace
from latentdb.objectives import Objective
from latentdb.solvers.base import State, copy
from latentdb.solvers.sweeps import Sweeping

FLOOR = 1e-9
"""A parameter at exactly zero could never grow again."""


@dataclass(frozen=True)
class Multiplicative(Sweeping):
    name = "multiplicative"

    def update(self, objective: Objective, state: State, name: str, gradient: Array | None) -> None:
        xp, span = namespace(state.vector), objective.spans[name]
        if gradient is None:
            gradient = copy(objective.data(state.vector, [name], loss=False)[1][span])
        block, positive = state.vector[span], objective.upper(state.vector, name)
        negative = xp.clip(positive - gradient, min=0)
        ratio = negative / (positive + 2 * objective.penalties[name] * block + 1e-30)
        uses = objective.layout.blocks[name].uses
        block[...] = xp.clip(block * (ratio if uses == 1 else ratio ** (1 / uses)), min=FLOOR)

    def extrapolate(self, vector: Array, previous: Array, momentum: float) -> Array:
        return vector * namespace(vector).clip(vector / (previous + 1e-30), 0.2, 5) ** momentum
