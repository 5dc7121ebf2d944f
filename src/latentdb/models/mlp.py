"""Knowledge Vault's network: m = Σ_h u_h·σ(Σ_n ⟨v_{h,n}, a_{i_n}⟩ + b_h), over all keys n."""

from dataclasses import dataclass

from latentdb.autodiff import Node, Parameters, ops
from latentdb.models.base import Scorer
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
        block = Block((hidden, 1), "weight", hidden**-0.5, 1)
        self.output = layout.add(layout.name(table.name, "output"), block)

    def _input(self, p: Parameters, batch: Batch, key: int) -> Node:
        """One key's share of the hidden layer's input; the first key brings the bias."""
        by_label = len(batch) > self.table.shape[key]
        share = (
            self.candidates(p, key, None if by_label else batch.cells[key]) @ p[self.inputs[key]]
        )
        share = share if key else share + p[self.bias]
        return ops.rows(share, batch.cells[key] if by_label else None)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        inputs = ops.add(self._input(p, batch, key) for key in self.factors)
        hidden = ops.elementwise(self.activation, inputs)
        every = ops.positions(batch.cells[0])
        return ops.sum_products([hidden, p[self.output].T], [every, batch.column(None)])
