"""Under `time`: each listed value, judged by its forecast from the rows before it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from latentdb.cleaning.channel import judge
from latentdb.cleaning.rows import SUSPECT, Checked, with_fit, with_likely
from latentdb.columns import Target
from latentdb.columns.distributions import INTERVAL
from latentdb.features.view import View
from latentdb.forecasting import Events, Forecaster
from latentdb.forecasting.cases import known_times
from latentdb.forecasting.ledger import Asked, Ledger
from latentdb.tables import Floats

YOUNG = 0.05
"""The first share of the times, whose rows have too little before them to be judged."""


def _start(times: Floats) -> float:
    return float(np.nanquantile(np.unique(times), YOUNG, method="lower"))


def check_forecasts(view: View, forecaster: Forecaster) -> Checked:
    """A wrong value spoils the forecasts after it, so they are made again with it mended."""
    target = Target(view, forecaster.table, forecaster.column)
    rows = np.flatnonzero((times := known_times(target)) > _start(times))

    def judged(view: View) -> Checked:
        fit = forecaster.distribution(view, rows, withheld=forecaster.lacking(target))
        own = with_fit(target, rows, fit, forecaster)
        return replace(own, verdicts=judge(own.column, own.fit))

    first = judged(view)
    suspects = np.flatnonzero(first.verdicts.odds > SUSPECT)
    return judged(with_likely(view, target.table, [(first, suspects)])) if len(suspects) else first


def event_opinions(events: Events, ledger: Ledger) -> pd.DataFrame:
    """As a refit's opinion of the table's observations, under their numbers."""
    table = ledger.table
    times = ledger.label_times[table.cells[ledger.key]]
    rows = np.flatnonzero(times > max(_start(times), events.ready(ledger)))
    asked, x = Asked(table.cells[ledger.keys], times, times).take(rows), table.values[rows]
    means = events.expected(ledger, asked)
    if table.kind == "facts":
        found = {"probability": means, "tail_probability": np.where(x > 0, means, 1 - means)}
    else:
        counts = events.counts(means, events.gaps(ledger, asked))
        found = {
            "expected": means,
            "lower": counts.ppf(INTERVAL[0]),
            "upper": counts.ppf(INTERVAL[1]),
        }
        found["tail_probability"] = (2 * np.minimum(counts.cdf(x), counts.sf(x - 1))).clip(max=1)
    columns = {"observed": x.astype(float), **found, "misfit": np.abs(x - means), "_mean": means}
    return pd.DataFrame(columns, rows)
