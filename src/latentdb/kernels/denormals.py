"""The x86 switch that treats denormal numbers, which are slow, as zero."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types

from latentdb.kernels.compiling import CACHE
from latentdb.kernels.lanes import intrinsic

FLUSH_BITS = 0x8040
"""Flush-to-zero and denormals-are-zero, in the MXCSR register."""


@intrinsic
def _exchange(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        slot = cgutils.alloca_once(builder, word)
        kind = ir.FunctionType(ir.VoidType(), [slot.type])
        read, write = (
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{verb}mxcsr")
            for verb in ("st", "ld")
        )
        builder.call(read, [slot])
        old = builder.load(slot)
        builder.store(builder.or_(builder.and_(old, word(~FLUSH_BITS)), args[0]), slot)
        builder.call(write, [slot])
        return old

    return types.int32(types.int32), emit


@numba.njit(cache=CACHE)
def flush(on: bool) -> bool:
    """Set the calling thread's switch, and return its old position."""
    return _exchange(FLUSH_BITS if on else 0) & FLUSH_BITS != 0
