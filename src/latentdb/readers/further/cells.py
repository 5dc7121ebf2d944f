"""Cells to be answered: one for each row, in order, whether or not its labels are known."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.readers import boxes
from latentdb.readers.domains import numbers_in
from latentdb.readers.further.forms import Form, form_of, header_for
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.sources import frames, is_path, load
from latentdb.tables import Cells, Floats, Table

if TYPE_CHECKING:
    import pandas as pd

NO_CLASS = -2


def read_cells(
    source: Any, table: Table, options: Mapping[str, Any]
) -> tuple["pd.DataFrame", Cells, dict[str, Floats]]:
    """The rows as a frame, their cells, and those of the table's further columns that they give.

    An unseen or empty label is -1. Without a column of classes, the last key is `NO_CLASS`.
    """
    form, source = form_of(table, options), source.collect() if frames.is_lazy(source) else source
    sheet = _sheet(source, form, table)
    cells = np.full((len(table.keys), len(sheet)), NO_CLASS, np.int32)
    for row, key, domain in zip(cells, table.keys, table.domains, strict=True):
        if key in form.keys or key in sheet.columns:
            text = sheet.labels(sheet.column(key), domain.bin)
            text.number(numbers_in(domain, text), out=row)
    columns = {name: sheet.numbers(name) for name in table.columns if name in sheet.columns}
    return _frame(source, sheet), cells, columns


def _sheet(source: Any, form: Form, table: Table) -> Sheet:
    listed = isinstance(source, list | tuple | np.ndarray)
    files = (
        isinstance(source, list)
        and source
        and all(is_path(p) and os.path.isfile(p) for p in source)
    )
    if frames.is_frame(source):
        wanted = [*table.keys, *table.columns]
        sheet = frames.read_frame(source, "data", lambda name: find(name, wanted) is not None)
    elif isinstance(source, Mapping):
        sheet = frames.read_columns(source, "data")
    elif listed and not files:
        sheet = _rows(source, form, table)
    else:
        sheet, *others = load(source, header_for([form]))
        if others:
            raise Error(f"The cells must be one table, but there are {len(others) + 1}; give one.")
    return form.aligned(sheet, from_file=is_path(source) or bool(files))


def _rows(rows: Any, form: Form, table: Table) -> Sheet:
    if not len(rows):
        return frames.read_columns({key: [] for key in form.keys}, "data")
    if len(form.keys) > 1 and frames.is_scalar(rows[0]):
        rows = [tuple(rows)]
    if any(map(boxes.padding, table.domains)) and isinstance(rows[0], tuple | list):
        rows = [(*row, *[""] * (len(form.keys) - len(row))) for row in rows]
    return frames.read_rows(rows, "data")


def _frame(source: Any, sheet: Sheet) -> "pd.DataFrame":
    import pandas as pd

    if frames.is_pandas(source):
        return pd.DataFrame(source).copy(deep=False)
    if frames.is_frame(source):
        return pa.table(source).to_pandas()
    texts = {name: sheet.text(name) for name in sheet.columns}
    return pa.table(
        {name: text.labels.take(text.codes) for name, text in texts.items()}
    ).to_pandas()
