"""From scores on held-out cells to probabilities, intervals and class temperatures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from latentdb.fitted.answerer import Answerer, through
from latentdb.fitted.member import Calibrator
from latentdb.likelihoods import sigmoid
from latentdb.tables import Floats, Ints
from latentdb.validation.regression import ConditionalLogit, regress
from latentdb.validation.samples import ValidationSample

FEWEST_CASES = 10
"""Probabilities need this many held-out cells that are true, and as many that are false."""
CASES_FOR_A_KNOT, MOST_KNOTS = 60, 8
SHARPNESS = 24.0
"""Where a model is sure, it is right nearly always, so its probabilities bend late."""
LINE_ROUNDS, LINE_PRECISIONS = 3, (4, 25)
"""A relation's line is expected to move its log-odds by about 1/2, and its slope by about 1/5."""
RANKS, FEWEST_ABOVE = 24, 10
"""A refit's scores are matched at so many ranks, of which the first has so many cells above it."""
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


def relation_lines(
    z: Floats, relations: Ints, count: int, truth: Floats, weights: Floats, curve: Floats
) -> tuple[Floats, Floats]:
    """`Calibrator.lines`, and the knots that all relations then share, by Fisher scoring."""

    def total(values: Floats) -> Floats:
        return np.bincount(relations, weights * values, count).astype(float)

    facts = weights * truth
    centres = (total(truth * z) + np.average(z, weights=facts)) / (total(truth) + 1)
    off = z - centres[relations]
    reach = np.sqrt(np.average(off**2, weights=facts)) / 3 + 1e-9
    ends = np.quantile(z[facts > 0], [0.1, 0.9]) + np.array([-reach, reach])
    usual_slope = np.diff(through(curve, ends))[0] / np.diff(ends)[0]
    prior = np.diag([LINE_PRECISIONS[0] * usual_slope**2 + 1e-9, LINE_PRECISIONS[1]])
    moves, moved = np.zeros((count, 2)), z
    for _ in range(LINE_ROUNDS):
        p = sigmoid(through(curve, moved))
        slope = (through(curve, moved + reach) - through(curve, moved - reach)) / (2 * reach)
        parts = slope, slope * off
        gradient = np.stack([total((truth - p) * part) for part in parts], axis=1) - moves @ prior
        fisher = np.array([[total(p * (1 - p) * a * b) for a in parts] for b in parts]).T + prior
        moves += 0.8 * np.linalg.solve(fisher, gradient[..., None])[..., 0]
        moves[:, 1] = moves[:, 1].clip(-0.7, 1)
        moved = z + moves[relations, 0] + moves[relations, 1] * off
        curve = cast(Floats, knots(moved, truth, weights))
    return np.stack([1 + moves[:, 1], moves[:, 0] - moves[:, 1] * centres]), curve


def carried_over(tried: Answerer, shipped: Answerer, unseen: ValidationSample) -> Calibrator:
    """The calibration of a trial, for its refit: a cell of the same rank gets the same answer.

    The ranks are among cells that neither fit saw listed. A refit's scores can drift, as when its
    parts trade a constant or it takes more steps than the trial had time for.
    """
    own, relations = shipped.calibrator, shipped.scoring.relations(unseen.cells)
    assert own.knots is not None
    before, after = (one.linear(one.scores(unseen.cells)) for one in (tried, shipped))
    if own.lines is not None:  # Each slope would stretch a common drift differently.
        drift = np.median((after - before) / own.lines[0, relations])
        after = after - drift * own.lines[0, relations]
        own = replace(own, lines=own.lines - np.outer([0, drift], own.lines[0]))
    orders = [np.argsort(-z) for z in (before, after)]
    above = [unseen.weights[order].cumsum() for order in orders]
    ranks = np.geomspace(max(one[FEWEST_ABOVE] for one in above), above[0][-1] / 2, RANKS)
    old, new = (
        np.interp(ranks, counts, z[order])[::-1]
        for z, order, counts in zip((before, after), orders, above, strict=True)
    )
    curve = cast(Floats, own.knots)
    x = np.union1d(curve[0], old)
    # Wherever many cells tie, the scores must still rise.
    moved = np.maximum.accumulate(x + np.interp(x, old, new - old) - 1e-3 * x) + 1e-3 * x
    return replace(own, knots=np.stack([moved, np.maximum.accumulate(through(curve, x))]))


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


def calibrated(
    pairs: Sequence[tuple[Answerer, ValidationSample]], by_relation: bool = False
) -> Calibrator:
    """One table's, from uncalibrated fits and the cells that each of them did not see."""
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
        found, table = knots(answerer.linear(z), values, weights), answerer.table
        if found is not None and by_relation and table.relations > 1:
            relations = np.concatenate([answerer.scoring.relations(p.cells) for p in samples])
            lines, found = relation_lines(z, relations, table.relations, values, weights, found)
            calibrator = replace(calibrator, lines=lines)
        return replace(calibrator, knots=found, sharpness=SHARPNESS)
    return replace(calibrator, spread=answerer.likelihood.spread(values, z, weights))
