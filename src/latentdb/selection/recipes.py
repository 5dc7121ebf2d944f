"""Recipes as text, so that a choice can be printed and asked for again."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace

from latentdb.errors import Error
from latentdb.fitted.member import Recipe
from latentdb.likelihoods import parse_likelihood
from latentdb.models import ASSEMBLED, Factorization, Rank, parse_model
from latentdb.models.stack import Stack
from latentdb.selection.defaults import recipe_for
from latentdb.selection.request import Request
from latentdb.solvers import parse_solver
from latentdb.tables import Database


def rank_of(recipe: Recipe) -> Rank | None:
    return next((p.rank for p in recipe.model.parts if isinstance(p, Factorization)), None)


def _fields(recipe: Recipe) -> dict[str, str]:
    """Likelihoods that differ between tables are their kinds' own, and need no words."""
    (first, *others), penalties = dict.fromkeys(recipe.likelihoods), dict.fromkeys(recipe.penalty)
    return {
        "model": str(recipe.model),
        "likelihood": "" if others else str(first),
        "penalty": ",".join(f"{penalty:g}" for penalty in penalties),
        "solver": str(recipe.solver or "").replace("'", ""),
    }


def describe(recipe: Recipe) -> str:
    """As a member of a `Stack`."""
    return " | ".join(_fields(recipe).values()).rstrip(" |")


def repeating_options(recipes: Sequence[Recipe], stacked: bool) -> str:
    fields = _fields(recipes[0])
    if stacked or "," in fields["penalty"]:
        members = ", ".join(f'"{describe(recipe)}"' for recipe in recipes)
        fields = {"model": f"stack([{members}])"}
    fields["prior"] = str(recipes[0].prior or "")
    words = [word for name, text in fields.items() if text for word in (f"--{name}", text)]
    return shlex.join(words + ["--nonnegative"] * all(one.nonnegative for one in recipes))


def recipes_of(stack: Stack, database: Database, request: Request) -> list[Recipe]:
    def recipe(member: str) -> Recipe:
        name, likelihood, penalty, solver = (part.strip() for part in f"{member}|||".split("|")[:4])
        model, own = parse_model(name), request
        if model.needs_rank or isinstance(model, tuple(ASSEMBLED.values())):
            raise Error(f"A stack's member is a model with its rank, such as cp(8); not {name!r}.")
        try:
            penalties = [float(one) for one in penalty.split(",") if one]
        except ValueError:
            penalties = [math.nan]
        if not all(0 <= one < math.inf for one in penalties):
            raise Error(f"In {member!r}, the penalty must be one or two numbers from 0.")
        own = replace(own, likelihood=parse_likelihood(likelihood)) if likelihood else own
        own = replace(own, solver=parse_solver(solver)) if solver else own
        return recipe_for(
            database, model, own, (penalties[0], penalties[-1]) if penalties else None
        )

    return list(map(recipe, stack.members))
