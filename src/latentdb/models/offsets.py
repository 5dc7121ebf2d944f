"""The second stage's offsets: m = Σ over margins of a number for the cell's labels in them.

A margin is some of a table's keys. Its numbers are worked out from the data, not trained, and a
combination of labels that it does not hold has the offset 0.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters, leaf
from latentdb.models.base import Labels, Model, Scorer
from latentdb.models.batch import Batch
from latentdb.models.layout import Block, Layout
from latentdb.models.sum import SumScorer
from latentdb.tables import CellIndex, Floats, Ints, Table

Keys = tuple[int, ...]
MOST_COMBINATIONS = 64


def block_name(layout: Layout, table: Table, keys: Keys | None = None) -> str:
    """That of a margin's offsets, or without keys, of the effects that they were made from."""
    return layout.name(table.name, "effects" if keys is None else ",".join(map(str, keys)))


def _add_block(layout: Layout, name: str, width: int) -> Ints:
    rows = layout.rows(name, lambda: np.empty((width, 0), np.int32))
    layout.add(name, Block((rows.shape[1], 1), "weight", 0, 1, rows=rows))
    return rows


@dataclass(frozen=True)
class Offsets(Model):
    """An effect is a column (source, statistic, then 1 for each key of its margin, else 0)."""

    name = "offsets"

    def bind(self, table: Table, layout: Layout) -> Scorer:
        effects = _add_block(layout, block_name(layout, table), 2 + len(table.keys))
        margins = {tuple(np.flatnonzero(effect[2:]).tolist()) for effect in effects.T}
        return SumScorer([MarginScorer(table, layout, keys) for keys in sorted(margins) or [(0,)]])


class MarginScorer(Scorer):
    """Along a key outside the margin it is a row offset. Along one inside it is a sparse part,
    unless the margin's other keys have so few combinations that a product with them is cheaper."""

    cell_floats = 8

    def __init__(self, table: Table, layout: Layout, keys: Keys) -> None:
        self.table, self.margin, self.offsets = table, keys, block_name(layout, table, keys)
        self.rows = _add_block(layout, self.offsets, len(keys))
        size = math.prod(self._shape(keys))
        self.width = 8 + int(500 * self.rows.shape[1] / size)
        self.sided = [
            key
            for key, labels in enumerate(table.shape)
            if key not in keys or size <= labels * min(self.width, MOST_COMBINATIONS)
        ]
        self._matrices: dict[int, tuple[CellIndex, Any]] = {}

    def _shape(self, keys: Keys | list[int]) -> list[int]:
        return [self.table.shape[key] for key in keys]

    @cached_property
    def _index(self) -> CellIndex:
        return CellIndex(self.rows, self._shape(self.margin))

    def _column(self, p: Parameters, labels: Ints) -> Floats:
        values, at = p[self.offsets].value, self._index.find(labels)
        column = np.zeros((len(at), 1), values.dtype)
        column[at >= 0] = values[at[at >= 0]]
        return column

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return leaf(self._column(p, batch.cells[list(self.margin)])[:, 0])

    def _combinations(self, cells: Ints, key: int) -> tuple[Ints, int]:
        """The number of each cell's labels in the margin's other keys, and how many there are."""
        others = [at for at, own in enumerate(self.margin) if own != key]
        shape = [self.table.shape[self.margin[at]] for at in others]
        numbers = np.ravel_multi_index(tuple(cells[others]), shape) if others else 0 * cells[0]
        return numbers, math.prod(shape)

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        if key not in self.margin:
            return self.scores(p, batch).reshape(-1, 1)
        numbers, count = self._combinations(batch.cells[list(self.margin)], key)
        return leaf(np.eye(count, dtype=p[self.offsets].value.dtype)[numbers])

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        values, size = p[self.offsets].value, self.table.shape[key]
        if key not in self.margin:
            return leaf(np.ones((size if labels is None else len(labels), 1), values.dtype))
        numbers, count = self._combinations(self.rows, key)
        dense = np.zeros((size, count), values.dtype)
        dense[self.rows[self.margin.index(key)], numbers] = values[:, 0]
        return leaf(dense if labels is None else dense[labels])

    def support(
        self, p: Parameters, batch: Batch, key: int, labels: Labels = None
    ) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and values of the non-zero scores of `block`."""
        from scipy.sparse import csr_array

        others, count = [other for other in self.margin if other != key], self.rows.shape[1]
        if key not in self._matrices:
            own = self.margin.index(key)
            contexts = np.delete(self.rows, own, axis=0)
            index = CellIndex(contexts, self._shape(others))
            # Entries count from 1, and the empty last row is that of unknown contexts.
            entries = np.arange(1, count + 1), (index.find(contexts), self.rows[own])
            self._matrices[key] = index, csr_array(entries, (count + 1, self.table.shape[key]))
        index, matrix = self._matrices[key]
        found = matrix[index.find(batch.cells[others])]
        found = (found if labels is None else found[:, labels]).tocoo()
        return found.row, found.col, p[self.offsets].value[found.data - 1, 0]

    def upper_bound(self, p: Parameters) -> Floats:
        """For each relation, a number that none of its scores exceeds."""
        values, bounds = p[self.offsets].value[:, 0], np.zeros(self.table.relations)
        if self.table.relation not in self.margin:
            return bounds + values.max(initial=0)
        np.maximum.at(bounds, self.rows[self.margin.index(self.table.relation)], values)
        return bounds
