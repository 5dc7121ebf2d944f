"""Which models can be studied, and a fitted one as a tensor with its components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentdb.components.factors import shown
from latentdb.errors import Error
from latentdb.fitted import Ensemble, Member, Recipe
from latentdb.likelihoods import Ranking
from latentdb.models import CP
from latentdb.study.tensors import Effort, Fit, Tensor, balanced, tensor_of
from latentdb.tables import Database
from latentdb.training.standardizing import as_fitted


def obstacle(database: Database, recipe: Recipe) -> str | None:
    """What keeps a recipe from being one plain CP, with a loss for each cell, of one table."""
    if len(database.tables) > 1:
        return "this model has several tables"
    if not recipe.likelihoods:
        return "this model has no factors"
    (table,), model, likelihood = database.tables, recipe.model, recipe.likelihoods[0]
    if not isinstance(model, CP) or model.tied or model.constant:
        return f"this model is {model}"
    if isinstance(likelihood, Ranking) or likelihood.normalized or table.kind == "classes":
        return f"{likelihood} has no loss for a single cell"
    if table.types or table.is_sample or len(table.keys) < 2:
        return f"{table.name} is no whole tensor of two keys or more"
    return None


def is_unique(database: Database, recipe: Recipe) -> bool:
    """Whether components can come back at all: those of a matrix can be rotated freely."""
    return not obstacle(database, recipe) and len(database.tables[0].keys) > 2


@dataclass(frozen=True)
class Subject:
    """A fitted CP, in the values that it was fitted to: centred and scaled, if they were."""

    member: Member
    database: Database
    effort: Effort

    @classmethod
    def of(cls, model: Ensemble, what: str, effort: Effort) -> "Subject":
        member = model.components or model.members[0]
        reason = obstacle(model.database, member.recipe)
        if shown(model) is not member or not (model.components or len(model.members) == 1):
            reason = "this model is an ensemble"
        if reason:
            raise Error(f"{what} needs plain CP of one table, but {reason}. Fit with --model cp.")
        return cls(member, model.database, effort)

    @cached_property
    def as_fitted(self) -> tuple[Database, Recipe]:
        return as_fitted(self.database, self.member.recipe, self.member.values)

    @cached_property
    def tensor(self) -> Tensor:
        database, recipe = self.as_fitted
        return tensor_of(database.tables[0], recipe, self.effort)

    @cached_property
    def fit(self) -> Fit:
        """In the order, and with the signs, of `factors`."""
        (form,) = self.member.factorization.kruskals or []
        return Fit(np.nan, balanced(form))
