"""`surprises`: the listed values that are likeliest to be errors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers import frames
from latentdb.answers.listed import Part, listed_values, together
from latentdb.api.forecasting import forecast_tables
from latentdb.cleaning import Checked, check, check_cells
from latentdb.cleaning.forecasts import check_forecasts
from latentdb.columns import Classes, predictable
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.forecasting import Forecaster
from latentdb.kernels import threads
from latentdb.spelling import free_name
from latentdb.tables import Database, Table

ANSWERS = ("observed", "likely", "error_probability", "tail_probability")
LAST = ("tail_probability", "support", "likely", "error_probability")


def surprises(model: Ensemble, name: str | None, top: int, named: Database) -> pd.DataFrame:
    database, top = model.database, frames.check_top(top)
    tables, columns = database.tables_of(name), predictable(database)
    timed = "time" in database.options
    tables = forecast_tables(model, name) if timed else tables
    with threads.limit():
        checked = list((_checked_in_time if timed else _checked)(model, tables))
    if not checked:
        return _by_tail(
            [(table, _cells(model, table, top, "tail")) for table in tables], top, named
        )
    if len(tables) == 1:
        return _by_tail([(tables[0], _one_column(model, checked[0], top))], top, named)
    # Links have no values. They are judged when their table alone is asked for.
    others = [table for table in tables if table.name not in columns and database.owner(table)[1]]
    parts = [_values(own, top, named) for own in checked]
    parts += [_cell_values(table, _cells(model, table, top, "error"), named) for table in others]
    frame = together(parts, ANSWERS)
    errors, tails = frame.iloc[:, -2], frame.iloc[:, -1]
    return frame.iloc[np.lexsort((tails, -errors))[:top]].reset_index(drop=True)


def _checked(model: Ensemble, tables: Sequence[Table]) -> Iterator[Checked]:
    """A value is judged beside the others of its row, whether or not those were asked about."""
    columns = predictable(model.database)
    for records in dict.fromkeys(columns[t.name][0] for t in tables if t.name in columns):
        own = [column for owner, column in columns.values() if owner is records]
        yield from (
            one for one in check(model.view, records.name, own) if one.target.cells in tables
        )


def _checked_in_time(model: Ensemble, tables: Sequence[Table]) -> Iterator[Checked]:
    for table in tables:
        if isinstance(forecaster := model.predictors[table.name], Forecaster):
            yield check_forecasts(model.view, forecaster)


def _values(own: Checked, top: int, named: Database) -> Part:
    tails, target = own.tails(), own.target
    at = np.lexsort((tails, -own.verdicts.odds))[:top]
    values = (pd.Series(v, dtype=object) for v in (own.observed(at), own.shown(own.likely(at))))
    answers = zip(ANSWERS, (*values, own.verdicts.probability[at], tails[at]), strict=True)
    return listed_values(
        named, target.records, target.column, own.rows[at], pd.DataFrame(dict(answers))
    )


def _one_column(model: Ensemble, own: Checked, top: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The keys and the other columns, as for any table of cells."""
    tails, target, table = own.tails(), own.target, own.target.cells
    cells = model.database.cells_of(target.records, target.column)[:, own.rows]
    at = np.lexsort((-own.verdicts.odds, tails))
    at = at[(cells[: len(target.records.keys), at] >= 0).all(axis=0)][:top]
    fit, cells, likely = own.fit.take(at), cells[:, at], own.likely(at)
    keys, found = frames.labelled(table, cells), dict[str, Any]()
    if isinstance(fit, Classes):
        labels = own.column.codes[at]
        classes = table.kind == "classes"
        found["observed"] = np.ones(len(at)) if classes else labels.astype(float)
        found["probability"] = fit.chance(labels if classes else np.ones_like(labels))
        found["likely"] = own.shown(likely) if classes else 1 - found["observed"]
    elif table.kind == "classes":  # binned
        found = {"observed": own.observed(at), "likely": own.shown(likely)}
    else:
        observed = pd.Series(own.observed(at), dtype=object).infer_objects()
        found["observed"] = observed if observed.dtype == object else observed.astype(float)
        found["expected"], (found["lower"], found["upper"]) = fit.expected, fit.interval()
        found["likely"] = likely.to_pylist()
    found |= {"tail_probability": tails[at], "misfit": own.verdicts.odds[at]}
    found["support"] = frames.support(table, cells, model.label_counts)
    return keys, pd.DataFrame(found).assign(error_probability=own.verdicts.probability[at])


def _cells(model: Ensemble, table: Table, top: int, by: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    found = check_cells(model, table)
    if len(found):
        orders = [-found["misfit"], found["tail_probability"], -found["error_probability"]]
        found = found.iloc[np.lexsort(orders[:2] if by == "tail" else orders)[:top]]
    cells = table.cells[:, found.index.to_numpy(int)]
    found = found.reset_index(drop=True)
    if table.kind == "classes" and len(found):
        labels = np.array([*table.domains[-1].labels, None], object)
        found["likely"] = labels[found["likely"]]
    support = frames.support(table, cells, model.label_counts)
    return frames.labelled(table, cells), found.assign(support=support)


def _cell_values(table: Table, cells: tuple[pd.DataFrame, pd.DataFrame], named: Database) -> Part:
    (keys, found), (owner, column) = cells, named.owner(table)
    if table.kind == "classes":
        found = found.assign(observed=keys.pop(table.keys[-1]))
    found = found.reindex(columns=ANSWERS).astype({"observed": object, "likely": object})
    keys = frames.with_names(keys, table.domain_of, named.names)
    return Part(owner, column or "", keys, None, found)


def _by_tail(
    parts: Sequence[tuple[Table, tuple[pd.DataFrame, pd.DataFrame]]], top: int, named: Database
) -> pd.DataFrame:
    found = [(table, keys, own) for table, (keys, own) in parts if len(keys)]
    if not found:
        raise Error("There are too few cells to hide any from a fit, so none can surprise it.")
    keys = [frames.with_names(own, table.domain_of, named.names) for table, own, _ in found]
    columns = pd.concat([columns for _, _, columns in found], ignore_index=True)
    order = np.lexsort((-columns.pop("misfit"), columns["tail_probability"]))
    columns = columns[[*(name for name in columns if name not in LAST), *LAST]]
    frame = frames.beside(pd.concat(keys, ignore_index=True), dict(columns.items()))
    if len(parts) > 1:
        names = [table.name for table, own, _ in found for _ in range(len(own))]
        frame.insert(0, free_name("table", frame), names)
    return frame.iloc[order[:top]].reset_index(drop=True)
