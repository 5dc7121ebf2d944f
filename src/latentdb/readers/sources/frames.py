"""pandas, Polars and Arrow frames, Parquet files, and rows held in Python lists."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, column_names, count
from latentdb.readers.text.column import as_column
from latentdb.tables.mixed import from_pandas
from latentdb.tables.originals import Source


def is_pandas(source: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, pandas.DataFrame | pandas.Series)


def is_lazy(source: object) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(source, polars.LazyFrame)


def is_frame(source: object) -> bool:
    return is_pandas(source) or is_lazy(source) or hasattr(source, "__arrow_c_stream__")


def is_scalar(item: object) -> bool:
    return isinstance(item, str | bytes) or not (hasattr(item, "__len__") or is_frame(item))


def sheet_of(name: str, origin: str, fields: Sequence[Any], data: Iterable[Any]) -> Sheet:
    """Columns that are numbered from 0 have no names."""
    named = list(fields) != list(range(len(fields)))
    names = column_names([str(field) if named else "" for field in fields], origin)
    columns = dict(zip(names, map(as_column, data), strict=True))
    return Sheet(name, origin, columns, lambda row: f"{origin}, row {row + 1}", named)


def read_frame(
    frame: Any, name: str, wanted: Callable[[str], bool] | None = None, origin: str = ""
) -> Sheet:
    """A named pandas index counts as columns. Columns that are not `wanted` may be left out."""
    origin = origin or ("The frame" if name == "data" else f"The frame {name!r}")
    if not is_pandas(frame):
        table = pa.table(frame.collect() if is_lazy(frame) else frame)
        for field, numbers in range_index(table.schema, len(table)).items():
            table = table.add_column(0, field, pa.array(numbers))
        table = table.drop_columns(list(set(table.column_names) - set(own_fields(table.schema))))
        sheet = sheet_of(name, origin, table.column_names, table.columns)
        return replace(sheet, source=Source(lambda: table))
    if frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    pairs = [(level, frame.index.get_level_values(level)) for level in levels] + list(frame.items())
    pairs = [pair for pair in pairs if wanted and wanted(str(pair[0]))] or pairs
    fields, data = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    source = Source(
        lambda: pa.table(list(map(from_pandas, data)), list(map(str, fields))), frame=frame
    )
    return replace(sheet_of(name, origin, fields, data), source=source)


def read_columns(columns: Mapping[Any, Any], name: str) -> Sheet:
    data = [[column] if is_scalar(column) else column for column in columns.values()]
    if len({len(column) for column in data}) > 1:
        raise Error("The columns of the dict differ in length; give each a field for every row.")
    return sheet_of(name, "The dict", list(columns), data)


def read_rows(rows: Sequence[Any], name: str) -> Sheet:
    """From tuples or dicts."""
    if isinstance(rows, np.ndarray):
        fields = rows.dtype.names
        data = [rows[field] for field in fields] if fields else list(rows.reshape(len(rows), -1).T)
        return sheet_of(name, "The array", fields or range(len(data)), data)
    if all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return sheet_of(name, "The list", keys, ([row.get(key) for row in rows] for key in keys))
    rows = [(row,) if is_scalar(row) else row for row in rows]
    for at, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise Error(
                f"The list, row {at + 1}, has {count(len(row), 'field')} where {len(rows[0])} are "
                "expected; complete or remove that row."
            )
    names = getattr(rows[0], "_fields", range(len(rows[0])))
    return sheet_of(name, "The list", names, map(list, zip(*rows, strict=True)))


def own_fields(schema: pa.Schema) -> list[str]:
    """Without the index of a pandas frame, if it had no name."""
    return [field for field in schema.names if not field.startswith("__index_level_")]


def range_index(schema: pa.Schema, rows: int) -> dict[str, Any]:
    """A named index of evenly spaced numbers, which pandas stores as a note and not as a column."""
    notes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(note["name"]): np.arange(note["start"], note["stop"], note["step"])
        for note in notes
        if isinstance(note, dict) and note["name"] not in (None, *schema.names)
    }
    return {name: numbers for name, numbers in ranges.items() if len(numbers) == rows}
