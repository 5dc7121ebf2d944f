"""Least-squares CP of a tensor so small that a sweep's time would otherwise go to Python."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from latentdb.models.cp import CPScorer
from latentdb.objectives import DenseTiles, Objective
from latentdb.solvers.base import State
from latentdb.solvers.budget import Budget
from latentdb.tables import Floats

MOST_CELLS, MOST_RANK = 1 << 21, 16
"""With weights, the work grows with the square of the rank."""
BATCH_COST = 2e9
"""The operations between two looks at the clock."""


class DenseCP:
    """Σ w·(x − m)² + λ·Σ‖A‖² over a grid. w is None where every cell weighs 1."""

    def __init__(self, x: Floats, w: Floats | None) -> None:
        self.x, self.w, self.order = x, w, np.argsort(x.shape, kind="stable")
        *short, _ = sizes = [x.shape[key] for key in self.order]
        self.bounds = np.cumsum([0, *sizes])
        self.columns = np.indices(short).reshape(len(short), -1) + self.bounds[:-2, None]
        values = self._unfolded(x)
        self.weights = np.zeros((0, 0)) if w is None else self._unfolded(w)
        self.weighted = values if w is None else values * self.weights
        self.squares = float(np.vdot(self.weighted, values))

    def _unfolded(self, grid: Floats) -> Floats:
        longest_first = grid.transpose(np.roll(self.order, 1))
        return np.ascontiguousarray(longest_first, float).reshape(len(longest_first), -1)

    def packed(self, matrices: Sequence[Floats]) -> Floats:
        return np.ascontiguousarray(np.concatenate([matrices[key] for key in self.order]).T, float)

    def unpacked(self, factors: Floats) -> list[Floats]:
        parts = np.split(factors.T, self.bounds[1:-1])
        return [parts[place] for place in np.argsort(self.order)]

    def sweep(
        self,
        factors: Floats,
        plain: Floats,
        state: Floats,
        penalty: float,
        count: int = 1,
        tolerance: float = 0.0,
    ) -> int:
        """See `kernels.dense_cp.sweeps`."""
        from latentdb.kernels.dense_cp import sweeps

        data = self.weighted, self.weights, self.columns, self.bounds
        return sweeps(*data, factors, plain, state, self.squares, float(penalty), count, tolerance)

    def cost(self, rank: int) -> float:
        """About how many arithmetic operations take as long as one sweep."""
        width = rank + (0 if self.w is None else rank * (rank + 1) // 2)
        return 4e5 + width * (8 * self.x.size + 600 * self.columns.shape[1])

    def minimum(
        self, start: Sequence[Floats], penalty: float, count: int, tolerance: float, budget: Budget
    ) -> tuple[float, list[Floats], int]:
        """The loss, the factors and the number of sweeps."""
        factors, state = self.packed(start), np.array([math.inf, 0, 0])
        plain, taken = factors.copy(), 0
        batch = 10 * math.ceil(BATCH_COST / 10 / self.cost(len(factors)))  # It checks every fifth.
        while True:
            asked = 1 if budget.spent() else min(batch, count - taken)
            done = self.sweep(factors, plain, state, penalty, asked, tolerance)
            taken += done
            if done < asked or taken == count or budget.spent():
                return float(state[0]), self.unpacked(factors), taken

    def filled(self, matrices: Sequence[Floats]) -> "DenseCP":
        """Without weights, and with these factors' values in the blanks."""
        keys = range(len(matrices))
        terms: Any = (part for key in keys for part in (matrices[key], [key, len(keys)]))
        return DenseCP(np.where(self.w == 0, np.einsum(*terms, keys, optimize=True), self.x), None)

    @cached_property
    def _leading(self) -> list[Floats]:
        """Each key's left singular vectors, from the largest."""
        found = []
        for key, size in enumerate(self.x.shape):
            flat = np.moveaxis(self.x, key, 0).reshape(size, -1).astype(float)
            if size <= flat.shape[1]:
                found.append(np.linalg.eigh(flat @ flat.T)[1][:, ::-1])
            else:
                found.append(np.linalg.qr(flat @ np.linalg.eigh(flat.T @ flat)[1][:, ::-1])[0])
        return found

    def compressed(self, size: int) -> tuple["DenseCP", list[Floats]]:
        """The tensor in each key's leading singular vectors, and those. It takes no weights."""
        core, bases = self.x.astype(float), [own[:, :size] for own in self._leading]
        for basis in bases:
            core = np.tensordot(core, basis, (0, 0))
        return DenseCP(core, None), bases


def dense_problem(objective: Objective) -> DenseCP | None:
    """The objective, which has a squared loss, if it is that of plain CP on a small grid."""
    if objective not in _problems:
        (first, *others), rates = objective.passes, set(objective.penalties.values())
        scorer, keys = first.scorer, len(first.table.keys)
        plain = type(scorer) is CPScorer and len(objective.spans) == keys > 2 and not scorer.affine
        alone = not (others or first.data_term.everywhere or objective.device.torch)
        small = first.table.size <= MOST_CELLS and scorer.width <= MOST_RANK and len(rates) == 1
        if plain and alone and small and isinstance(first, DenseTiles):
            _problems[objective] = DenseCP(*first.grids) if objective.importances == [1] else None
        else:
            _problems[objective] = None
    return _problems[objective]


_problems: WeakKeyDictionary[Objective, DenseCP | None] = WeakKeyDictionary()


def sweep(problem: DenseCP, objective: Objective, state: State) -> None:
    """One step of `als`, with each label's own system solved exactly."""
    blocks = [list(objective.layout.views(own).values()) for own in (state.vector, state.plain)]
    factors, plain = map(problem.packed, blocks)
    progress = np.array([state.loss, state.momentum, state.rose], float)
    problem.sweep(factors, plain, progress, next(iter(objective.penalties.values())))
    state.loss, state.momentum, state.rose = (
        float(progress[0]),
        float(progress[1]),
        bool(progress[2]),
    )
    for own, packed in zip(blocks, (factors, plain), strict=True):
        for block, matrix in zip(own, problem.unpacked(packed), strict=True):
            block[...] = matrix
