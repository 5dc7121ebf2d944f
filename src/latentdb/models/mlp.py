"""Knowledge Vault's network: m = Σ_h u_h·σ(Σ_n ⟨v_{h,n}, a_{i_n}⟩ + b_h), over all keys n."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, contiguous
from latentdb.models.base import Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.models.ntn import ACTIVATIONS, Network
from latentdb.tables import Table


@dataclass(frozen=True)
class MLP(Network):
    name = "mlp"
    hidden: int = 64

    def bind(self, table: Table, layout: Layout) -> Scorer:
        return MLPScorer(self, table, layout)


class MLPScorer(Factored):
    def __init__(self, model: MLP, table: Table, layout: Layout) -> None:
        super().__init__(table, layout)
        self.activation, hidden = ACTIVATIONS[model.activation], model.hidden
        self.tanh = model.activation == "tanh"
        self.width, self.cell_floats = 8 * hidden, (5 + len(table.keys)) * hidden
        self.inputs = []
        for key, column in enumerate(table.keys):
            rank = model.rank_of(table, key)
            self.add_factor(key, rank, Block((), "entity", rank**-0.25, 0))
            block = Block((rank, hidden), "weight", rank**-0.25, 0)
            self.inputs.append(layout.add(layout.name(table.name, "input", column), block))
        self.bias = layout.add(
            layout.name(table.name, "bias"), Block((1, hidden), "intercept", 0, 0)
        )
        block = Block((hidden, 1), "weight", model.output_spread, 1)
        self.output = layout.add(layout.name(table.name, "output"), block)

    def _input(self, p: Parameters, key: int, labels: Labels) -> Node:
        """One key's share of the hidden layer's input; the first key brings the bias."""
        by_label = labels is not None and len(labels) > self.table.shape[key]
        share = self.candidates(p, key, None if by_label else labels) @ p[self.inputs[key]]
        share = share if key else share + p[self.bias]
        return ops.rows(share, labels if by_label else None)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        inputs = ops.add(self._input(p, key, batch.cells[key]) for key in self.factors)
        hidden = ops.elementwise(self.activation, inputs)
        every = ops.positions(batch.cells[0])
        return ops.sum_products([hidden, p[self.output].T], [every, batch.column(None)])

    def block(self, p: Parameters, batch: Batch, key: int, labels: Labels = None) -> Node:
        others = [self._input(p, n, batch.cells[n]) for n in self.factors if n != key]
        if others and isinstance(batch.cells, np.ndarray):
            # tanh(a) = 2·σ(2a) − 1
            output = p[self.output].reshape(1, -1)
            parts = ops.add(others), self._input(p, key, labels), output
            if layer := _crossed_layer(*(part * 2.0 if self.tanh else part for part in parts)):
                return layer + ops.total(output, axis=1) * -1.0 if self.tanh else layer
        return super().block(p, batch, key, labels)

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        """The first unit is switched on for every cell."""
        for name in self.inputs:
            values[name][:, 0] = 0
        values[self.bias][0, 0], values[self.output][0, 0] = 4.0, score
        return True


def _crossed_layer(rows: Node, columns: Node, output: Node) -> Node | None:
    """out[i, j] = Σ_h output[h]·σ(rows[i, h] + columns[j, h]); None beyond the kernel's range."""
    from latentdb.kernels import crossed

    if any(np.abs(node.value).max(initial=0) > crossed.LARGEST_INPUT for node in (rows, columns)):
        return None
    a, b, weights = np.exp(-rows.value), np.exp(-columns.value), output.value[0]

    def pull(gradient: Array) -> None:
        by_row, by_column, units = crossed.slopes(a, b, contiguous(gradient))
        shares = by_row * weights, by_column * weights, units.sum(axis=0, keepdims=True)
        for node, share in zip((rows, columns, output), shares, strict=True):
            if node.wanted:
                node.receive(share)

    return Node(lambda: crossed.outputs(a, b, weights), [rows, columns, output], pull)
