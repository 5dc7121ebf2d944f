"""A formula compiled for the CPU, as a vectorized loop that kernels call by its address."""

import math
from functools import cache, partialmethod
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from latentdb.kernels.compiling import CACHE
from latentdb.kernels.formula import Formula
from latentdb.kernels.lanes import FUSE, INT32, LANES, Builder, intrinsic

INTS = ir.VectorType(INT32, LANES)
DOUBLE, ADDRESS = ir.DoubleType(), ir.IntType(64)


class Exact(Builder):
    """The primitives of a formula, with the C library's exp and log."""

    def _arithmetic(self, name: str, a: Any, b: Any) -> Any:
        return getattr(self.ir, name)(self._number(a), self._number(b), flags=FUSE)

    def _number(self, a: Any) -> Any:
        if isinstance(a, int | float):
            return self.constant(a)
        return a if a.type == self.vector else self.ir.uitofp(a, self.vector)

    def _compare(self, sign: str, a: Any, b: Any) -> Any:
        return self.ir.fcmp_ordered(sign, self._number(a), self._number(b))

    def _each(self, name: str, a: Any) -> Any:
        for lane in map(INT32, range(LANES)):
            result = self.call(name, self.scalar, self.ir.extract_element(a, lane))
            a = self.ir.insert_element(a, result, lane)
        return a

    add = partialmethod(_arithmetic, "fadd")
    subtract = partialmethod(_arithmetic, "fsub")
    multiply = partialmethod(_arithmetic, "fmul")
    divide = partialmethod(_arithmetic, "fdiv")
    less = partialmethod(_compare, "<")
    less_equal = partialmethod(_compare, "<=")
    equal = partialmethod(_compare, "==")

    def where(self, test: Any, yes: Any, no: Any) -> Any:
        if test.type == self.vector:
            test = self._compare("!=", test, 0)
        return self.ir.select(test, self._number(yes), self._number(no))

    def sqrt(self, a: Any) -> Any:
        return self.call("llvm.sqrt.{}", self.vector, a)

    def exp(self, a: Any) -> Any:
        return self._each("exp", a)

    def expm1(self, a: Any) -> Any:
        return self._each("expm1", a)

    def log(self, a: Any) -> Any:
        return self._each("log", a)

    def log1p(self, a: Any) -> Any:
        return self._each("log1p", a)


class Polynomial(Exact):
    """Float32 exp and log from their series, good to a few units in the last place."""

    def _series(self, a: Any, coefficients: list[float]) -> Any:
        total: Any = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            total = self.add(self.multiply(total, a), coefficient)
        return total

    def _split_exp(self, a: Any) -> tuple[Any, Any]:
        """2ⁿ and eʳ − 1, where a = n·log 2 + r. The ends of the range give 0 and infinity."""
        a = self.where(self.less(a, -88), -88, self.where(self.less(88.7, a), 88.7, a))
        # Adding 1.5·2²³ rounds to an integer, and leaves that integer in the low bits.
        shifted = self.add(self.multiply(a, 1 / math.log(2)), 12582912 + 127)
        n = self.subtract(shifted, 12582912 + 127)
        head = 355 / 512
        r = self.subtract(a, self.multiply(n, head))
        r = self.subtract(r, self.multiply(n, math.log(2) - head))
        power = self.ir.shl(self.ir.bitcast(shifted, INTS), INTS([23] * LANES))
        series = self._series(r, [1 / math.factorial(k) for k in range(1, 7)])
        return self.ir.bitcast(power, self.vector), self.multiply(r, series)

    def exp(self, a: Any) -> Any:
        power, rest = self._split_exp(a)
        return self.multiply(power, self.add(rest, 1))

    def expm1(self, a: Any) -> Any:
        power, rest = self._split_exp(a)
        return self.where(self.equal(power, 1), rest, self.subtract(self.exp(a), 1))

    def log(self, a: Any, less_one: Any = None) -> Any:
        """With a = 2ⁿ·(1 + f) and s = f/(2 + f), log a = n·log 2 + 2·atanh s."""
        bits, shift = self.ir.bitcast(a, INTS), INTS([23] * LANES)
        root_half = int(np.float32(0.5**0.5).view(np.int32))
        n = self.ir.ashr(self.ir.sub(bits, INTS([root_half] * LANES)), shift)
        f = self.subtract(self.ir.bitcast(self.ir.sub(bits, self.ir.shl(n, shift)), self.vector), 1)
        n = self.ir.sitofp(n, self.vector)
        if less_one is not None:
            f = self.where(self.equal(n, 0), less_one, f)
        s = self.divide(f, self.add(f, 2))
        series = self._series(self.multiply(s, s), [2 / k for k in (1, 3, 5, 7)])
        result = self.add(self.multiply(n, math.log(2)), self.multiply(s, series))
        return self.where(self.less(0, a), result, math.nan)

    def log1p(self, a: Any) -> Any:
        return self.log(self.add(a, 1), a)


def vocabulary(builder: ir.IRBuilder, scalar: ir.Type) -> Exact:
    return (Exact if scalar == DOUBLE else Polynomial)(builder, scalar)


_FORMULAS: dict[str, Formula] = {}


@intrinsic(prefer_literal=True)
def _loop(_: Any, key: Any, *addresses: Any) -> Any:
    if not isinstance(key, types.StringLiteral):
        return None
    digest, dtype = key.literal_value.split("_")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = vocabulary(builder, context.get_value_type(getattr(types, dtype)))
        wide = Builder(builder, DOUBLE)
        sums = cgutils.alloca_once_value(builder, wide.constant(0))
        m, x, w, values, slopes, count = cgutils.unpack_tuple(builder, args[1])

        def body(start: Any, mask: Any) -> None:
            def at(address: Any) -> Any:
                return builder.gep(builder.inttoptr(address, lanes.scalar.as_pointer()), [start])

            def given(address: Any) -> Any:
                return builder.if_then(cgutils.is_not_null(builder, address))

            def load(address: Any, default: float) -> Any:
                slot = cgutils.alloca_once_value(builder, lanes.constant(default))
                with given(address):
                    builder.store(lanes.load(at(address), mask), slot)
                return builder.load(slot)

            weight = load(w, 1)
            if mask is not None:
                weight = lanes.where(mask, weight, 0)
            results = _FORMULAS[digest].emit(
                load(x, 0), lanes.load(at(m), mask), lanes.constant, lanes
            )
            # A cell of weight zero counts for nothing, even where its loss is not finite.
            value, slope = (
                lanes.where(lanes.equal(weight, 0), 0, lanes.multiply(weight, result))
                for result in results
            )
            for address, result in ((values, value), (slopes, slope)):
                with given(address):
                    lanes.store(result, at(address), mask)
            if lanes.scalar != DOUBLE:
                value = builder.fpext(value, wide.vector)
            builder.store(builder.fadd(builder.load(sums), value), sums)

        lanes.across(count, body)
        return wide.total(builder.load(sums))

    return types.float64(key, types.StarArgTuple(addresses)), emit


@cache
def compiled(formula: Formula, dtype: np.dtype[Any]) -> Any:
    """A C function of five addresses and a count, for `run`. It returns Σ w·f(x, m)."""
    _FORMULAS[formula.digest] = formula
    key = f"{formula.digest}_{dtype.name}"

    def loop(m: int, x: int, w: int, values: int, slopes: int, count: int) -> float:
        return _loop(key, m, x, w, values, slopes, count)

    # Numba names its cache files after the function, so no formula can be given another's code.
    loop.__qualname__ = loop.__name__ = f"loop_{key}"
    return numba.cfunc(types.float64(*[types.int64] * 6), cache=CACHE)(loop)


@intrinsic
def run(_: Any, loop: Any, m: Any, x: Any, w: Any, values: Any, slopes: Any, count: Any) -> Any:
    """Call a compiled loop. Each argument is an address, and 0 leaves out any but m."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(DOUBLE, [ADDRESS] * 6)
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.float64(*[types.int64] * 7), emit


@intrinsic
def exponentiate(_: Any, row: Any, shift: Any) -> Any:
    """Replace a contiguous row by exp(row − shift), and return its sum."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = vocabulary(builder, context.get_value_type(row.dtype))
        array = context.make_array(row)(context, builder, args[0])
        sums = cgutils.alloca_once_value(builder, lanes.constant(0))

        def body(start: Any, mask: Any) -> None:
            at = builder.gep(array.data, [start])
            result = lanes.exp(lanes.subtract(lanes.load(at, mask), lanes.spread(args[1])))
            lanes.store(result, at, mask)
            result = result if mask is None else lanes.where(mask, result, 0)
            builder.store(lanes.add(builder.load(sums), result), sums)

        lanes.across(array.nitems, body)
        return lanes.total(builder.load(sums))

    return row.dtype(row, row.dtype), emit


@intrinsic
def largest(_: Any, row: Any) -> Any:
    """The maximum of a contiguous row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = vocabulary(builder, context.get_value_type(row.dtype))
        array = context.make_array(row)(context, builder, args[0])
        best = cgutils.alloca_once_value(builder, lanes.constant(-math.inf))

        def body(start: Any, mask: Any) -> None:
            old, new = builder.load(best), lanes.load(builder.gep(array.data, [start]), mask)
            new = new if mask is None else lanes.where(mask, new, old)
            builder.store(lanes.where(lanes.less(old, new), new, old), best)

        lanes.across(array.nitems, body)
        return lanes.call("llvm.vector.reduce.fmax.{}", lanes.scalar, builder.load(best))

    return row.dtype(row), emit
