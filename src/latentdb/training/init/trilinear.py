"""A start for least-squares CP of a dense table: the direct trilinear decomposition.

Compressed along its two longest keys, every slice of an exact CP is A·D·Bᵀ for a diagonal D. So the
eigenvectors of one slice over another are A, and the rest follows from it.
"""

import numpy as np

from latentdb.tables import Floats

MIXTURES = 6
COMPRESSIONS, FILLINGS = 2, 5
"""Steps of subspace iteration, without and with unknown cells."""


def _compressed(
    x: Floats, known: Floats | None, rank: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """U, V and the slices Uᵀ·x[c]·V. Unknown cells are filled in from them as they improve."""
    _, rows, columns = x.shape
    u, v = (rng.standard_normal((size, rank)).astype(x.dtype) for size in (rows, columns))
    steps = None if known is None else known / known.mean()
    filled = x if steps is None else x * steps
    for step in range(COMPRESSIONS if steps is None else FILLINGS):
        flat = filled.reshape(-1, columns)
        v = np.linalg.qr(flat.T @ (flat @ v))[0]
        narrow = (flat @ v).reshape(len(x), rows, rank)
        u = np.linalg.qr((narrow @ (narrow.mT @ u)).sum(axis=0))[0]
        slices = u.T @ narrow
        if steps is not None and step < FILLINGS - 1:
            filled = ((u @ slices).reshape(-1, rank) @ v.T).reshape(x.shape)
            filled += (x - filled) * steps
    return u, v, slices


def _rank_one(matrices: Floats) -> tuple[Floats, Floats]:
    """For each matrix, the column and the unit row whose product is nearest to it."""
    left, sizes, right = np.linalg.svd(matrices, full_matrices=False)
    return left[..., 0] * sizes[..., :1], right[..., 0, :]


def _diagonalized(slices: Floats, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """A, and the rows of D and B. Close eigenvalues spoil a mixture, so several are tried."""
    rank = slices.shape[1]
    _, sizes, mixtures = np.linalg.svd(slices.reshape(len(slices), -1), full_matrices=False)
    others = (sizes[1:] * rng.standard_normal((MIXTURES, len(sizes) - 1))) @ mixtures[1:]
    ratios = others.reshape(-1, rank, rank) @ np.linalg.pinv(mixtures[0].reshape(rank, rank))
    vectors = np.linalg.eig(ratios)[1]
    a = vectors.real + vectors.imag
    d, b = _rank_one((np.linalg.pinv(a)[:, None] @ slices).swapaxes(1, 2))
    errors = (a[:, None] * d.mT[:, :, None]) @ b[:, None] - slices
    best = np.argmin(np.square(errors).reshape(MIXTURES, -1).sum(axis=1))
    return a[best], d[best], b[best]


def trilinear(x: Floats, weights: Floats | None, rank: int, seed: int) -> list[Floats]:
    """A factor for each axis of `x`, which needs three, and two no shorter than the rank."""
    order, rng = np.argsort(x.shape, kind="stable"), np.random.default_rng(seed)
    *short, rows, columns = (x.shape[axis] for axis in order)

    def stacked(grid: Floats) -> Floats:
        return np.ascontiguousarray(grid.transpose(order), x.dtype).reshape(-1, rows, columns)

    # Squares of the values must not overflow.
    unit = float(max(x.max(), -x.min())) or 1.0
    known = None if weights is None else stacked(np.sign(weights))
    u, v, slices = _compressed(stacked(x) / unit, known, rank, rng)
    basis, rest, last = _diagonalized(slices, rng)
    factors: list[Floats] = [u @ basis, v @ last.T]
    for size in reversed(short[1:]):
        rest, last = _rank_one(rest.reshape(rank, -1, size))
        factors.insert(0, last.T)
    # A component of zero could never move, so none starts quite there.
    rest += 1e-3 * np.abs(rest).mean() * rng.standard_normal(rest.shape)
    lengths = np.linalg.norm(rest, axis=1) + 1e-300
    scales = (unit * lengths) ** (1 / x.ndim)
    factors.insert(0, rest.T / lengths)
    return [factors[place] * scales for place in np.argsort(order)]
