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
        self.table, self.reads, self.offsets = table, keys, block_name(layout, table, keys)
        self.rows = _add_block(layout, self.offsets, len(keys))
        size = math.prod(self._shape(keys))
        self.width = 8 + int(500 * self.rows.shape[1] / size)
        self.sided = [
            key
            for key, labels in enumerate(table.shape)
            if key not in keys or size <= labels * min(self.width, MOST_COMBINATIONS)
        ]
        self._runs: dict[int, tuple[Any, ...]] = {}

    def _shape(self, keys: Keys | list[int]) -> list[int]:
        return [self.table.shape[key] for key in keys]

    @cached_property
    def _index(self) -> CellIndex:
        return CellIndex(self.rows, self._shape(self.reads))

    def _column(self, p: Parameters, labels: Ints) -> Floats:
        values, at = p[self.offsets].value, self._index.find(labels)
        column = np.zeros((len(at), 1), values.dtype)
        column[at >= 0] = values[at[at >= 0]]
        return column

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return leaf(self._column(p, batch.cells[list(self.reads)])[:, 0])

    def _combinations(self, cells: Ints, key: int) -> tuple[Ints, int]:
        """The number of each cell's labels in the margin's other keys, and how many there are."""
        others = [at for at, own in enumerate(self.reads) if own != key]
        shape = [self.table.shape[self.reads[at]] for at in others]
        numbers = np.ravel_multi_index(tuple(cells[others]), shape) if others else 0 * cells[0]
        return numbers, math.prod(shape)

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        if key not in self.reads:
            return self.scores(p, batch).reshape(-1, 1)
        numbers, count = self._combinations(batch.cells[list(self.reads)], key)
        return leaf(np.eye(count, dtype=p[self.offsets].value.dtype)[numbers])

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        values, size = p[self.offsets].value, self.table.shape[key]
        if key not in self.reads:
            return leaf(np.ones((size if labels is None else len(labels), 1), values.dtype))
        numbers, count = self._combinations(self.rows, key)
        dense = np.zeros((size, count), values.dtype)
        dense[self.rows[self.reads.index(key)], numbers] = values[:, 0]
        return leaf(dense if labels is None else dense[labels])

    def support(self, p: Parameters, batch: Batch, key: int, labels: Ints) -> tuple[Ints, Floats]:
        """Places in the flattened `block`, and the offset of each. The labels are distinct."""
        others, own = [other for other in self.reads if other != key], self.reads.index(key)
        if key not in self._runs:
            contexts = np.delete(self.rows, own, axis=0)
            index = CellIndex(contexts, self._shape(others))
            # A context goes by its first row, and the one after the last is for unknown contexts.
            firsts = index.find(contexts)
            order, sizes = np.argsort(firsts), np.bincount(firsts, minlength=len(firsts) + 1)
            self._runs[key] = index, order, self.rows[own, order], sizes.cumsum(), sizes
        index, order, ends, stops, sizes = self._runs[key]
        found = index.find(batch.cells[others])
        sizes = sizes[found]
        entries = np.arange(sizes.sum()) + np.repeat(stops[found] - sizes.cumsum(), sizes)
        columns = np.full(self.table.shape[key], -1, np.int32)
        columns[labels] = np.arange(len(labels))
        columns = columns[ends[entries]]
        kept = np.flatnonzero(columns >= 0)
        places = np.repeat(np.arange(len(found)) * len(labels), sizes)[kept] + columns[kept]
        return places, p[self.offsets].value[order[entries[kept]], 0]

    def upper_bound(self, p: Parameters) -> Floats:
        """For each relation, a number that none of its scores exceeds."""
        values, bounds = p[self.offsets].value[:, 0], np.zeros(self.table.relations)
        if self.table.relation not in self.reads:
            return bounds + values.max(initial=0)
        np.maximum.at(bounds, self.rows[self.reads.index(self.table.relation)], values)
        return bounds
