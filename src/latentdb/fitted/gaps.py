"""The known labels on either side of each label of an ordered key."""

from dataclasses import dataclass

import numpy as np

from latentdb.fitted.listing import Mask
from latentdb.tables import Domain, Floats, Ints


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
        """The logarithm of the variance that a random walk has there, given both neighbours."""
        return -np.log((1 / self.distances).sum(axis=0) + 1e-300)

    def bridged(self, rows: Floats) -> Floats:
        """Each label's row, on the line between its neighbours'. Past the last one it is level."""
        shares = np.exp(self.remoteness) / self.distances
        return (shares[..., None] * rows[self.neighbours]).sum(axis=0)
