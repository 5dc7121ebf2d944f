"""Results go to standard output or a file, and remarks to standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from latentdb.errors import Error
from latentdb.spelling import plain, printable

if TYPE_CHECKING:
    from pandas import DataFrame

    from latentdb.tables.originals import Original

FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".json")


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def remark(text: str) -> None:
    print(printable_lines(text), file=sys.stderr)


class Remarks(logging.Handler):
    """Prints the library's remarks to whatever standard error is now: a progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        remark(record.getMessage())


def write(path: Path | None, dump: Callable[[BinaryIO], object]) -> None:
    """Dump to standard output, or to a file that replaces `path` once it is whole."""
    if path is None:
        dump(sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    from latentdb.storage.archive import replacing

    with replacing(path) as file:
        dump(file)


def show_text(text: str, path: Path | None = None) -> None:
    if path is None and sys.stdout.isatty():
        text = printable_lines(text)
    write(path, lambda file: file.write(text.rstrip("\n").encode() + b"\n"))


def show_json(value: Any, path: Path | None = None) -> None:
    show_text(json.dumps(plain(value), ensure_ascii=False, default=str), path)


def show_table(frame: "DataFrame", path: Path | None = None) -> None:
    """Aligned on a terminal, TSV in a pipe, or in the format that the path's suffix names."""
    from latentdb import writers
    from latentdb.cli import formats
    from latentdb.fitted.missing import in_words

    for sentence in in_words(frame.attrs):
        remark(sentence)
    if path is None and sys.stdout.isatty():
        show_text(formats.aligned(frame))
    elif path is None:
        write(None, lambda file: file.writelines(writers.blocks(writers.from_frame(frame), "\t")))
    elif path.suffix.lower() == ".json":
        show_json(frame.astype(object).where(frame.notna(), None).to_dict("records"), path)
    else:
        writers.write_tables({path.stem: writers.from_frame(frame)}, path)


def show_originals(originals: "Sequence[Original]") -> None:
    """One of the user's own tables: aligned on a terminal, and in a pipe as the text it came in."""
    from latentdb import writers

    first, *others = originals
    if others:
        raise Error("There are several tables. Give -o a .sqlite or .xlsx file, or a folder.")
    if sys.stdout.isatty():
        show_table(writers.handed_back(first))
    else:
        suffix = first.source.suffix if first.source.separator else ".tsv"
        write(None, lambda file: file.writelines(writers.lines(first, suffix)))


def show_metrics(figures: Mapping[str, Any], path: Path | None, *, as_json: bool) -> None:
    """Named figures, as one JSON object or as a table of two columns."""
    if as_json or (path and path.suffix.lower() == ".json"):
        show_json(figures, path)
        return
    from pandas import DataFrame

    rows = DataFrame(flattened(plain(figures)), columns=["measure", "value"], dtype=object)
    if path is None and sys.stdout.isatty():
        rows = beside_baselines(rows.dropna())
    elif path and path.suffix.lower() == ".parquet":  # A Parquet column has one type.
        rows = rows.set_index("measure").T.infer_objects()
    show_table(rows, path)


def beside_baselines(rows: "DataFrame") -> "DataFrame":
    """For people, a figure's baseline moves from a row of its own to a third column."""
    twins = rows["measure"].str.replace(r"(^|\.)baseline_(?=\w+$)", r"\1", regex=True)
    moved = (twins != rows["measure"]) & twins.isin(rows["measure"])
    baselines = dict(zip(twins[moved], rows["value"][moved], strict=True))
    return rows[~moved].assign(baseline=rows["measure"].map(baselines))


def flattened(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
