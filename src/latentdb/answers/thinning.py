"""Independent events in a box too large to enumerate, at a cost that follows their number.

A cell of chance p happens if a Poisson process of rate −log(1 − p) puts a point on it. Cells are
proposed by their labels' frequencies, and each proposal leaves rate ÷ (expected proposals) points
on average. Where that is below 1, this is exact thinning. Where one proposal leaves several points,
Metropolis steps spread them, and keep every cell's expected number of points as it was.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.listing import Mask
from latentdb.fitted.scoring import ranges
from latentdb.tables import Box, Cells, Floats, Ints

PILOT, PROPOSALS_PER_POINT, BATCH = 1 << 20, 16, 1 << 20
SWEEPS = 16
MAX_POINTS = 200_000_000
SUREST = 1 - 1e-4


class Proposal:
    """For each key: usually the label of a random listed cell, and otherwise any label."""

    def __init__(self, box: Box, listed: Cells, rng: np.random.Generator) -> None:
        self.rng, self._pools, self._chances = rng, [], []
        for labels, seen in zip(box.labels, listed, strict=True):
            pool = np.concatenate([np.tile(labels, 1 + len(seen) // (3 * len(labels))), seen])
            self._pools.append(pool)
            self._chances.append(np.bincount(pool) / len(pool))

    def labels(self, key: int, count: int) -> Ints:
        return self._pools[key][self.rng.integers(len(self._pools[key]), size=count)]

    def cells(self, count: int) -> Cells:
        return np.stack([self.labels(key, count) for key in range(len(self._pools))])

    def chance(self, cells: Cells) -> Floats:
        return np.prod([own[at] for own, at in zip(self._chances, cells, strict=True)], axis=0)


@dataclass(frozen=True)
class Thinning:
    proposal: Proposal
    chances: Callable[[Cells], Floats]
    admits: Callable[[Cells], Mask]
    """Slower than `chances`, so it is asked only of cells that pass by those."""

    def events(self, share: float) -> Cells:
        """The cells that happen, some more than once. The box is this share of the whole job."""
        pilot = max(1 << 12, int(PILOT * share))
        expected = self._points(pilot)[1].sum()
        cells, copies = self._points(max(4 * pilot, PROPOSALS_PER_POINT * expected))
        crowded = np.repeat(copies > 1, copies).sum() > copies.sum() / 100
        cells = np.repeat(cells, copies, axis=1)
        for part in ranges(cells.shape[1] if crowded else 0, BATCH):
            self._spread(cells[:, part])
        return cells

    def _ratios(self, cells: Cells) -> Floats:
        """Each cell's rate over its chance of being proposed."""
        rates = -np.log1p(-np.minimum(self.chances(cells), SUREST))
        return rates / self.proposal.chance(cells)

    def _points(self, proposals: float) -> tuple[Cells, Ints]:
        """The proposals that leave any points, and how many."""
        rng, found, counts, total = self.proposal.rng, [], [], 0.0
        for part in ranges(max(1, rng.poisson(proposals)), BATCH):
            cells = self.proposal.cells(part.stop - part.start)
            copies = np.floor(self._ratios(cells) / proposals + rng.random(cells.shape[1]))
            kept = np.flatnonzero(copies)
            kept = kept[self.admits(cells.take(kept, axis=1))]
            if (total := total + copies[kept].sum()) > MAX_POINTS:
                raise Error(
                    f"A world would have over {MAX_POINTS:,} cells. Lower --missing, "
                    "or use `predict` on the cells that matter."
                )
            found.append(cells.take(kept, axis=1))
            counts.append(copies[kept].astype(np.int64))
        return np.concatenate(found, axis=1), np.concatenate(counts)

    def _spread(self, cells: Cells) -> None:
        """Redraw one label at a time, in place."""
        ratios, count = self._ratios(cells), cells.shape[1]
        for key in [*range(len(cells))] * SWEEPS:
            moved = cells.copy()
            moved[key] = self.proposal.labels(key, count)
            new = self._ratios(moved)
            taken = np.flatnonzero(self.proposal.rng.random(count) * ratios < new)
            taken = taken[self.admits(moved.take(taken, axis=1))]
            cells[key, taken], ratios[taken] = moved[key, taken], new[taken]
