"""Rising curves through knots: a row of positions, and a row of heights."""

import numpy as np

from latentdb.tables import Floats, Ints

FAR = 1e3
"""A relation's curve is followed for this many times the span of all knots, and is then level."""


def through(knots: Floats, position: Floats) -> Floats:
    """The straight lines that join the knots, and continue past their ends."""
    x, y = knots
    if len(x) == 1:
        return np.full(position.shape, y[0])
    slopes = np.diff(y) / np.maximum(np.diff(x), 1e-300)
    segment = np.searchsorted(x[1:-1], position)
    return y[segment] + slopes[segment] * (position - x[segment])


class Curves:
    """One curve for each relation. They are laid end to end, so that one search serves all."""

    def __init__(self, knots: Floats) -> None:
        self.reach, self.last = FAR * (np.abs(knots[0]).max() + 1), knots.shape[1] - 1
        ends = np.array([-self.reach, self.reach])
        x = [np.insert(ends, 1, own) + 3 * self.reach * n for n, own in enumerate(knots[0])]
        y = [np.insert(through(own, ends), 1, own[1]) for own in knots.swapaxes(0, 1)]
        self.x, self.y = np.array(x), np.array(y)

    def __call__(self, sums: Floats, relations: Ints) -> Floats:
        shifts = 3 * self.reach * np.minimum(relations, self.last)
        places = sums.clip(-self.reach, self.reach) + shifts
        return np.interp(places, self.x.ravel(), self.y.ravel())

    def inverse(self, heights: Floats, relations: Ints) -> Floats:
        """For each height, a sum up to which its relation's curve stays below it."""
        own = np.minimum(relations, self.last)
        after = (self.y[own] < heights[:, None]).sum(axis=1)
        ends = own, after.clip(1, self.y.shape[1] - 1) - [[1], [0]]
        (left, right), (low, high) = self.x[ends] - 3 * self.reach * own, self.y[ends]
        part = ((heights - low) / np.maximum(high - low, 1e-300)).clip(0, 1)
        return np.where(after > 0, left + part * (right - left) - 1e-4, -np.inf)
