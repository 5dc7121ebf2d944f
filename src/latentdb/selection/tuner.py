"""The tuner: from a first guess, move a step at a time while the held-out loss falls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from latentdb.errors import Error
from latentdb.fitted import Recipe
from latentdb.models import Rank
from latentdb.selection.constants import (
    FEW_HOLDOUTS,
    PENALTY_STEP,
    PILOT_PASSES,
    PILOT_PENALTIES,
    PILOT_RANK,
    PILOT_SHARE,
    SETTLING_SHARE,
    SLIGHT,
    WORTHWHILE,
)
from latentdb.selection.recipes import rank_of
from latentdb.selection.search import Search, Trial
from latentdb.selection.stability import stability
from latentdb.solvers import Budget
from latentdb.training.trainer import train

Place = tuple[float, ...]
"""The rank's position among those to try, and the steps that λ_A and λ_W have moved."""
PENALTY_AXES: list[list[Place]] = [[], [(0, 1, 1)], [(0, 1, 0), (0, 0, 1)]]


@dataclass(frozen=True)
class Candidate:
    """A recipe, and what may still be changed in it. By default nothing may."""

    recipe: Recipe
    ranks: Sequence[Rank] = (1,)
    """Those that may be tried, where the recipe's model has none."""
    first: int = 0
    """The position of the rank that is tried first."""
    penalties: int = 0
    """0 if the penalty is fixed, 1 if λ_A and λ_W move together, and 2 if each moves alone."""
    moves: int = 0
    """How many other ranks and penalties may be tried."""
    tolerance: float | None = None
    """For the fastest solver, if the recipe names none."""
    share: float = 1.0
    """Of the time, against the other candidates'."""
    pilot: bool = False
    """Whether fits are so dear that short ones of a low rank must choose the penalty."""
    early_stopping: bool = False
    """For the fastest solver, as `tolerance` is."""

    def unaided(self) -> Recipe:
        """The recipe for data too thin to choose by, which cannot support a high rank."""
        return replace(self.recipe, model=self.recipe.model.with_rank(2))

    def at(self, place: Place) -> Recipe:
        a, w = (
            float(f"{value * PENALTY_STEP**steps:.2g}") if steps else value
            for value, steps in zip(self.recipe.penalty, place[1:], strict=True)
        )
        model = self.recipe.model.with_rank(self.ranks[int(place[0])])
        return replace(self.recipe, model=model, penalty=(a, w))


def tune_all(search: Search, found: Sequence[Candidate], budget: Budget) -> list[Trial]:
    """Each candidate's best trial. The dearest goes last, and gets the time that others leave."""
    request, database = search.request, search.holdouts[0].training
    found = sorted(found, key=lambda one: (one.pilot, one.recipe.model.direct))
    compared = len(request.rank) > 1 or len(request.penalty) > 1

    def task(candidate: Candidate, budget: Budget) -> tuple[Trial | Error | None, Search]:
        own = replace(search, leaders=[], log=[])
        if search.leaders and budget.spent():
            return None, own
        try:
            best = tune(own, candidate, budget)
        except Error as error:  # One that is too large for memory, say, leaves the others.
            return error, own
        if compared and not budget.spent(best.seconds):
            job = own.job(best.recipe, own.holdouts[0])
            own.log[-1]["stability"] = stability(best.trained.member, job, budget)
        return best, own

    outcomes: dict[int, Trial | Error | None] = {}

    def finished(at: int, result: tuple[Trial | Error | None, Search]) -> None:
        best, own = result
        for trial in own.leaders:
            if trial is not best:
                search.adopt(trial)
        outcomes[at] = search.adopt(best) if isinstance(best, Trial) else best

    shares, small = [one.share for one in found], 0
    if search.side_by_side:
        small = sum(not (one.pilot or one.recipe.model.direct) for one in found)
    done = request.settings.executor.map(task, found, budget, database, shares, finished, small)
    for _, own in done:
        search.log += own.log
    results = [outcomes[at] for at in range(len(found))]
    errors = [one for one in results if isinstance(one, Error)]
    # What the user has spelt out must work.
    if errors and (len(errors) == len(found) or not any(one.moves for one in found)):
        raise errors[0]
    return [one for one in results if isinstance(one, Trial)]


def tune(search: Search, candidate: Candidate, budget: Budget) -> Trial:
    """The candidate at its best rank and penalty."""
    recipe, holdout = candidate.recipe, search.holdouts[0]
    if candidate.tolerance and not recipe.solver:
        solver = search.job(candidate.at((candidate.first, 0, 0)), holdout).plan.solver
        if not solver.stochastic:
            solver = replace(solver, early_stopping=candidate.early_stopping)
            recipe = replace(recipe, solver=replace(solver, tolerance=candidate.tolerance))
    if not candidate.pilot:
        return _climb(search, replace(candidate, recipe=recipe), budget)
    if candidate.penalties and candidate.moves:
        rank = min(cast(int, candidate.ranks[candidate.first]), PILOT_RANK)
        small, stage = (
            recipe.model.with_rank(rank),
            budget.share(PILOT_SHARE, "Comparing penalties"),
        )
        pilots = [replace(recipe, model=small, penalty=(p, p)) for p in PILOT_PENALTIES]
        recipe = replace(recipe, penalty=_halve(search, pilots, stage).penalty)
    trial = _climb(search, replace(candidate, recipe=recipe), budget.share(1 - SETTLING_SHARE))
    if budget.spent(trial.seconds / 10):
        return trial
    return min(search.trial(trial.recipe, budget, trial), trial, key=lambda one: one.merit)


def _halve(search: Search, recipes: Sequence[Recipe], budget: Budget) -> Recipe:
    """Successive halving: all run a few passes, then the better half go on, and so on.

    They set out from one fit of the first, since a strong penalty is slow to leave a random
    start. Should time run out, the first is chosen.
    """
    job = search.job(recipes[0], search.holdouts[0])
    if (monitor := job.monitor) is None:
        return recipes[0]
    job = replace(job, monitor=None)
    fits = dict.fromkeys(recipes, train(job.but(iterations=2 * PILOT_PASSES), budget))
    while len(recipes) > 1:
        for recipe in recipes:
            if budget.spent():
                return recipes[0]
            further = replace(job, recipe=recipe).but(iterations=PILOT_PASSES)
            fits[recipe] = train(further, budget, fits[recipe])
        recipes = sorted(recipes, key=lambda one: monitor(fits[one].member))[: len(recipes) // 2]
    return recipes[0]


def _climb(search: Search, candidate: Candidate, budget: Budget) -> Trial:
    solver, count = candidate.recipe.solver, len(search.holdouts)
    prune = bool(solver and solver.learns_penalty) and len(candidate.ranks) > 1
    # Least squares soon fits new components to what the old ones leave.
    grows = bool(solver and solver.squared and solver.early_stopping) and not prune
    most_moves = candidate.moves * min(count, FEW_HOLDOUTS) // count
    place: Place = candidate.first, 0, 0
    best = search.trial(candidate.at(place), budget, prune=prune)
    seen = {place: best.merit}

    def attempt(move: Place, needed: float) -> bool:
        """Move, if that brings the merit below this share of the best."""
        nonlocal best, place
        target = _moved(place, move)
        if target in seen or not 0 <= target[0] < len(candidate.ranks) or len(seen) > most_moves:
            return False
        # Under early stopping the penalty matters too little to fit a rank afresh for each.
        if (
            move[0]
            and candidate.early_stopping
            and not grows
            and any(p[0] == target[0] for p in seen)
        ):
            return False
        # More components are of no use to a fit that has let half of them vanish.
        if prune and 2 * cast(int, rank_of(best.recipe)) <= cast(
            int, candidate.ranks[int(place[0])]
        ):
            return False
        warm = best if grows or not move[0] else None
        like = best if warm else best.lineage[0]
        if budget.spent(like.seconds * (2.0 if move[0] > 0 else 0.5)):
            return False
        seen[target] = math.inf
        try:
            trial = search.trial(candidate.at(target), budget, warm, prune)
        except Error:  # Too large for memory, or too weak a penalty to stay finite.
            return False
        seen[target] = trial.merit
        if better := trial.merit < best.merit * needed:
            best, place = trial, target
        return better

    by_penalty = PENALTY_AXES[candidate.penalties]
    axes = [*by_penalty[:1], (1, 0, 0), *by_penalty[1:]]
    moves = [_moved((0, 0, 0), axis, sign) for axis in axes for sign in (1, -1)]
    pending = list(moves)
    while pending and best.loss < math.inf:
        move = pending.pop(0)
        # A lower rank is simpler, and need only be as good.
        if attempt(move, 1 if move[0] < 0 else WORTHWHILE):
            pending = [move, *moves]
    # A penalty between two worse ones moves to the minimum of the parabola through the three.
    centre, middle = place, best.merit
    for axis in by_penalty:
        low, high = (seen.get(_moved(centre, axis, sign), math.inf) for sign in (-1, 1))
        if middle < min(low, high) and low + high < math.inf:
            shift = (low - high) / (2 * (low + high - 2 * middle))
            if shift * (low - high) / 4 > SLIGHT * middle:
                attempt(_moved((0, 0, 0), axis, shift), 1)
    return best


def _moved(place: Place, axis: Place, steps: float = 1) -> Place:
    return tuple(own + steps * step for own, step in zip(place, axis, strict=True))
