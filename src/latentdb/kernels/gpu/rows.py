"""Triton kernels that gather rows by label, or scatter into them.

A row's width is passed as `units` of ALIGN numbers. That lets one compiled kernel serve many
ranks, and still load and add 16 bytes at a time.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.formula import Formula
from latentdb.kernels.gpu.formulas import dense, jitted, weighted

BLOCK = 1024
"""The numbers that a program holds of each factor."""
WIDEST_LISTED = 2048
CROWDED, MOST_COPIES, COPY_FLOATS = 1 << 16, 64, 1 << 20


def _blocks(count: int, width: int, widest: int = 256) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid over `count` rows, and the arguments that describe a block."""
    columns, align = min(triton.next_power_of_2(width), widest), math.gcd(width, 4)
    rows = max(1, BLOCK // columns)
    shape = {"count": count, "units": width // align, "ALIGN": align, "E": rows, "J": columns}
    return (triton.cdiv(count, rows), triton.cdiv(width, columns)), shape


@triton.jit
def _block(count: tensor, width: tensor, left: tensor, E: constexpr, J: constexpr) -> Any:
    e, j = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E), left + tl.arange(0, J)
    return e, j, (e < count)[:, None] & (j < width)[None, :]


@triton.jit
def _places(index: tensor, e: tensor, j: tensor, count: tensor, width: tensor) -> Any:
    return tl.load(index + e, e < count, 0).to(tl.int64)[:, None] * width + j[None, :]


@triton.jit
def _product(
    factors: tensor,
    indices: tensor,
    e: tensor,
    j: tensor,
    inside: tensor,
    count: tensor,
    width: tensor,
) -> Any:
    product = tl.load(factors[0] + _places(indices[0], e, j, count, width), inside, 0)
    for n in tl.static_range(1, len(factors)):
        product *= tl.load(factors[n] + _places(indices[n], e, j, count, width), inside, 0)
    return product


@triton.jit(do_not_specialize=["count", "units"])
def _sum_products(
    factors: tensor,
    indices: tensor,
    out: tensor,
    count: tensor,
    units: tensor,
    ALIGN: constexpr,
    E: constexpr,
    J: constexpr,
) -> None:
    width, sums = units * ALIGN, tl.zeros((E, J), out.dtype.element_ty)
    for step in range(tl.cdiv(width, J)):
        e, j, inside = _block(count, width, step * J, E, J)
        sums += _product(factors, indices, e, j, inside, count, width)
    at = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E)
    tl.store(out + at, tl.sum(sums, 1), at < count)


def sum_products(factors: Sequence[Array], indices: Sequence[Array]) -> Array:
    out = factors[0].new_empty(len(indices[0]))
    grid, shape = _blocks(len(out), factors[0].shape[1])
    _sum_products[grid[:1]](tuple(factors), dense(*indices), out, **shape)
    return out


@triton.jit(do_not_specialize=["count", "units"])
def _products(
    factors: tensor,
    indices: tensor,
    out: tensor,
    count: tensor,
    units: tensor,
    ALIGN: constexpr,
    E: constexpr,
    J: constexpr,
) -> None:
    width = units * ALIGN
    e, j, inside = _block(count, width, tl.program_id(1) * J, E, J)
    product = _product(factors, indices, e, j, inside, count, width)
    tl.store(out + e[:, None] * width + j[None, :], product, inside)


def products(factors: Sequence[Array], indices: Sequence[Array]) -> Array:
    out = factors[0].new_empty(len(indices[0]), factors[0].shape[1])
    grid, shape = _blocks(len(out), out.shape[1], widest=BLOCK)
    _products[grid](tuple(factors), dense(*indices), out, **shape)
    return out


class _Spread:
    """Where to add rows. Additions to one row queue up, so a crowded matrix gets several copies."""

    def __init__(self, out: Array, count: int) -> None:
        copies = 1
        if count >= CROWDED:
            most = min(MOST_COPIES, count // (16 * len(out)), COPY_FLOATS // out.numel())
            copies = 1 << (most // 2).bit_length()
        self.out, self.copies = out, out.new_zeros(copies, *out.shape) if copies > 1 else out[None]
        self.steps = copies - 1, len(out)

    def gather(self) -> None:
        if len(self.copies) > 1:
            self.out += self.copies.sum(0)


@triton.jit
def _add(
    out: tensor,
    steps: tensor,
    places: tensor,
    e: tensor,
    width: tensor,
    terms: tensor,
    inside: tensor,
) -> None:
    copy = (e & steps[0]) * steps[1]
    tl.atomic_add(out + copy[:, None] * width + places, terms, inside, sem="relaxed")


@triton.jit(do_not_specialize=["count", "units"])
def _add_products(
    out: tensor,
    steps: tensor,
    rows: tensor,
    factors: tensor,
    indices: tensor,
    scale: tensor,
    count: tensor,
    units: tensor,
    ALIGN: constexpr,
    E: constexpr,
    J: constexpr,
) -> None:
    width = units * ALIGN
    e, j, inside = _block(count, width, tl.program_id(1) * J, E, J)
    terms = _product(factors, indices, e, j, inside, count, width)
    if scale is not None:
        terms *= tl.load(scale + e, e < count, 0)[:, None]
    _add(out, steps, _places(rows, e, j, count, width), e, width, terms, inside)


def add_products(
    out: Array, rows: Array, factors: Sequence[Array], indices: Sequence[Array], scale: Array = None
) -> None:
    spread, (rows, scale) = _Spread(out, len(rows)), dense(rows, scale)
    grid, shape = _blocks(len(rows), out.shape[1], widest=BLOCK)
    _add_products[grid](
        spread.copies, spread.steps, rows, tuple(factors), dense(*indices), scale, **shape
    )
    spread.gather()


@triton.jit(do_not_specialize=["count", "units"])
def _listed(
    formula: constexpr,
    factors: tensor,
    indices: tensor,
    X: tensor,
    W: tensor,
    outs: tensor,
    steps: tensor,
    scale: tensor,
    sums: tensor,
    count: tensor,
    units: tensor,
    WANTED: constexpr,
    ALIGN: constexpr,
    E: constexpr,
    J: constexpr,
) -> None:
    width = units * ALIGN
    e, j, inside = _block(count, width, 0, E, J)
    places, rows = (), ()  # type: tuple[Any, ...], tuple[Any, ...]
    for n in tl.static_range(len(factors)):
        places += (_places(indices[n], e, j, count, width),)
        rows += (tl.load(factors[n] + places[n], inside, 0),)
    product = rows[0]
    for n in tl.static_range(1, len(factors)):
        product *= rows[n]
    value, slope = weighted(formula, tl.sum(product, 1), X, W, e, e < count)
    tl.store(sums + tl.program_id(0), tl.sum(value.to(tl.float64)))
    for n in tl.static_range(len(factors)):
        if (WANTED >> n) & 1:
            terms = tl.broadcast_to((slope * tl.load(scale))[:, None], (E, J))
            for other in tl.static_range(len(factors)):
                if other != n:
                    terms *= rows[other]
            _add(outs[n], steps[n], places[n], e, width, terms, inside)


def listed(
    formula: Formula,
    factors: Sequence[Array],
    indices: Sequence[Array],
    x: Array,
    w: Array,
    gradients: Sequence[Array],
    scale: Any,
) -> Array:
    """`losses` of `sum_products` in one pass, for rows of at most `WIDEST_LISTED` numbers.

    `scale` times each factor's gradient is added into its array of `gradients`, unless None.
    """
    count, first = len(indices[0]), factors[0]
    spreads = [
        _Spread(factor, 0) if out is None else _Spread(out, count)
        for factor, out in zip(factors, gradients, strict=True)
    ]
    grid, shape = _blocks(count, first.shape[1], WIDEST_LISTED)
    sums = first.new_empty(grid[0], dtype=torch.float64)
    _listed[grid](
        jitted(formula),
        tuple(factors),
        dense(*indices),
        *dense(x, w),
        tuple(spread.copies for spread in spreads),
        tuple(spread.steps for spread in spreads),
        None if scale is None else first.new_empty(()).fill_(scale),
        sums,
        WANTED=sum(1 << n for n, out in enumerate(gradients) if out is not None),
        **shape,
    )
    for spread in spreads:
        spread.gather()
    return sums.sum()


@triton.jit(do_not_specialize=["count"])
def _claim(
    rows: tensor, moved: tensor, clock: tensor, waits: tensor, count: tensor, E: constexpr
) -> None:
    """Of a row's repeats, one learns how long the row has waited, and the others get 0."""
    e, now = tl.program_id(0) * E + tl.arange(0, E), tl.load(clock)
    row = tl.load(rows + e, e < count, 0)
    last = tl.atomic_xchg(moved + row, now + tl.zeros((E,), tl.int32), e < count, sem="relaxed")
    tl.store(waits + e, now - last, e < count)


@triton.jit(do_not_specialize=["count", "units"])
def _descend(
    values: tensor,
    gradient: tensor,
    means: tensor,
    squares: tensor,
    rows: tensor,
    waits: tensor,
    settings: tensor,
    count: tensor,
    units: tensor,
    ALIGN: constexpr,
    E: constexpr,
    J: constexpr,
) -> None:
    width = units * ALIGN
    e, j, inside = _block(count, width, tl.program_id(1) * J, E, J)
    at, waited = _places(rows, e, j, count, width), tl.load(waits + e, e < count, 0)[:, None]
    inside &= waited != 0
    rate, momentum, memory = tl.load(settings), tl.load(settings + 1), tl.load(settings + 2)
    decay, nonnegative = tl.load(settings + 3), tl.load(settings + 4) != 0
    theta = tl.load(values + at, inside, 0)
    g = tl.load(gradient + at, inside, 0) + waited * decay * theta
    if nonnegative:
        theta = tl.sqrt(theta)
        g *= theta
    square = memory * tl.load(squares + at, inside, 0) + g * g
    tl.store(squares + at, square, inside)
    if means is not None:
        g = momentum * tl.load(means + at, inside, 0) + (1 - momentum) * g
        tl.store(means + at, g, inside)
    theta -= rate * g / tl.sqrt(square + 1e-30)
    tl.store(values + at, tl.where(nonnegative, theta * theta, theta), inside)
    tl.store(gradient + at, 0, inside)


def descend_rows(
    values: Array, gradients: Any, moments: Any, rows: Array, clock: Array, settings: Array
) -> None:
    """There is one host thread, and so one gradient."""
    (gradient,), (means, squares, moved) = gradients, moments
    waits = torch.empty_like(rows)
    _claim[(triton.cdiv(len(rows), 128),)](rows, moved, clock, waits, len(rows), 128)
    grid, shape = _blocks(len(rows), values.shape[1], widest=BLOCK)
    means = means if len(means) else None
    _descend[grid](values, gradient, means, squares, rows, waits, settings, **shape)
