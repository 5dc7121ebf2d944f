"""ComplEx for any arity: m = Σ_{n<n′} Re Σ_j x_n[j]·conj(x_n′[j]), where x_n = a_{i_n}·w_{k,n}.

Each entity is turned by its role in the relation, and every two of them meet. A product of many
vectors is hard to learn and needs all of them to fit; a sum over pairs does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from latentdb.autodiff import Node, Parameters, ops
from latentdb.errors import Error
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.tables import Table


@dataclass(frozen=True)
class Roles(Factorization):
    """The rank counts complex numbers."""

    name, subtracts = "roles", True

    def bind(self, table: Table, layout: Layout) -> Scorer:
        if len(table.entity_keys) < 2:
            raise Error(f"{self} needs two keys beside the relation in {table.name}. Use cp.")
        return RolesScorer(self.rank, table, layout)


class RolesScorer(Factored):
    def __init__(self, rank: int, table: Table, layout: Layout) -> None:
        super().__init__(table, layout)
        self.sided, self.width = table.entity_keys, 2 * rank + 1
        self.cell_floats, self.roles = 5 * len(table.keys) * self.width, {}
        domain = None if table.relation is None else table.domains[table.relation].name
        shape, spread = (table.relations, 2 * rank), (4 * rank) ** (-1 / 8)
        for key in self.sided:
            self.add_factor(key, 2 * rank, Block((), "entity", spread, 4, weighted=True))
            name = layout.name(table.name, "role", table.keys[key], relational=True)
            block = Block(shape, "weight", spread, 4, domain, weighted=True)
            self.roles[key] = layout.add(name, block)

    def _factors(self, p: Parameters, batch: Batch, key: int) -> tuple[Node, Node]:
        """Each cell's entity and role."""
        places = (self.factors[key], key), (self.roles[key], self.table.relation)
        entity, role = (
            p.shared((self, name, batch, at), partial(ops.rows, p[name], batch.column(at)))
            for name, at in places
        )
        return entity, role

    def _meet(self, p: Parameters, batch: Batch, keys: Sequence[int]) -> tuple[Node, Node]:
        """Over these keys, the sum of x and the sum over pairs."""
        total, *rest = (ops.complex_product(*self._factors(p, batch, k), False) for k in keys)
        pairs = [] if rest else [ops.dots(total, total) * 0.0]
        for turned in rest:
            pairs.append(ops.dots(total, turned))
            total = total + turned
        return total, ops.add(pairs)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return self._meet(p, batch, self.sided)[1]

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        def side() -> Node:
            total, pairs = self._meet(p, batch, [other for other in self.sided if other != key])
            turned = ops.complex_product(total, self._factors(p, batch, key)[1], conjugate=True)
            return ops.join([turned, pairs.reshape(-1, 1)])

        return p.shared((self, "contexts", batch, key), side)

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        vectors = super().candidates(p, key, labels)
        return ops.join([vectors, ops.ones(len(vectors.value), 1, like=vectors.value)])

    def weighted_penalty(self, p: Parameters, batch: Batch) -> Node:
        factors = (node for key in self.sided for node in self._factors(p, batch, key))
        return ops.add(map(ops.complex_cubes, factors))
