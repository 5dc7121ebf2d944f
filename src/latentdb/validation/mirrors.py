"""Facts that a table lists in both directions: an undirected graph, or inverse relations.

Such facts go missing together, so they must be held out together. One alone would teach a fit
that a fact without its mirror image is false, and that is every fact that is really missing.
"""

from dataclasses import dataclass

import numpy as np

from latentdb.tables import Cells, Ints, Table, distinct

MIRRORED, FEWEST_FACTS = 0.97, 12
"""Two relations mirror each other if this share of the facts of each do, and at least so many."""
MOST_COMPARED = 200_000


@dataclass(frozen=True)
class Mirrors:
    table: Table
    partners: Ints
    """For each relation, the one that lists its facts reversed, which may be itself; or -1."""
    whole: bool
    """Whether nearly all facts of the table are in those relations."""

    @classmethod
    def of(cls, table: Table) -> "Mirrors | None":
        from scipy.sparse import csr_array

        if table.kind != "facts" or not table.pair:
            return None
        subjects, objects = (table.cells[key] for key in table.pair)
        # Both directions of a pair have one sum, so the sample keeps them together.
        sampled = (subjects + objects) % (1 + len(table) // MOST_COMPARED) == 0
        cells = table.cells[:, sampled & (subjects != objects) & (table.values > 0)]
        cells = distinct(cells, table.shape)[0]
        relations, both = _relations(table, cells), np.hstack([cells, _reversed(table, cells)])
        if table.relation is not None:
            both[table.relation] = 0
        tuples, places = distinct(both, table.shape)
        forth, back = (
            csr_array((np.ones(len(own)), (relations, own)), (table.relations, tuples.shape[1]))
            for own in np.split(places, 2)
        )
        counts, shared = np.bincount(relations, minlength=table.relations), (forth @ back.T).tocoo()
        needed = np.maximum(MIRRORED * np.maximum(*counts[np.stack(shared.coords)]), FEWEST_FACTS)
        own, other = (at[shared.data >= needed] for at in shared.coords)
        partners = np.full(table.relations, -1, np.int32)
        partners[own] = other
        whole = counts[partners >= 0].sum() >= MIRRORED * counts.sum()
        return cls(table, partners, bool(whole)) if len(own) else None

    def as_one(self, cells: Cells) -> Cells:
        """The cells, with each mirror image replaced by its original."""
        table, own = self.table, _relations(self.table, cells)
        partners, images = self.partners[own], _reversed(table, cells)
        if table.relation is not None:
            images[table.relation] = partners
        subject = table.pair[0] if table.pair else 0
        earlier = np.where(partners == own, images[subject] < cells[subject], partners < own)
        return np.where((partners >= 0) & earlier, images, cells)


def _relations(table: Table, cells: Cells) -> Ints:
    return np.zeros(cells.shape[1], np.int32) if table.relation is None else cells[table.relation]


def _reversed(table: Table, cells: Cells) -> Cells:
    pair, order = list(table.pair or ()), np.arange(len(cells))
    order[pair] = pair[::-1]
    return cells[order]
