"""The user's tables exactly as their source holds them, so that they can be handed back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from latentdb.tables.cells import Ints
from latentdb.tables.records import Records

FORMULA = r"^'*(?:[=@\t\r]|[+-](?s:.)*[\pL=@])"
"""Text that a spreadsheet might run. In CSV it gains an apostrophe, which reading removes again."""


@dataclass(frozen=True, eq=False)
class Source:
    """How to get a table verbatim, and the form that it came in."""

    read: Callable[[], pa.Table]
    suffix: str = ".csv"
    """The format that it has in a folder."""
    separator: str | None = None
    """That of a text file, whose columns are all text."""
    header: bool = True
    database: Path | None = None
    """The SQLite file."""
    frame: Any = None
    """The pandas frame."""


@dataclass(frozen=True, eq=False)
class Original:
    name: str
    rows: pa.Table
    """Every row and column of the source. Those of `records.fields` come first, in that order."""
    source: Source
    records: Records
    """The same rows, parsed. A table that the model lacks has no modelled columns."""
    places: Ints
    """Where each of the records is in `rows`, which may have empty rows too."""
    changed: Mapping[str, Ints] = field(default_factory=dict)
    """For each column that was changed or added, the rows that have new values."""
