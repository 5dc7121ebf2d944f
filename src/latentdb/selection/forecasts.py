"""The path under `time`: forecasters for the tables that have one, and predictors for the rest."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.columns import Predictor, Target
from latentdb.errors import Error
from latentdb.features.view import View
from latentdb.fitted import Ensemble
from latentdb.forecasting import Forecaster, Unserved, is_timed, time_columns, with_time
from latentdb.forecasting.cases import can_learn, too_little
from latentdb.forecasting.event_fitting import fit_events
from latentdb.forecasting.events import Events
from latentdb.forecasting.fitting import fit_outlook
from latentdb.forecasting.forecaster import described, first_question, identity
from latentdb.forecasting.ledger import ledger_of, time_key
from latentdb.forecasting.timeline import is_dated, times_of
from latentdb.forecasting.wording import duration, moment
from latentdb.kernels import threads
from latentdb.readers import read
from latentdb.readers.sheet import ROW_NUMBER, find
from latentdb.selection.columns import Division
from latentdb.selection.request import Request
from latentdb.solvers import Budget
from latentdb.spelling import plain
from latentdb.tables import Database

log = logging.getLogger("latentdb")

MODELLING = ("model", "likelihood", "rank", "penalty", "solver", "nonnegative", "prior")
LATER_SECONDS = 30.0
"""The most work for an outlook that is learnt only when it is asked for."""


def read_timed(data: Any, reading: Mapping[str, Any], request: Request) -> Database:
    """A table is read as rows that each describe one thing if it is in doubt whether they name
    cells, or if the target would be one of the keys."""
    for name in MODELLING:
        if getattr(request, name):
            raise Error(f"time chooses its own models. Leave out {name}.")
    settled = isinstance(data, Database) or any(reading.get(n) for n in ("keys", "value", "schema"))

    def as_rows(error: Error) -> Database:
        try:
            found = read(data, **reading, keys=ROW_NUMBER)
        except Error:
            raise error from None
        if len(found.records) > 1:
            raise error
        return found

    try:
        database = read(data, **reading)
    except Error as error:
        if settled:
            raise
        database = as_rows(error)
    first, *others = database.records
    keys = [name for name in request.target if find(name.rpartition(".")[2], first.keys)]
    if keys and not (settled or others):
        database = as_rows(Error(f"target names {keys[0]}, which is a key. Give --value instead."))
    # A forecast reads rows, so those of a tensor are kept too.
    stored = (
        one for one in database.records if one in database.stored or _has_values(database, one)
    )
    return with_time(replace(database, stored=tuple(stored)), request.time)


def _has_values(database: Database, records: Any) -> bool:
    tables = map(database.table, records.tables.values())
    return all(table.kind == "classes" or table.unlisted == "unknown" for table in tables)


def _tells_time(target: Target) -> bool:
    """Whether it is the time, or a foreign key that the time comes through."""
    view, own = target.view, time_columns(target.view.database).get(target.table)
    keys = (key for key in target.records.references if is_timed(view, key.table))
    return target.column == own if own else any(target.column in key.columns for key in keys)


def forecast(database: Database, request: Request, seconds: float, budget: Budget) -> Ensemble:
    began, division = budget.clock(), Division.of(database, request)
    budget = replace(budget, deadline=min(budget.deadline, began + seconds))
    timed = {
        name: target
        for name, target in division.columns.items()
        if is_timed(target.view, target.table) and not _tells_time(target)
    }
    view = View(database)
    keyed = [
        t
        for t in database.tables
        if t.name in division.wanted and time_key(database, t) is not None
    ]
    wanted = (
        _wanted(division, timed, request) if not keyed or timed.keys() & {*division.wanted} else []
    )
    each = len(keyed) / (len(keyed) + len(wanted)) / max(len(keyed), 1)
    tested = {
        table.name: fit_events(
            ledger_of(view, table),
            table.name,
            each * seconds,
            budget.share(each),
            request.settings.seed,
        )
        for table in keyed
    }
    events = {name: own.events for name, own in tested.items()}
    seconds *= 1 - each * len(keyed)
    rest = {name: target for name, target in division.columns.items() if name not in timed}
    # A column without a time needs a predictor only to fill its blanks.
    filled = [
        n for n in division.wanted if n in rest and (request.target or not rest[n].known.all())
    ]
    share = 0.3 * bool(filled)
    fits = _fitted(wanted, (1 - share) * seconds, budget.share(1 - share), request.settings.seed)
    others = Division(database, rest, filled, database.only([]))
    predictors: dict[str, Predictor] = {
        table.name: Unserved(table=database.owner(table)[0], column="") for table in database.tables
    }
    predictors |= events
    for name, target in timed.items():
        later = Forecaster(
            table=target.table,
            column=target.column,
            seconds=min(seconds, LATER_SECONDS),
            seed=request.settings.seed,
        )
        predictors[name] = replace(later, outlook=fits[name].outlook) if name in fits else later
    model = others.joined(None, {}, request, share * seconds, budget, predictors)
    checked = {name: own for name, own in (fits | tested).items() if own.metrics}
    model.summary["hidden"] |= plain({name: own.metrics for name, own in checked.items()})
    model.summary |= {
        "targets": list(division.wanted) if request.target else [],
        "model": "forecasts",
        "forecasts": {
            name: described(timed[name], own.outlook.question) for name, own in fits.items()
        }
        | {name: _ahead(view, own) for name, own in events.items()},
        "tracks": plain({name: own.track for name, own in checked.items() if own.track}),
        "time": _spans(view),
        "seconds": budget.clock() - began,
        "cut_short": budget.cut_short,
    }
    return model


def _wanted(division: Division, timed: Mapping[str, Target], request: Request) -> list[Target]:
    """By default, all but the columns that say which row it is. Those with blanks come first."""
    database = division.database
    for name in division.wanted if request.target else ():
        if name in timed and not can_learn(timed[name]):
            raise too_little(timed[name])
    found = [timed[name] for name in division.wanted if name in timed]
    if not found:
        titles = ", ".join(database.title(database.table(name)) for name in timed)
        hint = f"Choose target among {titles}." if titles else "Fit without it."
        raise Error(
            f"time forecasts the columns of rows that have a time, and there are none here. {hint}"
        )
    able = [target for target in found if can_learn(target)]
    if not able:
        raise too_little(found[0])
    told = [t for t in able if request.target or not t.known.all() or t.column not in identity(t)]
    return sorted(told or able, key=lambda one: not _has_blanks_ahead(one))


def _has_blanks_ahead(target: Target) -> bool:
    times = times_of(target.view, target.table)
    return bool((times > np.nanmax(times[target.known])).any())


def _fitted(targets: list[Target], seconds: float, budget: Budget, seed: int) -> dict[str, Any]:
    """A column that gets no time is learnt when it is first asked about."""
    if not targets:
        return {}
    each, workers = (
        seconds * min(2, len(targets)) / len(targets) / 2,
        min(threads.count(), len(targets)),
    )
    found = {}

    def work(start: int) -> None:
        own = targets[start::workers]
        for at, target in enumerate(own):
            if at and budget.spent():
                return
            stage = budget.share(min(1, 4 / (len(own) - at)), f"Forecasting {target.column}")
            found[target.cells.name] = fit_outlook(
                target, first_question(target), each, stage, seed
            )

    threads.each(work, range(workers))
    return {name: found[name] for target in targets if (name := target.cells.name) in found}


def _ahead(view: View, events: Events) -> str:
    ledger = ledger_of(view, view.database.table(events.table))
    return f"{events.table} up to {duration(events.reach, ledger.dated)} ahead"


def _spans(view: View) -> dict[str, list[str]]:
    """Each time column's first and last."""
    found = {}
    for table, column in time_columns(view.database).items():
        times, dated = times_of(view, table), is_dated(view, table)
        found[f"{table}.{column}"] = [
            moment(float(end(times)), dated) for end in (np.nanmin, np.nanmax)
        ]
    return found
