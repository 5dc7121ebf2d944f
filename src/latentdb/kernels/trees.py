"""Walking down trees, and growing one from histograms of gradients."""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel

BLOCK = 128
"""Rows that go through one tree together, so that both stay in the cache."""


@kernel
def add_leaves(x: Any, roots: Any, nodes: Any, numbers: Any, sums: Any) -> None:
    for start in range(0, len(x), BLOCK):
        for tree in range(len(roots)):
            output = tree % sums.shape[1]
            for row in range(start, min(start + BLOCK, len(x))):
                node = roots[tree]
                while nodes[node, 0] >= 0:
                    value = x[row, nodes[node, 0]]
                    node = nodes[node, 1 + (value > numbers[node]) + 2 * np.isnan(value)]
                sums[row, output] += numbers[node]


RIDGE = 1.0
"""On a leaf's value."""


@kernel
def _count(binned: Any, slopes: Any, rows: Any, histogram: Any) -> None:
    """Each bin's sums of gradients, curvatures and rows. The last bin holds those of all rows."""
    _, offsets, commonest, starts, entries = binned
    histogram.fill(0)
    for row in rows:
        gradient, curvature = slopes[0, row], slopes[1, row]
        for at in range(starts[row], starts[row + 1]):
            place = entries[at]
            histogram[place, 0] += gradient
            histogram[place, 1] += curvature
            histogram[place, 2] += 1
    for feature in range(len(commonest)):
        for part in range(3):
            rest = histogram[-1, part]
            for place in range(offsets[feature], offsets[feature + 1]):
                rest -= histogram[place, part]
            histogram[commonest[feature], part] = rest


@kernel
def _best_split(histogram: Any, offsets: Any, allowed: Any, least: int) -> Any:
    """Its gain, its feature, its last bin on the left, and whether blanks go left."""
    gradient, curvature, rows = histogram[-1, 0], histogram[-1, 1], histogram[-1, 2]
    before = gradient**2 / (curvature + RIDGE)
    best, found = before + 1e-12, (0, 0, False)
    for feature in range(len(allowed) if rows >= 2 * least else 0):
        blank = offsets[feature + 1] - 1
        blanks = histogram[blank, 2]
        for side in range(allowed[feature] * (1 + (blanks > 0))):
            g, h, n = side * histogram[blank, 0], side * histogram[blank, 1], side * blanks
            for place in range(offsets[feature], blank):
                g, h, n = g + histogram[place, 0], h + histogram[place, 1], n + histogram[place, 2]
                if rows - n < least:
                    break
                gain = g**2 / (h + RIDGE) + (gradient - g) ** 2 / (curvature - h + RIDGE)
                if gain > best and n >= least:
                    # Blanks that were never seen follow most of the rows.
                    left = side == 1 if blanks else 2 * n > rows
                    best, found = gain, (feature, place, left)
    return best - before - 1e-12, found[0], found[1], found[2]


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
    histograms = np.empty((most // 2 + 1, offsets[-1] + 1, 3))
    slots, spare = np.zeros(most, np.int64), np.empty(len(scores), np.uint32)
    rows = np.empty_like(spare)
    for row in range(len(rows)):
        rows[row] = row
    spans[0, 1], size, fresh = len(rows), 1, 0
    _count(binned, slopes, rows, histograms[0])
    while True:
        for node in range(fresh, size):
            found = _best_split(histograms[slots[node]], offsets, allowed[node], least)
            gains[node], nodes[node, 0], numbers[node], nodes[node, 3] = found
            nodes[node, 1] = 0
        node = int(gains.argmax())
        if size == most or gains[node] <= 1e-9:
            break
        feature, start, end = nodes[node, 0], spans[node, 0], spans[node, 1]
        own, last = bins[feature], int(numbers[node]) - offsets[feature]
        blank = offsets[feature + 1] - 1 - offsets[feature] if nodes[node, 3] else -1
        middle, moved = start, 0
        for at in range(start, end):
            row = rows[at]
            left = (own[row] <= last) | (own[row] == blank)
            rows[middle], spare[moved] = row, row
            middle, moved = middle + left, moved + 1 - left
        for at in range(moved):
            rows[middle + at] = spare[at]
        fresh, size, gains[node] = size, size + 2, 0
        nodes[node, 1], nodes[node, 2] = fresh, fresh + 1
        nodes[node, 3] = fresh + 1 - nodes[node, 3]
        spans[fresh, 0], spans[fresh, 1] = start, middle
        spans[fresh + 1, 0], spans[fresh + 1, 1] = middle, end
        # Only the smaller child is counted: the other has what is left of its parent's sums.
        small = fresh + (moved < middle - start)
        slots[small], slots[2 * fresh + 1 - small] = size // 2, slots[node]
        counted, rest = histograms[size // 2], histograms[slots[node]]
        _count(binned, slopes, rows[spans[small, 0] : spans[small, 1]], counted)
        for place in range(len(rest)):
            for part in range(3):
                rest[place, part] -= counted[place, part]
    for node in range(size):
        if not nodes[node, 1]:
            sums = histograms[slots[node], -1]
            step = max(-longest, min(-sums[0] / (sums[1] + RIDGE), longest))
            nodes[node, 0], numbers[node] = -1, rate * step
            for at in range(spans[node, 0], spans[node, 1]):
                scores[rows[at]] += rate * step
    return nodes[:size], numbers[:size]
