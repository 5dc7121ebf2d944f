"""What the solvers that update one block at a time share: extrapolation between their sweeps."""

from dataclasses import dataclass

from latentdb.kernels import Array
from latentdb.objectives import Objective
from latentdb.solvers.base import Solver, State, copy

MOST_MOMENTUM, MOMENTUM_STEP, HALVINGS = 0.9, 0.15, 4


@dataclass(frozen=True)
class Sweeping(Solver):
    """The loss comes with the first block's gradient, so a sweep needs no pass of its own for it."""

    vectors = 5

    def update(self, objective: Objective, state: State, name: str, gradient: Array | None) -> None:
        """Improve one block. The loss's gradient there is given if it is already known."""
        raise NotImplementedError

    def extrapolate(self, vector: Array, previous: Array, momentum: float) -> Array:
        raise NotImplementedError

    def order(self, objective: Objective) -> list[str]:
        return [name for name, block in objective.layout.blocks.items() if block.size]

    def _evaluate(self, objective: Objective, state: State) -> None:
        first = self.order(objective)[0]
        loss, gradient = objective.data(state.vector, [first])
        state.loss = loss + objective.penalty(state.vector)
        state.gradient = gradient[objective.spans[first]]

    def start(self, objective: Objective, state: State) -> None:
        state.previous, state.momentum = copy(state.vector), 0.0
        self._evaluate(objective, state)
        state.gradient = copy(state.gradient)

    def step(self, objective: Objective, state: State) -> None:
        before, last = copy(state.vector), state.loss
        for n, name in enumerate(self.order(objective)):
            self.update(objective, state, name, None if n else state.gradient)
        previous, state.previous = state.previous, copy(state.vector)
        if state.momentum:
            state.vector[...] = self.extrapolate(state.vector, previous, state.momentum)
        # A fresh sample makes the loss wander, and only a clear rise counts.
        objective.redraw(state.vector, state.seed + state.iteration)
        allowed = last + abs(last) * (1e-6 if objective.exact else 1e-3)
        self._evaluate(objective, state)
        extrapolated, state.momentum = (
            state.momentum,
            min(state.momentum + MOMENTUM_STEP, MOST_MOMENTUM),
        )
        # Fall back on the plain sweep, then on a shorter one: a factor used twice can overshoot.
        for halving in range(0 if extrapolated else 1, HALVINGS + 1):
            if state.loss <= allowed:
                break
            if halving:
                state.previous = (state.previous + before) / 2
            state.vector[...], state.momentum = state.previous, 0.0
            self._evaluate(objective, state)
        state.gradient = copy(state.gradient)
