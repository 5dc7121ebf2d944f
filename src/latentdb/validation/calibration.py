"""From scores on held-out cells to probabilities, intervals and class temperatures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from latentdb.fitted.answerer import Answerer
from latentdb.fitted.curves import Curves, through
from latentdb.fitted.member import Calibrator
from latentdb.likelihoods import sigmoid
from latentdb.tables import Floats, Ints, Table
from latentdb.validation.regression import ConditionalLogit, regress
from latentdb.validation.samples import MOST_ENUMERATED, ValidationSample

FEWEST_CASES = 10
"""Probabilities need this many held-out cells that are true, and as many that are false."""
CASES_FOR_A_KNOT, MOST_KNOTS = 25, 8
SHARPNESS = 24.0
"""Where a model is sure, it is right nearly always, so its probabilities bend late."""
CASES_FOR_A_CURVE = 100
NEWTON_STEPS, PRECISIONS = 20, (4, 25)
"""A smaller relation is expected to move the log-odds by about 1/2, and their slope by 1/5."""
RANKS, FEWEST_ABOVE = 24, 10
"""A refit's scores are matched at so many ranks, of which the first has so many cells above it."""
WITNESSES = 1000
"""So many facts that both fits saw show how far the scores of true cells have moved."""
CELLS_FOR_A_DRIFT = 1000
"""A relation with so many in the sample is matched on its own."""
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
    # From the base rate, since Newton's method would take a step for each unit of its log-odds.
    level = np.log(yes / no) - np.log(
        np.average(np.exp(ramps @ widths.clip(max=3)), weights=weights)
    )
    theta = regress([choices], ridge, floor, np.r_[level, widths.clip(max=3)])
    # Past the highest score that was seen, the line is all but level.
    places, rises = np.r_[places, places[-1] + widths.sum()], np.r_[0, theta[1:], 0.01]
    return np.stack([places, theta[0] + np.cumsum(rises)])


def relation_curves(
    z: Floats,
    relations: Ints,
    count: int,
    truth: Floats,
    weights: Floats,
    shared: Floats,
    seen: float = 1.0,
) -> Floats:
    """`Calibrator.curves`. A relation with few cases has the shared curve, shifted and tilted.
    Against the prior on those, each zero counts `seen` times its weight."""
    true, usual = truth > 0.5, through(shared, z)
    counted = np.where(true, weights, seen * weights)
    shifts, tilts = _corrections(usual - np.log(seen), relations, count, truth, counted)
    shifts = shifts + np.log(seen) * (1 - tilts)
    curves = [np.stack([shared[0], a + b * shared[1]]) for a, b in zip(shifts, tilts, strict=True)]
    for relation in np.flatnonzero(np.bincount(relations, truth > 0.5) >= CASES_FOR_A_CURVE):
        rows = relations == relation
        if (own := knots(z[rows], truth[rows], weights[rows])) is not None:
            curves[relation] = own
    most = max(one.shape[1] for one in [*curves, shared])

    def padded(curve: Floats) -> Floats:
        x = np.r_[curve[0, 0] - np.arange(most - curve.shape[1], 0, -1), curve[0]]
        return np.stack([x, np.maximum.accumulate(through(curve, x))])

    return np.stack([padded(one) for one in [*curves, shared]], axis=1)


def _corrections(z: Floats, groups: Ints, count: int, truth: Floats, weights: Floats) -> Floats:
    """For each group, Platt's intercept and slope on log-odds z that are about right already."""

    def total(values: Floats) -> Floats:
        return np.bincount(groups, weights * values, count).astype(float)

    usual, prior = np.array([0, 1.0]), np.diag(PRECISIONS)
    lines, parts = np.tile(usual, (count, 1)), (1, z)
    for _ in range(NEWTON_STEPS):
        p = sigmoid(lines[groups, 0] + lines[groups, 1] * z)
        slopes = np.stack([total((truth - p) * a) for a in parts], axis=1) - (lines - usual) @ prior
        hessians = np.array([[total(p * (1 - p) * a * b) for a in parts] for b in parts]).T + prior
        steps = np.linalg.solve(hessians, slopes[..., None])[..., 0]
        lines += steps / (np.abs(steps) @ [1, 5]).clip(min=1)[:, None]
        lines[:, 1] = lines[:, 1].clip(min=0.1)
        if np.abs(steps).max() < 0.01:
            break
    return lines.T


def _drift(before: Floats, after: Floats, weights: Floats, gain: float) -> tuple[Floats, Floats]:
    """Some scores of a trial, rising, and those that have the same ranks in its refit."""
    orders = [np.argsort(-z) for z in (before, after)]
    above = [weights[order].cumsum() for order in orders]
    ranks = np.geomspace(max(one[FEWEST_ABOVE] for one in above), above[0][-1] / 2, RANKS)
    old = np.interp(ranks, above[0], before[orders[0]])[::-1]
    new = (np.interp(n * ranks, above[1], after[orders[1]])[::-1] for n in (gain, 1))
    return old, old.clip(*new)


def carried_over(
    tried: Answerer, shipped: Answerer, unseen: ValidationSample, gain: float = 1.0
) -> Calibrator:
    """The calibration of a trial, for its refit: a cell of the same rank gets the same answer.

    The ranks are among cells that neither fit saw listed. A refit's scores can drift, as when its
    parts trade a constant or it takes more steps than the trial had time for. It also knows more,
    so up to `gain` times as many cells may pass a score before that counts as drift.
    """
    facts = tried.table.cells[:, tried.table.values > 0][:, :: 1 + len(tried.table) // WITNESSES]
    own, cells, count = shipped.calibrator, np.hstack([unseen.cells, facts]), len(unseen.weights)
    if own.reranker:
        before, after = (one.sums(cells, corrected=False) for one in (tried, shipped))
        old, new = _drift(before[:count], after[:count], unseen.weights, gain)
        # The trees read heights above the gate, so it moves as the sums above it do.
        shifts = (new - old)[old >= min(own.reranker.gate, old[-1])]
        own = replace(own, reranker=replace(own.reranker, gate=own.reranker.gate + shifts.mean()))
        assert own.reranker
        assert tried.scoring.reranker
        before = tried.scoring.reranker.corrected(tried.table, cells, before)
        after = own.reranker.corrected(shipped.table, cells, after)
    else:
        before, after = (
            one.linear(one.scores(cells)) if own.curves is None else one.sums(cells)
            for one in (tried, shipped)
        )
    fall = np.median((after - before)[count:])

    def drift(rows: Ints) -> tuple[Floats, Floats]:
        """A top that falls more than the facts and the rest do was ruled out by the new facts."""
        old, new = _drift(before[rows], after[rows], unseen.weights[rows], gain)
        return old, np.maximum(new, old + min(new[0] - old[0], fall, 0))

    old, new = drift(np.arange(count))
    if own.curves is None:
        curve = cast(Floats, own.knots)
        x = np.union1d(curve[0], old)
        heights = np.maximum.accumulate(through(curve, x))
        return replace(own, knots=np.stack([_moved(x, old, new), heights]))
    places, relations = _moved(own.curves[0], old, new), shipped.scoring.relations(unseen.cells)
    for relation in np.flatnonzero(np.bincount(relations) >= CELLS_FOR_A_DRIFT):
        rows = np.flatnonzero(relations == relation)
        places[relation] = _moved(own.curves[0, relation], *drift(rows))
    return replace(own, curves=np.stack([places, own.curves[1]]))


def _moved(x: Floats, old: Floats, new: Floats) -> Floats:
    """Wherever many cells tie, the scores must still rise."""
    return np.maximum.accumulate(x + np.interp(x, old, new - old) - 1e-3 * x, axis=-1) + 1e-3 * x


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


def _seen(table: Table, truth: Floats, weights: Floats) -> float:
    """A zero that stands for a tenth of one has still been seen, which a large graph's small
    relations need. In a small table, curves that free would fit its held-out cells too well."""
    if table.size <= MOST_ENUMERATED:
        return 1.0
    lightest = np.min(weights, initial=np.inf, where=(truth <= 0.5) & (weights > 0))
    return float(np.clip(np.median(weights[truth > 0.5]) / lightest, 1, 50))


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
    z = np.concatenate([cases.scores(one) for one, cases in pairs])
    if answerer.table.kind == "facts":
        found, table = knots(answerer.linear(z), values, weights), answerer.table
        if found is not None and by_relation and table.relations > 1:
            relations = np.concatenate([answerer.scoring.relations(p.cells) for p in samples])
            curves = relation_curves(
                z, relations, table.relations, values, weights, found, _seen(table, values, weights)
            )
            # Few cases bear on the top of any one relation. Pooled, they show how high it goes.
            calibrator = replace(calibrator, curves=curves)
            found = knots(Curves(curves)(z, relations), values, weights)
        return replace(calibrator, knots=found, sharpness=SHARPNESS)
    return replace(calibrator, spread=answerer.likelihood.spread(values, z, weights))
