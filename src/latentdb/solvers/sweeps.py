"""What the solvers that update one block at a time share: momentum, with restarts."""

from dataclasses import dataclass
from typing import ClassVar

from latentdb.kernels import Array, threads
from latentdb.objectives import Objective
from latentdb.solvers.base import Solver, State, copy

MOST_MOMENTUM, MOMENTUM_STEP = 0.9, 0.15


@dataclass(frozen=True)
class Sweeping(Solver):
    """Each block is carried on past its update before the next one is updated.

    The last block's update gives the loss, so a sweep needs no pass of its own for that.
    """

    vectors, multilinear = 2, True
    solves: ClassVar[bool] = False
    """Whether an update reaches the block's minimum. The last block is then best left there."""

    def update(self, objective: Objective, state: State, name: str, loss: bool) -> float:
        """Improve one block. If `loss` is set, return F after that, or a close bound from above."""
        raise NotImplementedError

    def extrapolate(self, block: Array, previous: Array, momentum: float) -> Array:
        raise NotImplementedError

    def start(self, objective: Objective, state: State) -> None:
        self.prepare(state, objective(state.vector, ())[0])

    def prepare(self, state: State, loss: float) -> None:
        # `plain` holds each block's latest update as it was before being carried on.
        state.plain, state.momentum, state.damping, state.rose = copy(state.vector), 0.0, 1.0, False
        state.loss = loss

    def _carry_on(self, objective: Objective, state: State, name: str, momentum: float) -> None:
        def carry(block: Array, plain: Array) -> None:
            ahead = self.extrapolate(block, plain, momentum) if momentum else block
            plain[...] = block
            block[...] = ahead

        span = objective.spans[name]
        threads.in_chunks(carry, state.vector[span], state.plain[span])

    def step(self, objective: Objective, state: State) -> None:
        blocks = objective.layout.blocks
        *names, last = (name for name, block in blocks.items() if block.size)
        self._carry_on(objective, state, last, 0.0 if self.solves else state.momentum)
        if state.rose:
            state.vector[...] = state.plain
        objective.redraw(state.vector, state.seed + state.iteration)
        before = state.loss
        for name in (*names, last):
            block = state.vector[objective.spans[name]]
            old = copy(block) if state.damping < 1 and blocks[name].uses > 1 else None
            state.loss = self.update(objective, state, name, loss=name == last)
            if old is not None:
                block += (1 - state.damping) * (old - block)
                state.loss = objective(state.vector, ())[0] if name == last else 0.0
            if name != last:
                self._carry_on(objective, state, name, state.momentum)
        # A fresh sample makes the loss wander, and only a clear rise counts.
        state.rose = not state.loss <= before + abs(before) * (1e-6 if objective.exact else 1e-3)
        # A rise without momentum means that a factor which occurs twice in a score overshot.
        overshot = state.rose and not state.momentum
        state.damping = state.damping / 2 if overshot else min(1.0, state.damping * 1.1)
        state.momentum = 0.0 if state.rose else min(state.momentum + MOMENTUM_STEP, MOST_MOMENTUM)
