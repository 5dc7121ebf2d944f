"""The shape of each cell's cycle, for dense counts. Cells share it through factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from latentdb.forecasting.cycles import phases
from latentdb.forecasting.factors import Checkpoints, parts_of
from latentdb.forecasting.history import History, fading
from latentdb.forecasting.ledger import Asked, Ledger, Part
from latentdb.forecasting.streams import Cycle
from latentdb.tables import CellIndex, Cells, Floats, Ints

RANKS = (0, 0.06, 0.25, 0.4, 0.55)
"""Of the factorizations, as shares of the most that could be told apart. The first has one."""
SHAPES = len(RANKS) + 2
"""After those come a flat one, and the cell's own."""
MOST_RANK, MOST_ENTRIES = 168, 300_000
LIFE = 8
"""In cycles."""
DOUBT = 30
"""So many counts pull a ratio halfway to 1."""


@dataclass(frozen=True, eq=False)
class _Stage:
    """As of a checkpoint, for the busiest cells and lastly for all others."""

    cells: Cells
    counts: Floats
    """Shape (SHAPES, cells + 1, phases): the faded totals under each shape."""
    steps: Floats
    """The faded number of steps in each phase."""

    def indices(self, counts: Floats) -> Floats:
        """Each phase's rate, against the whole cycle's."""
        usual = counts.sum(axis=-1, keepdims=True) / self.steps.sum()
        return np.where(self.steps > 0, counts / (usual * self.steps + 1e-30), 1)


def _stage(ledger: Ledger, cycle: Cycle, known: int) -> _Stage:
    from scipy.ndimage import median

    times, x = ledger.times[:known], ledger.values[:known]
    moments = ledger.moments[ledger.moments <= times[-1]]
    step, own = moments.searchsorted(times), phases(moments, cycle.period, cycle.parts)
    weights = np.exp2((moments - times[-1]) / (LIFE * cycle.period))
    numbers = ledger.numbered(ledger.cells[:, :known], ledger.parts[0].own)
    _, firsts, rows = np.unique(numbers, return_index=True, return_inverse=True)
    totals = np.bincount(rows, x * weights[step])
    busiest = np.argsort(-totals, kind="stable")[: MOST_ENTRIES // cycle.parts]
    places = np.full(len(firsts), len(busiest))
    places[busiest] = np.arange(len(busiest))
    at, most = places[rows] * cycle.parts + own[step], min(len(busiest) / 3, cycle.parts, MOST_RANK)

    def summed(weights: Floats) -> tuple[Floats, Any]:
        counts = np.bincount(at, x * weights[step], (len(busiest) + 1) * cycle.parts)
        counts = counts.reshape(-1, cycle.parts)
        return counts + 1e-3 * counts.mean(axis=0), np.bincount(own, weights, cycle.parts)

    # A step that fits far worse than others of its phase, as a holiday does, counts for less.
    counts, steps = summed(weights)
    means = parts_of(counts, int(np.ceil(most * RANKS[2]))) / steps.clip(1e-9)
    usual = means.ravel()[at]
    listed = x * (x - 2 * usual) / (usual + 0.3) * (places[rows] < len(busiest))
    misfits = np.bincount(step, listed, len(moments)) + (means**2 / (means + 0.3))[:-1].sum(0)[own]
    typical = np.array(median(misfits, own, np.arange(cycle.parts)))[own]
    counts, steps = summed(weights * ((typical + 10) / (misfits + 10)).clip(max=1) ** 2)
    shapes = [parts_of(counts, int(np.ceil(most * one)) or 1) for one in RANKS]
    shapes += [np.outer(counts.sum(axis=1), steps / steps.sum()), counts]
    return _Stage(ledger.cells[:, firsts[busiest]], np.array(shapes, np.float32), steps)


@dataclass(frozen=True, eq=False)
class Profiles:
    """Those of some asked cells."""

    ledger: Ledger
    asked: Asked
    seasons: Sequence[Cycle]
    """The last is the cycle whose shape is learnt."""
    checkpoints: Checkpoints

    def _stages(self) -> Iterator[tuple[_Stage, Ints, Ints, Ints]]:
        """Each with the cells that read it, and their rows and phases there."""
        ledger, asked, cycle = self.ledger, self.asked, self.seasons[-1]
        for known, at in self.checkpoints.split(ledger.times, asked.cutoffs):
            stage = ledger.shared(("profile", known), partial(_stage, ledger, cycle, known))
            numbers = [
                ledger.numbered(c, ledger.parts[0].own) for c in (stage.cells, asked.cells[:, at])
            ]
            rows = CellIndex(numbers[0][None], [ledger.size]).find(numbers[1][None])
            yield stage, at, rows, phases(asked.times[at], cycle.period, cycle.parts)

    def shapes(self) -> Floats:
        """Shape (cells, SHAPES): the index of each cell's phase."""
        found = np.ones((len(self.asked), SHAPES))
        for stage, at, rows, own in self._stages():
            found[at] = stage.indices(stage.counts)[:, rows, own].T
        return found

    def described(
        self, blend: Floats, parts: Sequence[Part], lives: tuple[float, ...]
    ) -> tuple[Floats, Floats, Floats]:
        """Each cell's index; how far its counts were from their shape, in its phase and those like
        it; and of shape (parts, cells, lives), the mean index of the steps that a rate recalls."""
        cycle, count = self.seasons[-1], len(self.asked)
        middles = (np.arange(cycle.parts) + 0.5) * cycle.period / cycle.parts
        apart = np.abs(np.arange(cycle.parts)[:, None] - np.arange(cycle.parts))
        pools = [apart == 0, np.minimum(apart, cycle.parts - apart) <= 1]
        for other in (one for one in self.seasons[:-1] if not cycle.period % one.period):
            own = phases(middles, other.period, other.parts)
            pools.append(own[:, None] == own)
        index, misfits = np.ones(count), np.full((count, len(pools)), np.nan)
        recalled = np.ones((len(parts), count, len(lives)))
        for stage, at, rows, own in self._stages():
            counts = np.tensordot(blend, stage.counts, 1)
            index[at] = stage.indices(counts)[rows, own]
            for n, pool in enumerate(pools):
                misfits[at, n] = ((stage.counts[-1] @ pool + DOUBT) / (counts @ pool + DOUBT))[
                    rows, own
                ]
            cutoffs, which = np.unique(self.asked.cutoffs[at], return_inverse=True)
            shares = self._shares(cutoffs, lives)
            for n, part in enumerate(parts):
                numbers = np.append(self.ledger.numbered(stage.cells, part.own), -bool(part.own))
                groups = np.unique_inverse(numbers)[1]
                totals = np.zeros((groups.max() + 1, cycle.parts))
                np.add.at(totals, groups, counts)
                recalled[n, at] = np.tensordot(stage.indices(totals), shares, 1)[
                    groups[rows], which
                ]
        return index, misfits, recalled

    def _shares(self, cutoffs: Floats, lives: tuple[float, ...]) -> Floats:
        """Shape (phases, cutoffs, lives): each phase's share of the faded steps."""
        moments, cycle = self.ledger.moments, self.seasons[-1]
        clock = History(phases(moments, cycle.period, cycle.parts), moments)
        before = np.tile(cutoffs, cycle.parts)
        places = clock.latest(np.arange(cycle.parts).repeat(len(cutoffs)), before)
        ages = clock.ages(places, moments[moments.searchsorted(before) - 1])
        weights = clock.faded(np.ones(len(moments)), lives)[1][places] * fading(ages, lives)
        weights = weights.reshape(cycle.parts, len(cutoffs), -1)
        return weights / weights.sum(axis=0)
