"""CSV and TSV. Numbers keep every digit."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.kernels import threads
from latentdb.tables.mixed import as_strings
from latentdb.tables.originals import FORMULA

BLOCK_ROWS = 1 << 16
NEGATIVE_NUMBER = r"(?i)^-((\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
SIGNED = f"^[+-]|{FORMULA}"
"""All that a spreadsheet would not show as it is written."""
PLAIN = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
"""Types whose text needs neither quotes nor a guard."""


def blocks(
    rows: pa.Table, separator: str, guarded: str | None = SIGNED, header: bool = True
) -> Iterator[pa.Buffer]:
    """The lines, in blocks. Outside TSV, text that matches `guarded` gains an apostrophe."""
    guarded = None if separator == "\t" else guarded
    if header:
        yield _lines((pa.array([name]) for name in rows.column_names), separator, guarded)
    for start in range(0, len(rows), BLOCK_ROWS):
        yield _lines(rows.slice(start, BLOCK_ROWS).columns, separator, guarded)


def joined(*parts: pa.Array | str, separator: str = "") -> pa.Buffer:
    """The bytes of all rows, each made of its parts in turn."""
    rows = pc.binary_join_element_wise(*parts, separator)
    return rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()]


def _lines(columns: Iterable[pa.Array], separator: str, guarded: str | None) -> pa.Buffer:
    fields = threads.each(lambda column: _fields(column, separator, guarded), list(columns))
    return joined(pc.binary_join_element_wise(*fields, separator), "\n")


def _fields(column: pa.Array, separator: str, guarded: str | None) -> pa.Array:
    text = as_strings(column).fill_null("")
    if any(is_plain(column.type) for is_plain in PLAIN):
        return text
    # One pass over the bytes spares most columns both patterns, which go field by field.
    odd = np.isin(np.arange(256), list(f'{separator}"\t\r\n=@+-'.encode()))
    if not odd[np.frombuffer(joined(text, " "), np.uint8)].any():
        return text
    matches = pc.match_substring_regex
    if guarded and (formula := matches(text, guarded)).true_count:
        formula = pc.and_not(formula, matches(text, NEGATIVE_NUMBER))
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    # In TSV a quote is text unless it encloses the whole field.
    special = matches(text, '[\t\r\n]|^".*"$' if separator == "\t" else f'[{separator}"\r\n]')
    if not special.true_count:
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(special, quoted, text)
