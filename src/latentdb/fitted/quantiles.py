"""Quantiles of the cells' values, which SciPy finds slowly for counts."""

from typing import Any

import numpy as np

from latentdb.fitted.answerer import Answerer
from latentdb.likelihoods.distributions import ZeroAltered
from latentdb.likelihoods.predictive import Predictive
from latentdb.tables import Cells, Floats

INTERVAL = 0.05, 0.95
DROPPED_BITS = 43
"""Of a float64's 52, so that neighbours on the grid differ by at most one part in 512."""


def is_discrete(distribution: Any) -> bool:
    if isinstance(distribution, Predictive):
        return distribution.discrete
    return hasattr(distribution, "pmf") or isinstance(distribution, ZeroAltered)


def interval(answerer: Answerer, z: Floats, cells: Cells) -> list[Floats] | None:
    """The ends of the 90% predictive interval, or None if the likelihood implies none."""
    if (distribution := answerer.distribution(z, cells)) is None:
        return None
    if isinstance(distribution, Predictive):
        return distribution.ends(*INTERVAL)
    if is_discrete(distribution):
        return [_stepped(answerer, z, level) for level in INTERVAL]
    return [distribution.ppf(level) for level in INTERVAL]


def _stepped(answerer: Answerer, z: Floats, level: float) -> Floats:
    """A count's quantile rises with z in steps: where two points agree, so do all between."""
    from pandas import factorize

    def quantiles(scores: Floats) -> Floats:
        return np.asarray(answerer.own_distribution(scores).ppf(level), np.float64)

    places, codes = factorize(np.ascontiguousarray(z).view(np.int64) >> DROPPED_BITS)
    near, far = (quantiles((c << DROPPED_BITS).view(np.float64)) for c in (codes, codes + 1))
    result, unsettled = near[places], (near != far)[places]
    result[unsettled] = quantiles(z[unsettled])
    return result


def draw(distribution: Any, count: int, rng: np.random.Generator) -> Floats:
    """One value for each of `count` cells."""
    if hasattr(distribution, "rvs"):
        return np.asarray(distribution.rvs(size=count, random_state=rng), np.float64)
    return np.asarray(distribution.ppf(rng.random(count)), np.float64)
