"""From the trials worth keeping to one model: a second stage for facts, a blend for numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentdb.fitted.answerer import answerers
from latentdb.fitted.member import Calibrator, Member
from latentdb.models.offsets import Offsets
from latentdb.selection.constants import (
    AS_GOOD,
    BLEND_GAIN,
    BLEND_STEPS,
    COUNTED,
    FEWEST_STACKED,
    LEAST_FOR_TRIALS,
    MOST_BLENDED,
    MOST_FOR_SCANS,
    MOST_FOR_STACKING,
    SCANS,
    STACKING_SCANS,
    STACKING_WORK,
    TUNING_SHARES,
    VALIDATED_SHARES,
)
from latentdb.selection.ensembles.count_features import counting_work
from latentdb.selection.ensembles.reranking import reranking_share, with_rerankers
from latentdb.selection.ensembles.stacking import stack
from latentdb.selection.recipes import rank_of
from latentdb.selection.search import Search, Trial
from latentdb.solvers import Budget
from latentdb.tables import Database, Floats
from latentdb.validation.samples import validation_sample
from latentdb.validation.scoring import (
    LOSSES,
    Fit,
    Validation,
    metrics_of,
    samples_for,
    validate,
    validate_on,
    with_tops,
)


@dataclass(frozen=True)
class Choice:
    trials: Sequence[Trial]
    members: Sequence[Sequence[Member]]
    """For each holdout: the trials' fits, and after them any offsets."""
    validation: Validation

    @classmethod
    def alone(cls, trial: Trial) -> "Choice":
        return cls([trial], [[fit.member] for fit in trial.fits], trial.validation)

    @property
    def stacked(self) -> bool:
        return len(self.members[0]) > len(self.trials)


def is_blended(database: Database) -> bool:
    return len(database.tables) == 1 and database.tables[0].kind in ("counts", "measurements")


def simplest(trials: Sequence[Trial]) -> Trial:
    """The smallest model that is as good as the best."""
    lowest = min(one.loss for one in trials)
    close = (one for one in trials if one.loss <= AS_GOOD * lowest)
    return min(close, key=lambda one: (one.trained.member.layout.size, one.loss))


def _stacking_share(search: Search) -> float | None:
    """Of the time. None if a second stage would take too much."""
    facts = [table for table in search.holdouts[0].training.tables if table.kind == "facts"]
    counted, operations = (
        sum(counting_work(t, search.work) for t in facts),
        max(search.operations, 1),
    )
    if counted > np.clip(MOST_FOR_STACKING * operations / STACKING_WORK, *COUNTED):
        return None
    return (STACKING_SCANS * search.work * bool(facts) + STACKING_WORK * counted) / operations


def tuning_share(search: Search, searching: bool, combines: bool, refits: bool) -> float:
    """Of the time, what is left for trials by a second stage and by a refit."""
    stacking = _stacking_share(search) if combines and search.request.calibrate else None
    later = 0.0 if stacking is None else stacking + reranking_share(search)
    share = (TUNING_SHARES if refits else VALIDATED_SHARES)[searching]
    if search.may_skip_refit:
        scans = SCANS * search.last_work / max(search.operations, 1)
        share = VALIDATED_SHARES[False] - min(scans, MOST_FOR_SCANS)
    return max(share - later, LEAST_FOR_TRIALS)


def combine(search: Search, trials: Sequence[Trial], budget: Budget | None = None) -> Choice:
    """The first member, whose factors users see, is the best that has any. Trees are grown only
    with a `budget`."""
    trials = sorted(trials, key=lambda one: (rank_of(one.recipe) is None, one.loss))
    best = min(trials, key=lambda one: one.loss)
    if not np.isfinite(best.loss):
        return Choice.alone(best)
    if is_blended(search.holdouts[0].training):
        return _blend(search, [simplest(trials), *trials])
    held_out = (one.listed for holdout in search.holdouts for one in holdout.held_out)
    facts = sum(np.count_nonzero(table.values) for table in held_out if table.kind == "facts")
    plain = any(
        one.recipe.nonnegative or one.trained.calibrators[0].scales is not None for one in trials
    )
    if plain or not facts or not search.request.calibrate:
        return Choice.alone(best)
    if _stacking_share(search) is None or facts < FEWEST_STACKED:
        alone = Choice.alone(best)
        return replace(alone, validation=_validate(search, alone.members, best.trained.calibrators))
    fits = [(one, [t.fits[n].member for t in trials]) for n, one in enumerate(search.holdouts)]
    members, calibrators = stack(fits, trials[0].trained.calibrators, search.seed, search.work)
    return Choice(trials, members, _validate(search, members, calibrators, budget))


def _validate(
    search: Search,
    members: Sequence[Sequence[Member]],
    calibrators: Sequence[Calibrator],
    budget: Budget | None = None,
) -> Validation:
    fits: list[Fit] = [
        (holdout, own, calibrators) for holdout, own in zip(search.holdouts, members, strict=True)
    ]
    if all(map(search.is_unchecked, search.holdouts[0].training.tables)):
        return validate(fits, search.seed, search.work)
    samples = [samples_for(fit, search.seed, search.last_work) for fit in fits]
    if budget and len(fits) == 1:
        fits[0], samples[0] = with_rerankers(fits[0], samples[0], search, budget)
    stacked = isinstance(members[0][-1].recipe.model, Offsets)
    tops = [with_tops(*pair, search.last_work, stacked) for pair in zip(fits, samples, strict=True)]
    return validate_on(fits, [cases for cases, _ in tops], all(curved for _, curved in tops))


def _blend(search: Search, trials: Sequence[Trial]) -> Choice:
    """Starting from the first, mix in whichever trial of like scores lowers the loss most."""
    first, (likelihood,) = trials[0], trials[0].recipe.likelihoods
    pool = list(
        {id(t): t for t in trials if likelihood.blends_with(*t.recipe.likelihoods)}.values()
    )
    if likelihood.normalized or len(pool) == 1:
        return Choice.alone(first)
    cases, scores = [], []
    for n, holdout in enumerate(search.holdouts):
        own = [answerers(holdout.training, [t.fits[n].member], [Calibrator()])[0] for t in pool]
        (held_out,) = holdout.held_out
        cells = validation_sample(held_out, own[0], search.seed, work=search.work)
        cases.append([cells.values, cells.weights])
        scores.append([one.scores(cells.cells, cells.columns) for one in own])
    (values, weights), z, kind = np.hstack(cases), np.hstack(scores), held_out.listed.kind

    def loss(shares: Floats) -> float:
        means = likelihood.mean(shares @ z) / (1 - held_out.share * held_out.zeroed)
        return metrics_of(kind, False, values, means, weights)[LOSSES[kind]]

    each = np.eye(len(pool))
    shares = each[0]
    for _ in range(2 * MOST_BLENDED):
        open_to = each if np.count_nonzero(shares) < MOST_BLENDED else each[shares > 0]
        mixed = min(
            (shares + step * (one - shares) for one in open_to for step in BLEND_STEPS), key=loss
        )
        if not loss(mixed) < BLEND_GAIN * loss(shares):
            break
        shares = mixed
    kept = [pool[at] for at in np.flatnonzero(shares)]
    members = [[trial.fits[n].member for trial in kept] for n in range(len(search.holdouts))]
    calibrator = Calibrator(tuple(shares[shares > 0].tolist()))
    return Choice(kept, members, _validate(search, members, [calibrator]))
