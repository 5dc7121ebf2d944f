"""A table of answers as text for people."""

from typing import Any

import numpy as np
import pandas as pd
from rich.cells import cell_len

from latentdb.spelling import printable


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
