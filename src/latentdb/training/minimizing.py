"""One start of one job, minimized, and kept in the checkpoint as it goes."""

from dataclasses import dataclass
from typing import Any

from latentdb.kernels import Array, threads, to_host
from latentdb.objectives import Normalized
from latentdb.solvers import Budget, Run, advance, begin
from latentdb.solvers.driver import restore, snapshot
from latentdb.tables import Floats
from latentdb.training.checkpoint import Record
from latentdb.training.init.annealing import annealed, is_worth_annealing
from latentdb.training.init.start import start
from latentdb.training.init.strategies import collapsed, gentle_start, initialization
from latentdb.training.job import Job, Settings
from latentdb.training.plan import Plan

SHORT_PASS = 4e7
"""Below this many operations, moving parameters between cores costs what the second saves."""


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
    allowed = threads.count()
    with threads.limit(1 if objective.device.torch or (short and not cores) else allowed):
        return _run(planned, begun, budget, allowed)


def _init(planned: Plan, settings: Settings, budget: Budget, allowed: int) -> Any:
    if settings.init is not None:
        return settings.init
    if settings.iterations is None and is_worth_annealing(planned):
        with threads.limit(allowed):
            return annealed(planned, settings.seed, budget)
    return initialization(planned, settings.seed, budget)


def _run(planned: Plan, begun: Start, budget: Budget, allowed: int) -> Outcome:
    """One start. After a kill it goes on from its record, and the clock with it."""
    objective, solver, job, saved = planned.objective, planned.solver, begun.job, begun.saved
    settings, began = job.settings, budget.clock() - saved.get("seconds", 0.0)
    if saved:
        run = begin(objective, solver, objective.device.vector(saved["state.vector"]), 0)
        restore(run, {name: saved for name, saved in saved.items() if name != "seconds"})
    else:
        init, seed = _init(planned, settings, budget.share(0.5), allowed), settings.seed
        run = begin(objective, solver, objective.device.vector(start(planned, seed, init)), seed)

    def monitored(vector: Array) -> float:
        assert job.monitor
        return job.monitor(planned.member(to_host(vector)))

    def stepped(run: Run) -> None:
        begun.progress(run, budget.clock() - began, budget)

    monitor = monitored if job.is_monitored else None
    advance(objective, solver, run, budget, settings.iterations, monitor, stepped)
    settled = run.stopped_because == "converged" or (monitor and not solver.stochastic)
    if settled and collapsed(planned, run.best) and not budget.spent():
        again = begin(
            objective, solver, gentle_start(planned, settings.seed, budget), settings.seed
        )
        advance(objective, solver, again, budget, settings.iterations, monitor)
        run = min(run, again, key=lambda one: one.records[-1])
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
