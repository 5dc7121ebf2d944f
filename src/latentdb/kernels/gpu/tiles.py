"""The tile pass in Triton: the loss of every score in u @ v.T, and its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.formula import Formula
from latentdb.kernels.gpu.formulas import jitted, losses

MANY_CELLS = 1 << 26
"""From here on, the products for unlisted zeros round their operands to TF32's 11 bits."""
TILE_CELLS = 1 << 27
SHAPES = {16: (64, 64, 4, 3), 32: (64, 64, 4, 2), 64: (64, 64, 4, 2), 128: (128, 32, 8, 3)}
"""For each padded rank: a tile's height and width, its warps, and its stages of loading."""
WIDEST_TOGETHER = 64
"""Beyond this rank, each of the two gradients is faster in a sweep of its own."""
SHRINKINGS = 2
"""The most times that a tile gives up half its longer side and a stage, for lack of memory."""
HALF_STEP = tl.constexpr(0x1000)
"""Half of TF32's last place, in the bits of a float32."""
PROGRAMS = 2048
"""About as many as keep a card busy."""


@contextmanager
def tf32(on: bool = True) -> Iterator[None]:
    """Let PyTorch's matrix products use the tensor cores."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32" if on else "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@triton.jit
def _rounded(a: tensor) -> Any:
    """To the nearest TF32 number. Tensor cores would cut bits off, and shrink every score."""
    return ((a.to(tl.int32, bitcast=True) + HALF_STEP) & (-2 * HALF_STEP)).to(
        tl.float32, bitcast=True
    )


@triton.jit
def _rows(A: tensor, i: tensor, r: tensor, rows: tensor, rank: tensor) -> Any:
    """Past the end the last row repeats, so that the loss meets only scores that really occur."""
    return _rounded(tl.load(A + tl.minimum(i, rows - 1).to(tl.int64) * rank + r, r < rank, 0))


@triton.jit
def _woven(a: tensor) -> Any:
    """Of each eight columns, first the even ones. That is how a tensor core takes its operand
    from the threads that hold a product, so in this order no number changes its thread."""
    M: constexpr = a.shape[0]
    N: constexpr = a.shape[1]
    return a.reshape(M, N // 8, 4, 2).permute(0, 1, 3, 2).reshape(M, N)


@triton.jit
def _prepare(
    A: tensor, V: tensor, VT: tensor, rows: tensor, rank: tensor, R: constexpr, N: constexpr
) -> None:
    """Pad and round N rows. Tensor cores need them both ways; the transpose ends in zeros."""
    j, r = tl.arange(0, N)[:, None], tl.arange(0, R)[None, :]
    first = tl.program_id(0).to(tl.int64) * N
    v = _rows(A, first + j, r, rows, rank)
    tl.store(V + (first + j) * R + r, v)
    k = j // 8 * 8 + j % 2 * 4 + j % 8 // 2  # Where `_woven` puts a column.
    tl.store(VT + first * R + r * N + k, tl.where(first + j < rows, v, 0))


@triton.jit(do_not_specialize=["rows", "columns", "steps"])
def _zeros(
    formula: constexpr,
    U: tensor,
    V: tensor,
    VT: tensor,
    dU: tensor,
    dV: tensor,
    sums: tensor,
    rows: tensor,
    columns: tensor,
    rank: tensor,
    steps: tensor,
    R: constexpr,
    M: constexpr,
    N: constexpr,
) -> None:
    """M rows of scores, N columns at a time. The scores never reach memory."""
    i, r = tl.program_id(0).to(tl.int64) * M + tl.arange(0, M)[:, None], tl.arange(0, R)[None, :]
    u, j = _rows(U, i, r, rows, rank), tl.arange(0, N)[:, None]
    real = tl.where(i < rows, u, 0)
    du, values = tl.zeros((M, R), tl.float32), tl.zeros((M, 8), tl.float32)
    first = tl.program_id(1) * steps
    for step in range(first, tl.minimum(first + steps, tl.cdiv(columns, N))):
        tile = tl.cast(step, tl.int64) * (N * R)
        m = tl.dot(u, tl.trans(tl.load(V + tile + (j * R + r))))
        value, slope = formula(tl.zeros_like(m), m)
        slope = (slope.to(tl.int32, bitcast=True) + HALF_STEP).to(tl.float32, bitcast=True)
        if sums is not None:
            value *= (step * N + tl.arange(0, N)[None, :] < columns).to(tl.float32)
            values += tl.sum(value.reshape(M, N // 8, 8), 1)  # Each thread adds up its own.
        if dU is not None:
            du = tl.dot(_woven(slope), tl.load(VT + tile + (r * N + j)), du)
        if dV is not None:
            tl.atomic_add(dV + tile + (j * R + r), tl.dot(tl.trans(slope), real), sem="relaxed")
    if dU is not None:
        tl.atomic_add(dU + i * rank + r, du, (i < rows) & (r < rank), sem="relaxed")
    if sums is not None:
        program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
        tl.store(sums + program, tl.sum(tl.where(i < rows, values, 0)).to(tl.float64))


def _sweep(
    formula: Formula, u: Array, v: Array, wanted: tuple[bool, bool], summed: bool = True
) -> tuple[Array, ...]:
    """With the largest tile that the card has room for. Only the compiler knows what one needs,
    and Triton refuses one that is too large before it launches anything."""
    for shrinkings in range(SHRINKINGS):
        with suppress(triton.OutOfResources):
            return _launch(formula, u, v, wanted, summed, shrinkings)
    return _launch(formula, u, v, wanted, summed, SHRINKINGS)


def _launch(
    formula: Formula, u: Array, v: Array, wanted: tuple[bool, bool], summed: bool, shrinkings: int
) -> tuple[Array, ...]:
    rank = u.shape[1]
    width = max(16, triton.next_power_of_2(rank))
    height, breadth, warps, stages = SHAPES[width]
    for _ in range(shrinkings):
        height, breadth = (height // 2, breadth) if height > breadth else (height, breadth // 2)
        stages = max(1, stages - 1)
    bands, tiles = triton.cdiv(len(u), height), triton.cdiv(len(v), breadth)
    V, VT = v.new_empty(2, tiles * breadth, width)
    _prepare[(tiles,)](v, V, VT, len(v), rank, width, breadth)
    du, dV = (torch.zeros_like(a) if want else None for a, want in zip((u, V), wanted, strict=True))
    steps = min(512, triton.cdiv(tiles, triton.cdiv(PROGRAMS, bands)))
    grid = bands, triton.cdiv(tiles, steps)
    sums = u.new_empty(grid, dtype=torch.float64) if summed else None
    arguments = jitted(formula), u, V, VT, du, dV, sums, len(u), len(v), rank, steps
    _zeros[grid](*arguments, width, height, breadth, num_warps=warps, num_stages=stages)
    return None if sums is None else sums.sum(), du, None if dV is None else dV[: len(v), :rank]


def _fused(formula: Formula, u: Array, v: Array, wanted: tuple[bool, bool]) -> tuple[Array, ...]:
    if u.shape[1] <= WIDEST_TOGETHER or not wanted[1]:
        return _sweep(formula, u, v, wanted)
    total, du, _ = _sweep(formula, u, v, (wanted[0], False))
    return total, du, _sweep(formula, v, u, (True, False), summed=False)[1]


def tiles(
    formula: Formula, u: Array, v: Array, x: Array, w: Array, wanted: tuple[bool, bool]
) -> tuple[Array, ...]:
    rough = x is None and w is None and u.dtype == torch.float32 and len(u) * len(v) >= MANY_CELLS
    if rough and u.shape[1] <= max(SHAPES):
        return _fused(formula, u, v, wanted)
    total: Array = 0.0
    du, dv, height = torch.empty_like(u), torch.zeros_like(v), max(1, TILE_CELLS // len(v))
    with tf32(rough):
        for top in range(0, len(u), height):
            band = slice(top, top + height)
            known = (None if a is None else a[band] for a in (x, w))
            loss, slopes = losses(formula, u[band] @ v.T, *known)
            total = total + loss
            if wanted[0]:
                torch.mm(slopes, v, out=du[band])
            if wanted[1]:
                dv.addmm_(slopes.T, u[band])
    return total, du, dv
