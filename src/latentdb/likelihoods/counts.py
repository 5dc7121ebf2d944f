"""Likelihoods of counts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from latentdb.likelihoods.base import XI, Likelihood, stats
from latentdb.likelihoods.distributions import Transformed, ZeroAltered
from latentdb.metrics import rmse
from latentdb.tables import Floats, Kind, Table


class Count(Likelihood):
    kinds: ClassVar[tuple[Kind, ...]] = ("counts", "measurements", "facts")
    prefers, support = "counts", "at least 0"
    homogeneity, has_spread = 1, False

    def valid(self, x: Floats) -> Any:
        return x >= 0

    def distribution(self, m: Floats, spread: float) -> Any:
        return stats().poisson(self.mean(m))


class Poisson(Count):
    name, nonnegative, zero_power, zero_slope, conjugate = "poisson", True, 1, 1.0, "gamma"
    conformal = True

    def loss(self, x: Any, m: Any) -> Any:
        return m - x * np.log(m + XI)


class PoissonLog(Count):
    name, logarithmic, conjugate = "poisson-log", True, "gamma"
    conformal = True

    def loss(self, x: Any, m: Any) -> Any:
        return np.exp(m) - x * m

    def mean(self, m: Floats) -> Floats:
        return np.exp(np.minimum(m, 80))

    def link(self, mean: float) -> float:
        return math.log(mean + XI)


class Multinomial(Poisson):
    """Poisson, but for each group's total. The fitted model scales m to that total."""

    name, normalized, conjugate = "multinomial", True, "dirichlet"
    kinds = (*Count.kinds, "classes")


class MultinomialLog(PoissonLog):
    name, normalized, conjugate = "multinomial-log", True, "dirichlet"
    kinds = (*Count.kinds, "classes")


class GaussianLog1p(Count):
    name, zero_power, conjugate = "gaussian-log1p", 2, "gaussian"
    homogeneity, has_spread, conformal = 2, True, True

    def loss(self, x: Any, m: Any) -> Any:
        """Here x is log(1 + count); see `observations`."""
        return (x - m) ** 2

    def observations(self, table: Table) -> tuple[Floats, Floats | None, float]:
        return np.log1p(table.values), table.weights, 1.0

    def mean(self, m: Floats) -> Floats:
        return np.expm1(np.clip(m, 0, 80))

    def spread(self, x: Floats, m: Floats, weights: Floats | None) -> float:
        return rmse(np.log1p(x), m, weights)

    def distribution(self, m: Floats, spread: float) -> Any:
        return Transformed(stats().norm(m, spread), self.mean, np.log1p)


@dataclass(frozen=True)
class NegativeBinomial(Count):
    """m is the odds of a success, and x counts the successes before r failures."""

    name, nonnegative, conformal = "negative-binomial", True, True
    r: float = 1.0

    def __post_init__(self) -> None:
        self.require(self.r > 0, "r must be above 0")

    def loss(self, x: Any, m: Any) -> Any:
        return (self.r + x) * np.log1p(m) - x * np.log(m + XI)

    def mean(self, m: Floats) -> Floats:
        return self.r * m

    def link(self, mean: float) -> float:
        return mean / self.r

    def distribution(self, m: Floats, spread: float) -> Any:
        return stats().nbinom(self.r, 1 / (1 + m))


class ZeroTruncatedPoisson(Count):
    """For counts whose zeros cannot be trusted, and so are left out."""

    name, nonnegative, support = "zero-truncated-poisson", True, "at least 1"

    def loss(self, x: Any, m: Any) -> Any:
        return m - x * np.log(m + XI) + np.log(XI - np.expm1(-m))

    def valid(self, x: Floats) -> Any:
        return x >= 1

    def mean(self, m: Floats) -> Floats:
        return (m + XI) / -np.expm1(-m - XI)

    def distribution(self, m: Floats, spread: float) -> Any:
        return ZeroAltered(stats().poisson(m + XI), zero=np.zeros_like(m))


@dataclass(frozen=True)
class ZeroInflatedPoisson(Count):
    """A share of the cells are zero whatever their rate m. Unless it is given, it is estimated."""

    name, nonnegative, zero_slope = "zero-inflated-poisson", True, 1.0
    share: float | None = None

    def __post_init__(self) -> None:
        self.require(self.share is None or 0 < self.share < 1, "the share must be between 0 and 1")

    @property
    def _counted(self) -> float:
        return 0.5 if self.share is None else 1 - self.share

    def loss(self, x: Any, m: Any) -> Any:
        counted = m - x * np.log(m + XI) - math.log(self._counted)
        return np.where(x > 0, counted, -np.log1p(self._counted * np.expm1(-m)))

    def ceiling(self, m: Any) -> Any:
        return m

    def estimated(self, table: Table, scores: Callable[[], Floats]) -> Likelihood:
        """The share at which as many cells are expected to be above zero as are."""
        if self.share is not None:
            return self
        blanks = table.total(lambda own: own.blanks.shape[1])
        known = table.size - blanks if table.unlisted == "zero" else table.count
        above_zero = table.total(lambda own: np.count_nonzero(own.values))
        counted = above_zero / known / np.mean(XI - np.expm1(-scores()))
        return ZeroInflatedPoisson(float(np.clip(round(1 - float(counted), 2), 0.001, 0.99)))

    def mean(self, m: Floats) -> Floats:
        return self._counted * m

    def link(self, mean: float) -> float:
        return mean / self._counted

    def distribution(self, m: Floats, spread: float) -> Any:
        return ZeroAltered(stats().poisson(m + XI), zero=1 + self._counted * np.expm1(-m))
