"""The softmax in Triton: one pass for each row's mass, and one for its gradient."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.gpu.formulas import dense


@triton.jit
def _negatives(
    negatives: tensor,
    offsets: tensor,
    e: tensor,
    j: tensor,
    hit: tensor,
    count: tensor,
    width: tensor,
) -> Any:
    at, inside = negatives + e[:, None] * width + j, (e < count)[:, None] & (j < width)
    scores = tl.load(at, inside, 0) + tl.load(offsets + j, j < width, 0)
    return at, inside, tl.where(inside & (j != hit[:, None]), scores, -float("inf"))


@triton.jit(do_not_specialize=["count"])
def _softmax(
    negatives: tensor,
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
    e, j = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E), tl.arange(0, J)[None, :]
    own, hit = tl.load(Own + e, e < count, 0), tl.load(hits + e, e < count, 0)
    shift, mass, w = own, tl.full((E,), 1, own.dtype), tl.load(W + e, e < count, 0)
    for step in range(tl.cdiv(width, J)):
        at, inside, scores = _negatives(negatives, offsets, e, step * J + j, hit, count, width)
        higher = tl.maximum(shift, tl.max(scores, 1))
        mass = mass * tl.exp(shift - higher) + tl.sum(tl.exp(scores - higher[:, None]), 1)
        shift = higher
    for step in range(tl.cdiv(width, J)):
        at, inside, scores = _negatives(negatives, offsets, e, step * J + j, hit, count, width)
        tl.store(at, tl.exp(scores - shift[:, None]) * (w / mass)[:, None], inside)
    tl.store(values + e, w * (tl.log(mass) + shift - own), e < count)
    tl.store(slopes + e, tl.exp(own - shift) * w / mass - w, e < count)


def softmax(
    negatives: Array, own: Array, offsets: Array, hits: Array, w: Array
) -> tuple[Array, Array, Array]:
    count, width = negatives.shape
    values, slopes = own.new_empty(count, dtype=torch.float64), torch.empty_like(own)
    columns = min(triton.next_power_of_2(width), 2048)
    rows = 2048 // columns
    _softmax[(triton.cdiv(count, rows),)](
        negatives, own, *dense(offsets, hits, w), values, slopes, count, width, rows, columns
    )
    return values.sum(), negatives, slopes
