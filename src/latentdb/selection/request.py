"""What the user has settled about a fit. The rest is chosen."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from latentdb.fitted import Member
from latentdb.likelihoods import Likelihood, Prior
from latentdb.models import CP, Model, Rank
from latentdb.solvers import Solver
from latentdb.training.init.start import Factors
from latentdb.training.job import Settings

Penalty = tuple[float, float]


@dataclass(frozen=True)
class Request:
    """docs/fitting.md describes the options. None and the empty tuple mean "choose"."""

    model: Model | None = None
    likelihood: Likelihood | None = None
    rank: tuple[Rank, ...] = ()
    penalty: tuple[Penalty, ...] = ()
    solver: Solver | None = None
    nonnegative: bool = False
    prior: Prior | None = None
    target: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    max_seconds: float | None = None
    calibrate: bool = True
    missing: float | None = None
    settings: Settings = field(default_factory=Settings)

    def but(self, **settings: Any) -> "Request":
        return replace(self, settings=replace(self.settings, **settings))

    def following_init(self) -> "Request":
        """A start implies its model and rank, and a fitted model its likelihood and penalty too."""
        init, model = self.settings.init, self.model
        if init is None:
            return self
        if not isinstance(init, Member):
            factors, model = Factors.of(init).matrices, model or CP()
            first = next(iter(factors.values() if hasattr(factors, "values") else factors))
            return replace(self, model=model if self.rank else model.with_rank(np.shape(first)[-1]))
        old, first = init.recipe, init.recipe.model.parts[0]
        if model is None:
            model = type(first)() if self.rank else old.model
        elif not self.rank and [p.name for p in model.parts] == [p.name for p in old.model.parts]:
            model = model.with_rank(getattr(first, "rank", 1))
        if self.likelihood or len(old.likelihoods) > 1:
            return replace(self, model=model)
        penalty = self.penalty or (old.penalty,)
        return replace(self, model=model, likelihood=old.likelihoods[0], penalty=penalty)
