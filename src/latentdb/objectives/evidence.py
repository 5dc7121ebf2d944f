"""One table's share of F, before a pass is chosen, and the terms over its listed cells."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, Device, Formula, threads, trace
from latentdb.likelihoods import Likelihood, Prior
from latentdb.models import Batch, Scorer
from latentdb.models.base import Route
from latentdb.tables import Cells, Floats, Ints, Table, distinct

Term = Callable[[Parameters], Node]
"""A scalar summand of F. Threads and workers share the terms out among themselves."""

LEAST_WEIGHT = 1e-6
"""A prior that adds counts but no exposure is a huge value with a tiny weight."""


@dataclass(frozen=True, eq=False)
class Listed:
    """The term Σ w·f(x, m) + constant, or without a formula Σ w·m. It holds only its own cells."""

    formula: Formula | None
    scores: Route
    batch: Batch
    x: Array
    w: Array
    constant: float = 0.0

    def __call__(self, p: Parameters) -> Node:
        m, formula = self.scores(p, self.batch), self.formula
        total = ops.inner(m, self.w) if formula is None else ops.loss(formula, m, self.x, self.w)
        return total + self.constant if self.constant else total


class Evidence:
    """F = Σ_observations w·f(x, m) + zero_weight·Σ_unlisted f(0, m) + Σ_all prior(m)."""

    def __init__(
        self, scorer: Scorer, likelihood: Likelihood, device: Device, prior: Prior | None = None
    ) -> None:
        self.scorer, self.likelihood, self.device = scorer, likelihood, device
        self.table: Table = scorer.table
        self.x, self.w, zero_weight = likelihood.observations(self.table)
        self.cells, self.blanks = self.table.cells, self.table.blanks
        columns = [self.table.column(name) for name in scorer.features]
        self.features = np.stack(columns, axis=1) if columns else None
        self.loss = trace(likelihood.loss)
        self.at_zero = trace(lambda _, m: likelihood.loss(0.0, m))
        self.ceiling = trace(lambda _, m: likelihood.ceiling(m))
        self.excess = trace(lambda x, m: likelihood.loss(x, m) - likelihood.loss(0.0, m))
        self.everywhere: tuple[float, float] | None = None
        """The weight and value of a prior's virtual observation of every cell."""
        if prior is not None:
            self._add(prior)
        # A table that lists every cell once may as well have unlisted zeros: it has none.
        full = len(self) == self.table.size and self.w is None and self.features is None
        complete = self.table.unlisted == "zero" or (full and self.first.all())
        self.zero_weight = zero_weight if complete else 0.0

    def _add(self, prior: Prior) -> None:
        weight, total = prior.virtual(self.table)
        weight = np.maximum(weight, LEAST_WEIGHT)
        if not prior.columns:
            self.everywhere = float(weight), float(total / weight)
            return
        self.w = np.concatenate([self.weights, weight])
        self.x, self.cells = np.concatenate([self.x, total / weight]), np.tile(self.cells, 2)
        self.features = None if self.features is None else np.tile(self.features, (2, 1))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self), np.float32) if self.w is None else self.w

    @cached_property
    def first(self) -> Array:
        """Whether each observation is the one that stands for its cell."""
        rising = np.zeros(max(len(self) - 1, 0), bool)
        for column in self.cells[::-1]:
            rising = (column[1:] > column[:-1]) | (rising & (column[1:] == column[:-1]))
        if rising.all():
            return np.ones(len(self), bool)
        merged, places = distinct(self.cells, self.table.shape)
        chosen = np.empty(merged.shape[1], np.intp)
        chosen[places] = np.arange(len(self))
        return np.bincount(chosen, minlength=len(self)) > 0

    @cached_property
    def corrections(self) -> tuple[Cells, Floats]:
        """The cells where f(0, m) has another weight than `zero_weight`, and the difference."""
        difference = self.weights - np.float32(self.zero_weight) * self.first
        rows = np.flatnonzero(difference)
        cells = np.concatenate([self.cells[:, rows], self.blanks], axis=1)
        return cells, np.append(difference[rows], np.full(self.blanks.shape[1], -self.zero_weight))

    @cached_property
    def uniform(self) -> bool:
        """Whether nearly all cells weigh `zero_weight`, and none more."""
        if not self.zero_weight or self.table.types or self.everywhere:
            return False
        return not (self.corrections[1] > 0).any() and self.gaps < 0.2 * self.table.size

    @property
    def gaps(self) -> int:
        """How many cells weigh other than `zero_weight`."""
        return len(self.corrections[1])

    @cached_property
    def squares(self) -> float:
        """Σ w·x²"""
        return float(np.sum(self.weights * np.square(self.x), dtype=float))

    @cached_property
    def coverage(self) -> list[Floats]:
        """For each key, the mean weight of each label's cells, with none for those ruled out."""
        whole, shares = float(math.prod(self.table.shape)), list[Floats]()
        for key, size in enumerate(self.table.shape):
            weight = np.bincount(self.cells[key], self.weights - self.zero_weight, size) + 1e-3
            for box in self.table.boxes if self.zero_weight else ():
                weight[box.labels[key]] += self.zero_weight * box.contexts(key).size
            shares.append(weight * size / whole + (self.everywhere or [0])[0])
        return shares

    @cached_property
    def magnitude(self) -> float:
        """The size of a score that fits a typical listed value."""
        if self.likelihood.logarithmic or self.table.kind in ("facts", "classes"):
            return 1.0
        return float(np.sqrt(np.average(np.square(self.x), weights=self.w))) or 1.0

    @property
    def cell_cost(self) -> float:
        """About how many arithmetic operations take as long as the gradient of one listed cell."""
        vectors = -(-self.scorer.width // 16) * len(self.table.keys)
        return 100 + 80 * vectors + 4 * self.scorer.cell_floats

    def batch(self, cells: Cells, features: Floats | None = None) -> Batch:
        return Batch(self.device.ints(cells), self.table.shape, self.device.floats(features))

    def shards(self, cells: Cells, cost: float, floats: float) -> Iterator[Ints | slice]:
        """Groups of cells, for the threads to share. A relation's cells stay together."""
        count, relation = cells.shape[1], self.table.relation
        parts = threads.split(count, count * cost, max(1, self.device.shard_floats // floats))
        if not relation:
            yield from parts
            return
        narrow = cells[relation].astype(np.min_scalar_type(self.table.relations))
        order = np.argsort(narrow, kind="stable")
        yield from (order[part] for part in parts)

    def terms_at(
        self,
        formula: Formula | None,
        cells: Cells,
        x: Floats | None = None,
        w: Floats | None = None,
        features: Floats | None = None,
    ) -> list[Term]:
        """Σ w·f(x, m) over the given cells; without a formula, Σ w·m."""

        def term(rows: Ints | slice, scores: Route) -> Listed:
            batch = self.batch(cells[:, rows], None if features is None else features[rows])
            values, weights = (None if a is None else self.device.floats(a[rows]) for a in (x, w))
            return Listed(formula, scores, batch, values, weights)

        terms, floats = list[Term](), 16 + self.scorer.cell_floats
        for group, scores in self.scorer.routes(cells):
            shards = self.shards(
                cells if group is None else cells[:, group], self.cell_cost, floats
            )
            terms += [term(rows if group is None else group[rows], scores) for rows in shards]
        return terms

    def listed_terms(self, formula: Formula) -> list[Term]:
        return self.terms_at(formula, self.cells, self.x, self.w, self.features)

    def excess_terms(self) -> list[Term]:
        """What the listed cells add to zero_weight·Σ_all f(0, m)."""
        cells, difference = self.corrections
        corrections = self.terms_at(self.at_zero, cells, w=difference)
        if self.likelihood.zero_power != 2:
            return self.listed_terms(self.excess) + corrections
        # x² − 2·x·m is linear, so its gradient needs no scores.
        first, *rest = self.terms_at(None, self.cells, w=-2 * self.weights * self.x)
        return [replace(cast(Listed, first), constant=self.squares), *rest, *corrections]

    def rising_corrections(self) -> list[Term]:
        """The corrections that add to the positive part of the gradient."""
        cells, difference = self.corrections
        return self.terms_at(self.ceiling, cells[:, difference > 0], w=difference[difference > 0])
