"""From a fit's errors on held-out cells to the distribution of each cell's value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from latentdb.fitted import Answerer, Calibrator, Member, answerers
from latentdb.fitted.errors import Errors
from latentdb.fitted.quantiles import INTERVAL
from latentdb.likelihoods.predictive import FAR, LEVELS, LOG_ODDS, Dispersed, Shifted
from latentdb.tables import Cells, Database, Floats, Table
from latentdb.validation.gaps import runs_of
from latentdb.validation.samples import ValidationSample
from latentdb.validation.scoring import Validation
from latentdb.validation.splits import Holdout

FEWEST_CASES, MOST_CASES = 10, 40_000
"""Fewer held-out cells show no distribution. More zeros, or more other values, add nothing."""
FEWEST_CHECKED, MOST_CHECKED = 100, 10_000
"""The same for a figure of coverage, whose standard error is 3% with the fewest."""
ACTIVE = 0.1
"""A count with a higher mean has a fair chance not to be zero."""
NUMBERS = "counts", "measurements"
KNOTS = 0, 0.05, 0.2, 0.5, 0.8, 0.95, 1
"""The quantiles of the means at which the curve of their scales may bend."""
SLOPES, SLOPE_DOUBTS = (1.0, 0.3, 0.0), (1.0, 0.4, 1.0)
"""A normal prior on `Errors.slopes`. Until cells show otherwise, scarce labels are less sure."""
CURVE_DOUBT = 0.2
"""The same for the curve: how far it moves between knots, alone and for each unit of size."""
NEWTON_STEPS, LONGEST_STEP = 30, 2.0
"""No step moves a logarithm farther, since the loss is level where counts are Poisson's."""
CASES_FOR_A_BAND, MOST_BANDS = 500, 5
CASES_IN_A_TAIL = 5
"""A quantile needs so many residuals beyond it. Farther ones continue the line of the nearer."""
RARE = 0.02
"""Counts with a lower mean are nearly all zero, which says nothing of their residuals' shape."""
GUESS_CASES = 30
"""The guess that residuals are logistic weighs as much as so many of them. For counts that means
negative binomial. For measurements it has a mean absolute size of 1."""
NEAR_AN_END = 3
"""An end of the observed range is a bound if so many values lie within one usual error of it."""

Tested = tuple[Answerer, ValidationSample, Floats]
"""A fit, cells that it did not see, and its means for them."""
Features = Callable[[Answerer, Cells], Floats]
"""Of shape (keys, 3, cells), as in `Errors.slopes`."""


def with_errors(
    database: Database,
    holdouts: Sequence[Holdout],
    members: Sequence[Sequence[Member]],
    validation: Validation,
) -> list[Calibrator]:
    """The validation's calibrators, completed for numbers. `members` has each holdout's."""
    found = list(validation.calibrators)
    for at, table in enumerate(database.tables):
        if table.kind in NUMBERS:
            tested = tested_cases(holdouts, members, validation, at)
            found[at] = replace(found[at], errors=learn_errors(table, tested))
    return found


def tested_cases(
    holdouts: Sequence[Holdout],
    members: Sequence[Sequence[Member]],
    validation: Validation,
    at: int,
) -> list[Tested]:
    """One table's, for each holdout."""
    found = []
    for fold, (holdout, own) in enumerate(zip(holdouts, members, strict=True)):
        answerer = answerers(holdout.training, own, validation.calibrators)[at]
        rows = np.flatnonzero(validation.folds[at] == fold)
        found.append((answerer, validation.cases[at].take(rows), validation.answers[at][rows]))
    return found


def coverage(
    ends: Sequence[Floats], means: Floats, cases: ValidationSample, table: Table
) -> dict[str, float]:
    """The share of values inside their intervals. Most of a sparse table's run from 0 to 0 and
    cannot well miss, so its active cells are also counted on their own."""
    inside, weights = (ends[0] <= cases.values) & (cases.values <= ends[1]), cases.weights
    shares = {"interval_coverage": weights}
    if table.kind == "counts" and weights @ (means > ACTIVE) < weights.sum() / 2:
        shares["active_interval_coverage"] = weights * (means > ACTIVE)
    return {name: float(inside @ own / own.sum()) for name, own in shares.items() if own.any()}


def held_out_coverage(table: Table, tested: Sequence[Tested]) -> dict[str, float]:
    """Intervals fit the cells that shaped them, so these are shaped by half and try the others."""
    halves: list[list[Tested]] = [[], []]
    for answerer, cases, means in (_thinned(*one, MOST_CHECKED) for one in tested):
        for first, half in enumerate(halves):
            rows = np.arange(first, len(means), 2)
            half.append((answerer, cases.take(rows), means[rows]))
    if sum(len(one[2]) for one in halves[1]) < FEWEST_CHECKED:
        return {}
    if not (errors := learn_errors(table, halves[0])):
        return {}
    ends = [
        errors.distribution(means.clip(*errors.bounds), cases.cells, own.support).ends(*INTERVAL)
        for own, cases, means in halves[1]
    ]
    parts = zip(*((m, one.cells, one.values, one.weights) for _, one, m in halves[1]), strict=True)
    means, cells, values, weights = map(np.hstack, parts)
    return coverage(list(np.hstack(ends)), means, ValidationSample(cells, values, weights), table)


def learn_errors(
    table: Table, tested: Sequence[Tested], features_of: Features | None = None
) -> Errors | None:
    """None where the likelihood's own distribution must serve."""
    if not tested[0][0].likelihood.conformal:
        return None
    tested = [_thinned(*one) for one in tested]
    x, weights, means = np.hstack([[cases.values, cases.weights, m] for _, cases, m in tested])
    if len(x) < FEWEST_CASES or not np.isfinite(means).all():
        return None
    # A sampled zero stands for many cells, and any other case for about one.
    weights /= weights[x != 0].mean() if x.any() else weights.mean()
    whole = not table.total(lambda own: np.count_nonzero(own.values % 1))
    counts = whole and table.kind == "counts"
    usual = np.average(np.abs(x - means), weights=weights)
    bounds = (0.0, np.inf) if counts else _bounds(table, max(usual, whole))
    means = np.clip(means, *bounds)
    family = Dispersed if counts else Shifted
    floor = 1e-9 * np.abs(x).max() or 1e-30
    start = 1.0 if counts else np.quantile(np.abs(x - means), 0.75) + usual / 100 + floor

    def losses(means: Floats) -> Callable[[Floats], Floats]:
        return lambda logs: weights * family(means, start * np.exp(logs.clip(-20, 40))).loss(x)

    unit = float(np.quantile(np.abs(means), 0.05) + np.abs(means).mean() / 1000 + floor)
    sizes = np.arcsinh(means / unit)
    knots = np.unique(np.quantile(sizes, KNOTS).round(6))
    features_of = features_of or partial(features_in, _gap_keys(table))
    each = [features_of(answerer, cases.cells) for answerer, cases, _ in tested]
    features = np.dstack(each).reshape(-1, len(x))
    curve, slopes, logs = _regress(losses(means), sizes, knots, features)
    residuals = _residuals(family(means, start * np.exp(logs.clip(-20, 40))), x)
    bands, quantiles = _banded(means, residuals, weights, counts)

    center = float(np.average(x, weights=weights))
    centers = np.full(len(x), center)
    scale = start * np.exp(_regress(losses(centers), 0 * sizes, np.zeros(1), features[:0])[0][0])
    residuals = _residuals(family(centers, np.full(len(x), scale)), x)
    return Errors(
        counts,
        whole,
        bounds,
        unit,
        np.stack([knots, curve + np.log(start)]),
        slopes.reshape(-1, 3),
        bands,
        np.stack([*quantiles, _quantiles(residuals, weights, counts)]),
        (center, float(scale)),
        tuple(key for key in range(len(table.keys)) if _unknown(tested, key) < FEWEST_CASES),
    )


def _thinned(
    answerer: Answerer, cases: ValidationSample, means: Floats, most: int = MOST_CASES
) -> Tested:
    weights, rng = cases.weights.astype(float), np.random.default_rng(0)
    for kind in (cases.values == 0, cases.values != 0):
        if (share := most / max(kind.sum(), 1)) < 1:
            weights[kind] *= (rng.random(kind.sum()) < share) / share
    rows = np.flatnonzero(weights)
    return answerer, replace(cases, weights=weights).take(rows), means[rows]


def _bounds(table: Table, near: float) -> tuple[float, float]:
    """The observed range, where values crowd against it. A thin tail may go on, but not past 0."""

    def extremes(own: Table) -> Floats:
        values = np.sort(own.values[own.row_weights > 0])
        return np.delete(values, slice(NEAR_AN_END, -NEAR_AN_END))

    zeros = np.zeros(NEAR_AN_END * (table.unlisted == "zero"))
    values = np.sort(np.concatenate([zeros, *table.each(extremes)]).astype(float))

    def least(rising: Floats) -> float:
        if rising[:NEAR_AN_END].max() - rising[0] <= near:
            return float(rising[0])
        return 0.0 if rising[0] >= 0 else -np.inf

    return least(values), 0.0 - least(-values[::-1])


def _unknown(tested: Sequence[Tested], key: int) -> int:
    """The number of cases whose label in this key had no known value."""
    return sum(own.support.unknown[key][cases.cells[key]].sum() for own, cases, _ in tested)


def _gap_keys(table: Table) -> set[int]:
    """Those along which held-out cells may lie in a gap."""
    whole = len(table.keys) > 2 and table.unlisted == "unknown" and not table.is_sample
    keys = {key for key, domain in enumerate(table.domains) if whole and not domain.order}
    return keys | {runs.key} if (runs := runs_of(table)) else keys


def features_in(gap_keys: set[int], answerer: Answerer, cells: Cells) -> Floats:
    """With one key, a held-out label has no other value to be judged by."""
    support = answerer.support
    keys, count = len(cells) * (len(cells) > 1), cells.shape[1]
    features = np.zeros((keys, 3, count))
    for key in range(keys):
        features[key, :2] = support.features[key][:, cells[key]]
        if key in gap_keys:
            features[key, 2] = support.in_gap(cells, key)
    return features


def _regress(
    losses: Callable[[Floats], Floats], sizes: Floats, knots: Floats, features: Floats
) -> tuple[Floats, Floats, Floats]:
    """The likeliest logarithms of the scales: at the knots, the features' slopes, and each case's.

    The unknowns are in units of their prior's deviation, which makes the prior a plain ridge.
    """
    keys, centers = len(features) // 3, features.mean(axis=1)
    prior, doubts = np.tile(SLOPES, keys) * features.any(axis=1), np.tile(SLOPE_DOUBTS, keys)
    steps = np.tri(len(knots)) * np.r_[10, CURVE_DOUBT * (1 + 2 * np.diff(knots))]
    ramps = np.array([np.interp(sizes, knots, step) for step in steps.T])
    centered = features - centers[:, None]
    design, offset = np.vstack([ramps, doubts[:, None] * centered]), prior @ centered
    theta = np.zeros(len(design))
    best, lowest, step = theta, np.inf, theta
    for _ in range(NEWTON_STEPS):
        below, at, above = (losses(offset + theta @ design + h) for h in (-0.01, 0, 0.01))
        if (loss := at.sum() + theta @ theta / 2) < lowest:
            best, lowest = theta, loss
            gradient = design @ (above - below) / 0.02 + theta
            curvature = np.abs(above - 2 * at + below) / 0.01**2
            step = np.linalg.solve((design * curvature) @ design.T + np.eye(len(design)), gradient)
            step *= LONGEST_STEP / max(np.abs(step @ design).max(), LONGEST_STEP)
            if gradient @ step < 0.01:
                break
        else:
            step = step / 3
        theta = best - step
    slopes = prior + doubts * best[len(knots) :]
    return steps @ best[: len(knots)] - slopes @ centers, slopes, offset + best @ design


def _residuals(family: Shifted | Dispersed, x: Floats) -> Floats:
    """A count is put at a random place within its own chance, which makes the levels uniform."""
    jitter = np.random.default_rng(0).random(len(x)) - 0.5
    return family.residual(x + jitter * isinstance(family, Dispersed))


def _cases(weights: Floats) -> float:
    """How many cases of equal weight would tell as much."""
    return float(weights.sum() ** 2 / (weights @ weights + 1e-300))


def _banded(
    means: Floats, residuals: Floats, weights: Floats, counts: bool
) -> tuple[Floats, list[Floats]]:
    """Residuals lean one way near a bound and another far from it, so each band has its own."""
    telling = (means > RARE) | (not counts)
    common = np.sort(means[telling])
    count = int(np.clip(_cases(weights[telling]) // CASES_FOR_A_BAND, 1, MOST_BANDS))
    # A count tells about the tail only when it is not zero, so rare ones fill a band slowly.
    worth = np.cumsum(common.clip(max=1) if counts else np.ones(len(common)))
    edges = np.unique(common[worth.searchsorted(worth[-1:] * np.arange(1, count) / count)])
    # Where many means are equal, an edge could leave too few above it.
    edges = edges[len(common) - common.searchsorted(edges, "right") >= CASES_FOR_A_BAND / 2]
    edges = np.r_[RARE, edges] if counts else edges
    bands = edges.searchsorted(means)
    chosen = [(bands == band) & (band >= counts) for band in range(len(edges) + 1)]
    return edges, [_quantiles(residuals[own], weights[own], counts) for own in chosen]


def _quantiles(residuals: Floats, weights: Floats, counts: bool) -> Floats:
    """At `LOG_ODDS`. The k-th of n residuals is at the level k/(n + 1), as conformity asks."""
    if not len(residuals):
        return LOG_ODDS
    order, cases = residuals.argsort(), _cases(weights)
    levels = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    levels = (cases * levels + 0.5) / (cases + 1)
    sure = np.minimum(LEVELS, 1 - LEVELS) >= min(CASES_IN_A_TAIL / cases, 0.19)
    at, found = LOG_ODDS[1:-1][sure], np.interp(LEVELS[sure], levels, residuals[order])
    found += (at / (1 if counts else np.log(4)) - found) * GUESS_CASES / (GUESS_CASES + cases)
    slopes = (found[[2, -1]] - found[[0, -3]]) / (at[2] - at[0])
    # Even where most residuals are equal, others are possible.
    low, high = (1, 1) if counts else np.maximum(slopes, 0.1)
    ends = found[0] - low * (FAR + at[0]), found[-1] + high * (FAR - at[-1])
    return np.asarray(np.interp(LOG_ODDS, np.r_[-FAR, at, FAR], np.r_[ends[0], found, ends[1]]))
