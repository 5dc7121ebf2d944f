"""Trees that correct the sums of likely facts, by what the graph says of each."""

from dataclasses import dataclass

import numpy as np

from latentdb.features.graph import Graph, links
from latentdb.features.links import link_features
from latentdb.fitted.listing import Mask
from latentdb.kernels import threads
from latentdb.tables import Cells, Floats, Table
from latentdb.trees import Forest

CELL_WORK, CHUNK = 1e5, 1 << 13


def crowding(table: Table, cells: Cells, free: int | None = None) -> Floats:
    """The logarithm of the most listed facts that differ from each cell only in its subject, or
    only in its object. With a `free` key, the least that this can be for any label there."""
    graph, triples, most = Graph.of(table), links(table, cells, 0), np.ones(cells.shape[1])
    for end, key in enumerate(table.pair or ()):
        if free is None or free not in (key, table.relation):
            most = np.maximum(most, graph.fans(triples[2 * end], 2 * triples[1] + end))
    return np.log(most)


@dataclass(frozen=True, eq=False)
class Reranker:
    relations: Floats
    """Each relation's features when the trees were grown. Trees know a relation by them, so they
    must not move as facts are added."""
    gate: float
    """Sums below it are left alone: they are most of the cells, and nobody reads them."""
    slope: float = 0.0
    """The gate is higher by this times `crowding`, where hubs would pass most of their cells."""
    rise: float = np.inf
    """The most that trees add to a sum, so that a search can leave out what is farther behind."""
    forests: tuple[Forest, ...] = ()

    def raised(self, table: Table, cells: Cells, free: int | None = None) -> Floats:
        """How far above `gate` each cell's own is."""
        return self.slope * crowding(table, cells, free) if self.slope else np.zeros(cells.shape[1])

    def corrected(self, table: Table, cells: Cells, sums: Floats) -> Floats:
        at, sums = np.flatnonzero(sums >= self.gate), sums.copy()
        at = at[sums[at] >= self.gate + self.raised(table, cells.take(at, axis=1))]

        def correct(part: slice) -> None:
            some = cells.take(at[part], axis=1)
            inputs = self.inputs(table, some, sums[at[part]])
            sums[at[part]] += np.minimum(self.outputs(some, inputs), self.rise)

        if len(at):
            threads.each(correct, threads.split(len(at), CELL_WORK * len(at), CHUNK))
        return sums

    def inputs(self, table: Table, cells: Cells, sums: Floats) -> Floats:
        own = np.pad(self.relations, ((0, 1), (0, 0)), constant_values=np.nan)  # For new ones.
        own = own[np.minimum(links(table, cells, 0)[1], len(self.relations))]
        return np.column_stack([(sums - self.gate).astype("f4"), link_features(table, cells), own])

    def outputs(self, cells: Cells, inputs: Floats) -> Floats:
        return np.hstack([forest(inputs) for forest in self.forests]).mean(axis=1)

    def averaged(self) -> "Reranker":
        """As it is shipped, with every forest's say in every cell."""
        return Reranker(**vars(self))

    def ceiling(self, sums: Floats, rise: float = np.inf) -> Floats:
        """The most that each sum can become, or would if it rose by no more than `rise`."""
        return sums + sums.dtype.type(min(rise, self.rise)) * self.reaches(sums)

    def reaches(self, sums: Floats) -> Mask:
        """Whether a sum from a matrix product, which rounds in its own way, may pass the gate."""
        return sums >= self.gate - 1e-3
