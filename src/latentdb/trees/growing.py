"""Gradient boosting.

A fit grows tens of thousands of small trees on several threads. scikit-learn runs Python for each
node, and the wheels of LightGBM and XGBoost need the system's OpenMP.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from latentdb.tables import Floats
from latentdb.trees.forest import LEAF, Forest

Loss = Literal["squared_error", "poisson", "gamma", "log_loss"]
Examples = tuple[Floats, Any]
"""Features of shape (rows, features), with NaN for blanks, and the rows' targets."""


@dataclass(frozen=True)
class Growth:
    rounds: int = 300
    rate: float = 0.1
    leaves: int = 31
    least_rows: int = 20
    """In a leaf."""
    feature_share: float = 1.0
    """Of the features, that each split chooses among."""
    patience: int = 10
    """Rounds without a gain on the held-out rows, before growth stops."""


BINS, ROWS_A_BIN, SAMPLE = 255, 16, 20_000
"""The most bins of a feature's numbers, the fewest rows for each, and the rows that set them."""
LONGEST_STEP = 5.0
"""Of a logarithm or a logit, where Newton's step can overshoot."""


def _edges(values: Floats, count: int) -> Floats:
    """The upper ends of a feature's bins, halfway between values."""
    ordered = np.sort(values[~np.isnan(values)]).astype(np.float64)
    steps = np.flatnonzero(np.diff(ordered))
    if len(steps) >= count:
        wanted = np.arange(1, count) * len(ordered) // count
        steps = steps[np.unique(steps.searchsorted(wanted).clip(max=len(steps) - 1))]
    halves = (ordered[steps] + ordered[steps + 1]) / 2
    return np.append(halves, np.finfo(np.float32).max).astype(np.float32)


def _binned(x: Floats) -> tuple[tuple[Any, ...], Floats]:
    """The rows as the kernel reads them, and each bin's upper end.

    A feature's last bin is for blanks. A row lists its bins, and one that all rows share, but none
    that is its feature's commonest: a class's indicator then costs next to nothing.
    """
    from latentdb.kernels.trees import bins_of, entries_of

    count = int(np.clip(len(x) // ROWS_A_BIN, 32, BINS))
    x = np.ascontiguousarray(x, np.float32)
    edges = [np.append(_edges(own, count), np.nan) for own in x[:: 1 + len(x) // SAMPLE].T]
    offsets, ends = np.cumsum([0, *map(len, edges)]), np.concatenate([[], *edges])
    bins = bins_of(x, offsets, ends)
    commonest = offsets[:-1] + np.array([np.bincount(own).argmax() for own in bins], np.int64)
    return (bins, offsets, commonest, *entries_of(bins, offsets, commonest)), ends


def _start(loss: Loss, y: Any) -> tuple[Floats, Callable[[Any], Floats]]:
    """The outputs before any tree, and what turns targets to shape (outputs, rows)."""
    if loss != "log_loss":
        mean = np.full(1, np.mean(y, dtype=np.float64))
        return mean if loss == "squared_error" else np.log(mean), lambda own: own[None]
    logs = np.log(np.bincount(y, minlength=2).clip(0.5))
    first = int(len(logs) == 2)
    return logs[first:] - logs[0], lambda own: own == np.arange(first, len(logs))[:, None]


def _slopes(loss: Loss, z: Floats, y: Floats) -> tuple[Floats, Any]:
    """The loss's gradient and curvature in the outputs `z`."""
    if loss == "squared_error":
        return z - y, 1.0
    if loss == "gamma":
        ratio = y * np.exp(-z)
        return 1 - ratio, ratio
    mean = np.exp(z.clip(max=80))
    if loss == "poisson":
        return mean - y, mean
    mean /= mean.sum(axis=0) + (len(z) == 1)
    return mean - y, mean * (1 - mean)


def _mean_loss(loss: Loss, z: Floats, y: Floats) -> float:
    if loss == "squared_error":
        return float(np.mean((z - y) ** 2) / 2)
    if loss == "gamma":
        return float(np.mean(z + y * np.exp(-z)))
    total = np.exp(z.clip(max=80)).sum(axis=0)
    total = total if loss == "poisson" else np.log(total + (len(z) == 1))
    return float(np.mean(total - (y * z).sum(axis=0)))


def grow(
    training: Examples,
    held_out: Examples,
    loss: Loss,
    growth: Growth,
    seed: int = 0,
    stop: Callable[[], Any] = bool,
) -> tuple[Forest, Floats]:
    """The trees, and the held-out loss after each number of rounds from 0. It uses one thread.

    Under `log_loss` the targets are 0, 1, 2 ..., all of which occur in training, and the outputs
    are their logits; two classes have one, the log-odds. Under `poisson` and `gamma` it is the log
    of the mean.
    """
    start, shaped = _start(loss, training[1])
    y, truth = (shaped(np.asarray(own[1])).astype(np.float64) for own in (training, held_out))
    slopes, judge = (lambda z: _slopes(loss, z, y)), (lambda z: _mean_loss(loss, z, truth))
    longest = np.inf if loss == "squared_error" else LONGEST_STEP
    return boost((training[0], slopes), (held_out[0], judge), start, longest, growth, seed, stop)


def boost(
    training: tuple[Floats, Callable[[Floats], tuple[Floats, Any]]],
    held_out: tuple[Floats, Callable[[Floats], float]],
    start: Floats,
    longest: float,
    growth: Growth,
    seed: int,
    stop: Callable[[], Any],
) -> tuple[Forest, Floats]:
    """`grow` for any loss. With each set of rows comes a function of its outputs, of shape
    (outputs, rows): for the first the gradient and curvature, and for the second the loss."""
    from latentdb.kernels.trees import add_leaves, grow_tree

    (binned, edges), rng = _binned(training[0]), np.random.default_rng(seed)
    x, root = np.ascontiguousarray(held_out[0], np.float32), np.zeros(1, np.int32)
    scores, judged = (np.repeat(start[:, None], len(own), axis=1) for own in (training[0], x))
    slopes = np.empty((len(start), 2, scores.shape[1]))
    trees, losses = [], [held_out[1](judged)]
    for _ in range(growth.rounds):
        slopes[:, 0], slopes[:, 1] = training[1](scores)
        for own, score, sums in zip(slopes, scores, judged, strict=True):
            allowed = rng.random((2 * growth.leaves - 1, x.shape[1])) < growth.feature_share
            settings = growth.least_rows, float(growth.rate), longest
            nodes, numbers = grow_tree(binned, own, allowed, *settings, score)
            splits = nodes[:, 0] != LEAF
            numbers[splits] = edges[numbers[splits].astype(int)]
            nodes[~splits, 1:] = 0
            trees.append((nodes, numbers.astype(np.float32)))
            add_leaves(x, root, *trees[-1], sums.reshape(-1, 1))
        losses.append(held_out[1](judged))
        earlier, recent = losses[: -growth.patience], losses[-growth.patience :]
        if stop() or (earlier and min(recent) > earlier[-1] - 1e-5):
            break
    sizes = np.array([len(nodes) for nodes, _ in trees], np.int32)
    roots = (sizes.cumsum() - sizes).astype(np.int32)
    nodes, numbers = map(np.concatenate, zip(*trees, strict=True))
    nodes[:, 1:] += np.repeat(roots, sizes)[:, None]
    return Forest(start, roots, nodes, numbers), np.array(losses)
