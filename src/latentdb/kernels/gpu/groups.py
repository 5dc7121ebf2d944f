"""Products by group in Triton. A block of rows visits each of the groups that it holds."""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.gpu.formulas import dense

GROUP_ROWS, GROUP_SIDE, LAST_GROUP = 32, 32, tl.constexpr(2**31 - 1)


@triton.jit
def _groups(groups: tensor, count: tensor, E: constexpr) -> Any:
    """This program's rows, and their groups."""
    e = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E)
    return e, tl.load(groups + e, e < count, LAST_GROUP)


@triton.jit
def _of_group(X: tensor, e: tensor, chosen: tensor, columns: tensor, width: tensor) -> Any:
    inside = chosen[:, None] & (columns < width)[None, :]
    return tl.load(X + e[:, None] * width + columns[None, :], inside, 0)


@triton.jit(do_not_specialize=["count"])
def _grouped_product(
    X: tensor,
    matrices: tensor,
    groups: tensor,
    out: tensor,
    count: tensor,
    inputs: tensor,
    outputs: tensor,
    down: tensor,
    across: tensor,
    E: constexpr,
    S: constexpr,
) -> None:
    e, own = _groups(groups, count, E)
    j, sums = tl.program_id(1) * S + tl.arange(0, S), tl.zeros((E, S), out.dtype.element_ty)
    group = tl.min(own)
    while group < LAST_GROUP:
        matrix = matrices + group.to(tl.int64) * inputs * outputs
        for step in range(tl.cdiv(inputs, S)):
            i = step * S + tl.arange(0, S)
            inside = (i < inputs)[:, None] & (j < outputs)[None, :]
            part = tl.load(matrix + i[:, None] * down + j[None, :] * across, inside, 0)
            x = _of_group(X, e, own == group, i, inputs)
            sums = tl.dot(x, part, sums, input_precision="ieee", out_dtype=sums.dtype)
        group = tl.min(tl.where(own > group, own, LAST_GROUP))
    inside = (e < count)[:, None] & (j < outputs)[None, :]
    tl.store(out + e[:, None] * outputs + j[None, :], sums, inside)


def grouped_product(x: Array, matrices: Array, groups: Array, transpose: bool = False) -> Array:
    matrices = matrices.mT if transpose else matrices
    out = x.new_empty(len(x), matrices.shape[2])
    grid = triton.cdiv(len(x), GROUP_ROWS), triton.cdiv(out.shape[1], GROUP_SIDE)
    _grouped_product[grid](
        x,
        matrices,
        *dense(groups),
        out,
        len(x),
        *matrices.shape[1:],
        *matrices.stride()[1:],
        GROUP_ROWS,
        GROUP_SIDE,
    )
    return out


@triton.jit(do_not_specialize=["count"])
def _add_grouped_outer(
    out: tensor,
    X: tensor,
    Y: tensor,
    groups: tensor,
    count: tensor,
    inputs: tensor,
    outputs: tensor,
    E: constexpr,
    S: constexpr,
) -> None:
    e, own = _groups(groups, count, E)
    i, j = tl.program_id(1) * S + tl.arange(0, S), tl.program_id(2) * S + tl.arange(0, S)
    inside, group = (i < inputs)[:, None] & (j < outputs)[None, :], tl.min(own)
    while group < LAST_GROUP:
        x, y = _of_group(X, e, own == group, i, inputs), _of_group(Y, e, own == group, j, outputs)
        term = tl.dot(tl.trans(x), y, input_precision="ieee", out_dtype=x.dtype)
        at = (group.to(tl.int64) * inputs + i[:, None]) * outputs + j[None, :]
        tl.atomic_add(out + at, term, inside, sem="relaxed")
        group = tl.min(tl.where(own > group, own, LAST_GROUP))


def add_grouped_outer(out: Array, x: Array, y: Array, groups: Array) -> None:
    sides = (triton.cdiv(size, GROUP_SIDE) for size in out.shape[1:])
    _add_grouped_outer[(triton.cdiv(len(x), 2 * GROUP_ROWS), *sides)](
        out, x, y, *dense(groups), len(x), *out.shape[1:], 2 * GROUP_ROWS, GROUP_SIDE
    )
