"""Tucker, or RESCAL3: one core contracted with the entities' vectors and the relation's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array
from latentdb.models.base import Labels, Scorer
from latentdb.models.layout import Block, Layout
from latentdb.models.rescal import RESCAL, RESCALScorer
from latentdb.tables import Table


@dataclass(frozen=True)
class Tucker(RESCAL):
    name = "tucker"

    def bind(self, table: Table, layout: Layout) -> Scorer:
        if table.relation is None:
            return super().bind(table, layout)
        return TuckerScorer(self, table, layout, table.relation)


class TuckerScorer(RESCALScorer):
    """RESCAL whose cores are mixtures of a few shared ones."""

    def __init__(self, model: Tucker, table: Table, layout: Layout, relation: int) -> None:
        super().__init__(model, table, layout, model.constant, further=2)
        self.relation, self.slices = relation, min(model.rank_of(table, relation), table.relations)
        spread = self.spread / self.slices**0.5
        self.add_factor(
            relation, self.slices, Block((), "entity", spread, self.degree, weighted=True)
        )
        self.add_core(self.slices, by_relation=False)

    def cores(self, p: Parameters) -> Node:
        mixed = self.candidates(p, self.relation) @ p[self.core].reshape(self.slices, -1)
        return p.shared((self, "cores"), lambda: mixed.reshape(-1, *self.ranks))

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        self.fill_first(values, list(self.factors), 1.0)
        values[self.core].flat[0] = score
        return True

    def squares_from_grams(
        self, p: Parameters, grams: Mapping[int, Node], box: Sequence[Labels]
    ) -> Node:
        return ops.quadratic(p[self.core], [grams[key] for key in (self.relation, *self.keys)])
