"""Latent factors of the rows before some time, in which recent rows weigh more.

They are fitted at checkpoints, and a case reads the latest before its cutoff, so none knows the
case's own outcome. That takes a moment, so they are not saved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.features.vectors import leading_subspace
from latentdb.forecasting.history import History
from latentdb.tables import Floats, Ints

CHECKPOINTS = 8
"""In the history of a fit."""
WINDOW = 48
"""How many of a group's latest rows make its taste."""


@dataclass(frozen=True)
class Checkpoints:
    end: float
    """One lies here, just after the rows of the fit."""
    spacing: float

    @classmethod
    def over(cls, times: Floats) -> "Checkpoints":
        first, last = float(np.nanmin(times)), float(np.nanmax(times))
        return cls(float(np.nextafter(last, np.inf)), (last - first) / CHECKPOINTS)

    def split(self, times: Floats, cutoffs: Floats) -> Iterator[tuple[int, Ints]]:
        """How many of the rising times lie before a checkpoint, and the cases that read it."""
        own = self.end + self.spacing * np.floor((cutoffs - self.end) / self.spacing)
        known = times.searchsorted(np.minimum(own, cutoffs))
        for count in np.unique(known[known > 0]).tolist():
            yield count, np.flatnonzero(known == count)


def label_vectors(contexts: Ints, labels: Ints, values: Floats, size: int, rank: int) -> Floats:
    """A unit vector for each label. Those that had like values in the same contexts are close.

    They are rows of the leading singular vectors, with busy labels and contexts damped.
    """
    from scipy.sparse import csr_array

    (used, columns), rows = np.unique(labels, return_inverse=True), np.unique_inverse(contexts)[1]
    matrix: Any = csr_array((values, (rows, columns)))
    matrix.data = np.sign(matrix.data) * np.log1p(np.abs(matrix.data))
    across, down = ((abs(matrix).sum(axis) + 1) ** -0.5 for axis in (1, 0))
    matrix = (matrix * across[:, None] * down).astype(np.float32).tocsr()
    basis = matrix.T @ (matrix @ leading_subspace(matrix, min(rank, len(used)), steps=3))
    found = np.zeros((size, basis.shape[1]), np.float32)
    found[used] = basis / (np.linalg.norm(basis, axis=1, keepdims=True) + 1e-20)
    return found


def affinities(
    history: History,
    places: Ints,
    rows: tuple[Ints, Floats],
    life: float,
    vectors: Floats,
    asked: Floats,
) -> Floats:
    """How well each asked vector suits the taste of the group at a place, or NaN.

    `rows` are each row's label and value. A taste is the faded mean of value × the label's vector.
    """
    from scipy.sparse import csr_array

    places, inverse = np.unique(places, return_inverse=True)
    owner, window = history.windows(places, WINDOW)
    labels, values = (own[history.rows[window]] for own in rows)
    weights = np.exp2((history.times[window] - history.times[places[owner]]) / life)
    weights = (weights * values / np.bincount(owner, weights)[owner]).astype(np.float32)
    starts = owner.searchsorted(np.arange(len(places) + 1))
    tastes = csr_array((weights, labels, starts), (len(places), len(vectors))) @ vectors
    found = np.einsum("ij,ij->i", tastes[inverse], asked)
    return np.where(found != 0, found, np.nan)


def effects_of(
    groups: Sequence[Ints], values: Floats, weights: Floats, sizes: Sequence[int]
) -> tuple[float, list[Floats], list[float]]:
    """values ≈ a mean + an effect for each group that a row is in, and each kind's shrinkage.

    The effects are normal, with a spread that EM estimates. Group -1 is none, and has no effect.
    """
    mean, shrinkages = float(np.average(values, weights=weights)), [3.0] * len(groups)
    effects, left = list[Floats](np.zeros(size + 1) for size in sizes), values - mean
    for _ in range(8):
        for at, own in enumerate(groups):
            left = left + effects[at][own]
            sums, counts = (
                np.roll(np.bincount(own + 1, one, sizes[at] + 1), -1)
                for one in (weights * left, weights)
            )
            sums[-1] = counts[-1] = 0
            effects[at] = sums / (counts + shrinkages[at])
            left = left - effects[at][own]
            doubts = 1 / (counts + shrinkages[at])
            noise = np.average(left**2, weights=weights) / (1 - doubts @ counts / weights.sum())
            spreads = (effects[at] ** 2 / (noise + 1e-300) + doubts)[counts > 0]
            shrinkages[at] = float(1 / spreads.mean()) if len(spreads) else 1.0
    return mean, effects, shrinkages


def parts_of(counts: Floats, rank: int) -> Floats:
    """The nearest sum of so many non-negative products, under the Poisson loss."""
    rng, counts = np.random.default_rng(rank), counts.astype(np.float32) + 1e-3
    rows, columns = (rng.random((size, rank), np.float32) + 0.1 for size in counts.shape)
    for _ in range(100 if rank > 1 else 1):
        rows *= counts / (rows @ columns.T) @ columns / columns.sum(axis=0)
        columns *= (counts / (rows @ columns.T)).T @ rows / rows.sum(axis=0)
    return rows @ columns.T
