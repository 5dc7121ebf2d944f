"""A model for several tables, in which what one table lists about an entity informs the others.

m = b + Σ_n (b_{i_n} + w_nᵀx_{i_n}) + the product of the vectors a_{i_n} + Bᵀx_{i_n}, where x holds
an entity's traits in the other tables. The product is a dot product for two keys of different
domains, is ComplEx's for more keys or a pair, and is left out for one key.

A shared vector alone learns an entity's own cells by heart, and is then weak for just those entities
that lack them. Traits are there whether or not the cell is.
"""

from dataclasses import dataclass
from typing import Any

from latentdb.autodiff import Node, Parameters, ops
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.bias import BiasScorer
from latentdb.models.complex import ComplexScorer
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.models.sum import SumScorer
from latentdb.tables import Table


@dataclass(frozen=True)
class Linked(Factorization):
    """The rank counts complex numbers, as in `complex`."""

    name = "linked"

    def bind(self, table: Table, layout: Layout) -> Scorer:
        offsets = LinkedOffsets(table, layout)
        if len(table.keys) == 1:
            return offsets
        plain = len(table.keys) == 2 and not table.pair
        return SumScorer(
            [(LinkedDot if plain else LinkedComplex)(self.rank, table, layout), offsets]
        )


class Informed:
    """Adds to a key's parameters a linear function of its labels' traits."""

    def __init__(self, table: Table, layout: Layout) -> None:
        self.table, self.layout = table, layout
        self.keys: dict[int | None, tuple[Any, str]] = {}

    def add(self, key: int, name: str, width: int, role: Any) -> None:
        from latentdb.models.traits import Informants, Traits

        layout, domain = self.layout, self.table.domains[key]
        if key == self.table.relation or sum(domain in t.domains for t in layout.tables) < 2:
            return
        if (layout.part, domain) not in layout.cache:
            layout.cache[layout.part, domain] = Traits(domain, layout, name)
        traits = layout.cache[layout.part, domain]
        informants = Informants(traits, self.table, layout.tables)
        if informants.allowed.any():
            shape, stiffness = (traits.rows.shape[1], width), informants.stiffness
            block = Block(shape, role, 0, 0, rows=traits.rows, stiffness=stiffness)
            self.keys[key] = informants, layout.add(name, block)

    def __call__(self, p: Parameters, key: int | None, labels: Labels, own: Node) -> Node:
        if key not in self.keys:
            return own
        informants, name = self.keys[key]
        return own + informants.times(p[name], labels)


class LinkedOffsets(BiasScorer):
    closed_forms = ()

    def __init__(self, table: Table, layout: Layout) -> None:
        super().__init__(table, layout)
        self.informed = Informed(table, layout)
        # Among a tuple's classes, only the class's own offset counts.
        for key in table.ranked_keys if table.kind == "classes" else self.sided:
            name = layout.name(table.name, "effects", table.keys[key], relational=True)
            self.informed.add(key, name, 1, "weight")

    def term(self, p: Parameters, key: int | None, labels: Labels) -> Node:
        return self.informed(p, key, labels, super().term(p, key, labels))


class LinkedVectors(Factored):
    affine = True

    def inform(self) -> None:
        self.informed = Informed(self.table, self.layout)
        for key, domain in enumerate(self.table.domains):
            self.informed.add(key, self.layout.name(domain.name, "traits"), self.width, "entity")

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        return self.informed(p, key, labels, super().candidates(p, key, labels))

    def vectors(self, p: Parameters, key: int) -> Node | None:
        return self.candidates(p, key)


class LinkedComplex(LinkedVectors, ComplexScorer):
    def __init__(self, rank: int, table: Table, layout: Layout) -> None:
        super().__init__(rank, table, layout)
        self.inform()


class LinkedDot(LinkedVectors):
    def __init__(self, rank: int, table: Table, layout: Layout) -> None:
        super().__init__(table, layout)
        self.sided, self.width = (0, 1), 2 * rank
        for key in self.sided:
            self.add_factor(key, self.width, Block((), "entity", self.width**-0.25, 2))
        self.inform()

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        return self.own_candidates(p, batch, 1 - key)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        if len(batch) < max(batch.shape) / 8:
            return self.sided_scores(p, batch, 1)
        return ops.sum_products([self.candidates(p, key) for key in self.sided], list(batch.cells))
