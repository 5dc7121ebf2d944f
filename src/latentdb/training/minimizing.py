"""One start of one job, minimized, and kept in the checkpoint as it goes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.kernels import Array, threads, to_host
from latentdb.objectives import Normalized
from latentdb.solvers import Budget, Run, advance, begin
from latentdb.solvers.driver import restore, snapshot
from latentdb.tables import Floats
from latentdb.training.checkpoint import Record
from latentdb.training.init.start import start
from latentdb.training.init.strategies import (
    collapsed,
    gentle_start,
    initialization,
    is_worth_restarting,
)
from latentdb.training.job import Job, Settings
from latentdb.training.plan import Plan

SHORT_PASS = 4e7
"""Below this many operations, moving parameters between cores costs what the second saves."""
RESTARTS, HEAT = 3, 30
"""How many further starts a quick fit tries, and the steps after which each is judged."""


@dataclass(frozen=True)
class Outcome:
    """Where one start ended, in the arrays and numbers that a worker or a checkpoint hands back."""

    vector: Floats
    figure: float
    """What starts are compared by."""
    scales: list[Any]
    loss: float
    loss_is_exact: bool
    history: list[Any]
    best_iteration: int
    stopped_because: str
    seconds: float


class Start:
    """One start of a job, and its record in the checkpoint, if the fit keeps one."""

    def __init__(self, job: Job) -> None:
        self.job, self.checkpoint = job, job.settings.checkpoint
        self.saved: Record = {}
        if self.checkpoint:
            deciders = job.database.tables, job.recipe, job.settings, bool(job.monitor)
            self.name = self.checkpoint.name(*deciders)
            self.saved = self.checkpoint.recall(self.name) or {}
        self.outcome = Outcome(**self.saved) if "vector" in self.saved else None

    def progress(self, run: Run, seconds: float, budget: Budget) -> None:
        # A step that was cut short is no step of the uninterrupted fit.
        if self.checkpoint and self.checkpoint.due and not budget.spent():
            self.checkpoint.keep(self.name, snapshot(run) | {"seconds": seconds})

    def finish(self, outcome: Outcome | None, budget: Budget) -> None:
        self.outcome = outcome
        if outcome and self.checkpoint and not budget.interrupt.is_set():
            self.checkpoint.keep(self.name, vars(outcome) | {"vector": outcome.vector.copy()})


def minimize(planned: Plan, begun: Start, budget: Budget) -> Outcome:
    """One thread feeds a GPU, and is also fastest where a pass is a few short scatters."""
    objective = planned.objective
    cores = any(len(block.shape) > 2 for block in planned.layout.blocks.values())
    short = objective.cost < SHORT_PASS and all(one.closed for one in objective.passes)
    with threads.limit(1 if objective.device.torch or (short and not cores) else threads.count()):
        return _run(planned, begun, budget)


def _restarted(planned: Plan, leader: Run, settings: Settings, budget: Budget) -> Run:
    """Further starts, each followed to its end only if it soon leads where the best had got."""
    objective, solver = planned.objective, planned.solver
    for seed in np.random.default_rng(settings.seed).integers(1 << 20, size=RESTARTS).tolist():
        if budget.spent():
            break
        vector = objective.device.vector(
            start(planned, seed, initialization(planned, seed, budget))
        )
        restart = advance(objective, solver, begin(objective, solver, vector, seed), budget, HEAT)
        if restart.records[-1] < leader.records[: HEAT + 1][-1]:
            advance(objective, solver, restart, budget, settings.iterations)
            leader = min(leader, restart, key=lambda one: one.records[-1])
    return leader


def _run(planned: Plan, begun: Start, budget: Budget) -> Outcome:
    """One start. After a kill it goes on from its record, and the clock with it."""
    objective, solver, job, saved = planned.objective, planned.solver, begun.job, begun.saved
    settings, began = job.settings, budget.clock() - saved.get("seconds", 0.0)
    if saved:
        run = begin(objective, solver, objective.device.vector(saved["state.vector"]), 0)
        restore(run, {name: saved for name, saved in saved.items() if name != "seconds"})
    else:
        init, seed = settings.init, settings.seed
        init = initialization(planned, seed, budget.share(0.5)) if init is None else init
        run = begin(objective, solver, objective.device.vector(start(planned, seed, init)), seed)

    def monitored(vector: Array) -> float:
        assert job.monitor
        return job.monitor(planned.member(to_host(vector)))

    def stepped(run: Run) -> None:
        begun.progress(run, budget.clock() - began, budget)

    monitor = monitored if job.monitor and solver.stochastic else None
    advance(objective, solver, run, budget, settings.iterations, monitor, stepped)
    if run.stopped_because == "converged" and collapsed(planned, run.best):
        again = begin(
            objective, solver, gentle_start(planned, settings.seed, budget), settings.seed
        )
        advance(objective, solver, again, budget, settings.iterations, monitor)
        run = min(run, again, key=lambda one: one.records[-1])
    if (
        run.stopped_because == "converged"
        and settings.init is None
        and is_worth_restarting(planned)
    ):
        run = _restarted(planned, run, settings, budget)
    objective.redraw(run.best, 0)
    values = planned.layout.views(run.best)
    return Outcome(
        to_host(run.best),
        run.records[-1],
        [one.scales(values) if isinstance(one, Normalized) else None for one in objective.passes],
        objective.data(run.best)[0],
        objective.exact,
        run.history,
        run.best_iteration,
        run.stopped_because,
        budget.clock() - began,
    )
