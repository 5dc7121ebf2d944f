"""Delimited text in UTF-8. The first lines settle the layout, and Arrow parses the rest."""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from latentdb.errors import Error
from latentdb.readers.sheet import MAX_LABEL, Sheet, count
from latentdb.readers.sources.layout import (
    SAMPLE,
    Header,
    grid_sheet,
    no_rows,
    skipped_titles,
    table_start,
    usual_width,
)
from latentdb.readers.text.column import Text, Written, strings, tidy, untyped
from latentdb.readers.text.numbers import matches
from latentdb.tables import Floats
from latentdb.tables.originals import FORMULA, Source

_MANY = 5000
_RARE = (b"::", b"\x01", b"\x1f", b"~", b"^")
"""These separate fields only if every line has as many of them."""
_ENCLOSED = r'^"(?:[^"]|"")*"$'


@dataclass(frozen=True)
class _File:
    data: bytes
    origin: str
    separator: str
    quoted: bool
    """Whether a field in quotes may hold separators and line ends."""
    skipped: int = 0
    """The lines above the table."""

    def rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row of the table with its first line's number. Slow: for samples and messages."""
        text = io.TextIOWrapper(io.BytesIO(self.data), "utf-8", "surrogateescape", newline="")
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        lines = islice(text, self.skipped, None)
        reader = csv.reader(lines, delimiter=self.separator, quoting=quoting, strict=strict)
        line = self.skipped + 1
        try:
            for row in reader:
                if re.search("[\udc80-\udcff]", "".join(row)):
                    raise Error(
                        f"{self.origin}, line {line}, is not UTF-8 text; save the file as UTF-8, "
                        "or give it the suffix of its format."
                    )
                yield line, row
                line = self.skipped + reader.line_num + 1
        except csv.Error:
            raise Error(
                f"{self.origin}, line {line}, has an unmatched quote, or a field longer "
                f"than the limit of {MAX_LABEL:,} characters; correct that line."
            ) from None

    def sample(self) -> list[list[str]]:
        return [row for _, row in islice(self.rows(), SAMPLE)]

    def locate(self, row: int, width: int) -> str:
        lines = (line for line, fields in self.rows() if len(fields) == width)
        return f"{self.origin}, line {next(islice(lines, row, None))}"

    def check(self, width: int) -> None:
        """Raise for the first line that is at fault."""
        for line, row in self.rows(strict=True):
            if len(row) != width and "".join(row).strip():
                raise Error(
                    f"{self.origin}, line {line}, has {count(len(row), 'field')} where {width} are "
                    "expected; correct that line, and quote any field that holds a separator."
                )

    def parse(self, width: int) -> pa.Table:
        offset = (
            sum(map(len, self.data[: 1 << 22].splitlines(keepends=True)[: self.skipped]))
            if self.skipped
            else 0
        )
        names = [str(number) for number in range(width)]
        quoted = self.quoted and b'"' in self.data
        blank = f' \t"{self.separator}'
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(self.data)[offset:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def encode(self, column: pa.ChunkedArray) -> Text | tuple[Floats, Written]:
        if self.separator != ";" and (numbers := _decimals(column)) is not None:
            return numbers, Written(column)
        text = untyped(column)
        if self.separator != "\t" and pc.starts_with(text.labels, "'").true_count:
            text = text.relabel(_unguarded(text.labels))
        if self.quoted or not pc.starts_with(text.labels, '"').true_count:
            return text
        return text.relabel(tidy(_unquote(text.labels)))

    def verbatim(self, names: list[str], headed: bool) -> pa.Table:
        def fields(column: pa.ChunkedArray) -> pa.ChunkedArray:
            if self.separator != "\t" and pc.any(pc.starts_with(column, "'")).as_py():
                return _unguarded(column)
            return column if self.quoted or b'"' not in self.data else _unquote(column)

        columns = self.parse(len(names)).slice(headed).columns
        titles = fields(pa.array(names)).to_pylist() if self.quoted else names
        return pa.table(list(map(fields, columns)), titles)


def _decimals(column: pa.ChunkedArray) -> Floats | None:
    """A long column of plain fractions seldom repeats, so it is parsed without finding labels."""
    top = column.slice(0, _MANY).combine_chunks()
    if (
        len(column) < _MANY
        or 2 * len(top.unique()) < _MANY
        or not matches(top, r"\.\d*[1-9]").any()
    ):
        return None
    if matches(top, r"^0\d").any():
        return None
    blank = pc.is_in(column, strings(["", "NA", "\\N"]))
    try:
        known = pc.if_else(blank, None, column) if pc.any(blank).as_py() else column
        return known.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _unguarded(labels: pa.Array) -> pa.Array:
    """Without the apostrophe that keeps a spreadsheet from running them."""
    return pc.replace_substring_regex(labels, f"^'({FORMULA[1:]})", r"\1", max_replacements=1)


def _unquote(labels: pa.Array) -> pa.Array:
    inner = pc.replace_substring(pc.utf8_slice_codeunits(labels, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(labels, _ENCLOSED), inner, labels)


def _regularity(file: _File) -> float:
    """The share of the first rows that have the usual number of fields, if that is several."""
    try:
        rows = [row for row in file.sample() if "".join(row).strip()]
    except Error:
        return 0
    width = usual_width(rows)
    return sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0


def _dialect(data: bytes, origin: str, spaces: bool) -> _File:
    # Among tabs a quote is text, unless it encloses a whole field.
    files = [_File(data, origin, mark, quoted=mark != "\t") for mark in "\t;,|"]
    scores = [_regularity(file) for file in files]
    lines = data[: 1 << 16].splitlines()[:SAMPLE][: -1 if len(data) > 1 << 16 else None]
    for mark in _RARE if max(scores) < 1 else ():
        counts = {line.count(mark) for line in lines if line.strip()}
        if len(counts) == 1 and min(counts) and b"\t" not in data:
            return replace(files[0], data=data.replace(mark, b"\t"))
    if max(scores):
        return files[0 if scores[0] > 0.5 else scores.index(max(scores))]
    rows = [line.split() for line in lines if line.strip() and line[:1] != b"#"]
    numbers = all(re.fullmatch(rb"[-+.\deE]+", field) for row in rows[1:] for field in row)
    if (spaces or (numbers and len(rows) > 1)) and len(set(map(len, rows))) == 1:
        return replace(
            files[0], data=re.sub(rb" +", b"\t", re.sub(rb"(?m)^ +| +(?=\r?$)", b"", data))
        )
    return files[0]


def read_delimited(data: bytes, name: str, origin: str, header: Header, spaces: bool) -> Sheet:
    """Where nothing else does, runs of spaces separate numbers, and with `spaces` any fields."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    file = _dialect(data, origin, spaces)
    if file.quoted and any(field.startswith(' "') for row in file.sample() for field in row):
        # A quote opens a field only if it follows the separator directly.
        file = replace(file, data=re.sub(rb'("[^"]*")|(?<=[,;|]) +(?=")', rb"\1", data))
    try:
        return _read(file, name, header)
    except Error as error:
        if file.quoted or b'"' not in data:
            raise
        try:  # Spreadsheets put quotes round a field that holds a tab or a line end.
            return _read(replace(file, quoted=True), name, header)
        except Error:
            raise error from None


def _read(file: _File, name: str, header: Header) -> Sheet:
    numbered = list(islice(file.rows(), SAMPLE))
    rows = [row for _, row in numbered]
    if not any("".join(row).strip() for row in rows):
        raise no_rows(file.origin)
    if not file.quoted:
        rows = [
            _unquote(pa.array(row, pa.string())).to_pylist() if '"' in "".join(row) else row
            for row in rows
        ]
    start = table_start(rows, header)
    file, width = replace(file, skipped=numbered[start][0] - 1), len(rows[start])
    if width < (usual := usual_width(rows)) and len(rows) - start > 2:
        file.check(usual)
    try:
        table = file.parse(width)
    except pa.ArrowInvalid as error:
        file.check(width)
        raise Error(f"Cannot read {file.origin} as delimited text: {error}.") from None

    def read(first: int) -> list[Text | tuple[Floats, Written]]:
        nonlocal table
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            texts, table = list(pool.map(file.encode, table.slice(first).columns)), None
        # An open quote swallows the lines after it without any other sign.
        if file.quoted and any(
            pc.match_substring_regex(t.labels, "[\r\n]").true_count
            for t in texts
            if isinstance(t, Text)
        ):
            file.check(width)
        return texts

    sheet = grid_sheet(
        name, file.origin, rows[start:], read, lambda row: file.locate(row, width), header
    )
    headed = sheet.named
    names = rows[start] if headed else list(sheet.columns)
    suffix = ".tsv" if file.separator == "\t" else ".csv"
    source = Source(lambda: file.verbatim(names, headed), suffix, file.separator, headed)
    sheet = replace(sheet, comma_likely=file.separator == ";", source=source)
    return sheet.remark(*skipped_titles(rows[:start], file.origin))
