"""Walks of up to three steps in a graph. They run on the host, whatever the device.

A step is 2·relation, plus 1 against the relation's direction, so `step ^ 1` undoes it.

`graph` is (runs, steps, starts, ends): entity e owns runs[e]:runs[e + 1], which are sorted by their
`steps`, and run r leads to the sorted entities ends[starts[r]:starts[r + 1]].

`around` is (starts, ends, steps, marks): entity e owns starts[e]:starts[e + 1] of the other three.
Its edges are sorted by their ends, and its `marks` are a Bloom filter of those ends.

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
        # Arithmetic in place of a branch, which would be guessed wrong half the time.
        below = -int(ordered[np.uint64(middle)] < value)
        low, high = low + (middle + 1 - low & below), middle + (high - middle & below)
    return low


@kernel
def _sort_few(values: Array, count: int) -> None:
    for at in range(1, count):
        while at and values[at - 1] > values[at]:
            values[at - 1], values[at] = values[at], values[at - 1]
            at -= 1


@kernel
def ends_of(runs: Array, steps: Array, starts: Array, entity: int, step: int) -> tuple[int, int]:
    """The range of `ends` that one step leads to."""
    stop = runs[entity + 1]
    at = _search(steps, runs[entity], stop, step)
    return (starts[at], starts[at + 1]) if at < stop and steps[at] == step else (0, 0)


@kernel
def _mark(start: int, stop: int, entity: int) -> tuple[Any, int]:
    """Which of start:stop of `marks` would note the entity, and by which two bits."""
    mixed = entity * 0x9E3779B1 & 0xFFFFFFFF
    word = np.uint64(start + (mixed * (stop - start) >> 32))
    return word, 1 << (mixed & 15) | 1 << (mixed >> 4 & 15)


@kernel
def marks_of(starts: Array, ends: Array) -> Array:
    marks = np.zeros(len(ends), np.uint16)
    for entity in range(len(starts) - 1):
        for edge in range(starts[entity], starts[entity + 1]):
            word, bits = _mark(starts[entity], starts[entity + 1], ends[edge])
            marks[word] |= bits
    return marks


@kernel
def _middles(around: Any, near: int, far: int, wanted: int, met: Array) -> int:
    """The entities next to both. Each edge to one of them from `near`, which should have the fewer
    edges, gets a row of `met`: its place, and the range of the edges there from `far`.

    An edge is passed over unless `wanted` has the bit of its step, modulo 64.
    """
    starts, ends, steps, marks = around
    start, stop, likely, count = starts[far], starts[far + 1], 0, 0
    # This loop has no branch, and leaves few edges to search for.
    for edge in range(np.uint64(starts[near]), np.uint64(starts[near + 1])):
        word, bits = _mark(start, stop, ends[edge])
        met[np.uint64(likely), 0] = edge
        likely += (marks[word] & bits == bits) & wanted >> (steps[edge] & 63)
    for row in range(likely):
        edge = met[row, 0]
        middle = ends[edge]
        # In a dense graph it is not far off.
        close_by = start + 16 < stop and ends[start + 16] >= middle
        last = start = _search(ends, start, start + 16 if close_by else stop, middle)
        while last < stop and ends[last] == middle:
            last += 1
        met[count, 0], met[count, 1], met[count, 2] = edge, start, last
        count += last > start
    return count


@kernel
def match(graph: Any, around: Any, rules: Any, cells: Array, met: Array, out: Array) -> int:
    """The rules that hold in each column (source, relation, target). Its number is the place.

    The walks are found first, and then their rules. So here `rules` is (kinds, codes, numbers,
    loops, bits, base). The rules of relation k and n + 1 steps are of kind 3k + n, and own
    kinds[kind]:kinds[kind + 1] of `codes`, which rise and have the steps as digits in `base`.
    `bits[kind]` is what is `wanted` of the edges to the last middle, from either side.
    """
    starts, ends, steps, marks = around
    kinds, codes, numbers, loops, bits, base = rules
    found, walks, seen = 0, np.zeros(len(codes), np.int64), np.empty(len(codes), np.int64)
    for place in range(cells.shape[1]):
        source, kind, target, count = cells[0, place], 3 * cells[1, place], cells[2, place], 0
        edge, stop = starts[source], starts[source + 1]
        word, marked = _mark(edge, stop, target)
        likely = edge < stop and marks[word] & marked == marked
        edge = _search(ends, edge, stop, target) if likely else stop
        while edge < stop and ends[edge] == target:
            rule = _search(codes, kinds[kind], kinds[kind + 1], steps[edge])
            if rule < kinds[kind + 1] and codes[rule] == steps[edge]:
                walks[rule], seen[count], count = 1, rule, count + 1
            edge += 1
        # The last two steps start from the source itself, and then from the end of each first step.
        low, high, prefix, hop, hops = kinds[kind + 1], kinds[kind + 2], 0, -1, 0
        while True:
            for at in range(hop, hops if low < high else hop):
                begin, own = (source, kind + 1) if at < 0 else (graph[3][at], kind + 2)
                if at >= 0 and begin in (source, target):
                    continue
                backward = starts[begin + 1] - starts[begin] > starts[target + 1] - starts[target]
                near, far = (target, begin) if backward else (begin, target)
                wanted, opposite = bits[own, int(backward)], bits[own, 1 - backward]
                for row in range(_middles(around, near, far, wanted, met)):
                    edge = met[row, 0]
                    if ends[edge] == source or ends[edge] == near or ends[edge] == far:
                        continue
                    for other in range(met[row, 1], met[row, 2]):
                        if not opposite >> (steps[other] & 63) & 1:
                            continue
                        one, two = (other, edge) if backward else (edge, other)
                        code = (prefix * base + steps[one]) * base + (steps[two] ^ 1)
                        rule = _search(codes, low, high, code)
                        if rule < high and codes[rule] == code:
                            if not walks[rule]:
                                seen[count], count = rule, count + 1
                            walks[rule] += 1
            if high == kinds[kind + 3]:
                break
            low, prefix = high, codes[high] // base**2
            high = _search(codes, low, kinds[kind + 3], (prefix + 1) * base**2)
            hop, hops = ends_of(graph[0], graph[1], graph[2], source, prefix)
        _sort_few(seen, count)  # So that a score is added up in the order of `expand`.
        for at in range(count):
            rule = numbers[seen[at]]
            if source != target or loops[rule]:
                if found < out.shape[1]:
                    out[0, found], out[1, found], out[2, found] = place, rule, walks[seen[at]]
                found += 1
            walks[seen[at]] = 0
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
    around: Any, paths: Any, pairs: Array, budget: int, met: Array, tally: Array, seen: Array
) -> tuple[int, int]:
    """Count the two-step walks that join each pair in turn, until `budget` operations are spent.

    A third row of `pairs` names an entity that the walks may not pass. `paths` is the
    (indptr, indices) of the matrix of first steps by second steps; each of its entries has a zeroed
    column of `tally` for its walks, its pairs, and the last of those.
    Returns how many pairs were done, and how many entries were met: they are put in `seen`.
    """
    starts, ends, steps, _ = around
    indptr, indices = paths
    done = count = 0
    while done < pairs.shape[1] and budget > 0:
        near, far, barred = pairs[0, done], pairs[1, done], pairs[2, done]
        done += 1
        backward = starts[near + 1] - starts[near] > starts[far + 1] - starts[far]
        if backward:
            near, far = far, near
        budget -= starts[near + 1] - starts[near]
        for row in range(_middles(around, near, far, -1, met)):
            edge = met[row, 0]
            if ends[edge] == barred:
                continue
            for other in range(met[row, 1], met[row, 2]):
                one, two = (other, edge) if backward else (edge, other)
                entry = _search(indices, indptr[steps[one]], indptr[steps[one] + 1], steps[two] ^ 1)
                if tally[0, entry] == 0:
                    seen[count] = entry
                    count += 1
                tally[0, entry] += 1
                tally[1, entry] += tally[2, entry] != done
                tally[2, entry] = done
                budget -= 1
    return done, count
