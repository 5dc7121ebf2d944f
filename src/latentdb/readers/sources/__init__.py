"""From whatever the user names to sheets."""

import gzip
import os
import re
import shlex
import sys
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, find, fresh_name, join
from latentdb.readers.sources import frames, parquet, rdf, tensors
from latentdb.readers.sources.delimited import read_delimited
from latentdb.readers.sources.duckdb_files import read_duckdb
from latentdb.readers.sources.excel import read_workbook
from latentdb.readers.sources.layout import Header, no_rows
from latentdb.readers.sources.sql_tables import Wanted, is_url, public_url
from latentdb.readers.text.column import unite
from latentdb.readers.text.words import noun_of

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SQLITE = (".sqlite", ".sqlite3", ".db")
_DUCKDB = (".duckdb", ".ddb")
_PARQUET = (".parquet", ".pq")
_FOREIGN = (
    *(".json", ".jsonl", ".ldb", ".zip", ".bz2", ".xz", ".npy", ".npz", ".mat", ".pkl"),
    *(".feather", ".arrow", ".arff", ".sav", ".dta", ".h5"),
)
_KNOWN = (
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".tns",
    ".mtx",
    *_WORKBOOKS,
    *_SQLITE,
    *_DUCKDB,
    *_PARQUET,
    *rdf.SUFFIXES,
)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _parts(path: Path) -> tuple[str, str]:
    """The name and the suffix of a file, without .gz."""
    inner = Path(path.stem) if path.suffix.lower() == ".gz" else path
    return inner.stem, inner.suffix.lower()


def load(
    source: Any, header: Header, apart: Collection[str] = (), only: Collection[str] = ()
) -> list[Sheet]:
    """Sheets with distinct names: all, or those in `only`. Those in `apart` are never joined."""
    sheets: list[Sheet] = []
    database = is_url(source) or (is_path(source) and _engine(Path(source).expanduser()))
    wanted = Wanted(only, ()) if only and database else Wanted((), [*apart, *only])
    for sheet in _load(source, "data", header, wanted):
        sheets.append(replace(sheet, name=fresh_name(sheet.name, (s.name for s in sheets))))
    if only:
        names = Wanted(only).among([sheet.name for sheet in sheets], [], "The data")
        sheets = [sheet for sheet in sheets if sheet.name in names]
    if not sheets:
        raise no_rows(public_url(source) if is_url(source) else str(source))
    return sheets


def _load(source: Any, name: str, header: Header, wanted: Wanted) -> list[Sheet]:
    if is_url(source):
        from latentdb.readers.sources.databases import read_url

        return read_url(source, wanted)
    if is_path(source) and source:
        try:
            return _load_path(Path(source).expanduser(), header, wanted)
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise Error(f"Cannot read {source} ({reason}); check the file and its name.") from None
    if tensors.is_xarray(source):
        return tensors.read_xarray(source, name)
    if hasattr(source, "__dask_graph__"):
        return _load(source.compute(), name, header, wanted)
    if tensors.is_tensor(source):
        return [tensors.read_tensor(source, name)]
    if frames.is_frame(source):
        return [frames.read_frame(source, name)]
    if isinstance(source, np.ndarray):
        return [frames.read_rows(source, name)]  # type: ignore[arg-type]
    if isinstance(source, Mapping) and source:
        if all(map(_is_column, source.values())):
            return [frames.read_columns(source, name)]
        groups = {str(key): _load(part, str(key), header, Wanted()) for key, part in source.items()}
        return [
            replace(sheet, name=key) if len(group) == 1 else sheet
            for key, group in groups.items()
            for sheet in group
        ]
    if isinstance(source, list | tuple) and source:
        if not all(
            is_path(p) or tensors.is_tensor(p) or tensors.is_xarray(p) or frames.is_frame(p)
            for p in source
        ):
            return [frames.read_rows(source, name)]
        return _joined(
            [s for part in source for s in _load(part, name, header, wanted)], wanted.also
        )
    what = "an empty" if isinstance(source, Mapping | list | tuple | str) else "a value of type"
    raise Error(
        f"Cannot read {what} {type(source).__name__}; give a file, a folder, a database URL, "
        "a frame or an array, or a list or dict of these."
    )


def _is_column(item: Any) -> bool:
    if isinstance(item, list | tuple):
        files = all(is_path(part) and os.path.isfile(part) for part in item)
        return not files and all(map(frames.is_scalar, item))
    return (
        isinstance(item, range | pa.Array | pa.ChunkedArray) or len(getattr(item, "shape", ())) == 1
    )


def _load_path(path: Path, header: Header, wanted: Wanted) -> list[Sheet]:
    name, suffix = _parts(path)
    if str(path) == "-":
        sheet = _load_bytes(sys.stdin.buffer.read(), "data", "", "Standard input", header)
        return [replace(sheet, paths=("-",))]
    if path.is_dir():
        return _load_folder(path, header, wanted)
    path.stat()
    if suffix in (*_PARQUET, *_WORKBOOKS, *_SQLITE):
        _refuse_gzip(path)
    if suffix in _PARQUET:
        return [parquet.read_parquet(path, name)]
    if suffix in _WORKBOOKS:
        return list(read_workbook(path, name, header))
    if (engine := _engine(path)) == "duckdb" or (suffix in _DUCKDB and not engine):
        return read_duckdb(path, wanted)
    if engine or suffix in _SQLITE:
        from latentdb.readers.sources.databases import read_sqlite

        return read_sqlite(path, wanted)
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        data = file.read()
    if suffix in rdf.SUFFIXES:
        return [replace(s, paths=(str(path),)) for s in rdf.read_rdf(data, suffix, name, str(path))]
    if suffix in (".jsonld", ".n3", ".nq", ".trig", ".owx", ".xml"):
        raise Error(
            f"Cannot read {path}: {suffix} files are not read; save a graph as N-Triples (.nt), "
            "Turtle (.ttl) or RDF/XML (.rdf), and a table as CSV."
        )
    if suffix in _FOREIGN:
        raise Error(f"Cannot read {path}: {suffix} files are not read; save it as CSV or Parquet.")
    return [replace(_load_bytes(data, name, suffix, str(path), header), paths=(str(path),))]


def _engine(path: Path) -> str | None:
    """The kind of database that a file is, by its first bytes, since .db may be either."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        head = file.read(16)
    return (
        "sqlite"
        if head == b"SQLite format 3\0"
        else "duckdb"
        if head[8:12] == b"DUCK" and b"\0" in head
        else None
    )


def _refuse_gzip(path: Path) -> None:
    """By its first bytes, since a Parquet file is often named after the codec inside it."""
    with path.open("rb") as file:
        if file.read(2) == b"\x1f\x8b":
            raise Error(
                f"Cannot read {path}: it is compressed with gzip, which is read only for text "
                "and RDF; unpack it first."
            )


def _load_bytes(data: bytes, name: str, suffix: str, origin: str, header: Header) -> Sheet:
    if suffix == ".mtx" or data[:14].lower() == b"%%matrixmarket":
        return tensors.read_matrix_market(data, name, origin)
    if suffix == ".tns" or tensors.is_toolbox(data):
        return tensors.read_tensor_text(data, name, origin)
    return read_delimited(data, name, origin, header, spaces=suffix not in (".csv", ".tsv"))


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "_", "~$")))


def _is_partitioned(folder: Path) -> bool:
    parquet.refuse_logged(folder)
    return any(path.is_dir() and "=" in path.name for path in _entries(folder))


def _has_bytes(path: Path) -> bool:
    """Some tools export a table that has no rows as an empty file."""
    return not path.is_file() or path.stat().st_size > 0


def _data_files(folder: Path) -> list[Path]:
    notes = re.compile(".*readme.*|licen[cs]e|notice|changelog", re.IGNORECASE)
    known = (path for path in _entries(folder) if _parts(path)[1] in _KNOWN and _has_bytes(path))
    files = [path for path in known if not notes.fullmatch(_parts(path)[0])]
    _refuse_splits(folder, files)
    return files


def _load_folder(folder: Path, header: Header, wanted: Wanted) -> list[Sheet]:
    name = _parts(folder.resolve())[0]
    if _is_partitioned(folder):
        return [parquet.read_parquet(folder, name)]
    files = _data_files(folder)
    sheets = _joined([s for path in files for s in _load_path(path, header, wanted)], wanted.also)
    if len(sheets) == 1 and len(files) > 1:
        sheets = [replace(sheets[0], name=name, paths=(str(folder),))]
    if sheets and (others := [path.name for path in _entries(folder) if path not in files]):
        sheets[0] = sheets[0].remark(
            f"Did not read {', '.join(others)} in {folder.resolve().name}."
        )
    return sheets


def parquet_set(source: Any) -> tuple[str, Path | list[Path]] | None:
    """For a source that is all Parquet: its table's name, and its partitioned folder or files."""
    given = source if isinstance(source, list | tuple) else [source]
    if not given or not all(is_path(one) and one and not is_url(one) for one in given):
        return None
    first, *others = files = [Path(one).expanduser().absolute() for one in given]
    if first.is_dir() and not others:
        if _is_partitioned(first):
            return _parts(first.resolve())[0], first
        files = _data_files(first)
        first = files[0] if len(files) == 1 else first.resolve()
    alike = files and all(path.is_file() and path.suffix.lower() in _PARQUET for path in files)
    return (_parts(first)[0], files) if alike else None


def _refuse_splits(folder: Path, files: list[Path]) -> None:
    def named(words: str) -> list[Path]:
        pattern = re.compile(rf"(?<![a-z])({words})(set|data)?(?![a-z])")
        return [path for path in files if pattern.search(path.name.lower())]

    held_out = named("test|testing|valid|validation|val|dev|holdout")
    if held_out and named("train|training"):
        rest = shlex.join(str(path) for path in files if path not in held_out)
        raise Error(
            f"{folder} holds both training and test files, and fitting {held_out[0].name} would "
            f"spoil the test. Name the files to read, from these: {rest}"
        )


def _joined(sheets: list[Sheet], apart: Collection[str]) -> list[Sheet]:
    """Sheets with the same header become one. Arrays and the tables of a database stay apart."""

    def header(sheet: Sheet) -> object:
        alone = sheet.tensor or sheet.primary or sheet.foreign
        names = frozenset(name.casefold() for name in sheet.columns)
        return sheet if alone else (names, find(sheet.name, apart))

    found = []
    for group in _grouped(sheets, header):
        others = [sheet for sheet in sheets if sheet not in group]
        things = _grouped(group, lambda sheet: noun_of(sheet.name))
        found += things if len(things) > 1 and others and _differ(group, others) else [group]
    return [join(group, group[0].name) for group in found]


def _grouped(sheets: list[Sheet], key: Callable[[Sheet], object]) -> list[list[Sheet]]:
    groups: dict[object, list[Sheet]] = {}
    for sheet in sheets:
        groups.setdefault(key(sheet), []).append(sheet)
    return list(groups.values())


def _differ(group: list[Sheet], others: list[Sheet]) -> bool:
    """Whether tables with one header, such as id and name, list different kinds of thing."""
    key = next(iter(group[0].columns))
    if not all(sheet.named and sheet.never_repeats(sheet.column(key)) for sheet in group):
        return False
    nouns = {noun_of(name) for sheet in others for name in sheet.columns}
    if len({noun_of(sheet.name) for sheet in group} & nouns - {""}) > 1:
        return True
    ids, _ = unite([sheet.text(sheet.column(key)).labels for sheet in group])
    return key.casefold() == "id" and len(ids) < sum(map(len, group))
