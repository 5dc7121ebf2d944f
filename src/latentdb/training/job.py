"""What one fit is asked to do, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.kernels import Device
from latentdb.likelihoods import Likelihood
from latentdb.models.base import Factorization
from latentdb.solvers import Solver
from latentdb.tables import Database, Table
from latentdb.training.checkpoint import Checkpoint
from latentdb.training.executor import Executor
from latentdb.training.plan import Plan, plan

FLOAT32_RANGE = (1e-6, 1e9)
"""Values outside it have squares, or sums of squares, that float32 cannot hold."""
FLOAT64_RANGE = (1e-100, 1e100)


@dataclass(frozen=True)
class Trained:
    member: Member
    calibrators: tuple[Calibrator, ...]
    """Not yet calibrated."""
    solver: Solver
    loss: float
    """Without the penalty."""
    loss_is_exact: bool
    history: list[tuple[int, float, float]]
    best_iteration: int
    stopped_because: str
    start_losses: list[float]
    monitored: float | None
    """The monitor's figure, if it stopped the fit."""


def _largest(likelihood: Likelihood, table: Table) -> float:
    return float(np.abs(likelihood.observations(table)[0]).max(initial=0))


def device_for(database: Database, recipe: Recipe, name: str = "cpu") -> Device:
    dtype = "float32"
    for table, likelihood in zip(database.tables, recipe.likelihoods, strict=True):
        if (
            table.kind in ("counts", "measurements")
            and table.kind in likelihood.kinds
            and len(table)
        ):
            size = max(table.each(partial(_largest, likelihood))) or 1
            if not FLOAT64_RANGE[0] < size < FLOAT64_RANGE[1]:
                raise Error(
                    f"The values of {table.name} reach {size:.3g}. Rescale them nearer to 1."
                )
            dtype = dtype if FLOAT32_RANGE[0] < size < FLOAT32_RANGE[1] else "float64"
    device = Device.named(name, dtype)
    # Without factors, the work is walks and look-ups, which the CPU's threads do in any case.
    factored = any(isinstance(part, Factorization) for part in recipe.model.parts)
    return device if factored else Device(dtype=dtype)


@dataclass(frozen=True)
class Settings:
    """How each fit runs, whatever its recipe."""

    init: Any = None
    """A `Member`, or `Factors`."""
    starts: int = 1
    seed: int = 0
    iterations: int | None = None
    device: str = "cpu"
    executor: Executor = field(default=Executor(), compare=False)
    checkpoint: Checkpoint | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Job:
    database: Database
    recipe: Recipe
    settings: Settings = Settings()
    monitor: Callable[[Member], float] | None = None
    """Scores a member on held-out cells, lower being better. `sgd` stops early by it, and
    other solvers if they are set to."""

    @property
    def is_monitored(self) -> bool:
        return bool(self.monitor) and (
            self.plan.solver.stochastic or self.plan.solver.early_stopping
        )

    @cached_property
    def plan(self) -> Plan:
        device = device_for(self.database, self.recipe, self.settings.device)
        return plan(self.database, self.recipe, device)

    def but(self, **settings: Any) -> "Job":
        return replace(self, settings=replace(self.settings, **settings))

    def after(self, earlier: Trained) -> "Job":
        """The job that goes on from an earlier fit, with shorter steps where its solver needs."""
        solver = earlier.solver.warm()
        recipe = self.recipe if solver == earlier.solver else replace(self.recipe, solver=solver)
        return replace(self, recipe=recipe).but(init=earlier.member, starts=1)
