"""What a forecast learns from: known rows, each seen from some time before it."""

import numpy as np

from latentdb.columns import Target
from latentdb.errors import Error
from latentdb.forecasting.streams import Cases
from latentdb.forecasting.timeline import times_of
from latentdb.tables import Floats

FEWEST_ROWS, FEWEST_TIMES = 20, 4
CASES_A_SECOND = 4000
"""About how many cases one core takes through all the learners."""
FEWEST_CASES, MOST_CASES, COPIES = 3000, 300_000, 3
ENOUGH_HELD_OUT = 3000


def known_times(target: Target) -> Floats:
    return np.where(target.known, times_of(target.view, target.table), np.nan)


def can_learn(target: Target) -> bool:
    times = known_times(target)
    times = times[~np.isnan(times)]
    return len(times) >= FEWEST_ROWS and len(np.unique(times)) >= FEWEST_TIMES


def too_little(target: Target) -> Error:
    return Error(
        f"{target.table}.{target.column} cannot be forecast: that needs {FEWEST_ROWS} known "
        f"values, at {FEWEST_TIMES} or more different times."
    )


def cases_for(rows: int, seconds: float) -> int:
    return int(np.clip(min(COPIES * rows, seconds * CASES_A_SECOND), FEWEST_CASES, MOST_CASES))


def lags_for(ages: Floats, horizon: float, step: float, rng: np.random.Generator) -> Floats:
    """How long before each case its knowledge ends. `ages` say how much history the cases have.

    A quarter are the next step. The others spread to the horizon, evenly or by their logarithm.
    """
    most = np.minimum(horizon - step / 2, 0.75 * ages).clip(0)
    kind, share = rng.random((2, len(ages)))
    near = step * np.expm1(share * np.log1p(most / step))
    return np.select([kind < 0.25, kind < 0.45], [0, near], share * most)


def drawn(
    times: Floats, count: int, horizon: float, step: float, lead: float, rng: np.random.Generator
) -> Cases:
    """Recent rows come more often, each time with another gap.

    The other tables go on for `lead` after the column's last value, and so they do in most cases.
    """
    start, end = np.nanmin(times), np.nanmax(times)
    rows = np.flatnonzero(times > start)
    rows = rows[np.argsort(times[rows], kind="stable")]
    life = max(float(end - np.quantile(times[rows], 0.6)), 20 * step)
    shares = np.exp2((times[rows] - end) / life).cumsum()
    rows = rows[shares.searchsorted((np.arange(count) + 0.5) / count * shares[-1])]
    own = times[rows]
    lags = lags_for(own - start, horizon, step, rng)
    others = np.where(rng.random(count) < 0.75, (lags - lead).clip(0), lags * rng.random(count))
    return Cases(rows, own, own - lags, own - others)


def starts_of(times: Floats, rows: int) -> list[float]:
    """Where the held-out periods begin. Where rows are few, there are more of them."""
    moments = np.unique(times)
    levels = [0.7] if rows > 2 * ENOUGH_HELD_OUT else [0.4, 0.6, 0.8]
    return np.unique(np.quantile(times, levels, method="lower").clip(moments[1])).tolist()
