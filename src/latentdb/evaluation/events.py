"""A test of forecast facts or counts. Cells that the test file does not list did not happen."""

from typing import Any

import numpy as np

from latentdb.columns.distributions import INTERVAL
from latentdb.errors import Error
from latentdb.evaluation.scoring import rank_metrics
from latentdb.fitted import Ensemble
from latentdb.forecasting import Events, ledger_of
from latentdb.forecasting.ledger import Asked, Ledger
from latentdb.forecasting.shortlists import rivals, shortlist
from latentdb.readers import combine, read_more
from latentdb.tables import Floats, Table

STEPS, TOP = 5, 100
EXACT, DRAWS = 1_000_000, 200_000
"""Up to this many cells are all scored. Of more, the sum of the means is estimated from draws."""


def events_tested(model: Ensemble, source: Any, table: Table, rolling: bool) -> dict[str, Any]:
    events: Any = model.predictors[table.name]
    fitted, more = ledger_of(model.view, table), read_more(source, model.database)
    if table.name not in (own.name for own in more.tables):
        raise Error(f"The test file has no rows of {table.name}.")
    tested = more.table(table.name)
    ledger = Ledger(combine(model.database, more).table(table.name), fitted.key)
    first = ledger.label_times[tested.cells[ledger.key]].min()
    if first < fitted.end:
        raise Error("With time, every test row must be later than all the training rows.")
    times = ledger.moments[ledger.moments >= first]
    cutoffs = times if rolling else np.full(len(times), fitted.end)
    score = _facts if table.kind == "facts" else _counts
    return {"test_cells": len(tested), **score(events, ledger, times, cutoffs)}


def _listed(ledger: Ledger, time: float) -> Any:
    return np.unique(ledger.cells[:, ledger.times == time], axis=1)


def _facts(events: Events, ledger: Ledger, times: Floats, cutoffs: Floats) -> dict[str, float]:
    """Each fact is ranked along each key but the relation, against the cells that are false at its
    time. One that is not on the shortlist is a miss."""
    table, ranks = ledger.table, {"": list[Floats](), "baseline_": list[Floats]()}
    for time, cutoff in zip(times.tolist(), cutoffs.tolist(), strict=True):
        if not (true := _listed(ledger, time)).size:
            continue
        keys = [at for at, key in enumerate(ledger.keys) if key != table.relation] or [0]
        pairs = [rivals(ledger, true, key, cutoff, events.lives[2]) for key in keys]
        cells = [true[:, query] for query, _ in pairs]
        for key, own, (_, labels) in zip(keys, cells, pairs, strict=True):
            own[key] = labels
        every = np.hstack(cells)
        query = np.concatenate([own + n * true.shape[1] for n, (own, _) in enumerate(pairs)])
        wanted = (every == np.tile(true, len(keys))[:, query]).all(axis=0)
        _, rows, places = np.unique(
            ledger.numbered(every, ledger.parts[0].own), return_index=True, return_inverse=True
        )
        asked = Asked.at(every[:, rows], time, cutoff)
        false = ledger.values_of(asked)[places] == 0
        for name, scores in (
            ("", events.expected(ledger, asked)),
            ("baseline_", events.plain(ledger, asked)),
        ):
            own, scores = np.full(len(keys) * true.shape[1], np.inf), scores[places]
            own[query[wanted]] = scores[wanted]
            ahead = false * ((scores > own[query]) + 0.5 * (scores == own[query]))
            ranks[name].append(
                np.where(np.isinf(own), np.inf, 1 + np.bincount(query, ahead, len(own)))
            )
    figures = _top(events, ledger, times, cutoffs)
    for name, own in ranks.items():
        figures |= {name + n: value for n, value in rank_metrics(np.concatenate(own)).items()}
    return figures


def _top(events: Events, ledger: Ledger, times: Floats, cutoffs: Floats) -> dict[str, float]:
    """How many of the likeliest facts of a few whole steps were expected, and how many came."""
    claimed = found = 0.0
    for at in np.unique(np.linspace(0, len(times) - 1, STEPS).astype(int)):
        time, cutoff = float(times[at]), float(cutoffs[at])
        cells = shortlist(ledger, [*map(np.arange, ledger.shape)], cutoff, events.lives[2])
        chances = events.expected(ledger, asked := Asked.at(cells, time, cutoff))
        top = np.argsort(-chances)[:TOP]
        claimed += chances[top].sum()
        found += ledger.values_of(asked.take(top)).sum()
    return {"top_claimed": claimed, "top_found": found}


def _counts(events: Events, ledger: Ledger, times: Floats, cutoffs: Floats) -> dict[str, float]:
    """The mean Poisson deviance over all cells, and the coverage of those that may well occur."""
    size, rng = ledger.size * len(times), np.random.default_rng(0)
    if size <= EXACT:
        at, numbers = np.divmod(np.arange(size), ledger.size)
        cells = np.array(
            np.unravel_index(numbers, ledger.shape) if ledger.shape else (), np.int32
        ).reshape(-1, size)
        some = Asked(cells, times[at], cutoffs[at])
        weights: Floats = np.ones(size)
    else:
        at = np.arange(DRAWS) % len(times)
        some = Asked(events.drawn(ledger, cutoffs[at], rng), times[at], cutoffs[at])
        weights = len(times) / DRAWS / events.described(ledger, some)[2]
    rows = np.flatnonzero(ledger.times >= times[0])
    listed = Asked(
        ledger.cells[:, rows], ledger.times[rows], cutoffs[times.searchsorted(ledger.times[rows])]
    )
    x, own, figures = ledger.values_of(listed), ledger.values[rows], {}
    means = events.expected(ledger, some)
    both = {
        "": (events.expected(ledger, listed), means),
        "baseline_": (events.plain(ledger, listed), events.plain(ledger, some)),
    }
    for name, (at_listed, at_some) in both.items():
        misfit = own @ (np.log(x / at_listed.clip(1e-300)) - 1) + weights @ at_some
        figures[f"{name}deviance"] = 2 * misfit / size
    figures |= {"claimed": weights @ means, "found": own.sum()}
    likely = np.flatnonzero(means > 0.1)
    if len(likely):
        gaps = events.gaps(ledger, some)
        lower, upper = (events.counts(means[likely], gaps[likely]).ppf(level) for level in INTERVAL)
        values = ledger.values_of(some.take(likely))
        figures["interval_coverage"] = np.average(
            (lower <= values) & (values <= upper), weights=weights[likely]
        )
    return figures
