"""Rectangular sets of cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from latentdb.tables.cells import Cells, Ints


@dataclass(frozen=True, eq=False)
class Box:
    """Every combination of the given labels: one sorted int32 array of them for each key."""

    labels: tuple[NDArray[np.int32], ...]

    @classmethod
    def whole(cls, shape: Sequence[int]) -> "Box":
        return cls(tuple(np.arange(size, dtype=np.int32) for size in shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.labels)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def within(self, limits: Mapping[int, Ints]) -> "Box":
        """The part whose labels, for each key in `limits`, are among the given ones."""
        return Box(
            tuple(
                labels[np.isin(labels, limits[key])] if key in limits else labels
                for key, labels in enumerate(self.labels)
            )
        )

    def contexts(self, key: int) -> "Box":
        """One cell for each combination of the other keys."""
        return Box((*self.labels[:key], self.labels[key][:1], *self.labels[key + 1 :]))

    def cells(self, start: int = 0, stop: int | None = None, first: int | None = None) -> Cells:
        """A range of the cells in lexical order, or with key `first` varying slowest."""
        position = np.arange(start, self.size if stop is None else min(stop, self.size))
        cells = np.empty((len(self.labels), len(position)), np.int32)
        for key in sorted(range(len(cells)), key=lambda key: (key == first, -key)):
            position, at = np.divmod(position, max(len(self.labels[key]), 1))
            cells[key] = self.labels[key][at]
        return cells

    def sample(self, count: int, rng: np.random.Generator) -> Cells:
        """Cells drawn uniformly, with replacement."""
        return np.stack([labels[rng.integers(len(labels), size=count)] for labels in self.labels])

    def contains(self, cells: Ints) -> NDArray[np.bool_]:
        inside = [np.isin(*pair) for pair in zip(cells, self.labels, strict=True)]
        return np.all(inside, axis=0)
