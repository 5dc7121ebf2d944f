"""Finding the rules worth a weight, in time linear in the facts.

A rule's confidence is the share of its walks whose two ends the head relation joins. Rules are
ranked by about the squared error that each would remove alone: the pairs that it covers, times the
square of its confidence less the head's base rate.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.features.graph import Graph, Neighbours, best, offsets
from latentdb.tables import Cells, Floats, Ints, distinct

MIN_SUPPORT = 2
"""The facts that must bear a rule out, unless it is evidence against them."""
MIN_CONFIDENCE = 0.01
"""It also bounds the cost of following a path, at a hundred walks for each that hits a fact."""
SMOOTHING = 5
"""Each rule is given this many more walks, which hit at the base rate."""
WORK_PER_RELATION, WORK_PER_FACT, MOST_FACTS = 200_000, 100, 20_000
"""The operations spent on finding a relation's paths. Beyond that its facts are a sample."""
MOST_EFFORT, PROBES = 100, 64
"""The edges that a path of three steps may meet from a fact's entity, on average over so many."""
WORK_PER_GRAPH = 20_000_000

RuleCounts = tuple[Ints, Floats, Ints, Floats]
"""Columns of steps; and for each, its walks that hit a fact, the hits seen, and all its walks."""


def mine(graph: Graph, most: int, longest: int = 2, least: float = 0.0) -> Cells:
    """Sorted rules: for each head, `most` on its pair, its reverse, and paths of each length.

    With `least`, only rules of at least that confidence.
    """
    edges, steps = _edges(graph), 2 * graph.relations
    sizes = np.bincount(edges[1], minlength=steps)
    rates = sizes[::2] / max(graph.entities * (graph.entities - 1), 1)
    pairs = np.diff(edges[::2], prepend=-1).any(axis=0).cumsum() - 1
    together = _coincidences(pairs, edges[1], steps)
    # A walk leaves its middle by its second step and by its first reversed, to different ends.
    walks = (_coincidences(edges[0], edges[1], steps) - together)[np.arange(steps) ^ 1]
    walks.sort_indices()
    paths = _Paths(edges, graph.entities, walks, sizes)
    # A fact of many arguments would be its own pattern, through its relation's other links.
    owners = np.arange(steps) // (2 * graph.pairs)
    entwined = np.bincount(owners, sizes > 0)[owners] > 2

    def foreign(heads: Any, path: Ints) -> Any:
        return ~(entwined[path] & (owners[path] == owners[2 * heads])).any(axis=0)

    found = [_steps(together, sizes, rates, most, foreign, least)]
    for head, (facts, rate) in enumerate(zip(paths.facts(), rates, strict=True)):
        for tally in [paths.two_steps, paths.three_steps][: (longest - 1) * bool(facts.size)]:
            tallied = tally(facts)
            kept = _worthwhile(tallied, foreign(head, tallied[0]), rate, most, least)
            if len(kept) > 2:
                kept = kept[:, [_is_cheap(graph, own, facts[:, :PROBES]) for own in kept.T]]
            found.append(np.stack(np.broadcast_arrays(head, len(kept), *kept)))
    rules = np.hstack([np.pad(own, ((0, 2 + longest - len(own)), (0, 0))) for own in found])
    return rules.astype(np.int32).take(np.lexsort(rules[::-1]), axis=1)


def _budget(facts: Ints) -> int:
    return int(WORK_PER_RELATION + WORK_PER_FACT * min(facts.shape[1], MOST_FACTS))


def _is_cheap(graph: Graph, steps: Ints, facts: Ints) -> bool:
    """Whether following a path from either end of these facts meets few enough edges."""
    ways = (steps, facts[0]), (steps[::-1] ^ 1, facts[1])
    return all(graph.effort(own, sources) <= MOST_EFFORT for own, sources in ways)


def _edges(graph: Graph) -> Cells:
    """The edges to learn from, by source and end. A loop is left out: it is its own reverse.

    An entity costs the square of its number of distinct steps, so in a graph of thousands of
    relations the most varied ones may be left out too.
    """
    sources, _, ends = edges = graph.neighbours.edges
    costs = np.diff(graph.arrays[0]) ** 2
    order = np.argsort(costs, kind="stable")
    affordable = np.empty(graph.entities, bool)
    affordable[order] = costs[order].cumsum() <= WORK_PER_GRAPH + WORK_PER_FACT * len(ends) // 2
    return edges.compress((sources != ends) & affordable[sources] & affordable[ends], axis=1)


def _coincidences(owners: Ints, steps: Ints, count: int) -> Any:
    """For each two steps, Σ over owners of the product of how often the owner has each."""
    shape = (owners.max(initial=0) + 1, count)
    held = sparse.csr_array((np.ones(len(steps)), (owners, steps)), shape=shape)
    return (held.T @ held).tocsr()


def _confidence(hits: Floats, walks: Floats, rate: Any) -> Floats:
    return np.minimum((hits + SMOOTHING * rate) / (walks + SMOOTHING), 1)


def _steps(
    together: Any, sizes: Ints, rates: Floats, most: int, foreign: Callable[..., Any], least: float
) -> Ints:
    """Rules of one step. One with no support counts where chance alone would have given it some."""
    together = together[::2]
    common = np.argsort(-sizes, kind="stable")[: 2 * most + 2]
    heads, columns = np.nonzero(np.outer(rates, sizes[common]) >= 1)
    expected = np.stack([heads, common[columns]])
    observed = np.stack((together >= MIN_SUPPORT).nonzero())
    heads, steps = distinct(np.concatenate([expected, observed], axis=1), together.shape)[0]
    fair = (steps != 2 * heads) & foreign(heads, steps[None])
    heads, steps = heads[fair], steps[fair]
    if not len(heads):
        return np.empty((3, 0), np.int64)
    confidence = _confidence(together[heads, steps], sizes[steps], rates[heads])
    kept = best(2 * heads + steps % 2, sizes[steps] * (confidence - rates[heads]) ** 2, most)
    kept = kept[confidence[kept] >= least]
    return np.stack(np.broadcast_arrays(heads[kept], 1, steps[kept]))


def _worthwhile(tally: RuleCounts, allowed: Any, rate: float, most: int, least: float) -> Ints:
    """The best of the allowed columns of steps."""
    steps, hits, support, walks = tally
    confidence = _confidence(hits, walks, rate)
    gains = support / confidence * (confidence - rate) ** 2
    fit = allowed & (support >= MIN_SUPPORT) & (confidence > max(MIN_CONFIDENCE, rate, least))
    return steps[:, fit][:, np.argsort(-gains[fit], kind="stable")[:most]]


class _Paths(Neighbours):
    """Tallies the paths that join the two ends of facts."""

    def __init__(self, edges: Cells, entities: int, walks: Any, sizes: Ints) -> None:
        """The edges are sorted by source and end. `walks` counts those of each two steps."""
        super().__init__(edges, entities)
        self.walks, self.sizes, self.met = walks, sizes, self.room()
        self.firsts, self.seconds = walks.indptr.astype(np.int64), walks.indices.astype(np.int64)
        self.tally, self.seen = np.zeros((3, walks.nnz), np.int64), np.empty(walks.nnz, np.int64)

    def facts(self) -> Iterator[Ints]:
        """Each relation's subjects and objects, in a random order."""
        edges = np.random.default_rng(0).permutation(np.flatnonzero(self.steps % 2 == 0))
        edges = edges[np.argsort(self.steps[edges], kind="stable")]
        for own in np.split(edges, offsets(self.steps[edges] // 2, len(self.sizes) // 2)[1:-1]):
            yield np.stack([self.sources[own], self.ends[own]])

    def _close(self, pairs: Ints, barred: Ints, budget: int) -> RuleCounts:
        """Where the budget ends early, the pairs that were done stand for all."""
        from latentdb.kernels.paths import close

        asked, paths = np.vstack([pairs, barred], dtype=np.int64), (self.firsts, self.seconds)
        done, count = close(self.arrays, paths, asked, budget, self.met, self.tally, self.seen)
        met = self.seen[:count]
        hits, support, _ = self.tally[:, met]
        self.tally[:, met] = 0
        steps = np.stack([self.firsts.searchsorted(met, "right") - 1, self.seconds[met]])
        return steps, hits * len(barred) / max(done, 1), support, self.walks.data[met]

    def two_steps(self, facts: Ints) -> RuleCounts:
        return self._close(facts, facts[0], _budget(facts))

    def three_steps(self, facts: Ints) -> RuleCounts:
        """Each first step from a subject, and then two more to its object."""
        degrees, budget = np.diff(self.starts)[facts], _budget(facts)
        count = int(degrees.prod(axis=0).cumsum().searchsorted(budget))
        fans = degrees[0, :count]
        subjects, objects = facts[:, :count].repeat(fans, axis=1)
        edges = self.starts[subjects] + np.arange(fans.sum()) - (fans.cumsum() - fans).repeat(fans)
        firsts = np.where(self.ends[edges] == objects, -1, self.steps[edges])
        parts: list[Any] = [(np.empty((3, 0), np.int64), [], [], [])]
        for first in np.unique(firsts[firsts >= 0]):
            own = firsts == first
            pairs = np.stack([self.ends[edges[own]], objects[own]])
            steps, hits, support, walks = self._close(pairs, subjects[own], 10 * budget)
            # As if where a walk goes on to did not depend on where it came from.
            arrivals = self.walks[[first]].toarray()[0, steps[0]] / self.sizes[steps[0]]
            steps = np.vstack([np.full(len(hits), first), steps])
            parts.append((steps, hits * facts.shape[1] / count, support, arrivals * walks))
        steps, hits, support, walks = map(np.hstack, zip(*parts, strict=True))
        return steps, hits, support, walks
