"""Fitting one recipe to one database, from one start or the best of several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from latentdb.autodiff import Parameters
from latentdb.cluster import alone, as_tasks, spread
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.kernels import Device
from latentdb.models import Batch, Scorer
from latentdb.solvers import SGD, Budget, parse_solver
from latentdb.tables import Database, Floats
from latentdb.training.job import Job, Trained
from latentdb.training.minimizing import Memory, Outcome, minimize
from latentdb.training.options import Options
from latentdb.training.plan import Plan

ESTIMATIONS, TYPICAL_CELLS = 6, 1 << 16
"""A likelihood's open settings and the parameters are fitted in turn, at most this often."""


def _best(job: Job, outcomes: Sequence[Outcome], planned: Plan | None = None) -> Trained:
    best = min(outcomes, key=lambda outcome: outcome.figure)
    layout, scorers = (
        (planned.layout, planned.scorers) if planned else job.recipe.bind(job.database)
    )
    device = planned.objective.device if planned else Device()
    return Trained(
        Member(job.recipe, layout, scorers, layout.views(best.vector), device),
        tuple(Calibrator(scales=None if own is None else np.asarray(own)) for own in best.scales),
        best.solver,
        best.loss,
        best.loss_is_exact,
        [(iteration, seconds, loss) for iteration, seconds, loss in best.history],
        best.best_iteration,
        best.stopped_because,
        [outcome.figure for outcome in outcomes],
        best.figure if job.monitor and isinstance(parse_solver(best.solver), SGD) else None,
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
        lambda one, own: minimize(one.plan(), one, own),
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
    monitor: Callable[[Member], float] | None = None,
) -> Trained:
    """`judge` scores a member on held-out cells, lower being better; `sgd` stops early by it."""
    trained = _best_start(Job(database, recipe, options, monitor), budget)
    for _ in range(ESTIMATIONS):
        member = trained.member
        likelihoods = tuple(
            loss.estimated(scorer.table, partial(_typical_scores, scorer, member))
            for loss, scorer in zip(recipe.likelihoods, member.scorers, strict=True)
        )
        if likelihoods == member.recipe.likelihoods:
            break
        again = replace(recipe, likelihoods=likelihoods), replace(options, init=member, starts=1)
        trained = _best_start(Job(database, *again, monitor), budget)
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
        outcomes.append(minimize(planned, one, budget.share(1 / (options.starts - n))))
        if budget.spent():
            break
    return _best(job, outcomes, planned)


def train_each(jobs: Sequence[Job], budget: Budget) -> list[Trained]:
    """Fits with equal shares of the time: side by side on a cluster, and otherwise in turn."""
    cluster = jobs[0].options.cluster
    if cluster and len(jobs) > 1 and cluster.can_copy(*{job.database for job in jobs}):
        return _on_workers(jobs, budget)
    return [
        train(job.database, job.recipe, job.options, budget.share(1 / (len(jobs) - n)), job.monitor)
        for n, job in enumerate(jobs)
    ]
