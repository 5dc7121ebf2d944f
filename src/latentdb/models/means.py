"""What centring took from each cell, as a term of the score."""

from latentdb.autodiff import Node, Parameters, ops
from latentdb.errors import Error
from latentdb.models.base import Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.layout import Block, Layout
from latentdb.tables import Table

MOST_MEANS = 1 << 26


class Means(Scorer):
    """The mean across one key, for each combination of the others. No solver fits it."""

    def __init__(self, table: Table, layout: Layout, key: int) -> None:
        self.table, self.sided = table, (key,)
        self.shape = (*table.shape[:key], 1, *table.shape[key + 1 :])
        block = Block(self.shape, "intercept", 0, 0)
        if block.size > MOST_MEANS:
            raise Error(f"Centring across {table.keys[key]} takes {block.size:,} means: too many.")
        self.name = layout.add(layout.name(table.name, "means"), block)

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        places = 0 * batch.cells[0]
        for labels, size in zip(batch.cells, self.shape, strict=True):
            places = places * size + labels % size
        return ops.rows(p[self.name].reshape(-1, 1), places)

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        count = self.table.shape[key] if labels is None else len(labels)
        return ops.ones(count, 1, like=p[self.name].value)

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return self.contexts(p, batch, self.sided[0]).reshape(-1)
