"""One answer for each given row, in order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers import frames
from latentdb.answers.values import written
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.column import ColumnAnswerer
from latentdb.fitted.scoring import Columns, columns_at, crossed, over_ranges
from latentdb.forecasting.hints import advice, is_beyond, later_notes
from latentdb.readers.sheet import find
from latentdb.spelling import free_name
from latentdb.tables import Cells, Domain, Floats, Ints, Table
from latentdb.tables.database import Names

UNSEEN, NO_CLASS = -1, -2


def predict(
    answerer: Answerer,
    source: Any,
    options: Mapping[str, Any],
    counts: Mapping[Domain, Ints],
    missing: float | None,
    explain: bool,
    names: Names,
) -> pd.DataFrame:
    table = answerer.table
    given, cells, columns = _rows(answerer, source, options)
    unclassed = table.kind == "classes" and (cells[-1] == NO_CLASS).all()
    features = {name for term in answerer.terms for name in term.scorer.features}
    columns = {name: column for name, column in columns.items() if name in features}
    faults = {f"unseen {key}": row == UNSEEN for key, row in zip(table.keys, cells, strict=True)}
    faults |= {f"no {name}": np.isnan(column) for name, column in columns.items()}
    rows = np.flatnonzero(~np.any(list(faults.values()), axis=0))
    cells, usable = cells.take(rows, axis=1), columns_at(columns, rows)

    def spread(values: Any, empty: Any) -> Any:
        """A value for every given row."""
        if len(rows) == len(given):
            return values
        whole = np.full(len(given), empty)
        whole[rows] = values
        return whole

    ends = {}
    if unclassed and isinstance(answerer, ColumnAnswerer) and answerer.is_binned:
        found = answerer.for_rows(own := answerer.rows(cells))
        best = answerer.given_or(own, found.expected)
        cells[-1] = answerer.bins_of(best)
        texts = (written(spread(x, np.nan), answerer.target) for x in (best, *found.interval()))
        given = given.assign(**{table.keys[-1]: next(texts)})
        ends = dict(zip(("lower", "upper"), texts, strict=True))
    elif unclassed:
        cells[-1] = _best_classes(answerer, cells, usable)
        classes = np.append(table.domains[-1].labels, "")
        given = given.assign(**{table.keys[-1]: frames.texts(classes, spread(cells[-1], -1))})
    merit = answerer.merit(cells, usable)
    answers, known = answerer.given_listing(cells, merit, missing)
    exists = answerer.listing.exists(cells)
    added = frames.answer_columns(answerer, answers, merit, cells)
    for end in added.keys() & {"lower", "upper"}:
        added[end] = np.where(exists, added[end], answers)
    added = {name: spread(values, np.nan) for name, values in added.items()} | ends
    added["known"] = spread(known, np.nan)
    added["support"] = spread(frames.support(table, cells, counts), 0)
    if errors := answerer.calibrator.errors:
        for key in errors.untested:
            unknown = answerer.support.unknown[key][cells[key]]
            faults[f"no known value for {table.keys[key]}"] = spread(unknown, False)
    for name, domain in table.domain_of.items():
        if faults[f"unseen {name}"].any() and (title := find(name, map(str, given))) in given:
            faults[advice(name)] = is_beyond(domain, name, given[title])
    if isinstance(answerer, ColumnAnswerer):
        later = later_notes(answerer.target, answerer.rows(cells))
        faults |= {words: spread(own, False) for words, own in later.items()}
    added["note"] = notes_of(faults | {"outside the types": spread(~exists, False)})
    if explain:
        reasons = [*frames.because(answerer, cells, names), ""]
        added["because"] = frames.texts(reasons, spread(np.arange(len(rows)), -1))
    frame = frames.with_names(arranged(table, given, added), table.domain_of, names)
    return frames.stating(frame, missing, answerer)


def _rows(
    answerer: Answerer, source: Any, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, Cells, dict[str, Floats]]:
    table = answerer.table
    if source is not None:
        from latentdb.readers import read_cells

        return read_cells(source, table, options)
    cells = answerer.listing.blanks.copy()
    given = frames.labelled(table, cells)
    if table.kind == "classes":
        cells[-1] = NO_CLASS
    return given, cells, {}


def _best_classes(answerer: Answerer, tuples: Cells, columns: Columns) -> Ints:
    """The listed class where there is one, and otherwise the likeliest."""
    classes = np.arange(answerer.table.shape[-1], dtype=np.int32)
    tuples[-1] = 0

    def best(part: slice) -> Floats:
        logs = answerer.class_logs(tuples[:, part], columns_at(columns, part))
        shares = answerer.listing.known(crossed(tuples[:, part], len(tuples) - 1, classes))
        shares = shares.reshape(logs.shape)
        outvoted = shares < shares.max(axis=1, keepdims=True)
        return np.where(outvoted, -np.inf, logs).argmax(axis=1)

    return over_ranges(best, tuples.shape[1], answerer.tuples_at_once).astype(np.int32)


def notes_of(faults: Mapping[str, Any]) -> Any:
    """Each row's faults, in words."""
    codes, notes = np.zeros(len(next(iter(faults.values()))), np.intp), [""]
    for words, faulty in faults.items():
        before, places = np.unique(codes[faulty], return_inverse=True)
        codes[faulty] = len(notes) + places
        notes += [f"{notes[code]}; {words}" if code else words for code in before]
    return frames.texts(notes, codes)


def arranged(table: Table, given: pd.DataFrame, added: Mapping[str, Any]) -> pd.DataFrame:
    """The keys, the answers, then the other given columns, renamed if an answer has their name."""
    keys = {key.casefold(): at for at, key in enumerate(table.keys)}
    ranks = [keys.get(str(name).strip().casefold(), len(keys)) for name in given.columns]
    order = np.argsort(ranks, kind="stable")
    frame = frames.beside(given.iloc[:, [at for at in order if ranks[at] < len(keys)]], added)
    others = given.iloc[:, [at for at in order if ranks[at] == len(keys)]]
    taken = [*frame.columns, *others.columns]
    names = {name: free_name(f"given_{name}", taken) for name in others if name in frame}
    return pd.concat([frame, others.rename(columns=names)], axis=1) if others.shape[1] else frame
