"""What the tables say about each entity, as a sparse matrix of entities by traits.

A trait is a column (table, key, relation, other key, label): the entity is listed in that key,
beside that label. A number about the entity alone is a blend of two traits, low and high. In a
graph, each entity a few steps away is a trait too.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.autodiff import Node, ops
from latentdb.kernels import Array, contiguous, kernels, like, to_host
from latentdb.models.base import Labels
from latentdb.models.graph import best
from latentdb.models.layout import Layout
from latentdb.tables import CellIndex, Cells, Domain, Floats, Ints, Table, distinct

STEPS, MOST_NEARBY = 4, 48
NEARBY_WORK = 2e7
"""A large graph keeps fewer nearby entities, so that a step has about this many terms."""
LENGTH = 3.0
"""Of an entity's traits, where its identity has length 1: what it shares is cheaper to learn."""
COMMON = 4
"""A trait of this many entities doubles the curvature of the loss along its parameters."""

Mentions = tuple[Ints, Sequence[Any], Floats]
"""Entities, a trait of each (without its table), and how strongly they have it."""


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


class Traits:
    """The traits of one domain's entities. One that a single entity has says nothing of others."""

    def __init__(self, domain: Domain, layout: Layout, name: str) -> None:
        found = [
            (entities, np.stack(np.broadcast_arrays(entities, at, *trait)[1:]), strengths)
            for at, table in enumerate(layout.tables)
            if domain in table.domains
            for entities, trait, strengths in _mentions(table, domain)
        ]
        parts = zip(*found, strict=True)
        entities, traits, strengths = (np.concatenate(part, axis=-1) for part in parts)
        kinds, places = distinct(traits.astype(np.int32), _shape(traits))
        pairs, repeats = distinct(np.stack([entities, places]), (len(domain), kinds.shape[1]))
        strengths = np.bincount(repeats, strengths) / np.bincount(repeats)
        self.rows = layout.rows(name, lambda: kinds[:, np.bincount(pairs[1]) > 1])
        columns = CellIndex(self.rows, _shape(np.hstack([kinds, self.rows]))).find(kinds)[pairs[1]]
        (entities, places), strengths = pairs[:, columns >= 0], strengths[columns >= 0]
        # Many labels in one place weigh as much together as one does.
        sorts, sort = distinct(kinds[:-1], _shape(kinds[:-1]))
        _, groups = distinct(np.stack([entities, sort[places]]), (len(domain), sorts.shape[1]))
        values = strengths / np.sqrt(np.bincount(groups, strengths**2))[groups]
        self.matrix = sparse.csr_array(
            (values, (entities, columns[columns >= 0])), (len(domain), self.rows.shape[1])
        )
        self.squares = self.matrix.power(2)


def _shape(columns: Ints) -> list[int]:
    return [int(most) + 1 for most in columns.max(axis=1, initial=0)]


class Informants:
    """The traits that one table may learn from, scaled to one length for each entity.

    They are not those of its own cells, nor of another table with the same several keys.
    """

    def __init__(self, traits: Traits, table: Table, tables: Sequence[Table]) -> None:
        apart = [
            other is not table and (len(table.keys) == 1 or other.keys != table.keys)
            for other in tables
        ]
        self.traits, self.allowed = traits, np.array(apart)[traits.rows[0]]
        self.scales = LENGTH * np.maximum(traits.squares @ self.allowed, 1e-12) ** -0.5

    @property
    def stiffness(self) -> Floats:
        return 1 + (self.scales**2 @ self.traits.squares) / COMMON  # type: ignore[no-any-return]

    def _entries(self, matrix: Any, scales: Floats) -> tuple[Ints, Ints, Floats]:
        owners = np.repeat(np.arange(len(scales), dtype=np.int32), np.diff(matrix.indptr))
        kept = self.allowed[matrix.indices]
        values = (matrix.data * scales[owners])[kept].astype(np.float32)
        return owners[kept], matrix.indices[kept].astype(np.int32), values

    @cached_property
    def _all(self) -> tuple[Ints, Ints, Floats]:
        return self._entries(self.traits.matrix, self.scales)

    def times(self, weights: Node, labels: Labels) -> Node:
        """For each label, the weighted sum of its traits' rows of `weights`."""
        scales = self.scales
        if few := labels is not None and len(labels) < len(scales) / 8:
            scales = scales[to_host(labels)]
        entries = self._entries(self.traits.matrix[to_host(labels)], scales) if few else self._all
        values = like(entries[2], weights.value)
        rows, columns = (like(part, values, "int32") for part in entries[:2])

        def forward() -> Array:
            out = like(np.zeros((len(scales), weights.value.shape[1]), np.float32), values)
            kernels(out).add_products(out, rows, [weights.value], [columns], values)
            return out

        def pull(gradient: Array) -> None:
            gradient = contiguous(gradient)
            kernels(gradient).add_products(weights.buffer(), columns, [gradient], [rows], values)

        return ops.rows(Node(forward, [weights], pull), None if few else labels)
