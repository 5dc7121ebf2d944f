"""The best cells seen so far, overall or for each label of one key."""

from collections.abc import Callable, Sequence

import numpy as np

from latentdb.fitted.listing import Mask
from latentdb.tables import Cells, Floats, Ints, pack


def places(groups: Ints) -> Ints:
    """Each item's position within its group, for sorted groups."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


class Leaders:
    """Keeps `top` cells for each group. A group's floor is what a newcomer must beat."""

    def __init__(
        self, shape: Sequence[int], top: int, per: int | None, labels: Ints, floors: Floats
    ) -> None:
        self.shape, self.top, self.per = shape, top, per
        self._labels, self._floors = labels, floors
        self._cells = [np.zeros((len(shape), 0), np.int32)]
        self._scores: list[Floats] = [np.zeros(0)]
        self._waiting = 0

    @classmethod
    def empty(
        cls, shape: Sequence[int], top: int, per: int | None, floor: float = -np.inf
    ) -> "Leaders":
        groups = 1 if per is None else shape[per]
        return cls(shape, top, per, np.arange(groups, dtype=np.int32), np.full(groups, floor))

    def branch(self, labels: Ints | None, contexts: Cells) -> "Leaders":
        """An empty one with the same floors, for the groups of these labels or contexts."""
        if labels is None:
            labels = self._labels if self.per is None else np.unique(contexts[self.per])
        return Leaders(self.shape, self.top, self.per, labels, self.floors_of(labels))

    def groups(self, cells: Cells) -> Ints:
        return np.zeros(cells.shape[1], np.int32) if self.per is None else cells[self.per]

    def floors_of(self, groups: Ints) -> Floats:
        if len(self._floors) == 1:
            return np.full(len(groups), self._floors[0])
        return self._floors[np.searchsorted(self._labels, groups)]

    def offer(self, cells: Cells, scores: Floats) -> None:
        self._cells.append(cells)
        self._scores.append(scores)
        self._waiting += len(scores)
        # Sorting only when the newcomers are a fair share keeps the total work linear.
        if 4 * self._waiting > len(self._scores[0]):
            self.best()

    def offer_tile(
        self,
        tile: Floats,
        contexts: Cells,
        key: int,
        labels: Ints,
        admits: Callable[[Cells], Mask],
        rescored: Callable[[Cells], Floats] | None = None,
    ) -> None:
        """Offer the admitted cells of a tile, which is overwritten. With `rescored`, which gives
        their scores, the tile holds only the most that those can be.

        Asking `admits` is slow, so the best few go first and raise the floors against the rest.
        """
        axis = None if self.per is None else 0 if self.per == key else 1
        few, rivals = 2 * self.top, tile.size if axis is None else tile.shape[axis]
        while True:
            if axis == 0:
                floors = self.floors_of(labels)
            else:
                floors = self.floors_of(self.groups(contexts))
                live = np.flatnonzero(tile.max(axis=1) > floors)
                if not len(live):
                    return
                tile, contexts, floors = tile[live], contexts[:, live], floors[live, None]
                rivals = tile.size if axis is None else rivals
            passing = tile > floors
            crowded = np.count_nonzero(passing) > 2 * few * tile.size // rivals
            if crowded:
                ordered = np.partition(tile, rivals - few, axis=axis)
                passing &= tile >= ordered.take([rivals - few], axis=axis)
            rows, columns = np.divmod(np.flatnonzero(passing), len(labels))
            cells = contexts.take(rows, axis=1)
            cells[key] = labels[columns]
            admitted = admits(cells)
            cells = cells.compress(admitted, axis=1)
            self.offer(cells, rescored(cells) if rescored else tile[rows, columns][admitted])
            if not crowded:
                return
            tile[rows, columns], few = -np.inf, 4 * few

    def best(self) -> tuple[Cells, Floats]:
        """The leaders and their scores, by group and then from the best."""
        if self._waiting:
            cells, scores = np.concatenate(self._cells, axis=1), np.concatenate(self._scores)
            kept = np.unique(pack(cells, self.shape), return_index=True)[1]
            kept = kept[np.lexsort((-scores[kept], self.groups(cells)[kept]))]
            groups = self.groups(cells)[kept]
            place = places(groups)
            last = place == self.top - 1
            full = np.searchsorted(self._labels, groups[last])
            self._floors[full] = np.maximum(self._floors[full], scores[kept[last]])
            kept = kept[place < self.top]
            self._cells, self._scores, self._waiting = [cells.take(kept, axis=1)], [scores[kept]], 0
        return self._cells[0], self._scores[0]
