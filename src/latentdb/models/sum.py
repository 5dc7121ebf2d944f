"""Sums of models, and models with parameters for each direction of prediction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array
from latentdb.models.base import Labels, Model, Scorer
from latentdb.models.batch import Batch
from latentdb.models.layout import Layout
from latentdb.tables import Table


class SumScorer(Scorer):
    """Σ_i weights[i]·parts[i]. It has the abilities that all its parts have."""

    def __init__(self, parts: Sequence[Scorer], weights: Sequence[float] | None = None) -> None:
        self._parts, self.weights, self.table = parts, weights, parts[0].table
        self.width = sum(part.width for part in parts)
        self.cell_floats = sum(part.cell_floats for part in parts)
        self.lookup_cost = sum(part.lookup_cost for part in parts)
        self.sided = [key for key in parts[0].sided if all(key in part.sided for part in parts)]
        self.closed_forms = (1,) if all(1 in part.closed_forms for part in parts) else ()
        self.features = next((part.features for part in parts if part.features), ())

    @property
    def parts(self) -> Sequence[Scorer]:
        return self._parts

    def _weigh(self, nodes: Sequence[Node]) -> Sequence[Node]:
        if self.weights is None:
            return nodes
        return [node * float(weight) for node, weight in zip(nodes, self.weights, strict=True)]

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return ops.add(self._weigh([part.scores(p, batch) for part in self.parts]))

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        return ops.join(self._weigh([part.contexts(p, batch, key) for part in self.parts]))

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        return ops.join([part.candidates(p, key, labels) for part in self.parts])

    def block(self, p: Parameters, batch: Batch, key: int, labels: Labels = None) -> Node:
        if key in self.sided:
            return super().block(p, batch, key, labels)
        sided = [key in part.sided for part in self.parts]
        if self.weights is None and sum(sided) > 1:
            # One product of the joined sides is quicker than several and their sum.
            rest = [part for part in self.parts if key not in part.sided]
            parts = [SumScorer(list(compress(self.parts, sided))), *rest]
            return ops.add([part.block(p, batch, key, labels) for part in parts])
        return ops.add(self._weigh([part.block(p, batch, key, labels) for part in self.parts]))

    def sums(self, p: Parameters, box: Sequence[Labels]) -> Node:
        return ops.add(self._weigh([part.sums(p, box) for part in self.parts]))

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        """A part with an intercept comes first, since that costs no component."""
        return any(
            part.level(values, score) for part in sorted(self.parts, key=lambda part: part.width)
        )

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        return next(filter(None, (part.curvature(values, name) for part in self.parts)), ())

    def weighted_penalty(self, p: Parameters, batch: Batch) -> Node | None:
        terms = list(filter(None, (part.weighted_penalty(p, batch) for part in self.parts)))
        return ops.add(terms) if terms else None

    def vectors(self, p: Parameters, key: int) -> Node | None:
        vectors = list(filter(None, (part.vectors(p, key) for part in self.parts)))
        return ops.join(vectors) if vectors else None


class Reciprocal(SumScorer):
    """Each entity key is predicted with relation parameters of its own. A score is their mean."""

    def __init__(self, directions: Mapping[int, Scorer]) -> None:
        super().__init__(list(directions.values()), [1 / len(directions)] * len(directions))
        self.directions = directions

    def toward(self, key: int) -> Scorer:
        return self.directions.get(key, self.parts[-1])

    def vectors(self, p: Parameters, key: int) -> Node | None:
        if key == self.table.relation:
            return super().vectors(p, key)
        return self.parts[-1].vectors(p, key)


def bind(model: Model, table: Table, layout: Layout, reciprocal: bool = False) -> Scorer:
    """The scorer of a model, or of a sum of them, for one table."""
    if reciprocal and len(table.entity_keys) > 1:
        layouts = {key: layout.toward(f"to {table.keys[key]}") for key in table.entity_keys}
        return Reciprocal({key: bind(model, table, own) for key, own in layouts.items()})
    scorers, seen = list[Scorer](), Counter[str]()
    for part in model.parts:
        seen[part.name] += 1
        name = part.name if seen[part.name] == 1 else f"{part.name}{seen[part.name]}"
        scorers.append(part.after(scorers, table, layout.within(name)))
    return scorers[0] if len(scorers) == 1 else SumScorer(scorers)
