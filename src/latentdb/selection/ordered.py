"""The keys along which a cell's neighbours say something about it."""

import math

import numpy as np

from latentdb.likelihoods import Gaussian
from latentdb.models.neighbours import BANDS, Line, Neighbours
from latentdb.tables import Table

SMOOTHER = 0.8
"""In their order, neighbours must differ by less than this share of what they do when shuffled."""
FEWEST_LABELS, MOST_LABELS = 5, 400
"""Among facts and counts, more numbers than this are ids, whose order is an accident."""
MOST_KEYS, SAMPLE = 2, 20_000


def neighbours_for(table: Table, loss: Gaussian | None = None) -> list[Neighbours]:
    """`loss` is that of measurements."""
    if table.is_sample or not len(table):
        return []
    rough = {key: _roughness(table, key) for key in range(len(table.keys)) if _is_axis(table, key)}
    keys = [key for key in sorted(rough, key=rough.__getitem__) if rough[key] < SMOOTHER]
    settings = []
    if loss:
        most = 1.5 * np.abs(table.values - loss.center).max() / loss.scale
        digits = 4 - math.floor(math.log10(loss.scale))
        settings = [round(loss.center, digits), round(loss.scale, digits), round(float(most), 1)]
    return [Neighbours(table.keys[key], *settings) for key in keys[:MOST_KEYS]]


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
        line = Line(table.cells, table.shape, key, places)
        near, bands, _ = line.around(cells)
        if table.unlisted == "zero":
            theirs = np.where(bands == 0, values[near], 0)
            known = np.stack([places[cells[key]] > 0, places[cells[key]] < size - 1])
        else:
            theirs, known = values[near], near >= 0
        found.append(np.abs(theirs - values[rows])[known].mean() if known.sum() > 100 else np.nan)
    if table.unlisted == "unknown" and _has_long_gaps(table, line):
        return np.inf
    return float(found[1] / found[0]) if found[0] > 0 and found[1] >= 0 else np.inf


def _has_long_gaps(table: Table, line: Line) -> bool:
    """Whether most blanks are too remote to gain, though held-out cells would."""
    bands = line.around(table.blanks[:, :: 1 + table.blanks.shape[1] // SAMPLE])[1]
    return bool(2 * np.sum(bands.min(axis=0) == len(BANDS)) > bands.shape[1])
