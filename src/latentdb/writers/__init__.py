"""Tables become files: CSV, TSV, Parquet, workbooks and SQLite databases."""

from latentdb.writers.delimited import blocks
from latentdb.writers.files import FORMATS, write_tables
from latentdb.writers.frames import from_frame
from latentdb.writers.originals import check_destination, handed_back, lines, write_originals

__all__ = [
    "FORMATS",
    "blocks",
    "check_destination",
    "from_frame",
    "handed_back",
    "lines",
    "write_originals",
    "write_tables",
]
