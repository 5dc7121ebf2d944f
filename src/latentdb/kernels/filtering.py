"""Each label's nearest neighbours, its regression on them, and products of sparse matrices.

A sparse matrix is the triple (starts, columns, values) of its compressed rows. `rows` has a row for
each label, which lists its contexts, and `back` has one for each context.
"""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel

SWEEPS, SETTLED = 30, 0.02
"""A regression ends when a sweep moves its weights by this share of their size."""


@kernel
def add_row(left: Any, right: Any, row: int, out: Any) -> None:
    """out += left[row] @ right"""
    for at in range(left[0][row], left[0][row + 1]):
        middle, factor = left[1][at], left[2][at]
        for then in range(np.uint64(right[0][middle]), np.uint64(right[0][middle + 1])):
            out[np.uint32(right[1][then])] += factor * right[2][then]


@kernel
def _clear(left: Any, right: Any, row: int, out: Any) -> None:
    """Undo `add_row` on zeros."""
    work = 0
    for middle in left[1][left[0][row] : left[0][row + 1]]:
        work += right[0][middle + 1] - right[0][middle]
    if 16 * work > len(out):
        out[:] = 0
        return
    for middle in left[1][left[0][row] : left[0][row + 1]]:
        for column in right[1][right[0][middle] : right[0][middle + 1]]:
            out[column] = 0


@kernel
def bent_block(
    left: Any, right: Any, rows: Any, columns: Any, weight: Any, spare: Any, out: Any
) -> None:
    """out = weight·bent(out + (left[rows] @ right)[:, columns]), with `spare` as in `dots`, and
    `bent` as in `models.filters`."""
    one = np.float32(1)
    for n in range(len(rows)):
        add_row(left, right, rows[n], spare)
        line = out[n]
        for at in range(len(line)):
            line[at] += spare[np.uint32(columns[at])]
        for at in range(len(line)):
            root = np.sqrt(np.sqrt(np.sqrt(one + abs(line[at]))))
            line[at] = weight * np.copysign((root - one) / (root + one), line[at])
        _clear(left, right, rows[n], spare)


@kernel
def dots(left: Any, right: Any, rows: Any, others: Any, spare: Any, out: Any) -> None:
    """out[n] = left[rows[n]] · right[others[n]]. It is fastest where equal rows are adjacent.

    `spare` is a row of zeros, and is left so.
    """
    for n in range(len(rows)):
        start, stop = left[0][rows[n]], left[0][rows[n] + 1]
        if n == 0 or rows[n] != rows[n - 1]:
            for at in range(start, stop):
                spare[left[1][at]] += left[2][at]
        total = np.float32(0)
        for then in range(np.uint64(right[0][others[n]]), np.uint64(right[0][others[n] + 1])):
            total += right[2][then] * spare[np.uint32(right[1][then])]
        out[n] = total
        if n + 1 == len(rows) or rows[n] != rows[n + 1]:
            for at in range(start, stop):
                spare[left[1][at]] = 0


@kernel
def nearest(rows: Any, back: Any, labels: Any, discounts: Any, found: Any, shared: Any) -> None:
    """For each label, the others whose count of shared contexts, discounted, is highest.

    They go into its row of `found`, and the counts into `shared`. Spare places are left alone.
    """
    counts, width = np.zeros(len(discounts), np.float32), found.shape[1]
    merits = np.zeros(width, np.float32)
    for n, label in enumerate(labels):
        add_row(rows, back, label, counts)
        counts[label], merits[:], least = 0, 0, np.float32(0)
        for context in rows[1][rows[0][label] : rows[0][label + 1]]:
            for then in range(np.uint64(back[0][context]), np.uint64(back[0][context + 1])):
                other = np.uint32(back[1][then])
                count, counts[other] = counts[other], 0
                merit = count * discounts[other]
                if merit > least:
                    at = width - 1
                    while at and merits[at - 1] < merit:
                        merits[at], found[n, at] = merits[at - 1], found[n, at - 1]
                        shared[n, at] = shared[n, at - 1]
                        at -= 1
                    merits[at], found[n, at], shared[n, at] = merit, other, count
                    least = merits[-1]


@kernel
def local_grams(rows: Any, back: Any, found: Any, order: Any, out: Any) -> None:
    """out[n, a, b] counts the contexts that found[n, a] and found[n, b] share.

    `order` sorts the flattened `found`, so that a label's counts are made once for all its places.
    """
    counts, width, last = np.zeros(len(rows[0]) - 1, np.float32), found.shape[1], -1
    for place in order:
        n, a = divmod(place, width)
        if found[n, a] != last:
            if last >= 0:
                _clear(rows, back, last, counts)
            last = found[n, a]
            add_row(rows, back, last, counts)
        for b in range(width):
            out[n, a, b] = counts[np.uint32(found[n, b])]


@kernel
def regress(grams: Any, shared: Any, penalty: float, out: Any) -> None:
    """Solve (grams[n] + penalty·I)·w = shared[n] by Gauss-Seidel, from and into out[n].

    The places that share nothing come last, and have no part.
    """
    for n in range(len(out)):
        gram, weights, width = grams[n], out[n], 0
        while width < len(weights) and shared[n, width] > 0:
            width += 1
        for _ in range(SWEEPS):
            moved = size = 0.0
            for a in range(width):
                fitted = np.float32(0)
                for b in range(len(weights)):
                    fitted += gram[a, b] * weights[b]
                step = (shared[n, a] - fitted - penalty * weights[a]) / (gram[a, a] + penalty)
                weights[a] += step
                moved, size = moved + abs(step), size + abs(weights[a])
            if moved <= SETTLED * size:
                break
