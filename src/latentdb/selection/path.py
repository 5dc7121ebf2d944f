"""The one path from a database to a model: split, candidates, tune, combine, refit, calibrate."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from latentdb.errors import Error
from latentdb.fitted import Ensemble, answerers
from latentdb.fitted.missing import shares_used
from latentdb.forecasting import time_columns
from latentdb.kernels import threads
from latentdb.models.stack import Stack
from latentdb.selection.candidates import candidates, is_constrained
from latentdb.selection.columns import Checked, Division, default_seconds
from latentdb.selection.constants import (
    COLUMNS_SHARE,
    ENOUGH_HELD_OUT,
    FOLDS,
    LEAST_FOR_COLUMNS,
    MOST_FOLDS,
    MOST_HELD_OUT,
    OUTLIER_SHARE,
)
from latentdb.selection.ensembles.combining import (
    Choice,
    combine,
    is_blended,
    simplest,
    tuning_share,
)
from latentdb.selection.ensembles.stacking import refresh
from latentdb.selection.forecasts import forecast
from latentdb.selection.outliers import without_outliers
from latentdb.selection.readable import Reading
from latentdb.selection.refitting import refit
from latentdb.selection.request import Request
from latentdb.selection.search import Search, is_large_graph
from latentdb.selection.shipping import shipped_calibrators
from latentdb.selection.summary import summarize
from latentdb.selection.tuner import Candidate, tune_all
from latentdb.solvers import Budget
from latentdb.tables import Database
from latentdb.training.job import Job
from latentdb.training.trainer import train
from latentdb.validation.calibration import FEWEST_CASES
from latentdb.validation.gaps import runs_of
from latentdb.validation.splits import Holdout, given_holdout, hide
from latentdb.validation.stand_ins import with_stand_ins

log = logging.getLogger("latentdb")


def learn(
    database: Database,
    request: Request,
    budget: Budget,
    valid: Database | None = None,
    outer: Holdout | None = None,
    to_read: bool = False,
) -> Ensemble:
    """`valid` holds the user's own validation cells, which are never trained on. `outer` is the
    test that has held cells out of this database, which are therefore not known to be zero. With
    `to_read`, the default fit of one tensor gets components beside its predictor."""
    began, seconds = budget.clock(), request.max_seconds
    if seconds is None or seconds == math.inf:
        seconds = default_seconds(sum(t.count for t in database.tables), is_large_graph(database))
    if time_columns(database):
        if valid or outer:
            raise Error(
                "With time, the latest rows are held out. Use evaluate --test, and no --valid."
            )
        return forecast(database, request, seconds, budget)
    division = Division.of(database, request)
    if not division.columns:
        return factorize(database, request, seconds, budget, valid, outer, to_read)[0]
    if request.max_seconds is None:
        seconds = min(seconds, division.enough_seconds)
        budget = replace(budget, deadline=min(budget.deadline, began + seconds))
        if outer is None:
            log.info("Choosing a model for up to %g s; --max-seconds sets that.", seconds)
    factors, checked = None, cast(Checked, {})
    if (part := division.factored).tables:
        own, share = division.for_factors(request, seconds)
        valid = valid and valid.only([table.name for table in part.tables])
        splits = valid if valid and valid.tables else None, division.narrowed(outer)
        factors, checked = factorize(part, own, share * seconds, budget.share(share), *splits)
        seconds *= max(1 - share, LEAST_FOR_COLUMNS)
    model = division.joined(factors, checked, request, seconds, budget.share(COLUMNS_SHARE))
    model.summary |= {"seconds": budget.clock() - began, "cut_short": budget.cut_short}
    return model


def factorize(
    database: Database,
    request: Request,
    seconds: float,
    budget: Budget,
    valid: Database | None,
    outer: Holdout | None,
    to_read: bool = False,
) -> tuple[Ensemble, Checked]:
    """The factor model, and what it was before it saw the held-out cells."""
    began, given, outliers = budget.clock(), database, 0
    if isinstance(request.model, Stack) or not (request.model or is_constrained(database, request)):
        limited = replace(budget, deadline=min(budget.deadline, began + seconds))
        database, outliers = without_outliers(database, limited.share(OUTLIER_SHARE))
    found = candidates(database, request, seconds)
    searching = (
        len(found) > 1
        or found[0].moves > 0
        or not request.model
        or isinstance(request.model, Stack)
    )
    if searching and request.max_seconds is None:
        budget = replace(budget, deadline=min(budget.deadline, began + seconds))
        if outer is None:
            log.info("Choosing a model for up to %g s; --max-seconds sets that.", seconds)
    reading = Reading(database, request)
    studying = threads.start(lambda: reading.beside(seconds, budget) if to_read else None)
    found, request = [reading.settle(one, budget) for one in found], reading.request
    holdouts: Sequence[Holdout] = []
    if valid:
        holdouts = [given_holdout(database, valid)]
    elif searching or (request.calibrate and _has_calibration(database, found[0])):
        holdouts = holdouts_for(database, request.settings.seed, outer)
        if not holdouts:
            log.info("The data are too thin to hold cells out, so nothing is chosen or checked.")
    search, choice = Search(holdouts, request, seconds), None
    if holdouts:
        choice = choose(search, found, budget, searching, refits=not valid)
        trials = choice.trials
        fits = [one.trained for one in trials] if valid else refit(database, choice, search, budget)
        members = [*(fit.member for fit in fits), *choice.members[0][len(fits) :]]
        members = members if valid else refresh(database, members)
    else:
        fits = [train(Job(database, found[0].unaided(), request.settings), budget)]
        members = [fits[0].member]
    if len(members) == 1:
        fits = [reading.mend(fits[0], budget)]
        members = [fits[0].member]
    calibrators = shipped_calibrators(database, members, fits[0], choice, search)
    if choice:
        tried = holdouts, choice.members, choice.validation
        members, calibrators = with_stand_ins(database, members, calibrators, *tried)
    components = studying.result()
    summary = summarize(database, fits, choice, search, budget.clock() - began)
    summary["cut_short"] = budget.cut_short
    if outliers:
        log.info("Gross outliers that the fit ignores: %d. `surprises` lists them.", outliers)
        database, summary["outliers"] = given, outliers
        members = [member.over(given) for member in members]
        components = components and components.over(given)
    summary |= reading.summary(members[0].recipe)
    model = Ensemble(database, members, calibrators, summary, fits[0].history, request.missing)
    model.components = components
    summary |= shares_used(model.answerers, request.missing)
    if not choice:
        return model, {}
    before = answerers(holdouts[0].training, choice.members[0], choice.validation.calibrators)
    pairs = zip(holdouts[0].held_out, before, strict=True)
    return model, {own.table.name: (held_out, own) for held_out, own in pairs}


def holdouts_for(database: Database, seed: int, outer: Holdout | None) -> list[Holdout]:
    """None where the data are too thin."""
    rows = sum(table.count for table in database.tables)
    folds = min(max(FOLDS, rows // MOST_HELD_OUT), MOST_FOLDS)
    if database.tables[0].is_sample:
        held_out = cast(Any, database.tables[0]).hide(folds, seed + 1)
        return [Holdout(replace(database, tables=(held_out.training,)), (held_out,))]
    least = 3 * FEWEST_CASES if len(database.tables) > 1 else 0
    holdouts: list[Holdout] = []
    cases, runs = 0, runs_of(database.tables[0])
    # The cells of one run err alike, and so say little more than one of them does.
    while cases < ENOUGH_HELD_OUT * (runs.length if runs else 1) and len(holdouts) < folds:
        holdouts.append(hide(database, len(holdouts), folds, seed + 1, outer, least=least))
        cases += sum(int(np.count_nonzero(one.listed.values)) for one in holdouts[-1].held_out)
    usable = [one for one in holdouts if all(map(len, one.training.tables))]
    return usable if cases >= FEWEST_CASES else []


def choose(
    search: Search, found: Sequence[Candidate], budget: Budget, searching: bool, refits: bool
) -> Choice:
    """Tune each candidate, and combine them unless the request is for one model."""
    request, database = search.request, search.holdouts[0].training
    stack = isinstance(request.model, Stack)
    combines = stack or not (request.model or is_constrained(database, request))
    trials = tune_all(
        search, found, budget.share(tuning_share(search, searching, combines, refits))
    )
    if len(request.rank) > 1 or len(request.penalty) > 1 or budget.interrupt.is_set():
        trials = [min(trials, key=lambda one: one.loss)]
    if not combines or budget.interrupt.is_set():
        return Choice.alone(simplest(trials))
    blends = is_blended(database) and not (request.rank or request.penalty or stack)
    return combine(search, trials + search.leaders * blends, budget)


def _has_calibration(database: Database, candidate: Candidate) -> bool:
    """A few likelihoods, such as `binomial`, fix the distribution of their values."""
    pairs = zip(database.tables, candidate.recipe.likelihoods, strict=True)
    return any(
        table.kind in ("facts", "classes") or loss.has_spread or loss.conformal
        for table, loss in pairs
    )
