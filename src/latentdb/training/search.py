"""Choosing among recipes by their loss on hidden cells."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from latentdb.errors import Error
from latentdb.fitted.member import Recipe
from latentdb.models import Model, Rank
from latentdb.solvers import Budget
from latentdb.training.holdout import Holdout
from latentdb.training.judging import Verdict, judge, quick_judge
from latentdb.training.options import Options
from latentdb.training.trainer import Job, Trained, train_each

WORTHWHILE = 0.998
"""A move must bring the loss below this share of the best so far."""
PENALTY_STEP, MOST_MOVES = 3.0, 12


@dataclass(frozen=True)
class Trial:
    trained: Trained
    """The fit on the first holdout."""
    verdict: Verdict
    seconds: float

    @property
    def recipe(self) -> Recipe:
        return self.trained.member.recipe


@dataclass
class Search:
    """Tries recipes on the same holdouts, and remembers how each did."""

    holdouts: Sequence[Holdout]
    options: Options
    budget: Budget
    best: Trial | None = None
    log: list[dict[str, Any]] = field(default_factory=list)

    def trial(self, recipe: Recipe, warm: Trial | None = None, share: float = 1.0) -> Trial:
        """Fit and judge a recipe, within a share of the time that is left."""
        before = self.budget.clock()
        budget = self.budget.share(share, f"Trying {recipe.model}")
        return self._judged(train_each(self._jobs(recipe, warm), budget), before)

    def _jobs(self, recipe: Recipe, warm: Trial | None = None) -> list[Job]:
        # Another holdout's fit has seen this one's hidden cells, so only the first starts warm.
        first = replace(self.options, init=warm.trained.member) if warm else self.options
        return [
            Job(holdout.training, recipe, self.options if n else first, quick_judge(holdout))
            for n, holdout in enumerate(self.holdouts)
        ]

    def _judged(self, fits: Sequence[Trained], before: float) -> Trial:
        recipe = fits[0].member.recipe
        pairs = zip(self.holdouts, fits, strict=True)
        verdict = judge(
            [(holdout, [fit.member], fit.links) for holdout, fit in pairs], self.options.seed
        )
        trial = Trial(fits[0], verdict, self.budget.clock() - before)
        names = ", ".join(dict.fromkeys(map(str, recipe.likelihoods)))
        self.log.append(
            {
                "model": str(recipe.model),
                "likelihood": names,
                "penalty": recipe.penalty[0],
                "hidden_loss": verdict.loss,
            }
        )
        if self.best is None or verdict.loss < self.best.verdict.loss:
            self.best = trial
        return trial

    def has_time(self, seconds: float) -> bool:
        return not self.budget.spent() and self.budget.seconds > seconds

    def grid(self, recipes: Sequence[Recipe]) -> list[Trial]:
        """Every recipe, with equal shares of the time."""
        trials: list[Trial] = []
        if self.options.cluster:
            before, each = self.budget.clock(), len(self.holdouts)
            fits = train_each([job for one in recipes for job in self._jobs(one)], self.budget)
            seconds = (self.budget.clock() - before) / len(recipes)
            own = (fits[n : n + each] for n in range(0, len(fits), each))
            return [self._judged(some, self.budget.clock() - seconds) for some in own]
        for n, recipe in enumerate(recipes):
            if not trials or not self.budget.spent():
                trials.append(self.trial(recipe, share=1 / (len(recipes) - n)))
        return trials

    def climb(
        self, recipe: Recipe, family: Model, ranks: Sequence[Rank], at: int, tune_penalty: bool
    ) -> Trial:
        """From `ranks[at]` and the recipe's penalty, move a step at a time while the loss falls."""

        def recipe_at(place: tuple[int, int]) -> Recipe:
            a, w = (float(f"{value * PENALTY_STEP ** place[1]:.2g}") for value in recipe.penalty)
            return replace(
                recipe,
                model=family.with_rank(ranks[place[0]]),
                penalty=(a, w) if place[1] else recipe.penalty,
            )

        place = at, 0
        best, seen = self.trial(recipe_at(place), share=0.5), {place}
        moves = [(0, 1), (0, -1)] * tune_penalty + [(1, 0), (-1, 0)]
        pending = list(moves)
        while pending and len(seen) <= MOST_MOVES and not math.isnan(best.verdict.loss):
            move = pending.pop(0)
            target = place[0] + move[0], place[1] + move[1]
            if target in seen or not 0 <= target[0] < len(ranks):
                continue
            if not self.has_time(best.seconds * 2.0 ** move[0]):
                continue
            seen.add(target)
            try:
                trial = self.trial(recipe_at(target), warm=best if move[0] == 0 else None)
            except Error:
                # Too large for memory, or too weak a penalty to stay finite.
                continue
            # A lower rank is simpler, and need only be as good.
            if trial.verdict.loss < best.verdict.loss * (1 if move[0] < 0 else WORTHWHILE):
                best, place, pending = trial, target, [move, *moves]
        return best


def ladder(sizes: Iterable[int]) -> list[int]:
    """The ranks worth trying for keys with these numbers of labels."""
    *_, second, _ = sorted([1, 1, *sizes])
    return [
        rank for rank in (1, 2, 3, 4, 6, 10, 16, 32, 64, 128, 256) if rank <= max(4, 2 * second)
    ]
