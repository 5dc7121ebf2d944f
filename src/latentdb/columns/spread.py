"""How large a number's error is likely to be, as held-out rows show it."""

from typing import Any

import numpy as np

from latentdb.columns.distributions import INTERVAL
from latentdb.solvers import Budget
from latentdb.tables import Floats
from latentdb.trees import Forest, Growth, grow

KNOTS = 400
FEWEST_FOR_SPREAD = 60
CLEARLY = 1.5
"""In standard errors."""


def widening_of(sizes: Floats, absent: Any, typical: Any) -> Floats:
    """For each input, the factor that makes intervals hold in the rows that lack it, if they
    clearly do not. Trees cannot learn from a few rows that an error is many times the usual."""
    found, missed = np.ones(absent.shape[1]), 2 * INTERVAL[0]
    sizes = sizes / max(np.quantile(sizes[typical], 1 - missed), 1e-6)
    while absent.any():
        counts, misses = absent.sum(axis=0), absent[sizes > 1].sum(axis=0)
        excess = (misses - missed * counts) / np.sqrt(missed * (1 - missed) * counts + 1)
        if excess[at := excess.argmax()] < CLEARLY:
            break
        found[at] = np.quantile(sizes[absent[:, at]], 1 - missed, method="higher")
        absent = absent & ~absent[:, [at]]
    return found


def learn_spread(
    x: Floats, errors: Floats, odd: Any, budget: Budget
) -> tuple[tuple[Forest, ...], Floats]:
    """Trees for the size of an error. Each half of the rows is scaled by the other half's."""
    sizes, scale = np.abs(errors), np.ones(len(errors))
    if min(odd.sum(), (~odd).sum()) < FEWEST_FOR_SPREAD or sizes.mean() < 1e-6:
        return (), scale
    # Capped, so that a few wild errors do not widen their neighbours' intervals.
    sizes = np.minimum(sizes, max(np.quantile(sizes, 0.99), sizes.mean()))
    unit, forests = sizes.mean(), []
    growth = Growth(
        60, 0.2, int(np.clip(len(x) ** 0.5 / 8, 4, 10)), int(np.clip(len(x) / 60, 8, 25)), 0.5, 4
    )
    sizes = sizes / unit + 0.02
    for half in (odd, ~odd):
        given = (x[half], sizes[half]), (x[~half], sizes[~half])
        forest, losses = grow(*given, "gamma", growth, stop=budget.spent)
        forests.append(forest.after(int(losses.argmin())))
        scale[~half] = np.exp(forests[-1](x[~half])[:, 0])
    power = _evening_power(np.abs(errors) / unit, scale)
    return tuple(forest.mapped(power, np.log(unit)) for forest in forests), unit * scale**power


def _evening_power(sizes: Floats, scale: Floats) -> float:
    """The power of the scales that makes an interval as safe where they are large as where small.

    Trees that stop early, and the cap on their targets, draw the scales towards the middle.
    """
    logs = np.log(scale)
    low, _, high = np.array_split(logs.argsort(), 3)
    ends = [np.quantile(sizes[part] / scale[part], 0.9) + 1e-3 for part in (low, high)]
    span = logs[high].mean() - logs[low].mean()
    # Few rows, or scales that hardly differ, show little.
    slope = span * np.log(ends[1] / ends[0]) / (span**2 + 300 / len(low))
    return float(np.clip(1 + slope, 0.7, 1.3))


def knots_of(errors: Floats) -> Floats:
    """See `Numbers.errors`. The k-th of n errors has k/(n + 1) of new ones below it."""
    ordered = np.sort(errors if len(errors) > 1 else np.array([-1.0, 1.0]))
    # The knots crowd at the ends, where a tail's chance is read.
    places = np.unique(
        np.round((1 - np.cos(np.linspace(0, np.pi, KNOTS))) / 2 * (len(ordered) - 1))
    )
    levels = (places + 1) / (len(ordered) + 1)
    return np.stack([ordered[places.astype(int)] + 1e-9 * (levels - 0.5), levels])
