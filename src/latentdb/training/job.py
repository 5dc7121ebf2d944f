"""What one fit is asked to do, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.kernels import Device
from latentdb.likelihoods import Likelihood
from latentdb.tables import Database, Table
from latentdb.training.options import Options
from latentdb.training.plan import Plan, plan

FLOAT32_RANGE = (1e-6, 1e9)
"""Values outside it have squares, or sums of squares, that float32 cannot hold."""
FLOAT64_RANGE = (1e-100, 1e100)


@dataclass(frozen=True)
class Trained:
    member: Member
    calibrators: tuple[Calibrator, ...]
    """Not yet calibrated."""
    solver: str
    loss: float
    """Without the penalty."""
    loss_is_exact: bool
    history: list[tuple[int, float, float]]
    best_iteration: int
    stopped_because: str
    start_losses: list[float]
    monitored: float | None
    """The judge's figure, if it stopped the fit."""


def _largest(likelihood: Likelihood, table: Table) -> float:
    return float(np.abs(likelihood.observations(table)[0]).max(initial=0))


def device_for(database: Database, recipe: Recipe, options: Options) -> Device:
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
    return Device.named(options.device, dtype)


@dataclass(frozen=True)
class Job:
    """The arguments of `train`."""

    database: Database
    recipe: Recipe
    options: Options
    monitor: Callable[[Member], float] | None = None

    def plan(self) -> Plan:
        device = device_for(self.database, self.recipe, self.options)
        return plan(self.database, self.recipe, device)

    def starts(self) -> list["Job"]:
        """One job for each. Only the first takes `init`; the others would merely repeat it."""
        first = replace(self.options, starts=1)
        rest = [replace(first, seed=first.seed + n, init=None) for n in range(self.options.starts)]
        return [replace(self, options=options) for options in [first, *rest[1:]]]
