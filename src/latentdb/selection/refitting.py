"""The chosen members, fitted again on everything."""

from dataclasses import replace

from latentdb.selection.constants import WELL_STACKED, WORTH_A_REFIT
from latentdb.selection.ensembles.combining import Choice
from latentdb.selection.search import Search, Trial
from latentdb.solvers import Budget
from latentdb.tables import Database
from latentdb.training.executor import Executor
from latentdb.training.job import Job, Trained
from latentdb.training.trainer import train


def refit(database: Database, choice: Choice, search: Search, budget: Budget) -> list[Trained]:
    """Each member gets time in proportion to its trial's. A second stage needs some after them."""
    budget, settings = budget.share(0.5 if choice.stacked else 1), search.request.settings
    costs = [sum(s.trained.history[-1][1] for s in t.lineage) + 1e-9 for t in choice.trials]
    thin = all(one.share < WORTH_A_REFIT for one in search.holdouts[0].held_out)
    if search.may_skip_refit and (thin or budget.spent(1.3 * sum(costs))):
        return [replace(t.trained, member=t.trained.member.over(database)) for t in choice.trials]

    # With many facts, a few more steps move the scores too little to outdate their calibration.
    goes_on = choice.stacked and min(map(len, database.tables)) >= WELL_STACKED
    goes_on = goes_on and not (search.is_large_graph or settings.iterations)

    def again(at: int, stage: Budget) -> Trained:
        trial, stage = choice.trials[at], replace(stage, stage="Fitting on everything")
        job, tried = Job(database, trial.recipe, settings), trial.trained
        replays = choice.stacked or settings.iterations or tried.solver.stochastic
        if trial.recipe.model.direct or not (replays or tried.monitored is not None):
            return train(job, stage, tried)
        if replays and not goes_on and not stage.spent(1.3 * costs[at]):
            return _replay(job, trial, stage)
        steps = sum(step.trained.best_iteration for step in trial.lineage)
        # A solver that learns its penalty does so afresh, at the pace of the trial.
        steps = steps if tried.solver.learns_penalty else max(steps // 4, 3)
        return _as_tried(train(job.but(iterations=steps), stage, tried), tried)

    count = len(choice.trials)
    small = count if search.side_by_side and not search.is_large_graph else 0
    return Executor().map(
        again, range(count), budget, database, [1] * count if small else costs, small=small
    )


def _replay(job: Job, trial: Trial, budget: Budget) -> Trained:
    """A calibration holds for a fit that has gone just as far as the one it was made on."""
    before, tried = _replay(job, trial.warm, budget) if trial.warm else None, trial.trained
    job = replace(job, recipe=replace(trial.recipe, solver=replace(tried.solver, tolerance=0.0)))
    fit = train(job.but(iterations=tried.best_iteration), budget, before)
    return _as_tried(fit, tried)


def _as_tried(fit: Trained, tried: Trained) -> Trained:
    """Its steps were counted out by the trial, whose reason to stop is the real one."""
    stopped = tried.stopped_because if fit.stopped_because == "iterations" else fit.stopped_because
    member = replace(fit.member, recipe=tried.member.recipe)
    return replace(fit, member=member, solver=tried.solver, stopped_because=stopped)
