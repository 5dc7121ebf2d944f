"""From the options to the recipes that are worth fitting, and the best of them on hidden cells."""

import itertools
from dataclasses import replace

import numpy as np

from latentdb.fitted.member import Member, Recipe
from latentdb.likelihoods import parse_likelihood
from latentdb.models import CP, Model
from latentdb.tables import Database
from latentdb.training.auto import Candidate, candidates
from latentdb.training.coupled import choose_coupled, first_recipe, is_coupled
from latentdb.training.defaults import recipe_for
from latentdb.training.options import Options
from latentdb.training.search import Search, Trial, ladder
from latentdb.training.stability import stability
from latentdb.training.start import factor_matrices
from latentdb.training.trainer import train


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
    if model is None or len(options.penalty) > 1 or (model.needs_rank and len(options.rank) != 1):
        return None
    model = model.with_rank(options.rank[0]) if options.rank else model
    return recipe_for(database, model, options, options.penalty[0] if options.penalty else None)


def first_guess(database: Database, options: Options) -> Recipe:
    """For data too thin to choose by."""
    if options.model is None and is_coupled(database):
        return first_recipe(database, options)
    candidate = _candidates(database, options)[0]
    rank = options.rank[0] if options.rank else min(candidate.rank, 2)
    return _recipe(database, options, candidate, candidate.model.with_rank(rank))


def _candidates(database: Database, options: Options) -> list[Candidate]:
    return [Candidate(options.model, None, 10)] if options.model else candidates(database, options)


def _recipe(database: Database, options: Options, candidate: Candidate, model: Model) -> Recipe:
    if candidate.likelihood:
        options = replace(options, likelihood=parse_likelihood(candidate.likelihood))
    return recipe_for(database, model, options, options.penalty[0] if options.penalty else None)


def choose(search: Search) -> Trial:
    options, database = search.options, search.holdouts[0].training
    if options.model is None and is_coupled(database):
        return choose_coupled(search)
    for candidate in _candidates(database, options):
        if search.best and not search.has_time(search.best.seconds):
            break
        family, recipe = candidate.model, _recipe(database, options, candidate, candidate.model)
        sizes = max(database.tables, key=len).shape
        ranks = list(options.rank) or (ladder(sizes) if family.needs_rank else [1])
        if len(options.rank) > 1 or len(options.penalty) > 1:
            ranks = list(options.rank) or [candidate.rank]
            grid = itertools.product(ranks, options.penalty or [recipe.penalty])
            _compare(
                search, [replace(recipe, model=family.with_rank(r), penalty=p) for r, p in grid]
            )
        else:
            at = (
                0
                if options.rank
                else int(np.argmin(np.abs(np.log(np.array(ranks) / candidate.rank))))
            )
            search.climb(recipe, family, ranks, at, tune_penalty=not options.penalty)
    assert search.best is not None
    return search.best


def _compare(search: Search, recipes: list[Recipe]) -> None:
    """Fit each recipe, and note how much a fit from another start agrees with it."""
    first, options = len(search.log), search.options
    for n, trial in enumerate(search.grid(recipes)):
        if search.has_time(trial.seconds):
            other = replace(options, seed=options.seed + options.starts, init=None)
            again = train(search.holdouts[0].training, trial.recipe, other, search.budget)
            search.log[first + n]["stability"] = stability(trial.trained.member, again.member)
