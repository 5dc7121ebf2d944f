"""A table's loss a few observations at a time, with unlisted cells drawn to go with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, namespace
from latentdb.models import Batch
from latentdb.objectives.data_term import DataTerm, Summand

UNIFORM_SHARE = 0.25
"""The share of a key's draws that ignore frequency, so that rare labels are reached too."""


@dataclass(frozen=True)
class Minibatch:
    terms: list[Summand]
    touched: list[tuple[int, Array]]
    """Keys, and labels of theirs that the terms use; None for all."""


class Membership:
    """Tells which cells are in a fixed set, on the device."""

    def __init__(self, cells: Array, shape: Sequence[int]) -> None:
        self.shape, xp = shape, namespace(cells)
        self.grid = None
        if np.prod(shape, dtype=float) <= 1 << 26:
            self.grid = xp.zeros(int(np.prod(shape)), dtype=xp.bool, device=cells.device)
            self.grid[self._codes(cells)] = True
        else:
            self.codes = xp.sort(self._codes(cells), stable=False)
            # On the host, a bit for each hash spares most cells the search.
            self.bits, self.hashes = min(len(self.codes).bit_length() + 7, 31), None
            if xp is np:
                self.hashes = np.zeros(1 << self.bits - 3, np.uint8)
                np.bitwise_or.at(self.hashes, *self._hash(self.codes))

    def _hash(self, codes: Array) -> tuple[Array, Array]:
        """A byte, and one bit of it."""
        mixed = (codes * 0x1E3779B97F4A7C15) >> (64 - self.bits)
        return mixed >> 3, 1 << (mixed.astype(np.uint8) & 7)

    def _codes(self, cells: Array) -> Array:
        # Past 2⁶³ cells the codes wrap round. Odd radices keep them as good as distinct.
        xp = namespace(cells)
        codes = xp.astype(cells[0], xp.int64)
        for labels, size in zip(cells[1:], self.shape[1:], strict=True):
            codes = codes * (size if self.grid is not None else size | 1) + labels
        return codes

    def __call__(self, cells: Array) -> Array:
        codes = self._codes(cells)
        if self.grid is not None:
            return self.grid[codes]
        if self.hashes is None:
            return self._search(codes)
        places, bits = self._hash(codes)
        found = self.hashes.take(places) & bits > 0
        found[found] = self._search(codes[found])
        return found

    def _search(self, codes: Array) -> Array:
        return self.codes[namespace(codes).searchsorted(self.codes[:-1], codes)] == codes


class Proposal:
    """Draws one key's labels by a power of their frequency, in constant time for each."""

    def __init__(self, data_term: DataTerm, key: int, power: float, uniform: float) -> None:
        size = data_term.table.shape[key]
        weights = np.bincount(data_term.cells[key], minlength=size) ** power
        chances = (1 - uniform) * weights / weights.sum() + uniform / size
        # A label has as many slots as its chance deserves, and the slots then define its chance.
        slots = np.ceil(chances * 8 * size).astype(int)
        self.slots = data_term.device.ints(np.repeat(np.arange(size), slots))
        self.chances = data_term.device.floats(slots / slots.sum())

    def draw(self, count: int, rng: Any) -> Array:
        return self.slots[rng.integers(len(self.slots), size=count)]


class Candidates:
    """The labels that types allow in one key. Boxes with the same ones share a row."""

    def __init__(self, data_term: DataTerm, key: int) -> None:
        table, self._device = data_term.table, data_term.device
        rows: dict[bytes, int] = {}
        row_of = [rows.setdefault(box.labels[key].tobytes(), len(rows)) for box in table.boxes]
        self._sets, self._size = [np.frombuffer(own, np.int32) for own in rows], table.shape[key]
        counts = np.array(list(map(len, self._sets)))
        self.row_of, self.counts, self._starts, self._labels = map(
            self._device.ints, (row_of, counts, counts.cumsum() - counts, np.r_[*self._sets, 0])
        )

    @cached_property
    def barred(self) -> Array:
        """For each row, 0 for the labels that it allows, and far below any score for the others."""
        barred = np.full((len(self._sets), self._size), -1e30, self._device.dtype)
        for row, labels in zip(barred, self._sets, strict=True):
            row[labels] = 0
        return self._device.floats(barred)

    def draw(self, boxes: Array, rng: Any) -> Array:
        """For each box one of its labels, uniformly."""
        rows = self.row_of[boxes]
        counts = namespace(rows).clip(self.counts[rows], 1, None)
        return self._labels[self._starts[rows] + rng.integers(1 << 62, size=len(rows)) % counts]


class Stream:
    """Unbiased minibatches of an elementwise loss."""

    zeros_per_observation, terms_per_batch = 4, 1

    def __init__(self, data_term: DataTerm) -> None:
        self.data_term, self.scorer, self.table = data_term, data_term.scorer, data_term.table

    @cached_property
    def cells(self) -> Array:
        return self.data_term.device.ints(self.data_term.cells)

    @cached_property
    def features(self) -> Array:
        return self.data_term.device.floats(self.data_term.features)

    @cached_property
    def x(self) -> Array:
        return self.data_term.device.floats(self.data_term.x)

    @cached_property
    def w(self) -> Array:
        return self.data_term.device.floats(self.data_term.weights)

    def __len__(self) -> int:
        return len(self.data_term)

    @property
    def cost(self) -> float:
        """Of one observation in a minibatch, as in `Pass.cost`."""
        return self.data_term.cell_cost * (
            1 + self.zeros_per_observation * bool(self.data_term.zero_weight)
        )

    @cached_property
    def listed(self) -> Membership:
        cells = np.concatenate([self.data_term.cells, self.data_term.blanks], axis=1)
        return Membership(self.data_term.device.ints(cells), self.table.shape)

    @cached_property
    def proposals(self) -> list[Proposal]:
        return [
            Proposal(self.data_term, key, 1, UNIFORM_SHARE) for key in range(len(self.table.keys))
        ]

    def cells_for(self, share: float, count: int, rng: Any) -> tuple[Array, Array]:
        """Cells, with weights that make their sum an estimate of this share of the sum over all.

        Frequent labels are drawn more often, since theirs are the cells with high scores.
        """
        if self.table.types:
            return self._typed_cells(share, count, rng)
        labels = [proposal.draw(count, rng) for proposal in self.proposals]
        weights: Array = share / count
        for proposal, drawn in zip(self.proposals, labels, strict=True):
            weights = weights / proposal.chances[drawn]
        return namespace(weights).stack(labels), weights

    @cached_property
    def candidates(self) -> dict[int, Candidates]:
        typed = self.table.entity_keys if self.table.types else ()
        return {key: Candidates(self.data_term, key) for key in typed}

    @cached_property
    def _boxes(self) -> tuple[Array, Array, list[Candidates]]:
        """The boxes' chances added up, the cells that a draw of each stands for, and their labels.

        Half the draws ignore size, or those of many arguments would take them all.
        """
        sizes = np.array([float(box.size) for box in self.table.boxes])
        chances = (sizes / sizes.sum() + (sizes > 0) / np.count_nonzero(sizes)) / 2
        keys, floats = range(len(self.table.keys)), self.data_term.device.floats
        labels = [self.candidates.get(key) or Candidates(self.data_term, key) for key in keys]
        return floats(chances.cumsum()[:-1]), floats(sizes / np.maximum(chances, 1e-300)), labels

    def _typed_cells(self, share: float, count: int, rng: Any) -> tuple[Array, Array]:
        xp, (edges, weights, keys) = namespace(self.x), self._boxes
        boxes = xp.searchsorted(edges, rng.random(count), side="right")
        return xp.stack([key.draw(boxes, rng) for key in keys]), weights[boxes] * (share / count)

    def zeros_for(self, share: float, count: int, rng: Any) -> tuple[Array, Array]:
        """The same for the unlisted zeros."""
        cells, weights = self.cells_for(share, count, rng)
        return cells, weights * ~self.listed(cells) * self.data_term.zero_weight

    def batch(self, rows: Array) -> Batch:
        features = None if self.features is None else self.features[rows]
        return Batch(namespace(rows).take(self.cells, rows, axis=1), self.table.shape, features)

    def minibatch(self, rows: Array, rng: Any) -> Minibatch:
        """The loss of these observations, and their share of the loss of all other cells."""
        xp, data_term = namespace(rows), self.data_term
        batch, share = self.batch(rows), len(rows) / len(self)
        parts, count = (
            [(batch.cells, self.x[rows], self.w[rows])],
            self.zeros_per_observation * len(rows),
        )
        if data_term.zero_weight:
            cells, weights = self.zeros_for(share, count, rng)
            parts.append((cells, xp.zeros_like(weights), weights))
        if data_term.everywhere:
            weight, value = data_term.everywhere
            cells, weights = self.cells_for(share * weight, count, rng)
            parts.append((cells, xp.full_like(weights, value), weights))
        cells, x, w = (xp.concat(arrays, axis=-1) for arrays in zip(*parts, strict=True))
        batch = Batch(cells, self.table.shape, batch.features)

        def term(p: Parameters) -> Node:
            return ops.loss(data_term.loss, self.scorer.scores(p, batch), x, w)

        return Minibatch([term], list(enumerate(batch.cells)))
