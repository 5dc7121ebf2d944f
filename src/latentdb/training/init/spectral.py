"""A start for least-squares RESCAL and Tucker: each domain's leading singular vectors."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from latentdb.kernels import kernels, threads
from latentdb.objectives import DataTerm
from latentdb.tables import Floats, Ints, pack

SPARE_DIRECTIONS, POWER_STEPS = 8, 2
PIECE = 1 << 15
"""Listed cells in one piece of an unfolding, whose contexts' vectors then stay in cache."""


def _unfolding(data_term: DataTerm, key: int) -> list[tuple[Ints, Ints, Floats]]:
    """The values as a sparse matrix of contexts by labels, in pieces of whole contexts."""
    shape = data_term.table.shape
    others = [other for other in range(len(shape)) if other != key]
    codes = pack([data_term.cells[other] for other in others], [shape[other] for other in others])
    order = np.argsort(codes)
    codes.sort()
    contexts = np.cumsum(np.r_[False, codes[1:] != codes[:-1]], dtype=np.int32)
    values = (data_term.weights * data_term.x).astype(data_term.device.dtype)
    starts = np.unique(np.searchsorted(contexts, contexts[::PIECE]))
    return [
        (contexts[a:b] - contexts[a], data_term.cells[key][order[a:b]], values[order[a:b]])
        for a, b in pairwise([*starts, len(order)])
    ]


def leading_vectors(
    data_term: DataTerm, keys: Sequence[int], rank: int, degree: int, seed: int
) -> Floats:
    """By randomized subspace iteration over the unfoldings of keys that share a factor.

    Each vector takes its share of its singular value, as the optimum under a penalty does.
    """
    size, rng = data_term.table.shape[keys[0]], np.random.default_rng(seed)
    unfoldings = [_unfolding(data_term, key) for key in keys]
    basis = rng.standard_normal(
        (size, rank + SPARE_DIRECTIONS), np.dtype(data_term.device.dtype).type
    )

    def squared(pieces: list[Any]) -> Floats:
        total, add_products = np.zeros(basis.shape, basis.dtype), kernels(basis).add_products
        for contexts, labels, values in pieces:
            sums = np.zeros((contexts[-1] + 1, basis.shape[1]), basis.dtype)
            add_products(sums, contexts, [basis], [labels], values)
            add_products(total, labels, [sums], [contexts], values)
        return total

    # With no more labels than directions, one step from the identity is exact.
    exact = size <= basis.shape[1]
    basis = np.eye(size, dtype=basis.dtype) if exact else basis
    for _ in range(1 if exact else 1 + POWER_STEPS):
        basis, squares = orthonormal(reduce(operator.iadd, threads.each(squared, unfoldings)))
    vectors = np.zeros((size, rank), basis.dtype)
    vectors[:, : basis.shape[1]] = basis[:, :rank]
    vectors[:, : basis.shape[1]] *= squares[:rank].astype(basis.dtype) ** (0.5 / degree)
    return vectors


def orthonormal(matrix: Floats) -> tuple[Floats, Floats]:
    """The left singular vectors and the singular values of a tall matrix, largest first."""
    blocks = (matrix[start : start + 65536].astype(float) for start in range(0, len(matrix), 65536))
    squares, right = np.linalg.eigh(sum(block.T @ block for block in blocks))
    values = np.sqrt(np.maximum(squares[::-1], 1e-12 * squares[-1] + 1e-300))
    return matrix @ (right[:, ::-1] / values).astype(matrix.dtype), values
