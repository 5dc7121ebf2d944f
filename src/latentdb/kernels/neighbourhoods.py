"""Who is near whom in a graph, and what that says of a possible link.

`graph` is as in `kernels.paths`. An entity has `KINDS` neighbourhoods: where normalized walks of
one, two and three steps lead, and the entities whose facts are most like its own. Each keeps its
heaviest members. `found` is (members, weights, done), which hold them once they are first needed.
"""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel
from latentdb.kernels.devices import Array
from latentdb.kernels.paths import ends_of

KINDS, LIKENESS = 4, 3
HUB = 400
"""A walk stops at an entity with more edges, which would spread it too thin to matter."""
RARITY = -0.5
"""Sharing a fact makes two entities alike by this power of the number that share it."""


@kernel
def _edges(graph: Any, entity: int) -> tuple[int, int]:
    runs, _, starts, _ = graph
    return starts[runs[entity]], starts[runs[entity + 1]]


@kernel
def _spread(ends: Array, edges: tuple[int, int], amount: float, scratch: Any, count: int) -> int:
    """Add to the sum of each end, and count those that are met for the first time."""
    sums, met = scratch
    for edge in range(edges[0], edges[1]):
        met[count] = ends[edge]
        count += sums[ends[edge]] == 0
        sums[ends[edge]] += amount
    return count


@kernel
def _keep(scratch: Any, count: int, scales: Array, members: Array, weights: Array) -> None:
    """Move the heaviest of the scaled sums into a neighbourhood."""
    sums, met = scratch
    values = np.empty(count, np.float32)
    for at in range(count):
        values[at], sums[met[at]] = sums[met[at]] * scales[met[at]], 0
    low, high, kept = np.float32(0), np.float32(2), 0
    # Bisection, since counting is vectorized and sorting is not.
    for _ in range(24 if count > len(members) else 0):
        middle, above = np.sqrt(max(low, np.float32(1e-12)) * high), 0
        for at in range(count):
            above += values[at] >= middle
        low, high = (middle, high) if above >= len(members) else (low, middle)
    for least, most in ((high, np.float32(np.inf)), (low, high)):
        for at in range(count):
            if least <= values[at] < most and kept < len(members):
                members[kept], weights[kept] = met[at], values[at]
                kept += 1


@kernel
def _find(graph: Any, scales: Array, entity: int, found: Any, scratch: Any) -> None:
    """Two threads may find one entity's at once, and then write the same numbers."""
    runs, steps, starts, ends = graph
    members, weights = found[0][entity], found[1][entity]
    count = _spread(ends, _edges(graph, entity), scales[0, entity], scratch, 0)
    _keep(scratch, count, scales[0], members[0], weights[0])
    for kind in range(1, LIKENESS):
        count = 0
        for at in range(members.shape[1]):
            middle, weight = members[kind - 1, at], weights[kind - 1, at]
            edges = _edges(graph, middle)
            if weight and edges[1] - edges[0] <= HUB:
                count = _spread(ends, edges, weight * scales[0, middle], scratch, count)
        _keep(scratch, count, scales[0], members[kind], weights[kind])
    count = 0
    for run in range(runs[entity], runs[entity + 1]):
        for edge in range(starts[run], starts[run + 1]):
            edges = ends_of(runs, steps, starts, ends[edge], steps[run] ^ 1)
            if edges[1] - edges[0] <= 4 * HUB:
                amount = scales[1, entity] * (edges[1] - edges[0]) ** RARITY
                count = _spread(ends, edges, amount, scratch, count)
    _keep(scratch, count, scales[1], members[LIKENESS], weights[LIKENESS])
    found[2][entity] = True


@kernel
def _lay_out(members: Array, weights: Array, dense: Array, factor: float) -> None:
    for kind in range(KINDS):
        for at in range(members.shape[1]):
            if weights[kind, at] > 0:
                dense[members[kind, at], kind] = factor * weights[kind, at]


ONE_END = 3 * KINDS + 6


@kernel
def _one_end(graph: Any, types: Array, near: Array, link: Any, out: Array) -> None:
    """What is known of a link from the side of the entity whose neighbourhoods are `near`."""
    runs, steps, starts, ends = graph
    entity, step, other = link
    first, stop = ends_of(runs, steps, starts, other, step ^ 1)
    out[:] = 0
    # How near are those that have this very link to the other end.
    for edge in range(first, stop):
        for kind in range(KINDS):
            out[kind] += near[ends[edge], kind]
            out[KINDS + kind] = max(out[KINDS + kind], near[ends[edge], kind])
    for kind in range(KINDS):
        out[2 * KINDS + kind] = near[other, kind]
    counts, edges = out[3 * KINDS :], _edges(graph, entity)
    counts[0], counts[1], counts[4] = edges[1] - edges[0], out[LIKENESS] / (1 + stop - first), 1
    for run in range(runs[entity], runs[entity + 1]):
        if steps[run] >> 1 == step >> 1:
            counts[2 + (steps[run] != step)] = starts[run + 1] - starts[run]
        if steps[run] != step:
            counts[4] = min(counts[4], types[step, steps[run]])
            counts[5] = max(counts[5], types[step, steps[run]])


@kernel
def describe(graph: Any, scales: Array, types: Array, found: Any, cells: Array, out: Array) -> None:
    """For each column (subject, relation, object), the first 2·`ONE_END` + `KINDS`² of a row."""
    members, weights, done = found
    entities = len(done)
    scratch = np.zeros(entities, np.float32), np.empty(entities + 1, np.int32)
    near, laid_out = np.zeros((2, entities, KINDS), np.float32), np.full(2, -1)
    for place in range(cells.shape[1]):
        for end in range(2):
            entity = cells[2 * end, place]
            if not done[entity]:
                _find(graph, scales, entity, found, scratch)
            if laid_out[end] != entity:
                if place:
                    _lay_out(members[laid_out[end]], weights[laid_out[end]], near[end], 0.0)
                _lay_out(members[entity], weights[entity], near[end], 1.0)
                laid_out[end] = entity
        for end in range(2):
            link = laid_out[end], 2 * cells[1, place] + end, laid_out[1 - end]
            _one_end(graph, types, near[end], link, out[place, end * ONE_END : (end + 1) * ONE_END])
        # Where the neighbourhoods of the two ends overlap, they make walks of up to six steps.
        overlaps = out[place, 2 * ONE_END :]
        overlaps[:] = 0
        for kind in range(KINDS):
            for at in range(members.shape[2]):
                member, weight = members[laid_out[1], kind, at], weights[laid_out[1], kind, at]
                for other in range(KINDS):
                    overlaps[KINDS * kind + other] += weight * near[0, member, other]
