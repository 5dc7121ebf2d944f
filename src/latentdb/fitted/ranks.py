"""Filtered ranks: how many rivals score above a cell, when one of its labels is replaced."""

from typing import Any

import numpy as np

from latentdb.fitted.scoring import Columns, Sides, columns_at, ranges
from latentdb.kernels import Array, like, threads, to_host
from latentdb.tables import CellIndex, Cells, Floats, Ints

TILE_ROWS = 512


def filtered_ranks(sides: Sides, cells: Cells, known: Cells, columns: Columns = None) -> Floats:
    table, key = sides.scoring.table, sides.key
    contexts, spared = known_alternatives(cells, known, key, table.shape)
    relations = sides.scoring.relations(cells)
    tasks = []
    for number, box in enumerate(table.boxes):
        if key == table.relation:
            at = [other for other in range(len(cells)) if other != key]
            inside = np.all([np.isin(cells[other], box.labels[other]) for other in at], axis=0)
            rows = np.flatnonzero(np.broadcast_to(inside, relations.shape))
        else:
            rows = np.flatnonzero((relations == number) | (not table.types))
        rows = rows[np.argsort(relations[rows], kind="stable")]
        step = min(TILE_ROWS, sides.scoring.chunk)
        tasks += [(rows[part], box.labels[key]) for part in ranges(len(rows), step)]

    def count(task: tuple[Ints, Ints]) -> Floats:
        rows, labels = task
        some = cells.take(rows, axis=1)
        return _rivals(sides, some, labels, spared[contexts[rows]], columns_at(columns, rows))

    ranks = np.ones(cells.shape[1])
    with threads.limit():
        for (rows, _), rivals in zip(tasks, threads.each(count, tasks), strict=True):
            ranks[rows] += rivals
    return ranks


def known_alternatives(
    cells: Cells, known: Cells, key: int, shape: tuple[int, ...]
) -> tuple[Ints, Any]:
    """A number for each cell's context, and a sparse matrix of each context's known labels."""
    from scipy.sparse import csr_array

    others = [other for other in range(len(shape)) if other != key]
    index = CellIndex(cells[others], [shape[other] for other in others])
    found = index.find(known[others])
    pairs = found[found >= 0], known[key][found >= 0]
    matrix = csr_array((np.ones(len(pairs[0]), bool), pairs), (cells.shape[1], shape[key]))
    return index.find(cells[others]), matrix


def _rivals(sides: Sides, cells: Cells, labels: Ints, spared: Any, columns: Columns) -> Floats:
    """How many of the labels beat each cell's own, a tie counting half."""
    u, own = sides.u(cells, columns), cells[sides.key]
    low, high = _tie_band(sides, cells, u, columns)
    spared = spared.tocoo()
    skipped = np.concatenate([spared.col, own])
    order = np.argsort(skipped)
    skipped, rows = skipped[order], np.concatenate([spared.row, np.arange(len(own))])[order]
    halves = np.zeros(len(own), np.int64)
    for part in ranges(len(labels), sides.tile_columns):
        some = labels[part]
        v = sides.candidates(some)
        plain = not (sides.rest or sides.by_relation or sides.scoring.reranker)
        z = sides.product(u, some, v) if plain else sides.sums(cells, u, some, v, columns)
        near = slice(*np.searchsorted(skipped, [some[0], some[-1] + 1]))
        at = np.searchsorted(some, skipped[near])
        hit = some[at] == skipped[near]
        skips = rows[near][hit], at[hit]
        if sides.by_relation:
            z = sides.scaled(sides.corrected(z, cells, some), cells, some)
        z[skips] = -np.inf
        if not sides.by_relation:
            z = sides.corrected(z, cells, some, low[:, 0])
        halves += 2 * len(some) - _behind(z, like(low, z), like(high, z))
    return halves / 2


def _behind(z: Array, low: Array, high: Array) -> Ints:
    """For each row, in halves. A score that is not a number is not behind."""
    if not isinstance(z, np.ndarray):
        return to_host((z < low).sum(1) + (z <= high).sum(1))
    behind = (z < low).view(np.uint8)
    behind += z <= high
    return behind.sum(axis=1, dtype=np.uint16)


def _tie_band(sides: Sides, cells: Cells, u: Floats, columns: Columns) -> Floats:
    """The scores that equal each cell's own but for rounding, which varies within a tile."""
    products = u * sides.v[cells[sides.key]]
    rest = [term.scores(cells, columns) for term in sides.rest]
    score = sum(rest, products.sum(axis=1, dtype=np.float64))
    if sides.scoring.reranker:
        score = sides.scoring.sums(cells)
    size = sum(map(np.abs, rest), np.abs(products).sum(axis=1))
    error = np.finfo(u.dtype).eps * (u.shape[1] ** 0.5 + (32 if rest else 2)) * size
    ends = np.stack([score - error, score + error])
    return (sides.scoring.scaled(ends, cells[sides.key]) if sides.by_relation else ends)[..., None]
