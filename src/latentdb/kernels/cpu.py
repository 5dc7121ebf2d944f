"""The hot loops, for NumPy arrays. Each runs on one thread, without the GIL.

Arrays are C-contiguous and indices are int32. Nothing here checks bounds.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from latentdb.kernels import threads
from latentdb.kernels.compiling import kernel
from latentdb.kernels.devices import Array
from latentdb.kernels.elementwise import compiled, exponentiate, largest, run
from latentdb.kernels.formula import Formula
from latentdb.kernels.lanes import add_product, prefetch, set_product, sum_product

AHEAD, CACHE_BYTES = 24, 1 << 22
"""Rows of matrices larger than this are fetched so many cells before they are used."""
TILE_CELLS = 1 << 16
"""A tile of scores stays in the second-level cache between its three products."""
TILE_WIDTH = 512
ADDED_CELLS = 1 << 11
"""A tile that needs no products stays in the first-level cache."""
SMALL_PRODUCT = 1_000_000
"""Up to this many multiplications, OpenBLAS does not pack a product, which helps a low rank."""


def _fetching(cells: int, *matrices: Array) -> int:
    """For how many cells to fetch the rows of a later one: none, if the cache holds them anyway."""
    return cells - AHEAD if sum(matrix.nbytes for matrix in matrices) > CACHE_BYTES else 0


@kernel
def _sum_products(factors: Any, indices: Any, out: Array, fetching: int) -> None:
    for at in range(len(out)):
        if at < fetching:
            prefetch(factors, indices, at + AHEAD)
        out[at] = sum_product(factors, indices, at)


def sum_products(factors: Sequence[Array], indices: Sequence[Array]) -> Array:
    """out[e] = Σ_j Π_n factors[n][indices[n][e], j]"""
    out = np.empty(len(indices[0]), factors[0].dtype)
    _sum_products(tuple(factors), tuple(indices), out, _fetching(len(out), *factors))
    return out


@kernel
def _products(factors: Any, indices: Any, out: Array, fetching: int) -> None:
    for at in range(len(out)):
        if at < fetching:
            prefetch(factors, indices, at + AHEAD)
        if out.shape[1] == 1:  # As in `_add_products`.
            out[at, 0] = sum_product(factors, indices, at)
        else:
            set_product(factors, indices, at, 1, out, at)


def products(factors: Sequence[Array], indices: Sequence[Array]) -> Array:
    """out[e] = Π_n factors[n][indices[n][e]]"""
    out = np.empty((len(indices[0]), factors[0].shape[1]), factors[0].dtype)
    _products(tuple(factors), tuple(indices), out, _fetching(len(out), *factors))
    return out


@kernel
def _add_products(
    out: Array, rows: Array, factors: Any, indices: Any, scale: Array, fetching: int
) -> None:
    for at in range(len(rows)):
        if at < fetching:
            prefetch(factors, indices, at + AHEAD)
            prefetch((out,), (rows,), at + AHEAD)
        factor = scale[at] if len(scale) else out.dtype.type(1)
        # A masked store stalls the next load of its neighbours, which biases would meet each time.
        if out.shape[1] == 1:
            out[rows[at], 0] += factor * sum_product(factors, indices, at)
        else:
            add_product(factors, indices, at, factor, out, rows[at])


def add_products(
    out: Array, rows: Array, factors: Sequence[Array], indices: Sequence[Array], scale: Array = None
) -> None:
    """out[rows[e]] += scale[e] · Π_n factors[n][indices[n][e]]"""
    scale, fetching = (
        np.empty(0, out.dtype) if scale is None else scale,
        _fetching(len(rows), out, *factors),
    )
    _add_products(out, rows, tuple(factors), tuple(indices), scale, fetching)


@kernel
def _run_end(groups: Array, start: int) -> int:
    stop = start + 1
    while stop < len(groups) and groups[stop] == groups[start]:
        stop += 1
    return stop


@kernel
def _grouped_product(x: Array, matrices: Array, groups: Array, transpose: bool, out: Array) -> None:
    start = 0
    while start < len(groups):
        stop, matrix = _run_end(groups, start), matrices[groups[start]]
        if transpose:
            np.dot(x[start:stop], matrix.T, out[start:stop])
        else:
            np.dot(x[start:stop], matrix, out[start:stop])
        start = stop


def grouped_product(x: Array, matrices: Array, groups: Array, transpose: bool = False) -> Array:
    """out[e] = x[e] @ matrices[groups[e]], or its transpose. `groups` is sorted."""
    out = np.empty((len(x), matrices.shape[1 if transpose else 2]), x.dtype)
    _grouped_product(x, matrices, groups, transpose, out)
    return out


@kernel
def _add_into(out: Array, term: Array) -> None:
    for i in range(term.shape[0]):
        for j in range(term.shape[1]):
            out[i, j] += term[i, j]


@kernel
def add_grouped_outer(out: Array, x: Array, y: Array, groups: Array) -> None:
    """out[groups[e]] += outer(x[e], y[e]). `groups` is sorted."""
    start, term = 0, np.empty_like(out[0])
    while start < len(groups):
        stop = _run_end(groups, start)
        _add_into(out[groups[start]], np.dot(x[start:stop].T, y[start:stop], term))
        start = stop


@kernel
def _address(array: Array, offset: int) -> int:
    return np.int64(array.ctypes.data) + offset * array.itemsize if array.size else 0


@kernel
def _apply(loop: int, m: Array, x: Array, w: Array, values: Array, slopes: Array) -> float:
    inputs = _address(m, 0), _address(x, 0), _address(w, 0)
    return run(loop, *inputs, _address(values, 0), _address(slopes, 0), m.size)


def _flat(like: Array, *arrays: Array) -> list[Array]:
    return [np.empty(0, like.dtype) if array is None else array.reshape(-1) for array in arrays]


def losses(formula: Formula, m: Array, x: Array = None, w: Array = None) -> tuple[Array, Array]:
    """Σ w·f(x, m) in float64, and w·∂f/∂m. By default x is 0 and w is 1."""
    slopes = np.empty(m.shape, m.dtype)
    total = _apply(compiled(formula, m.dtype).address, *_flat(m, m, x, w, None, slopes))
    return np.float64(total), slopes


def elementwise(formula: Formula, m: Array) -> tuple[Array, Array]:
    """f(0, m) and its slope, for each element."""
    values, slopes = np.empty(m.shape, m.dtype), np.empty(m.shape, m.dtype)
    _apply(compiled(formula, m.dtype).address, *_flat(m, m, None, None, values, slopes))
    return values, slopes


@kernel
def _tile_shape(rows: int, columns: int, rank: int, units: int) -> tuple[int, int]:
    """Nearly equal tiles, for so many numbers in each cell."""
    width = -(-columns // -(-columns // TILE_WIDTH))
    cells = min(TILE_CELLS, SMALL_PRODUCT // rank) if rank <= 48 else TILE_CELLS
    return -(-rows // -(-rows // max(cells // (width * units), 1))), width


@kernel
def _tile_loss(loop: int, tile: Array, x: Array, w: Array, first: int, stride: int) -> float:
    """Replace scores by their slopes. In x and w, the tile's rows are `stride` apart."""
    height, width = tile.shape
    # The loop takes a whole tile at once, unless x or w has gaps between its rows.
    step, total = 1 if width < stride and x.size + w.size else height, 0.0
    for row in range(0, height, step):
        at, cell = _address(tile, row * width), first + row * stride
        total += run(loop, at, _address(x, cell), _address(w, cell), 0, at, step * width)
    return total


@kernel
def _tiles(loop: int, u: Array, v: Array, x: Array, w: Array, du: Array, dv: Array) -> float:
    rank, total = u.shape[1], 0.0
    height, width = _tile_shape(len(u), len(v), rank, 1)
    scores, terms = np.empty(height * width, u.dtype), np.empty((max(height, width), rank), u.dtype)
    for top in range(0, len(u), height):
        for left in range(0, len(v), width):
            rows, columns = u[top : top + height], v[left : left + width]
            tile = scores[: len(rows) * len(columns)].reshape((len(rows), len(columns)))
            np.dot(rows, columns.T, tile)
            total += _tile_loss(loop, tile, x, w, top * len(v) + left, len(v))
            if du.size:
                _add_into(du[top:], np.dot(tile, columns, terms[: len(rows)]))
            if dv.size:
                _add_into(dv[left:], np.dot(tile.T, rows, terms[: len(columns)]))
    return total


def tiles(
    formula: Formula, u: Array, v: Array, x: Array, w: Array, wanted: tuple[bool, bool]
) -> tuple[Array, Array, Array]:
    """Σ w·f(x, u @ v.T) in float64, and the wanted ones of its gradients in u and v."""
    du, dv = (np.zeros_like(a if want else a[:0]) for a, want in zip((u, v), wanted, strict=True))
    total = _tiles(compiled(formula, u.dtype).address, u, v, *_flat(u, x, w), du, dv)
    return np.float64(total), du, dv


@kernel
def _layer_tiles(loops: Any, u: Array, v: Array, mix: Array, x: Array, w: Array, out: Any) -> float:
    (activation, loss), (du, dv, dmix), rank, total = loops, out, u.shape[1], 0.0
    count, units = mix.shape
    height, width = _tile_shape(count, len(v), rank, units)
    room = np.empty((3, height * units * width), u.dtype)
    terms, each = np.empty((max(height * units, width), rank), u.dtype), np.arange(height * units)
    for top in range(0, count, height):
        for left in range(0, len(v), width):
            rows, columns = u[top * units : (top + height) * units], v[left : left + width]
            size, shape = len(rows) * len(columns), (len(rows), len(columns))
            slopes, hidden = room[0, :size].reshape(shape), room[1, :size].reshape(shape)
            tile = room[2, : size // units].reshape((len(rows) // units, len(columns)))
            np.dot(rows, columns.T, slopes)
            at = _address(slopes, 0)
            run(activation, at, 0, 0, _address(hidden, 0), at, size)
            weights, owners = mix[top:].reshape(-1), each // units
            tile[:] = 0
            for row in range(len(rows)):
                add_product((hidden,), (each,), row, weights[row], tile, owners[row])
            total += _tile_loss(loss, tile, x, w, top * len(v) + left, len(v))
            for row in range(len(rows)):
                dmix[top * units + row] += sum_product((hidden, tile), (each, owners), row)
                set_product((slopes, tile), (each, owners), row, weights[row], slopes, row)
            _add_into(du[top * units :], np.dot(slopes, columns, terms[: len(rows)]))
            _add_into(dv[left:], np.dot(slopes.T, rows, terms[: len(columns)]))
    return total


def layer_tiles(
    formula: Formula, activation: Formula, u: Array, v: Array, mix: Array, x: Array, w: Array
) -> tuple[Array, ...]:
    """Σ w·f(x, m) and its gradients in u, v and mix, for m[i, j] = Σ_h mix[i, h]·σ(u[i, h]·v[j]).
    The first two axes of u are given as one. Only the CPU has this kernel."""
    du, dv, dmix = map(np.zeros_like, (u, v, mix))
    loops = tuple(compiled(one, u.dtype).address for one in (activation, formula))
    total = _layer_tiles(loops, u, v, mix, *_flat(u, x, w), (du, dv, dmix.reshape(-1)))
    return np.float64(total), du, dv, dmix


@kernel
def _added_rows(loop: int, terms: Any, indices: Any, x: Array, w: Array, slopes: Any) -> float:
    count, width, total = len(terms[0]), terms[1].shape[1], 0.0
    tile = np.empty((max(1, ADDED_CELLS // width), width), terms[0].dtype)
    for top in range(0, count, len(tile)):
        height, rows = min(len(tile), count - top), np.arange(len(tile))
        for i in range(height):
            tile[i] = terms[0][top + i, 0]
            for n in range(len(indices)):
                add_product((terms[n + 1],), (indices[n],), top + i, 1, tile, i)
        at, cell = _address(tile, 0), top * width
        total += run(loop, at, _address(x, cell), _address(w, cell), 0, at, height * width)
        for i in range(height):
            slopes[0][top + i, 0] = sum_product((tile,), (rows,), i)
            for n in range(len(indices)):
                add_product((tile,), (rows,), i, 1, slopes[n + 1], indices[n][top + i])
    return total


def added_rows(
    formula: Formula, terms: Sequence[Array], indices: Sequence[Array], x: Array, w: Array
) -> tuple[Array, ...]:
    """Σ w·f(x, m) and its gradient in each term, for m[e] = terms[0][e] + Σ_n
    terms[n + 1][indices[n][e]]. The first term is a column. Only the CPU has this kernel."""
    slopes, loop = tuple(map(np.zeros_like, terms)), compiled(formula, terms[0].dtype).address
    total = _added_rows(loop, tuple(terms), tuple(indices), *_flat(terms[0], x, w), slopes)
    return np.float64(total), *slopes


@kernel
def _complex_product(a: Array, b: Array, sign: float, out: Array) -> None:
    for j in range(len(out) // 2):
        real, imaginary = b[2 * j], sign * b[2 * j + 1]
        out[2 * j] = a[2 * j] * real - a[2 * j + 1] * imaginary
        out[2 * j + 1] = a[2 * j] * imaginary + a[2 * j + 1] * real


def complex_product(a: Array, b: Array, conjugate: bool) -> Array:
    """a·b or a·conj(b), where each two neighbours in a row are one complex number."""
    out = np.empty_like(a)
    _complex_product(*_flat(a, a, b), a.dtype.type(-1 if conjugate else 1), out.reshape(-1))
    return out


@kernel
def _complex_cubes(a: Array, slope: Array) -> float:
    total, three = 0.0, a.dtype.type(3)
    for j in range(len(a) // 2):
        square = a[2 * j] * a[2 * j] + a[2 * j + 1] * a[2 * j + 1]
        size = np.sqrt(square)
        total += square * size
        slope[2 * j], slope[2 * j + 1] = three * size * a[2 * j], three * size * a[2 * j + 1]
    return total


def complex_cubes(a: Array) -> tuple[Array, Array]:
    """Σ |z|³ over those complex numbers, and its gradient."""
    slope = np.empty_like(a)
    return np.float64(_complex_cubes(*_flat(a, a, slope))), slope


@kernel
def _softmax(
    negatives: Array, own: Array, offsets: Array, hits: Array, w: Array, out: Array
) -> float:
    total = 0.0
    for e in range(len(own)):
        row = negatives[e]
        for j in range(len(row)):
            row[j] += offsets[j]
        if hits[e] >= 0:
            row[hits[e]] = -np.inf
        shift = max(largest(row), own[e])
        share = np.exp(own[e] - shift)
        mass = exponentiate(row, shift) + share
        total += w[e] * (np.log(mass) + shift - own[e])
        scale = w[e] / mass
        for j in range(len(row)):
            row[j] *= scale
        out[e] = share * scale - w[e]
    return total


def softmax(
    negatives: Array, own: Array, offsets: Array, hits: Array, w: Array
) -> tuple[Array, Array, Array]:
    """Σ_e w·(log(e^own + Σ_j e^(negatives[e, j] + offsets[j])) − own), and its two gradients.

    Column hits[e], unless it is -1, is row e's own label and is left out. Overwrites `negatives`.
    """
    slopes = np.empty_like(own)
    return np.float64(_softmax(negatives, own, offsets, hits, w, slopes)), negatives, slopes


@kernel
def descend_rows(
    values: Array, gradients: Any, moments: Any, rows: Array, clock: Array, settings: Array
) -> None:
    """One Adam or AdaGrad step on the given rows, which may repeat; their gradients are zeroed.

    `gradients` are summed. `moments` holds the running mean (empty without momentum), the running
    square, and the step at which each row last moved; `clock[0]` is this step. A row pays the
    penalty for all the steps that it sat out. A non-negative parameter moves by its square root.
    """
    means, squares, moved = moments
    rate, momentum, memory, decay, nonnegative = settings
    one, tiny, gradient = values.dtype.type(1), values.dtype.type(1e-30), gradients[0]
    for row in rows:
        waited = clock[0] - moved[row]
        if waited == 0:
            continue
        moved[row] = clock[0]
        theta, g, square, shrink = (
            values[row],
            gradient[row],
            squares[row],
            values.dtype.type(waited) * decay,
        )
        for thread in range(1, len(gradients)):
            other = gradients[thread]
            for j in range(len(g)):
                g[j] += other[row, j]
                other[row, j] = 0
        for j in range(len(g)):
            g[j] += shrink * theta[j]
        if nonnegative:
            for j in range(len(g)):
                theta[j] = np.sqrt(theta[j])
                g[j] *= theta[j]
        for j in range(len(g)):
            square[j] = memory * square[j] + g[j] * g[j]
        if means.size:
            for j in range(len(g)):
                g[j] = means[row, j] = momentum * means[row, j] + (one - momentum) * g[j]
        for j in range(len(g)):
            theta[j] -= rate * g[j] / np.sqrt(square[j] + tiny)
            g[j] = 0
        if nonnegative:
            for j in range(len(g)):
                theta[j] *= theta[j]


@kernel
def _draw_rows(matrix: Array, totals: Array, stops: Array, shifts: Array, out: Array) -> None:
    """Column j fills out[stops[j - 1] : stops[j]], from evenly spaced points along its total."""
    places = np.zeros_like(stops)
    places[1:] = stops[:-1]
    gaps = totals / np.maximum(stops - places, 1)
    ahead = shifts * gaps
    # Rounding may leave a last point just beyond the end.
    out[:] = len(matrix) - 1
    for row in range(len(matrix)):
        for j in range(len(stops)):
            ahead[j] -= matrix[row, j]
            while ahead[j] < 0 and places[j] < stops[j]:
                out[places[j]] = row
                places[j] += 1
                ahead[j] += gaps[j]


def _column_sums(matrix: Array) -> Array:
    """In float64, from runs so short that float32 loses nothing in them."""
    runs = threads.split(len(matrix), 20 * matrix.size, 1 << 13)
    ones = np.ones(1 << 13, matrix.dtype)
    sums = threads.each(lambda run: ones[: run.stop - run.start] @ matrix[run], runs)
    return np.sum(sums, axis=0, dtype=float)


def draw_cells(factors: Sequence[Array], scales: Sequence[Array], count: int, seed: int) -> Array:
    """Cells in proportion to Σ_j Π scales[j] · Π_n factors[n][cell[n], j], as int32 columns.

    A component is drawn by its mass, then each key by its column. Even spacing cuts the noise.
    """
    rng, keys = np.random.default_rng(seed), range(len(factors))
    totals = [_column_sums(factor) for factor in (*factors, *scales)]
    mass = np.prod(totals, axis=0).cumsum()
    stops = (mass / mass[-1] * count + rng.random()).astype(int).clip(max=count)
    cells, generators = np.empty((len(factors), count), np.int32), rng.spawn(len(factors))

    def draw_keys(part: slice) -> None:
        for key in keys[part]:
            own = generators[key]
            _draw_rows(factors[key], totals[key], stops, own.random(len(stops)), cells[key])
            for start, stop in pairwise([0, *stops]) if key else ():
                own.shuffle(cells[key, start:stop])

    threads.each(draw_keys, threads.split(len(factors), 100 * count))
    return cells
