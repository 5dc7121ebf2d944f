"""From the experts' answers for held-out rows: their weights, and the calibration of the blend."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from latentdb.columns.distributions import Classes, Numbers
from latentdb.columns.folds import Fold, typical_of
from latentdb.columns.inputs import Inputs, folds_of
from latentdb.columns.network import softmax
from latentdb.columns.predictor import ClassPredictor, Factors, NumberPredictor, Predictor
from latentdb.columns.spread import knots_of, learn_spread, widening_of
from latentdb.columns.target import Target
from latentdb.solvers import Budget
from latentdb.tables import Floats

Own = TypeVar("Own", bound=Predictor)

SLIGHT = 0.02
"""An expert of less weight than this is not worth its place in the file, or its time."""


def _of_fold(predictor: Own, at: int) -> Own:
    """With only the models that did not see that fold."""
    experts = (replace(e, models=e.models[at : at + 1]) for e in predictor.experts)
    return replace(predictor, experts=tuple(experts))


def _weights(
    count: int, solve: Callable[[Any], Floats], losses: Callable[[Floats], Floats]
) -> Floats:
    """Those of the experts that earn one. The baseline has the benefit of the doubt: the blend
    must beat it by a standard error."""
    weights, kept = np.zeros(count), np.ones(count, bool)
    for _ in range(2):
        weights[kept] = solve(kept) if kept.any() else 0
        weights *= (kept := weights > SLIGHT)
    gains = losses(0 * weights) - losses(weights)
    return weights * (gains.mean() > gains.std() / len(gains) ** 0.5)


def least_errors(errors: Floats) -> Floats:
    """The weights, adding up to 1, of the blend of the columns that errs least."""
    from scipy.optimize import nnls

    errors = errors / np.linalg.norm(errors, axis=0).min().clip(1e-6)
    wanted = np.append(np.zeros(len(errors)), 1)
    weights: Floats = nnls(np.vstack([errors, np.ones(errors.shape[1])]), wanted, maxiter=1000)[0]
    return weights / weights.sum()


def _weighed(predictor: Own, weights: Floats, kept: Any) -> Own:
    experts = (
        replace(predictor.experts[at], weight=float(weights[at])) for at in np.flatnonzero(kept)
    )
    return replace(predictor, experts=tuple(experts))


def _factor_weight(losses: Callable[[float], Floats], known: Any) -> float:
    """The factor model's share, if on the rows that it held out too that gains a standard error."""
    if known.sum() < 10:
        return 0.0
    weight = min(np.linspace(0, 1, 21).tolist(), key=lambda own: losses(own)[known].mean())
    gains = (losses(0.0) - losses(weight))[known]
    return weight if gains.mean() > gains.std() / len(gains) ** 0.5 else 0.0


def blend_numbers(
    predictor: NumberPredictor,
    folds: Sequence[Fold],
    target: Target,
    factors: Factors | None,
    budget: Budget | None,
    trusted: Any = None,
) -> tuple[NumberPredictor, Numbers]:
    """The finished predictor, and its answers for the folds' held-out rows. Without a budget, all
    intervals have one width."""
    rows = np.concatenate([fold.held_out.rows for fold in folds])
    design, y = (np.concatenate([fold.examples[1][at] for fold in folds]) for at in (0, 1))

    def opinions_of(inputs: Sequence[Inputs]) -> Floats:
        pairs = ((_of_fold(predictor, at), own) for at, own in enumerate(inputs))
        return np.vstack([one.opinions(own, one.design(own)) for one, own in pairs])

    opinions = opinions_of([fold.held_out for fold in folds])
    if learnt := [at for at, expert in enumerate(predictor.experts) if expert.models]:
        stand_in = min(learnt, key=lambda at: np.abs(opinions[:, at] - y).mean())
        predictor = replace(predictor, stand_in=predictor.experts[stand_in].name)
        opinions = opinions_of([fold.held_out for fold in folds])
    counted = np.ones(len(rows)) if trusted is None else 1.0 * trusted[rows]

    counted = counted / predictor.variance(opinions[:, stand_in]) if learnt else counted

    def solve(kept: Any) -> Floats:
        errors = np.column_stack([opinions[:, kept], np.zeros(len(y))]) - y[:, None]
        weights = least_errors(errors * np.sqrt(counted)[:, None])
        weights *= weights > SLIGHT
        return weights[:-1] / weights.sum()

    weights = _weights(opinions.shape[1], solve, lambda own: counted * (opinions @ own - y) ** 2)
    kept = weights > 0
    if learnt and weights[: learnt[0]].any():
        kept[stand_in] = True
    predictor = _weighed(predictor, weights, kept)
    opinions = opinions[:, kept]
    theirs = factors(rows, None) if factors else None
    values = target.numbers[rows]
    if theirs is not None:

        def losses(weight: float) -> Floats:
            blend = replace(predictor, factor_weight=weight).blend(opinions, theirs)
            return (predictor.standard(blend) - y) ** 2

        predictor = replace(predictor, factor_weight=_factor_weight(losses, ~np.isnan(theirs)))
    expected = predictor.blend(opinions, theirs)
    errors = (values - expected) / predictor.unit
    typical = typical_of(folds)
    if budget is None or budget.spent():
        predictor = replace(predictor, errors=knots_of(errors[typical]))
        return predictor, predictor.numbers(expected, np.ones(len(rows)))
    # Rows that lack more than usual teach how much wider the interval must then be.
    spare = [fold.deprived for fold in folds]
    guesses, others = opinions_of(spare), np.concatenate([own.rows for own in spare])
    guessed = predictor.blend(guesses, None)
    given = predictor.spread_design(
        np.vstack([design, *map(predictor.design, spare)]),
        np.vstack([opinions, guesses]),
        np.append(expected, guessed),
    )
    sizes = np.append(errors, (target.numbers[others] - guessed) / predictor.unit)
    spread, scale = learn_spread(
        given, sizes, folds_of(target.known)[np.append(rows, others)] % 2 == 1, budget
    )
    absent = np.vstack([own.absent for own in (*(fold.held_out for fold in folds), *spare)])
    scaled, own = sizes / scale, slice(len(rows))
    widening = widening_of(np.abs(scaled), absent, np.flatnonzero(typical))
    predictor = replace(predictor, spread=spread, widening=widening)
    scale = scale[own] * predictor.widened(absent[own])
    predictor = replace(predictor, errors=knots_of((errors / scale)[typical]))
    return predictor, predictor.numbers(expected, scale)


def blend_classes(
    predictor: ClassPredictor, folds: Sequence[Fold], target: Target, factors: Factors | None
) -> tuple[ClassPredictor, Classes]:
    """The finished predictor, and its answers for the folds' held-out rows."""
    parts = []
    for at, fold in enumerate(folds):
        own, inputs = _of_fold(predictor, at), fold.held_out
        outputs = own.outputs(inputs)
        slots = own.slots(inputs, outputs)
        opinions = own.opinions(inputs, outputs, slots).swapaxes(0, 1)
        parts.append((inputs.rows, inputs.barred, slots, own.prior_of(inputs, slots), opinions))
    rows, barred, slots, prior, opinions = map(np.concatenate, zip(*parts, strict=True))
    opinions, logs = opinions.swapaxes(0, 1), np.log(prior.clip(1e-300))
    true = slots == target.labels[rows, None]
    truth = np.arange(len(rows)), np.column_stack([true, ~true.any(axis=1)]).argmax(axis=1)

    def solve(kept: Any) -> Floats:
        from scipy.optimize import minimize

        own = np.ascontiguousarray(opinions[kept])
        # Each opinion is measured in its own spread, since some votes differ only slightly.
        sizes = np.sqrt(
            ((own - (own * prior).sum(2, keepdims=True)) ** 2 * prior).sum(2).mean(1)
        ).clip(1e-6)

        def loss(scaled: Floats) -> tuple[float, Floats]:
            chances = softmax(logs + np.tensordot(scaled / sizes, own, 1))
            total = -np.log(chances[truth] + 1e-300).sum() + 0.05 * scaled @ scaled
            chances[truth] -= 1
            slopes = np.tensordot(own, chances, 2) / sizes + 0.1 * scaled
            return total / len(rows), slopes / len(rows)

        bounds, start = [(0, None)] * len(own), sizes / len(own)
        return (
            minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 40, "ftol": 1e-6}).x
            / sizes
        )

    def surprise(chances: Floats) -> Floats:
        return -np.log(chances[truth] + 1e-9)

    weights = _weights(
        len(opinions), solve, lambda own: surprise(softmax(logs + np.tensordot(own, opinions, 1)))
    )
    predictor, opinions = _weighed(predictor, weights, weights > 0), opinions[weights > 0]
    theirs = factors(rows, slots) if factors else None
    if theirs is not None:

        def losses(weight: float) -> Floats:
            return surprise(replace(predictor, factor_weight=weight).blend(prior, opinions, theirs))

        predictor = replace(
            predictor, factor_weight=_factor_weight(losses, ~np.isnan(theirs[:, 0]))
        )
    priors = folds[0].held_out.priors
    assert priors is not None
    return predictor, Classes(slots, predictor.blend(prior, opinions, theirs), barred, priors[-1])
