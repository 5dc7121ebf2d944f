"""Graph filters: a cell scores by the facts around it, when a table is seen as one matrix X.

    s = X·Aᵀ + B·X + U·Vᵀ        m = gain·bent(s) + offsets

A predicts each column from its nearest columns, and B each row from its nearest rows: that is EASE,
kept sparse. U·Vᵀ is a low-pass filter of X. Bending makes a sum of evidence act as log-odds do.
No solver fits these numbers; `training/filtering.py` works them out.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters, leaf
from latentdb.errors import Error
from latentdb.kernels import kernels
from latentdb.models.base import Factorization, Labels, Model, Scorer
from latentdb.models.batch import Batch
from latentdb.models.bias import BiasScorer
from latentdb.models.layout import Block, Layout
from latentdb.models.sum import SumScorer
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table, distinct

Sparse = Any
"""A `scipy.sparse.csr_array` of float32."""
MOST_NEIGHBOURS = 512
BLEND = 34
"""The numbers that the blocks were made with, which serve again when facts are added."""
SIDES = ("rows", "columns")

_building = threading.Lock()


@dataclass(frozen=True)
class EASE(Model):
    """The neighbours' part alone."""

    name, reads_cells, direct, subtracts = "ease", True, True, True
    neighbours: int = 64
    """How many others each row, and each column, is predicted from."""

    def __post_init__(self) -> None:
        valid = isinstance(self.neighbours, Integral) and 1 <= self.neighbours <= MOST_NEIGHBOURS
        self.require(valid, f"neighbours must be a whole number from 1 to {MOST_NEIGHBOURS}")

    def check(self, table: Table) -> None:
        if not can_filter(table):
            raise Error(
                f"{self.name} needs facts of two or more keys whose unlisted cells count as false, "
                f"and {table.name} is not such a table. Use cp, or read only its keys."
            )

    def bind(self, table: Table, layout: Layout) -> Scorer:
        self.check(table)
        return SumScorer([FilterScorer(self, table, layout), BiasScorer(table, layout)])


@dataclass(frozen=True)
class Filter(EASE, Factorization):
    """With a low-pass filter that keeps `rank` singular vectors."""

    name = "filter"

    def __post_init__(self) -> None:
        Factorization.__post_init__(self)
        EASE.__post_init__(self)


def can_filter(table: Table) -> bool:
    listed = table.kind == "facts" and table.unlisted == "zero" and len(table.entity_keys) > 1
    return listed and bool((table.values * table.row_weights).any())


def compressed(matrix: Sparse) -> tuple[Ints, Ints, Floats]:
    """As the kernels take it, always in the same types, so that they compile once."""
    starts, columns = matrix.indptr.astype(np.int64, copy=False), matrix.indices
    return starts, columns.astype(np.int32, copy=False), matrix.data


def by_neighbour(found: Ints, weights: Floats) -> Sparse:
    """The square matrix whose row n has weights[n] in the columns found[n]."""
    from scipy.sparse import csr_array

    count, width = found.shape
    starts = np.arange(count + 1, dtype=np.int32 if found.size < 2**31 else np.int64) * width
    return csr_array((weights.ravel(), found.ravel(), starts), (count, count), np.float32)


def sparse_dots(left: Sparse, right: Sparse, rows: Ints, others: Ints) -> Floats:
    """left[rows[n]] · right[others[n]] for each n."""
    from latentdb.kernels.filtering import dots

    order, out = np.argsort(rows), np.empty(len(rows), np.float32)
    sorted_out, spare = np.empty_like(out), np.zeros(left.shape[1], np.float32)
    pairs = np.int32(rows[order]), np.int32(others[order])
    dots(compressed(left), compressed(right), *pairs, spare, sorted_out)
    out[order] = sorted_out
    return out


def bent(sums: Floats) -> Floats:
    """About log(1 + s)/16, and odd. Square roots cost a fraction of a logarithm."""
    roots = np.sqrt(np.sqrt(np.sqrt(1 + np.abs(sums))))
    return np.copysign((roots - 1) / (roots + 1), sums)


class Matrix:
    """A table's true cells. A column is a label of its last entity key, and a row is a combination
    of the other keys, such as a user and an action. Those that no fact has share an empty row."""

    def __init__(self, table: Table) -> None:
        self.table, self.key = table, table.entity_keys[-1]
        self.others = [key for key in range(len(table.keys)) if key != self.key]
        self._index, sizes = None, [table.shape[key] for key in self.others]
        self.facts = table.cells[:, (table.values > 0) & (table.row_weights > 0)]
        if len(sizes) > 1:
            self._combinations = distinct(self.facts[self.others], sizes)[0]
            self._index = CellIndex(self._combinations, sizes)
            sizes = [self._combinations.shape[1] + 1]
        self.shape = sizes[0], table.shape[self.key]

    def places(self, cells: Cells) -> Ints:
        """Each cell's row, and below it its column."""
        rows = self._index.find(cells[self.others]) if self._index else cells[self.others[0]]
        return np.stack([rows % self.shape[0], cells[self.key]], dtype=np.int32)

    def cells(self, places: Ints) -> Cells:
        """The reverse of `places`, but for the empty row."""
        others = self._combinations[:, places[0]] if self._index else places[:1]
        return np.insert(others, self.key, places[1], axis=0).astype(np.int32)

    def sides(self, facts: Cells) -> tuple[Sparse, Sparse]:
        """X and Xᵀ, with a 1 for each of these cells."""
        from scipy.sparse import csr_array

        ones = csr_array((np.ones(facts.shape[1], np.float32), self.places(facts)), self.shape)
        ones.data[:] = 1
        return ones, ones.T.tocsr()


class Product:
    """s, as the product of two sparse factors plus that of two dense ones."""

    def __init__(self, sparse: list[Sparse], dense: list[Floats]) -> None:
        self.sparse, self.dense = sparse, dense

    @cached_property
    def of_rows(self) -> Sparse:
        return self.sparse[0].T.tocsr()

    @cached_property
    def of_columns(self) -> Sparse:
        return self.sparse[1].T.tocsr()

    def at(self, places: Ints) -> Floats:
        sums = sparse_dots(*self.sparse, *places)
        if self.dense[0].size:
            sums += kernels(sums).sum_products(self.dense, list(places))
        return sums

    def block(self, side: int, given: Ints, wanted: Ints, weight: float) -> Floats:
        """weight·bent(s), for each given line of the other side with the wanted ones of this."""
        from latentdb.kernels.filtering import bent_block

        run = len(wanted) and (np.diff(wanted) == 1).all()
        v = self.dense[side][slice(wanted[0], wanted[-1] + 1) if run else wanted]
        out = self.dense[1 - side][given] @ v.T
        right = self.of_columns if side else self.of_rows
        factors = compressed(self.sparse[1 - side]), compressed(right)
        spare = np.zeros(right.shape[1], np.float32)
        bent_block(*factors, np.int32(given), np.int32(wanted), np.float32(weight), spare, out)
        return out


class FilterScorer(Scorer):
    """Each side has two blocks. In `links`, a line has a weight for each of its neighbours, then
    one with which it counts for each of them, then a scale for its own facts. The other is U or V.
    """

    tiled, cell_floats = True, 16

    def __init__(self, model: EASE, table: Table, layout: Layout) -> None:
        self.table, self.matrix, rank = table, Matrix(table), getattr(model, "rank", 0)
        self.width = 200 + rank
        self.found: list[Ints] = []
        self.links, self.dense = (
            [layout.name(table.name, side, part) for side in SIDES] for part in ("links", "factor")
        )
        for count, links, factor in zip(self.matrix.shape, self.links, self.dense, strict=True):
            found = layout.saved_rows.get(links)
            if found is None:
                raise Error(f"{model.name} is part of no sum. Make it a member of a stack.")
            if found.shape[1] != count or found.max() >= count:
                raise Error("a neighbour is out of range")
            self.found.append(found.T)
            layout.add(links, Block((count, 2 * len(found) + 1), "weight", 0, 0, rows=found))
            layout.add(factor, Block((count, rank), "entity", 0, 0))
        self.gain = layout.add(layout.name(table.name, "gain"), Block((1, 1), "weight", 0, 0))
        self.blend = layout.add(layout.name(table.name, "blend"), Block((BLEND, 1), "weight", 0, 0))
        self._built: tuple[Any, Product] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": None}

    def product(self, values: Mapping[str, Any]) -> Product:
        with _building:
            if self._built is None or self._built[0] is not values[self.links[0]]:
                self._built = values[self.links[0]], self._build(values)
            return self._built[1]

    def _build(self, values: Mapping[str, Any]) -> Product:
        from scipy import sparse

        weights, facts = [], []
        sides = self.matrix.sides(self.matrix.facts)
        for name, found, ones in zip(self.links, self.found, sides, strict=True):
            forward, backward = np.hsplit(values[name][:, :-1], 2)
            weights.append(by_neighbour(found, forward) + by_neighbour(found, backward).T)
            ones.data *= values[name][:, -1].repeat(np.diff(ones.indptr))
            facts.append(ones)
        pairs = [facts[0], weights[0]], [weights[1], facts[1]]
        return Product(
            [sparse.hstack(pair, "csr") for pair in pairs],
            [np.ascontiguousarray(values[name], np.float32) for name in self.dense],
        )

    def scores(self, p: Parameters, batch: Batch) -> Node:
        sums = self.product(p.values).at(self.matrix.places(batch.cells))
        return leaf(p.values[self.gain][0] * bent(sums))

    def block(self, p: Parameters, batch: Batch, key: int, labels: Labels = None) -> Node:
        matrix, product, gain = self.matrix, self.product(p.values), p.values[self.gain].item()
        labels = np.arange(self.table.shape[key]) if labels is None else labels
        if key == matrix.key:
            return leaf(product.block(1, matrix.places(batch.cells)[0], labels, gain))
        # Contexts that differ only in their column meet the same rows.
        groups, places = batch.distinct([other for other in matrix.others if other != key])
        if 4 * len(groups) > len(batch) and len(matrix.others) > 1:
            return super().block(p, batch, key, labels)
        out = np.empty((len(batch), len(labels)), np.float32)
        rows = matrix.places(groups.crossed(key, labels).cells)[0].reshape(len(groups), -1)
        for group, wanted in enumerate(rows):
            at = [group] if places is None else np.flatnonzero(places == group)
            out[at] = product.block(0, batch.cells[matrix.key, at], wanted, gain)
        return leaf(out)

    def vectors(self, p: Parameters, key: int) -> Node | None:
        own = key == self.matrix.key
        factor = p[self.dense[own]]
        return factor if factor.value.size and (own or len(self.matrix.others) == 1) else None
