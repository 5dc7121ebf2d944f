"""The nearest known labels, or known cells, on either side along an ordered key."""

from dataclasses import dataclass

import numpy as np

from latentdb.fitted.listing import Mask
from latentdb.models.neighbours import Line
from latentdb.tables import Cells, Domain, Floats, Ints, Table


def unknown_labels(table: Table, key: int) -> Mask:
    """Those without any known value."""
    size, part = table.shape[key], "cells" if table.unlisted == "unknown" else "blanks"
    counts = table.total(lambda own: np.bincount(getattr(own, part)[key], minlength=size))
    return np.asarray(counts == 0 if part == "cells" else counts >= table.size / size)


def remoteness(distances: Floats) -> Floats:
    """The logarithm of the variance that a random walk has there, given both neighbours."""
    return -np.log((1 / distances).sum(axis=0) + 1e-300)


@dataclass(frozen=True)
class Gaps:
    """Both arrays have a row for the side before each label, and one for the side after it."""

    neighbours: Ints
    distances: Floats
    """Infinite where that side has no known label."""

    @classmethod
    def around(cls, domain: Domain, unknown: Mask, least: Floats | None = None) -> "Gaps":
        """The nearest other known labels, or the nearest that are `least` away."""
        from latentdb.readers.positions import positions

        places = positions(domain)
        known = np.flatnonzero(~unknown)[places[~unknown].argsort()]
        line = np.r_[-np.inf, places[known], np.inf]
        # A hair short, since rounding must not put a label beyond its own distance.
        before, after = np.zeros((2, 1)) if least is None else least * (1 - 1e-6)
        at = np.stack(
            [line.searchsorted(places - before) - 1, line.searchsorted(places + after, "right")]
        ).clip(0, len(known) + 1)
        return cls(known[(at - 1).clip(0, len(known) - 1)], np.abs(line[at] - places))

    @property
    def remoteness(self) -> Floats:
        return remoteness(self.distances)

    def bridged(self, rows: Floats) -> Floats:
        """Each label's row, on the line between its neighbours'. Past the last one it is level."""
        shares = np.exp(self.remoteness) / self.distances
        return (shares[..., None] * rows[self.neighbours]).sum(axis=0)


class Stretches:
    """The unknown cells along a key. Wholly unknown labels take up no room: they have `Gaps`."""

    def __init__(self, table: Table, key: int) -> None:
        from latentdb.readers.positions import label_ranks

        self.known, places = ~unknown_labels(table, key), label_ranks(table.domains[key])
        places = (self.known[places.argsort()].cumsum() - 1).clip(0)[places]
        self._of_blanks = table.unlisted == "zero"
        cells = table.blanks if self._of_blanks else table.cells
        self._line = Line(cells[:, self.known[cells[key]]], table.shape, key, places)

    def distances(self, cells: Cells) -> Floats:
        """To the nearest other known cell before each cell, and after it, or infinity."""
        line, own = self._line, self._line.codes_of(cells)
        at = line.codes.searchsorted(own)
        listed = line.codes[at] == own
        if self._of_blanks:
            level = line.codes - np.arange(len(line.codes))  # The same all through a stretch.
            ends = level.searchsorted(level[at]) - 1, level.searchsorted(level[at], "right")
            near = own + np.where(listed, np.stack(ends) - at, [[-1], [1]])
        else:
            near = line.codes[np.stack([at - 1, at + listed])]
        run, place = np.divmod(near, line.length)
        inside = (run == own // line.length) & (place < self.known.sum())
        return np.where(inside, np.abs(near - own), np.inf)
