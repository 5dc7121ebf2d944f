"""Explicit 16-lane vectors for Numba, in portable LLVM.

LLVM will not vectorize a gather or a scatter by itself, because it cannot tell that rows do not
overlap. The last vector of a row is masked, so no array needs padding.
"""

from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

LANES = 16
INT32 = ir.IntType(32)
AHEAD_FLOATS = ir.IntType(64)(4 * LANES)
FUSE = ("contract",)

intrinsic: Any = extending.intrinsic
"""Numba's own annotation counts the typing context, which callers do not pass."""


class Builder:
    """Emits operations on vectors of one floating-point type."""

    def __init__(self, builder: ir.IRBuilder, scalar: ir.Type) -> None:
        self.ir, self.scalar, self.vector = builder, scalar, ir.VectorType(scalar, LANES)
        self._suffix = f"v{LANES}{scalar.intrinsic_name}"

    def constant(self, value: float) -> Any:
        return self.vector([float(value)] * LANES)

    def spread(self, scalar: Any) -> Any:
        vector = ir.VectorType(scalar.type, LANES)(ir.Undefined)
        first = self.ir.insert_element(vector, scalar, INT32(0))
        return self.ir.shuffle_vector(first, first, ir.VectorType(INT32, LANES)([0] * LANES))

    def call(self, name: str, result: ir.Type, *operands: Any, **options: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.ir.module, kind, name.format(self._suffix))
        return self.ir.call(function, operands, **options)

    def mask(self, count: Any) -> Any:
        """True in the first `count` lanes."""
        lanes = ir.VectorType(INT32, LANES)(list(range(LANES)))
        return self.ir.icmp_signed("<", lanes, self.spread(self.ir.trunc(count, INT32)))

    def load(self, pointer: Any, mask: Any = None) -> Any:
        at = self.ir.bitcast(pointer, self.vector.as_pointer())
        if mask is None:
            return self.ir.load(at, align=4)
        return self.call(
            "llvm.masked.load.{}.p0", self.vector, at, INT32(4), mask, self.constant(0)
        )

    def store(self, vector: Any, pointer: Any, mask: Any = None) -> None:
        at = self.ir.bitcast(pointer, self.vector.as_pointer())
        if mask is None:
            self.ir.store(vector, at, align=4)
        else:
            self.call("llvm.masked.store.{}.p0", ir.VoidType(), vector, at, INT32(4), mask)

    def total(self, vector: Any) -> Any:
        name = "llvm.vector.reduce.fadd.{}"
        return self.call(name, self.scalar, self.scalar(-0.0), vector, fastmath=("reassoc",))

    def across(self, count: Any, body: Any) -> None:
        """Call `body(start, mask)` for each whole vector of `count` values, then for the rest."""
        whole = self.ir.and_(count, count.type(-LANES))
        with cgutils.for_range_slice(self.ir, count.type(0), whole, count.type(LANES)) as (
            start,
            _,
        ):
            body(start, None)
        with self.ir.if_then(self.ir.icmp_signed("<", whole, count)):
            body(whole, self.mask(self.ir.sub(count, whole)))


def _rows(context: Any, builder: Any, kinds: Any, tuples: Any, at: Any) -> tuple[list[Any], Any]:
    """Pointers to row `indices[n][at]` of each `factors[n]`, and the length of a row."""
    pointers = []
    for n, (factor_kind, index_kind) in enumerate(zip(*kinds, strict=True)):
        factor = context.make_array(factor_kind)(
            context, builder, builder.extract_value(tuples[0], n)
        )
        index = context.make_array(index_kind)(
            context, builder, builder.extract_value(tuples[1], n)
        )
        width = builder.extract_value(factor.shape, 1)
        row = builder.zext(builder.load(builder.gep(index.data, [at])), width.type)
        pointers.append(builder.gep(factor.data, [builder.mul(row, width)]))
    return pointers, width


def _row_products(context: Any, builder: Any, signature: Any, args: Any, use: Any) -> None:
    """Call `use(lanes, product, start, mask)` along the product of the rows that args[:3] pick."""
    lanes = Builder(builder, context.get_value_type(signature.args[0][0].dtype))
    rows, width = _rows(context, builder, signature.args[:2], args[:2], args[2])

    def body(start: Any, mask: Any) -> None:
        product, *others = (lanes.load(builder.gep(row, [start]), mask) for row in rows)
        for other in others:
            product = builder.fmul(product, other, flags=FUSE)
        use(lanes, product, start, mask)

    lanes.across(width, body)


@intrinsic
def sum_product(_: Any, factors: Any, indices: Any, at: Any) -> Any:
    """Σ_j Π_n factors[n][indices[n][at], j]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = Builder(builder, context.get_value_type(factors[0].dtype))
        sums = cgutils.alloca_once_value(builder, lanes.constant(0))

        def add(_: Builder, product: Any, *__: Any) -> None:
            builder.store(builder.fadd(builder.load(sums), product, flags=FUSE), sums)

        _row_products(context, builder, signature, args, add)
        return lanes.total(builder.load(sums))

    return factors[0].dtype(factors, indices, types.intp), emit


@intrinsic
def prefetch(_: Any, factors: Any, indices: Any, at: Any) -> Any:
    """Start fetching each factors[n][indices[n][at]]. The hardware follows a longer row itself."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = Builder(builder, context.get_value_type(factors[0].dtype))
        rows, width = _rows(context, builder, signature.args[:2], args[:2], args[2])
        count = builder.select(builder.icmp_signed("<", width, AHEAD_FLOATS), width, AHEAD_FLOATS)

        def body(start: Any, _: Any) -> None:
            for row in rows:
                address = builder.bitcast(builder.gep(row, [start]), ir.IntType(8).as_pointer())
                lanes.call("llvm.prefetch.p0", ir.VoidType(), address, *map(INT32, (0, 3, 1)))

        lanes.across(count, body)

    return types.void(factors, indices, types.intp), emit


def _writer(accumulate: bool) -> Any:
    def write(_: Any, factors: Any, indices: Any, at: Any, scale: Any, out: Any, row: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            target = context.make_array(out)(context, builder, args[4])
            first = builder.mul(args[5], builder.extract_value(target.shape, 1))

            def put(lanes: Builder, product: Any, start: Any, mask: Any) -> None:
                pointer = builder.gep(target.data, [builder.add(first, start)])
                product = builder.fmul(product, lanes.spread(args[3]), flags=FUSE)
                if accumulate:
                    product = builder.fadd(product, lanes.load(pointer, mask), flags=FUSE)
                lanes.store(product, pointer, mask)

            _row_products(context, builder, signature, args, put)

        return types.void(factors, indices, types.intp, out.dtype, out, types.intp), emit

    return intrinsic(write)


set_product = _writer(accumulate=False)
"""out[row] = scale · Π_n factors[n][indices[n][at]]"""
add_product = _writer(accumulate=True)
"""out[row] += scale · Π_n factors[n][indices[n][at]]"""
