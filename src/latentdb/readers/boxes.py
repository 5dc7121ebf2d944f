"""The cells that exist: boxes from entities' types, from what is observed, and from padding."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from latentdb.errors import Error
from latentdb.readers.domains import numbers_in
from latentdb.readers.text.column import Text
from latentdb.tables import Box, Cells, Domain, Table

Labels = NDArray[np.int32]
Allowed = Callable[[int, int, Labels], Labels]
"""From a relation, a key and the labels seen there, the labels that may stand there."""


def padding(domain: Domain) -> int:
    """1 if the domain has the empty label, which is then its first, else 0."""
    return int(len(domain) > 0 and domain.labels[0] == "")


@lru_cache(maxsize=4)  # so that the boxes of a table share one array
def _numbers(start: int, stop: int) -> Labels:
    return np.arange(start, stop, dtype=np.int32)


def _by_relation(table: Table) -> Iterator[Cells]:
    cells = (
        np.concatenate([table.cells, table.blanks], axis=1) if table.blanks.size else table.cells
    )
    if table.relation is None:
        yield cells
        return
    relations = cells[table.relation]
    order = np.argsort(relations.astype(np.min_scalar_type(table.relations)), kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(relations, minlength=table.relations))[:-1]):
        yield cells[:, rows]


def _boxed(table: Table, allowed: Allowed) -> Table:
    """A padded key allows only its padding, and a table's classes are never limited."""
    boxes = []
    for relation, cells in enumerate(_by_relation(table)):
        labels = []
        for key, domain in enumerate(table.domains):
            if key == table.relation:
                labels.append(np.array([relation], np.int32))
            elif table.kind == "classes" and key == len(table.keys) - 1:
                labels.append(_every(domain))
            else:
                seen = np.unique(cells[key])
                padded = padding(domain) and seen.tolist() == [0]
                labels.append(seen if padded else allowed(relation, key, seen))
        boxes.append(Box(tuple(labels)))
    return replace(table, types=tuple(boxes))


def _every(domain: Domain) -> Labels:
    return _numbers(padding(domain), len(domain))


def padded(table: Table) -> Table:
    """Keeps the padding of mixed arities out of every other place."""
    if table.types or not any(map(padding, table.domains)):
        return table
    return _boxed(table, lambda relation, key, seen: _every(table.domains[key]))


def observed(table: Table) -> Table:
    """Each relation's candidates are the labels that it has. Dates and bins are not limited."""
    if len(table.keys) - (table.kind == "classes") < 2:
        return table  # an attribute is modelled in order to predict it where it was not observed

    def allowed(relation: int, key: int, seen: Labels) -> Labels:
        domain = table.domains[key]
        return _every(domain) if domain.bin or domain.order == "date" else seen

    return _boxed(table, allowed)


class Typing:
    """The types of one domain's entities. Those without any count as one more type."""

    def __init__(self, domain: Domain, entities: Text, types: Text) -> None:
        numbers = numbers_in(domain, entities)[entities.codes]
        known = (numbers >= padding(domain)) & ~types.holds("")
        untyped = np.setdiff1d(_every(domain), numbers[known])
        self.domain, self.count, self.informative = domain, len(types.labels) + 1, known.any()
        self.entities = np.concatenate([numbers[known], untyped])
        self.types = np.concatenate([types.codes[known], np.full(len(untyped), self.count - 1)])
        self._members: dict[bytes, Labels] = {}

    def alike(self, seen: Labels) -> Labels:
        """The entities that have a type in common with any of these."""
        present, wanted = np.zeros(len(self.domain), bool), np.zeros(self.count, bool)
        present[seen] = True
        wanted[self.types[present[self.entities]]] = True
        if (name := wanted.tobytes()) not in self._members:
            present[self.entities[wanted[self.types]]] = True
            self._members[name] = np.flatnonzero(present).astype(np.int32)
        return self._members[name]


def typed(table: Table, typings: Mapping[Domain, Typing]) -> Table:
    """Each relation's candidates are the entities of the types that it has."""
    if not any(domain in typings for domain in table.domains):
        return table

    def allowed(relation: int, key: int, seen: Labels) -> Labels:
        domain = table.domains[key]
        return typings[domain].alike(seen) if domain in typings else _every(domain)

    return _boxed(table, allowed)


def inherited(table: Table, old: Table) -> Table:
    """The boxes of `old`, opened to new labels and to every cell that the table lists."""
    if old.types is None:
        return table
    boxes = old.types

    def allowed(relation: int, key: int, seen: Labels) -> Labels:
        domain = table.domains[key]
        if relation >= len(boxes):
            return _every(domain)
        before = boxes[relation].labels[key]
        if padding(domain) and before.tolist() == [0]:
            return np.union1d(before, seen)
        new = np.arange(len(old.domains[key]), len(domain), dtype=np.int32)
        return np.union1d(before, np.concatenate([seen, new]))

    table = _boxed(table, allowed)
    for relation, (before, after) in enumerate(zip(boxes, table.boxes, strict=False)):
        for key in table.entity_keys:
            was, now = before.labels[key][:2].tolist(), after.labels[key][:2].tolist()
            if padding(table.domains[key]) and (was == [0]) != (now == [0]):
                name = table.domains[table.relation or 0].labels[relation]
                raise Error(
                    f"The new rows of {name!r} differ from the old in whether {table.keys[key]} "
                    "is empty; give a relation the same number of arguments throughout."
                )
    return table
