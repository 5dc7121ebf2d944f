"""Walking down trees, and growing one from histograms of gradients."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from latentdb.kernels.compiling import kernel
from latentdb.kernels.lanes import INT32, intrinsic

BLOCK = 128
"""Rows that go down one tree together, a level at a time, so that none waits for another's load."""


@kernel
def add_leaves(x: Any, roots: Any, nodes: Any, numbers: Any, sums: Any) -> None:
    reached, walking = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint32)
    for start in range(0, len(x), BLOCK):
        block = x[start : start + BLOCK]
        for tree in range(len(roots)):
            for row in range(len(block)):
                reached[row], walking[row] = roots[tree], row
            left = len(block) * (nodes[roots[tree], 0] >= 0)
            while left:
                kept = np.uint64(0)
                for at in range(left):
                    row = walking[at]
                    node = reached[row]
                    value = block[row, np.uint32(nodes[node, 0])]
                    side = 1 + (value > numbers[node]) + 2 * np.isnan(value)
                    node = np.uint32(nodes[node, np.uint32(side)])
                    reached[row], walking[kept] = node, row
                    kept += np.uint64(nodes[node, 0] >= 0)
                left = np.int64(kept)
            output = tree % sums.shape[1]
            for row in range(len(block)):
                sums[start + row, output] += numbers[reached[row]]


@kernel
def bins_of(x: Any, offsets: Any, edges: Any) -> Any:
    """Shape (features, rows): how many of its feature's edges each value is above, or all of them
    if it is blank. The search has no branches, as they could not be foreseen."""
    bins = np.empty((x.shape[1], len(x)), np.uint8)
    for row in range(len(x)):
        for feature in range(x.shape[1]):
            low, left = offsets[feature], offsets[feature + 1] - offsets[feature]
            while left > 1:
                half = left // 2
                low += half * (not x[row, feature] <= edges[np.uint64(low + half - 1)])
                left -= half
            bins[feature, row] = low - offsets[feature]
    return bins


@kernel
def entries_of(bins: Any, offsets: Any, commonest: Any) -> Any:
    """Where each row's list of bins starts, and those lists."""
    starts = np.zeros(bins.shape[1] + 1, np.uint64)
    entries, size = np.empty(bins.size + bins.shape[1], np.uint32), 0
    for row in range(bins.shape[1]):
        for feature in range(len(bins)):
            entries[size] = offsets[feature] + bins[feature, row]
            size += entries[size] != commonest[feature]
        entries[size], starts[row + 1], size = offsets[-1], size + 1, size + 1
    return starts, entries


RIDGE = 1.0
"""On a leaf's value."""
WHOLE = 2.0**30
"""Slopes are counted in whole units, whose sizes add up to this. A bin is then 16 bytes, and what
is left of it after a subtraction is exact."""


@intrinsic
def _add_row(_: Any, histogram: Any, place: Any, gradient: Any, curvature: Any) -> Any:
    """histogram[place] += (gradient, curvature, 1, 0), in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(INT32, 4)
        row = builder.insert_element(kind([0, 0, 1, 0]), args[2], INT32(0))
        row = builder.insert_element(row, args[3], INT32(1))
        data = context.make_array(histogram)(context, builder, args[0]).data
        at = builder.gep(builder.bitcast(data, kind.as_pointer()), [args[1]])
        builder.store(builder.add(builder.load(at, align=4), row), at, align=4)

    return types.void(histogram, types.uint64, types.int32, types.int32), emit


@kernel
def _count(binned: Any, slopes: Any, rows: Any, histogram: Any) -> None:
    """Each bin's sums of gradients, curvatures and rows, but for each feature's commonest. The
    last bin holds those of all rows."""
    starts, entries = binned[3], binned[4]
    histogram.fill(0)
    for row in rows:
        gradient, curvature = slopes[row, 0], slopes[row, 1]
        for at in range(starts[row], starts[row + 1]):
            _add_row(histogram, entries[at], gradient, curvature)


@kernel
def _best_split(binned: Any, histogram: Any, units: Any, allowed: Any, least: int) -> Any:
    """Its gain, its feature, its last bin on the left, and whether blanks go left."""
    offsets, commonest, ridge = binned[1], binned[2], RIDGE / units[1]
    gradient, curvature, rows = histogram[-1, 0], histogram[-1, 1], histogram[-1, 2]
    before = float(gradient) ** 2 / (curvature + ridge)
    best, found = before, (0, 0, False)
    for feature in range(len(allowed) if rows >= 2 * least else 0):
        if not allowed[feature]:
            continue
        own = histogram[offsets[feature] : offsets[feature + 1]]
        g, h, n = gradient, curvature, rows
        for place in range(len(own)):
            g, h, n = g - own[place, 0], h - own[place, 1], n - own[place, 2]
        rest, blanks = histogram[commonest[feature]], own[-1]
        rest[0], rest[1], rest[2] = rest[0] + g, rest[1] + h, rest[2] + n
        for side in range(1 + (blanks[2] > 0)):
            g, h, n = side * blanks[0], side * blanks[1], side * blanks[2]
            for place in range(len(own) - 1):
                g, h, n = g + own[place, 0], h + own[place, 1], n + own[place, 2]
                if rows - n < least:
                    break
                # The sum of two fractions, compared without dividing.
                low, high = h + ridge, curvature - h + ridge
                gain = float(g) ** 2 * high + float(gradient - g) ** 2 * low
                if gain > best * low * high and n >= least:
                    # Blanks that were never seen follow most of the rows.
                    left = side == 1 if blanks[2] else 2 * n > rows
                    best = gain / (low * high) * (1 + 1e-12)
                    found = feature, offsets[feature] + place, left
    return (best - before) * units[0] ** 2 / units[1], found[0], found[1], found[2]


@kernel
def grow_tree(
    binned: Any, slopes: Any, allowed: Any, least: int, rate: float, longest: float, scores: Any
) -> Any:
    """One tree, best leaf first, whose Newton steps are added to `scores`.

    Row n of `allowed` has the features that node n may split by. It returns the nodes as `Forest`
    has them, and each one's value or last bin on the left.
    """
    bins, offsets, most = binned[0], binned[1], len(allowed)
    nodes, numbers = np.empty((most, 4), np.int32), np.zeros(most)
    gains, spans = np.zeros(most), np.zeros((most, 2), np.int64)
    histograms = np.empty((most // 2 + 1, offsets[-1] + 1, 4), np.int32)
    slots, spare = np.zeros(most, np.int64), np.empty(len(scores), np.uint32)
    rows, whole = np.empty_like(spare), np.empty((len(scores), 2), np.int32)
    units = np.full(2, 1e-30)
    for part in range(2):
        total = 0.0
        for row in range(len(rows)):
            total += abs(slopes[part, row])
        units[part] += total / WHOLE
        for row in range(len(rows)):
            rows[row], whole[row, part] = row, np.rint(slopes[part, row] / units[part])
    spans[0, 1], size, fresh = len(rows), 1, 0
    _count(binned, whole, rows, histograms[0])
    while True:
        for node in range(fresh, size):
            found = _best_split(binned, histograms[slots[node]], units, allowed[node], least)
            gains[node], nodes[node, 0], numbers[node], nodes[node, 3] = found
            nodes[node, 1] = 0
        node = int(gains.argmax())
        if size == most or gains[node] <= 1e-9:
            break
        feature, start, end = nodes[node, 0], spans[node, 0], spans[node, 1]
        own, last = bins[feature], int(numbers[node]) - offsets[feature]
        blank = offsets[feature + 1] - 1 - offsets[feature] if nodes[node, 3] else -1
        middle, moved = start, 0
        for row in rows[start:end]:
            left = (own[row] <= last) | (own[row] == blank)
            rows[np.uint64(middle)], spare[np.uint64(moved)] = row, row
            middle, moved = middle + left, moved + 1 - left
        right = rows[middle:end]
        for at in range(moved):
            right[at] = spare[at]
        fresh, size, gains[node] = size, size + 2, 0
        nodes[node, 1], nodes[node, 2] = fresh, fresh + 1
        nodes[node, 3] = fresh + 1 - nodes[node, 3]
        spans[fresh, 0], spans[fresh, 1] = start, middle
        spans[fresh + 1, 0], spans[fresh + 1, 1] = middle, end
        # Only the smaller child is counted: the other has what is left of its parent's sums.
        small = fresh + (moved < middle - start)
        slots[small], slots[2 * fresh + 1 - small] = size // 2, slots[node]
        _count(binned, whole, rows[spans[small, 0] : spans[small, 1]], histograms[size // 2])
        counted, rest = histograms[size // 2].ravel(), histograms[slots[node]].ravel()
        for place in range(len(rest)):
            rest[place] -= counted[place]
    for node in range(size):
        if not nodes[node, 1]:
            sums = histograms[slots[node], -1]
            step = max(-longest, min(-sums[0] * units[0] / (sums[1] * units[1] + RIDGE), longest))
            nodes[node, 0], numbers[node] = -1, rate * step
            for row in rows[spans[node, 0] : spans[node, 1]]:
                scores[row] += rate * step
    return nodes[:size], numbers[:size]
