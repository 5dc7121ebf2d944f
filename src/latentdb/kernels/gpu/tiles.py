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
SHAPES = {
    16: (64, 32, 4, 3, "rows"),
    32: (64, 32, 4, 3, "rows"),
    64: (64, 32, 4, 3, "rows"),
    128: (128, 32, 8, 3, "apart"),
}
"""For each padded rank: a tile's height and width, its warps, its stages of loading, and how v's
gradient is made: as rows, as columns, or in a sweep apart."""
SHRINKINGS = 2
"""The most times that a tile gives up half its height and a stage, to fit in shared memory."""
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
def _prepare(
    A: tensor, V: tensor, VT: tensor, rows: tensor, rank: tensor, R: constexpr, N: constexpr
) -> None:
    """Pad and round N rows. Tensor cores need them both ways; the transpose ends in zeros."""
    j, r = tl.arange(0, N)[:, None], tl.arange(0, R)[None, :]
    first = tl.program_id(0).to(tl.int64) * N
    v = _rows(A, first + j, r, rows, rank)
    tl.store(V + (first + j) * R + r, v)
    tl.store(VT + first * R + r * N + j, tl.where(first + j < rows, v, 0))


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
    BY_COLUMNS: constexpr,
) -> None:
    """M rows of scores, N columns at a time. The scores never reach memory."""
    i, r = tl.program_id(0).to(tl.int64) * M + tl.arange(0, M)[:, None], tl.arange(0, R)[None, :]
    u, j = _rows(U, i, r, rows, rank), tl.arange(0, N)[:, None]
    real = tl.where(i < rows, u, 0)
    du, values = tl.zeros((M, R), tl.float32), tl.zeros((M, N), tl.float32)
    first = tl.program_id(1) * steps
    for step in range(first, tl.minimum(first + steps, tl.cdiv(columns, N))):
        tile = tl.cast(step, tl.int64) * (N * R)
        m = tl.dot(u, tl.trans(tl.load(V + tile + (j * R + r))))
        value, slope = formula(tl.zeros_like(m), m)
        slope = (slope.to(tl.int32, bitcast=True) + HALF_STEP).to(tl.float32, bitcast=True)
        if sums is not None:
            values += value * (step * N + tl.arange(0, N)[None, :] < columns).to(tl.float32)
        if dU is not None:
            du = tl.dot(slope, tl.load(VT + tile + (r * N + j)), du)
        if dV is not None:
            if BY_COLUMNS:
                tl.atomic_add(
                    dV + tile + tl.trans(j * R + r), tl.dot(tl.trans(real), slope), sem="relaxed"
                )
            else:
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
    width = _width(rank)
    height, breadth, warps, stages, way = SHAPES[width]
    height, stages = height >> shrinkings, stages - shrinkings
    bands, tiles = triton.cdiv(len(u), height), triton.cdiv(len(v), breadth)
    V, VT = v.new_empty(2, tiles * breadth, width)
    _prepare[(tiles,)](v, V, VT, len(v), rank, width, breadth)
    du, dV = (torch.zeros_like(a) if want else None for a, want in zip((u, V), wanted, strict=True))
    steps = min(512, triton.cdiv(tiles, triton.cdiv(PROGRAMS, bands)))
    grid = bands, triton.cdiv(tiles, steps)
    sums = u.new_empty(grid, dtype=torch.float64) if summed else None
    arguments = jitted(formula), u, V, VT, du, dV, sums, len(u), len(v), rank, steps
    _zeros[grid](
        *arguments, width, height, breadth, way == "columns", num_warps=warps, num_stages=stages
    )
    return None if sums is None else sums.sum(), du, None if dV is None else dV[: len(v), :rank]


def _width(rank: int) -> int:
    return max(16, triton.next_power_of_2(rank))


def _fused(formula: Formula, u: Array, v: Array, wanted: tuple[bool, bool]) -> tuple[Array, ...]:
    if SHAPES[_width(u.shape[1])][-1] != "apart" or not wanted[1]:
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
