"""A table of answers as text: for people, for programs and for spreadsheets."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rich.cells import cell_len

from latentdb.spelling import printable

BLOCK_ROWS = 1 << 16
# In TSV a quote is text unless it encloses the whole field.
NEEDS_QUOTES = {",": '[,"\r\n]', "\t": '[\t\r\n]|^".*"$'}
FORMULA = "^[=+@\t\r-]"
NEGATIVE_NUMBER = r"^-\d+(\.\d+)?([eE][+-]?\d+)?$"


def aligned(frame: pd.DataFrame) -> str:
    """Text to the left and numbers to the right. No label is cut short."""
    columns = []
    for name, column in frame.items():
        cells = [printable(str(name)), *map(readable, column.astype(object).fillna(""))]
        width = max(map(cell_len, cells))
        right = pd.api.types.is_numeric_dtype(column)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([g + c if right else c + g for c, g in zip(cells, gaps, strict=True)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def readable(value: Any) -> str:
    if isinstance(value, float | np.floating):
        whole = value.is_integer() or abs(float(value)) >= 999.95
        return f"{value:.0f}" if whole and abs(float(value)) < 1e15 else f"{value:#.4g}"
    return printable(str(value))


def delimited(frame: pd.DataFrame, separator: str) -> Iterator[bytes]:
    """CSV or TSV with a header, a block of lines at a time. Numbers keep every digit."""
    yield lines((pd.Series([name]) for name in frame.columns), separator)
    for start in range(0, len(frame), BLOCK_ROWS):
        block = frame.iloc[start : start + BLOCK_ROWS]
        yield lines((column for _, column in block.items()), separator)


def lines(columns: Iterable[pd.Series], separator: str) -> bytes:
    rows = pc.binary_join_element_wise(*(fields(c, separator) for c in columns), separator)
    return ("\n".join(rows.to_pylist()) + "\n").encode()


def fields(column: pd.Series, separator: str) -> pa.Array:
    if pd.api.types.is_numeric_dtype(column):
        return pa.array(column).cast(pa.string()).fill_null("")
    text = pa.array(column.astype("string")).cast(pa.string()).fill_null("")
    matches = pc.match_substring_regex
    if separator == ",":  # A leading apostrophe stops a spreadsheet from running a label.
        formula = pc.and_not(matches(text, FORMULA), matches(text, NEGATIVE_NUMBER))
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(matches(text, NEEDS_QUOTES[separator]), quoted, text)
