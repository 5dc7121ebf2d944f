"""Fitting one recipe to one database, from one start or the best of several."""

from dataclasses import replace
from functools import partial

import numpy as np

from latentdb.autodiff import Parameters
from latentdb.fitted.member import Calibrator, Member
from latentdb.models import Batch, Scorer
from latentdb.solvers import Budget
from latentdb.tables import Floats
from latentdb.training.filtering import fit_filter
from latentdb.training.job import Job, Trained
from latentdb.training.minimizing import Outcome, Start, minimize

ESTIMATIONS, TYPICAL_CELLS = 6, 1 << 16
"""A likelihood's open settings and the parameters are fitted in turn, at most this often."""


def train(job: Job, budget: Budget, warm: Trained | None = None) -> Trained:
    """Fit the job's recipe: from its own starts, or on from an earlier fit."""
    if job.recipe.model.direct:
        return fit_filter(job, budget, warm)
    running = job.after(warm) if warm else job
    trained = _best_start(running, budget)
    for _ in range(ESTIMATIONS):
        member = trained.member
        likelihoods = tuple(
            loss.estimated(scorer.table, partial(_typical_scores, scorer, member))
            for loss, scorer in zip(job.recipe.likelihoods, member.scorers, strict=True)
        )
        if likelihoods == member.recipe.likelihoods:
            break
        again = replace(running, recipe=replace(running.recipe, likelihoods=likelihoods))
        trained = _best_start(again.but(init=member, starts=1), budget)
    if warm and running.recipe is not job.recipe:  # The shorter steps are no part of the recipe.
        recipe = replace(trained.member.recipe, solver=job.recipe.solver)
        return replace(trained, member=replace(trained.member, recipe=recipe), solver=warm.solver)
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
    """Only the first start takes `init`; the others would merely repeat it."""
    settings = job.settings
    later = (job.but(seed=settings.seed + n, init=None) for n in range(1, settings.starts))
    starts = [Start(one) for one in (job, *later)]
    budget.clock.skipped += sum(one.saved.get("seconds", 0.0) for one in starts)
    left = [one for one in starts if not one.outcome]

    def run(start: Start, budget: Budget) -> Outcome | None:
        if start.job.settings.seed != settings.seed and budget.spent():
            return None
        return minimize(settings.executor.spread(job.plan, budget), start, budget)

    def finished(at: int, outcome: Outcome | None) -> None:
        left[at].finish(outcome, budget)

    settings.executor.map(run, left, budget, job.database, finished=finished)
    outcomes, planned = [one.outcome for one in starts if one.outcome], job.plan
    best = min(outcomes, key=lambda outcome: outcome.figure)
    return Trained(
        planned.member(best.vector),
        tuple(Calibrator(scales=None if own is None else np.asarray(own)) for own in best.scales),
        planned.solver,
        best.loss,
        best.loss_is_exact,
        [(iteration, seconds, loss) for iteration, seconds, loss in best.history],
        best.best_iteration,
        best.stopped_because,
        [outcome.figure for outcome in outcomes],
        best.figure if job.is_monitored else None,
    )
