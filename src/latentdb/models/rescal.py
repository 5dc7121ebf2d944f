"""RESCAL: relation k's core W_k contracted with the entities' vectors; for pairs, a_sᵀ W_k a_o."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.errors import Error
from latentdb.kernels import Array, trace
from latentdb.models.base import Factorization, Labels, Route, Scorer
from latentdb.models.batch import Batch
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.tables import Cells, Ints, Table

MAX_CORE = 1 << 24
"""Scoring one cell costs as many operations as a relation's core has numbers."""

LARGE_CORE = 48 * 48
"""From here on, products with the cores are most of the work."""

SQUARE = trace(lambda _, a: a * a)


@dataclass(frozen=True)
class RESCAL(Factorization):
    name = "rescal"
    ranks_may_differ = True
    constant: bool = False
    """Hold the first entry of every entity's vector at 1, which brings in all lower-order terms."""

    def bind(self, table: Table, layout: Layout) -> Scorer:
        scorer = RESCALScorer(self, table, layout, self.constant)
        scorer.add_core(table.relations)
        return scorer


class RESCALScorer(Factored):
    closed_forms: Sequence[int] = (1, 2)

    def __init__(
        self, model: Factorization, table: Table, layout: Layout, constant: bool, further: int = 1
    ) -> None:
        """`further` counts the blocks that multiply in a score, beside the entities' vectors."""
        super().__init__(table, layout, constant)
        self.keys = self.sided = table.entity_keys
        if not self.keys:
            raise Error(f"{model} needs a key beside the relation. Use cp.")
        self.ranks = [model.rank_of(table, key) for key in self.keys]
        if math.prod(self.ranks) > MAX_CORE:
            raise Error(
                f"{model} would need a core of {math.prod(self.ranks):,} numbers for "
                f"{len(self.keys)} keys. Use cp, or a rank of at most "
                f"{int(MAX_CORE ** (1 / len(self.keys)))}."
            )
        self.degree = len(self.keys) + further
        self.spread = math.prod(self.ranks) ** (-0.5 / self.degree)
        self.width = self.ranks[-1]
        self.cell_floats = 3 * (math.prod(self.ranks[:-1]) + self.width)
        for key, rank in zip(self.keys, self.ranks, strict=True):
            self.add_factor(key, rank, Block((), "entity", self.spread, self.degree, weighted=True))

    def add_core(self, slices: int, by_relation: bool = True) -> None:
        relation = self.table.relation
        domain = self.table.domains[relation].name if by_relation and relation is not None else None
        block = Block(
            (slices, *self.ranks), "weight", self.spread, self.degree, domain, weighted=True
        )
        name = self.layout.name(self.table.name, "core", relational=by_relation)
        self.core = self.layout.add(name, block)

    def cores(self, p: Parameters) -> Node:
        """Shape (relations, r₁, …, r_L)."""
        return p[self.core]

    def distinct_contexts(
        self, p: Parameters, batch: Batch, key: int
    ) -> tuple[Node, Batch, Array | None]:
        """U for each distinct context, those contexts, and the place of each cell among them."""
        others = [other for other in self.keys if other != key]
        relation = [] if self.table.relation is None else [self.table.relation]
        merged, places = batch.distinct([*relation, *others])
        groups, cores, axis = (
            merged.column(self.table.relation),
            self.cores(p),
            self.keys.index(key),
        )
        if not others:
            return ops.rows(cores.reshape(self.table.relations, -1), groups), merged, places
        if 0 < axis < len(others):
            order = [n for n in range(len(self.keys) + 1) if n != axis + 1]
            cores = cores.permute(*order, axis + 1)
        if len(others) > 1 or cores.value.ndim > 3:
            inputs = math.prod(self.ranks) // self.ranks[axis]
            cores = cores.reshape(self.table.relations, *(inputs, -1)[:: 1 if axis else -1])
        vectors = ops.outer([self.own_candidates(p, merged, other) for other in others])
        return ops.grouped_product(vectors, cores, groups, transpose=axis == 0), merged, places

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        def side() -> Node:
            sides, _, places = self.distinct_contexts(p, batch, key)
            return ops.rows(sides, places)

        return p.shared((self, "contexts", batch, key), side)

    def routes(self, cells: Cells) -> Sequence[tuple[Ints | None, Route]]:
        """A relation's core is applied on the side where it has fewer distinct entities."""
        relation, shape = self.table.relation, self.table.shape
        if len(self.keys) != 2 or relation is None or math.prod(self.ranks) < LARGE_CORE:
            return super().routes(cells)
        orders, counts = [], []
        for key in self.keys:
            contexts = cells[relation].astype(np.int64) * shape[key] + cells[key]
            orders.append(np.argsort(contexts))
            firsts = orders[-1][np.diff(contexts[orders[-1]], prepend=-1) > 0]
            counts.append(np.bincount(cells[relation, firsts], minlength=shape[relation]))
        narrower = np.argmin(counts, axis=0)[cells[relation]]
        return [
            (order[narrower[order] == n], partial(self.scores, key=self.keys[1 - n]))
            for n, order in enumerate(orders)
        ]

    def scores(self, p: Parameters, batch: Batch, key: int | None = None) -> Node:
        key = self.keys[-1] if key is None else key
        sides, merged, places = self.distinct_contexts(p, batch, key)
        places = ops.positions(batch.cells[key]) if places is None else places
        factors, indices = [sides, self.candidates(p, key)], [places, batch.cells[key]]
        return ops.sum_products(factors, indices, first_rows=len(merged))

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        cores = values[self.core].reshape(len(values[self.core]), -1)
        self.fill_first(values, self.keys, 1.0)
        cores[:, 0] = score
        return True

    def _flat_cores(self, p: Parameters, box: Sequence[Labels]) -> Node:
        cores = self.cores(p).reshape(self.table.relations, -1)
        return cores if self.table.relation is None else ops.rows(cores, box[self.table.relation])

    def sums(self, p: Parameters, box: Sequence[Labels]) -> Node:
        totals = [ops.total(self.candidates(p, key, box[key]), axis=0) for key in self.keys]
        summed = ops.outer([total.reshape(1, -1) for total in totals])
        return (self._flat_cores(p, box) @ summed.T).reshape(-1)

    def squares_from_grams(
        self, p: Parameters, grams: Mapping[int, Node], box: Sequence[Labels]
    ) -> Node:
        return ops.quadratic(self._flat_cores(p, box), [grams[key] for key in self.keys])

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        if name != self.core:
            return super().curvature(values, name)
        grams = self.grams(Parameters(values), [None] * len(self.table.keys))
        return [grams[key].value for key in sorted(grams, key=lambda key: key in self.keys)]

    def weighted_penalty(self, p: Parameters, batch: Batch) -> Node:
        """DURA: the squared length of both sides, for each key."""
        sides = [
            side(p, batch, key)
            for key in self.keys
            for side in (self.contexts, self.own_candidates)
        ]
        return ops.add(ops.loss(SQUARE, side) for side in sides)
