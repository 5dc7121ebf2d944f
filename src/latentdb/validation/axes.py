"""The keys along which a cell's neighbours say something about it."""

import numpy as np

from latentdb.models.neighbours import Line
from latentdb.tables import Table

SMOOTHER = 0.8
"""In their order, neighbours must differ by less than this share of what they do when shuffled."""
FEWEST_LABELS, MOST_LABELS = 5, 400
"""Among facts and counts, more numbers than this are ids, whose order is an accident."""
SAMPLE = 20_000


def smooth_keys(table: Table) -> list[int]:
    """The smoothest first."""
    if table.is_sample or not len(table):
        return []
    rough = {key: _roughness(table, key) for key in range(len(table.keys)) if _is_axis(table, key)}
    return [key for key in sorted(rough, key=rough.__getitem__) if rough[key] < SMOOTHER]


def _is_axis(table: Table, key: int) -> bool:
    domain = table.domains[key]
    counted = domain.order == "number" and table.unlisted == "zero" and not domain.bin
    alone = table.domains.count(domain) == 1 and key != table.relation
    few = len(domain) <= MOST_LABELS or not counted
    return bool(domain.order) and alone and few and len(domain) >= FEWEST_LABELS


def _roughness(table: Table, key: int) -> float:
    rng, size = np.random.default_rng(0), table.shape[key]
    rows, shuffled = rng.integers(len(table), size=SAMPLE), rng.permutation(size)
    cells, values, found = table.cells[:, rows], np.log1p(table.values.clip(0)), []
    values = values if table.kind == "counts" else table.values
    for places in (shuffled, np.arange(size)):
        near, bands = Line(table.cells, table.shape, key, places).around(cells)
        if table.unlisted == "zero":
            theirs = np.where(bands == 0, values[near], 0)
            known = np.stack([places[cells[key]] > 0, places[cells[key]] < size - 1])
        else:
            theirs, known = values[near], near >= 0
        found.append(np.abs(theirs - values[rows])[known].mean() if known.sum() > 100 else np.nan)
    return float(found[1] / found[0]) if found[0] > 0 and found[1] >= 0 else np.inf
