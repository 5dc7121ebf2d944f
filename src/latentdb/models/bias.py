"""Main effects: m = b + Σ_n b_{i_n}."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, like
from latentdb.models.base import Labels, Model, Scorer
from latentdb.models.batch import Batch
from latentdb.models.layout import Block, Layout
from latentdb.tables import Table


@dataclass(frozen=True)
class Bias(Model):
    name = "bias"

    def bind(self, table: Table, layout: Layout) -> Scorer:
        return BiasScorer(table, layout)


class BiasScorer(Scorer):
    width, cell_floats = 2, 4
    closed_forms: Sequence[int] = (1,)

    def __init__(self, table: Table, layout: Layout) -> None:
        self.table, self.sided = table, range(len(table.keys))
        name = layout.name(table.name, "intercept", relational=True)
        self.terms: dict[int | None, str] = {
            None: layout.add(name, Block((1, 1), "intercept", 0, 1))
        }
        for key, domain in enumerate(table.domains):
            name = layout.name(table.name, "bias", table.keys[key], relational=True)
            self.terms[key] = layout.add(name, Block((len(domain), 1), "weight", 0, 1, domain.name))

    def term(self, p: Parameters, key: int | None, labels: Labels) -> Node:
        """One key's offsets, or the intercept, as a column."""
        return ops.rows(p[self.terms[key]], labels)

    def column(self, p: Parameters, batch: Batch, skip: int = -1) -> Node:
        """The scores as a column, less one key's term."""
        return ops.add(self.term(p, key, batch.column(key)) for key in self.terms if key != skip)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return self.column(p, batch).reshape(-1)

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        ones = ops.ones(len(batch), 1, like=p[self.terms[None]].value)
        return ops.join([self.column(p, batch, skip=key), ones])

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        own = self.term(p, key, labels)
        return ops.join([ops.ones(len(own.value), 1, like=own.value), own])

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        values[self.terms[None]][...] = score
        return True

    def sums(self, p: Parameters, box: Sequence[Labels]) -> Node:
        means, cells = [p[self.terms[None]].reshape(1)], 1.0
        for key in self.sided:
            terms = ops.rows(p[self.terms[key]], box[key])
            if key == self.table.relation:
                means.append(terms.reshape(-1))
            else:
                means.append(ops.total(terms, axis=0) * (1 / len(terms.value)))
                cells *= len(terms.value)
        return ops.add(means) * cells

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        if name not in self.terms.values():
            return ()
        return [like([[math.prod(self.table.shape) / len(values[name])]], values[name])]
