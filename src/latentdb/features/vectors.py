"""Latent factors of a table that pairs things up, such as customers and products."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from latentdb.features.view import View, take
from latentdb.tables import Floats, Ints

RANK, SPARE, STEPS = 8, 4, 5
"""The factors that are kept; and the further ones, and the steps, of the subspace iteration."""


@dataclass(frozen=True, eq=False)
class Factor:
    """One entry of the vector of a row's class. Its mean over a parent's children is an entry of
    that parent's vector, and so a new parent has one too."""

    table: str
    column: str
    number: int
    loadings: Floats
    """For each label that the fit knew."""

    def reads(self, view: View) -> set[tuple[str, str]]:
        return {(self.table, self.column)}

    def of(self, view: View, rows: Ints) -> Floats:
        codes = take(view.records[self.table].codes[self.column], rows, -1)
        return take(self.loadings, np.where(codes < len(self.loadings), codes, -1))


def factors(view: View, table: str, reference: int, column: str) -> list[Factor]:
    """The least-squares factors of which parents go with which classes.

    Counts are divided by the roots of both totals, so that the factors tell of kinds and not of
    popularity. The mean total is added to each, or every isolated pair would be a factor.
    """
    pairs = np.stack([view.parents(table, reference), view.records[table].codes[column]])
    pairs = pairs[:, (pairs >= 0).all(axis=0)]
    totals = [np.bincount(own) for own in pairs]
    if min(np.count_nonzero(own > 1) for own in totals) <= 2 * (RANK + SPARE):
        return []
    rows, columns = ((own + own[own > 0].mean()) ** -0.5 for own in totals)
    matrix = sparse.csr_array((np.float32(rows[pairs[0]] * columns[pairs[1]]), tuple(pairs)))
    basis = np.random.default_rng(0).normal(size=(len(columns), 1 + RANK + SPARE)).astype("f4")
    for _ in range(STEPS):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    turn = np.linalg.svd(matrix @ basis, full_matrices=False)[2]
    # The first says only how common a class is.
    vectors = (turn @ basis.T * columns)[1 : 1 + RANK]
    return [Factor(table, column, n, own.astype(np.float32)) for n, own in enumerate(vectors, 1)]
