"""ComplEx: m = Re Σ_j a_s[j]·w_k[j]·conj(a_o[j]). Further keys, such as time, multiply in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array
from latentdb.models.base import Factorization, Scorer
from latentdb.models.batch import Batch
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.tables import Table


@dataclass(frozen=True)
class Complex(Factorization):
    """The rank counts complex numbers."""

    name, subtracts = "complex", True

    def bind(self, table: Table, layout: Layout) -> Scorer:
        return ComplexScorer(self.rank, table, layout)


class ComplexScorer(Factored):
    def __init__(self, rank: int, table: Table, layout: Layout) -> None:
        super().__init__(table, layout)
        self.sided, self.width = range(len(table.keys)), 2 * rank
        self.cell_floats = 4 * len(table.keys) * self.width
        ends = table.pair or (table.entity_keys or self.sided)[-2:]
        self.object, spread = ends[-1], (4 * rank) ** (-1 / 6)
        others = [table.domains[key] for key in table.entity_keys if key not in ends]
        for key in self.sided:
            # A further key starts near 1, as if it were not there; so do any that share its labels.
            further = table.domains[key] in others
            block = (
                Block((), "entity", 0.1, 0, center=1) if further else Block((), "entity", spread, 3)
            )
            self.add_factor(key, self.width, replace(block, weighted=True))
        block = Block((1, self.width), "weight", spread, 3, weighted=True)
        name = layout.name(table.name, "scale", relational=True)
        self.scale = [layout.add(name, block)] if table.relation is None else []

    def _rows(self, p: Parameters, batch: Batch) -> dict[int | str, Node]:
        rows: dict[int | str, Node] = {
            key: self.own_candidates(p, batch, key) for key in self.sided
        }
        return rows | {name: ops.rows(p[name], batch.column(None)) for name in self.scale}

    def _side(self, p: Parameters, batch: Batch, key: int | str) -> Node:
        """Re(z·conj(u)) is the real dot product of z and u, so u is the conjugate of the rest."""
        rows = self._rows(p, batch)
        own = rows.pop(key)
        if not rows:
            return own * 0.0
        side = rows.pop(self.object) if key != self.object else rows.popitem()[1]
        for row in rows.values():
            side = ops.complex_product(side, row, conjugate=key != self.object)
        return side

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        return p.shared((self, "contexts", batch, key), lambda: self._side(p, batch, key))

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return self.sided_scores(p, batch, self.object)

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        self.fill_first(values, self.sided, 1.0)
        relation = self.table.relation
        values[self.scale[0] if relation is None else self.factors[relation]][:, 0] = score
        return True

    def weighted_penalty(self, p: Parameters, batch: Batch) -> Node:
        return ops.add(map(ops.complex_cubes, self._rows(p, batch).values()))
