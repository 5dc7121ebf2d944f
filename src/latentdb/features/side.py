"""What the tables say about each entity, as a sparse matrix of entities by side features.

A feature is a column (table, key, relation, other key, label): the entity is listed in that key,
beside that label. A number about the entity alone is a blend of two features, low and high. In a
graph, each entity a few steps away is a feature too.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.features.graph import best
from latentdb.tables import Cells, Domain, Floats, Ints, Table, distinct

STEPS, MOST_NEARBY = 4, 48
NEARBY_WORK = 2e7
"""A large graph keeps fewer nearby entities, so that a step has about this many terms."""

Mentions = tuple[Ints, Sequence[Any], Floats]
"""Entities, a feature of each (without its table), and how strongly they have it."""


def _mentions(table: Table, domain: Domain) -> Iterator[Mentions]:
    alone = len(table.entity_keys) == 1
    graded = alone and table.unlisted == "unknown"
    usable = (table.values > 0) | graded | (table.kind == "measurements")
    table = table.take(usable if table.weights is None else usable & (table.weights > 0))
    cells, ones = table.cells, np.ones(len(table))
    relations = 0 if table.relation is None else cells[table.relation]
    for key in (key for key in table.entity_keys if table.domains[key] is domain):
        if graded:
            angles = np.pi / 2 * _ranks(table.values)
            yield cells[key], (key, relations, key, 0), np.cos(angles)
            yield cells[key], (key, relations, key, 1), np.sin(angles)
        elif alone:
            yield cells[key], (key, relations, key, 1), ones
        for other in table.entity_keys:
            if other != key:
                yield cells[key], (key, relations, other, cells[other]), ones
    if table.pair and table.domains[table.pair[0]] is domain:
        near = _nearby(cells[list(table.pair)], len(domain))
        yield near.row, (len(cells), 0, 0, near.col), near.data


def _ranks(values: Floats) -> Floats:
    """From 0 for the least to 1 for the greatest, so that units and outliers do not matter."""
    ordered = np.sort(values)
    places = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return places / max(2 * len(values), 1)


def _nearby(ends: Cells, count: int) -> Any:
    """For each entity, where a short lazy walk most often ends. Hubs count for less."""
    sources, targets = distinct(np.hstack([ends, ends[::-1]]), (count, count))[0]
    degrees = np.bincount(sources, minlength=count)
    weights = (degrees[sources] * degrees[targets]) ** -0.5
    step = sparse.csr_array((weights, (sources, targets)), (count, count))
    most = int(np.clip(NEARBY_WORK / max(len(sources), 1), 2, MOST_NEARBY))

    def strongest(matrix: Any) -> Any:
        matrix = matrix.tocoo()
        kept = best(matrix.row, matrix.data, most)
        return sparse.coo_array(
            (matrix.data[kept], (matrix.row[kept], matrix.col[kept])), step.shape
        )

    reached = strongest(step)
    for _ in range(STEPS - 1):
        reached = strongest(step @ reached + reached / 2)
    return reached


def feature_matrix(domain: Domain, tables: Sequence[Table]) -> tuple[Cells, Any]:
    """All features, and the matrix of entities by them."""
    found = [
        (entities, np.stack(np.broadcast_arrays(entities, at, *feature)[1:]), strengths)
        for at, table in enumerate(tables)
        if domain in table.domains
        for entities, feature, strengths in _mentions(table, domain)
    ]
    entities, features, strengths = (np.concatenate(p, axis=-1) for p in zip(*found, strict=True))
    kinds, places = distinct(features.astype(np.int32), shape_of(features))
    (entities, places), repeats = distinct(
        np.stack([entities, places]), (len(domain), kinds.shape[1])
    )
    strengths = np.bincount(repeats, strengths) / np.bincount(repeats)
    # Many labels in one place weigh as much together as one does.
    sorts, sort = distinct(kinds[:-1], shape_of(kinds[:-1]))
    _, groups = distinct(np.stack([entities, sort[places]]), (len(domain), sorts.shape[1]))
    values = np.float32(strengths / np.sqrt(np.bincount(groups, strengths**2))[groups])
    return kinds, sparse.csr_array((values, (entities, places)), (len(domain), kinds.shape[1]))


def shape_of(columns: Ints) -> list[int]:
    return [int(most) + 1 for most in columns.max(axis=1, initial=0)]
