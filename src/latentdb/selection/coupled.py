"""What to fit to several tables, or to one of classes, when the options name no model."""

import itertools
from dataclasses import replace
from typing import Any

from latentdb.errors import Error
from latentdb.fitted.member import Recipe
from latentdb.models import CP, Linked, Rank
from latentdb.selection.defaults import recipe_for
from latentdb.selection.search import Search, Trial
from latentdb.solvers import LBFGS, SGD
from latentdb.tables import Database
from latentdb.training.job import Job
from latentdb.training.options import Options

RANKS, FIRST_RANK = (2, 6, 16, 32, 64), 16
PENALTY, PENALTY_STEP = (1.5, 1.5), 3.0
WORTHWHILE = {True: 0.995, False: 0.985}
"""The share of the loss that a trial must get below, by whether it is a cheap, warm one."""
TOLERANCE = 0.003
"""The last steps of L-BFGS only polish what the held-out cells cannot tell apart."""


def is_coupled(database: Database) -> bool:
    return len(database.tables) > 1 or database.tables[0].kind == "classes"


def _ranks(database: Database) -> list[int]:
    """A table of n labels by many has at most n components, and a rank is two of them."""
    most = max(sorted([1, *table.shape])[-2] for table in database.tables)
    return [rank for rank in RANKS if rank <= max(most, RANKS[0])]


def _first_rank(database: Database, options: Options) -> Any:
    return options.rank[0] if options.rank else min(FIRST_RANK, _ranks(database)[-1])


def _at_rank(recipe: Recipe, rank: Rank) -> Recipe:
    """The scores of `linked` subtract, so a non-negative fit takes CP."""
    return replace(recipe, model=CP(rank) if recipe.nonnegative else Linked(rank))


def first_recipe(database: Database, options: Options) -> Recipe:
    """Where the search begins, and the choice for data too thin to search on."""
    recipe = recipe_for(database, Linked(), options, next(iter(options.penalty), None))
    recipe = _at_rank(recipe, _first_rank(database, options))
    if not (options.penalty or options.likelihood or recipe.nonnegative):
        recipe = replace(recipe, penalty=PENALTY)
    if options.solver or isinstance(Job(database, recipe, options).plan().solver, SGD):
        return recipe
    return replace(recipe, solver=str(LBFGS(TOLERANCE)))


def choose_coupled(search: Search) -> Trial:
    """The `linked` model, with the rank and the penalty that do best on the held-out cells."""
    options, database = search.options, search.holdouts[0].training
    recipe, rank = first_recipe(database, options), _first_rank(database, options)
    if len(options.rank) > 1 or len(options.penalty) > 1:
        grid = itertools.product(options.rank or [rank], options.penalty or [recipe.penalty])
        search.grid([replace(_at_rank(recipe, r), penalty=penalty) for r, penalty in grid])
        assert search.best is not None
        return search.best
    first = best = search.trial(recipe, share=0.5)
    for step in () if options.penalty else (PENALTY_STEP, 1 / PENALTY_STEP):
        if best is first:
            best = _follow(search, best, _penalties(recipe, step), warm=True)
    if options.rank:
        return best
    # A higher rank costs most, so it is not tried where the data asked for more restraint.
    ranks = _ranks(database)
    lower = best.recipe.penalty > recipe.penalty or rank == ranks[-1]
    others = [r for r in ranks[::-1] if r < rank] if lower else [r for r in ranks if r > rank]
    return _follow(search, best, [_at_rank(best.recipe, r) for r in others], warm=False)


def _penalties(recipe: Recipe, step: float) -> list[Recipe]:
    pairs = ([float(f"{rate * step**n:.2g}") for rate in recipe.penalty] for n in (1, 2, 3))
    return [replace(recipe, penalty=(entities, weights)) for entities, weights in pairs]


def _follow(search: Search, best: Trial, recipes: list[Recipe], warm: bool) -> Trial:
    """Try the recipes in turn, for as long as each does clearly better than the last."""
    for recipe in recipes:
        if not search.has_time(best.seconds * (1 if warm else 2)):
            break
        try:
            trial = search.trial(recipe, best if warm else None)
        except Error:  # Too large for memory, or too weak a penalty to stay finite.
            break
        if not trial.validation.loss < WORTHWHILE[warm] * best.validation.loss:
            break
        best = trial
    return best
