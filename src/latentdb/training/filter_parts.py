"""A graph filter's parts, in closed form: regressions on neighbours, and a low pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from latentdb.fitted.member import Recipe
from latentdb.fitted.scoring import over_ranges
from latentdb.kernels import kernels, threads
from latentdb.models.filters import EASE, Sparse, by_neighbour, compressed, sparse_dots
from latentdb.solvers import Budget
from latentdb.tables import Floats, Ints
from latentdb.training.init.spectral import orthonormal

PENALTIES = (8, 1)
"""Each regression is solved under both, as multiples of the mean number of facts in a line."""
BANDS = (0, 1 / 256, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
"""The singular vectors are cut at these shares of the rank, and each band has a weight."""
POWER_STEPS, SPARE_DIRECTIONS = 2, 16
PAIRS_A_FACT, MOST_PAIRS = 1000, 2e9
"""A context of n facts makes n² pairs of neighbours, and says little of each. The largest ones are
left out of the regressions until the pairs are within both bounds."""
GRAM_FLOATS = 1 << 24
"""The memory of one thread's regressions."""


@dataclass(frozen=True)
class Parts:
    """Each field has an item for the rows and one for the columns."""

    ones: Sequence[Sparse]
    found: Sequence[Ints]
    weights: Sequence[Floats]
    """Shape (penalties, lines, neighbours)."""
    factors: Sequence[Floats]

    @classmethod
    def of(cls, ones: Sequence[Sparse], recipe: Recipe, seed: int, budget: Budget) -> "Parts":
        model = cast(EASE, recipe.model)
        factors = _low_pass(ones, getattr(model, "rank", 0), seed, budget.share(0.5))
        found, weights = zip(
            *(
                _regressions(own, model.neighbours, recipe.penalty[0], budget.share(share))
                for own, share in zip(ones, (0.5, 1), strict=True)
            ),
            strict=True,
        )
        return cls(ones, found, weights, factors)

    @property
    def bands(self) -> list[slice]:
        edges = np.ceil(np.multiply(BANDS, self.factors[0].shape[1])).astype(int)
        return list(map(slice, edges[:-1], edges[1:]))

    def variants(self, side: int) -> Iterator[tuple[Floats, Floats]]:
        """Weights by which a line follows its neighbours, and by which they follow it. In every
        other variant, a line with many facts counts for less."""
        discounts = np.exp(-levels_of(self.ones[side]) / 2)
        for weights in self.weights[side]:
            yield weights, weights
            yield weights * discounts[self.found[side]], weights * discounts[:, None]

    def through(self, side: int, weights: Sparse, places: Ints) -> Floats:
        """At each place, the weighted facts of its line's neighbours."""
        return sparse_dots(self.ones[1 - side], weights, places[1 - side], places[side])

    def at(self, places: Ints) -> Floats:
        """Shape (groups, parts, places)."""

        def linked(side: int) -> Iterator[Floats]:
            for forward, backward in self.variants(side):
                found = self.found[side]
                yield self.through(side, by_neighbour(found, forward), places)
                yield self.through(side, by_neighbour(found, backward).T.tocsr(), places)

        def passed(band: slice) -> Floats:
            factors = [np.ascontiguousarray(factor[:, band]) for factor in self.factors]
            return kernels(factors[0]).sum_products(factors, list(places))

        sides = threads.each(lambda side: list(linked(side)), range(2))
        return np.array([*sides, threads.each(passed, self.bands)])


def degrees_of(ones: Sparse) -> Floats:
    return np.diff(ones.indptr).astype(np.float32)


def levels_of(ones: Sparse) -> Floats:
    """The logarithm of each line's number of facts, about that of the mean."""
    return np.log((degrees_of(ones) + 1) / np.float32(ones.nnz / ones.shape[0] + 1))


def _regressions(ones: Sparse, most: int, penalty: float, budget: Budget) -> tuple[Ints, Floats]:
    """Each row's neighbours, and its ridge regressions on them. If time runs out, the remaining
    rows' neighbours count as independent."""
    from latentdb.kernels import filtering

    count, sizes = ones.shape[0], np.bincount(ones.indices, minlength=ones.shape[1])
    order = np.argsort(sizes, kind="stable")
    pairs = np.cumsum(np.square(sizes[order], dtype=float))
    ones = ones[:, order[pairs <= min(PAIRS_A_FACT * ones.nnz, MOST_PAIRS)]]
    graph, degrees = (compressed(ones), compressed(ones.T.tocsr())), degrees_of(ones).clip(1)
    lines, width = np.arange(count, dtype=np.int32), max(min(most, count - 1), 1)
    found, shared = lines.repeat(width).reshape(count, -1), np.zeros((count, width), np.float32)
    threads.each(
        lambda at: filtering.nearest(*graph, lines[at], degrees**-0.5, found[at], shared[at]),
        threads.slices(count, 8 * threads.count()),
    )
    penalties = np.multiply(PENALTIES, penalty * degrees.mean(), dtype=np.float32)
    weights = shared / (degrees[found] + penalties[:, None, None])

    def solve(rows: Ints) -> None:
        if budget.spent():
            return
        grams = np.empty((len(rows), width, width), np.float32)
        filtering.local_grams(*graph, found[rows], np.argsort(found[rows].ravel()), grams)
        solved = np.zeros((len(rows), width), np.float32)
        for own, out in zip(penalties, weights, strict=True):
            filtering.regress(grams, shared[rows], own, solved)
            out[rows] = solved

    # Rows with the same busiest neighbour have many others in common, which are counted once.
    order = np.argsort(found[lines, degrees[found].argmax(axis=1)])
    parts = threads.split(count, 50.0 * found.size * width, GRAM_FLOATS // width**2)
    threads.each(solve, [order[part] for part in parts])
    return found, weights


def _low_pass(ones: Sequence[Sparse], rank: int, seed: int, budget: Budget) -> list[Floats]:
    """U and V, whose product keeps the leading singular vectors of X under degree normalization."""
    factors = [np.zeros((own.shape[0], rank), np.float32) for own in ones]
    if not rank:
        return factors
    roots = [np.sqrt(degrees_of(own).clip(1))[:, None] for own in ones]
    scaled = ones[0].multiply(1 / roots[0]).multiply(1 / roots[1].T)
    normalized = scaled.tocsr(), scaled.T.tocsr()

    def times(side: int, basis: Floats) -> Floats:
        matrix = normalized[side]
        step = -(-matrix.shape[0] // threads.count())
        return over_ranges(lambda rows: matrix[rows] @ basis, matrix.shape[0], step)

    short = int(np.argmin(ones[0].shape))
    size, rng = ones[short].shape[0], np.random.default_rng(seed)
    basis: Floats = rng.standard_normal((size, min(rank + SPARE_DIRECTIONS, size)), np.float32)
    for _ in range(POWER_STEPS):
        for _ in range(2):
            basis = times(short, times(1 - short, basis))
        basis = orthonormal(basis)[0]
        if budget.spent():
            break
    across = times(1 - short, basis)
    turn = np.linalg.eigh(across.T @ across)[1][:, ::-1][:, :rank].copy()
    for side, vectors in ((short, basis), (1 - short, across)):
        factors[side][:, : turn.shape[1]] = roots[side] * (vectors @ turn)
    return factors
