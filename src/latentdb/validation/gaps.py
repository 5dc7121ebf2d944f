"""Numbers that go missing in runs, such as every hour of one sensor's day, or a month of them."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from latentdb.columns.folds import is_long_gap
from latentdb.fitted.gaps import Stretches
from latentdb.tables import Table, distinct
from latentdb.validation.axes import smooth_keys

LEAST_SHARE = 0.02
"""Of all runs along a key, this share must be wholly unknown, and ten times that by chance."""
FEWEST_RUNS = 200
"""Into which a table is cut. Its cells err alike within one, so fewer would show little."""
MOST_PROBED = 200_000


@dataclass(frozen=True)
class Runs:
    """Cells go missing with so many of their neighbours along a key."""

    key: int
    length: int


_found: WeakKeyDictionary[Table, Runs | None] = WeakKeyDictionary()


def runs_of(table: Table) -> Runs | None:
    if table not in _found:
        numbers = table.kind in ("counts", "measurements") and len(table.keys) > 1
        plain = numbers and len(table) and not table.types and not table.is_sample
        _found[table] = (_whole_runs(table) or _long_stretches(table)) if plain else None
    return _found[table]


def _whole_runs(table: Table) -> Runs | None:
    """With two keys a whole run is all of a label's cells, and nothing predicts it."""
    if table.unlisted == "zero" or len(table.keys) < 3:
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
            shares[Runs(key, table.shape[key])] = empty
    return max(shares, key=shares.__getitem__, default=None)


def _long_stretches(table: Table) -> Runs | None:
    """Those along a smooth key that lie between known cells, or that the table lists as blank."""
    if table.unlisted == "zero" and not table.blanks.size:
        return None
    for key in smooth_keys(table):
        own = Stretches(table, key)
        known, blanks = (
            c[:, :: 1 + c.shape[1] // MOST_PROBED] for c in (table.cells, table.blanks)
        )
        after = own.distances(known)[1]
        around = own.distances(blanks[:, own.known[blanks[key]]])
        lengths = np.r_[after, np.nan_to_num(around, posinf=1).sum(axis=0)] - 1
        longest = lengths[np.isfinite(lengths)].max(initial=0)
        if table.unlisted == "zero":
            cells, missing = table.size, table.blanks.shape[1] / table.size
        else:
            cells, missing = len(table), np.mean(after[np.isfinite(after)] > 1)
        if is_long_gap(longest, cells, missing):
            length = min(longest, table.shape[key] / 3, cells / FEWEST_RUNS)
            return Runs(key, max(math.ceil(length), 3))
    return None
