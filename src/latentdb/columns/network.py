"""Linear models and small neural networks: the smooth counterparts of trees."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from latentdb.columns.encoding import CHUNK, Encoding
from latentdb.tables import Floats
from latentdb.trees import Examples, Loss

RIDGES = 1e-3, 1.0, 10.0, 100.0, 1000.0
CHECKPOINTS = 8
RATE, DECAY = 0.01, 0.05
"""AdamW's highest learning rate, and its weight decay."""


@dataclass(frozen=True, eq=False)
class Network:
    """inputs·direct + the layers' output, with ReLU between them. Without layers it is linear."""

    encoding: Encoding
    direct: Floats
    layers: tuple[Floats, ...] = ()
    """The last row of each is its bias."""

    @property
    def outputs(self) -> int:
        return self.direct.shape[1]

    def forward(self, z: Floats) -> list[Floats]:
        """What each layer is given, and then the output."""
        found = [z]
        for layer in self.layers[:-1]:
            found.append(np.maximum(found[-1] @ layer[:-1] + layer[-1], 0))
        out = z @ self.direct
        if self.layers:
            out += found[-1] @ self.layers[-1][:-1] + self.layers[-1][-1]
        return [*found, out]

    def __call__(self, x: Floats) -> Floats:
        return self.forward(self.encoding(x))[-1].astype(np.float64)

    def accepts(self, features: int) -> bool:
        """Whether its arrays fit together."""
        ends = [self.encoding.width, *(layer.shape[1] for layer in self.layers)]
        return (
            self.encoding.accepts(features)
            and len(self.direct) == ends[0]
            and all(len(layer) == end + 1 for layer, end in zip(self.layers, ends, strict=False))
            and (not self.layers or ends[-1] == self.outputs)
        )


def ridges(
    encoding: Encoding, x: Floats, examples: Examples, variance: Callable[[Floats], Any]
) -> Iterator[Network]:
    """Least squares under each of `RIDGES`, where noise has a `variance` that follows the mean.

    A row counts for less the more its blanks leave open, so that a relation which is exact in
    whole rows is found exactly.
    """
    z, y = examples
    weights, parts = np.ones(len(z)), [slice(at, at + CHUNK) for at in range(0, len(z), CHUNK)]
    penalized = np.diag(np.append(np.ones(z.shape[1] - 1), 1e-6))
    for last in (False, False, True):
        roots = np.sqrt(weights)[:, None]
        weighed = (np.column_stack([z[part], y[part]]) * roots[part] for part in parts)
        sums: Any = sum(own.T @ own for own in weighed)
        gram, moments = sums[:-1, :-1], sums[:-1, -1]
        if not last:
            slopes = np.linalg.solve(gram + 0.1 * penalized, moments)
            doubt = np.concatenate([encoding.doubt(x[part], slopes) for part in parts])
            means = np.concatenate([z[part] @ slopes for part in parts])
            noise = np.average((means - y) ** 2, weights=weights * (doubt <= np.median(doubt)))
            weights = 1 / (variance(means) + doubt / (noise + 1e-9))
            weights /= weights.mean()
    for ridge in RIDGES:
        slopes = np.linalg.solve(gram + ridge * penalized, moments)
        yield Network(encoding, slopes[:, None].astype(np.float32))


def softmax(logits: Floats) -> Floats:
    columns = np.ascontiguousarray(logits.T)  # NumPy is slow along short rows.
    weights = np.exp(columns - columns.max(axis=0))
    return (weights / weights.sum(axis=0)).T


def descend(
    encoding: Encoding,
    examples: Examples,
    loss: Loss,
    sizes: tuple[int, ...],
    steps: int,
    seed: int,
    stop: Callable[[], Any],
) -> Iterator[Network]:
    """The network at each of `CHECKPOINTS`. `sizes` are those of its layers and then its output.

    Each is a running average of the steps before it, which is steadier than the last of them.
    """
    rng, (z, y) = np.random.default_rng(seed), examples
    batch, ends = min(256, max(32, len(z) // 16)), [z.shape[1], *sizes] if sizes[1:] else []
    shapes = [(z.shape[1], sizes[-1]), *((a + 1, b) for a, b in pairwise(ends))]
    cuts = np.cumsum([rows * columns for rows, columns in shapes])

    def network(vector: Floats) -> Network:
        parts = (p.reshape(shape) for p, shape in zip(np.split(vector, cuts), shapes, strict=False))
        return Network(encoding, next(parts), tuple(parts))

    values, slopes, momentum, squares = np.zeros((4, cuts[-1]), np.float32)
    now, gradient = network(values), network(slopes)
    for layer in now.layers[:-1]:
        layer[:-1] = rng.normal(0, len(layer) ** -0.5, layer[:-1].shape)
    if loss == "log_loss":
        now.direct[-1] = np.log((np.bincount(y, minlength=sizes[-1]) + 0.5) / len(y) * sizes[-1])
    else:
        y = np.float32(y[:, None])
    average, order, each = values.copy(), np.arange(0), np.arange(batch)
    ones = np.ones(batch, np.float32)
    for step in range(1, steps + 1):
        if len(order) < batch:
            order = np.resize(rng.permutation(len(z)), max(len(z), batch))
        rows, order = order[:batch], order[batch:]
        *given, error = now.forward(z.take(rows, axis=0))
        if loss == "log_loss":
            error = softmax(error)
            error[each, y[rows]] -= 1
        else:
            error = (np.exp(error.clip(max=10)) if loss == "poisson" else error) - y[rows]
        np.matmul(given[0].T, error, out=gradient.direct)
        for at in reversed(range(len(now.layers))):
            np.matmul(given[at].T, error, out=gradient.layers[at][:-1])
            np.matmul(ones, error, out=gradient.layers[at][-1])
            if at:
                error = error.dot(now.layers[at][:-1].T)
                error *= given[at] > 0
        momentum += 0.1 * (slopes - momentum)
        squares += max(0.01, 1 / step) * (slopes * slopes - squares)
        rate = RATE * min(1, 2 * (1 - (step - 1) / steps))
        values -= rate * (momentum / (np.sqrt(squares) + 1e-6) + DECAY * values)
        average += min(1, 10 / step) * (values - average)
        if (late := step % 16 == 0 and stop()) or step * CHECKPOINTS % steps < CHECKPOINTS:
            yield network(average.copy())
        if late:
            return
