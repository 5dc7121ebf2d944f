"""`fit`: read, choose on hidden cells, calibrate, and refit on everything."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.fitted import FittedModel
from latentdb.fitted.answerer import answerers
from latentdb.fitted.member import Link, Recipe
from latentdb.kernels import threads
from latentdb.solvers import Budget, budget_of
from latentdb.tables import Database
from latentdb.training.calibration import FEWEST_CASES, calibrated
from latentdb.training.checkpoint import checkpointed
from latentdb.training.choice import choose, first_guess, fixed_recipe, following_init
from latentdb.training.cluster import connected
from latentdb.training.holdout import Holdout, hide
from latentdb.training.options import Options, parse_options, read_for
from latentdb.training.probes import Probe
from latentdb.training.search import Search, Trial
from latentdb.training.summary import summarize
from latentdb.training.trainer import Trained, train

log = logging.getLogger("latentdb")

FOLDS = 10
ENOUGH_HIDDEN, MOST_HIDDEN = 150, 100_000
"""Small data pools folds until it has the first number of cases; large data hides a thinner fold."""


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
        database = read_for(data, settings, reading)
        with checkpointed(database, settings, budget) as settings:
            return learn(database, settings, budget)


def default_seconds(database: Database) -> float:
    """The time limit of a search for which the user sets none."""
    return float(f"{min(20 + sum(map(len, database.tables)) / 500, 1200):.1g}")


def learn(
    database: Database,
    options: Options,
    budget: Budget,
    given: Holdout | None = None,
    outer: Holdout | None = None,
) -> FittedModel:
    """`given` is a user's own validation split, and `outer` the test that hid cells of the database."""
    began, options = budget.clock(), following_init(options)
    recipe = fixed_recipe(database, options)
    if recipe is None and options.max_seconds is None:
        budget = replace(budget, deadline=min(budget.deadline, began + default_seconds(database)))
        if outer is None:
            log.info(
                "Choosing a model for up to %g s; --max-seconds sets that.",
                default_seconds(database),
            )
    # Counts have no free scale to estimate, unless they are fitted by least squares.
    needs_hidden = (
        recipe is None or given or (options.calibrate and _has_calibration(database, recipe))
    )
    holdouts = (
        [given] if given else holdouts_for(database, options.seed, outer) if needs_hidden else []
    )
    search = Search(holdouts, options, budget.share(0.95 if given else 0.5 if recipe else 0.75))
    trial = None
    if holdouts:
        trial = search.trial(recipe) if recipe else choose(search)
        final = trial.trained if given else _refit(database, trial, options, budget)
    else:
        if needs_hidden:
            log.info(
                "The data are too thin to hide cells from, so nothing is chosen or checked on them."
            )
        final = train(database, recipe or first_guess(database, options), options, budget)
    links = _links(database, final, trial if options.calibrate else None)
    for table, link in zip(database.tables, links, strict=True):
        if options.calibrate and table.kind == "facts" and link.knots is None:
            log.info(
                "%s gets scores, not probabilities: those need %d true and %d false cells to hide.",
                *(table.name, FEWEST_CASES, FEWEST_CASES),
            )
    summary = summarize(database, final, trial, search.log, budget.clock() - began)
    return FittedModel(database, [final.member], links, summary, final.history, options.missing)


def _has_calibration(database: Database, recipe: Recipe) -> bool:
    pairs = zip(database.tables, recipe.likelihoods, strict=True)
    return any(table.kind in ("facts", "classes") or loss.has_spread for table, loss in pairs)


def holdouts_for(database: Database, seed: int, outer: Holdout | None) -> list[Holdout]:
    """None where the data are too thin."""
    folds = max(FOLDS, sum(map(len, database.tables)) // MOST_HIDDEN)
    least = 3 * FEWEST_CASES if len(database.tables) > 1 else 0
    holdouts: list[Holdout] = []
    cases = 0
    while cases < ENOUGH_HIDDEN and len(holdouts) < folds:
        holdouts.append(hide(database, len(holdouts), folds, seed + 1, outer, least=least))
        cases += sum(np.count_nonzero(hidden.listed.values) for hidden in holdouts[-1].hidden)
    usable = [one for one in holdouts if all(map(len, one.training.tables))]
    return usable if cases >= FEWEST_CASES else []


def _refit(database: Database, trial: Trial, options: Options, budget: Budget) -> Trained:
    """A calibration holds for a fit that has gone as far as the one it was made on."""
    hidden = trial.trained
    hurried = budget.spent() or budget.seconds < 0.8 * hidden.history[hidden.best_iteration][1]
    if hurried or not (hidden.solver.startswith("sgd") or options.iterations):
        options = replace(options, init=hidden.member, starts=1)
    elif hidden.solver.startswith("sgd"):
        options = replace(options, iterations=hidden.best_iteration)
    return train(database, trial.recipe, options, budget.share(1, "Fitting on everything"))


def _links(database: Database, final: Trained, trial: Trial | None) -> list[Link]:
    """Without hidden cells, the spread of an interval comes from the fit's own errors."""
    links = []
    for at, (table, link) in enumerate(zip(database.tables, final.links, strict=True)):
        if trial and trial.verdict.figures[at]:
            link = replace(trial.verdict.links[at], scales=link.scales)
        elif (
            table.kind in ("counts", "measurements")
            and final.member.recipe.likelihoods[at].has_spread
        ):
            weights = np.ones(len(table)) if table.weights is None else table.weights
            seen = Probe(table.cells, table.values, weights, table.columns)
            some = seen.take(np.arange(0, len(table), math.ceil(len(table) / 10_007)))
            link = calibrated([(answerers(database, [final.member], final.links)[at], some)])
        links.append(link)
    return links
