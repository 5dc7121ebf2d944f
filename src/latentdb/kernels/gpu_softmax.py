"""The softmax in Triton: one pass for each row's mass, and one for its gradient."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.gpu_formulas import dense


def pairs(u: Array, v: Array) -> Array:
    """Its rows start on 64-byte boundaries, without which cuBLAS takes slow kernels."""
    out = u.new_empty(len(u), triton.cdiv(len(v), 16) * 16)[:, : len(v)]
    return torch.mm(u, v.T, out=out)


@triton.jit
def _rivals(
    at: tensor, offsets: tensor, j: tensor, hit: tensor, inside: tensor, width: tensor
) -> Any:
    scores = tl.load(at, inside, 0) + tl.load(offsets + j, j < width, 0)[None, :]
    return tl.where(inside & (j[None, :] != hit[:, None]), scores, -float("inf"))


@triton.jit(do_not_specialize=["count"])
def _softmax(
    rivals: tensor,
    stride: tensor,
    Own: tensor,
    offsets: tensor,
    hits: tensor,
    W: tensor,
    values: tensor,
    slopes: tensor,
    count: tensor,
    width: tensor,
    E: constexpr,
    J: constexpr,
) -> None:
    e = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E)
    own, hit, w = (
        tl.load(Own + e, e < count, 0),
        tl.load(hits + e, e < count, 0),
        tl.load(W + e, e < count, 0),
    )
    shift, mass = own, tl.full((E,), 1, own.dtype)
    # The mask covers a row's padding too, which lets aligned rows move 16 bytes at a time.
    for step in range(tl.cdiv(width, J)):
        j = step * J + tl.arange(0, J)
        at, inside = (
            rivals + e[:, None] * stride + j[None, :],
            (e < count)[:, None] & (j < stride)[None, :],
        )
        scores = tl.where(
            (j < width)[None, :], _rivals(at, offsets, j, hit, inside, width), -float("inf")
        )
        higher = tl.maximum(shift, tl.max(scores, 1))
        mass = mass * tl.exp(shift - higher) + tl.sum(tl.exp(scores - higher[:, None]), 1)
        shift = higher
    for step in range(tl.cdiv(width, J)):
        j = step * J + tl.arange(0, J)
        at, inside = (
            rivals + e[:, None] * stride + j[None, :],
            (e < count)[:, None] & (j < stride)[None, :],
        )
        shares = tl.exp(_rivals(at, offsets, j, hit, inside, width) - shift[:, None])
        tl.store(at, shares * (w / mass)[:, None], inside)
    tl.store(values + e, w * (tl.log(mass) + shift - own), e < count)
    tl.store(slopes + e, tl.exp(own - shift) * w / mass - w, e < count)


def softmax(
    rivals: Array, own: Array, offsets: Array, hits: Array, w: Array
) -> tuple[Array, Array, Array]:
    """`rivals` may have the padding of `pairs`."""
    count, width = rivals.shape
    if rivals.stride(1) != 1 or rivals.stride(0) < width:
        rivals = rivals.clone(memory_format=torch.contiguous_format)
    values, slopes = own.new_empty(count, dtype=torch.float64), torch.empty_like(own)
    columns = min(triton.next_power_of_2(width), 2048)
    rows = 2048 // columns
    _softmax[(triton.cdiv(count, rows),)](
        rivals,
        rivals.stride(0),
        own,
        *dense(offsets, hits, w),
        values,
        slopes,
        count,
        width,
        rows,
        columns,
    )
    return values.sum(), rivals, slopes
