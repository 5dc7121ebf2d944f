"""A traced formula as a Triton function, and the kernels that apply one to an array."""

import linecache
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from latentdb.kernels.devices import Array
from latentdb.kernels.formula import Formula

COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)
BLOCK = 1024


@triton.jit
def _special(instruction: constexpr, a: tensor) -> Any:
    """One of the card's float32 functions, good to 22 bits, without the steps for denormals."""
    return tl.inline_asm_elementwise(instruction, "=f,f", [a], tl.float32, True, 1)


@triton.jit
def _exp(a: tensor) -> Any:
    if COMPILED and a.dtype == tl.float32:
        result = _special("ex2.approx.ftz.f32 $0, $1;", a * 1.4426950408889634)
    else:
        result = tl.exp(a)
    return result


@triton.jit
def _divide(a: tensor, b: tensor) -> Any:
    if COMPILED and b.dtype == tl.float32:
        result = a * _special("rcp.approx.ftz.f32 $0, $1;", b)
    else:
        result = a / b
    return result


@triton.jit
def _log1p(a: tensor) -> Any:
    """Near zero by its series, since 1 + a forgets a tiny a."""
    terms: constexpr = 11 if a.dtype == tl.float64 else 4
    series = tl.full(a.shape, 1 / terms, a.dtype)
    for n in tl.static_range(1, terms):
        series = 1 / (terms - n) - a * series
    if COMPILED and a.dtype == tl.float32:
        far = 0.6931471805599453 * _special("lg2.approx.ftz.f32 $0, $1;", 1 + a)
    else:
        far = tl.log(1 + a)
    return tl.where(tl.abs(a) < 1 / 32, a * series, far)


@triton.jit
def _expm1(a: tensor) -> Any:
    terms: tl.constexpr = 13 if a.dtype == tl.float64 else 7
    series = tl.full(a.shape, 1, a.dtype)
    for n in tl.static_range(1, terms):
        series = 1 + a * (1 / (terms + 1 - n)) * series
    return tl.where(tl.abs(a) < 0.25, a * series, _exp(a) - 1)


_SPELLINGS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "_divide({}, {})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "where": "tl.where({}, {}, {})",
    "exp": "_exp({})",
    "log": "tl.log({})",
    "sqrt": "tl.sqrt({})",
    "log1p": "_log1p({})",
    "expm1": "_expm1({})",
}


class _Source:
    """A vocabulary for `Formula.emit`: each primitive adds a line, and gives its result's name."""

    def __init__(self) -> None:
        self.lines = ["def formula(x, m):\n"]

    def _assign(self, expression: str) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"    {name} = {expression}\n")
        return name

    def constant(self, value: float) -> str:
        return self._assign(f"tl.full(m.shape, float('{value!r}'), m.dtype)")

    def __getattr__(self, primitive: str) -> Callable[..., str]:
        return lambda *operands: self._assign(_SPELLINGS[primitive].format(*operands))


@cache
def jitted(formula: Formula) -> Any:
    """(x, m) → value and slope, for a kernel to inline."""
    source = _Source()
    value, slope = formula.emit("x", "m", source.constant, source)
    lines = [*source.lines, f"    return {value}.to(m.dtype), {slope}.to(m.dtype)\n"]
    # Triton reads a function's source through `inspect`, which looks here.
    name, text = f"<formula {formula.digest}>", "".join(lines)
    linecache.cache[name] = (len(text), None, lines, name)
    scope = dict(globals())
    exec(compile(text, name, "exec"), scope)
    return triton.jit(scope["formula"])


@triton.jit
def weighted(
    formula: constexpr, m: tensor, X: tensor, W: tensor, at: tensor, inside: tensor
) -> Any:
    """w·f(x, m) and its slope; zeros outside. X and W may be None, for 0 and 1."""
    if X is None:  # noqa: SIM108  Triton compiles one branch of a statement.
        x = tl.zeros(m.shape, m.dtype)
    else:
        x = tl.load(X + at, inside, 0)
    value, slope = formula(x, m)
    if W is not None:
        w = tl.load(W + at, inside, 0)
        value, slope = value * w, slope * w
    return tl.where(inside, value, 0), tl.where(inside, slope, 0)


@triton.jit
def _apply(
    formula: constexpr,
    M: tensor,
    X: tensor,
    W: tensor,
    values: tensor,
    slopes: tensor,
    count: tensor,
    SUMMED: constexpr,
    BLOCK: constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value, slope = weighted(formula, tl.load(M + at, at < count, 1), X, W, at, at < count)
    tl.store(slopes + at, slope, at < count)
    if SUMMED:
        tl.store(values + tl.program_id(0), tl.sum(value.to(tl.float64)))
    else:
        tl.store(values + at, value, at < count)


def dense(*arrays: Array) -> tuple[Array, ...]:
    """Without gaps, as kernels take them."""
    return tuple(None if array is None else array.contiguous() for array in arrays)


def losses(formula: Formula, m: Array, x: Array = None, w: Array = None) -> tuple[Array, Array]:
    blocks = triton.cdiv(m.numel(), BLOCK)
    sums, slopes = m.new_empty(blocks, dtype=torch.float64), torch.empty_like(m)
    _apply[(blocks,)](jitted(formula), m, *dense(x, w), sums, slopes, m.numel(), True, BLOCK)
    return sums.sum(), slopes


def elementwise(formula: Formula, m: Array) -> tuple[Array, Array]:
    blocks, values, slopes = triton.cdiv(m.numel(), BLOCK), torch.empty_like(m), torch.empty_like(m)
    _apply[(blocks,)](jitted(formula), m, None, None, values, slopes, m.numel(), False, BLOCK)
    return values, slopes


@triton.jit
def _parts(A: tensor, at: tensor, count: tensor) -> Any:
    """The real and the imaginary parts of a block."""
    return tl.split(tl.reshape(tl.load(A + at, at < count, 0), (at.shape[0] // 2, 2)))


@triton.jit
def _complex_product(
    A: tensor, B: tensor, out: tensor, count: tensor, SIGN: constexpr, BLOCK: constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    a, b = _parts(A, at, count)
    c, d = _parts(B, at, count)
    tl.store(out + at, tl.interleave(a * c - SIGN * b * d, b * c + SIGN * a * d), at < count)


def complex_product(a: Array, b: Array, conjugate: bool) -> Array:
    blocks, out = triton.cdiv(a.numel(), BLOCK), torch.empty_like(a)
    _complex_product[(blocks,)](a, b, out, a.numel(), -1 if conjugate else 1, BLOCK)
    return out


@triton.jit
def _complex_cubes(
    A: tensor, sums: tensor, slopes: tensor, count: tensor, BLOCK: constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    a, b = _parts(A, at, count)
    size = tl.sqrt(a * a + b * b)
    tl.store(sums + tl.program_id(0), tl.sum(size * size * size))
    tl.store(slopes + at, tl.interleave(3 * size * a, 3 * size * b), at < count)


def complex_cubes(a: Array) -> tuple[Array, Array]:
    blocks = triton.cdiv(a.numel(), BLOCK)
    sums, slopes = a.new_empty(blocks, dtype=torch.float64), torch.empty_like(a)
    _complex_cubes[(blocks,)](a, sums, slopes, a.numel(), BLOCK)
    return sums.sum(), slopes
