"""L-BFGS, in variables that have no constraints."""

import math
from dataclasses import dataclass

import numpy as np

from latentdb.kernels import Array, like, namespace, to_host
from latentdb.objectives import Objective
from latentdb.solvers.base import Solver, State
from latentdb.solvers.variables import evaluate, place, point_near

SUFFICIENT_DECREASE, SUFFICIENT_CURVATURE, TRIALS = 1e-4, 0.9, 30


@dataclass(frozen=True)
class LBFGS(Solver):
    name, vectors = "lbfgs", 24
    constrains = True
    memory: int = 8
    """How many past steps shape the next."""

    def __post_init__(self) -> None:
        self.require(isinstance(self.memory, int) and self.memory > 0, "memory must be at least 1")

    def start(self, objective: Objective, state: State) -> None:
        size = len(state.vector)
        state.point = point_near(objective, state.vector)
        state.loss, state.gradient = evaluate(objective, state.point, state.vector)
        state.steps, state.changes = objective.device.zeros(2 * self.memory * size).reshape(
            2, -1, size
        )
        state.products = np.zeros((self.memory, self.memory))
        self._forget(state)
        state.scales /= like(objective.layout.stiffness(), state.scales)

    def _forget(self, state: State) -> None:
        """Start from a step down the gradient that moves the point by a tenth of its length."""
        xp = namespace(state.point)
        length, slope = (
            float(xp.linalg.vector_norm(xp.astype(a, xp.float64)))
            for a in (state.point, state.gradient)
        )
        state.stored, state.scales = 0, xp.full_like(state.point, (length or 1) / (10 * slope or 1))

    def _direction(self, state: State) -> Array:
        """H·gradient: the two-loop recursion, each loop as a triangular solve and two products."""
        count = min(state.stored, self.memory)
        if not count:
            return state.scales * state.gradient
        steps, changes = state.steps[:count], state.changes[:count]
        # products[i, j] is sᵢ·yⱼ where step i is no newer than step j, and 0 elsewhere.
        products = state.products[:count, :count]
        inverse = np.linalg.inv(products)
        alpha = inverse @ to_host(steps @ state.gradient)
        direction = state.scales * (state.gradient - like(alpha, steps) @ changes)
        beta = inverse.T @ (products.diagonal() * alpha - to_host(changes @ direction))
        return direction + like(beta, steps) @ steps

    def _remember(self, state: State, step: Array, change: Array) -> None:
        curvature, stretched = float(step @ change), float((change * state.scales) @ change)
        if not (0 < curvature < math.inf and 0 < stretched < math.inf):
            return
        slot, count = state.stored % self.memory, min(state.stored + 1, self.memory)
        state.steps[slot], state.changes[slot], state.stored = step, change, state.stored + 1
        state.products[slot] = 0
        state.products[:count, slot] = to_host(state.steps[:count] @ change)
        state.products[slot, slot] = curvature
        # Gilbert and Lemaréchal's diagonal update: frequent and rare labels differ in scale.
        stiffness = (stretched / curvature) / state.scales
        pulled = stiffness * step
        updated = stiffness - pulled * pulled / float(pulled @ step) + change * change / curvature
        state.scales = 1 / namespace(step).maximum(updated, 1e-3 * stiffness)

    def step(self, objective: Objective, state: State) -> None:
        direction = self._direction(state)
        slope = float(state.gradient @ direction)
        length, short, long, best = 1.0, 0.0, math.inf, None
        for _ in range(TRIALS if slope > 0 else 0):
            point = state.point - length * direction
            loss, gradient = evaluate(objective, point, state.vector)
            new_slope = float(gradient @ direction)
            if loss <= state.loss - SUFFICIENT_DECREASE * length * slope and math.isfinite(
                new_slope
            ):
                best, short = (point, loss, gradient), length
                if new_slope <= SUFFICIENT_CURVATURE * slope or long < math.inf:
                    break
                length *= 4
            elif best or length * slope < 1e-8 * abs(state.loss):
                break
            else:
                # The minimum of the parabola through what is known, kept within reason.
                fall = length * slope / (2 * (loss - state.loss + length * slope))
                long, length = (
                    length,
                    length * (min(max(fall, 0.1), 0.5) if math.isfinite(fall) else 0.1),
                )
        if best:
            point, state.loss, gradient = best
            self._remember(state, -short * direction, gradient - state.gradient)
            state.point, state.gradient = point, gradient
        else:
            state.finished = not state.stored
            self._forget(state)
        if not best or length != short:
            place(objective, state.point, state.vector)
