"""The side features that one key of a table learns from, and their effects on its scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.autodiff import Node, ops
from latentdb.features.side import feature_matrix, shape_of
from latentdb.kernels import Array, contiguous, kernels, like, to_host
from latentdb.models.base import Labels
from latentdb.models.layout import Block, Layout
from latentdb.tables import CellIndex, Cells, Floats, Table

LENGTH = 2.0
"""Of an entity's features, where its identity has length 1: what it shares is cheaper to learn."""
COMMON = 4
"""A feature of this many entities doubles the curvature of the loss along its parameters."""


def side_features(table: Table, key: int, layout: Layout) -> "SideFeatures | None":
    """The features of a key's labels that a table may learn from, if there are any.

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
        layout.cache[domain] = feature_matrix(domain, layout.tables)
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
    columns = CellIndex(rows, shape_of(np.hstack([kinds, rows]))).find(kinds)
    known = np.flatnonzero(columns >= 0)
    choice = (np.ones(len(known), np.float32), (known, columns[known]))
    matrix = matrix @ sparse.csr_array(choice, (len(columns), rows.shape[1]))
    return SideFeatures(rows, _leveled(matrix), 1 + saved[-1] / COMMON)


def _leveled(matrix: Any) -> Any:
    """With all rows of one length."""
    lengths = np.sqrt(matrix.power(2).sum(axis=1)).clip(1e-6)
    return sparse.diags_array(LENGTH / lengths).tocsr() @ matrix


@dataclass(frozen=True, eq=False)
class SideFeatures:
    rows: Cells
    matrix: Any
    """Labels by features."""
    stiffness: Floats

    def damped(self) -> "SideFeatures":
        """With common features scaled down, so that a long vector for many labels is not cheap."""
        scales = sparse.diags_array(np.float32(self.stiffness**-0.5)).tocsr()
        return SideFeatures(self.rows, self.matrix @ scales, np.ones_like(self.stiffness))

    def times(self, weights: Node, labels: Labels) -> Node:
        """For each label, the weighted sum of its features' rows of `weights`."""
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
