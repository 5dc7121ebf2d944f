"""Multiplicative updates: scale a parameter by its gradient's negative part over its positive."""

from dataclasses import dataclass

from latentdb.kernels import Array, namespace, threads
from latentdb.objectives import Objective
from latentdb.solvers.base import State
from latentdb.solvers.sweeps import Sweeping

FLOOR = 1e-9
"""A parameter at exactly zero could never grow again."""


@dataclass(frozen=True)
class Multiplicative(Sweeping):
    name, samples, nonnegative = "multiplicative", True, True

    def update(self, objective: Objective, state: State, name: str, loss: bool) -> float:
        xp, span, penalty = (
            namespace(state.vector),
            objective.spans[name],
            objective.penalties[name],
        )
        uses, floor = objective.layout.blocks[name].uses, FLOOR * objective.units[name]
        upper = objective.upper(state.vector, name)
        positive = xp.empty_like(upper)
        threads.in_chunks(lambda out, part: xp.add(part, 1e-30, out=out), positive, upper)
        before, gradient = objective.data(state.vector, [name], loss)
        before += objective.penalty(state.vector) if loss else 0

        def scale(block: Array, positive: Array, gradient: Array) -> None:
            ratio = positive - gradient
            ratio /= positive + 2 * penalty * block if penalty else positive
            if uses > 1:
                ratio = xp.clip(ratio, 0, None) ** (1 / uses)
            ratio *= block
            block[...] = xp.clip(ratio, floor, None)

        threads.in_chunks(scale, state.vector[span], positive, gradient[span])
        return before

    def extrapolate(self, block: Array, previous: Array, momentum: float) -> Array:
        """Along a straight line, which is far cheaper than a geometric one, but never to zero."""
        return namespace(block).maximum(block + momentum * (block - previous), 0.2 * block)
