"""The options of a fit, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from latentdb.errors import Error
from latentdb.likelihoods import Likelihood, Prior
from latentdb.models import FM, Model, Rank

Penalty = tuple[float, float]


@dataclass(frozen=True)
class Options:
    """docs/fitting.md describes them. None and the empty tuple mean "choose"."""

    model: Model | None = None
    likelihood: Likelihood | None = None
    rank: tuple[Rank, ...] = ()
    penalty: tuple[Penalty, ...] = ()
    solver: str | None = None
    nonnegative: bool = False
    prior: Prior | None = None
    init: Any = None
    starts: int = 1
    seed: int = 0
    iterations: int | None = None
    max_seconds: float | None = None
    calibrate: bool = True
    missing: float = 0.1
    threads: int | None = None
    device: str = "cpu"
    cluster: Any = None
    checkpoint: Any = None
    resume: bool = False

    @property
    def columns(self) -> list[str]:
        """The further columns of the data that the options name."""
        parts = self.model.parts if self.model else ()
        features = [name for part in parts if isinstance(part, FM) for name in part.features]
        return features + [
            name for part in (self.likelihood, self.prior) if part for name in part.columns
        ]


def number(
    name: str, value: Any, least: float, below: float = math.inf, whole: bool = False
) -> Any:
    kind = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below:g}"
        raise Error(
            f"{name} must be a {'whole ' * whole}number, at least {least:g}{limit}; got {value!r}."
        )
    return int(value) if whole else float(value)  # type: ignore[call-overload]
