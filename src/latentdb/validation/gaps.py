"""Numbers that go missing in runs, such as every hour of one sensor's day."""

import math

import numpy as np

from latentdb.tables import Table, distinct

LEAST_SHARE = 0.02
"""Of all runs along a key, this share must be wholly unknown, and ten times that by chance."""


def gap_key(table: Table) -> int | None:
    """The key along which the most cells are missing in whole runs, if any are.

    With two keys a run is all of a label's cells, and nothing predicts it.
    """
    numbers = table.kind in ("counts", "measurements") and table.unlisted == "unknown"
    if not numbers or len(table.keys) < 3 or not len(table) or table.types:
        return None
    # A label without any value is no gap.
    sizes = [int(np.count_nonzero(np.bincount(labels))) for labels in table.cells]
    shares = {}
    for key, length in enumerate(sizes):
        others = np.delete(table.shape, key).tolist()
        runs = distinct(np.delete(table.cells, key, axis=0), others)[0].shape[1]
        empty = 1 - runs * length / math.prod(sizes)
        by_chance = max(1 - len(table) / (runs * length), 0) ** length
        if length > 2 and empty > max(LEAST_SHARE, 10 * by_chance):
            shares[key] = empty
    return max(shares, key=shares.__getitem__, default=None)
