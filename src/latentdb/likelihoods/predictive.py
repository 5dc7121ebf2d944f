"""The distribution of a cell's value, with the shape that held-out errors had.

A family turns a value into a residual, given the cell's mean and a scale. The quantiles of held-out
residuals then say how likely each is. That is split conformal prediction, for all levels at once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.likelihoods.base import sigmoid
from latentdb.tables import Floats, Ints

LEVELS = np.array([0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99])
"""Those of the quantiles that are kept. Rarer residuals may be mistakes, which must stand out."""
FAR = 700.0
"""Log-odds that float64 can just hold. The tails are straight lines up to here."""
LOG_ODDS = np.r_[-FAR, np.log(LEVELS / (1 - LEVELS)), FAR]
LONGEST_WALK = 300
"""Past this size a count's quantile comes from the gamma distribution of its mean and variance."""


@dataclass(frozen=True)
class Shifted:
    """Measurements: the residual is the error, in units of the scale."""

    mean: Floats
    scale: Floats

    def residual(self, x: Any) -> Floats:
        return (x - self.mean) / self.scale

    def value(self, residual: Floats) -> Floats:
        return self.mean + self.scale * residual

    def loss(self, x: Floats) -> Floats:
        """Least where the scale is the mean absolute error, with no error counting over tenfold."""
        return np.log(self.scale) + 11 * np.log1p(np.abs(self.residual(x)) / 10)


@dataclass(frozen=True)
class Dispersed:
    """Counts: negative binomial, with the variance mean + scale·mean². The residual is the
    log-odds of a lower value, where the chance of each count k is spread from k − ½ to k + ½."""

    mean: Floats
    scale: Floats

    def __post_init__(self) -> None:
        vars(self).update(mean=np.maximum(self.mean, 1e-30), scale=np.clip(self.scale, 1e-7, 1e5))

    def _tails(self, counts: Any) -> Floats:
        """The chances of at most so many, and of more."""
        from scipy.special import betainc

        counts, odds, shape = np.broadcast_arrays(counts, self.scale * self.mean, 1 / self.scale)
        none = np.where(counts < 0, -np.inf, -shape * np.log1p(odds))
        tails, some = np.stack([np.exp(none), -np.expm1(none)]), counts > 0
        counts, odds, shape = counts[some] + 1, odds[some], shape[some]
        tails[0, some] = betainc(shape, counts, 1 / (1 + odds))
        tails[1, some] = betainc(counts, shape, odds / (1 + odds))
        return tails

    def residual(self, x: Any) -> Floats:
        counts, part = np.divmod(x + 0.5, 1)
        tails = self._tails(counts - 1)
        if np.any(part):
            tails += part * (self._tails(counts) - tails)
        below, above = np.log(np.maximum(tails, 1e-300))
        return below - above

    def value(self, residual: Floats) -> Floats:
        from scipy.special import gammaincinv

        from latentdb.kernels.counts import negative_binomial_quantiles

        levels = np.clip(sigmoid(residual), 1e-15, 1 - 1e-15)
        levels, mean, scale = np.broadcast_arrays(levels, self.mean, self.scale)
        values, short = np.empty(levels.shape), mean * (1 + scale) <= LONGEST_WALK
        walked = np.empty(np.count_nonzero(short))
        negative_binomial_quantiles(levels[short], mean[short], scale[short], walked)
        values[short], long = walked, ~short
        ratio = 1 + scale[long] * mean[long]
        values[long] = ratio * gammaincinv(mean[long] / ratio, levels[long])
        return values

    def loss(self, x: Floats) -> Floats:
        """The negative log-likelihood, less the terms without the scale."""
        from scipy.special import gammaln

        shape, odds = 1 / self.scale, self.scale * self.mean
        ways = gammaln(shape) - gammaln(shape + x)
        return ways + (shape + x) * np.log1p(odds) + x * np.log(shape)


@dataclass(frozen=True)
class Predictive:
    """One distribution for each cell, with SciPy's `cdf`, `sf`, `ppf` and `rvs`."""

    family: Shifted | Dispersed
    quantiles: Floats
    """Rows of rising residuals, at `LOG_ODDS`."""
    rows: Ints
    """Each cell's row of them."""
    bounds: tuple[Any, Any]
    """The lowest and the highest value, of all cells or of each."""
    whole: bool
    """Whether quantiles, and so draws, are rounded."""

    @property
    def discrete(self) -> bool:
        return isinstance(self.family, Dispersed)

    def where(self, chosen: Any, other: "Predictive") -> "Predictive":
        """With the distributions of another, of the same family, in the chosen cells."""
        own, theirs = (
            (one.family.mean, one.family.scale, one.rows + first, *one.bounds)
            for one, first in ((self, 0), (other, len(self.quantiles)))
        )
        mean, scale, rows, low, high = (
            np.where(chosen, *pair) for pair in zip(theirs, own, strict=True)
        )
        quantiles = np.vstack([self.quantiles, other.quantiles])
        return Predictive(type(self.family)(mean, scale), quantiles, rows, (low, high), self.whole)

    def _log_odds(self, x: Any) -> Floats:
        """Those of a value up to x."""
        residuals = self.family.residual(np.floor(x) + 0.5 if self.discrete else x)
        found, rows = np.empty(residuals.shape), np.broadcast_to(self.rows, residuals.shape)
        for row, quantiles in enumerate(self.quantiles):
            own = rows == row
            found[own] = np.interp(residuals[own], quantiles, LOG_ODDS)
        return np.where(x < self.bounds[0], -np.inf, np.where(x < self.bounds[1], found, np.inf))

    def cdf(self, x: Any) -> Floats:
        return sigmoid(self._log_odds(x))

    def sf(self, x: Any) -> Floats:
        return sigmoid(-self._log_odds(x))

    def _smooth(self, levels: Any) -> Floats:
        """The quantiles, before any rounding."""
        levels = np.clip(levels, 1e-15, 1 - 1e-15)
        log_odds = np.log(levels) - np.log1p(-levels)
        above = LOG_ODDS.searchsorted(log_odds)
        part = (log_odds - LOG_ODDS[above - 1]) / np.diff(LOG_ODDS)[above - 1]
        low, high = self.quantiles[self.rows, above - 1], self.quantiles[self.rows, above]
        return self.family.value(low + part * (high - low))

    def ppf(self, levels: Any) -> Floats:
        values = self._smooth(levels)
        return np.clip(np.ceil(values - 0.5) if self.whole else values, *self.bounds) + 0.0

    def rvs(self, size: Any, random_state: np.random.Generator) -> Floats:
        return self.ppf(random_state.random(size))

    def ends(self, lower: float, upper: float) -> list[Floats]:
        """The interval between two levels. Where a bound itself is as likely as both tails, as
        a count of 0 often is, nothing lies past it and the other end leaves out all their share."""
        both = lower + 1 - upper
        floored = self._end(both, np.ceil) <= self.bounds[0]
        capped = (self._end(1 - both, np.floor) >= self.bounds[1]) & ~floored
        low = self._end(np.where(capped, both, lower), np.ceil)
        high = self._end(np.where(floored, 1 - both, upper), np.floor)
        return [low, np.maximum(low, high)]

    def _end(self, levels: Any, inwards: np.ufunc) -> Floats:
        """A count is inside if half its chance is. With each one that it touches, an interval
        would cover far more than it claims."""
        values = self._smooth(levels)
        return np.clip(inwards(values) if self.discrete else values, *self.bounds) + 0.0
