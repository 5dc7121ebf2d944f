"""One start of one job, minimized, and kept in the checkpoint as it goes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.fitted.member import Member
from latentdb.kernels import Array, threads, to_host
from latentdb.objectives import Normalized
from latentdb.solvers import SGD, Budget, Run, advance, begin
from latentdb.solvers.driver import restore, snapshot
from latentdb.tables import Floats
from latentdb.training.checkpoint import Record, deciding
from latentdb.training.init.start import start
from latentdb.training.init.strategies import (
    collapsed,
    gentle_start,
    initialization,
    is_worth_restarting,
)
from latentdb.training.job import Job
from latentdb.training.options import Options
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
    solver: str
    loss: float
    loss_is_exact: bool
    history: list[Any]
    best_iteration: int
    stopped_because: str
    seconds: float


class Memory:
    """One start's record in the checkpoint, if the fit keeps one."""

    def __init__(self, job: Job, budget: Budget) -> None:
        self.checkpoint, self.budget = job.options.checkpoint, budget
        self.saved: Record = {}
        if self.checkpoint:
            deciders = job.database.tables, job.recipe, deciding(job.options), bool(job.monitor)
            self.name = self.checkpoint.name(*deciders)
            self.saved = self.checkpoint.recall(self.name) or {}

    @property
    def outcome(self) -> Outcome | None:
        return Outcome(**self.saved) if "vector" in self.saved else None

    def progress(self, run: Run, seconds: float) -> None:
        # A step that was cut short is no step of the uninterrupted fit.
        if self.checkpoint and self.checkpoint.due and not self.budget.spent():
            self.checkpoint.keep(self.name, snapshot(run) | {"seconds": seconds})

    def finish(self, outcome: Outcome) -> None:
        if self.checkpoint and not self.budget.interrupt.is_set():
            self.checkpoint.keep(self.name, vars(outcome) | {"vector": outcome.vector.copy()})


def minimize(planned: Plan, job: Job, budget: Budget) -> Outcome:
    """One thread feeds a GPU, and is also fastest where a pass is a few short scatters."""
    objective = planned.objective
    cores = any(len(block.shape) > 2 for block in planned.layout.blocks.values())
    short = objective.cost < SHORT_PASS and all(one.closed for one in objective.passes)
    with threads.limit(1 if objective.device.torch or (short and not cores) else threads.count()):
        return _run(planned, job, budget)


def _restarted(planned: Plan, leader: Run, options: Options, budget: Budget) -> Run:
    """Further starts, each followed to its end only if it soon leads where the best had got."""
    objective, solver = planned.objective, planned.solver
    for seed in np.random.default_rng(options.seed).integers(1 << 20, size=RESTARTS).tolist():
        if budget.spent():
            break
        vector = objective.device.vector(
            start(planned, seed, initialization(planned, seed, budget))
        )
        restart = advance(objective, solver, begin(objective, solver, vector, seed), budget, HEAT)
        if restart.records[-1] < leader.records[: HEAT + 1][-1]:
            advance(objective, solver, restart, budget, options.iterations)
            leader = min(leader, restart, key=lambda one: one.records[-1])
    return leader


def _run(planned: Plan, job: Job, budget: Budget) -> Outcome:
    """One start. After a kill it goes on from its record, and the clock with it."""
    objective, solver, options = planned.objective, planned.solver, job.options
    memory, began = Memory(job, budget), budget.clock()
    budget.clock.skipped += memory.saved.get("seconds", 0.0)
    if memory.outcome:
        return memory.outcome
    if memory.saved:
        run = begin(objective, solver, objective.device.vector(memory.saved["state.vector"]), 0)
        restore(run, {name: saved for name, saved in memory.saved.items() if name != "seconds"})
    else:
        init, seed = options.init, options.seed
        init = initialization(planned, seed, budget.share(0.5)) if init is None else init
        run = begin(objective, solver, objective.device.vector(start(planned, seed, init)), seed)

    def monitored(vector: Array) -> float:
        assert job.monitor
        values = planned.layout.views(to_host(vector))
        return job.monitor(
            Member(planned.recipe, planned.layout, planned.scorers, values, objective.device)
        )

    def stepped(run: Run) -> None:
        memory.progress(run, budget.clock() - began)

    monitor = monitored if job.monitor and isinstance(solver, SGD) else None
    advance(objective, solver, run, budget, options.iterations, monitor, stepped)
    if run.stopped_because == "converged" and collapsed(planned, run.best):
        again = begin(objective, solver, gentle_start(planned, options.seed, budget), options.seed)
        advance(objective, solver, again, budget, options.iterations, monitor)
        run = min(run, again, key=lambda one: one.records[-1])
    if run.stopped_because == "converged" and options.init is None and is_worth_restarting(planned):
        run = _restarted(planned, run, options, budget)
    objective.redraw(run.best, 0)
    values = planned.layout.views(run.best)
    outcome = Outcome(
        to_host(run.best),
        run.records[-1],
        [one.scales(values) if isinstance(one, Normalized) else None for one in objective.passes],
        str(solver),
        objective.data(run.best)[0],
        objective.exact,
        run.history,
        run.best_iteration,
        run.stopped_because,
        budget.clock() - began,
    )
    memory.finish(outcome)
    return outcome
