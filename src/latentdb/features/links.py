"""What walks, likeness and counts say of a possible link. Each is a function of the cell alone."""

from typing import Any

import numpy as np

from latentdb.features.graph import Graph, links, pairs_of, shared
from latentdb.features.implied import implied
from latentdb.tables import Cells, Floats, Table

MEMBERS = 64
"""Of a neighbourhood."""
LINK_FEATURES = 60


def has_link_features(table: Table) -> bool:
    return table.kind == "facts" and len(pairs_of(table)) == 1


def link_features(table: Table, cells: Cells) -> Floats:
    """A row for each cell. A saved model's trees rely on the order of the columns."""
    from latentdb.kernels.neighbourhoods import FEATURES, describe

    *arrays, relations = shared(table, link_features, lambda: _prepared(Graph.of(table)))
    triples = links(table, cells, 0).astype(np.int64)
    out = np.empty((cells.shape[1], FEATURES), np.float32)
    describe(*arrays, triples, out)
    further = np.array([triples[0] == triples[2], implied(table, cells)], np.float32)
    return np.column_stack([out, relations[triples[1]], further.T])


def _prepared(graph: Graph) -> tuple[Any, ...]:
    """What `describe` reads, and then each relation's own features."""
    from latentdb.kernels.neighbourhoods import KINDS, RARITY

    (_, steps, starts, _), (sources, _, ends), count = graph.arrays, graph.edges, graph.entities
    fans = np.diff(starts)
    # The ends of a run all share one fact, so each has that fact's weight in its norm.
    norms = np.bincount(ends, np.repeat(fans**RARITY, fans), count)
    scales = np.array([np.bincount(sources, minlength=count), norms], "f4").clip(1e-6) ** -0.5
    together = (graph.takes.T @ graph.takes).toarray()
    types = np.ascontiguousarray(together / (together.diagonal() + 1))
    shape = count, KINDS, MEMBERS
    found = np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(count, bool)
    facts, users = (np.bincount(steps, own, len(types)).reshape(-1, 2) for own in (fans, None))
    relations = [facts[:, 0], users, facts / (users + 1), types[::2, 1::2].diagonal()]
    return graph.arrays, scales, types, found, np.column_stack(relations).astype(np.float32)
