"""What a table itself says about cells, whatever the model thinks."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentdb.tables import Box, CellIndex, Cells, Floats, Ints, Table, distinct

Mask = NDArray[np.bool_]


class Listing:
    def __init__(self, table: Table) -> None:
        self.table = table

    @cached_property
    def _weights(self) -> Floats:
        table = self.table
        return np.ones(len(table), np.float32) if table.weights is None else table.weights

    @cached_property
    def _means(self) -> Floats:
        """Each cell's mean value, at its first observation; then a NaN for unlisted cells."""
        table, weights = self.table, self._weights
        if not len(table) or (np.ptp(table.values) == 0 and weights.all()):
            return np.append(table.values, np.nan)
        first, size = table.index.find(table.cells), len(table) + 1
        totals = np.bincount(first, weights, size)
        return np.bincount(first, weights * table.values, size) / np.where(totals, totals, np.nan)

    @cached_property
    def _tuples(self) -> tuple[CellIndex, Floats, NDArray[Any]]:
        """For classes: the listed tuples, and the weight of each tuple and of each cell."""
        table, size = self.table, len(self.table) + 1
        tuples = CellIndex(table.cells[:-1], table.shape[:-1])
        totals = np.bincount(tuples.find(table.cells[:-1]), self._weights, size)
        counts = np.bincount(table.index.find(table.cells), self._weights, size)
        return tuples, np.where(totals, totals, np.nan), counts

    def known(self, cells: Cells) -> Floats:
        """The listed value, or NaN. Repeats give their weighted mean, or a class its share."""
        found = self.table.index.find(cells)
        if self.table.kind != "classes":
            return self._means[found].astype(np.float64, copy=False)
        tuples, totals, counts = self._tuples
        return counts[found] / totals[tuples.find(cells[:-1])]

    @cached_property
    def blanks(self) -> Cells:
        """The listed cells without a value, including those of weight zero."""
        table = self.table
        if table.weights is None or table.weights.all():
            return table.blanks
        masked = table.cells[:, table.weights == 0]
        masked = masked[:, np.isnan(self.known(masked))]
        if table.kind == "classes":
            masked[-1] = 0
        return distinct(np.concatenate([table.blanks, masked], axis=1), table.shape)[0]

    @cached_property
    def _blank_index(self) -> CellIndex:
        return CellIndex(self.blanks, self.table.shape)

    def is_blank(self, cells: Cells) -> Mask:
        if not self.blanks.size:
            return np.zeros(cells.shape[1], bool)
        return self._blank_index.find(cells) >= 0

    @cached_property
    def _allowed(self) -> list[tuple[Ints, CellIndex]]:
        """For each entity key, each relation's set of labels, and the pairs of set and label."""
        table, found = self.table, []
        for key in table.entity_keys:
            # Relations mostly share their sets, as one array or as one range of labels.
            every = [box.labels[key] for box in table.boxes]
            names = [
                (s[0], s[-1]) if len(s) and s[-1] - s[0] == len(s) - 1 else id(s) for s in every
            ]
            sets = dict(zip(names, every, strict=True))
            numbers = {name: number for number, name in enumerate(sets)}
            owners = np.repeat(np.arange(len(sets)), list(map(len, sets.values())))
            pairs = np.stack([owners, np.concatenate(list(sets.values()))])
            index = CellIndex(pairs, (len(sets), table.shape[key]))
            found.append((np.array([numbers[name] for name in names]), index))
        return found

    def exists(self, cells: Cells) -> Mask:
        """Whether the types allow each cell."""
        table, inside = self.table, np.ones(cells.shape[1], bool)
        if table.types:
            relations = np.zeros_like(cells[0]) if table.relation is None else cells[table.relation]
            for key, (sets, allowed) in zip(table.entity_keys, self._allowed, strict=True):
                inside &= allowed.find(np.stack([sets[relations], cells[key]])) >= 0
        return inside

    def _lists(self, chosen: Mask) -> Mask:
        """For each relation, whether it has one of the chosen observations."""
        table = self.table
        if table.relation is None:
            return np.array([chosen.any()])
        return np.bincount(table.cells[table.relation][chosen], minlength=table.relations) > 0

    @cached_property
    def _reflexive(self) -> Mask:
        subject, object_ = self.table.cells[list(self.table.pair or ())]
        return self._lists((subject == object_) & (self.table.values != 0))

    def is_stray_loop(self, cells: Cells) -> Mask:
        """Whether the subject is the object, in a relation that never lists such a cell."""
        table = self.table
        if table.pair is None:
            return np.zeros(cells.shape[1], bool)
        reflexive = self._reflexive[0 if table.relation is None else cells[table.relation]]
        return (cells[table.pair[0]] == cells[table.pair[1]]) & ~reflexive

    @cached_property
    def boxes(self) -> list[Box]:
        """The table's boxes, with padding just where each relation has it."""
        table, boxes = self.table, list(self.table.boxes)
        for key in table.entity_keys:
            pads = np.flatnonzero(table.domains[key].labels == "")
            if not len(pads):
                continue
            real = np.delete(np.arange(table.shape[key]), pads)
            is_pad = table.cells[key] == pads[0]
            padded = self._lists(is_pad)
            limits = [
                {key: labels} | ({} if table.relation is None else {table.relation: relations})
                for labels, chosen in ((pads, padded), (real, self._lists(~is_pad) | ~padded))
                if len(relations := np.flatnonzero(chosen))
            ]
            boxes = [part for box in boxes for limit in limits if (part := box.within(limit)).size]
        return [box for box in boxes if box.size]
