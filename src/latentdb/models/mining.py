"""Finding the rules worth a weight, in time linear in the facts.

A rule's confidence is the share of its walks whose two ends the head relation joins. Rules are
ranked by about the squared error that each would remove alone: the pairs that it covers, times the
square of its confidence less the head's base rate.
"""

from typing import Any

import numpy as np
from scipy import sparse

from latentdb.models.graph import Graph, best, offsets
from latentdb.tables import Cells, Floats, Ints, distinct

MIN_SUPPORT = 2
"""The facts that must bear a rule out, unless it is evidence against them."""
MIN_CONFIDENCE = 0.01
"""It also bounds the cost of following a path, at a hundred walks for each that hits a fact."""
SMOOTHING = 5
"""Each rule is given this many more walks, which hit at the base rate."""
WORK_PER_RELATION, WORK_PER_FACT = 200_000, 100
"""The operations spent on finding a relation's paths. Beyond that its facts are a sample."""
WORK_PER_GRAPH = 20_000_000


def mine(graph: Graph, most: int) -> Cells:
    """Sorted rules: for each head, at most `most` on its pair, its reversed pair and paths each."""
    edges, steps = _edges(graph), 2 * graph.relations
    sizes = np.bincount(edges[1], minlength=steps)
    rates = sizes[::2] / max(graph.entities * (graph.entities - 1), 1)
    _, pairs = distinct(edges[::2], (graph.entities,) * 2)
    together = _coincidences(pairs, edges[1], steps)
    # A walk leaves its middle by its second step and by its first reversed, to different ends.
    walks = (_coincidences(edges[0], edges[1], steps) - together)[np.arange(steps) ^ 1]
    walks.sort_indices()
    by_end = edges[:, np.argsort(pairs, kind="stable")].astype(np.int64)
    rules = np.concatenate(
        [_steps(together, sizes, rates, most), *_paths(by_end, graph.entities, walks, rates, most)],
        axis=1,
    )
    return rules.astype(np.int32).take(np.lexsort(rules[::-1]), axis=1)


def _edges(graph: Graph) -> Cells:
    """The edges to learn from. A fact about one entity is left out: it is its own reverse.

    An entity costs the square of its number of distinct steps, so in a graph of thousands of
    relations the most varied ones may be left out too.
    """
    sources, _, ends = graph.edges
    costs = np.diff(graph.arrays[0]) ** 2
    order = np.argsort(costs, kind="stable")
    affordable = np.empty(graph.entities, bool)
    affordable[order] = costs[order].cumsum() <= WORK_PER_GRAPH + WORK_PER_FACT * len(ends) // 2
    return graph.edges[:, (sources != ends) & affordable[sources] & affordable[ends]]


def _coincidences(owners: Ints, steps: Ints, count: int) -> Any:
    """For each two steps, Σ over owners of the product of how often the owner has each."""
    shape = (owners.max(initial=0) + 1, count)
    held = sparse.csr_array((np.ones(len(steps)), (owners, steps)), shape=shape)
    return (held.T @ held).tocsr()


def _confidence(hits: Floats, walks: Floats, rate: Any) -> Floats:
    return np.minimum((hits + SMOOTHING * rate) / (walks + SMOOTHING), 1)


def _steps(together: Any, sizes: Ints, rates: Floats, most: int) -> Ints:
    """Rules of one step. One with no support counts where chance alone would have given it some."""
    together = together[::2]
    common = np.argsort(-sizes, kind="stable")[: 2 * most + 2]
    heads, columns = np.nonzero(np.outer(rates, sizes[common]) >= 1)
    expected = np.stack([heads, common[columns]])
    observed = np.stack((together >= MIN_SUPPORT).nonzero())
    heads, steps = distinct(np.concatenate([expected, observed], axis=1), together.shape)[0]
    heads, steps = heads[steps != 2 * heads], steps[steps != 2 * heads]
    if not len(heads):
        return np.empty((4, 0), np.int64)
    confidence = _confidence(together[heads, steps], sizes[steps], rates[heads])
    kept = best(2 * heads + steps % 2, sizes[steps] * (confidence - rates[heads]) ** 2, most)
    return np.stack(np.broadcast_arrays(heads[kept], 1, steps[kept], 0))


def _paths(edges: Ints, entities: int, walks: Any, rates: Floats, most: int) -> list[Ints]:
    """Each relation's rules of two steps, given the edges sorted by source and end."""
    from latentdb.kernels.paths import close

    sources, steps, ends = np.ascontiguousarray(edges)
    graph = offsets(sources, entities), ends, steps
    firsts, seconds = walks.indptr.astype(np.int64), walks.indices.astype(np.int64)
    facts = np.random.default_rng(0).permutation(np.flatnonzero(steps % 2 == 0))
    facts = facts[np.argsort(steps[facts], kind="stable")]
    tally, seen, rules = np.zeros((3, walks.nnz), np.int64), np.empty(walks.nnz, np.int64), []
    for head, own in enumerate(np.split(facts, offsets(steps[facts] // 2, len(rates))[1:-1])):
        pairs = np.stack([sources[own], ends[own]])
        budget = WORK_PER_RELATION + WORK_PER_FACT * len(own)
        done, count = close(graph, (firsts, seconds), pairs, budget, tally, seen)
        met = seen[:count]
        hits, support, _ = tally[:, met]
        tally[:, met] = 0
        confidence = _confidence(hits * len(own) / max(done, 1), walks.data[met], rates[head])
        gains = support / confidence * (confidence - rates[head]) ** 2
        fit = (support >= MIN_SUPPORT) & (confidence > max(MIN_CONFIDENCE, rates[head]))
        kept = met[fit][np.argsort(-gains[fit], kind="stable")[:most]]
        first = firsts.searchsorted(kept, "right") - 1
        rules.append(np.stack(np.broadcast_arrays(head, 2, first, seconds[kept])))
    return rules
