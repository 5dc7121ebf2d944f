"""Likelihoods of cells that are true or false, and of successes in several trials."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.likelihoods.base import XI, Likelihood, sigmoid, stats
from latentdb.tables import Floats, Table


class Bernoulli(Likelihood):
    kinds, prefers, conjugate, support = ("facts",), "facts", "beta", "true or false"

    def valid(self, x: Floats) -> Any:
        return (x >= 0) & (x <= 1)

    def distribution(self, m: Floats, spread: float) -> Any:
        return stats().bernoulli(self.mean(m))


def _log_odds(mean: float) -> float:
    return math.log((mean + XI) / (1 - mean + XI))


class BernoulliLogit(Bernoulli):
    name, logarithmic = "bernoulli-logit", True

    def loss(self, x: Any, m: Any) -> Any:
        return np.logaddexp(0, m) - x * m

    def mean(self, m: Floats) -> Floats:
        return sigmoid(m)

    def link(self, mean: float) -> float:
        return _log_odds(mean)


class BernoulliOdds(Bernoulli):
    name, nonnegative, zero_slope = "bernoulli-odds", True, 1.0

    def loss(self, x: Any, m: Any) -> Any:
        return np.log1p(m) - x * np.log(m + XI)

    def mean(self, m: Floats) -> Floats:
        return m / (1 + m)

    def link(self, mean: float) -> float:
        return mean / max(1 - mean, 0.01)


class BernoulliMean(Bernoulli):
    name, nonnegative = "bernoulli-mean", True

    def loss(self, x: Any, m: Any) -> Any:
        # Within `gap` of 1, −log(1 − m) is continued by its quadratic.
        gap = 1e-3
        excess = np.maximum(m - (1 - gap), 0) / gap
        false = -np.log1p(-np.minimum(m, 1 - gap)) + excess + excess * excess / 2
        return (1 - x) * false - x * np.log(m + XI)

    def mean(self, m: Floats) -> Floats:
        return np.minimum(m, 1)


class BernoulliPoisson(Bernoulli):
    name, nonnegative, zero_power, zero_slope = "bernoulli-poisson", True, 1, 1.0

    def loss(self, x: Any, m: Any) -> Any:
        return (1 - x) * m - x * np.log(XI - np.expm1(-m))

    def mean(self, m: Floats) -> Floats:
        return -np.expm1(-m)

    def link(self, mean: float) -> float:
        return -math.log1p(-min(mean, 0.99))


@dataclass(frozen=True)
class Binomial(Likelihood):
    """K·log(1 + eᵐ) − x·m, which is the logit loss of x/K with weight K."""

    name, logarithmic, conjugate = "binomial", True, "beta"
    has_spread = False
    kinds, prefers, support = ("counts", "measurements", "facts"), "counts", "at least 0"
    trials: float | str = 1
    """K: a number, or the name of a column. With a column, the mean is that of one trial."""

    loss = BernoulliLogit.loss
    link = BernoulliLogit.link

    def __post_init__(self) -> None:
        self.require(isinstance(self.trials, str) or self.trials > 0, "trials must be above 0")

    @property
    def columns(self) -> list[str]:
        return [self.trials] if isinstance(self.trials, str) else []

    @property
    def _fixed(self) -> float:
        return 1 if isinstance(self.trials, str) else self.trials

    def mean(self, m: Floats) -> Floats:
        return self._fixed * sigmoid(m)

    def valid(self, x: Floats) -> Any:
        return x >= 0

    def distribution(self, m: Floats, spread: float) -> Any:
        return None if self.columns else stats().binom(round(self._fixed), sigmoid(m))

    def observations(self, table: Table) -> tuple[Floats, Floats | None, float]:
        if self.columns and table.unlisted == "zero":
            raise Error("Unlisted cells have no number of trials. Use --unlisted unknown.")
        trials = table.column(self.trials)
        if row := table.first_invalid(lambda own: own.values <= own.column(self.trials)):
            raise Error(
                f"{row} is more than its number of trials. Give that as in "
                '--likelihood "binomial(trials=10)", or name its column there.'
            )
        weights = trials if table.weights is None else trials * table.weights
        return table.values / np.maximum(trials, XI), weights, self._fixed
