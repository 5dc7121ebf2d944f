"""`fit`: read, choose on held-out cells, calibrate, and refit on everything."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentdb.api.model import FittedModel
from latentdb.api.options import parse_options, read_for
from latentdb.cluster import Scattered, connected, read_on_workers
from latentdb.fitted.answerer import answerers
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.kernels import threads
from latentdb.readers import read
from latentdb.selection.choice import choose, first_guess, fixed_recipe, following_init
from latentdb.selection.combining import Choice
from latentdb.selection.search import Search, Trial, resume
from latentdb.selection.stacking import refresh
from latentdb.selection.summary import summarize
from latentdb.solvers import SGD, Budget, Variational, budget_of, parse_solver
from latentdb.tables import Database
from latentdb.training.checkpoint import checkpointed
from latentdb.training.job import Job, Trained
from latentdb.training.options import Options
from latentdb.training.trainer import train, train_each
from latentdb.validation.calibration import FEWEST_CASES, calibrated, prior_shifted
from latentdb.validation.samples import ValidationSample
from latentdb.validation.splits import Holdout, hide

log = logging.getLogger("latentdb")

FOLDS = 10
ENOUGH_HELD_OUT, MOST_HELD_OUT = 200, 30_000
"""Small data pools folds until it has the first number of cases; large hides a thinner fold."""


def fit(data: Any, **options: Any) -> FittedModel:
    """Learn a model of anything that `latentdb.read` reads, or of a `Database`.

    With no options it chooses the model, its rank and its penalty, and calibrates its answers.
    docs/fitting.md describes the options: model, likelihood, rank, penalty, solver, nonnegative,
    features, prior, init, starts, seed, iterations, max_seconds, calibrate, missing, threads,
    device, cluster, checkpoint and resume. Those of `latentdb.read` are taken too.
    """
    settings, reading = parse_options(options)
    with (
        budget_of(settings.max_seconds) as budget,
        threads.limit(settings.threads),
        connected(settings) as settings,
    ):
        database, whole = _read(data, settings, reading)
        with checkpointed(database, settings, budget) as settings:
            model = learn(database, settings, budget)
        if database is whole:
            return model
        members = [member.over(whole) for member in model.members]
        return FittedModel(
            whole, members, model.calibrators, model.summary, model.history, model.missing
        )


def _read(data: Any, options: Options, reading: dict[str, Any]) -> tuple[Database, Database]:
    """The database to fit, and the one for the model to hold. They differ if workers hold cells."""
    # A search needs all the cells wherever it runs, so only a named model can do without.
    on_workers = options.cluster and options.model
    reader = partial(read_on_workers, options.cluster) if on_workers else read
    database = read_for(data, options, reading, reader)
    if not isinstance(table := database.tables[0], Scattered):
        return database, database
    whole = replace(database, tables=(table.on_disk,))
    return database if _can_stay_scattered(database, options) else whole, whole


def _can_stay_scattered(database: Database, options: Options) -> bool:
    """Whether the fit asks nothing of the cells but sums over them."""
    recipe = fixed_recipe(database, following_init(options))
    if recipe and not any(part.reads_cells for part in recipe.model.parts):
        planned = Job(database, recipe, options).plan()
        if (
            not isinstance(planned.solver, SGD | Variational)
            and planned.objective.passes[0].adds_up
        ):
            return True
    options.cluster.remark(
        "This fit needs all the cells on this machine. They stay on the workers under one --rank, "
        "an elementwise likelihood, and --solver lbfgs, als or multiplicative."
    )
    return False


def default_seconds(database: Database) -> float:
    """The time limit of a search for which the user sets none."""
    return float(f"{min(20 + sum(table.count for table in database.tables) / 500, 1200):.1g}")


def learn(
    database: Database,
    options: Options,
    budget: Budget,
    given: Holdout | None = None,
    outer: Holdout | None = None,
) -> FittedModel:
    """`given` is a user's validation split, and `outer` the test that hid cells of the data."""
    began, options = budget.clock(), following_init(options)
    recipe, seconds = fixed_recipe(database, options), options.max_seconds
    if seconds is None or seconds == math.inf:
        seconds = default_seconds(database)
    if recipe is None and options.max_seconds is None:
        budget = replace(budget, deadline=min(budget.deadline, began + seconds))
        if outer is None:
            log.info("Choosing a model for up to %g s; --max-seconds sets that.", seconds)
    # Counts have no free scale to estimate, unless they are fitted by least squares.
    needs_holdout = (
        recipe is None or given or (options.calibrate and _has_calibration(database, recipe))
    )
    holdouts = (
        [given] if given else holdouts_for(database, options.seed, outer) if needs_holdout else []
    )
    # What is left is for combining the trials, and for the fit on everything.
    share = (0.95 if given else 0.5) if recipe else (0.85 if given else 0.62)
    search, choice = Search(holdouts, options, budget.share(share), seconds), None
    if holdouts:
        choice = Choice.alone(search.trial(recipe)) if recipe else choose(search)
        fits = (
            [t.trained for t in choice.trials]
            if given
            else _refit(database, choice, options, budget)
        )
        members = [*(fit.member for fit in fits), *choice.members[len(fits) :]]
        members = members if given else refresh(database, members)
    else:
        if needs_holdout:
            log.info(
                "The data are too thin to hide cells from, so nothing is chosen or checked on them."
            )
        fits = [train(database, recipe or first_guess(database, options), options, budget)]
        members = [fits[0].member]
    calibrators = _calibrators(database, members, fits[0], choice, options.calibrate)
    if choice and len(members) > len(fits) and not (given or outer):
        own = answerers(database, members, calibrators)
        calibrators = [
            prior_shifted(one, options.missing, options.seed, search.work) for one in own
        ]
    for table, calibrator in zip(database.tables, calibrators, strict=True):
        if options.calibrate and table.kind == "facts" and calibrator.knots is None:
            log.info(
                "%s gets scores, not probabilities: those need %d true and %d false cells to hide.",
                *(table.name, FEWEST_CASES, FEWEST_CASES),
            )
    summary = summarize(database, fits, choice, search.log, budget.clock() - began)
    if outer is None and "repeat_with" in summary:
        log.info("To fit this choice without the search: %s", summary["repeat_with"])
    return FittedModel(database, members, calibrators, summary, fits[0].history, options.missing)


def _has_calibration(database: Database, recipe: Recipe) -> bool:
    pairs = zip(database.tables, recipe.likelihoods, strict=True)
    return any(table.kind in ("facts", "classes") or loss.has_spread for table, loss in pairs)


def holdouts_for(database: Database, seed: int, outer: Holdout | None) -> list[Holdout]:
    """None where the data are too thin."""
    folds = max(FOLDS, sum(table.count for table in database.tables) // MOST_HELD_OUT)
    if isinstance(table := database.tables[0], Scattered):
        held_out = table.hide(folds, seed + 1)
        return [Holdout(replace(database, tables=(held_out.training,)), (held_out,))]
    least = 3 * FEWEST_CASES if len(database.tables) > 1 else 0
    holdouts: list[Holdout] = []
    cases = 0
    while cases < ENOUGH_HELD_OUT and len(holdouts) < folds:
        holdouts.append(hide(database, len(holdouts), folds, seed + 1, outer, least=least))
        cases += sum(
            int(np.count_nonzero(held_out.listed.values)) for held_out in holdouts[-1].held_out
        )
    usable = [one for one in holdouts if all(map(len, one.training.tables))]
    return usable if cases >= FEWEST_CASES else []


def _refit(database: Database, choice: Choice, options: Options, budget: Budget) -> list[Trained]:
    """Each member's fit on everything, with time in proportion to its trial's."""
    stacked, fits = len(choice.members) > len(choice.trials), []
    # Offsets take a moment after it.
    budget = budget.share(0.8 if stacked else 1)
    costs = [sum(s.trained.history[-1][1] for s in t.lineage) + 1e-9 for t in choice.trials]
    for n, trial in enumerate(choice.trials):
        stage, own = budget.share(costs[n] / sum(costs[n:]), "Fitting on everything"), options
        stopped_early = stacked or options.iterations or trial.trained.solver.startswith("sgd")
        if stopped_early and stage.seconds > 1.3 * costs[n]:
            fits.append(_replay(database, trial, options, stage))
            continue
        if stopped_early:
            steps = sum(step.trained.best_iteration for step in trial.lineage)
            own = replace(options, iterations=max(steps // 4, 3))
        fits += resume([Job(database, trial.recipe, own)], [trial.trained], stage)
    return fits


def _replay(database: Database, trial: Trial, options: Options, budget: Budget) -> Trained:
    """A calibration holds for a fit that has gone just as far as the one it was made on."""
    before = trial.warm and _replay(database, trial.warm, options, budget)
    options = replace(options, iterations=trial.trained.best_iteration)
    solver = replace(parse_solver(trial.trained.solver), tolerance=0.0)
    job = Job(database, replace(trial.recipe, solver=str(solver)), options)
    (fit,) = resume([job], [before], budget) if before else train_each([job], budget)
    member = replace(fit.member, recipe=trial.recipe)
    stopped = (
        trial.trained.stopped_because
        if fit.stopped_because == "iterations"
        else fit.stopped_because
    )
    return replace(fit, member=member, solver=trial.trained.solver, stopped_because=stopped)


def _calibrators(
    database: Database,
    members: Sequence[Member],
    final: Trained,
    choice: Choice | None,
    calibrate: bool,
) -> list[Calibrator]:
    """Without held-out cells, the spread of an interval comes from the fit's own errors."""
    calibrators = []
    for at, (table, calibrator) in enumerate(zip(database.tables, final.calibrators, strict=True)):
        calibrator = (
            replace(calibrator, weights=choice.validation.calibrators[at].weights)
            if choice
            else calibrator
        )
        if choice and calibrate and choice.validation.metrics[at]:
            calibrator = replace(choice.validation.calibrators[at], scales=calibrator.scales)
        elif (
            table.kind in ("counts", "measurements")
            and final.member.recipe.likelihoods[at].has_spread
        ):
            weights = np.ones(len(table)) if table.weights is None else table.weights
            seen = ValidationSample(table.cells, table.values, weights, table.columns)
            some = seen.take(np.arange(0, len(table), math.ceil(len(table) / 2003)))
            calibrator = calibrated(
                [(answerers(database, members, [calibrator] * len(final.calibrators))[at], some)]
            )
        calibrators.append(calibrator)
    return calibrators
