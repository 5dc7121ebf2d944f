"""Fitting one recipe to one database, from one start or the best of several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from latentdb.autodiff import Parameters
from latentdb.errors import Error
from latentdb.fitted.member import Link, Member, Recipe
from latentdb.kernels import Array, Device, threads, to_host
from latentdb.likelihoods import Likelihood
from latentdb.models import Batch, Scorer
from latentdb.objectives import Normalized
from latentdb.solvers import SGD, Budget, Run, advance, begin
from latentdb.solvers.driver import restore, snapshot
from latentdb.tables import Database, Floats, Table
from latentdb.training.checkpoint import Record, deciding
from latentdb.training.cluster import alone, as_tasks, spread
from latentdb.training.opening import collapsed, gentle_start, opening
from latentdb.training.options import Options
from latentdb.training.plan import Plan, plan
from latentdb.training.start import start

FLOAT32_RANGE = (1e-6, 1e9)
"""Values outside it have squares, or sums of squares, that float32 cannot hold."""
FLOAT64_RANGE = (1e-100, 1e100)
SHORT_PASS = 4e7
"""Below this many operations, moving parameters between cores costs what the second saves."""
ESTIMATIONS, TYPICAL_CELLS = 6, 1 << 16
"""A likelihood's open settings and the parameters are fitted in turn, at most this often."""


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
    judge: Callable[[Member], float] | None = None

    def plan(self) -> Plan:
        device = device_for(self.database, self.recipe, self.options)
        return plan(self.database, self.recipe, device)

    def starts(self) -> list["Job"]:
        """One job for each. Only the first takes `init`; the others would merely repeat it."""
        first = replace(self.options, starts=1)
        rest = [replace(first, seed=first.seed + n, init=None) for n in range(self.options.starts)]
        return [replace(self, options=options) for options in [first, *rest[1:]]]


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
            deciders = job.database.tables, job.recipe, deciding(job.options), bool(job.judge)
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


def _minimize(planned: Plan, job: Job, budget: Budget) -> Outcome:
    """One thread feeds a GPU, and is also fastest where a pass is a few short scatters."""
    objective = planned.objective
    cores = any(len(block.shape) > 2 for block in planned.layout.blocks.values())
    short = objective.cost < SHORT_PASS and all(one.closed for one in objective.passes)
    with threads.limit(1 if objective.device.torch or (short and not cores) else threads.count()):
        return _run(planned, job, budget)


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
        init = opening(planned, seed, budget.share(0.5)) if init is None else init
        run = begin(objective, solver, objective.device.vector(start(planned, seed, init)), seed)

    def judged(vector: Array) -> float:
        assert job.judge
        values = planned.layout.views(to_host(vector))
        return job.judge(
            Member(planned.recipe, planned.layout, planned.scorers, values, objective.device)
        )

    def stepped(run: Run) -> None:
        memory.progress(run, budget.clock() - began)

    monitor = judged if job.judge and isinstance(solver, SGD) else None
    advance(objective, solver, run, budget, options.iterations, monitor, stepped)
    if run.stopped_because == "converged" and collapsed(planned, run.best):
        again = begin(objective, solver, gentle_start(planned, options.seed, budget), options.seed)
        advance(objective, solver, again, budget, options.iterations, monitor)
        run = min(run, again, key=lambda one: one.records[-1])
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


def _best(job: Job, outcomes: Sequence[Outcome], planned: Plan | None = None) -> Trained:
    best = min(outcomes, key=lambda outcome: outcome.figure)
    layout, scorers = (
        (planned.layout, planned.scorers) if planned else job.recipe.bind(job.database)
    )
    device = planned.objective.device if planned else Device()
    return Trained(
        Member(job.recipe, layout, scorers, layout.views(best.vector), device),
        tuple(Link(scales=None if own is None else np.asarray(own)) for own in best.scales),
        best.solver,
        best.loss,
        best.loss_is_exact,
        [(iteration, seconds, loss) for iteration, seconds, loss in best.history],
        best.best_iteration,
        best.stopped_because,
        [outcome.figure for outcome in outcomes],
    )


def _on_workers(jobs: Sequence[Job], budget: Budget) -> list[Trained]:
    """Every start of every job is a task, unless the checkpoint has its outcome."""
    cluster, starts = jobs[0].options.cluster, [one for job in jobs for one in job.starts()]
    memories = [Memory(one, budget) for one in starts]
    left = [
        (one, memory) for one, memory in zip(starts, memories, strict=True) if not memory.outcome
    ]
    spent = [memory.outcome.seconds for memory in memories if memory.outcome]
    budget.clock.skipped += max([sum(spent) / sum(cluster.workers().values()), *spent])
    fresh = as_tasks(
        cluster,
        lambda one, own: _minimize(one.plan(), one, own),
        [replace(one, options=alone(one.options)) for one, _ in left],
        budget,
        lambda at, outcome: left[at][1].finish(outcome),
    )
    outcomes = (memory.outcome or fresh.pop(0) for memory in memories)
    return [_best(job, [next(outcomes) for _ in range(job.options.starts)]) for job in jobs]


def train(
    database: Database,
    recipe: Recipe,
    options: Options,
    budget: Budget,
    judge: Callable[[Member], float] | None = None,
) -> Trained:
    """`judge` scores a member on hidden cells, lower being better; `sgd` stops early by it."""
    trained = _best_start(Job(database, recipe, options, judge), budget)
    for _ in range(ESTIMATIONS):
        member = trained.member
        likelihoods = tuple(
            loss.estimated(scorer.table, partial(_typical_scores, scorer, member))
            for loss, scorer in zip(recipe.likelihoods, member.scorers, strict=True)
        )
        if likelihoods == member.recipe.likelihoods:
            break
        again = replace(recipe, likelihoods=likelihoods), replace(options, init=member, starts=1)
        trained = _best_start(Job(database, *again, judge), budget)
    return trained


def _typical_scores(scorer: Scorer, member: Member) -> Floats:
    """Those of a sample of the known cells."""
    table, rng = scorer.table, np.random.default_rng(0)
    if table.unlisted == "zero":
        batch = Batch(table.sample(TYPICAL_CELLS, rng), table.shape)
    else:
        rows = rng.integers(len(table), size=TYPICAL_CELLS)
        features = [table.column(name)[rows] for name in scorer.features]
        dtype = next(iter(member.values.values())).dtype
        columns = np.stack(features, axis=1).astype(dtype) if features else None
        batch = Batch(table.cells[:, rows], table.shape, columns)
    return scorer.scores(Parameters(member.values), batch).value


def _best_start(job: Job, budget: Budget) -> Trained:
    options = job.options
    if options.cluster and options.starts > 1 and options.cluster.can_copy(job.database):
        return _on_workers([job], budget)[0]
    planned = spread(job.plan(), options.cluster, budget)
    outcomes = []
    for n, one in enumerate(job.starts()):
        outcomes.append(_minimize(planned, one, budget.share(1 / (options.starts - n))))
        if budget.spent():
            break
    return _best(job, outcomes, planned)


def train_each(jobs: Sequence[Job], budget: Budget) -> list[Trained]:
    """Fits with equal shares of the time: side by side on a cluster, and otherwise in turn."""
    cluster = jobs[0].options.cluster
    if cluster and len(jobs) > 1 and cluster.can_copy(*{job.database for job in jobs}):
        return _on_workers(jobs, budget)
    return [
        train(job.database, job.recipe, job.options, budget.share(1 / (len(jobs) - n)), job.judge)
        for n, job in enumerate(jobs)
    ]
