"""Tables of facts, counts and measurements: each listed cell, judged by a refit without it."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from latentdb.answers import frames
from latentdb.answers.values import like_column
from latentdb.cleaning.channel import Column, Verdicts, judge
from latentdb.cleaning.forecasts import event_opinions
from latentdb.cleaning.mixture import rates
from latentdb.columns import Classes, Numbers
from latentdb.fitted import Answerer, Ensemble
from latentdb.fitted.scoring import Columns, columns_at, over_ranges
from latentdb.forecasting import Events, ledger_of
from latentdb.likelihoods import sigmoid
from latentdb.selection.refits import refits
from latentdb.tables import Cells, Floats, Table

QUARTILES = np.array([[-0.5, 0.5], [0.25, 0.75]])
"""Errors whose middle half is 1 wide. That of a normal's 90% interval is 2.44 times as wide."""


def check_cells(model: Ensemble, table: Table) -> pd.DataFrame:
    """A row for each judged observation, under its number. `likely` is a number or a label's."""
    if isinstance(events := model.predictors.get(table.name), Events):
        found = event_opinions(events, ledger_of(model.view, table))
    else:
        parts = [_opinion(table, *refit) for refit in refits(model, table)]
        found = pd.concat([part for part in parts if len(part)] or [pd.DataFrame()])
        if table.kind != "facts":
            found = pd.concat([found, _alone(table, found.index)])
    if not len(found):
        return found
    judged = {"facts": _facts, "classes": _classes}.get(table.kind, _numbers)
    verdicts = judged(table, found)
    found = found.drop(columns=[name for name in found if name.startswith("_")])
    return found.assign(likely=verdicts.likely, error_probability=verdicts.probability)


def _opinion(table: Table, rows: Any, answerer: Answerer) -> pd.DataFrame:
    rows = rows[table.row_weights[rows] > 0]
    if not len(rows):
        return pd.DataFrame()
    cells, values = table.cells.take(rows, axis=1), table.values[rows].astype(np.float64)
    columns = columns_at(table.columns, rows)
    z, unseen = answerer.scores(cells, columns), answerer.unseen(cells, columns)
    named = {name.lower(): column for name, column in (columns or {}).items()}
    trials = np.prod([named[name.lower()] for name in answerer.likelihood.columns], axis=0)
    # How far each value is from its answer orders equal tails, or gives absent ones.
    misfits = np.abs(values - trials * unseen) / np.sqrt(np.maximum(trials, 1))
    misfits = np.where(values > 0, -unseen, unseen) if answerer.column == "score" else misfits
    if (tails := _tails(answerer, cells, columns, z, values)) is None:
        tails = 1 - np.searchsorted(np.sort(misfits), misfits) / len(rows)
    found = {"observed": values, **frames.answer_columns(answerer, unseen, z, cells)}
    found |= {"tail_probability": tails, "misfit": misfits, "_mean": trials * unseen}
    if table.kind == "classes":

        def rival(part: slice) -> Floats:
            logs = answerer.class_logs(cells[:, part], columns_at(columns, part))
            np.put_along_axis(logs, cells[-1, part, None], -np.inf, axis=1)
            return np.column_stack([logs.argmax(axis=1), np.exp(logs.max(axis=1))])

        found["_rival"], found["_chance"] = over_ranges(rival, len(rows), answerer.tuples_at_once).T
    return pd.DataFrame(found, index=rows)


def _alone(table: Table, judged: Any) -> pd.DataFrame:
    """A label's only row cannot be held out, so it is set against the table as a whole."""
    rows = np.setdiff1d(np.flatnonzero(table.row_weights > 0), judged)
    values = table.values[rows].astype(np.float64)
    if table.kind == "classes":
        counts, own = np.bincount(table.cells[-1]), table.cells[-1, rows]
        ordered, rival = np.sort(counts), np.argsort(counts)[-2:]
        rival = np.where(own == rival[-1], rival[0], rival[-1])
        tails = ordered.cumsum()[ordered.searchsorted(counts[own], "right") - 1] / len(table)
        found = {"probability": counts[own] / len(table)}
        found |= {"_rival": rival, "_chance": (rival != own) * counts[rival] / len(table)}
    else:
        ordered, mean = np.sort(table.values), np.full(len(rows), table.values.mean(dtype=float))
        below, above = ordered.searchsorted(values, "right"), ordered.searchsorted(values)
        tails = np.minimum(2 * np.minimum(below, len(table) - above) / len(table), 1)
        # A rank cannot tell a value far past all the others from the largest of them.
        if len(others := table.values[judged].astype(np.float64)) and others.std():
            tails *= np.exp(
                -np.abs(values - values.clip(others.min(), others.max())) / others.std()
            )
        found = {"expected": mean, "_mean": np.full(len(rows), np.median(ordered))}
    return pd.DataFrame(
        {"observed": values, **found, "tail_probability": tails, "misfit": 0.0}, rows
    )


def _facts(table: Table, found: pd.DataFrame) -> Verdicts:
    """A wrong fact is as likely anywhere. Scores that are no probabilities give no odds."""
    true = found["observed"].to_numpy()
    if "probability" not in found:
        return Verdicts(np.full(len(true), np.nan), 1 - true)
    share = true.sum() / (table.size if table.unlisted == "zero" else len(true))
    right, wrong = found["tail_probability"].to_numpy(), np.where(true > 0, share, 1 - share)
    (sound,), (errors,), _ = rates(right[None], wrong[None])
    return Verdicts(errors * wrong / (sound * right).clip(1e-30), 1 - true)


def _classes(table: Table, found: pd.DataFrame) -> Verdicts:
    own, labels = table.cells[-1, found.index], table.domains[-1].labels
    slots = np.column_stack([own, found["_rival"].to_numpy(np.int32)])
    chances = found[["probability", "_chance"]].to_numpy()
    chances = np.column_stack([chances, (1 - chances.sum(axis=1)).clip(0)])
    counts = np.bincount(own, minlength=len(labels)) + 1e-3
    fit = Classes(slots, chances, np.full(len(own), -1), counts / counts.sum())
    return judge(Column(own, labels), fit)


def _numbers(table: Table, found: pd.DataFrame) -> Verdicts:
    values, mean = found["observed"].to_numpy(), found["_mean"].to_numpy()
    numbers, codes = np.unique(values, return_inverse=True)
    widths = (found["upper"] - found["lower"]).to_numpy() / 2.44 if "lower" in found else np.nan
    scale = np.where(np.isfinite(widths), widths, 2 * np.median(np.abs(values - mean)))
    fit = Numbers(mean, np.broadcast_to(scale, len(mean)), QUARTILES, numbers[0], numbers[-1])
    verdicts = judge(Column(codes, numbers=numbers), fit)
    likely = like_column(verdicts.likely, pa.array(table.values))
    return Verdicts(verdicts.odds, likely.to_numpy(zero_copy_only=False))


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
