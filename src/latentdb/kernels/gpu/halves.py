"""Products in float16, which has the 11 bits of TF32 at twice the speed, but a narrow range."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.gpu.rows import _block, _blocks

LARGEST = tl.constexpr(2.0**15)
"""What a matrix's largest number becomes. Those down to 2⁻²⁹ of it keep all their bits."""
PADDING = 64
"""Tensor cores are several times slower on rows that are not aligned."""


@triton.jit
def unit_of(largest: tensor) -> Any:
    """What 1 stands for in a matrix with this largest number."""
    return tl.maximum(tl.load(largest), 1e-30) / LARGEST


@triton.jit(do_not_specialize=["count", "units"])
def _halve(
    A: tensor,
    largest: tensor,
    out: tensor,
    height: tensor,
    breadth: tensor,
    count: tensor,
    units: tensor,
    ALIGN: constexpr,
    E: constexpr,
    J: constexpr,
) -> None:
    width = units * ALIGN
    e, j, inside = _block(count, width, tl.program_id(1) * J, E, J)
    e, j = e[:, None], j[None, :]
    a = tl.load(A + e * width + j, inside, 0) * (1 / unit_of(largest))
    tl.store(out + e * breadth + j, a, (e < height) & (j < breadth))


@triton.jit(do_not_specialize=["count", "units"])
def _add_scaled(
    out: tensor,
    A: tensor,
    largest: tensor,
    scale: tensor,
    breadth: tensor,
    count: tensor,
    units: tensor,
    ALIGN: constexpr,
    E: constexpr,
    J: constexpr,
) -> None:
    width = units * ALIGN
    e, j, inside = _block(count, width, tl.program_id(1) * J, E, J)
    at, a = out + e[:, None] * width + j[None, :], A + e[:, None] * breadth + j[None, :]
    unit = scale * unit_of(largest[0]) * unit_of(largest[1])
    tl.store(at, tl.load(at, inside) + unit * tl.load(a, inside), inside)


class Halved:
    """A matrix as float16 `values` in the unit of its `largest` number, padded with zeros."""

    def __init__(self, a: Array) -> None:
        self.largest = torch.linalg.vector_norm(a, torch.inf)
        padded = [size + -size % PADDING for size in a.shape]
        self.values = a.new_empty(padded, dtype=torch.float16)
        shape = _blocks(*a.shape)[1]
        grid = triton.cdiv(padded[0], shape["E"]), triton.cdiv(padded[1], shape["J"])
        _halve[grid](a, self.largest, self.values, *padded, **shape)

    def add_product(self, out: Array, left: Array, largest: Array, scale: float) -> None:
        """out += scale · left @ this matrix, for `left` like `values`, in the unit of `largest`."""
        terms, (grid, shape) = product(left, self.values), _blocks(*out.shape)
        _add_scaled[grid](out, terms, (largest, self.largest), scale, terms.shape[1], **shape)


def product(a: Array, b: Array) -> Array:
    """Of two float16 matrices, in float32. PyTorch has that only on a card."""
    return torch.mm(a, b, out_dtype=torch.float32) if a.is_cuda else a.float() @ b.float()
