"""What walks, likeness and counts say of a possible link. Each is a function of the cell alone."""

from typing import Any

import numpy as np

from latentdb.features.graph import Graph, links, pairs_of, shared
from latentdb.features.implied import implied
from latentdb.tables import Cells, Floats, Table

MEMBERS = 64
"""Of a neighbourhood."""
LINK_FEATURES, RELATION_FEATURES = 54, 6


def has_link_features(table: Table) -> bool:
    return table.kind == "facts" and len(pairs_of(table)) == 1


def link_features(table: Table, cells: Cells) -> Floats:
    """A row for each cell. A saved model's trees rely on the order of the columns."""
    from latentdb.kernels.neighbourhoods import describe

    arrays = shared(table, link_features, lambda: _prepared(Graph.of(table)))
    triples = links(table, cells, 0).astype(np.int64)
    out = np.empty((cells.shape[1], LINK_FEATURES), np.float32)
    describe(*arrays, triples, out)
    out[:, -2], out[:, -1] = triples[0] == triples[2], implied(table, cells)
    return out


def relation_features(table: Table) -> Floats:
    """A row for each relation: its facts, subjects and objects, and how those combine."""
    graph = Graph.of(table)
    _, steps, starts, _ = graph.arrays
    facts, users = (
        np.bincount(steps, own, 2 * graph.relations).reshape(-1, 2)
        for own in (np.diff(starts), None)
    )
    both = graph.takes[:, ::2].multiply(graph.takes[:, 1::2]).sum(axis=0) / (users[:, 1] + 1)
    return np.column_stack([facts[:, 0], users, facts / (users + 1), both]).astype(np.float32)


def shared_roles(some: Any, roles: Any) -> Any:
    """Shape (some, roles): the share of each role's holders that also hold each of some others.

    Both are sparse, and of ones: `some` has a column for each label, and `roles` a row.
    """
    return (some @ roles / (roles.sum(axis=0) + 1)).astype(np.float32).tocsr()


def _prepared(graph: Graph) -> tuple[Any, ...]:
    """What `describe` reads."""
    from latentdb.kernels.neighbourhoods import KINDS, RARITY

    (sources, _, ends), count, fans = graph.edges, graph.entities, np.diff(graph.arrays[2])
    # The ends of a run all share one fact, so each has that fact's weight in its norm.
    norms = np.bincount(ends, np.repeat(fans**RARITY, fans), count)
    scales = np.array([np.bincount(sources, minlength=count), norms], "f4").clip(1e-6) ** -0.5
    types = shared_roles(graph.takes.T, graph.takes).toarray(order="C")
    shape = count, KINDS, MEMBERS
    found = np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(count, bool)
    return graph.arrays, scales, types, found
