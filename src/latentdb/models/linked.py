"""A model for several tables, in which what one table lists about an entity informs the others.

m = b + Σ_n (b_{i_n} + w_nᵀx_{i_n}) + the product of the vectors a_{i_n} + B_nᵀx_{i_n}.

x holds an entity's side features in the other tables. a is shared by all tables, while w and B
are each table's own. The product is a dot product for two keys of different domains, is ComplEx's
for more keys or a pair, and is left out for one key.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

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
    from latentdb.models.side_features import SideFeatures

OFFSET_CURVATURE, VECTOR_CURVATURE = 1 / 4, 1 / 32
"""About what one observation adds to `Block.stiffness`."""


@dataclass(frozen=True)
class Linked(Factorization):
    """The rank counts complex numbers, as in `complex`."""

    name, subtracts, reads_cells = "linked", True, True

    def bind(self, table: Table, layout: Layout) -> Scorer:
        from latentdb.models.side_features import side_features

        found = {
            key: own for key in table.entity_keys if (own := side_features(table, key, layout))
        }
        offsets = LinkedOffsets(table, layout, found)
        _stiffen(layout, table, offsets.terms, OFFSET_CURVATURE)
        if len(table.keys) == 1:
            return offsets
        kind = LinkedDot if len(table.keys) == 2 and not table.pair else LinkedComplex
        product = kind(self.rank, table, layout, found)
        _stiffen(layout, table, product.factors, VECTOR_CURVATURE)
        return SumScorer([product, offsets])


def _stiffen(layout: Layout, table: Table, names: Mapping[Any, str], curvature: float) -> None:
    """Tell the solver how often each key's labels are listed: in a database that differs widely."""
    for key, name in names.items():
        block = layout.blocks[name]
        listed = len(table) if key is None else np.bincount(table.cells[key], None, block.shape[0])
        before = np.ones(block.shape[0]) if block.stiffness is None else block.stiffness
        layout.blocks[name] = replace(block, stiffness=before + curvature * listed)


class Effects:
    """For some keys of a table, a linear function of their labels' side features."""

    def __init__(
        self, layout: Layout, table: Table, found: "dict[int, SideFeatures]", width: int, role: Role
    ) -> None:
        # Facing long vectors, a label's own vector would escape its penalty, and overfit.
        damped = role == "entity" and table.kind != "classes"
        self.found = {key: own.damped() if damped else own for key, own in found.items()}
        self.names = {}
        for key, own in self.found.items():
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
    def __init__(self, table: Table, layout: Layout, found: "dict[int, SideFeatures]") -> None:
        super().__init__(table, layout)
        self.closed_forms = ()
        if table.kind == "classes":  # Among a tuple's classes, only the class's own offset counts.
            found = {key: own for key, own in found.items() if key in table.ranked_keys}
        self.effects = Effects(layout, table, found, 1, "weight")

    def term(self, p: Parameters, key: int | None, labels: Labels) -> Node:
        return self.effects.added(super().term(p, key, labels), p, key, labels)


class LinkedComplex(ComplexScorer):
    def __init__(
        self, rank: int, table: Table, layout: Layout, found: "dict[int, SideFeatures]"
    ) -> None:
        super().__init__(rank, table, layout)
        self.affine, self.effects = True, Effects(layout, table, found, self.width, "entity")

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        return self.effects.added(super().candidates(p, key, labels), p, key, labels)


class LinkedDot(Factored):
    def __init__(
        self, rank: int, table: Table, layout: Layout, found: "dict[int, SideFeatures]"
    ) -> None:
        super().__init__(table, layout)
        self.sided, self.width = (0, 1), 2 * rank
        # An entity's own vector would learn its one class by heart, and tell nothing where the
        # class is missing. So an attribute is predicted from side features alone.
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
