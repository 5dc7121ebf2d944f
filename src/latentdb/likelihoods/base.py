"""What a likelihood is: a loss of a value x and a score m, and what the score then means."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from latentdb.metrics import rmse
from latentdb.naming import Named
from latentdb.tables import Floats, Kind, Table

XI = 1e-7
"""Keeps logarithms and quotients of a non-negative score finite."""


def sigmoid(m: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -m))


def stats() -> Any:
    """SciPy's distributions, which are slow to import."""
    import scipy.stats

    return scipy.stats


@dataclass(frozen=True)
class Likelihood(Named):
    """Subclass this and write `loss`, in elementwise NumPy. Its slope is derived from it."""

    kinds: ClassVar[tuple[Kind, ...]] = ("measurements", "counts", "facts")
    """The kinds of table that it can fit."""
    prefers: ClassVar[Kind | None] = None
    """The kind that data are read as when the user names none."""
    nonnegative: ClassVar[bool] = False
    """Whether the loss needs m ≥ 0, which is met by keeping every parameter non-negative."""
    logarithmic: ClassVar[bool] = False
    """Whether m is a logarithm or log-odds, and so does not grow in proportion to the data."""
    zero_power: ClassVar[int | None] = None
    """Set where f(0, m) is m or m², so that its sum over all cells has a closed form."""
    zero_slope: ClassVar[float | None] = None
    """A constant that the slope of f(0, m) never exceeds, for multiplicative updates."""
    normalized: ClassVar[bool] = False
    """Whether a group of cells pays N·log Σ f(0, m) for its N counts, in place of Σ f(0, m)."""
    homogeneity: ClassVar[float] = 2
    """Values and scores c times as large make the loss about c to this power times as large."""
    has_spread: ClassVar[bool] = True
    """Whether `distribution` has a free scale."""
    conformal: ClassVar[bool] = False
    """Whether the errors of held-out cells, where there are enough, replace `distribution`."""
    conjugate: ClassVar[str | None] = None
    """The name of the conjugate prior."""
    support: ClassVar[str] = "finite"
    """The values that `valid` accepts, in words."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def loss(self, x: Any, m: Any) -> Any:
        raise NotImplementedError

    def ceiling(self, m: Any) -> Any:
        """A rising function whose slope no value's loss exceeds, for multiplicative updates."""
        return self.loss(0.0, m)

    def estimated(self, table: Table, scores: Callable[[], Floats]) -> "Likelihood":
        """With its open settings taken from a fit's scores of typical known cells."""
        return self

    def mean(self, m: Floats) -> Floats:
        """The mean of x. It must not fall as m rises."""
        return m

    def link(self, mean: float) -> float:
        """The score whose mean of the fitted values (see `observations`) this is."""
        return mean

    def blends_with(self, other: "Likelihood") -> bool:
        """Whether a score means the same under both, so that their fits can be averaged."""
        scores = np.array([0.5, 2.0])
        same = self.normalized == other.normalized and self.nonnegative == other.nonnegative
        return same and np.array_equal(self.mean(scores), other.mean(scores))

    def valid(self, x: Floats) -> Any:
        return np.isfinite(x)

    def distribution(self, m: Floats, spread: float) -> Any:
        """That of x, with SciPy's `cdf`, `sf` and `ppf`; None if the loss implies none."""
        return None

    def spread(self, x: Floats, m: Floats, weights: Floats | None) -> float:
        """The free scale of `distribution`, estimated from cells that the fit did not see."""
        return rmse(x, self.mean(m), weights)

    def observations(self, table: Table) -> tuple[Floats, Floats | None, float]:
        """What the loss is given: the values, their weights, and the weight of an unlisted zero."""
        return table.values, table.weights, 1.0

    @property
    def columns(self) -> list[str]:
        """The further columns of the data that the settings name."""
        return []


@dataclass(frozen=True)
class OwnLoss(Likelihood):
    """A user's function f(x, m), for a score that estimates x itself."""

    function: Callable[[Any, Any], Any] = field(repr=False)

    def __str__(self) -> str:
        return getattr(self.function, "__name__", "own loss")

    def loss(self, x: Any, m: Any) -> Any:
        return self.function(x, m)
