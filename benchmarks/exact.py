"""The problems that both sides solve, and the one float64 measure of their answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
XI = 1e-7
BLOCK_CELLS = 1 << 17


@dataclass(frozen=True)
class Problem:
    """Distinct cells (keys, n), their values, and whether the other cells are zero or unknown."""

    cells: NDArray[np.int64]
    values: Floats
    shape: tuple[int, ...]
    complete: bool

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: str) -> "Problem":
        saved = np.load(path)
        shape = tuple(saved["shape"].tolist())
        return cls(saved["cells"], saved["values"], shape, bool(saved["complete"]))

    def dense(self, values: Floats | float | None = None) -> Floats:
        array = np.zeros(self.shape)
        array[tuple(self.cells)] = self.values if values is None else values
        return array


def cp_loss(problem: Problem, likelihood: str, weights: Floats, factors: Sequence[Floats]) -> float:
    """The loss of a CP model over every known cell, without a penalty."""
    factors = [np.asarray(factor, np.float64) for factor in factors]
    factors[0] = factors[0] * weights
    x = problem.values
    m = math.prod(f[i] for f, i in zip(factors, problem.cells, strict=True)).sum(axis=1)
    match likelihood, problem.complete:
        case "gaussian", False:
            return float((x - m) @ (x - m))
        case "gaussian", True:
            return float(math.prod(f.T @ f for f in factors).sum() - 2 * x @ m + x @ x)
        case "poisson", True:
            return float(math.prod(f.sum(axis=0) for f in factors).sum() - x @ np.log(m + XI))
        case "bernoulli-odds", True:
            return float(sum_over_cells(np.log1p, factors) - x @ np.log(m + XI))
        case "bernoulli-logit", True:
            return float(sum_over_cells(softplus, factors) - x @ m)
    raise ValueError(f"No exact loss is written for {likelihood} on this problem.")


def softplus(m: Floats) -> Floats:
    return np.maximum(m, 0) + np.log1p(np.exp(-np.abs(m)))


def sum_over_cells(function, factors: Sequence[Floats]) -> float:
    *others, widest = sorted(factors, key=len)
    grid = [len(factor) for factor in others]
    contexts, step = math.prod(grid), max(1, BLOCK_CELLS // len(widest))
    total = 0.0
    for start in range(0, contexts, step):
        index = np.unravel_index(np.arange(start, min(start + step, contexts)), grid)
        rows = math.prod(f[i] for f, i in zip(others, index, strict=True))
        total += function(rows @ widest.T).sum()
    return total


def rescal_loss(problem: Problem, entities: Floats, cores: Sequence[Floats]) -> float:
    """Σ_k ‖X_k − A W_k Aᵀ‖², for cells in the order subject, relation, object."""
    a = np.asarray(entities, np.float64)
    gram = a.T @ a
    subjects, relations, objects = problem.cells
    total = problem.values @ problem.values
    for k, core in enumerate(np.asarray(cores, np.float64)):
        rows = relations == k
        m = np.einsum("nr,nr->n", a[subjects[rows]] @ core, a[objects[rows]])
        total += np.vdot(gram @ core, core @ gram) - 2 * problem.values[rows] @ m
    return float(total)
