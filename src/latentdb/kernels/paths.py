"""Walks of up to three steps in a graph. They run on the host, whatever the device.

A step is 2·relation, plus 1 against the relation's direction, so `step ^ 1` undoes it.

`graph` is (runs, steps, starts, ends): entity e owns runs[e]:runs[e + 1], which are sorted by their
`steps`, and run r leads to the sorted entities ends[starts[r]:starts[r + 1]].

`rules` is (heads, firsts, seconds, thirds, loops): relation k owns heads[k]:heads[k + 1]; a step
that a rule lacks is -1; and only a rule marked in `loops` may join an entity to itself.

`out` takes a column (place, rule, number of walks) for each match. A kernel returns the number of
matches, and drops those that `out` has no room for.
"""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel
from latentdb.kernels.devices import Array


@kernel
def _search(ordered: Array, low: int, high: int, value: int) -> int:
    """The first place in low:high that holds `value` or more."""
    while low < high:
        middle = (low + high) >> 1
        if ordered[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def ends_of(runs: Array, steps: Array, starts: Array, entity: int, step: int) -> tuple[int, int]:
    """The range of `ends` that one step leads to."""
    stop = runs[entity + 1]
    at = _search(steps, runs[entity], stop, step)
    return (starts[at], starts[at + 1]) if at < stop and steps[at] == step else (0, 0)


@kernel
def _common(ends: Array, few: tuple[int, int], many: tuple[int, int], barred: Any) -> int:
    """How many entities are in both ranges of `ends`, but for three that are barred."""
    if few[1] - few[0] > many[1] - many[0]:
        few, many = many, few
    count, at = 0, many[0]
    for edge in range(few[0], few[1]):
        middle = ends[edge]
        at = _search(ends, at, many[1], middle)
        if at < many[1] and ends[at] == middle:
            count += middle != barred[0] and middle != barred[1] and middle != barred[2]
    return count


@kernel
def match(graph: Any, rules: Any, cells: Array, out: Array) -> int:
    """The rules that hold in each column (source, relation, target). Its number is the place."""
    runs, steps, starts, ends = graph
    heads, firsts, seconds, thirds, loops = rules
    found = 0
    for place in range(cells.shape[1]):
        source, head, target = cells[0, place], cells[1, place], cells[2, place]
        last, start, stop = -1, 0, 0
        for rule in range(heads[head], heads[head + 1]):
            if firsts[rule] != last:
                last = firsts[rule]
                start, stop = ends_of(runs, steps, starts, source, last)
            if start == stop or (source == target and not loops[rule]):
                continue
            if seconds[rule] < 0:
                at = _search(ends, start, stop, target)
                walks = int(at < stop and ends[at] == target)
            elif thirds[rule] < 0:
                back = ends_of(runs, steps, starts, target, seconds[rule] ^ 1)
                walks = _common(ends, (start, stop), back, (source, target, target))
            else:
                walks, back = 0, ends_of(runs, steps, starts, target, thirds[rule] ^ 1)
                for edge in range(start, stop if back[0] < back[1] else start):
                    middle = ends[edge]
                    if middle != source and middle != target:
                        onward = ends_of(runs, steps, starts, middle, seconds[rule])
                        walks += _common(ends, onward, back, (source, target, middle))
            if walks and found < out.shape[1]:
                out[0, found], out[1, found], out[2, found] = place, rule, walks
            found += walks > 0
    return found


@kernel
def expand(
    graph: Any, rules: Any, contexts: Array, columns: Array, twins: Array, out: Array
) -> int:
    """Follow the rules from each (source, relation), a row of a block. A place is a cell of it.

    `columns` holds each entity's first column in the block, and `twins` each column's next one
    of the same entity; -1 stands for none.
    """
    runs, steps, starts, ends = graph
    heads, firsts, seconds, thirds, loops = rules
    found, walks, reached = 0, np.zeros(len(twins), np.int64), np.empty(len(twins), np.int64)
    for row in range(contexts.shape[1]):
        source, head = contexts[0, row], contexts[1, row]
        for rule in range(heads[head], heads[head + 1]):
            start, stop = ends_of(runs, steps, starts, source, firsts[rule])
            second, third, count = seconds[rule], thirds[rule], 0
            for edge in range(start, stop):
                # A step that the rule lacks stays on its edge, and passes no entity.
                near = ends[edge] if second >= 0 else -1
                if near == source:
                    continue
                onward = (
                    ends_of(runs, steps, starts, near, second) if second >= 0 else (edge, edge + 1)
                )
                for hop in range(onward[0], onward[1]):
                    far = ends[hop] if third >= 0 else -1
                    if third >= 0 and far in (source, near):
                        continue
                    final = (
                        ends_of(runs, steps, starts, far, third) if third >= 0 else (hop, hop + 1)
                    )
                    for last in range(final[0], final[1]):
                        target = ends[last]
                        column = columns[target]
                        if column < 0 or target in (near, far):
                            continue
                        if target != source or loops[rule]:
                            if walks[column] == 0:
                                reached[count] = column
                                count += 1
                            walks[column] += 1
            for at in range(count):
                column = reached[at]
                number, walks[column] = walks[column], 0
                while column >= 0:
                    if found < out.shape[1]:
                        place = row * len(twins) + column
                        out[0, found], out[1, found], out[2, found] = place, rule, number
                    found, column = found + 1, twins[column]
    return found


@kernel
def close(
    edges: Any, paths: Any, pairs: Array, budget: int, tally: Array, seen: Array
) -> tuple[int, int]:
    """Count the two-step walks that join each pair in turn, until `budget` operations are spent.

    A third row of `pairs` names an entity that the walks may not pass.
    `edges` is (starts, ends, steps), with each entity's edges sorted by their ends. `paths` is the
    (indptr, indices) of the matrix of first steps by second steps; each of its entries has a zeroed
    column of `tally` for its walks, its pairs, and the last of those.
    Returns how many pairs were done, and how many entries were met: they are put in `seen`.
    """
    starts, ends, steps = edges
    indptr, indices = paths
    done = count = 0
    while done < pairs.shape[1] and budget > 0:
        near, far, barred = pairs[0, done], pairs[1, done], pairs[2, done]
        done += 1
        backward = starts[near + 1] - starts[near] > starts[far + 1] - starts[far]
        if backward:
            near, far = far, near
        at, stop = starts[far], starts[far + 1]
        for edge in range(starts[near], starts[near + 1]):
            middle = ends[edge]
            at = other = _search(ends, at, stop, middle)
            budget -= 1
            while other < stop and ends[other] == middle != barred:
                first, second = steps[edge], steps[other] ^ 1
                if backward:
                    first, second = second ^ 1, first ^ 1
                entry = _search(indices, indptr[first], indptr[first + 1], second)
                if tally[0, entry] == 0:
                    seen[count] = entry
                    count += 1
                tally[0, entry] += 1
                tally[1, entry] += tally[2, entry] != done
                tally[2, entry] = done
                other += 1
                budget -= 1
    return done, count
