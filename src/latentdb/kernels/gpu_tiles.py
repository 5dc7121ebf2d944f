"""The tile pass in Triton: the loss of every score in u @ v.T, and its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.formula import Formula
from latentdb.kernels.gpu_formulas import jitted, losses, weighted

MANY_CELLS = 1 << 26
"""From here on, the products for unlisted zeros round their operands to TF32's 11 bits."""
TILE_CELLS = 1 << 27
SHAPES = {
    16: (128, 32, 4, 3, False),
    32: (128, 32, 4, 3, False),
    64: (128, 32, 4, 3, False),
    128: (128, 32, 8, 2, True),
}
"""For each padded rank: a tile's height and width, its warps, and its stages of loading."""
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
    return ((a.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def _pad(A: tensor, padded: tensor, rows: tensor, rank: tensor, M: constexpr, R: constexpr) -> None:
    i, r = tl.program_id(0).to(tl.int64) * M + tl.arange(0, M)[:, None], tl.arange(0, R)[None, :]
    tl.store(padded + i * R + r, _rounded(tl.load(A + i * rank + r, (i < rows) & (r < rank), 0)))


def _padded(a: Array, width: int) -> Array:
    padded = a.new_empty(triton.cdiv(len(a), 256) * 256, width)
    _pad[(len(padded) // 32,)](a, padded, *a.shape, 32, width)
    return padded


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
    stride: tensor,
    steps: tensor,
    R: constexpr,
    M: constexpr,
    N: constexpr,
) -> None:
    """M rows of scores, N columns at a time. The scores never leave the registers."""
    i, r = tl.program_id(0).to(tl.int64) * M + tl.arange(0, M), tl.arange(0, R)
    u = tl.load(U + i[:, None] * R + r[None, :])
    du, row_sums = tl.zeros((M, R), tl.float32), tl.zeros((M,), tl.float32)
    first = tl.program_id(1) * steps
    for step in range(first, tl.minimum(first + steps, tl.cdiv(columns, N))):
        j = step * N + tl.arange(0, N)
        at = j.to(tl.int64)[:, None] * R + r[None, :]
        v = tl.load(V + at)
        inside = (i < rows)[:, None] & (j < columns)[None, :]
        value, slope = weighted(formula, tl.dot(u, tl.trans(v)), None, None, 0, inside)
        slope = (slope.to(tl.int32, bitcast=True) + 0x1000).to(tl.float32, bitcast=True)
        if sums is not None:
            row_sums += tl.sum(value, 1)
        if dU is not None:
            if VT is not None:
                v = tl.load(VT + r[None, :].to(tl.int64) * stride + j[:, None])
            du = tl.dot(slope, v, du)
        if dV is not None:
            tl.atomic_add(dV + at, tl.dot(tl.trans(slope), u), sem="relaxed")
    if dU is not None:
        tl.atomic_add(dU + i[:, None] * R + r[None, :], du, sem="relaxed")
    if sums is not None:
        program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
        tl.store(sums + program, tl.sum(row_sums.to(tl.float64)))


def _fused(formula: Formula, u: Array, v: Array, wanted: tuple[bool, bool]) -> tuple[Array, ...]:
    rank = u.shape[1]
    width = max(16, triton.next_power_of_2(rank))
    height, breadth, warps, stages, twice = SHAPES[width]
    U, V = _padded(u, width), _padded(v, width)
    dU, dV = (torch.zeros_like(a) if want else None for a, want in zip((U, V), wanted, strict=True))

    def sweep(A, B, dA, dB, rows, columns, summed):
        bands, tiles = triton.cdiv(rows, height), triton.cdiv(columns, breadth)
        steps = min(512, triton.cdiv(tiles, triton.cdiv(PROGRAMS, bands)))
        grid = bands, triton.cdiv(tiles, steps)
        sums = u.new_empty(grid, dtype=torch.float64) if summed else None
        BT = B.T.contiguous() if twice else None
        _zeros[grid](
            jitted(formula),
            A,
            B,
            BT,
            dA,
            dB,
            sums,
            rows,
            columns,
            len(B),
            steps,
            width,
            height,
            breadth,
            num_warps=warps,
            num_stages=stages,
        )
        return sums

    sums = sweep(U, V, dU, None if twice is True else dV, len(u), len(v), True)
    if twice is True and wanted[1]:
        sweep(V, U, dV, None, len(v), len(u), False)
    return sums.sum(), *(None if d is None else d[: len(a), :rank] for a, d in ((u, dU), (v, dV)))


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
