"""The two kinds of distribution that SciPy lacks, with the methods that we use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.tables import Floats


@dataclass(frozen=True)
class Transformed:
    """That of `forward(y)`, a count, where y follows `base` and `forward` rises from 0."""

    base: Any
    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]

    def cdf(self, x: Floats) -> Floats:
        return np.where(x < 0, 0, self.base.cdf(self.inverse(np.maximum(x, 0))))

    def sf(self, x: Floats) -> Floats:
        return np.where(x < 0, 1, self.base.sf(self.inverse(np.maximum(x, 0))))

    def ppf(self, q: Any) -> Floats:
        return self.forward(self.base.ppf(q))


@dataclass(frozen=True)
class ZeroAltered:
    """A count that is 0 with the given chance, and otherwise follows `base` above 0."""

    base: Any
    zero: Floats

    def sf(self, x: Floats) -> Floats:
        return np.where(x < 0, 1, (1 - self.zero) * self.base.sf(x) / self.base.sf(0))

    def cdf(self, x: Floats) -> Floats:
        return 1 - self.sf(x)

    def ppf(self, q: Any) -> Floats:
        tail = np.minimum((1 - q) / np.maximum(1 - self.zero, 1e-300), 1) * self.base.sf(0)
        return np.where(q <= self.zero, 0, np.maximum(self.base.isf(np.maximum(tail, 1e-15)), 1))
