"""Cross-validation of a rating model, the same for both sides."""

import statistics
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact import Floats
from timing import once

Rows = NDArray[np.int64]
FOLDS = 5
GRID = [
    {"rank": rank, "penalty": penalty, "bias_penalty": bias_penalty}
    for rank, penalty, bias_penalty in product((2, 8, 32), (15.0, 30.0, 60.0), (1.0, 2.0, 4.0))
]


def splits(count: int) -> list[tuple[Rows, Rows]]:
    """The training rows and test rows of each fold."""
    fold = np.random.default_rng(0).permutation(count) % FOLDS
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(FOLDS)]


def cross_validate(
    values: Floats, fit: Callable[..., Callable[[Rows], Floats]], grid: list[dict] = GRID
) -> dict[str, Any]:
    """Mean test RMSE and total fitting time of `fit(rows, **settings) -> predict(rows)`.

    The settings are chosen, untimed, inside the first fold's training rows.
    """

    def trial(train: Rows, test: Rows, settings: dict[str, Any]) -> tuple[float, float]:
        seconds, predict = once(lambda: fit(train, **settings))
        return float(np.sqrt(np.mean((predict(test) - values[test]) ** 2))), seconds

    folds = splits(len(values))
    known = folds[0][0]
    inner = [known[rows] for rows in splits(len(known))[0]]
    best = min(grid, key=lambda settings: trial(*inner, settings)[0])
    errors, times = zip(*(trial(*fold, best) for fold in folds), strict=True)
    return {"rmse": statistics.mean(errors), "seconds": sum(times), "settings": best}
