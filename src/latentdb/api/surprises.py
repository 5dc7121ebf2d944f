"""Likely errors: listed cells that a fit which did not see them finds improbable."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers import frames
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.scoring import Columns, columns_at, over_ranges
from latentdb.likelihoods import sigmoid
from latentdb.selection.refits import refits
from latentdb.tables import Cells, Database, Floats, Table


def surprises(model: Ensemble, name: str | None, top: int, named: Database) -> pd.DataFrame:
    answerers = [model.answerer(table.name) for table in model.database.tables_of(name)]
    top = frames.check_top(top)
    found = [part for answerer in answerers for part in _folds(model, answerer.table, top)]
    if not found:
        raise Error("There are too few cells to hide any from a fit, so none can surprise it.")
    keys = pd.concat([keys for _, keys, _ in found], ignore_index=True)
    columns = pd.concat([columns for _, _, columns in found], ignore_index=True)
    order = np.lexsort((-columns.pop("misfit"), columns["tail_probability"]))
    columns = columns[sorted(columns, key=("tail_probability", "support").__contains__)]
    frame = frames.beside(keys, dict(columns.items()))
    if len(answerers) > 1:
        names = [table.name for table, own, _ in found for _ in range(len(own))]
        frame.insert(0, frames.free_name("table", frame), names)
    return frame.iloc[order[:top]].reset_index(drop=True)


def _folds(
    model: Ensemble, table: Table, top: int
) -> Iterator[tuple[Table, pd.DataFrame, pd.DataFrame]]:
    """For each refit, the keys and the other columns of its most surprising cells."""
    for rows, answerer in refits(model, table):
        rows = rows if table.weights is None else rows[table.weights[rows] > 0]
        cells, values = table.cells.take(rows, axis=1), table.values[rows].astype(np.float64)
        columns = columns_at(table.columns, rows)
        z = answerer.scores(cells, columns)
        unseen = answerer.unseen(cells, columns)
        misfits = _misfits(answerer, unseen, values, columns)
        tails = _tails(answerer, cells, columns, z, values)
        if tails is None:
            tails = 1 - np.searchsorted(np.sort(misfits), misfits) / max(len(rows), 1)
        best = np.lexsort((-misfits, tails))[:top]
        cells = cells.take(best, axis=1)
        shown: dict[str, Any] = {"observed": values[best], "misfit": misfits[best]}
        shown |= frames.answer_columns(answerer, unseen[best], z[best], cells)
        shown["tail_probability"] = tails[best]
        shown["support"] = frames.support(table, cells, model.label_counts)
        yield table, frames.labelled(table, cells), pd.DataFrame(shown)


def _tails(
    answerer: Answerer, cells: Cells, columns: Columns, z: Floats, x: Floats
) -> Floats | None:
    """The chance of a value as extreme as x in each cell, if the likelihood gives one."""
    if answerer.table.kind == "classes":

        def no_likelier(part: slice) -> Floats:
            logs = answerer.class_logs(cells[:, part], columns_at(columns, part))
            own = np.take_along_axis(logs, cells[-1, part, None], axis=1)
            return np.sum(np.exp(logs), axis=1, where=logs <= own).clip(max=1)

        return over_ranges(no_likelier, len(x), answerer.tuples_at_once)
    if answerer.column == "probability":
        log_odds = answerer.log_odds(z)
        return x * sigmoid(log_odds) + (1 - x) * sigmoid(-log_odds)
    if (distribution := answerer.distribution(z, cells)) is None:
        return None
    # Just below x, so that a count's upper tail includes the count itself.
    tail = np.minimum(distribution.cdf(x), distribution.sf(x - np.abs(x) * 1e-12 - 1e-300))
    return tail if answerer.column == "score" else np.minimum(2 * tail, 1)


def _misfits(answerer: Answerer, unseen: Floats, x: Floats, columns: Columns) -> Floats:
    """How far each value is from its answer. It orders equal tails, or gives absent ones."""
    if answerer.column == "score":
        return np.where(x > 0, -unseen, unseen)
    named = {name.lower(): column for name, column in (columns or {}).items()}
    trials = np.prod([named[name.lower()] for name in answerer.likelihood.columns], axis=0)
    return np.abs(x - trials * unseen) / np.sqrt(np.maximum(trials, 1))
