"""What the tables say about each entity, as a sparse matrix of entities by traits.

A trait is a column (table, key, relation, other key, label): the entity is listed in that key,
beside that label. A number about the entity alone is a blend of two traits, low and high. In a
graph, each entity a few steps away is a trait too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.autodiff import Node, ops
from latentdb.kernels import Array, contiguous, kernels, like, to_host
from latentdb.models.base import Labels
from latentdb.models.graph import best
from latentdb.models.layout import Block, Layout
from latentdb.tables import CellIndex, Cells, Domain, Floats, Ints, Table, distinct

STEPS, MOST_NEARBY = 4, 48
NEARBY_WORK = 2e7
"""A large graph keeps fewer nearby entities, so that a step has about this many terms."""
LENGTH = 2.0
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


def _traits(domain: Domain, tables: Sequence[Table]) -> tuple[Cells, Any]:
    """All traits, and the matrix of entities by them."""
    found = [
        (entities, np.stack(np.broadcast_arrays(entities, at, *trait)[1:]), strengths)
        for at, table in enumerate(tables)
        if domain in table.domains
        for entities, trait, strengths in _mentions(table, domain)
    ]
    entities, traits, strengths = (np.concatenate(p, axis=-1) for p in zip(*found, strict=True))
    kinds, places = distinct(traits.astype(np.int32), _shape(traits))
    (entities, places), repeats = distinct(
        np.stack([entities, places]), (len(domain), kinds.shape[1])
    )
    strengths = np.bincount(repeats, strengths) / np.bincount(repeats)
    # Many labels in one place weigh as much together as one does.
    sorts, sort = distinct(kinds[:-1], _shape(kinds[:-1]))
    _, groups = distinct(np.stack([entities, sort[places]]), (len(domain), sorts.shape[1]))
    values = np.float32(strengths / np.sqrt(np.bincount(groups, strengths**2))[groups])
    return kinds, sparse.csr_array((values, (entities, places)), (len(domain), kinds.shape[1]))


def _shape(columns: Ints) -> list[int]:
    return [int(most) + 1 for most in columns.max(axis=1, initial=0)]


def informants(table: Table, key: int, layout: Layout) -> "Informants | None":
    """The traits of a key's labels that a table may learn from, if there are any.

    They are not those of its own cells, nor of another table with the same several keys.
    """
    domain = table.domains[key]
    apart = [
        domain in other.domains
        and other is not table
        and (len(table.keys) == 1 or other.keys != table.keys)
        for other in layout.tables
    ]
    if not any(apart):
        return None
    if domain not in layout.cache:
        layout.cache[domain] = _traits(domain, layout.tables)
    kinds, matrix = layout.cache[domain]
    counted = np.ones(len(domain), bool)
    if table.unlisted == "unknown" and key not in table.ranked_keys[: table.kind == "classes"]:
        counted = np.bincount(table.cells[key], minlength=len(domain)) > 0

    def shared() -> Cells:
        """Not those that one entity has, nor those that the table never meets. In a last row,
        how common each is: saved with the model, that stays as it is when the data grow.
        """
        having = np.bincount(matrix.indices, minlength=kinds.shape[1])
        chosen = np.array(apart)[kinds[0]] & (having > 1) & (counted @ matrix > 0)
        weights = counted @ _leveled(matrix[:, chosen]).power(2)
        return np.vstack([kinds[:, chosen], np.ceil(weights)]).astype(np.int32)

    name = layout.name(table.name, "traits", table.keys[key])
    saved = layout.rows(name, shared)
    # A block without numbers holds the choice, so that it is saved even where it is empty.
    layout.add(name, Block((saved.shape[1], 0), "weight", 0, 0, rows=saved))
    if not saved.size:
        return None
    rows = saved[:-1]
    columns = CellIndex(rows, _shape(np.hstack([kinds, rows]))).find(kinds)
    known = np.flatnonzero(columns >= 0)
    choice = (np.ones(len(known), np.float32), (known, columns[known]))
    matrix = matrix @ sparse.csr_array(choice, (len(columns), rows.shape[1]))
    return Informants(rows, _leveled(matrix), 1 + saved[-1] / COMMON)


def _leveled(matrix: Any) -> Any:
    """With all rows of one length."""
    lengths = np.sqrt(matrix.power(2).sum(axis=1)).clip(1e-6)
    return sparse.diags_array(LENGTH / lengths).tocsr() @ matrix


@dataclass(frozen=True, eq=False)
class Informants:
    rows: Cells
    matrix: Any
    """Labels by traits."""
    stiffness: Floats

    def damped(self) -> "Informants":
        """With common traits scaled down, so that a long vector for many labels is not cheap."""
        scales = sparse.diags_array(np.float32(self.stiffness**-0.5)).tocsr()
        return Informants(self.rows, self.matrix @ scales, np.ones_like(self.stiffness))

    def times(self, weights: Node, labels: Labels) -> Node:
        """For each label, the weighted sum of its traits' rows of `weights`."""
        few = labels is not None and len(labels) < self.matrix.shape[0] / 8
        matrix = self.matrix[to_host(labels)] if few else self.matrix
        count, values = matrix.shape[0], like(matrix.data, weights.value)
        owners = np.repeat(np.arange(count, dtype=np.int32), np.diff(matrix.indptr))
        rows, columns = (like(part, values, "int32") for part in (owners, matrix.indices))

        def forward() -> Array:
            out = like(np.zeros((count, weights.value.shape[1]), np.float32), values)
            kernels(out).add_products(out, rows, [weights.value], [columns], values)
            return out

        def pull(gradient: Array) -> None:
            gradient = contiguous(gradient)
            kernels(gradient).add_products(weights.buffer(), columns, [gradient], [rows], values)

        return ops.rows(Node(forward, [weights], pull), None if few else labels)
