"""The tables that SQL can name, with one numbering of all their labels."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from latentdb.errors import Error
from latentdb.queries.source import Source
from latentdb.readers.text.column import strings
from latentdb.readers.text.dates import written_times
from latentdb.spelling import nearest
from latentdb.tables import Domain, Floats, Ints, distinct

T = TypeVar("T")
BLOCK_ADVANTAGE = 16
"""A block is worth computing if at least one in this many of its cells is wanted."""


def named(name: str, things: Iterable[tuple[str, T]]) -> list[T]:
    """The things with exactly this name, or else with it in any letter case."""
    alike = [(key, thing) for key, thing in things if key.casefold() == name.casefold()]
    return [thing for key, thing in alike if key == name] or [thing for _, thing in alike]


def ordinals(texts: NDArray[np.object_], order: str | None) -> NDArray[Any]:
    """Labels as values that compare in the given order; NaN where one does not parse."""
    if order == "number":
        return pd.to_numeric(texts, errors="coerce").astype(float)
    if order == "date":
        dates = pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True)
        if dates.hasnans and (written := written_times(strings(texts))) is not None:
            dates = pd.to_datetime(written, utc=True)
        return np.asarray((dates - pd.Timestamp(0, tz="UTC")).total_seconds())
    return texts


class Catalog:
    """Equal text gets one id in every domain, so that any two columns can be joined."""

    def __init__(self, sources: Sequence[Source]) -> None:
        domains = list(dict.fromkeys(d for source in sources for d in source.table.domains))
        ids, self.labels = pd.factorize(np.concatenate([d.labels for d in domains], dtype=object))
        ends = np.cumsum([len(domain) for domain in domains])
        self.ids: dict[Domain, Ints] = dict(zip(domains, np.split(ids, ends[:-1]), strict=True))
        self._tables = [Lookup(source, self) for source in sources]

    def by_id(self, domain: Domain, values: NDArray[Any], absent: float) -> NDArray[Any]:
        """A value for each of the domain's labels, rearranged to be indexed by id."""
        result = np.full(len(self.labels), absent, values.dtype)
        result[self.ids[domain]] = values
        return result

    def find(self, name: str, owner: str = "") -> tuple["Lookup", int | None]:
        """A table, or a table and the number of one of its relations."""
        Entry = tuple[str, tuple[Lookup, int | None]]
        tables: list[Entry] = [(t.table.name, (t, None)) for t in self._tables]
        relations: list[Entry] = [
            (f"{t.table.name}.{label}" if owner else label, (t, number))
            for t in self._tables
            if t.table.relation is not None
            for number, label in enumerate(t.table.domains[t.table.relation].labels)
        ]
        name = f"{owner}.{name}" if owner else name
        matches = named(name, tables + relations)
        matches = [match for match in matches if match[1] is None] or matches
        if len(matches) > 1:
            raise Error(f"{name!r} names several tables; write TABLE.RELATION in its exact case.")
        if not matches:
            hint = nearest(name, (key for key, _ in tables + relations))
            names = ", ".join(key for key, _ in tables)
            raise Error(f"There is no table or relation {name!r}.{hint} The tables are: {names}.")
        return matches[0]


class Lookup:
    """A source's answers by label id. Arguments are one array for each key, and broadcast."""

    def __init__(self, source: Source, catalog: Catalog) -> None:
        self.table, self._source, self._catalog = source.table, source, catalog

    @cached_property
    def _numbers(self) -> list[Ints]:
        by_id = self._catalog.by_id
        return [by_id(d, np.arange(len(d), dtype=np.int32), -1) for d in self.table.domains]

    def possible(self, key: int, ids: Sequence[Ints]) -> Ints:
        """Those of `ids[key]` that the table's types allow, given the relations in `ids`."""
        boxes, relation = self.table.boxes, self.table.relation
        if self.table.types and relation is not None:
            boxes = tuple(boxes[number] for number in self._numbers[relation][ids[relation]])
        allowed = np.zeros(self.table.shape[key] + 1, bool)  # The last is for absent labels, -1.
        for box in boxes:
            allowed[box.labels[key]] = True
        return ids[key][allowed[self._numbers[key][ids[key]]]]

    def exists(self, ids: Sequence[Ints]) -> NDArray[np.bool_]:
        """Whether each cell is in the table, listed or not."""
        keys = [numbers[key] for numbers, key in zip(self._numbers, ids, strict=True)]
        inside = (map(np.isin, keys, box.labels) for box in self.table.boxes)
        return np.asarray(sum(map(math.prod, inside)), bool)

    def answers(self, ids: Sequence[Ints]) -> Floats:
        """Each cell's answer, or 0 where the table lacks one of its labels."""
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
        labels, column = np.unique(keys[key], return_inverse=True)
        if contexts.shape[1] * len(labels) > BLOCK_ADVANTAGE * wanted.size:
            cells = np.stack(np.broadcast_arrays(*keys)).reshape(len(keys), -1)
            return self._source.answers(cells).reshape(wanted.shape)
        block = self._source.answer_block(contexts, key, labels)
        return block[row.reshape(others.shape[1:]), column.reshape(np.shape(keys[key]))]
