"""`fill`: the user's own tables, handed back with their blanks filled."""

import logging
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from latentdb import writers
from latentdb.answers.estimates import Estimates, Estimator, blank_rows, fitted_records
from latentdb.answers.values import like_column, numbers_of, truths
from latentdb.api.forecasting import served
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.kernels import threads
from latentdb.readers import read_originals
from latentdb.readers.sheet import count
from latentdb.readers.sources import is_path
from latentdb.storage.archive import FilePath
from latentdb.tables.originals import Original
from latentdb.writers.patching import patched, with_column

log = logging.getLogger("latentdb")


def fill(model: Ensemble, data: Any, output: FilePath | None, **options: Any) -> Any:
    if output is None:
        frames = {own.name: writers.handed_back(own) for own in filled(model, data, **options)}
        return frames if len(frames) > 1 or _is_dict_of_tables(data) else frames.popitem()[1]
    path, inputs = Path(output).expanduser(), list(_files(data))
    writers.check_destination(path, inputs)
    with threads.limit():
        return writers.write_originals(filled(model, data, **options), path, inputs)


def _is_dict_of_tables(data: Any) -> bool:
    return isinstance(data, Mapping) and all(hasattr(part, "columns") for part in data.values())


def _files(source: Any) -> Iterator[Path]:
    """Every file and folder that the source names."""
    if isinstance(source, str) and "://" in source:
        yield Path(unquote(source.partition(":///")[2].partition("?")[0]) or source)
    elif is_path(source):
        yield Path(source).expanduser()
    elif isinstance(source, Mapping | list | tuple):
        for part in source.values() if isinstance(source, Mapping) else source:
            yield from _files(part)


def filled(
    model: Ensemble,
    data: Any,
    *,
    table: str | None = None,
    details: bool = False,
    repair: float | None = None,
) -> list[Original]:
    if repair is not None and (
        type(repair) is bool or not isinstance(repair, Real) or not 0 < repair <= 1
    ):
        raise Error(f"repair is a probability above 0, such as 0.9; not {repair!r}.")
    wanted = {own.name for own in served(model, table)}
    originals = read_originals(data, model.database)
    with threads.limit():
        if repair:
            from latentdb.api.repairing import repaired

            originals = repaired(model, originals, wanted, repair, details)
        return _filled(model, originals, wanted, details)


def _filled(
    model: Ensemble, originals: list[Original], wanted: set[str], details: bool
) -> list[Original]:
    asked, report = [own.records for own in originals], []
    estimate = Estimator(model, [records for records in asked if records.name])
    blanks = [
        (records, column, rows)
        for records in asked
        for column in records.fields
        if records.tables.get(column) in wanted and len(rows := blank_rows(records, column))
    ]
    for (records, column, rows), found in zip(blanks, estimate.each(blanks), strict=True):
        at = asked.index(records)
        originals[at] = _with(model, originals[at], column, found, details)
        report.append((f"{originals[at].name}.{column}", len(found.rows), len(rows)))
    done = [f"{name} ({n:,})" for name, n, _ in report if n]
    total = count(sum(n for _, n, _ in report), "blank")
    log.info("%s", f"Filled {total}: {', '.join(done)}." if done else "Filled no blanks.")
    if left := [f"{name} ({size - n:,})" for name, n, size in report if n < size]:
        log.warning(
            "Left blank, as the model knows nothing of their rows' labels: %s. `extend` takes "
            "those in.",
            ", ".join(left),
        )
    return originals


def _with(
    model: Ensemble, original: Original, column: str, found: Estimates, details: bool
) -> Original:
    known = fitted_records(model, original.records.name).rows[column]
    values, about, ahead = found.values, {}, "time" in model.database.options
    if found.is_number:
        values = like_column(values.to_numpy(), known, ahead=ahead)
    elif model.database.table(original.records.tables[column]).kind == "facts":
        values = truths(original.records, column, numbers_of(values) == 1) or values
    if found.probability is not None:
        about["probability"] = found.probability
    if found.interval is not None:
        about["lower"] = like_column(found.interval[0], known, ahead=ahead)
        about["upper"] = like_column(found.interval[1], known, ahead=ahead)
    original = patched(original, column, found.rows, values)
    if details:
        marks = pa.repeat(True, len(found.rows))
        original = with_column(original, f"{column}_filled", found.rows, marks, False)
        for name, own in about.items():
            original = with_column(original, f"{column}_{name}", found.rows, own, None)
    return original
