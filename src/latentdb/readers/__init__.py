"""Files, frames, arrays and databases become tables of integers over shared domains."""

from latentdb.readers.domains import label_numbers
from latentdb.readers.further.cells import read_cells
from latentdb.readers.further.more import combine, read_more, read_records, widen
from latentdb.readers.further.originals import read_originals
from latentdb.readers.names import with_names
from latentdb.readers.reading import READ_OPTIONS, read
from latentdb.readers.schema import schema_text
from latentdb.readers.summary import describe, summarize

__all__ = [
    "READ_OPTIONS",
    "combine",
    "describe",
    "label_numbers",
    "read",
    "read_cells",
    "read_more",
    "read_originals",
    "read_records",
    "schema_text",
    "summarize",
    "widen",
    "with_names",
]
