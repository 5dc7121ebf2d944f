"""A model for several tables, in which what one table lists about an entity informs the others.

m = b + Σ_n (b_{i_n} + w_nᵀx_{i_n}) + the product of the vectors a_{i_n} + B_nᵀx_{i_n}.

x holds an entity's traits in the other tables. a is shared by all tables, while w and B are each
table's own. The product is a dot product for two keys of different domains, is ComplEx's for more
keys or a pair, and is left out for one key.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.bias import BiasScorer
from latentdb.models.complex import ComplexScorer
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout, Role
from latentdb.models.sum import SumScorer
from latentdb.tables import Table

if TYPE_CHECKING:
    from latentdb.models.traits import Informants


@dataclass(frozen=True)
class Linked(Factorization):
    """The rank counts complex numbers, as in `complex`."""

    name = "linked"

    def bind(self, table: Table, layout: Layout) -> Scorer:
        from latentdb.models.traits import informants

        found = {key: own for key in table.entity_keys if (own := informants(table, key, layout))}
        offsets = LinkedOffsets(table, layout, found)
        if len(table.keys) == 1:
            return offsets
        product = LinkedDot if len(table.keys) == 2 and not table.pair else LinkedComplex
        return SumScorer([product(self.rank, table, layout, found), offsets])


class Effects:
    """For some keys of a table, a linear function of their labels' traits."""

    def __init__(
        self, layout: Layout, table: Table, found: "dict[int, Informants]", width: int, role: Role
    ) -> None:
        self.found, self.names = found, {}
        for key, own in found.items():
            block = Block(
                (own.rows.shape[1], width), role, 0, 0, None, own.rows, stiffness=own.stiffness
            )
            name = layout.name(table.name, f"{role} effects", table.keys[key], relational=True)
            self.names[key] = layout.add(name, block)

    def of(self, p: Parameters, key: int, labels: Labels) -> Node:
        return self.found[key].times(p[self.names[key]], labels)

    def added(self, own: Node, p: Parameters, key: int | None, labels: Labels) -> Node:
        return own + self.of(p, key, labels) if key is not None and key in self.found else own


class LinkedOffsets(BiasScorer):
    closed_forms = ()

    def __init__(self, table: Table, layout: Layout, found: "dict[int, Informants]") -> None:
        super().__init__(table, layout)
        if table.kind == "classes":  # Among a tuple's classes, only the class's own offset counts.
            found = {key: own for key, own in found.items() if key in table.ranked_keys}
        self.effects = Effects(layout, table, found, 1, "weight")

    def term(self, p: Parameters, key: int | None, labels: Labels) -> Node:
        return self.effects.added(super().term(p, key, labels), p, key, labels)


class LinkedComplex(ComplexScorer):
    def __init__(
        self, rank: int, table: Table, layout: Layout, found: "dict[int, Informants]"
    ) -> None:
        super().__init__(rank, table, layout)
        self.affine, self.effects = True, Effects(layout, table, found, self.width, "entity")

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        return self.effects.added(super().candidates(p, key, labels), p, key, labels)


class LinkedDot(Factored):
    def __init__(
        self, rank: int, table: Table, layout: Layout, found: "dict[int, Informants]"
    ) -> None:
        super().__init__(table, layout)
        self.sided, self.width = (0, 1), 2 * rank
        # An entity's own vector would learn its one class by heart, and tell nothing where the
        # class is missing. So an attribute is predicted from traits alone.
        attribute = table.kind == "classes" and 0 in found and _seldom_repeats(table)
        for key in self.sided[attribute:]:
            self.add_factor(key, self.width, Block((), "entity", self.width**-0.25, 2))
        self.affine, self.effects = True, Effects(layout, table, found, self.width, "entity")

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        if key not in self.factors:
            return self.effects.of(p, key, labels)
        return self.effects.added(super().candidates(p, key, labels), p, key, labels)

    def vectors(self, p: Parameters, key: int) -> Node | None:
        return self.candidates(p, key)

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        return self.own_candidates(p, batch, 1 - key)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        if len(batch) < max(batch.shape) / 8:
            return self.sided_scores(p, batch, 1)
        return ops.sum_products([self.candidates(p, key) for key in self.sided], list(batch.cells))


def _seldom_repeats(table: Table) -> bool:
    return bool(len(table) < 1.5 * len(np.unique(table.cells[0])))
