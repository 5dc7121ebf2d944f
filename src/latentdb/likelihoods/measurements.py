"""Likelihoods of measured numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.likelihoods.base import XI, Likelihood, stats
from latentdb.tables import Floats, Table


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """The score estimates (x − center) / scale."""

    name, zero_power, conjugate, conformal = "gaussian", 2, "gaussian", True
    center: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        self.require(self.scale > 0, "the scale must be above 0")

    def loss(self, x: Any, m: Any) -> Any:
        return (x - m) ** 2

    def observations(self, table: Table) -> tuple[Floats, Floats | None, float]:
        if self.center and table.unlisted == "zero":
            raise Error(f"{self} would move the unlisted zeros. Leave the center out.")
        plain = self == Gaussian()
        return (
            table.values if plain else (table.values - self.center) / self.scale,
            table.weights,
            1.0,
        )

    def mean(self, m: Floats) -> Floats:
        return self.center + self.scale * m

    def distribution(self, m: Floats, spread: float) -> Any:
        return stats().norm(self.mean(m), max(spread, 1e-300))


@dataclass(frozen=True)
class Huber(Likelihood):
    """The squared error up to a threshold, and a straight line beyond it."""

    name, conformal = "huber", True
    threshold: float = 1.0

    def __post_init__(self) -> None:
        self.require(self.threshold > 0, "the threshold must be above 0")

    def loss(self, x: Any, m: Any) -> Any:
        distance, threshold = np.abs(x - m), self.threshold
        return np.where(distance < threshold, distance**2, 2 * threshold * distance - threshold**2)

    def spread(self, x: Floats, m: Floats, weights: Floats | None) -> float:
        """That of a Gaussian with the same 90% interval, which outliers do not widen."""
        return (
            float(np.quantile(np.abs(x - m), 0.9, weights=weights, method="inverted_cdf")) / 1.645
        )

    distribution = Gaussian.distribution


class Positive(Likelihood):
    nonnegative, support, conformal = True, "at least 0", True
    kinds, homogeneity = ("measurements", "counts"), 0

    def valid(self, x: Floats) -> Any:
        return x >= 0


class Gamma(Positive):
    name, support = "gamma", "above 0"

    def loss(self, x: Any, m: Any) -> Any:
        return x / (m + XI) + np.log(m + XI)

    def valid(self, x: Floats) -> Any:
        return x > 0

    def spread(self, x: Floats, m: Floats, weights: Floats | None) -> float:
        """The coefficient of variation."""
        return super().spread(x / (m + XI), np.ones_like(m), weights)

    def distribution(self, m: Floats, spread: float) -> Any:
        variance = max(spread, 1e-6) ** 2
        return stats().gamma(1 / variance, scale=(m + XI) * variance)


@dataclass(frozen=True)
class GammaLog(Likelihood):
    """The score estimates log(mean / scale). It suits positive numbers with a long tail."""

    name, logarithmic, support = "gamma-log", True, "above 0"
    kinds, conformal = ("measurements",), True
    scale: float = 1.0

    valid = Gamma.valid

    def __post_init__(self) -> None:
        self.require(self.scale > 0, "the scale must be above 0")

    def loss(self, x: Any, m: Any) -> Any:
        return x * np.exp(-m) + m

    def observations(self, table: Table) -> tuple[Floats, Floats | None, float]:
        return table.values / self.scale, table.weights, 1.0

    def mean(self, m: Floats) -> Floats:
        return self.scale * np.exp(m)

    def link(self, mean: float) -> float:
        return math.log(mean)

    def spread(self, x: Floats, m: Floats, weights: Floats | None) -> float:
        return Gamma().spread(x / self.scale, np.exp(m), weights)

    def distribution(self, m: Floats, spread: float) -> Any:
        variance = max(spread, 1e-6) ** 2
        return stats().gamma(1 / variance, scale=self.mean(m) * variance)


class Rayleigh(Positive):
    name, support = "rayleigh", "above 0"

    def loss(self, x: Any, m: Any) -> Any:
        return 2 * np.log(m + XI) + math.pi / 4 * (x / (m + XI)) ** 2

    def ceiling(self, m: Any) -> Any:
        """Twice what is needed: full steps would scale m by (x/m)², and overshoot."""
        return 2 * self.loss(0.0, m)

    valid = Gamma.valid

    def distribution(self, m: Floats, spread: float) -> Any:
        return stats().rayleigh(scale=(m + XI) * math.sqrt(2 / math.pi))


@dataclass(frozen=True)
class BetaDivergence(Positive):
    """Between Gamma (power 0), Poisson (1) and Gaussian (2)."""

    name = "beta"
    power: float = 0.5

    def __post_init__(self) -> None:
        self.require(self.power not in (0, 1), "power 0 is `gamma` and 1 is `poisson`; use those")

    def loss(self, x: Any, m: Any) -> Any:
        power = self.power
        return (m + XI) ** power / power - x * (m + XI) ** (power - 1) / (power - 1)

    def spread(self, x: Floats, m: Floats, weights: Floats | None) -> float:
        """√φ, where the variance is φ·m^(2 − power)."""
        scale = (m + XI) ** (1 - self.power / 2)
        return super().spread(x / scale, m / scale, weights)

    def distribution(self, m: Floats, spread: float) -> Any:
        """The gamma distribution of that mean and variance."""
        scale = max(spread, 1e-6) ** 2 * (m + XI) ** (1 - self.power)
        return stats().gamma((m + XI) / scale, scale=scale)
