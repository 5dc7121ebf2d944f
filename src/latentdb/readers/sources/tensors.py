"""Dense and sparse arrays, pyttb's tensors, and their text formats."""

import io
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, column_names
from latentdb.readers.sources.delimited import read_delimited
from latentdb.readers.sources.layout import Header, no_rows
from latentdb.readers.text.column import Column, Text, as_column, as_text, strings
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
        truths = np.ma.filled(values.astype(np.int32), 2)
        columns["value"] = Text(truths, strings(["false", "true", ""]), declared=True)
    else:
        columns["value"] = values.astype(np.float64)

    def cell(row: int) -> str:
        return f"{origin}, cell {tuple(int(codes[row]) + first for codes in cells)}"

    return Sheet(name, origin, columns, locate or cell, named=False, tensor="sparse")


def _dense(array: Any, name: str, origin: str, first: int = 0) -> Sheet:
    if np.ma.is_masked(array) and array.dtype != bool:
        array = array.astype(float).filled(np.nan)
    array = array if np.ma.is_masked(array) else np.asarray(array)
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


def is_xarray(source: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.DataArray | xarray.Dataset)


def read_xarray(source: Any, name: str) -> list[Sheet]:
    """Dimensions are keys, labelled by their coordinates. A data set gives a table a variable."""
    if hasattr(source, "data_vars"):
        arrays = ((str(title), array) for title, array in source.data_vars.items() if array.ndim)
        return [sheet for title, array in arrays for sheet in read_xarray(array, title)]
    origin = "The array" if name == "data" else f"The array {name!r}"
    if source.dtype.kind not in "biuf":
        raise Error(f"{origin} must hold numbers or truths; give its to_dataframe() instead.")
    fields = column_names([*map(str, source.dims), "value"], origin)
    sheet = _dense(source.to_numpy(), name, origin).renamed(fields)
    columns = dict(sheet.columns)
    for field, dimension in zip(fields, source.dims, strict=False):
        labels = as_text(as_column(source.get_index(dimension).to_flat_index()))
        columns[field] = Text(labels.codes[sheet.text(field).codes], labels.labels, declared=True)
    return [replace(sheet, columns=columns, named=True)]


def read_matrix_market(data: bytes, name: str, origin: str) -> Sheet:
    """Positions count from 1, and so do the labels."""
    from scipy.io import mmread

    try:
        matrix = mmread(io.BytesIO(data))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise Error(f"Cannot read {origin} as Matrix Market; export it again. ({error})") from None
    if isinstance(matrix, np.ndarray):
        return _dense(matrix, name, origin, first=1)
    return _sheet(name, origin, matrix.shape, matrix.coords, matrix.data, first=1)


def is_toolbox(data: bytes) -> bool:
    return (
        re.match(rb"((sp|k|t)?tensor|matrix)([ \t]+indices-start-at-\w+)?\s+\d+\s", data)
        is not None
    )


def _toolbox_array(data: bytes, kind: str, shape: list[int], origin: str) -> Any:
    if kind not in ("tensor", "matrix"):
        raise Error(f"{origin} holds the factors of a {kind}, not data; export its full tensor.")
    values = np.loadtxt(io.BytesIO(data), ndmin=2)
    if kind == "tensor" or min(shape) == 1:
        return values.ravel().reshape(shape, order="F")
    if list(values.shape) != shape:
        raise Error(
            f"{origin} lists a matrix, which MATLAB does by columns and pyttb by rows. If it is "
            "MATLAB's, change its first line to tensor; if pyttb's, give pyttb.import_data(FILE)."
        )
    return values


def read_tensor_text(data: bytes, name: str, origin: str) -> Sheet:
    """FROSTT's .tns, or Tensor Toolbox's export. Labels are the file's own positions."""
    shape = listed = None
    first = 1
    if is_toolbox(data):
        title, _, sizes, data = [*data.split(b"\n", 3), b"", b""][:4]
        kind, first = title.split()[0].decode(), int(b"start-at-zero" not in title)
        try:
            shape = [int(size) for size in sizes.split()]
            if kind != "sptensor":
                return _dense(_toolbox_array(data, kind, shape, origin), name, origin, first)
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
        inside = (at >= first) & (at < size + first) & (at == np.floor(at))
        rows.refuse(axis, ~inside, f"is not a position in the tensor; positions count from {first}")
        cells.append(at.astype(np.int64) - first)
    shape = shape or [int(codes.max()) + 1 for codes in cells]
    return _sheet(name, origin, shape, cells, rows.numbers(value), first, rows.locate)
