"""The user's own tables, handed back as files or frames in the form that they came in."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.errors import Error
from latentdb.storage.archive import replacing
from latentdb.tables.mixed import put
from latentdb.tables.originals import FORMULA, Original
from latentdb.writers.delimited import blocks
from latentdb.writers.files import FORMATS, SEPARATORS, SQLITE, write_tables
from latentdb.writers.frames import to_frame, to_series
from latentdb.writers.sqlite import update_copy

if TYPE_CHECKING:
    from pandas import DataFrame


def is_folder(path: Path) -> bool:
    return not path.suffix or path.is_dir()


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a format that cannot be written, and any place where an input could be lost."""
    if not is_folder(path) and path.suffix.lower() not in FORMATS:
        raise Error(
            f"Cannot tell a format from {path}. End it with one of {', '.join(FORMATS)}, or name "
            "a folder."
        )
    if is_folder(path) and path.is_file():
        raise Error(f"{path} is a file, and has no suffix that names a format. Choose another.")
    if not (parent := path.resolve().parent).is_dir():
        raise Error(f"Cannot write {path}: there is no folder {parent}.")
    around = [place for place in (path.resolve(), *path.resolve().parents) if place.exists()]
    for source in filter(os.path.exists, inputs):
        if any(map(source.samefile, around)):
            where = "an input" if source.is_file() else f"within the input {source}"
            raise Error(f"{path} is {where}, which is never written. Choose another output.")


def write_originals(originals: Sequence[Original], path: Path, inputs: Sequence[Path]) -> None:
    """A SQLite file is copied whole where it is the source of all the tables."""
    if is_folder(path):
        files = {path / f"{_file_name(own.name)}{own.source.suffix}": own for own in originals}
        path.mkdir(exist_ok=True)
        for file in files:
            check_destination(file, inputs)
        for file, own in files.items():
            write_originals([own], file, inputs)
        return
    suffix, first = path.suffix.lower(), originals[0]
    database = first.source.database
    if suffix in SQLITE and database and all(own.source.database == database for own in originals):
        changes = {own.name: (own.rows, own.changed) for own in originals if own.changed}
        with replacing(path) as draft:
            refused = update_copy(database, draft.name, changes)
        if refused:
            logging.getLogger("latentdb").warning(
                "The database's constraints refused %d of the new values, so those stay as "
                "they were.",
                refused,
            )
    elif suffix in SEPARATORS and len(originals) == 1:
        with replacing(path) as draft:
            draft.writelines(lines(first, suffix))
    else:
        write_tables({own.name: typed(own) for own in originals}, path)


def _file_name(table: str) -> str:
    """The name, with percent codes for what a file's name cannot hold."""
    return "".join(quote(c, "") if c in '/\\:*?"<>|' or c < " " else c for c in table)


def lines(original: Original, suffix: str) -> Iterable[pa.Buffer]:
    source = original.source
    separator = (source.suffix == suffix and source.separator) or SEPARATORS[suffix]
    return blocks(original.rows, separator, FORMULA, source.header)


def typed(original: Original) -> pa.Table:
    """A text file's fields get the types that they spell. Strays and skipped rows stay text."""
    rows, records = original.rows, original.records
    if not original.source.separator:
        return rows
    found = np.full(len(rows), -1)
    found[original.places] = np.arange(len(records))
    back, skipped = pa.array(found, mask=found < 0), np.flatnonzero(found < 0)
    for at, name in enumerate(records.fields):
        column = records.rows[name]
        column = column if len(records) == len(rows) else column.take(back)
        strays = original.places[list(records.suspects.get(name, ()))]
        if pa.types.is_string(column.type):
            column, strays = pc.if_else(column.is_valid(), rows.column(at), None), strays[:0]
        places = np.append(strays, skipped[rows.column(at).take(skipped).to_numpy() != ""])
        if len(places):
            column = put(column, places, rows.column(at).take(places))
        rows = rows.set_column(at, rows.column_names[at], column)
    return rows


def handed_back(original: Original) -> "DataFrame":
    """A frame that was given keeps its index and its types, and is not itself changed."""
    if original.source.frame is None:
        return to_frame(typed(original))
    frame = original.source.frame.copy()
    own = {str(name): name for name in frame.columns}
    for name, rows in original.changed.items():
        values = to_series(original.rows[name])
        if name in own:
            frame[own[name]] = _like(frame[own[name]], rows, values.iloc[rows])
        elif name not in map(str, frame.index.names):
            frame[name] = values.array
    return frame


def _like(column: Any, rows: Any, values: Any) -> Any:
    column, values = column.copy(), values.to_numpy()
    if column.dtype == "category":
        column = column.cat.add_categories(list({*values} - {*column.cat.categories}))
    try:
        column.iloc[rows] = values
    except (TypeError, ValueError):  # an empty column, which pandas took for floats
        column = column.astype(object)
        column.iloc[rows] = values
    return column.array
