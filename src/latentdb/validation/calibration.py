"""From scores on held-out cells to probabilities, intervals and class temperatures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentdb.fitted.answerer import Answerer, unlisted_probability
from latentdb.fitted.member import Calibrator
from latentdb.tables import Floats
from latentdb.validation.regression import ConditionalLogit, regress
from latentdb.validation.samples import ValidationSample, validation_sample
from latentdb.validation.splits import HeldOut

FEWEST_CASES = 10
"""Probabilities need this many held-out cells that are true, and as many that are false."""
CASES_FOR_A_KNOT, MOST_KNOTS = 60, 8
MOST_PRIOR_SHIFT = 2.5
BINS = 2048
"""Many cases are merged into about this many of neighbouring scores, twice over."""


def _binned(edges: Floats, z: Floats, targets: Floats, weights: Floats) -> list[Floats]:
    """The cases between each two edges as one, with their mean score and target."""
    bins = edges.searchsorted(z)
    totals = np.bincount(bins, weights).astype(float)
    used = totals > 0
    return [
        *(np.bincount(bins, weights * own)[used] / totals[used] for own in (z, targets)),
        totals[used],
    ]


def knots(z: Floats, truth: Floats, weights: Floats) -> Floats | None:
    """`Calibrator.knots`: Platt's straight line, which bends where enough cases show it."""
    true = truth > 0.5
    cases = min(np.sum(true & (weights > 0)), np.sum(~true & (weights > 0)))
    if cases < FEWEST_CASES:
        return None
    rare = true if weights @ true < weights @ ~true else ~true
    count = int(np.clip(cases // CASES_FOR_A_KNOT, 2, MOST_KNOTS))
    # The highest scores are what users see, and may lie far out, so knots follow them there.
    tail = 0.1 / 4 ** np.arange(1, np.log(cases / 10 / FEWEST_CASES) / np.log(4))
    places = np.unique(np.quantile(z[rare], np.r_[np.linspace(0.02, 0.9, count), 1 - tail]))
    places = np.unique(np.r_[places, z[weights > 0].max()])
    if len(places) < 2:
        places = places[0] + np.array([-(z.std() or 1), 0])
    # Platt's targets keep the line finite where the scores separate the cases.
    scale = cases / (weights @ rare)
    yes, no = scale * (weights @ true), scale * (weights @ ~true)
    targets = np.where(true, (yes + 1) / (yes + 2), 1 / (no + 2))
    if len(z) > 4 * BINS:
        edges = [places, *(np.sort(own)[:: 1 + len(own) // BINS] for own in (z, z[rare]))]
        z, targets, weights = _binned(np.unique(np.concatenate(edges)), z, targets, weights)
    # A ramp for each segment, rising by 1. The first goes on for ever.
    widths = np.diff(places)
    ramps = (np.clip(z[:, None], np.r_[-np.inf, places[1:-1]], places[1:]) - places[:-1]) / widths
    slopes = np.eye(len(places))[1:] / widths[:, None]
    bends = np.diff(slopes, axis=0) * np.minimum(widths[1:], widths[:-1])[:, None]
    ridge = 0.3 * bends.T @ bends + 1e-6 * np.eye(len(places))
    floor = np.r_[-np.inf, np.full(len(places) - 1, 1e-3)]
    choices = ConditionalLogit.of_truths(np.c_[np.ones(len(z)), ramps], targets, scale * weights)
    theta = regress([choices], ridge, floor)
    # Past the highest score that was seen, the line is all but level.
    places, rises = np.r_[places, places[-1] + widths.sum()], np.r_[0, theta[1:], 0.01]
    return np.stack([places, theta[0] + np.cumsum(rises)])


def _temperature(pairs: Sequence[tuple[Answerer, ValidationSample]]) -> float:
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    parts = []
    for answerer, cases in pairs:
        some = cases.take(
            np.arange(len(cases.values))[: max(50, 2_000_000 // answerer.table.shape[-1])]
        )
        parts.append((answerer.class_logs(some.cells, some.columns), some.cells[-1], some.weights))
    logs, classes, weights = map(np.concatenate, zip(*parts, strict=True))

    def loss(power: float) -> float:
        own = log_softmax(np.exp(power) * logs, axis=1)[np.arange(len(logs)), classes]
        # One case's worth of doubt keeps a few right answers from asking for certainty.
        return float(-weights @ own / weights.mean() + power**2)

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 2), options={"xatol": 0.01}).x))


def calibrated(pairs: Sequence[tuple[Answerer, ValidationSample]]) -> Calibrator:
    """One table's link, from uncalibrated fits and the cells that each of them did not see."""
    answerer = pairs[0][0]
    calibrator, samples = answerer.calibrator, [cases for _, cases in pairs]
    values, weights = (
        np.concatenate([getattr(p, name) for p in samples]) for name in ("values", "weights")
    )
    if not weights.any():
        return calibrator
    if answerer.table.kind == "classes":
        return replace(calibrator, temperature=_temperature(pairs))
    z = np.concatenate([one.scores(cases.cells, cases.columns) for one, cases in pairs])
    if answerer.table.kind == "facts":
        return replace(calibrator, knots=knots(answerer.linear(z), values, weights))
    return replace(calibrator, spread=answerer.likelihood.spread(values, z, weights))


def prior_shifted(answerer: Answerer, missing: float, seed: int, work: float) -> Calibrator:
    """The link, moved so that the unlisted cells add up to the number of facts that are missing.

    Hiding cells left more gaps than the data have, so each real gap is likelier than it was
    taught to be. The odds rise by a bounded factor: data without gaps must not be given any.
    """
    table, calibrator = answerer.table, answerer.calibrator
    if calibrator.knots is None or not (answerer.uses_missing and missing) or table.blanks.size:
        return calibrator
    zeros = validation_sample(
        HeldOut(table.take(np.arange(0)), table, 1, True), answerer, seed, work=work
    )
    log_odds = answerer.log_odds(answerer.scores(zeros.cells))
    shifts = np.linspace(-6, 1, 36) * np.log(MOST_PRIOR_SHIFT)
    totals = [zeros.weights @ unlisted_probability(log_odds + s, missing) for s in shifts]
    shift = np.interp(table.values.sum() * missing / (1 - missing), totals, shifts)
    return replace(calibrator, knots=calibrator.knots + np.array([[0], [shift]]))
