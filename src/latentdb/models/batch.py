"""Cells on a device, with whatever models have worked out about them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from latentdb.autodiff import ops
from latentdb.kernels import Array, contiguous, namespace

Result = TypeVar("Result")

FEW_CELLS = 1 << 15
"""On a GPU, merging fewer cells than this saves less than waiting for their count costs."""


class Batch:
    """Cells to score. A batch that is scored again and again is sorted and looked up only once."""

    def __init__(self, cells: Array, shape: Sequence[int], features: Array = None) -> None:
        self.cells = contiguous(cells)
        """int32, of shape (keys, cells)."""
        self.shape = shape
        self.features = features
        """Shape (cells, features), for a model that has any."""
        self._known: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return int(self.cells.shape[1])

    def remember(self, key: Hashable, work: Callable[[], Result]) -> Result:
        if key not in self._known:
            self._known[key] = work()
        return self._known[key]

    def column(self, key: int | None) -> Array:
        """A key's labels; zeros for None, the relation key of a table that has none."""
        if key is None:
            return self.remember("zeros", lambda: namespace(self.cells).zeros_like(self.cells[0]))
        return self.cells[key]

    def distinct(self, keys: Sequence[int]) -> tuple["Batch", Array | None]:
        """One cell for each combination of these keys, sorted by them, and each cell's place there.

        The places are None where the batch is already so. On a GPU, few cells are merely sorted.
        """
        merged, places = self.remember(("distinct", *keys), lambda: self._distinct(keys))
        return merged or self, places

    def _distinct(self, keys: Sequence[int]) -> tuple["Batch | None", Array | None]:
        xp = namespace(self.cells)
        codes, span = xp.zeros_like(self.cells[0], dtype=xp.int64), 1
        for key in keys:
            if span * self.shape[key] >= 2**62:
                codes, span = xp.unique_inverse(codes).inverse_indices, len(self)
            codes, span = codes * self.shape[key] + self.cells[key], span * self.shape[key]
        if xp is not np and len(self) < FEW_CELLS:
            order = xp.argsort(codes)
            return Batch(self.cells[:, order], self.shape), xp.astype(xp.argsort(order), xp.int32)
        if xp.all(codes[1:] > codes[:-1]):
            return None, None
        codes, places = xp.unique_inverse(codes)
        example = xp.empty_like(codes)
        example[places] = xp.astype(ops.positions(places), xp.int64)
        return Batch(self.cells[:, example], self.shape), xp.astype(places, xp.int32)

    def crossed(self, key: int, labels: Array | None) -> "Batch":
        """Every cell with each of the labels (by default all) in `key`, which varies fastest."""

        def cross() -> tuple[Batch, Array]:
            xp = namespace(self.cells)
            chosen = ops.positions(self.cells, self.shape[key]) if labels is None else labels
            cells = xp.repeat(self.cells, len(chosen), axis=1)
            cells[key] = xp.tile(chosen, (len(self),))
            features = self.features
            features = None if features is None else xp.repeat(features, len(chosen), axis=0)
            # Holding the labels keeps their id from being reused.
            return Batch(cells, self.shape, features), labels

        return self.remember(("crossed", key, id(labels)), cross)[0]
