"""Alternating least squares for CP of a small dense tensor, with no Python between its sweeps.

The tensor is a matrix: a row for each label of its longest key, and a column for each combination
of the others. All factors lie side by side in one array of shape (rank, labels), the longest key
last, so that every inner loop runs along labels. `columns[n]` has key n's place in that array for
each column, and key n's labels lie between `bounds[n]` and `bounds[n + 1]`.
"""

import numpy as np
from numpy.typing import NDArray

from latentdb.kernels.compiling import kernel

Reals = NDArray[np.float64]
Places = NDArray[np.int64]


@kernel
def _part(factors: Reals, start: int, stop: int) -> Reals:
    out = np.empty((len(factors), stop - start))
    for r in range(len(out)):
        for i in range(stop - start):
            out[r, i] = factors[r, start + i]
    return out


@kernel
def _crossed(factors: Reals, columns: Places, skip: int) -> Reals:
    """The Khatri-Rao product of the short keys, less one."""
    out = np.ones((len(factors), columns.shape[1]))
    for n in range(len(columns)):
        for r in range(len(out) if n != skip else 0):
            for j in range(out.shape[1]):
                out[r, j] *= factors[r, np.uint64(columns[n, j])]
    return out


@kernel
def _pairs(a: Reals) -> Reals:
    """Row r·(r + 1)/2 + s is the product of rows r and s, for s ≤ r."""
    out = np.empty((len(a) * (len(a) + 1) // 2, a.shape[1]))
    for r in range(len(a)):
        for s in range(r + 1):
            for i in range(a.shape[1]):
                out[r * (r + 1) // 2 + s, i] = a[r, i] * a[s, i]
    return out


@kernel
def _by_label(a: Reals, b: Reals, labels: Places, start: int, stop: int) -> Reals:
    """The sums of a·b over each label's columns."""
    out = np.zeros((len(a), stop - start))
    for j in range(a.shape[1]):
        for r in range(len(a)):
            out[r, np.uint64(labels[j] - start)] += a[r, j] * b[r, j]
    return out


@kernel
def _shared_system(factors: Reals, bounds: Places, key: int) -> Reals:
    """Without weights every label has one system: the product of the other keys' Gram matrices."""
    out = np.empty((len(factors) * (len(factors) + 1) // 2, bounds[key + 1] - bounds[key]))
    for r in range(len(factors)):
        for s in range(r + 1):
            product = 1.0
            for n in range(len(bounds) - 1):
                total = 0.0
                for i in range(np.uint64(bounds[n]), np.uint64(bounds[n + (n != key)])):
                    total += factors[r, i] * factors[s, i]
                product *= total if n != key else 1.0
            for i in range(out.shape[1]):
                out[r * (r + 1) // 2 + s, i] = product
    return out


@kernel
def _subtract(out: Reals, at: int, a: Reals, row: int, b: Reals, other: int) -> None:
    for i in range(out.shape[1]):
        out[at, i] -= a[row, i] * b[other, i]


@kernel
def _solve(systems: Reals, sums: Reals, penalty: float) -> float:
    """Every label's ridge system at once, by L·D·Lᵀ, into `sums`. Returns what the loss falls by.

    `scaled` is L·D, and `systems` becomes L with 1/D on its diagonal.
    """
    rank, scaled, fall = len(sums), np.empty_like(systems), 0.0
    for r in range(rank):
        row = r * (r + 1) // 2
        for i in range(sums.shape[1]):  # A system may be singular, but for the 1e-12.
            systems[row + r, i] = systems[row + r, i] * (1 + 1e-12) + penalty + 1e-100
        for s in range(r + 1):
            above = s * (s + 1) // 2
            for i in range(sums.shape[1]):
                scaled[row + s, i] = systems[row + s, i]
            for t in range(s):
                _subtract(scaled, row + s, scaled, row + t, systems, above + t)
            if s < r:
                for i in range(sums.shape[1]):
                    systems[row + s, i] = scaled[row + s, i] * systems[above + s, i]
                _subtract(sums, r, systems, row + s, sums, s)
        for i in range(sums.shape[1]):
            systems[row + r, i] = 1 / scaled[row + r, i]
    for r in range(rank - 1, -1, -1):
        for i in range(sums.shape[1]):
            fall += sums[r, i] * sums[r, i] * systems[r * (r + 3) // 2, i]
            sums[r, i] *= systems[r * (r + 3) // 2, i]
        for s in range(r + 1, rank):
            _subtract(sums, r, systems, s * (s + 1) // 2 + r, sums, s)
    return fall


@kernel
def _balance(factors: Reals, plain: Reals, bounds: Places) -> None:
    """Give a component one length in every key, as its penalty is then least."""
    keys = len(bounds) - 1
    lengths = np.empty(keys)
    for r in range(len(factors)):
        common = 1.0
        for n in range(keys):
            total = 1e-100
            for i in range(np.uint64(bounds[n]), np.uint64(bounds[n + 1])):
                total += factors[r, i] * factors[r, i]
            lengths[n] = np.sqrt(total)
            common *= lengths[n]
        common **= 1 / keys
        for n in range(keys):
            for i in range(np.uint64(bounds[n]), np.uint64(bounds[n + 1])):
                factors[r, i] *= common / lengths[n]
                plain[r, i] *= common / lengths[n]


@kernel
def sweeps(
    x: Reals,
    w: Reals,
    columns: Places,
    bounds: Places,
    factors: Reals,
    plain: Reals,
    state: Reals,
    squares: float,
    penalty: float,
    count: int,
    tolerance: float,
) -> int:
    """At most `count` sweeps, in place; fewer once five gain under `tolerance` of the loss.

    x holds w·values, `squares` is Σ w·values², and w is empty if every weight is 1. Each short key
    is carried on past its update, which `plain` keeps. `state` is the loss, the momentum, and
    whether the last sweep rose and must be undone.
    """
    last, earlier = len(columns), state[0]
    for sweep in range(count):
        for r in range(len(factors) if state[2] else 0):
            for i in range(factors.shape[1]):
                factors[r, i] = plain[r, i]
        _balance(factors, plain, bounds)
        long = _part(factors, bounds[last], bounds[last + 1])
        sums, systems = np.dot(long, x), np.dot(_pairs(long), w) if w.size else w
        loss = squares
        for key in range(last + 1):
            start, stop, others = bounds[key], bounds[key + 1], _crossed(factors, columns, key)
            if not w.size:
                system = _shared_system(factors, bounds, key)
            elif key < last:
                system = _by_label(systems, _pairs(others), columns[key], start, stop)
            else:
                system = np.dot(_pairs(others), w.T)
            if key < last:
                own, momentum = _by_label(sums, others, columns[key], start, stop), state[1]
                _solve(system, own, penalty)
            else:
                own, momentum = np.dot(others, x.T), 0.0
                loss -= _solve(system, own, penalty)
            for r in range(len(own)):
                for i in range(stop - start):
                    ahead = own[r, i] + momentum * (own[r, i] - plain[r, start + i])
                    factors[r, start + i], plain[r, start + i] = ahead, own[r, i]
                    loss += penalty * ahead * ahead if key < last else 0.0
        rose = loss > state[0] and state[1] > 0
        state[0], state[1], state[2] = loss, 0.0 if rose else 1 / (2 - state[1]), rose
        if sweep % 5 == 4 and not rose:
            if 0 <= earlier - loss + 1e-13 * squares <= tolerance * loss + 2e-13 * squares:
                return sweep + 1
            earlier = loss
    return count
