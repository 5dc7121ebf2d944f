"""A second opinion on every known value of a column, from fits that did not see it."""

from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.columns.blending import blend_classes
from latentdb.columns.distributions import Numbers
from latentdb.columns.experts import look_ups
from latentdb.columns.fitting import HURRIED, ROWS_A_SECOND, baseline, learnt, screened
from latentdb.columns.folds import MOST_FOLDS, Fold
from latentdb.columns.predictor import ClassPredictor, Predictor
from latentdb.columns.target import Target
from latentdb.features.votes import Mask
from latentdb.solvers import Budget
from latentdb.tables import Ints

FOLDS, SMALL = 3, 5000
"""More rows than the second number are split in two."""
EFFORT = 0.25
DECIDED = 0.1
"""Look-ups suffice if they make only this share of the mistakes that the commonest class makes."""
WILD, MOST_WILD = 5, 0.05
"""A number is wild if its error is this many times the width of the middle half of the errors.
No more than the share of them is left out."""


def out_of_fold(
    target: Target, seconds: float = 2.0, budget: Budget | None = None, seed: int = 0
) -> tuple[Ints, Any, Predictor]:
    """The rows with a known value, in order; a distribution for each; and the folds' predictor."""
    budget, rows = budget or Budget(), np.flatnonzero(target.known)
    if len(rows) < MOST_FOLDS:
        return rows, (plain := baseline(target)).distribution(target.view, rows), plain
    trusted = target.known
    if target.is_numeric:
        pilot, _ = _round(target, rows, trusted, seconds / 3, budget.share(0.4), seed, pilot=True)
        if not (wild := _wild(pilot, target.numbers[rows])).all():
            trusted = trusted.copy()
            trusted[rows[wild]] = False
    return rows, *_round(target, rows, trusted, seconds * 2 / 3, budget, seed, pilot=False)


def _wild(answers: Numbers, values: Any) -> Mask:
    errors = (values - answers.expected) / answers.scale
    low, middle, high = np.quantile(errors, [0.25, 0.5, 0.75])
    far = np.abs(errors - middle)
    return far > max(WILD * (high - low), np.quantile(far, 1 - MOST_WILD))


def _round(
    target: Target,
    rows: Ints,
    trusted: Mask,
    seconds: float,
    budget: Budget,
    seed: int,
    pilot: bool,
) -> tuple[Any, Predictor]:
    """Only trusted rows vote or are learnt from. A pilot also pulls the outer values in."""
    predictor: Any = baseline(target, trusted)
    if pilot:
        low, high = np.quantile(target.numbers[rows], [MOST_WILD / 2, 1 - MOST_WILD / 2])
        if high > low:
            predictor = replace(predictor, fences=(1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low))
    predictor = screened(predictor, target, trusted, max(seconds, 2 * HURRIED))
    count = FOLDS if len(rows) <= SMALL and not pilot else 2
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    most = max(SMALL, int(seconds * ROWS_A_SECOND / EFFORT / count))
    parts = [(np.delete(shuffled, np.s_[at::count]), shuffled[at::count]) for at in range(count)]
    # Each row hears all but its own fold of voters, which a near-dependency among few rows needs.
    inputs, outcomes = predictor.inputs(target, rows, trusted), predictor.outcomes(target)
    folds = [
        Fold(
            predictor,
            inputs.take(training[trusted[rows[training]]][:most]),
            inputs.take(held_out),
            np.ones(len(held_out), bool),
            inputs.take(held_out[:0]),
            outcomes,
            seed + at,
        )
        for at, (training, held_out) in enumerate(parts)
    ]
    predictor, answers = _looked_up(predictor, target, folds) or learnt(
        predictor, target, folds, EFFORT, budget, trusted=trusted
    )
    return answers.take(np.argsort(np.concatenate([held_out for _, held_out in parts]))), predictor


def _looked_up(predictor: Predictor, target: Target, folds: list[Fold]) -> Any:
    """Classes that the votes of like rows all but decide need nothing slower."""
    if not isinstance(predictor, ClassPredictor) or not predictor.votes:
        return None
    plain = replace(predictor, experts=tuple(look_ups(folds[0].training)))
    plain, answers = blend_classes(plain, folds, target, None)
    labels = target.labels[np.concatenate([fold.held_out.rows for fold in folds])]
    counts = np.bincount(labels)
    seen = counts[labels] > 1  # Nothing predicts a class that occurs once.
    misses = (answers.best()[0] != labels)[seen].sum()
    return (plain, answers) if misses <= DECIDED * (seen.sum() - counts.max()) else None
