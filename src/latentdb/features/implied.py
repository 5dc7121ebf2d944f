"""Facts that listed ones already imply, through a transitive relation or up a hierarchy.

Some data list all that follows, and an implied fact is then really missing. Others list only the
most specific term, and it is then seldom wanted. The share of such facts that is listed says which.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.features.graph import Graph, Spans, links, pairs_of, shared
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table

FEWEST_WALKS, SAMPLE = 20, 1000
"""A relation is judged on about this many of its facts."""
CHAINED = 0.1
"""The share of a hierarchy's edges that must lead on to another."""
ACYCLIC = 0.9
"""The share of them that must lie on no cycle."""
MOST_PARENTS = 2.5
"""A term's direct parents, on average. Citations have no cycles either, but many more."""
WIDENING = 1.5
"""How many times more children than parents a term has; more facts than its child, where all
that follows is listed; and how many things must share a term for it to be a category."""
LEVELS = 0.25
"""The share of a relation's terms whose parent it must use too, or it keeps to one level."""
CLOSED, TRANSITIVE = 0.5, 0.75
"""The listed share from which a relation counts as listing what follows; and from which it is
transitive without being a hierarchy."""
MOST_WALKS, DEEPEST = 30_000_000, 30
"""These bound the memory and time of one implication."""
MOST_FACTS = 5_000_000
"""Indexing a larger graph would take many times the time and memory of the answer itself."""


def implied(table: Table, cells: Cells) -> Floats:
    """For each cell that other listed facts imply, the share of such cells that the table lists;
    NaN for the rest."""
    if own := implications(table):
        return own.shares(links(table, cells, 0))
    return np.full(cells.shape[1], np.nan)


def implications(table: Table) -> "Implications | None":
    """None unless the table is a graph of facts that has some."""
    if table.kind != "facts" or len(pairs_of(table)) != 1 or len(table) > MOST_FACTS:
        return None
    own: Implications = shared(table, Implications, lambda: Implications(Graph.of(table)))
    return own if own.rules else None


@dataclass(eq=False)
class Implication:
    """A fact along `step` also holds of whatever its end reaches by `along`."""

    step: int
    along: int
    share: float
    """How often the fact that is one step further is listed."""
    facts: Any
    onward: Any
    deepest: int

    @cached_property
    def _reached(self) -> tuple[CellIndex, Ints]:
        from_each = np.diff(self.onward.indptr)
        front, levels, walks = self.facts, list[Any](), 0
        seen = sparse.csr_array(front.shape, dtype=bool)
        while front.nnz and len(levels) < self.deepest:
            if (walks := walks + from_each[front.indices].sum()) > MOST_WALKS:
                break
            front = (front @ self.onward) > seen
            seen = seen + front
            levels.append(np.stack(front.nonzero()))
        pairs = np.hstack([np.empty((2, 0), np.int32), *levels])
        depths = np.repeat(np.arange(len(levels)) + 1, [level.shape[1] for level in levels])
        return CellIndex(pairs, front.shape), np.append(depths, 0).astype(np.int8)

    def depths(self, triples: Ints) -> Ints:
        """The fewest steps by `along` that lead to each cell from a listed one, or 0."""
        index, depths = self._reached
        source, end = triples[::-2] if self.step % 2 else triples[::2]
        return depths[index.find(np.stack([source, end]))] * (source != end)


class Implications:
    """Those of one graph. Cells are columns (source, relation, end)."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.rules = graph, list[Implication]()
        self._edges = edges = graph.edges[:, graph.edges[0] != graph.edges[2]]
        self._steps = 2 * graph.relations
        self._spans = Spans(edges, self._steps)
        self._index = CellIndex(edges, (graph.entities, self._steps, graph.entities))
        sizes = np.bincount(edges[1], minlength=self._steps)
        self._by_step = np.split(np.argsort(edges[1], kind="stable"), sizes.cumsum()[:-1])
        drawn = np.random.default_rng(0).random(edges.shape[1]) * sizes[edges[1]] < SAMPLE
        self._sample = edges[:, drawn]
        self._enough = np.maximum(CHAINED * sizes.clip(max=SAMPLE), FEWEST_WALKS)
        *_, walks, shares = self._walked(self._sample, self._sample[1])
        chained = (walks >= self._enough).reshape(-1, 2)
        for step in (2 * np.flatnonzero(chained.any(axis=1))).tolist():
            facts = self._matrix(step)
            if found := _hierarchy(facts):
                self._add_hierarchy(step + found[0], found[1])
            elif shares[step] >= max(TRANSITIVE, _density(facts) + 1 - TRANSITIVE):
                # Most is listed, so one step serves. More could pass through the cell itself.
                self.rules.append(Implication(step, step, shares[step], facts, facts, 1))
        self.rules.sort(key=lambda rule: -rule.share)

    def find(self, triples: Ints) -> tuple[Ints, Ints]:
        """For each cell, the place in `rules` of one that implies it, or -1; and its depth."""
        places, depths = np.full(triples.shape[1], -1), np.zeros(triples.shape[1], int)
        for place, rule in enumerate(self.rules):
            if len(at := np.flatnonzero((triples[1] == rule.step // 2) & (places < 0))):
                depths[at] = rule.depths(triples[:, at])
                places[at[depths[at] > 0]] = place
        return places, depths

    def shares(self, triples: Ints) -> Floats:
        """As `implied` gives them."""
        return np.array([*(rule.share for rule in self.rules), np.nan])[self.find(triples)[0]]

    def _matrix(self, step: int) -> Any:
        source, _, end = self._edges[:, self._by_step[step]]
        return sparse.csr_array(
            (np.ones(len(end), bool), (source, end)), (self.graph.entities,) * 2
        )

    def _walked(self, edges: Ints, along: Any) -> tuple[Ints, Ints, Ints, Floats]:
        """Each edge goes on by one of those `along` from its end. Gives the edges that can, and
        where they arrive; then for each step their number, and the share that is listed."""
        first, stop = self._spans(edges[2], along)
        at = np.flatnonzero(stop > first)
        ends = self._edges[2, np.random.default_rng(0).integers(first[at], stop[at])]
        edges, ends = (own[..., ends != edges[0, at]] for own in (edges[:, at], ends))
        listed = self._index.find(np.vstack([edges[:2], ends])) >= 0
        walks, hits = (np.bincount(edges[1], own, self._steps) for own in (None, listed))
        return edges, ends, walks, hits / np.maximum(walks, 1)

    def _add_hierarchy(self, up: int, parents: Any) -> None:
        """The hierarchy is taken as transitive, and other relations may pass up it."""
        from scipy.sparse.csgraph import connected_components

        trees = connected_components(parents, directed=False)[1]
        inside = self._sample[:, (np.bincount(trees) > 1)[trees[self._sample[2]]]]
        (_, steps, terms), above, walks, shares = self._walked(inside, up)
        inherited = self._walked(inside, up ^ 1)[3]
        uses, uses_above = (np.ptp(self._spans(own, steps ^ 1), axis=0) for own in (terms, above))
        used, wider = (
            np.bincount(steps, own, self._steps) / np.maximum(walks, 1)
            for own in (uses_above > 0, np.log(np.maximum(uses_above, 1) / uses))
        )

        def passes(step: int) -> bool:
            if max(shares[step], inherited[step]) >= CLOSED:
                # Unless facts pile up towards the root, relatives are merely alike.
                return bool(shares[step] > inherited[step] and wider[step] >= np.log(WIDENING))
            # Nothing listed shows it here, but that things outside are filed at several levels.
            source, _, end = self._edges[:, self._by_step[step]]
            is_outside = np.isin(trees[source], trees[end]).mean() < 0.5
            is_shared = len(end) >= WIDENING * len(np.unique(end))
            return bool(used[step] >= LEVELS and is_outside and is_shared)

        enough = np.flatnonzero(walks >= self._enough).tolist()
        for step in [up, *(step for step in enough if step // 2 != up // 2 and passes(step))]:
            facts = parents if step == up else self._matrix(step)
            self.rules.append(Implication(step, up, shares[step], facts, parents, DEEPEST))


def _density(facts: Any) -> float:
    return facts.nnz / (np.count_nonzero(np.diff(facts.indptr)) * len(np.unique(facts.indices)))


def _hierarchy(facts: Any) -> tuple[int, Any] | None:
    """If the facts are one: whether they point down, and each term's parents without any cycle."""
    from scipy.sparse.csgraph import connected_components

    parts, pairs = connected_components(facts, connection="strong")[1], np.stack(facts.nonzero())
    pairs = pairs[:, parts[pairs[0]] != parts[pairs[1]]]
    edges = sparse.csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), facts.shape)
    if edges.nnz < ACYCLIC * facts.nnz or np.diff(edges.indptr)[edges.indices].sum() > MOST_WALKS:
        return None
    direct = (edges > edges @ edges).nonzero()
    sources, ends = (len(np.unique(own)) for own in direct)
    lower, upper = max(sources, ends), min(sources, ends)
    if lower < WIDENING * upper or len(direct[0]) > MOST_PARENTS * lower:
        return None
    return (0, edges) if sources > ends else (1, edges.T.tocsr())
