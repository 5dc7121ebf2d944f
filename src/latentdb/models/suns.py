"""SUNS: one key's vector against a vector for the rest of the cell, as in ⟨a_s, b_{k,o}⟩."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from latentdb.autodiff import Node, Parameters, leaf, ops
from latentdb.errors import Error
from latentdb.kernels import Array, like, namespace, to_host
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.tables import CellIndex, Table, distinct, pack


@dataclass(frozen=True)
class SUNS(Factorization):
    """`suns-s`, whose own key is the first entity key. See also `SUNSO` and `SUNSP`."""

    name, reads_cells = "suns-s", True
    unseen: float = 0.0
    """The score of a cell whose rest never occurs."""

    def own_key(self, table: Table) -> int | None:
        return table.entity_keys[0]

    def bind(self, table: Table, layout: Layout) -> Scorer:
        key = self.own_key(table)
        if key is None or len(table.keys) < 2:
            raise Error(f"{self.name} needs a relation key. Name one with --relation, or use cp.")
        return SUNSScorer(self.rank, key, table, layout, self.unseen)


class SUNSO(SUNS):
    name = "suns-o"

    def own_key(self, table: Table) -> int | None:
        return table.pair[1] if table.pair else table.entity_keys[-1]


class SUNSP(SUNS):
    name = "suns-p"

    def own_key(self, table: Table) -> int | None:
        return table.relation


class SUNSScorer(Factored):
    def __init__(self, rank: int, key: int, table: Table, layout: Layout, unseen: float) -> None:
        super().__init__(table, layout)
        self.key, self.sided, self.width, self.unseen = key, (key,), rank + bool(unseen), unseen
        self.closed_forms = () if table.types or unseen else (2,)
        self.add_factor(key, rank, Block((), "entity", rank**-0.25, 2))
        self.others = [other for other in range(len(table.keys)) if other != key]
        shape = [table.shape[other] for other in self.others]
        name = layout.name(table.name, "rest", relational=True)
        rests = layout.rows(name, lambda: distinct(table.cells[self.others], shape)[0])
        self.rest = layout.add(
            name, Block((rests.shape[1], rank), "weight", rank**-0.25, 2, rows=rests)
        )
        self.rests, self.shape, self.index = rests, shape, CellIndex(rests, shape)
        self._on_card: Array = None

    def _rows(self, cells: Array) -> Array:
        """Each cell's row of b, or -1. The rests are sorted, so a card can search their codes."""
        if isinstance(cells, np.ndarray) or math.prod(self.shape) >= 2**62:
            return like(self.index.find(to_host(cells)[self.others]), cells)
        xp = namespace(cells)
        if self._on_card is None:
            self._on_card = like(pack(self.rests, self.shape), cells, "int64")
        codes = xp.zeros_like(cells[0], dtype=xp.int64)
        for key, size in zip(self.others, self.shape, strict=True):
            codes = codes * size + cells[key]
        at = xp.searchsorted(self._on_card[:-1], codes)
        return xp.astype(xp.where(self._on_card[at] == codes, at, -1), xp.int32)

    def _find(self, p: Parameters, batch: Batch) -> tuple[Array, Array]:
        """Each cell's row of b, and 1 if it has one."""

        def find() -> tuple[Array, Array]:
            rows = self._rows(batch.cells)
            return rows * (rows >= 0), like(rows >= 0, p[self.rest].value)

        return batch.remember(self, find)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        rows, occurs = self._find(p, batch)
        factors = [p[self.rest], super().candidates(p, self.key)]
        scores = ops.sum_products(factors, [rows, batch.cells[self.key]]) * occurs
        return scores + self.unseen * (1 - occurs) if self.unseen else scores

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        rows, occurs = self._find(p, batch)
        u = ops.rows(p[self.rest], rows) * occurs[:, None]
        return ops.join([u, leaf(self.unseen * (1 - occurs[:, None]))]) if self.unseen else u

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        v = super().candidates(p, key, labels)
        return ops.join([v, ops.ones(len(v.value), 1, like=v.value)]) if self.unseen else v

    def squares_from_grams(
        self, p: Parameters, grams: Mapping[int, Node], box: Sequence[Labels]
    ) -> Node:
        return ops.total(grams[self.key] * ops.gram(p[self.rest]))

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        own = self.factors[self.key]
        partner = {own: self.rest, self.rest: own}.get(name)
        return [ops.gram(Parameters(values)[partner]).value] if partner else ()
