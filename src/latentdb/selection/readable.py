"""Choosing CP for reading, not for predicting: by whether its components come back."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

from latentdb.answers.components import DEGENERATE
from latentdb.components.measures import degeneracy
from latentdb.errors import Error
from latentdb.fitted import Member, Recipe
from latentdb.models import CP
from latentdb.selection.candidates import is_constrained
from latentdb.selection.constants import SPEED
from latentdb.selection.defaults import recipe_for
from latentdb.selection.recipes import repeating_options
from latentdb.selection.request import Request
from latentdb.selection.tuner import Candidate
from latentdb.solvers import Budget
from latentdb.spelling import plain
from latentdb.study.degeneracy import mended
from latentdb.study.ranks import Finding, Study, defended
from latentdb.study.smoothing import with_splines
from latentdb.study.subject import Subject, is_unique
from latentdb.study.tensors import Effort, tensor_of
from latentdb.tables import Database
from latentdb.training.executor import Executor
from latentdb.training.init.start import Factors
from latentdb.training.job import Job, Trained
from latentdb.training.standardizing import as_fitted
from latentdb.training.trainer import train

log = logging.getLogger("latentdb")

STUDY_SHARE, ASIDE_SHARE = 0.7, 0.03
"""Of a fit's limit: for the study that chooses its rank, and for one beside a predictor."""
MOST_ASIDE = 7
"""Seconds. A long limit is seldom used up, so a share of it would be much of the real time."""
ASIDE_CLOCK = 0.25
"""That study is counted in operations. On a slow machine it ends at this share of the time."""
FEWEST_STEPS = 3000
"""The steps of a study of two or three ranks. A table too large for those gets none beside."""


@dataclass
class Reading:
    """The steps of one fit that concern its components, and what they found."""

    database: Database
    request: Request
    record: dict[str, Any] = field(default_factory=dict)

    def summary(self, recipe: Recipe) -> dict[str, Any]:
        found = {"components": plain(self.record)} if self.record else {}
        chose = self.request.model and "rank" in self.record
        return found | ({"repeat_with": repeating_options([recipe], False)} if chose else {})

    def _effort(self, budget: Budget, operations: float = float("inf")) -> Effort:
        return Effort(
            budget, operations, replace(self.request.settings, init=None, executor=Executor())
        )

    def _study(self, recipe: Recipe, effort: Effort) -> Study:
        database, recipe = as_fitted(self.database, recipe)
        return Study(tensor_of(database.tables[0], recipe, effort), not self.request.penalty)

    def _chosen(self, recipe: Recipe, study: Study) -> tuple[Recipe, Factors]:
        found, complete = study.climb()
        best: Finding = defended(found)
        self.record |= {"rank": best.rank, "complete": complete, "ranks": [f.row() for f in found]}
        self.record |= {"default_penalty": recipe.penalty[0]} if study.mends else {}
        model = recipe.model.with_rank(best.rank)
        recipe = replace(recipe, model=model, penalty=(best.penalty, best.penalty))
        return recipe, Factors(None, best.fit.matrices)

    def settle(self, candidate: Candidate, budget: Budget) -> Candidate:
        """A named CP with its splines chosen, and its rank if the request leaves that open."""
        recipe, request = candidate.recipe, self.request
        if not (request.model and isinstance(recipe.model, CP)):
            return candidate
        if any(count is None for _, count in recipe.model.smooth):
            recipe = with_splines(self.database, recipe, self._effort(budget.share(0.2)))
        if not (recipe.model.needs_rank and is_unique(self.database, recipe)) or (
            recipe.solver and recipe.solver.learns_penalty
        ):
            return replace(candidate, recipe=recipe)
        # A candidate's first guess at a penalty is one for predicting.
        recipe = recipe_for(self.database, recipe.model, request, next(iter(request.penalty), None))
        effort = self._effort(budget.share(STUDY_SHARE, "Studying ranks"))
        recipe, start = self._chosen(recipe, self._study(recipe, effort))
        self.request = request.but(init=start, starts=1)
        return Candidate(recipe)

    def mend(self, trained: Trained, budget: Budget) -> Trained:
        """A named CP, under a larger penalty if two components cancel and the user set none."""
        member, request = trained.member, self.request
        if not (request.model and is_unique(self.database, member.recipe)):
            return trained
        first, subject = (
            member.recipe.penalty[0],
            Subject(member, self.database, self._effort(budget)),
        )
        free = not (request.penalty or trained.solver.learns_penalty or request.settings.iterations)
        self.record = ({"default_penalty": first} if free else {}) | self.record
        if free and degeneracy(subject.fit.form[1]) < DEGENERATE:
            fit, penalty = mended(subject.tensor, subject.fit, first)
            job = Job(
                self.database, replace(member.recipe, penalty=(penalty,) * 2), request.settings
            )
            trained = train(job.but(init=Factors(None, fit.matrices), starts=1), budget)
            subject = replace(subject, member=trained.member)
        self.record["degeneracy"] = degeneracy(subject.fit.form[1])
        return trained

    def beside(self, seconds: float, budget: Budget) -> Member | None:
        """For the default fit of one tensor. A graph of facts keeps its entities' vectors."""
        request, table = self.request, self.database.tables[0]
        graph = table.kind == "facts" and table.pair
        if (
            request.model
            or request.rank
            or is_constrained(self.database, request)
            or graph
            or len(self.database.tables) > 1
        ):
            return None
        recipe = recipe_for(self.database, CP(), request, next(iter(request.penalty), None))
        if not is_unique(self.database, recipe):
            return None
        # Its clock is its own: whether the study ends has no bearing on the answers.
        budget = replace(budget, clock=replace(budget.clock))
        operations = min(ASIDE_SHARE * seconds, MOST_ASIDE) * SPEED
        effort = self._effort(budget.share(ASIDE_CLOCK, "Studying components"), operations)
        try:
            study = self._study(recipe, effort)
            if study.tensor.step_cost * FEWEST_STEPS > effort.operations:
                return None
            recipe, start = self._chosen(recipe, study)
            job = Job(self.database, recipe, effort.settings).but(init=start, starts=1)
            return train(job.but(checkpoint=None), effort.budget).member
        except Error as error:  # The predictor is no worse for that.
            log.info("There are no components to read: %s", error)
            self.record = {}
            return None
