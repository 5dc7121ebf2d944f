"""The factorization machine: m = b + Σ_n z_n·b_{i_n} + Σ_{n<n′} z_n·z_n′·⟨a_{i_n}, a_{i_n′}⟩."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from latentdb.autodiff import Node, Parameters, leaf, ops
from latentdb.errors import Error
from latentdb.kernels import Array, Formula, contiguous, kernels
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.bias import BiasScorer
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.tables import Table

RECURRENCE = 4
"""With this many cells for each label, it pays to multiply all pairs of labels beforehand."""


@dataclass(frozen=True)
class FM(Factorization):
    name = "fm"
    features: tuple[str, ...] = ()
    """Numeric columns. Each has one vector, and z is its value."""
    tied: bool = False
    """Keys that share a domain share their vectors. Across several tables they always do."""

    def __post_init__(self) -> None:
        super().__post_init__()
        features = self.features.split(",") if isinstance(self.features, str) else self.features
        object.__setattr__(self, "features", tuple(features))

    def bind(self, table: Table, layout: Layout) -> Scorer:
        return FMScorer(self, table, layout)


class FMScorer(Factored):
    def __init__(self, model: FM, table: Table, layout: Layout) -> None:
        super().__init__(table, layout)
        wanted = {feature.lower() for feature in model.features}
        self.features = [column for column in table.columns if column.lower() in wanted]
        if self.features and table.unlisted == "zero":
            raise Error("Unlisted cells have no features. Drop them, or use --unlisted unknown.")
        self.rank, self.bias = model.rank, BiasScorer(table, layout)
        self.width, self.cell_floats = model.rank + 2, (2 + 3 * len(self.features)) * model.rank
        self.sided, spread = range(len(table.keys)), 0.3 * model.rank**-0.25
        for key in self.sided:
            self.add_factor(
                key, model.rank, Block((), "entity", spread, 2), model.tied or layout.coupled
            )
        self.feature_blocks = [
            (
                layout.add(
                    layout.name(table.name, "vector", column), Block((1, self.rank), "entity", 0, 2)
                ),
                layout.add(layout.name(table.name, "slope", column), Block((1, 1), "weight", 0, 1)),
            )
            for column in self.features
        ]

    def _factor(self, p: Parameters, key: int) -> Node:
        return super().candidates(p, key)

    def _inputs(self, p: Parameters, batch: Batch) -> list[Node]:
        """z·a for each key, then for each feature."""
        keys = [ops.rows(self._factor(p, key), batch.cells[key]) for key in self.sided]
        blocks = enumerate(self.feature_blocks)
        return keys + [p[vector] * batch.features[:, n : n + 1] for n, (vector, _) in blocks]

    def _interactions(self, p: Parameters, batch: Batch, skip: int = -1) -> list[Node]:
        """The terms beyond the keys' biases that do not involve one key."""
        keys, inputs = [key for key in self.sided if key != skip], self._inputs(p, batch)
        terms = [
            ops.sum_products(
                [self._factor(p, key) for key in pair], [batch.cells[key] for key in pair]
            )
            for pair in combinations(keys, 2)
        ]
        earlier = [inputs[key] for key in keys]
        for n, (_, slope) in enumerate(self.feature_blocks):
            feature = inputs[len(self.sided) + n]
            terms.append(p[slope].reshape(1) * batch.features[:, n])
            if earlier:
                earlier = [ops.add(earlier)]
                terms.append(ops.dots(feature, earlier[0]))
            earlier.append(feature)
        return terms

    def _others(self, p: Parameters, batch: Batch, skip: int) -> Node:
        inputs = self._inputs(p, batch)
        own = inputs.pop(skip)
        return ops.add(inputs) if inputs else own * 0.0

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return ops.add([self.bias.scores(p, batch), *self._interactions(p, batch)])

    def _constant(self, p: Parameters, batch: Batch, key: int) -> Node:
        """The terms that do not involve one key, as a column."""
        rest = [term.reshape(-1, 1) for term in self._interactions(p, batch, skip=key)]
        return ops.add([self.bias.column(p, batch, skip=key), *rest])

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        constant = self._constant(p, batch, key)
        ones = ops.ones(len(batch), 1, like=constant.value)
        return ops.join([self._others(p, batch, key), constant, ones])

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        return ops.join([super().candidates(p, key, labels), self.bias.candidates(p, key, labels)])

    def block_loss(
        self, p: Parameters, batch: Batch, key: int, labels: Labels, f: Formula, x: Array, w: Array
    ) -> Node:
        """Where labels recur among the cells, each pair of labels is multiplied only once."""
        others = [other for other in self.sided if other != key]
        recur = 0 < RECURRENCE * sum(self.table.shape[other] for other in others) < len(batch)
        if not recur or self.features or not isinstance(batch.cells, np.ndarray):
            return super().block_loss(p, batch, key, labels, f, x, w)
        own = super().candidates(p, key, labels)
        pairs = [ops.pairs(self._factor(p, n), own) + self.bias.term(p, n, None) for n in others]
        pairs[0] += self.bias.term(p, key, labels).T + self.bias.term(p, None, None)
        rest = self._interactions(p, batch, skip=key)
        zeros = leaf(np.zeros(len(batch), own.value.dtype))
        nodes = [(ops.add(rest) if rest else zeros).reshape(-1, 1), *pairs]
        rows = [batch.cells[n] for n in others]
        added = kernels(batch.cells).added_rows
        return ops.fused(lambda: added(f, [contiguous(n.value) for n in nodes], rows, x, w), nodes)

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        return self.bias.level(values, score)

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        return self.bias.curvature(values, name)
