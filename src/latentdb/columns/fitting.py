"""One column's path: split its rows, screen features, fit the experts, blend and calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb import metrics
from latentdb.columns.blending import blend_classes, blend_numbers
from latentdb.columns.distributions import Classes, Distribution, Numbers
from latentdb.columns.experts import fit_experts, with_useful_factors
from latentdb.columns.folds import (
    MOST_FOLDS,
    MOST_ROWS,
    SETUP_ROWS,
    Fold,
    fold_count,
    folds_for,
    shuffled,
    splits_of,
    typical_of,
)
from latentdb.columns.predictor import SLOTS, ClassPredictor, Factors, NumberPredictor, Predictor
from latentdb.columns.screening import choose_features, choose_low_rank, choose_votes
from latentdb.columns.spread import knots_of
from latentdb.columns.target import Target
from latentdb.features.catalogue import MOST_LABELS
from latentdb.features.votes import Mask
from latentdb.solvers import Budget
from latentdb.tables import Floats, Ints

ROWS_A_SECOND = 25_000
"""About how many rows one core takes through all the experts."""
HURRIED = 0.06
"""With no more seconds than this, a column gets a linear model of a few features."""
MOST_OUTPUTS = 256
MOST_VOTES = 8
FACTORED_A_SECOND = 100_000
"""A column may have a factor model if it has a second for so many values, for each class."""


@dataclass(frozen=True, eq=False)
class FittedColumn:
    predictor: Predictor
    rows: Ints
    """Those that were held out."""
    answers: Distribution | None
    metrics: dict[str, float]


@dataclass(frozen=True, eq=False)
class Rival:
    """The factor model as it was before its refit, and the rows that it had not seen then."""

    rows: Ints
    factors: Factors


def baseline(target: Target, voters: Mask | None = None) -> Predictor:
    """The column's mean, or the shares of its classes."""
    voters = target.known if voters is None else voters
    names: dict[str, Any] = {"table": target.table, "column": target.column}
    if not target.is_numeric:
        counts = np.bincount(target.labels[voters], minlength=target.size)
        common = np.argsort(-counts, kind="stable")[
            : max(min(np.count_nonzero(counts), MOST_OUTPUTS), 1)
        ]
        return ClassPredictor(
            **names, classes=common.astype(np.int32), shortlists=len(common) > SLOTS
        )
    values = np.sort(target.numbers[voters]) if voters.any() else np.zeros(1)
    ends = max(2, len(values) // 1000) * (len(values) >= 50)
    low, high = values[ends], values[-1 - ends]
    fences = (2 * low - high, 2 * high - low) if high > low else (values[0], values[-1])
    inside = np.clip(values, *fences)
    centre, unit = float(inside.mean()), float(inside.std()) or 1.0
    return NumberPredictor(
        **names,
        centre=centre,
        unit=unit,
        fences=(float(fences[0]), float(fences[1])),
        limits=(float(values[0]), float(values[-1])),
        whole=bool((values == np.round(values)).all()),
        errors=knots_of((values - centre) / unit),
    )


def screened(predictor: Predictor, target: Target, voters: Mask, seconds: float) -> Predictor:
    hurried = seconds <= HURRIED
    features = choose_features(target, voters, hurried)
    if hurried and not getattr(predictor, "shortlists", False):
        return replace(predictor, features=features)
    most, plain, models = MOST_VOTES, 4, 1.0
    if isinstance(predictor, ClassPredictor):
        # A vote is a feature for each class, unless a ranker reads it.
        few = min(MOST_VOTES, max(4, 32 // len(predictor.classes))), MOST_LABELS
        most, plain = (MOST_VOTES, 0) if predictor.shortlists else few
        models = np.inf if predictor.shortlists else len(predictor.classes) - 1
    votes = choose_votes(target, voters, features, most, plain)
    if 0 < models * voters.sum() <= seconds * FACTORED_A_SECOND:
        votes = (*choose_low_rank(target, voters), *votes)
    return replace(predictor, features=features, votes=votes)


def learnt(
    predictor: Predictor,
    target: Target,
    folds: Sequence[Fold],
    effort: float,
    budget: Budget,
    factors: Factors | None = None,
    trusted: Mask | None = None,
) -> tuple[Predictor, Distribution]:
    """The predictor with its experts, and its answers for the folds' held-out rows.

    With `trusted`, the other rows count for nothing in when to stop and how to blend.
    """
    judged = (
        folds
        if trusted is None
        else [replace(f, held_out=f.held_out.take(trusted[f.held_out.rows])) for f in folds]
    )
    labels = None if target.is_numeric else target.labels
    predictor = replace(
        predictor, experts=tuple(fit_experts(judged, labels, effort, budget.share(0.9)))
    )
    if isinstance(predictor, NumberPredictor):
        return blend_numbers(predictor, folds, target, factors, budget if effort else None, trusted)
    assert isinstance(predictor, ClassPredictor)
    return blend_classes(predictor, folds, target, factors)


def natural_seconds(target: Target) -> float:
    """About what a column takes on one core, when nothing hurries it."""
    rows = min(int(target.known.sum()), MOST_ROWS)
    return fold_count(rows) * (rows + SETUP_ROWS) / ROWS_A_SECOND


def fit_column(
    target: Target, seconds: float, budget: Budget, seed: int = 0, rival: Rival | None = None
) -> FittedColumn:
    """`seconds` of one core decide how much is attempted, and the clock only cuts that short."""
    plain = baseline(target)
    rows = shuffled(target.known, rival.rows if rival else None, np.random.default_rng(seed))
    if len(rows) < MOST_FOLDS:
        return FittedColumn(plain, rows[:0], None, {})
    work, hurried = seconds * ROWS_A_SECOND, seconds <= HURRIED
    splits = [split for split in splits_of(rows, work) if len(split[1])]
    held_out = np.concatenate([own for _, own in splits])
    predictor = plain
    if seconds and not budget.spent():
        voters = target.known.copy()
        voters[held_out] = 2 * len(held_out) > len(rows)
        predictor = screened(plain, target, voters, seconds)
    pa.default_memory_pool().release_unused()  # Arrow keeps what it has freed, and NumPy needs it.
    folds = list(folds_for(predictor, target, target.known, splits, seed))
    folds = with_useful_factors(folds, budget.share(0.3))
    predictor = folds[0].predictor
    effort = 0.0 if hurried else float(np.clip(work / (len(splits[0][0]) + SETUP_ROWS), 0.25, 1))
    predictor, answers = learnt(
        predictor, target, folds, effort, budget, rival.factors if rival else None
    )
    if not (predictor.experts or getattr(predictor, "spread", ())):
        bare: Any = {"widening": None} if target.is_numeric else {}
        predictor = replace(predictor, features=(), votes=(), **bare)
    scored = typical_of(folds)
    found = metrics_of(answers.take(scored), target, held_out[scored])
    usual = metrics_of(_unaided(plain, folds).take(scored), target, held_out[scored])
    if not target.is_numeric:
        # A fold's shares are lowest for what it holds out, so they rank worse than chance does.
        constant = plain.distribution(target.view, np.full(scored.sum(), -1))
        usual = metrics_of(constant, target, held_out[scored]) | {"log_loss": usual["log_loss"]}
    found |= {f"baseline_{name}": value for name, value in usual.items()}
    return FittedColumn(predictor, held_out, answers, found)


def _unaided(plain: Predictor, folds: Sequence[Fold]) -> Any:
    bare = (replace(f.held_out, features=f.held_out.features[:, :0], tallies=()) for f in folds)
    answers: list[Any] = [plain.answer(inputs) for inputs in bare]
    return type(answers[0]).joined(answers)


def metrics_of(answers: Numbers | Classes, target: Target, rows: Ints) -> dict[str, float]:
    if isinstance(answers, Numbers):
        pair = target.numbers[rows], answers.expected
        return {"rmse": metrics.rmse(*pair), "mae": metrics.mae(*pair)}
    labels = target.labels[rows]
    found = {
        "log_loss": metrics.log_loss(np.ones(len(rows)), answers.chance(labels)),
        "accuracy": float(np.mean(answers.best()[0] == labels)),
    }
    if target.cells.kind == "facts":
        chances: Floats = answers.chance(np.ones_like(labels))
        found["auprc"] = metrics.average_precision(labels.astype(float), chances)
        found["roc_auc"] = metrics.roc_auc(labels.astype(float), chances)
    return found
