"""Features as a smooth model needs them: on one scale, and with no blanks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.tables import Floats, Ints

SAMPLE, PASSES, STEPS = 4000, 5, 6
"""The rows that a covariance is estimated from, its passes of EM, and the steps of a solve."""
CHUNK = 2048
"""Rows whose temporaries stay in the cache."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """The standardized features, whether some of them are blank, and a constant.

    A blank is given its mean under a joint Gaussian, given the row's other features.
    """

    scaling: Floats
    """Rows of each feature's least, most, centre and spread."""
    precision: Floats
    blanks: Ints
    """The features whose being blank is an input."""

    @classmethod
    def of(cls, x: Floats) -> "Encoding":
        """The far ends of a feature are cut, as they may be errors."""
        x = x[:: 1 + len(x) // SAMPLE]
        ordered, absent = np.sort(x, axis=0), np.isnan(x)
        known, each = (~absent).sum(axis=0), np.arange(x.shape[1])

        def quantile(level: float) -> Floats:
            return np.nan_to_num(ordered[np.round(level * (known - 1)).clip(0).astype(int), each])

        low, high = quantile(0.005), quantile(0.995)
        low, high = np.where(high > low, [low, high], [quantile(0), quantile(1)])
        least, most = low - (high - low) / 2, high + (high - low) / 2
        inside = np.clip(x, least, most).astype(np.float64)
        centre = np.nansum(inside, axis=0) / known.clip(1)
        spread = np.sqrt(np.nansum((inside - centre) ** 2, axis=0) / known.clip(1))
        spread = np.where(spread > 1e-30, spread, 1)
        # Features that are blank together need one input.
        patterns = {absent[:, at].tobytes(): at for at in np.flatnonzero(known < len(x))}
        return cls(
            np.array([least, most, centre, spread], np.float32),
            _precision(((inside - centre) / spread).astype(np.float32)),
            np.array(sorted(patterns.values()), np.int32),
        )

    @property
    def width(self) -> int:
        return len(self.precision) + len(self.blanks) + 1

    def __call__(self, x: Floats) -> Floats:
        least, most, centre, spread = self.scaling
        found = np.ones((len(x), self.width), np.float32)
        for at in range(0, len(x), CHUNK):
            own = x[at : at + CHUNK]
            z = _completed((np.clip(own, least, most) - centre) / spread, self.precision)
            found[at : at + CHUNK, :-1] = np.hstack([z, np.isnan(own[:, self.blanks])])
        return found

    def doubt(self, x: Floats, slopes: Floats) -> Floats:
        """About the variance that each row's blanks leave in a linear function of the inputs."""
        return np.isnan(x) @ (slopes[: x.shape[1]] ** 2 / np.diag(self.precision))

    def accepts(self, features: int) -> bool:
        return bool(
            self.scaling.shape == (4, features)
            and (self.scaling[3] > 0).all()
            and self.precision.shape == (features, features)
            and self.blanks.ndim == 1
            and ((self.blanks >= 0) & (self.blanks < features)).all()
        )


def _precision(z: Floats) -> Floats:
    rows, features = z.shape
    lacking, precision = np.isnan(z).mean(axis=0), np.eye(features, dtype=np.float32)
    for _ in range(PASSES if lacking.any() else 1):
        whole = _completed(z, precision).astype(np.float64)
        # Few rows cannot tell how many features go together.
        unexplained = lacking / np.diag(precision) + 1e-4 + (features / rows) ** 2
        precision = np.linalg.inv(whole.T @ whole / rows + np.diag(unexplained)).astype(np.float32)
    return precision


def _completed(z: Floats, precision: Floats) -> Floats:
    """Minimizes zᵀ·precision·z over each row's blanks, by conjugate gradients."""
    absent = np.isnan(z)
    z, rows = np.where(absent, np.float32(0), z), np.flatnonzero(absent.any(axis=1))
    if not len(rows):
        return z
    own, free = z[rows], absent[rows] / np.diag(precision)
    slope = own @ precision
    step: Any = 0
    before: Any = 1

    def dots(a: Floats, b: Floats) -> Floats:
        return np.einsum("ij,ij->i", a, b)[:, None] + np.float32(1e-12)

    for _ in range(STEPS):
        scaled = slope * free
        size = dots(slope, scaled)
        step, before = size / before * step - scaled, size
        bend = step @ precision
        length = size / dots(step, bend)
        own += length * step
        slope += length * bend
    z[rows] = own.clip(-8, 8, where=absent[rows], out=own)
    return z
