"""CP, or PARAFAC: m = Σ_j Π_n A⁽ⁿ⁾[i_n, j]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, kernels, trace
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.tables import Table

CUBE = trace(lambda _, a: np.abs(a) ** 3)


@dataclass(frozen=True)
class CP(Factorization):
    name = "cp"
    tied: bool = False
    """Keys that share a domain share a factor. Across several tables they always do."""
    constant: bool = False
    """Hold the first entry of every entity's vector at 1."""

    def bind(self, table: Table, layout: Layout) -> Scorer:
        return CPScorer(self, table, layout)


class CPScorer(Factored):
    closed_forms, draws = (1, 2), True

    def __init__(self, model: CP, table: Table, layout: Layout) -> None:
        super().__init__(table, layout, model.constant)
        self.width, self.sided = model.rank, range(len(table.keys))
        tied = model.tied or layout.coupled
        # Shared factors cannot absorb a table's signs and scales, so its one relation has a vector.
        scaled = tied and table.relation is None
        degree = len(table.keys) + scaled
        spread = model.rank ** (-0.5 / degree)
        for key in self.sided:
            self.add_factor(
                key, model.rank, Block((), "entity", spread, degree, weighted=True), tied
            )
        block = Block((1, model.rank), "weight", spread, degree, weighted=True)
        name = layout.name(table.name, "scale", relational=True)
        self.scale = [layout.add(name, block)] if scaled else []

    def _gather(
        self, p: Parameters, batch: Batch, skip: int = -1
    ) -> tuple[list[Node], list[Array]]:
        keys = [key for key in self.sided if key != skip]
        factors = [self.candidates(p, key) for key in keys] + [p[name] for name in self.scale]
        return factors, [batch.cells[key] for key in keys] + [
            batch.column(None) for _ in self.scale
        ]

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return ops.sum_products(*self._gather(p, batch))

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        factors, indices = self._gather(p, batch, skip=key)
        if not factors:
            return ops.ones(len(batch), self.width, like=p[self.factors[key]].value)
        return p.shared((self, "contexts", batch, key), lambda: ops.products(factors, indices))

    def sums(self, p: Parameters, box: Sequence[Labels]) -> Node:
        moments = [p[name] for name in self.scale]
        for key in self.sided:
            rows = self.candidates(p, key, box[key])
            moments.append(rows if key == self.table.relation else ops.total(rows, axis=0))
        return ops.total(ops.multiply(moments).reshape(-1, self.width), axis=1)

    def squares_from_grams(
        self, p: Parameters, grams: Mapping[int, Node], box: Sequence[Labels]
    ) -> Node:
        return ops.total(ops.multiply([*grams.values(), *(ops.gram(p[s]) for s in self.scale)]))

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        if name not in self.scale:
            return super().curvature(values, name)
        grams = self.grams(Parameters(values), [None] * len(self.table.keys))
        return [ops.multiply(grams.values()).value]

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        blocks = [*self.scale, *self.factors.values()]
        own = self.scale or [name for name in blocks if blocks.count(name) == 1]
        if self.constant or not own:
            return False
        size = 1.0 if self.scale else abs(score) ** (1 / len(blocks))
        self.fill_first(values, self.sided, size)
        values[own[0]][:, 0] = score / size ** (len(blocks) - 1)
        return True

    def draw(self, values: Mapping[str, Array], count: int, seed: int) -> Array:
        p = Parameters(values)
        factors = [self.candidates(p, key).value for key in self.sided]
        scales = [values[name] for name in self.scale]
        return kernels(factors[0]).draw_cells(factors, scales, count, seed)

    def weighted_penalty(self, p: Parameters, batch: Batch) -> Node:
        rows = [self.own_candidates(p, batch, key) for key in self.sided]
        rows += [ops.rows(p[name], batch.column(None)) for name in self.scale]
        return ops.add(ops.loss(CUBE, row) for row in rows)
