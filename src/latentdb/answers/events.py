"""`predict` and `suggest` for a table of facts or counts with a time key."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers import frames
from latentdb.answers.leaders import places
from latentdb.answers.predict import UNSEEN, arranged, notes_of
from latentdb.answers.suggest import key_named, label_limits
from latentdb.columns.distributions import INTERVAL
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.forecasting import Events, ledger_of
from latentdb.forecasting.ledger import Asked, Ledger
from latentdb.forecasting.shortlists import ALL, shortlist
from latentdb.forecasting.timeline import asked_times, time_after
from latentdb.forecasting.wording import duration, moment
from latentdb.readers import read_cells
from latentdb.readers.sheet import find
from latentdb.tables import Floats, Table
from latentdb.tables.database import Names

log = logging.getLogger("latentdb")

MOST_SEARCHES = 200


def _answers(events: Events, ledger: Ledger, asked: Asked, means: Floats) -> dict[str, Floats]:
    gaps = np.nan_to_num(events.gaps(ledger, asked))
    if gaps.max(initial=0) > 1.5 * events.reach:
        log.warning(
            "Some times lie %s after the last known one, and forecasts were learnt only %s ahead. "
            "Trust them less.",
            *(duration(length, ledger.dated) for length in (gaps.max(), events.reach)),
        )
    if ledger.table.kind == "facts":
        return {"probability": means}
    lower, upper = (events.counts(means, gaps).ppf(level) for level in INTERVAL)
    return {"expected": means, "lower": lower, "upper": upper}


def predict_events(model: Ensemble, table: Table, source: Any, names: Names) -> pd.DataFrame:
    """A time that has passed is answered as it would have been then, beside what is `known`."""
    events: Any = model.predictors[table.name]
    ledger = ledger_of(model.view, table)
    column = table.keys[ledger.key]
    if source is None and table.blanks.size:
        source = frames.labelled(table, table.blanks)
    if source is None:
        raise Error(f"Give the cells to forecast, each with its {column}, or use suggest.")
    given, cells, _ = read_cells(source, table, model.database.options)
    title = find(column, map(str, given)) or column
    times = asked_times(given[title], table.domains[ledger.key], column, ledger.dated)
    faults = {f"unseen {table.keys[key]}": cells[key] == UNSEEN for key in ledger.keys}
    faults[f"nothing is known before its {column}"] = ~(times > ledger.times[0])
    usable = ~np.any(list(faults.values()), axis=0)
    asked = Asked(cells[ledger.keys], times, times).take(usable)
    found = _answers(events, ledger, asked, events.expected(ledger, asked))
    found["known"] = ledger.values_of(asked)
    added: dict[str, Any] = {name: np.full(len(given), np.nan) for name in found}
    for name, values in found.items():
        added[name][usable] = values
    added["note"] = notes_of(faults)
    return frames.with_names(arranged(table, given, added), table.domain_of, names)


def suggest_events(
    model: Ensemble, table: Table, names: Names, where: Any, top: int, per: str | None
) -> pd.DataFrame:
    """The likeliest cells at the times that `where` names, by default at the next step."""
    events: Any = model.predictors[table.name]
    ledger, top = ledger_of(model.view, table), frames.check_top(top)
    column, key = table.keys[ledger.key], None if per is None else key_named(table, per)
    where, wanted = dict(where) if isinstance(where, Mapping) else where or {}, None
    if isinstance(where, dict) and (title := find(column, map(str, where))):
        wanted = where.pop(title)
    limits = label_limits(table, where)
    if wanted is None:
        wanted = moment(time_after(ledger.moments[-1], events.step, ledger.dated), ledger.dated)
    wanted = [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else list(wanted)
    times = np.unique(
        asked_times(pd.Series(wanted), table.domains[ledger.key], column, ledger.dated)
    )
    if not (times > ledger.times[0]).all():
        raise Error(
            f"Nothing is known before {moment(ledger.times[0], ledger.dated)}. "
            f"Ask about a later {column}."
        )
    allowed = [limits.get(own, np.arange(table.shape[own])) for own in ledger.keys]
    boxes = [allowed]
    if key not in (None, ledger.key) and np.prod([*map(len, allowed)], dtype=float) > ALL:
        at = ledger.keys.index(key)
        boxes = [[*allowed[:at], own, *allowed[at + 1 :]] for own in allowed[at][:, None]]
    if len(boxes) * len(times) > MOST_SEARCHES:
        raise Error(
            f"That takes more than {MOST_SEARCHES} searches. Name fewer labels with --where."
        )
    found = []
    for time in times.tolist():
        for box in boxes:
            own = Asked.at(shortlist(ledger, box, time, events.lives[2]), time, time)
            means = events.expected(ledger, own)
            kept = _top(own, means, ledger, key, top)
            found.append((own.cells[:, kept], own.times[kept], means[kept]))
    cells, times, means = map(np.hstack, zip(*found, strict=True))
    kept = _top(asked := Asked(cells, times, times), means, ledger, key, top)
    asked, columns = asked.take(kept), dict[str, Any]()
    for at, (name, domain) in enumerate(table.domain_of.items()):
        if at == ledger.key:
            columns[name] = [moment(time, ledger.dated) for time in asked.times]
        else:
            columns[name] = frames.texts(domain.labels, asked.cells[ledger.keys.index(at)])
    frame = frames.beside(pd.DataFrame(columns), _answers(events, ledger, asked, means[kept]))
    return frames.with_names(frame, table.domain_of, names)


def _top(asked: Asked, means: Floats, ledger: Ledger, key: int | None, top: int) -> Any:
    groups: Any = np.zeros(len(means), int)
    if key is not None:
        by = asked.times if key == ledger.key else asked.cells[ledger.keys.index(key)]
        groups = np.unique(by, return_inverse=True)[1]
    order = np.lexsort((-means, groups))
    return order[places(groups[order]) < top]
