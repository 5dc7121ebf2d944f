"""One numbering of all labels, and a table's answers by those numbers."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentdb.queries.source import Source
from latentdb.tables import Cells, Domain, Floats, Ints, Table, distinct

HELD_CELLS = 2**20
BLOCK_ADVANTAGE = 16
"""A block is worth computing if at least one in this many of its cells is wanted."""


class Numbering:
    """Equal text gets one id in every domain, so that any two columns can be joined."""

    def __init__(self, domains: Sequence[Domain]) -> None:
        ids, self.labels = pd.factorize(np.concatenate([d.labels for d in domains], dtype=object))
        ends = np.cumsum([len(domain) for domain in domains])
        self.ids: dict[Domain, Ints] = dict(zip(domains, np.split(ids, ends[:-1]), strict=True))

    def numbers(self, domain: Domain) -> Ints:
        """By id, the label's number in the domain, or -1."""
        numbers = np.full(len(self.labels), -1, np.int32)
        numbers[self.ids[domain]] = np.arange(len(domain))
        return numbers


class Lookup:
    """A source's answers by label id. Arguments are one array for each key, and broadcast."""

    def __init__(
        self, source: Source, numbering: Numbering, true: Callable[[Table], Cells]
    ) -> None:
        self.table, self._source, self._numbering = source.table, source, numbering
        self._true = true
        self._held: tuple[Floats, Sequence[Ints]] | None = None
        self._rows: dict[tuple[int, bytes], Floats] = {}
        self.only_listed = False
        """Whether to answer 0 for all that is not certain."""

    @cached_property
    def _numbers(self) -> list[Ints]:
        return [self._numbering.numbers(domain) for domain in self.table.domains]

    def possible(self, key: int, ids: Sequence[Ints]) -> Ints:
        """Those of `ids[key]` that the table's types allow, given the relations in `ids`."""
        boxes, relation = self.table.boxes, self.table.relation
        if self.table.types and relation is not None:
            boxes = tuple(boxes[number] for number in self._numbers[relation][ids[relation]])
        allowed = np.zeros(self.table.shape[key] + 1, bool)  # The last is for absent labels, -1.
        for box in boxes:
            allowed[box.labels[key]] = True
        return ids[key][allowed[self._numbers[key][ids[key]]]]

    def hold(self, boxes: Sequence[Sequence[Ints]]) -> None:
        """Read these boxes of cells in one go if that is cheap, since a plan reads them often."""
        ids = [np.flatnonzero(np.bincount(np.concatenate(own))) for own in zip(*boxes, strict=True)]
        size = math.prod(map(len, ids))
        if size <= min(HELD_CELLS, 2 * sum(math.prod(map(len, box)) for box in boxes)):
            answers, places = self.answers(np.ix_(*ids)), []
            for own in ids:
                places.append(np.full(len(self._numbering.labels), -1, np.int32))
                places[-1][own] = np.arange(len(own))
            self._held = answers, places

    def listed(self, ids: Sequence[Ints]) -> Ints:
        """The ids of the true cells in a box."""
        cells = self._true(self.table)
        for key in np.argsort(list(map(len, ids))):
            cells = cells.compress(np.isin(cells[key], self._numbers[key][ids[key]]), axis=1)
        keys = zip(self.table.domains, cells, strict=True)
        return np.stack([self._numbering.ids[domain][own] for domain, own in keys])

    def answers(self, ids: Sequence[Ints]) -> Floats:
        """Each cell's answer, or 0 where the table lacks one of its labels."""
        answers = self._by_id(ids)
        return np.floor(answers) if self.only_listed else answers

    def _by_id(self, ids: Sequence[Ints]) -> Floats:
        if self._held:
            places = tuple(own[key] for own, key in zip(self._held[1], ids, strict=True))
            if all(np.min(own, initial=0) >= 0 for own in places):
                return self._held[0][places]
        keys = [numbers[key] for numbers, key in zip(self._numbers, ids, strict=True)]
        answers = self._answers([np.maximum(key, 0) for key in keys])
        for key in keys:
            if np.any(key < 0):
                answers = np.where(key < 0, 0.0, answers)
        return answers

    def _answers(self, keys: list[Ints]) -> Floats:
        wanted = np.broadcast(*keys)
        if not wanted.size:
            return np.zeros(wanted.shape)

        def without(key: int) -> list[Any]:
            return [np.int32(0) if other == key else k for other, k in enumerate(keys)]

        key = min(self.table.entity_keys or (0,), key=lambda k: np.broadcast(*without(k)).size)
        others = np.stack(np.broadcast_arrays(*without(key)))
        contexts, row = distinct(others.reshape(len(keys), -1), self.table.shape)
        row, size = row.reshape(others.shape[1:]), self.table.shape[key]
        if contexts.shape[1] * size <= min(HELD_CELLS, BLOCK_ADVANTAGE * wanted.size):
            return self._whole_rows(contexts, key)[row, keys[key]]
        labels, column = np.unique(keys[key], return_inverse=True)
        if contexts.shape[1] * len(labels) > BLOCK_ADVANTAGE * wanted.size:
            cells = np.stack(np.broadcast_arrays(*keys)).reshape(len(keys), -1)
            return self._source.answers(cells).reshape(wanted.shape)
        block = self._source.answer_block(contexts, key, labels)
        return block[row, column.reshape(np.shape(keys[key]))]

    def _whole_rows(self, contexts: Cells, key: int) -> Floats:
        """Each context with every label. A few are kept, since a plan reads an atom repeatedly."""
        rows, labels = self._rows, np.arange(self.table.shape[key])
        if (name := (key, contexts.tobytes())) not in rows:
            if sum(own.size for own in rows.values()) > HELD_CELLS:
                rows.clear()
            rows[name] = self._source.answer_block(contexts, key, labels)
        return rows[name]
