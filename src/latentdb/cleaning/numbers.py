"""The chance of a number if it is right, and under each way of being wrong."""

from dataclasses import dataclass

import numpy as np

from latentdb.cleaning.mixture import rates, sample_of
from latentdb.tables import Floats, Ints

_UNITS = (10, 100, 1000, 1.609344, 2.20462, 2.54, 3.28084, 3.78541, 25.4, 60)
"""A moved decimal point; km in a mile, lb in a kg, cm in an inch, ft in a m, l in a gallon, mm in
an inch and seconds in a minute."""
FACTORS = np.array([factor for unit in _UNITS for factor in (unit, 1 / unit)])
WIDTHS = (0.06, 0.25, 1, 3, 9)
"""Of the parts of a right number's distribution on either side, in its typical errors."""
RATIOS = (0.2, 0.5, 1, 2)
"""Of the parts that are log-normal, for columns that are never negative."""
GRID = 32
"""So many quantiles stand for a column."""
SLIGHT = 0.02
NORMALIZED = 0.97
"""Just under 1, so that the narrowest of the parts that fit keeps a lead. EM is slow to find it."""


def _student(z: Floats) -> Floats:
    """With 5 degrees of freedom."""
    base = 1 / (1 + z * z / 5)
    return 0.3796 * base * base * base


def _parts(x: Floats, expected: Floats, scale: Floats, positive: bool) -> Floats:
    """Densities that together can take any shape with one peak. So only a second peak, or a value
    far beyond all others, needs an error to explain it."""
    z = (x - expected) / scale
    shapes = [_student(z / width) / (width * scale) for width in WIDTHS]
    upper = np.clip(1 + z / 0.2, 0, 2)
    parts = [shape * side for shape in shapes for side in (upper, 2 - upper)]
    if positive:
        logs = np.log(x.clip(1e-300) / np.maximum(expected, scale / 10))
        parts += [np.exp(-0.5 * (logs / r) ** 2) / (2.5066 * r * x.clip(1e-150)) for r in RATIOS]
    return np.array(parts)


def _nearness(x: Floats, expected: Floats, scale: Floats, width: float) -> Floats:
    """A factor that turns the column's own density, with all its peaks, into that of a row."""
    grid = np.quantile(x, (np.arange(GRID) + 0.5) / GRID)
    # No narrower than the grid, or the sum would miss the peak.
    reach = np.maximum(width * scale, np.interp(expected, grid, np.gradient(grid)))
    total = sum(_student((value - expected) / reach) for value in grid) / GRID
    return _student((x - expected) / reach) / (total + 1e-9)


@dataclass(frozen=True)
class NumberChances:
    right: Floats
    misplaced: Floats
    """If it is some other row's value."""
    wild: Floats
    """If it has nothing to do with the column."""
    scaled: Floats
    """Shape (FACTORS, rows)."""
    plausible: Floats
    """Shape (candidates, rows): the chance that each is the right value."""
    slack: float
    """How far a value may have moved when it was rounded."""


def number_chances(
    distinct: Floats, candidates: Ints, expected: Floats, scale: Floats, amounts: bool
) -> NumberChances:
    """`distinct` rises, and row 0 of `candidates` has each row's place in it; -1 is no number.

    A density times the gap to the next value is a chance. Only `amounts` have units to get wrong.
    """
    codes, x = candidates[0], distinct[candidates[0]]
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    steps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    gaps = np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]])[: len(distinct)]
    scale = np.maximum(scale, 0.2 * np.median(gaps[codes]))
    width = np.minimum(gaps[candidates], 5 * scale)
    # The share of the other rows that lie among the few nearest values, over their span.
    low, high = (np.clip(np.arange(len(distinct)) + k, 0, len(distinct) - 1) for k in (-3, 3))
    nearby = np.r_[0, counts.cumsum()][high + 1] - np.r_[0, counts.cumsum()][low] - 1
    density = nearby / counts.sum() / (distinct[high] - distinct[low] + gaps)
    common = (counts > SLIGHT * counts.sum()) & (counts > 4)
    heaped = common & (2 * counts > nearby)
    heaps = (heaped * (counts - 1) / counts.sum())[codes]
    middle, spread = np.median(x), max(np.subtract(*np.quantile(x, [0.9, 0.1])), np.median(scale))
    wild = width[0] / (20 * (spread + np.abs(x - middle)))  # even over four decades on either side
    misplaced, positive = density[codes] * width[0], amounts and np.quantile(x, 0.01) >= 0
    popular = [misplaced * _nearness(x, expected, scale, width) for width in (1, 3)]
    # On a few whole numbers, a narrow density would add up to far more than 1.
    totals = np.zeros(1) + sum(
        _parts(np.full(len(x), value), expected, scale, positive) * np.minimum(gap, 5 * scale)
        for value, gap in zip(distinct[common], gaps[common], strict=True)
    )
    shapes = _parts(x, expected, scale, positive) * width[0] / totals.clip(1) ** NORMALIZED
    parts = np.vstack([shapes, *popular, heaps])
    factors = FACTORS if amounts else FACTORS[:0]

    def mixed(values: Floats, weights: Floats, rows: Ints) -> Floats:
        """The density of a right number, by the parts that are smooth."""
        smooth = _parts(values, expected[rows], scale[rows], positive)
        return weights[: len(smooth)] @ smooth / weights[: len(smooth)].sum()

    some = np.flatnonzero(codes >= 0)[sample_of(len(codes))]
    others = np.stack([misplaced[some], wild[some]])
    weights = rates(parts[:, some], others)[0]
    # The parts that reach across the whole column would otherwise adopt its few errors.
    broad = np.arange(2 * len(WIDTHS), len(parts) - 1)
    parts[broad[weights[broad] < SLIGHT]] = 0
    weights = rates(parts[:, some], others)[0]
    # Only a value that is some way from its expectation can gain by another unit.
    far = np.flatnonzero((np.abs(x - expected) > 2 * scale) & (x != 0) & (codes >= 0))
    scaled, slack = np.zeros((len(factors), len(x))), float(steps.min()) / 2
    for _ in range(2):
        for row, factor in zip(scaled, factors, strict=True):
            near = np.clip(factor * expected[far], x[far] - slack, x[far] + slack)
            row[far] = mixed(near / factor, weights, far) / factor * width[0, far]
        weights = rates(parts[:, some], np.vstack([others, scaled[:, some]]))[0]
    plausible = np.zeros(candidates.shape)
    for row, own, widths in zip(plausible[1:], candidates[1:], width[1:], strict=True):
        rows = np.flatnonzero(own >= 0)
        row[rows] = mixed(distinct[own[rows]], weights, rows) * widths[rows]
    plausible[0] = right = np.minimum(weights @ parts, 1)
    return NumberChances(right, misplaced, wild, scaled.clip(max=1), plausible.clip(max=1), slack)
