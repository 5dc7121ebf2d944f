"""One table's share of F, before a pass is chosen, and the terms over its listed cells."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, Device, Formula, threads, trace
from latentdb.likelihoods import Likelihood, Prior
from latentdb.models import Batch, Scorer
from latentdb.models.base import Route
from latentdb.tables import Cells, Floats, Ints, Table, distinct

Summand = Callable[[Parameters], Node]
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


@dataclass(frozen=True, eq=False)
class Elsewhere:
    """Stands for the terms over cells that workers hold. Each makes those of its own pieces."""

    table: Table
    terms: Callable[[Table], list[Summand]]

    def __call__(self, p: Parameters) -> Node:
        raise NotImplementedError("Only the workers can add up the cells that they hold.")


class DataTerm:
    """F = Σ_observations w·f(x, m) + zero_weight·Σ_unlisted f(0, m) + Σ_all prior(m)."""

    def __init__(
        self,
        scorer: Scorer,
        likelihood: Likelihood,
        device: Device,
        prior: Prior | None = None,
        piece: Table | None = None,
    ) -> None:
        """By default it is that of the scorer's whole table."""
        self.scorer, self.likelihood, self.device = scorer, likelihood, device
        self.table: Table = scorer.table if piece is None else piece
        self._of_piece = partial(DataTerm, scorer, likelihood, device, prior)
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
        whole = piece is None and not self.table.is_sample
        complete = self.table.unlisted == "zero" or (whole and full and self.first.all())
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

    def total(self, measure: Callable[["DataTerm"], Any]) -> Any:
        """A sum over all observations, wherever they are."""
        if not self.table.is_sample:
            return measure(self)
        of_piece = self._of_piece
        return self.table.total(lambda piece: measure(of_piece(piece)))

    def _where_held(self, terms: Callable[["DataTerm"], list[Summand]]) -> list[Summand]:
        if not self.table.is_sample:
            return terms(self)
        of_piece = self._of_piece
        return [Elsewhere(self.table, lambda piece: terms(of_piece(piece)))]

    @cached_property
    def count(self) -> int:
        return int(self.total(len))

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
        return not self._outweighs and self.gaps < 0.2 * self.table.size

    @cached_property
    def _outweighs(self) -> bool:
        """Whether any cell weighs more than `zero_weight`."""
        return bool(self.total(lambda own: (own.corrections[1] > 0).any()))

    @cached_property
    def gaps(self) -> int:
        """How many cells weigh other than `zero_weight`."""
        return int(self.total(lambda own: len(own.corrections[1])))

    def _moment(self, power: int) -> float:
        """Σ w·x to a power."""
        return float(self.total(lambda own: np.sum(own.weights * own.x**power, dtype=float)))

    @cached_property
    def squares(self) -> float:
        return self._moment(2)

    @cached_property
    def _zeros(self) -> int:
        """How many cells are zero for not being listed."""
        unlisted = self.table.size - self.total(lambda own: len(own) + own.blanks.shape[1])
        return max(unlisted, 0) if self.zero_weight else 0

    @cached_property
    def known(self) -> int:
        """How many observations weigh anything, with the unlisted zeros."""
        return int(self.total(lambda own: np.count_nonzero(own.weights))) + self._zeros

    @cached_property
    def mean(self) -> float:
        """That of x over all known cells."""
        return self._moment(1) / (self._moment(0) + self.zero_weight * self._zeros)

    def _extra_weight(self, key: int) -> Array:
        return np.bincount(self.cells[key], self.weights - self.zero_weight, self.table.shape[key])

    @cached_property
    def coverage(self) -> list[Floats]:
        """For each key, the mean weight of each label's cells, with none for those ruled out."""
        whole, shares = float(math.prod(self.table.shape)), list[Floats]()
        for key, size in enumerate(self.table.shape):
            weight = self.total(partial(DataTerm._extra_weight, key=key)) + 1e-3
            for box in self.table.boxes if self.zero_weight else ():
                weight[box.labels[key]] += self.zero_weight * box.contexts(key).size
            shares.append(weight * size / whole + (self.everywhere or [0])[0])
        return shares

    @cached_property
    def magnitude(self) -> float:
        """The size of a score that fits a typical listed value."""
        if self.likelihood.logarithmic or self.table.kind in ("facts", "classes"):
            return 1.0
        return math.sqrt(self.squares / self._moment(0)) or 1.0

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
    ) -> list[Summand]:
        """Σ w·f(x, m) over the given cells; without a formula, Σ w·m."""

        def term(rows: Ints | slice, scores: Route) -> Listed:
            batch = self.batch(cells[:, rows], None if features is None else features[rows])
            values, weights = (None if a is None else self.device.floats(a[rows]) for a in (x, w))
            return Listed(formula, scores, batch, values, weights)

        terms, floats = list[Summand](), 16 + self.scorer.cell_floats
        for group, scores in self.scorer.routes(cells):
            shards = self.shards(
                cells if group is None else cells[:, group], self.cell_cost, floats
            )
            terms += [term(rows if group is None else group[rows], scores) for rows in shards]
        return terms

    def listed_terms(self, formula: Formula) -> list[Summand]:
        return self._where_held(
            lambda own: own.terms_at(formula, own.cells, own.x, own.w, own.features)
        )

    def excess_terms(self) -> list[Summand]:
        """What the listed cells add to zero_weight·Σ_all f(0, m)."""
        return self._where_held(DataTerm._excess_terms)

    def _excess_terms(self) -> list[Summand]:
        cells, difference = self.corrections
        corrections = self.terms_at(self.at_zero, cells, w=difference)
        if self.likelihood.zero_power != 2:
            return self.listed_terms(self.excess) + corrections
        # x² − 2·x·m is linear, so its gradient needs no scores.
        terms = self.terms_at(None, self.cells, w=-2 * self.weights * self.x)
        terms[:1] = [replace(cast(Listed, first), constant=self.squares) for first in terms[:1]]
        return terms + corrections

    def rising_corrections(self) -> list[Summand]:
        """The corrections that add to the positive part of the gradient."""
        return self._where_held(DataTerm._rising_corrections) if self._outweighs else []

    def _rising_corrections(self) -> list[Summand]:
        cells, difference = self.corrections
        return self.terms_at(self.ceiling, cells[:, difference > 0], w=difference[difference > 0])
