"""Dense and sparse arrays, pyttb's tensors, and their text formats."""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet
from latentdb.readers.sources.delimited import read_delimited
from latentdb.readers.sources.layout import Header, no_rows
from latentdb.readers.text.column import Column, Text, strings
from latentdb.tables import Ints

MAX_AXIS = 100_000_000


def is_tensor(source: object) -> bool:
    if isinstance(source, np.ndarray):
        return source.dtype.kind in "biufc"
    return type(source).__module__.startswith(("scipy.sparse", "pyttb"))


def _sheet(
    name: str,
    origin: str,
    shape: Sequence[int],
    cells: Sequence[Ints],
    values: Any,
    first: int = 0,
    locate: Callable[[int], str] | None = None,
) -> Sheet:
    """`first` is the label of each axis's first position."""
    if not shape or not math.prod(shape) or values.dtype.kind == "c":
        raise Error(f"{origin} must have at least one axis and one cell, and hold real numbers.")
    if max(shape) > MAX_AXIS:
        raise Error(
            f"{origin} has an axis of {max(shape):,} positions, and the limit is {MAX_AXIS:,}; "
            "give its cells as a table with a header, where only the labels in use count."
        )
    columns: dict[str, Column] = {}
    for axis, (size, codes) in enumerate(zip(shape, cells, strict=True)):
        labels = pa.array(np.arange(first, first + size)).cast(pa.string())
        columns[f"axis{axis}"] = Text(codes.astype(np.int32, copy=False), labels, declared=True)
    if values.dtype == bool:
        columns["value"] = Text(values.astype(np.int32), strings(["false", "true"]), declared=True)
    else:
        columns["value"] = values.astype(np.float64)

    def cell(row: int) -> str:
        return f"{origin}, cell {tuple(int(codes[row]) + first for codes in cells)}"

    return Sheet(name, origin, columns, locate or cell, named=False, tensor="sparse")


def _dense(array: Any, name: str, origin: str, first: int = 0) -> Sheet:
    if np.ma.is_masked(array):
        array = array.astype(float).filled(np.nan)
    array = np.asarray(array)
    cells = np.indices(array.shape, np.int32).reshape(array.ndim, array.size)
    return replace(
        _sheet(name, origin, array.shape, list(cells), array.ravel(), first), tensor="dense"
    )


def read_tensor(source: Any, name: str) -> Sheet:
    origin = "The array" if name == "data" else f"The array {name!r}"
    if isinstance(source, np.ndarray):
        return _dense(source, name, origin)
    if hasattr(source, "tocoo"):
        source = source.tocoo(copy=True)
        source.sum_duplicates()
        return _sheet(name, origin, source.shape, source.coords, source.data)
    if hasattr(source, "subs"):
        cells = source.subs.reshape(-1, len(source.shape)).T
        return _sheet(name, origin, source.shape, cells, source.vals.ravel())
    return _dense(source.full().data, name, origin)


def is_toolbox(data: bytes) -> bool:
    return re.match(rb"(sptensor|tensor|matrix)\s+\d+\s", data) is not None


def read_tensor_text(data: bytes, name: str, origin: str) -> Sheet:
    """FROSTT's .tns, or Tensor Toolbox's export. Positions count from 1, and so do the labels."""
    shape = listed = None
    if is_toolbox(data):
        kind, _, sizes, data = [*data.split(b"\n", 3), b"", b""][:4]
        try:
            shape = [int(size) for size in sizes.split()]
            if kind.strip() != b"sptensor":
                values = np.loadtxt(io.BytesIO(data), ndmin=1).ravel()
                order: Any = "F" if kind.strip() == b"tensor" else "C"
                return _dense(values.reshape(shape, order=order), name, origin, first=1)
            total, _, data = data.partition(b"\n")
            listed, data = int(total), b"\n" * 4 + data
        except ValueError as error:
            raise Error(f"Cannot read {origin} as a tensor; export it again. ({error})") from None
    rows = read_delimited(data, name, origin, Header(present=False), spaces=True)
    if not len(rows):
        raise no_rows(origin)
    *axes, value = rows.columns
    if not axes or (shape and (len(shape), listed) != (len(axes), len(rows))):
        raise Error(f"{origin} does not hold the cells that it declares; export it again.")
    cells = []
    for axis, size in zip(axes, shape or [2**62] * len(axes), strict=True):
        at = rows.numbers(axis)
        inside = (at >= 1) & (at <= size) & (at == np.floor(at))
        rows.refuse(axis, ~inside, "is not a position in the tensor; positions count from 1")
        cells.append(at.astype(np.int64) - 1)
    shape = shape or [int(codes.max()) + 1 for codes in cells]
    return _sheet(name, origin, shape, cells, rows.numbers(value), 1, rows.locate)
