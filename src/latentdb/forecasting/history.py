"""What a group's rows held before some time."""

import numpy as np

from latentdb.features.view import take
from latentdb.tables import Floats, Ints
from latentdb.tables.cells import runs


class History:
    """Rows in groups, ordered by time. Those of group -1, or with no time, are left out."""

    def __init__(self, groups: Ints, times: Floats) -> None:
        rows = np.flatnonzero((groups >= 0) & ~np.isnan(times))
        self._groups, numbers = np.unique(groups[rows], return_inverse=True)
        self._moments, ranks = np.unique(times[rows], return_inverse=True)
        keys = numbers.astype(np.int64) * (len(self._moments) + 1) + ranks
        order = np.argsort(keys, kind="stable")
        self._keys, self._numbers = keys[order], numbers[order].astype(np.int64)
        self.rows = rows[order]
        self.times = times[self.rows]

    def latest(self, groups: Ints, before: Floats, back: int = 0) -> Ints:
        """The place of each group's last row before a time, or of one further `back`; or -1."""
        if not len(self.rows):
            return np.full(len(groups), -1)
        numbers = self._groups.searchsorted(groups).clip(max=len(self._groups) - 1)
        keys = numbers * (len(self._moments) + 1) + self._moments.searchsorted(before)
        places = (self._keys.searchsorted(keys) - 1 - back).clip(-1)
        same = (self._groups[numbers] == groups) & (self._numbers[places] == numbers)
        return np.where(same, places, -1)

    def faded(self, values: Floats, lives: tuple[float, ...]) -> tuple[Floats, Floats]:
        """At each place and for each half-life: the mean of the values so far, and their weight.

        A last row, for place -1, has no mean and no weight.
        """
        from latentdb.kernels.decay import fade

        shape = len(self.rows) + 1, len(lives)
        means, weights = np.full(shape, np.nan), np.zeros(shape)
        own = values[self.rows].astype(np.float64)
        fade(self._numbers, self.times, own, np.array(lives, float), means, weights)
        return means, weights

    def windows(self, places: Ints, most: int) -> tuple[Ints, Ints]:
        """Pairs of one of the places, by its position, and a place of its group up to it."""
        first = self._numbers.searchsorted(take(self._numbers, places, 0))
        sizes = (places + 1 - first).clip(0, most)
        return runs(places + 1 - sizes, sizes)

    def ages(self, places: Ints, now: Floats) -> Floats:
        return now - take(self.times, places)


def fading(ages: Floats, lives: tuple[float, ...]) -> Floats:
    """Shape (ages, lives): what is left of a weight. Of a blank age, nothing is."""
    return np.exp2(-np.nan_to_num(ages, nan=np.inf).clip(0)[:, None] / np.array(lives))


def last_before(times: Floats, before: Floats) -> Floats:
    """The latest of the times before each of some others, or NaN."""
    moments = np.unique(times[~np.isnan(times)])
    return take(moments, moments.searchsorted(before) - 1)


def half_lives(step: float, span: float) -> tuple[float, ...]:
    """From one in which only the last time counts, to one in which much of the history does."""
    longest = max(span / 3, 16 * step)
    return (step / 64, *np.geomspace(2 * step, longest, 3).tolist())
