"""Choosing among recipes by their loss on held-out cells."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from latentdb.errors import Error
from latentdb.fitted.member import Recipe
from latentdb.likelihoods import Ranking
from latentdb.models import Model, Rank
from latentdb.selection.recipes import rank_of
from latentdb.selection.relevance import without_irrelevant
from latentdb.solvers import SGD, Budget, parse_solver
from latentdb.training.job import Job, Trained
from latentdb.training.options import Options
from latentdb.training.trainer import train, train_each
from latentdb.validation.samples import SCANNING_WORK
from latentdb.validation.scoring import Validation, monitor_for, validate
from latentdb.validation.splits import Holdout

WORTHWHILE = 0.998
"""A move must bring the loss below this share of the best so far."""
PENALTY_STEP, MOST_MOVES = 3.0, 12
KEPT = 6
GENEROUS_RANKS = (12, 36, 108)
SLIGHT = 3e-4
"""A part of a step is tried if it promises to lower the loss by this share."""

Place = tuple[float, ...]
"""The rank's position among those to try, and the steps that λ_A and λ_W have moved."""


@dataclass(frozen=True)
class Trial:
    fits: tuple[Trained, ...]
    """One for each holdout."""
    validation: Validation
    seconds: float
    warm: "Trial | None" = None
    """The trial that this one went on from."""

    @property
    def lineage(self) -> list["Trial"]:
        return [*self.warm.lineage, self] if self.warm else [self]

    @property
    def loss(self) -> float:
        """Infinite where there is none, so that trials can be sorted."""
        return math.inf if math.isnan(self.validation.loss) else self.validation.loss

    @property
    def merit(self) -> float:
        """What trials of one family are compared by. A ranking is judged by its ranks, if it was
        stopped by them: the loss over all cells is mostly that of rows that it never compares."""
        ranking = any(isinstance(loss, Ranking) for loss in self.recipe.likelihoods)
        if ranking and all(fit.monitored is not None for fit in self.fits):
            return statistics.fmean(fit.monitored or 0 for fit in self.fits)
        return self.loss

    @property
    def trained(self) -> Trained:
        return self.fits[0]

    @property
    def recipe(self) -> Recipe:
        return self.trained.member.recipe


def resume(jobs: Sequence[Job], starts: Sequence[Trained], budget: Budget) -> list[Trained]:
    """Go on from earlier fits. AdaGrad's first steps are its longest, so they are made shorter."""
    solver, recipe = parse_solver(starts[0].solver), jobs[0].recipe
    gentle = isinstance(solver, SGD) and solver.method == "adagrad"
    if isinstance(solver, SGD) and gentle:
        recipe = replace(recipe, solver=str(replace(solver, rate=(solver.rate or 0.1) / 4)))
    warm = [
        replace(job, recipe=recipe, options=replace(job.options, init=start.member, starts=1))
        for job, start in zip(jobs, starts, strict=True)
    ]
    return [
        replace(fit, member=replace(fit.member, recipe=jobs[0].recipe), solver=str(solver))
        if gentle
        else fit
        for fit in train_each(warm, budget)
    ]


@dataclass
class Search:
    """Tries recipes on the same holdouts, and remembers how each did."""

    holdouts: Sequence[Holdout]
    options: Options
    budget: Budget
    seconds: float = math.inf
    """The whole fit's limit as it was stated. Plans follow it, not the clock, and so repeat."""
    leaders: list[Trial] = field(default_factory=list)
    """The best few trials, from the best."""
    log: list[dict[str, Any]] = field(default_factory=list)

    @property
    def best(self) -> Trial | None:
        return self.leaders[0] if self.leaders else None

    @property
    def work(self) -> float:
        """The operations that may go into one scan for the cells that a fit is judged on."""
        return min(max(3e8 * self.seconds, 3e9), SCANNING_WORK)

    def trial(self, recipe: Recipe, warm: Trial | None = None, share: float = 1.0) -> Trial:
        """Fit and judge a recipe, within a share of the time that is left."""
        before, jobs = self.budget.clock(), self._jobs(recipe)
        budget = self.budget.share(share, f"Trying {recipe.model}")
        fits = resume(jobs, warm.fits, budget) if warm else train_each(jobs, budget)
        return self._validated(fits, before, warm)

    def _jobs(self, recipe: Recipe) -> list[Job]:
        return [Job(one.training, recipe, self.options, monitor_for(one)) for one in self.holdouts]

    def _validated(
        self, fits: Sequence[Trained], before: float, warm: Trial | None = None
    ) -> Trial:
        recipe = fits[0].member.recipe
        validated = [
            (one, [fit.member], fit.calibrators)
            for one, fit in zip(self.holdouts, fits, strict=True)
        ]
        validation = validate(validated, self.options.seed, self.work)
        trial = Trial(tuple(fits), validation, self.budget.clock() - before, warm)
        self.log.append(
            {
                "model": str(recipe.model),
                "likelihood": ", ".join(dict.fromkeys(map(str, recipe.likelihoods))),
                "penalty": recipe.penalty[0],
                "hidden_loss": validation.loss,
            }
        )
        return self._ranked(trial)

    def _ranked(self, trial: Trial) -> Trial:
        self.leaders = sorted([*self.leaders, trial], key=lambda one: one.loss)[:KEPT]
        return trial

    def adopt(self, trial: Trial) -> Trial:
        """Take in a trial that was made on a copy of the holdouts."""
        pairs = zip(trial.fits, self.holdouts, strict=True)
        fits = (replace(fit, member=fit.member.over(one.training)) for fit, one in pairs)
        return self._ranked(replace(trial, fits=tuple(fits)))

    def has_time(self, seconds: float) -> bool:
        return not self.budget.spent() and self.budget.seconds > seconds

    @contextmanager
    def within(self, share: float) -> Iterator[None]:
        """Hold the search to a share of the time that is left."""
        whole, self.budget = self.budget, self.budget.share(share)
        try:
            yield
        finally:
            self.budget = whole

    def grid(self, recipes: Sequence[Recipe]) -> list[Trial]:
        """Every recipe, with equal shares of the time."""
        if self.options.cluster:
            before, each = self.budget.clock(), len(self.holdouts)
            fits = train_each([job for one in recipes for job in self._jobs(one)], self.budget)
            seconds = (self.budget.clock() - before) / len(recipes)
            own = (fits[n : n + each] for n in range(0, len(fits), each))
            return [self._validated(some, self.budget.clock() - seconds) for some in own]
        trials: list[Trial] = []
        for n, recipe in enumerate(recipes):
            if not trials or not self.budget.spent():
                trials.append(self.trial(recipe, share=1 / (len(recipes) - n)))
        return trials

    def halve(self, recipes: Sequence[Recipe], passes: int) -> Recipe:
        """Successive halving: all run a few passes, then the better half go on, and so on.

        They set out from one fit of the first, since a strong penalty is slow to leave a random
        start. Should time run out, the first is chosen.
        """
        holdout, budget = self.holdouts[0], self.budget.share(1, "Comparing penalties")
        database, monitor = holdout.training, monitor_for(holdout)
        if monitor is None:
            return recipes[0]
        trunk = train(database, recipes[0], replace(self.options, iterations=2 * passes), budget)
        fits, options = dict.fromkeys(recipes, trunk), replace(self.options, iterations=passes)
        while len(recipes) > 1:
            losses = {}
            for recipe in recipes:
                if budget.spent():
                    return recipes[0]
                (fits[recipe],) = resume([Job(database, recipe, options)], [fits[recipe]], budget)
                losses[recipe] = monitor(fits[recipe].member)
            recipes = sorted(recipes, key=losses.__getitem__)[: len(recipes) // 2]
        return recipes[0]

    def fade(self, recipe: Recipe, family: Model) -> Trial:
        """Variational fits from ever more components, while those that they keep are many."""
        trials: list[Trial] = []
        for rank in GENEROUS_RANKS:
            before = self.budget.clock()
            jobs = self._jobs(replace(recipe, model=family.with_rank(rank)))
            fits = train_each(jobs, self.budget.share(1, f"Trying {jobs[0].recipe.model}"))
            trials.append(self._validated(without_irrelevant(fits, family), before))
            crowded = cast(int, rank_of(trials[-1].recipe)) > rank / 2
            if not (crowded and self.has_time(3 * trials[-1].seconds)):
                break
        return min(trials, key=lambda trial: trial.loss)

    def climb(
        self,
        recipe: Recipe,
        family: Model,
        ranks: Sequence[Rank],
        at: int,
        tune_penalty: bool,
        most_moves: int = MOST_MOVES,
        apart: bool = False,
    ) -> Trial:
        """From `ranks[at]` and the recipe's penalty, move a step at a time while the loss falls.

        With `apart`, λ_A and λ_W move each on its own.
        """

        def recipe_at(place: Place) -> Recipe:
            a, w = (
                float(f"{value * PENALTY_STEP**steps:.2g}") if steps else value
                for value, steps in zip(recipe.penalty, place[1:], strict=True)
            )
            return replace(recipe, model=family.with_rank(ranks[int(place[0])]), penalty=(a, w))

        place: Place = at, 0, 0
        best = self.trial(recipe_at(place))
        seen = {place: best.merit}

        def attempt(move: Place, needed: float) -> bool:
            """Move, if that brings the merit below this share of the best."""
            nonlocal best, place
            target = _moved(place, move)
            if target in seen or not 0 <= target[0] < len(ranks) or len(seen) > most_moves:
                return False
            if not self.has_time(best.seconds * (2.0 if move[0] > 0 else 0.5)):
                return False
            seen[target] = math.inf
            try:
                trial = self.trial(recipe_at(target), warm=None if move[0] else best)
            except Error:
                # Too large for memory, or too weak a penalty to stay finite.
                return False
            seen[target] = trial.merit
            if better := trial.merit < best.merit * needed:
                best, place = trial, target
            return better

        axes = [(0, 1, int(not apart))] * tune_penalty + [(1, 0, 0)]
        axes += [(0, 0, 1)] * (tune_penalty and apart)
        moves = [_moved((0, 0, 0), axis, sign) for axis in axes for sign in (1, -1)]
        pending = list(moves)
        while pending and best.loss < math.inf:
            move = pending.pop(0)
            # A lower rank is simpler, and need only be as good.
            if attempt(move, 1 if move[0] < 0 else WORTHWHILE):
                pending = [move, *moves]
        # A penalty that lies between two worse ones moves to the foot of their parabola.
        centre, middle = place, best.merit
        for axis in (axis for axis in axes if not axis[0]):
            low, high = (seen.get(_moved(centre, axis, sign), math.inf) for sign in (-1, 1))
            if middle < min(low, high) and low + high < math.inf:
                shift = (low - high) / (2 * (low + high - 2 * middle))
                if shift * (low - high) / 4 > SLIGHT * middle:
                    attempt(_moved((0, 0, 0), axis, shift), 1)
        return best


def _moved(place: Place, axis: Place, steps: float = 1) -> Place:
    return tuple(own + steps * step for own, step in zip(place, axis, strict=True))


def ladder(sizes: Iterable[int]) -> list[int]:
    """The ranks worth trying for keys with these numbers of labels."""
    most = max(4, math.prod(sorted(sizes)[:-1]))
    return [rank for rank in (1, 2, 3, 4, 6, 10, 16, 32, 64, 128, 256) if rank <= most]
