"""A start for least-squares RESCAL and Tucker: each domain's leading singular vectors."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from latentdb.kernels import threads
from latentdb.objectives import Evidence
from latentdb.tables import Floats, pack

SPARE_DIRECTIONS, POWER_STEPS = 8, 2
PIECE = 1 << 19
"""Listed cells in one piece of an unfolding, which bounds the memory of its product."""


def _unfolding(evidence: Evidence, key: int) -> list[Any]:
    """The values as a sparse matrix of contexts by labels, in pieces of whole contexts."""
    from scipy import sparse

    shape = evidence.table.shape
    others = [other for other in range(len(shape)) if other != key]
    codes = pack([evidence.cells[other] for other in others], [shape[other] for other in others])
    order = np.argsort(codes)
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1, append=-1)).astype(np.int32)
    values = (evidence.weights * evidence.x).astype(evidence.device.dtype)[order]
    matrix = sparse.csr_array(
        (values, evidence.cells[key][order], starts), (len(starts) - 1, shape[key])
    )
    parts = threads.slices(matrix.shape[0], -(-len(order) // max(PIECE, shape[key])))
    return [matrix[part] for part in parts] if len(parts) > 1 else [matrix]


def leading_vectors(
    evidence: Evidence, keys: Sequence[int], rank: int, degree: int, seed: int
) -> Floats:
    """By randomized subspace iteration over the unfoldings of keys that share a factor.

    Each vector takes its share of its singular value, as the optimum under a penalty does.
    """
    size, rng = evidence.table.shape[keys[0]], np.random.default_rng(seed)
    unfoldings = threads.each(lambda key: _unfolding(evidence, key), keys)
    basis = rng.standard_normal(
        (size, rank + SPARE_DIRECTIONS), np.dtype(evidence.device.dtype).type
    )

    def squared(pieces: list[Any]) -> Floats:
        total = np.zeros_like(basis)
        for piece in pieces:
            total += piece.T @ (piece @ basis)
        return total

    # With no more labels than directions, one step from the identity is exact.
    exact = size <= basis.shape[1]
    basis = np.eye(size, dtype=basis.dtype) if exact else basis
    for _ in range(1 if exact else 1 + POWER_STEPS):
        basis, squares = _orthonormal(reduce(operator.iadd, threads.each(squared, unfoldings)))
    vectors = np.zeros((size, rank), basis.dtype)
    vectors[:, : basis.shape[1]] = basis[:, :rank] * squares[:rank].astype(basis.dtype) ** (
        0.5 / degree
    )
    return vectors


def _orthonormal(matrix: Floats) -> tuple[Floats, Floats]:
    """The left singular vectors and the singular values of a tall matrix, largest first."""
    blocks = (matrix[start : start + 65536].astype(float) for start in range(0, len(matrix), 65536))
    squares, right = np.linalg.eigh(sum(block.T @ block for block in blocks))
    values = np.sqrt(np.maximum(squares[::-1], 1e-12 * squares[-1] + 1e-300))
    return matrix @ (right[:, ::-1] / values).astype(matrix.dtype), values
