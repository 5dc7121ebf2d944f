"""The neural tensor network: m = Σ_h u_{k,h}·σ(W_{k,h} contracted with the entities' vectors)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, Formula, contiguous, kernels, namespace, trace
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.layout import Block, Layout
from latentdb.models.rescal import RESCALScorer
from latentdb.tables import Table

ACTIVATIONS = {
    "sigmoid": trace(lambda _, a: 1 / (1 + np.exp(-np.maximum(a, -60.0)))),
    "tanh": trace(lambda _, a: np.tanh(a)),
}


@dataclass(frozen=True)
class Network(Factorization):
    """The settings of a model with one hidden layer."""

    ranks_may_differ = True
    multilinear = False
    hidden: int = 4
    activation: str = "sigmoid"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(self.activation in ACTIVATIONS, "the activation must be sigmoid or tanh")
        self.require(isinstance(self.hidden, int) and self.hidden > 0, "hidden must be at least 1")

    @property
    def output_spread(self) -> float:
        """For scores of about unit size: the logistic function's slope is a quarter of tanh's."""
        return (4 if self.activation == "sigmoid" else 1) / self.hidden**0.5


@dataclass(frozen=True)
class NTN(Network):
    name = "ntn"

    def bind(self, table: Table, layout: Layout) -> Scorer:
        return NTNScorer(self, table, layout)


class NTNScorer(Scorer):
    def __init__(self, model: NTN, table: Table, layout: Layout) -> None:
        self.table, self.hidden = table, model.hidden
        self.activation = ACTIVATIONS[model.activation]
        # A RESCAL whose side for the last key holds one vector for each hidden unit.
        self.tensor = tensor = RESCALScorer(model, table, layout, constant=False)
        self.key, self.rank = tensor.keys[-1], tensor.ranks[-1]
        tensor.add_core(table.relations)
        core = layout.blocks[tensor.core]
        layout.blocks[tensor.core] = replace(core, shape=(*core.shape[:-1], self.hidden, self.rank))
        for name in (tensor.core, *tensor.factors.values()):
            layout.blocks[name] = replace(layout.blocks[name], degree=0, weighted=False)
        block = Block((table.relations, self.hidden), "weight", model.output_spread, 1, core.domain)
        self.output = layout.add(layout.name(table.name, "output", relational=True), block)
        self.width, self.fused = self.hidden * self.rank, (self.key,)
        self.cell_floats = tensor.cell_floats * self.hidden

    def scores(self, p: Parameters, batch: Batch) -> Node:
        sides, _, places = self.tensor.distinct_contexts(p, batch, self.key)
        xp, labels = namespace(batch.cells), batch.cells[self.key]
        places = ops.positions(labels) if places is None else places
        units = (places[:, None] * self.hidden + ops.positions(labels, self.hidden)).reshape(-1)
        factors = [sides.reshape(-1, self.rank), self.tensor.candidates(p, self.key)]
        inputs = ops.sum_products(factors, [units, xp.repeat(labels, self.hidden)])
        hidden = ops.elementwise(self.activation, inputs).reshape(-1, self.hidden)
        return ops.dots(hidden, ops.rows(p[self.output], batch.column(self.table.relation)))

    def _layer(self, p: Parameters, batch: Batch, labels: Labels) -> list[Node]:
        """A side for each cell and unit, one for each label, and the units' weights."""
        return [
            self.tensor.contexts(p, batch, self.key).reshape(-1, self.rank),
            self.tensor.candidates(p, self.key, labels),
            ops.rows(p[self.output], batch.column(self.table.relation)),
        ]

    def block(self, p: Parameters, batch: Batch, key: int, labels: Labels = None) -> Node:
        if key != self.key:
            return super().block(p, batch, key, labels)
        sides, candidates, output = self._layer(p, batch, labels)
        hidden = ops.elementwise(self.activation, sides @ candidates.T)
        return _mixed(hidden.reshape(len(batch), self.hidden, -1), output)

    def block_loss(
        self, p: Parameters, batch: Batch, key: int, labels: Labels, f: Formula, x: Array, w: Array
    ) -> Node:
        """On the CPU, the hidden units never leave the cache."""
        if key != self.key or not isinstance(batch.cells, np.ndarray):
            return super().block_loss(p, batch, key, labels, f, x, w)
        nodes = self._layer(p, batch, labels)
        tiles = partial(kernels(batch.cells).layer_tiles, f, self.activation)
        return ops.fused(lambda: tiles(*(contiguous(node.value) for node in nodes), x, w), nodes)

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        """Switch the first unit on for every cell. Logistic units start half on, and need not."""
        if self.activation is not ACTIVATIONS["tanh"]:
            return False
        self.tensor.fill_first(values, self.tensor.keys, 1.0)
        cores = values[self.tensor.core]
        cores.reshape(len(cores), -1)[:, 0], values[self.output][:, 0] = 2.0, score
        return True

    def vectors(self, p: Parameters, key: int) -> Node | None:
        return self.tensor.vectors(p, key)


def _mixed(units: Node, weights: Node) -> Node:
    """out[i, j] = Σ_h weights[i, h]·units[i, h, j]. A matrix product's own pullback is slower."""

    def pull(gradient: Array) -> None:
        if units.wanted:
            units.receive(weights.value[:, :, None] * gradient[:, None])
        if weights.wanted:
            weights.receive((units.value @ gradient[:, :, None])[:, :, 0])

    return Node(lambda: (weights.value[:, None] @ units.value)[:, 0], [units, weights], pull)
