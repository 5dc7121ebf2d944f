"""Latent factors of a table that pairs things up, such as customers and products."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.features.view import View, take
from latentdb.tables import Floats, Ints

RANK, SPARE, STEPS = 8, 4, 5
"""The factors that are features; and the further ones, and the steps, of the subspace iteration."""
MOST_RANK, SWEEPS = 32, 12
"""Of a factorization of values."""
FADED = 1e-3
"""A component is dropped once it explains less than this share of what the noise does."""
BIASES = 2
"""The first components are each side's biases, with ones on the other side."""


def leading_subspace(matrix: Any, size: int, steps: int) -> Floats:
    """An orthonormal basis that is near the leading right singular vectors, by power steps."""
    basis = np.random.default_rng(0).normal(size=(matrix.shape[1], size)).astype("f4")
    for _ in range(steps):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    return basis


def _spectrum(pairs: Ints, values: Floats | float, rank: int) -> Floats:
    """The leading singular vectors over the second labels, of shape (rank, labels).

    Values are divided by the roots of both totals, so that the factors tell of kinds and not of
    popularity. The mean total is added to each, or every isolated pair would be a factor.
    """
    rows, columns = ((own + own[own > 0].mean()) ** -0.5 for own in map(np.bincount, pairs))
    scaled = np.float32(values * rows[pairs[0]] * columns[pairs[1]])
    matrix = sparse.csr_array((scaled, tuple(pairs)))
    basis = leading_subspace(matrix, rank + SPARE, STEPS)
    narrow = matrix @ basis
    return (np.linalg.eigh(narrow.T @ narrow)[1].T[::-1] @ basis.T * columns)[:rank]


@dataclass(frozen=True, eq=False)
class Factorization:
    """value ≈ mean + Σ_r first[r, i]·second[r, j]. The last label stands for any unknown one."""

    mean: float
    sides: tuple[Floats, Floats]

    @classmethod
    def of(cls, pairs: Ints, values: Floats, rank: int = MOST_RANK) -> "Factorization":
        """Each component learns its own penalty, so the rank is only a bound."""
        from latentdb.kernels.low_rank import refit_side

        mean, unit = float(values.mean()), float(values.std()) or 1.0
        left, noise, labels = (values.astype(float) - mean) / unit, 1.0, pairs.astype(np.uint32)
        sizes = pairs.max(axis=1) + 2

        def component(first: float, second: Floats | float) -> list[Floats]:
            sides = [np.tile([0.0, 0.0, 1.0], (size, 1)) for size in sizes]
            sides[0][:, 0], sides[1][:, 0] = first, second
            return sides

        def refitted(sides: list[Floats], free: tuple[int, ...]) -> float:
            given = ((labels[at], labels[1 - at], sides[at], sides[1 - at]) for at in free)
            return float([refit_side(*own, left, noise) for own in given][-1])

        def strength(sides: list[Floats]) -> float:
            return float(shares[0] @ sides[0][:, 0] ** 2 * (shares[1] @ sides[1][:, 0] ** 2))

        shares = [np.append(np.bincount(own), 0) / len(left) for own in pairs]
        biases, others = [component(0, 1), component(1, 0)], list[list[Floats]]()
        for sweep in range(-3, SWEEPS):
            if not sweep and rank:
                most = min(rank, 2 + len(left) // sum(map(np.count_nonzero, shares)))
                starts = np.pad(_spectrum(pairs, left, most), ((0, 0), (0, 1)))
                others = [component(0, own / np.sqrt(shares[1] @ own**2 + 1e-30)) for own in starts]
            doubt = sum(refitted(own, (at,)) for at, own in enumerate(biases))
            doubt += sum(refitted(own, (0, 1)) for own in others)
            noise = max((left @ left + doubt) / len(left), 1e-6)
            others = [own for own in others if strength(own) > FADED * noise]
        kept = [*biases, *sorted(others, key=strength, reverse=True)]
        first, second = (np.array([own[at][:, 0] for own in kept], np.float32) for at in (0, 1))
        return cls(mean, (unit * first, second))

    @property
    def rank(self) -> int:
        return len(self.sides[0]) - BIASES

    def vectors(self, side: int, labels: Ints) -> Floats:
        own = self.sides[side]
        return own[:, np.minimum(labels, own.shape[1] - 1)]

    def __call__(self, pairs: Ints) -> Floats:
        return self.mean + np.einsum("ri,ri->i", *map(self.vectors, (0, 1), pairs))

    def probed(self, side: int, labels: Ints, probes: Floats) -> Floats:
        """The labels' products with fixed blends of the other side's labels. Unlike their vectors,
        these are about the same in every fit, however it has turned its components."""
        blends = self.vectors(1 - side, np.arange(len(probes)))[BIASES:] @ probes
        return self.vectors(side, labels)[BIASES:].T @ blends


@dataclass(frozen=True, eq=False)
class Factor:
    """One entry of the vector of a row's class. Its mean over a parent's children is an entry of
    that parent's vector, and so a new parent has one too."""

    table: str
    column: str
    number: int
    loadings: Floats
    """For each label that the fit knew."""
    value: str = ""
    """A column of numbers, such as ratings. The loading is then times the row's excess in it."""
    usual: Floats | None = None
    """The value that each label has, over which the excess is taken."""

    def reads(self, view: View) -> set[tuple[str, str]]:
        return {(self.table, name) for name in (self.column, self.value or self.column)}

    def of(self, view: View, rows: Ints) -> Floats:
        codes = take(view.records[self.table].codes[self.column], rows, -1)
        codes = np.where(codes < len(self.loadings), codes, -1)
        if self.usual is None:
            return take(self.loadings, codes)
        excess = take(view.numbers(self.table, self.value), rows) - take(self.usual, codes)
        return take(self.loadings, codes) * excess


def factors(view: View, table: str, reference: int, column: str, value: str = "") -> list[Factor]:
    """The factors of which parents go with which classes, or of the `value` that pairs have."""
    pairs = np.stack([view.parents(table, reference), view.records[table].codes[column]])
    values = view.numbers(table, value) if value else np.ones(pairs.shape[1])
    known = (pairs >= 0).all(axis=0) & ~np.isnan(values)
    pairs, values = pairs[:, known], values[known]
    if min(np.count_nonzero(np.bincount(own) > 1) for own in pairs) <= 2 * (RANK + SPARE):
        return []
    if value:
        found = Factorization.of(pairs, values, RANK)
        _, biases, *vectors = found.sides[1]
        usual = found.mean + found.sides[0][1, 0] * biases
    else:  # The first says only how common a class is.
        vectors, usual = list(_spectrum(pairs, 1.0, 1 + RANK)[1:].astype(np.float32)), None
    return [Factor(table, column, n, own, value, usual) for n, own in enumerate(vectors, 1)]
