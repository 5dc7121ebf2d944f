"""Fitting one recipe to one database, from one start or the best of several."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Link, Member, Recipe
from latentdb.kernels import Array, Device, to_host
from latentdb.objectives import Normalized
from latentdb.solvers import SGD, Budget, Run, advance, begin
from latentdb.tables import Database
from latentdb.training.opening import opening
from latentdb.training.options import Options
from latentdb.training.plan import Plan, plan
from latentdb.training.start import start

FLOAT32_RANGE = (1e-6, 1e9)
"""Values outside it have squares, or sums of squares, that float32 cannot hold."""
FLOAT64_RANGE = (1e-100, 1e100)


@dataclass(frozen=True)
class Trained:
    member: Member
    links: tuple[Link, ...]
    """Not yet calibrated."""
    solver: str
    loss: float
    """Without the penalty."""
    loss_is_exact: bool
    history: list[tuple[int, float, float]]
    best_iteration: int
    stopped_because: str
    start_losses: list[float]


def device_for(database: Database, recipe: Recipe, options: Options) -> Device:
    dtype = "float32"
    for table, likelihood in zip(database.tables, recipe.likelihoods, strict=True):
        if (
            table.kind in ("counts", "measurements")
            and table.kind in likelihood.kinds
            and len(table)
        ):
            size = float(np.abs(likelihood.observations(table)[0]).max()) or 1
            if not FLOAT64_RANGE[0] < size < FLOAT64_RANGE[1]:
                raise Error(
                    f"The values of {table.name} reach {size:.3g}. Rescale them nearer to 1."
                )
            dtype = dtype if FLOAT32_RANGE[0] < size < FLOAT32_RANGE[1] else "float64"
    return Device.named(options.device, dtype)


def _member(planned: Plan, vector: Array) -> Member:
    return Member(
        planned.recipe, planned.layout, planned.scorers, planned.layout.views(to_host(vector))
    )


def train(
    database: Database,
    recipe: Recipe,
    options: Options,
    budget: Budget,
    judge: Callable[[Member], float] | None = None,
) -> Trained:
    """`judge` scores a member on hidden cells, lower being better; `sgd` stops early by it."""
    planned = plan(database, recipe, device_for(database, recipe, options))
    objective, solver = planned.objective, planned.solver
    monitor = (
        (lambda vector: judge(_member(planned, vector)))
        if judge and isinstance(solver, SGD)
        else None
    )
    best: Run | None = None
    losses = []
    for n in range(options.starts):
        # Only the first start takes `init`; the others would merely repeat it.
        init, seed = None if n else options.init, options.seed + n
        own = budget.share(1 / (options.starts - n))
        init = opening(planned, seed, own.share(0.5)) if init is None else init
        run = begin(objective, solver, objective.device.vector(start(planned, seed, init)), seed)
        advance(objective, solver, run, own, options.iterations, monitor)
        losses.append(run.records[-1])
        best = run if best is None or run.records[-1] < best.records[-1] else best
        if budget.spent():
            break
    assert best is not None
    objective.redraw(best.best, 0)
    values = planned.layout.views(best.best)
    links = [
        Link(scales=one.scales(values) if isinstance(one, Normalized) else None)
        for one in objective.passes
    ]
    return Trained(
        _member(planned, best.best),
        tuple(links),
        str(solver),
        objective.data(best.best)[0],
        objective.exact,
        best.history,
        best.best_iteration,
        best.stopped_because,
        losses,
    )
