"""The cells that are worth scoring where there are too many to score all: those that repeat a part
of the past. Others have a base rate near zero."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from latentdb.features.graph import best
from latentdb.forecasting.ledger import Ledger
from latentdb.tables import Cells, Floats, Ints, distinct
from latentdb.tables.cells import runs

ALL, EACH_PART, SEEDS = 300_000, 40_000, 4000
"""The most cells that are all scored; and for one part, its most cells and earlier rows."""
RIVALS = 60


def _leaders(numbers: Ints, weights: Floats) -> tuple[Ints, Any]:
    """A row for each distinct number, and their total weights."""
    _, rows, places = np.unique(numbers, return_index=True, return_inverse=True)
    return rows, np.bincount(places, weights, len(rows))


def _crossed(cells: Cells, key: int, labels: Ints) -> Cells:
    found = cells.repeat(len(labels), axis=1)
    found[key] = np.tile(labels, cells.shape[1])
    return found


def shortlist(ledger: Ledger, allowed: Sequence[Ints], cutoff: float, life: float) -> Cells:
    """Among the cells whose labels are allowed."""
    cells = np.zeros((len(allowed), 1), np.int32)
    if math.prod(map(len, allowed)) <= ALL:
        for key, labels in enumerate(allowed):
            cells = _crossed(cells, key, labels)
        return cells
    (earlier, weights), found = ledger.faded(cutoff, life), []
    usual = [
        own[np.argsort(-np.bincount(earlier[key], weights, ledger.shape[key])[own], kind="stable")]
        for key, own in enumerate(allowed)
    ]
    for part in ledger.parts:
        inside = np.ones(len(weights), bool)
        for key, theirs in zip(part.own, part.theirs, strict=True):
            inside &= np.isin(earlier[theirs], allowed[key])
        rows, totals = _leaders(ledger.numbered(earlier[:, inside], part.theirs), weights[inside])
        rows = np.flatnonzero(inside)[rows[np.argsort(-totals, kind="stable")[:SEEDS]]]
        cells = np.zeros((len(allowed), len(rows)), np.int32)
        cells[list(part.own)] = earlier[list(part.theirs)][:, rows]
        free = sorted(set(range(len(allowed))) - set(part.own), key=lambda key: len(allowed[key]))
        for at, key in enumerate(free):
            room = (EACH_PART / max(cells.shape[1], 1)) ** (1 / (len(free) - at))
            cells = _crossed(cells, key, usual[key][: max(int(room), 1)])
        found.append(cells)
    return distinct(np.hstack(found), ledger.shape)[0]


def rivals(
    ledger: Ledger, queries: Cells, key: int, cutoff: float, life: float
) -> tuple[Ints, Ints]:
    """Pairs of a query, which is a cell whose `key` is open, and a label that may answer it."""
    (earlier, weights), size, found = ledger.faded(cutoff, life), ledger.shape[key], []
    for part in (one for one in ledger.parts if key in one.own):
        pairs = dict(zip(part.own, part.theirs, strict=True))
        labels = earlier[pairs.pop(key)]
        groups = ledger.numbered(earlier, tuple(pairs.values()))
        asked = ledger.numbered(queries, tuple(pairs))
        inside = np.flatnonzero(np.isin(groups, asked))
        rows, totals = _leaders(groups[inside] * size + labels[inside], weights[inside])
        rows = inside[rows]
        ranks = np.unique(groups[rows], return_inverse=True)[1]
        rows = rows[np.sort(best(ranks, totals, RIVALS))]
        first, last = groups[rows].searchsorted(asked), groups[rows].searchsorted(asked, "right")
        query, places = runs(first, last - first)
        found.append(query * size + labels[rows[places]])
    return np.divmod(np.unique(np.concatenate(found)), size)
