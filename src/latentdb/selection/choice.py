"""From the options to the recipes worth fitting, and the best of them on held-out cells."""

import itertools
from dataclasses import replace
from typing import Any, cast

import numpy as np

from latentdb.cluster import alone, as_tasks
from latentdb.errors import Error
from latentdb.fitted.member import Member, Recipe
from latentdb.kernels import threads
from latentdb.likelihoods import parse_likelihood
from latentdb.models import CP, Model
from latentdb.models.stack import Stack
from latentdb.selection.candidates import Candidate, candidates, is_constrained
from latentdb.selection.combining import Choice, combine, is_blended
from latentdb.selection.coupled import choose_coupled, first_recipe, is_coupled
from latentdb.selection.defaults import recipe_for
from latentdb.selection.recipes import recipes_of
from latentdb.selection.search import Search, Trial, ladder
from latentdb.selection.stability import stability
from latentdb.solvers import SGD, Budget, Variational, parse_solver
from latentdb.tables import Database
from latentdb.training.init.start import factor_matrices
from latentdb.training.job import Job
from latentdb.training.options import Options
from latentdb.training.trainer import train

PILOT_RANK, PILOT_PASSES, PILOT_SHARE = 32, 2, 0.2
FEW_HOLDOUTS = 5
"""With more, each trial is so many fits that fewer are made."""
PILOT_PENALTIES = (0.02, 0.05, 0.1, 0.006)
SETTLING_SHARE = 0.25
"""A long fit ends with shorter steps for this share of its time."""


def following_init(options: Options) -> Options:
    """A start implies its own model and rank, and a fitted model its likelihood and penalty too."""
    init, model = options.init, options.model
    if init is None:
        return options
    if isinstance(init, Member):
        old = init.recipe
        names = [part.name for part in old.model.parts]
        if (
            model
            and [part.name for part in model.parts] == names
            and model.needs_rank
            and not options.rank
        ):
            model = model.with_rank(getattr(old.model.parts[0], "rank", 1))
        if model is None and options.rank:
            model = type(old.model.parts[0])()
        if options.likelihood is None and len(old.likelihoods) == 1:
            options = replace(
                options, likelihood=old.likelihoods[0], penalty=options.penalty or (old.penalty,)
            )
        return replace(options, model=model or old.model)
    factors = factor_matrices(init)[1]
    first = next(iter(factors.values() if hasattr(factors, "values") else factors))
    model = model or CP()
    return replace(options, model=model if options.rank else model.with_rank(np.shape(first)[-1]))


def fixed_recipe(database: Database, options: Options) -> Recipe | None:
    """The recipe, if the options leave nothing to search."""
    model = options.model
    if isinstance(model, Stack):
        return None
    if model is None or len(options.penalty) > 1 or (model.needs_rank and len(options.rank) != 1):
        return None
    model = model.with_rank(options.rank[0]) if options.rank else model
    return recipe_for(database, model, options, options.penalty[0] if options.penalty else None)


def first_guess(database: Database, options: Options) -> Recipe:
    """For data too thin to choose by."""
    if isinstance(options.model, Stack):
        return recipes_of(options.model, database, options)[0]
    if options.model is None and is_coupled(database):
        return first_recipe(database, options)
    candidate = _candidates(database, options, 10)[0]
    rank = options.rank[0] if options.rank else min(candidate.rank, 2)
    return _recipe(database, options, candidate, candidate.model.with_rank(rank))


def _candidates(database: Database, options: Options, seconds: float) -> list[Candidate]:
    if options.model:
        return [Candidate(options.model, 10, tolerance=None)]
    found = candidates(database, options, seconds)
    # A rank or a penalty means something else to each candidate.
    return found[:1] if options.rank or options.penalty else found


def _recipe(database: Database, options: Options, candidate: Candidate, model: Model) -> Recipe:
    if candidate.likelihood:
        options = replace(options, likelihood=parse_likelihood(candidate.likelihood))
    options = replace(options, solver=options.solver or candidate.solver)
    penalty = options.penalty[0] if options.penalty else candidate.penalty
    recipe = recipe_for(database, model, options, penalty)
    if recipe.solver or not candidate.tolerance:
        return recipe
    ranked = replace(recipe, model=model.with_rank(candidate.rank))
    solver = Job(database, ranked, options).plan().solver
    if isinstance(solver, SGD):
        return recipe
    return replace(recipe, solver=str(replace(solver, tolerance=candidate.tolerance)))


def choose(search: Search) -> Choice:
    options, database = search.options, search.holdouts[0].training
    if isinstance(options.model, Stack):
        return combine(search, search.grid(recipes_of(options.model, database, options)))
    found, trials = _candidates(database, options, search.seconds), list[Trial]()
    if options.model is None and is_coupled(database):
        # Tables that all hold facts can share the candidates of the largest, too.
        settled = options.rank or options.penalty or is_constrained(database, options)
        found = [] if settled or any(t.kind != "facts" for t in database.tables) else found
        with search.within(0.4 if found else 1):
            trials.append(choose_coupled(search))
    cluster = options.cluster
    side_by_side = cluster and len(found) > 1 and sum(cluster.workers().values()) > 1
    tune = _tune_on_workers if side_by_side and cluster.can_copy(database) else _tune_in_turn
    outcomes = tune(search, found)
    # One that is too large for memory, say, is no reason to give up the others.
    trials += [one for one in outcomes if isinstance(one, Trial)]
    if not trials:
        raise cast(Error, outcomes[-1])
    if options.model or is_constrained(database, options):
        return Choice.alone(trials[0])
    blends = is_blended(database) and not (options.rank or options.penalty)
    return combine(search, trials + search.leaders * blends)


def _attempt(search: Search, candidate: Candidate) -> Trial | Error:
    try:
        return _tune(search, candidate)
    except Error as error:
        return error


def _tune_in_turn(search: Search, found: list[Candidate]) -> list[Trial | Error]:
    """The dearest goes last, and gets whatever time the others leave."""
    found, outcomes = sorted(found, key=lambda candidate: candidate.pilot), []
    for n, candidate in enumerate(found):
        if search.best and search.budget.spent():
            break
        with search.within(candidate.share / sum(one.share for one in found[n:])):
            outcomes.append(_attempt(search, candidate))
    return outcomes


def _tune_on_workers(search: Search, found: list[Candidate]) -> list[Trial | Error]:
    """Each candidate's whole search is a task, with its part of the workers' threads."""
    cluster, holdouts, seconds = search.options.cluster, search.holdouts, search.seconds
    workers, options = cluster.workers().values(), alone(search.options)
    each = int(np.clip(sum(workers) // len(found), 1, min(workers)))

    def task(candidate: Candidate, budget: Budget) -> tuple[Trial | Error, list[Trial], Any]:
        own = Search(holdouts, options, budget, seconds)
        with threads.limit(each):
            return _attempt(own, candidate), own.leaders, own.log

    outcomes, shares = [], [candidate.share for candidate in found]
    for outcome, leaders, log in as_tasks(cluster, task, found, search.budget, shares=shares):
        search.log += log
        adopted = {id(trial): search.adopt(trial) for trial in leaders}
        if isinstance(outcome, Trial):
            outcome = adopted.get(id(outcome)) or search.adopt(outcome)
        outcomes.append(outcome)
    return outcomes


def _tune(search: Search, candidate: Candidate) -> Trial:
    """The candidate at its best rank and penalty, of those that the options leave open."""
    options, database, family = search.options, search.holdouts[0].training, candidate.model
    recipe, ranks = _recipe(database, options, candidate, family), list(options.rank)
    if len(ranks) > 1 or len(options.penalty) > 1:
        grid = itertools.product(ranks or [candidate.rank], options.penalty or [recipe.penalty])
        recipes = [replace(recipe, model=family.with_rank(r), penalty=p) for r, p in grid]
        return min(_compare(search, recipes), key=lambda trial: trial.loss)
    if recipe.solver and isinstance(parse_solver(recipe.solver), Variational):
        if family.needs_rank and not ranks:
            return search.fade(recipe, family)
        return search.trial(replace(recipe, model=family.with_rank(ranks[0]) if ranks else family))
    if not ranks and family.needs_rank:
        ranks = list(candidate.ranks or ladder(max(database.tables, key=len).shape))
    first = min(candidate.rank, 1.5 * max(map(len, database.tables)) ** 0.5)
    at = int(np.argmin(np.abs(np.log(np.array(ranks) / first)))) if len(ranks) > 1 else 0
    moves = candidate.moves * min(len(search.holdouts), FEW_HOLDOUTS) // len(search.holdouts)
    route = family, ranks or [candidate.rank], at, not options.penalty, moves, candidate.apart
    if not candidate.pilot:
        return search.climb(recipe, *route)
    if not options.penalty:
        small = family.with_rank(min(candidate.rank, PILOT_RANK))
        with search.within(PILOT_SHARE):
            pilots = [replace(recipe, model=small, penalty=(p, p)) for p in PILOT_PENALTIES]
            recipe = replace(recipe, penalty=search.halve(pilots, PILOT_PASSES).penalty)
    with search.within(1 - SETTLING_SHARE):
        trial = search.climb(recipe, *route)
    if not search.has_time(trial.seconds / 10):
        return trial
    return min(search.trial(trial.recipe, warm=trial), trial, key=lambda one: one.merit)


def _compare(search: Search, recipes: list[Recipe]) -> list[Trial]:
    """Fit each recipe, and note how much a fit from another start agrees with it."""
    first, options = len(search.log), search.options
    trials = search.grid(recipes)
    for n, trial in enumerate(trials):
        if search.has_time(trial.seconds):
            other = replace(options, seed=options.seed + options.starts, init=None)
            again = train(search.holdouts[0].training, trial.recipe, other, search.budget)
            search.log[first + n]["stability"] = stability(trial.trained.member, again.member)
    return trials
