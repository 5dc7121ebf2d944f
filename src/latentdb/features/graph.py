"""A table's facts as a graph, and the rules that are followed in it.

A step is 2·relation, plus 1 against the relation's direction. A rule is a column (head relation,
number of steps, then each step or 0): it says the same when labels are appended.
"""

import itertools
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from latentdb.tables import Cells, Floats, Ints, Table, pack

SPARSE = 8
"""With at most this many facts an entity, short paths are scarce and longer ones are cheap."""

_known: WeakKeyDictionary[Table, dict[Hashable, Any]] = WeakKeyDictionary()


def shared(table: Table, key: Hashable, work: Callable[[], Any]) -> Any:
    """Work that serves every user of a table, and is dropped with it, so must not hold it."""
    known = _known.setdefault(table, {})
    if key not in known:
        known[key] = work()
    return known[key]


def offsets(ordered: Ints, size: int) -> Ints:
    """Where each of 0 … size starts in a sorted array."""
    return np.searchsorted(ordered, np.arange(size + 1))


def best(groups: Ints, gains: Floats, most: int) -> Ints:
    """The places of each group's highest gains, by group and then from the highest."""
    order = np.lexsort((-gains, groups))
    ordered = groups[order]
    return order[np.arange(len(order)) - ordered.searchsorted(ordered) < most]


def is_sparse(table: Table) -> bool:
    return len(table) <= SPARSE * max(table.shape)


def pairs_of(table: Table) -> list[tuple[int, int]]:
    """The keys that patterns join: every two of those that name the same things."""
    if table.kind == "classes" or not table.pair:
        return [table.pair] if table.pair else []
    return list(itertools.combinations(table.ranked_keys, 2))


def links(table: Table, cells: Cells, pair: int) -> Ints:
    """Columns (source, link, end) for one of `pairs_of`. A link is a relation's own such pair."""
    pairs = pairs_of(table)
    source, end = pairs[pair]
    relation = 0 * cells[0] if table.relation is None else cells[table.relation]
    return np.stack([cells[source], relation * len(pairs) + pair, cells[end]])


class Neighbours:
    """Edges that are sorted by source and end, for finding the walks between two entities."""

    def __init__(self, edges: Cells, entities: int) -> None:
        from latentdb.kernels.paths import marks_of

        self.edges = np.ascontiguousarray(edges, np.int32)
        self.sources, self.steps, self.ends = self.edges
        self.starts = offsets(self.sources, entities)
        self.arrays = self.starts, self.ends, self.steps, marks_of(self.starts, self.ends)
        """The kernels' `around`."""
        self._most = int(np.diff(self.starts).max(initial=0))

    def room(self) -> Ints:
        """For what a kernel meets around one entity."""
        return np.empty((self._most, 3), np.int64)


class Spans:
    """Among sorted edges: where those that leave each source by its step begin, and end."""

    def __init__(self, edges: Cells, steps: int) -> None:
        self._steps = np.int64(steps)
        self._codes = edges[0] * self._steps + edges[1]

    def __call__(self, sources: Ints, steps: Any) -> Ints:
        codes = sources * self._steps + steps
        return self._codes.searchsorted([codes, codes + 1])


class Graph:
    """Each listed cell above zero is an edge from its subject and an edge from its object.

    A fact of more arguments has such edges for every two of them, each as a relation of its own.
    """

    def __init__(self, table: Table) -> None:
        pairs = pairs_of(table)
        filled = table.domains[pairs[0][0] if pairs else 0].labels != ""
        self.pairs, self.entities = max(len(pairs), 1), len(filled)
        self.relations = table.relations * self.pairs
        # A weight of zero hides a cell.
        shown = True if table.weights is None else table.weights > 0
        rows = np.flatnonzero((table.values > 0) & shown)
        parts = [links(table, table.cells[:, rows], pair) for pair in range(len(pairs))]
        facts = np.hstack([np.empty((3, 0), np.int32), *parts])
        real = filled[facts[0]] & filled[facts[2]]
        (source, link, end), rows = facts[:, real], np.tile(rows, len(pairs))[real]
        edges = np.hstack([[source, 2 * link, end], [end, 2 * link + 1, source]])
        codes = pack(edges, (self.entities, 2 * self.relations, self.entities))
        _, first = np.unique(codes, return_index=True)
        self.edges: Cells = edges.take(first, axis=1)
        """Sorted, distinct columns (source, step, end)."""
        self.rows = np.tile(rows, 2)[first]
        """An observation that lists each edge."""
        starts = np.flatnonzero(np.diff(self.edges[:2], prepend=-1).any(axis=0))
        sources, steps = self.edges[:2, starts].astype(np.int64)
        runs, starts = offsets(sources, self.entities), np.append(starts, len(first))
        self.arrays = runs, steps, starts, self.edges[2].astype(np.int64)
        """As the kernels take it."""

    @classmethod
    def of(cls, table: Table) -> "Graph":
        graph: Graph = shared(table, "graph", lambda: cls(table))
        return graph

    @cached_property
    def takes(self) -> Any:
        """A sparse matrix of entities by steps, with 1 where the entity has such an edge."""
        from scipy.sparse import csr_array

        runs, steps, *_ = self.arrays
        shape = self.entities, 2 * self.relations
        return csr_array((np.ones(len(steps), np.float32), steps, runs), shape)

    @cached_property
    def neighbours(self) -> Neighbours:
        shape = self.entities, self.entities, 2 * self.relations
        order = np.argsort(pack(self.edges[[0, 2, 1]], shape))
        return Neighbours(self.edges.take(order, axis=1), self.entities)

    def coverage(self, rules: Cells) -> Floats:
        """The share of all pairs in which each rule would hold, if edges fell at random."""
        _, length, *steps = rules
        shares = np.bincount(self.edges[1], minlength=2 * self.relations) / self.entities**2
        fans = np.where(np.arange(len(steps))[:, None] < length, self.entities * shares[steps], 1)
        walks = fans.prod(axis=0) / self.entities
        return np.where(length > 1, -np.expm1(-walks), walks)

    @cached_property
    def _spans(self) -> Spans:
        return Spans(self.edges, 2 * self.relations)

    def fans(self, sources: Ints, steps: Ints) -> Ints:
        """How many edges leave each source by its step."""
        counts: Ints = np.diff(self._spans(sources, steps), axis=0)[0]
        return counts

    def effort(self, steps: Ints, sources: Ints) -> float:
        """About how many edges are met on these steps from one of the sources."""
        total, walks, count = 0.0, 1.0, len(sources)
        for step in steps:
            first, stop = self._spans(sources, step)
            ends = (stop - first).cumsum()
            if not ends[-1]:
                break
            walks *= ends[-1] / count
            total += walks
            # Evenly spaced ones of the edges that were met go on for all.
            picks = (np.arange(count) + 0.5) * ends[-1] // count
            owners = ends.searchsorted(picks, "right")
            sources = self.edges[2, (stop[owners] - ends[owners] + picks).astype(int)]
        return total

    def _leaving(self, source: int, step: int) -> tuple[Ints, Ints]:
        """The entities that a step leads to, and the observation that lists each."""
        runs, steps, starts, ends = self.arrays
        first, stop = runs[source] + steps[runs[source] : runs[source + 1]].searchsorted(
            [step, step + 1]
        )
        edges = slice(starts[first], starts[stop])
        return ends[edges], self.rows[edges]

    def witness(self, steps: Ints, source: int, target: int, passed: Any = ()) -> list[int]:
        """The observations along one walk of these steps between the pair, if there is one."""
        ends, rows = self._leaving(source, steps[0])
        if len(steps) == 1:
            return rows[ends == target].tolist()
        passed = (*passed, source, target)
        for middle, row in zip(ends, rows, strict=True):
            if middle not in passed and (rest := self.witness(steps[1:], middle, target, passed)):
                return [row, *rest]
        return []


class Walker:
    """Follows rules, which are sorted by head, from subject to object or else `backward`.

    Matches are columns (place, rule, number of walks).
    """

    def __init__(self, graph: Graph, rules: Cells, backward: bool = False) -> None:
        self.graph = graph
        head, length, *given = rules.astype(np.int64)
        # An entity's fact about itself would otherwise be its own reverse.
        loops = (length == 1) & (given[0] != 2 * head + 1)
        places = np.arange(3)[:, None]
        order = (length - 1 - places if backward else places).clip(0, len(given) - 1)
        steps = np.take_along_axis(np.array(given), order, axis=0) ^ int(backward)
        self.arrays = offsets(head, graph.relations), *np.where(places < length, steps, -1), loops
        self._matches_each = 16.0

    def match(self, cells: Ints) -> Ints:
        """The matches of columns (source, relation, target), whose numbers are the places."""
        from latentdb.kernels.paths import match

        around = self.graph.neighbours
        given = self.graph.arrays, around.arrays, self._coded
        return self._collect(partial(match, *given), cells, around.room())

    @cached_property
    def _coded(self) -> tuple[Any, ...]:
        """The rules as `match` takes them."""
        heads, *steps, loops = self.arrays
        base, codes = 2 * self.graph.relations, steps[0]
        for step in steps[1:]:
            codes = np.where(step < 0, codes, codes * base + step)
        kinds = 3 * np.arange(base // 2).repeat(np.diff(heads)) + (steps[1] >= 0) + (steps[2] >= 0)
        order = np.lexsort((codes, kinds))
        bits, last = np.zeros((3 * base // 2, 2), np.int64), [codes // base, codes ^ 1]
        np.bitwise_or.at(bits, kinds, 1 << np.stack(last, axis=1) % base % 64)
        return offsets(kinds[order], len(bits)), codes[order], order, loops, bits, base

    def expand(self, contexts: Ints, labels: Ints) -> Ints:
        """The matches in the flattened block of columns (source, relation) by labels."""
        from latentdb.kernels.paths import expand

        columns, twins = np.full(self.graph.entities, -1), np.full(len(labels), -1)
        columns[labels] = np.arange(len(labels))
        if (labels[1:] <= labels[:-1]).any():
            order = np.argsort(labels, kind="stable")
            first = np.diff(labels[order], prepend=-1) != 0
            columns[labels[order[first]]] = order[first]
            twins[order[:-1]] = np.where(first[1:], -1, order[1:])
        follow = partial(expand, self.graph.arrays, self.arrays)
        return self._collect(follow, contexts, columns, twins)

    def _collect(self, kernel: Callable[..., int], asked: Ints, *more: Any) -> Ints:
        """Guess the room that the matches need from the last call; if it is short, walk again."""
        asked = np.ascontiguousarray(asked, np.int64)
        room = min(int(2 * self._matches_each * asked.shape[1]), 1 << 22)
        while True:
            out = np.empty((3, room), np.int64)
            found = kernel(asked, *more, out)
            if found <= room:
                self._matches_each = max(16, found / max(asked.shape[1], 1))
                return out[:, :found]
            room = found
