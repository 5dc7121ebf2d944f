"""The softmax in Triton: one pass for each row's mass, and one for its gradient."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.gpu.formulas import _exp, dense
from latentdb.kernels.gpu.halves import Halved, product, unit_of

MANY_SCORES = 1 << 22
"""From here on, a step of `sgd` gains more by float16 products than it pays for converting."""
WIDEST, FLOATS_A_WARP = 16384, 1024


@triton.jit
def _negatives(
    rows: tensor, unit: tensor, offsets: tensor, j: tensor, hit: tensor, width: tensor
) -> Any:
    scores = tl.load(rows + j, j < width, 0) * unit
    scores += tl.load(offsets + j, j < width, -float("inf"))
    return tl.where(j != hit, scores, -float("inf"))


@triton.jit(do_not_specialize=["count"])
def _softmax(
    negatives: tensor,
    Own: tensor,
    offsets: tensor,
    hits: tensor,
    W: tensor,
    largest: tensor,
    values: tensor,
    slopes: tensor,
    own_slopes: tensor,
    count: tensor,
    width: tensor,
    E: constexpr,
    J: constexpr,
    ONCE: constexpr,
) -> None:
    """With `largest`, the negatives come in the units of its first two, and their slopes go in
    those of its third. Without `Own`, a row's own score and slope are in the column that it hits.
    """
    e, j = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E)[:, None], tl.arange(0, J)[None, :]
    real, e = e < count, tl.minimum(e, count - 1)
    rows, hit, w = negatives + e * width, tl.load(hits + e), tl.load(W + e)
    unit = 1 if largest is None else unit_of(largest[0]) * unit_of(largest[1])
    own = tl.load(rows + hit) * unit if Own is None else tl.load(Own + e)
    shift, mass, shares = own, tl.full((E, 1), 1, own.dtype), tl.zeros((E, J), own.dtype)
    for left in range(0, J if ONCE else width, J):
        scores = _negatives(rows, unit, offsets, left + j, hit, width)
        higher = tl.maximum(shift, tl.max(scores, 1, keep_dims=True))
        shares = _exp(scores - higher)
        mass, shift = mass * _exp(shift - higher) + tl.sum(shares, 1, keep_dims=True), higher
    tl.store(values + e, w * (tl.log(mass) + shift - own), real)
    own_slope = _exp(own - shift) / mass - 1
    tl.store(own_slopes + e, w * own_slope, real)
    if largest is not None:
        w /= unit_of(largest[2])
    for left in range(0, J if ONCE else width, J):
        if not ONCE:
            shares = _exp(_negatives(rows, unit, offsets, left + j, hit, width) - shift)
        slope = shares * (w / mass)
        if Own is None:
            slope = tl.where(left + j == hit, w * own_slope, slope)
        tl.store(slopes + e * width + (left + j), slope, real & (left + j < width))


def _launch(
    negatives: Array, own: Array, offsets: Array, hits: Array, w: Array, largest: Any, slopes: Array
) -> tuple[Array, Array]:
    """The loss, and the slopes of `own`."""
    count, width = len(w), negatives.shape[1]
    values, own_slopes = w.new_empty(count, dtype=torch.float64), w.new_empty(count)
    columns = triton.next_power_of_2(width) if width <= WIDEST else WIDEST // 4
    rows, warps = max(1, 2 * FLOATS_A_WARP // columns), max(4, columns // FLOATS_A_WARP)
    arrays = negatives, own, *dense(offsets, hits, w), largest, values, slopes, own_slopes
    _softmax[(triton.cdiv(count, rows),)](
        *arrays, count, width, rows, columns, width <= columns, num_warps=warps
    )
    return values.sum(), own_slopes


def softmax(
    negatives: Array, own: Array, offsets: Array, hits: Array, w: Array
) -> tuple[Array, Array, Array]:
    total, own_slopes = _launch(negatives, own, offsets, hits, w, None, negatives)
    return total, negatives, own_slopes


def worth_halving(u: Array, v: Array) -> bool:
    """Only where products are rounded to as many bits anyway."""
    rounded = torch.backends.cuda.matmul.fp32_precision == "tf32" and u.dtype == torch.float32
    return rounded and len(u) * len(v) >= MANY_SCORES


def halved_softmax(
    operands: Sequence[Array],
    offsets: Array,
    hits: Array,
    w: Array,
    gradients: Sequence[Array],
    scale: Any,
) -> Array:
    """The loss of `softmax` for the negatives u @ v.T, by float16 products.

    The operands are u, v and, unless every row hits a column, the rows' own scores. `scale` times
    each one's gradient is added into its array of `gradients`, unless None.
    """
    u, v, du, dv = *operands[:2], *gradients[:2]
    own, d_own = (operands[2], gradients[2]) if len(operands) > 2 else (None, None)
    left, right = Halved(u), Halved(v)
    scores = product(left.values, right.values.T)
    offsets = torch.nn.functional.pad(offsets, (0, scores.shape[1] - len(v)), value=-torch.inf)
    slopes = torch.empty_like(scores, dtype=torch.float16)
    slopes[len(u) :] = 0
    largest = left.largest, right.largest, w.max()  # No slope exceeds its row's weight.
    total, own_slopes = _launch(scores, own, offsets, hits, w, largest, slopes)
    for out, each, other in ((du, slopes, right), (dv, slopes.T, left)):
        if out is not None:
            other.add_product(out, each, largest[2], float(scale))
    if d_own is not None:
        d_own.add_(own_slopes, alpha=float(scale))
    return total
