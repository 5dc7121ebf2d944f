"""Workbooks: each worksheet that holds anything is a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa

from latentdb.errors import Error
from latentdb.extras import require
from latentdb.readers.sheet import Sheet
from latentdb.readers.sources.layout import SAMPLE, Header, grid_sheet, skipped_titles, table_start
from latentdb.readers.text.column import Text, spell, strings, untyped
from latentdb.tables.mixed import exact
from latentdb.tables.originals import Source

_FEW_LINES = 30


def read_workbook(path: Path, name: str, header: Header) -> Iterator[Sheet]:
    calamine = require("python_calamine", "xlsx", f"Reading {path}")
    merges = path.suffix.lower() != ".ods"  # the library does not give those of ODS
    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        pages = [
            book.get_sheet_by_name(about.name, load_merged_cells=merges)
            for about in book.sheets_metadata
            if about.visible == calamine.SheetVisibleEnum.Visible
            and about.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        grids = {page.name: page.to_python(skip_empty_area=False) for page in pages if page.height}
        merged: dict[str, Any] = {
            page.name: page.merged_cell_ranges if merges else [] for page in pages
        }
    except (calamine.CalamineError, OverflowError) as error:
        raise Error(f"Cannot read {path} as a workbook; save it again. ({error})") from None
    notes = [title for title, grid in grids.items() if _are_notes(grid)]
    remarks = [f"Left out the notes in sheet {title!r}." for title in notes]
    if len(notes) < len(grids):
        grids = {title: grid for title, grid in grids.items() if title not in notes}
    for title, grid in grids.items():
        _unmerge(grid, merged[title], header)
        rows = [list(row) for row in zip(*map(_spelled, zip(*grid, strict=True)), strict=True)]
        alone = len(grids) == 1
        origin = str(path) if alone else f"{path}, sheet {title!r}"
        sheet = _worksheet(grid, rows, name if alone else title, origin, header)
        yield replace(sheet, paths=(str(path),)).remark(*remarks * (title not in notes))
        remarks = []


def _are_notes(grid: list[list[Any]]) -> bool:
    """Whether a worksheet holds just a few lines of prose."""
    rows = [[cell for cell in row if cell != ""] for row in grid[:SAMPLE]]
    lines = [str(row[0]) for row in rows if row]
    single = len(grid) < _FEW_LINES and all(len(row) < 2 for row in rows)
    return single and 2 * sum(line.count(" ") > 1 for line in lines) >= len(lines)


def _unmerge(grid: list[list[Any]], ranges: Sequence[Any], header: Header) -> None:
    """Each row under a merged cell takes its value. Titles and the header stay as they are."""
    if not ranges:
        return
    rows = [list(map(spell, row)) for row in grid[:SAMPLE]]
    start = table_start(rows, header)
    start += header.verdict(rows[start:]) is not False
    for (top, left), (bottom, _) in ranges:
        if start <= top < len(grid) and left < len(grid[top]):
            for row in grid[top + 1 : bottom + 1]:
                row[left] = grid[top][left]


def _spelled(cells: tuple[Any, ...]) -> list[str]:
    return [spell(cell) for cell in _timed(cells)]


def _typed(cells: list[Any]) -> pa.Array:
    """A workbook has one type of number, so whole ones become integers if all are."""
    values = [None if cell == "" else cell for cell in _timed(cells)]
    if all(v.is_integer() and abs(v) < 1e15 for v in values if type(v) is float):
        values = [int(v) if type(v) is float else v for v in values]
    return exact(values)


def _timed(cells: Sequence[Any]) -> Sequence[Any]:
    # Midnight arrives as a bare date, which among times would be a second spelling.
    if datetime in map(type, cells):
        cells = tuple(datetime.combine(c, time()) if type(c) is date else c for c in cells)
    return cells


def _worksheet(
    grid: list[list[Any]], rows: list[list[str]], name: str, origin: str, header: Header
) -> Sheet:
    start = table_start(rows[:SAMPLE], header)
    used = {at: column for at, column in enumerate(zip(*rows[start:], strict=True)) if any(column)}
    columns = list(used.values())

    def read(first: int) -> list[Text]:
        return [untyped(strings(column[first:])) for column in columns]

    def locate(row: int) -> str:
        return f"{origin}, row {start + row + 1}"

    top = list(zip(*(column[:SAMPLE] for column in columns), strict=True)) or [()]
    sheet = grid_sheet(name, origin, top, read, locate, header)
    headed, names = sheet.named, list(top[0] if sheet.named else sheet.columns)

    def verbatim() -> pa.Table:
        return pa.table([_typed([row[at] for row in grid[start + headed :]]) for at in used], names)

    sheet = replace(sheet, source=Source(verbatim, ".xlsx", header=headed))
    return sheet.remark(*skipped_titles(rows[:start], origin))
