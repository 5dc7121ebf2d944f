"""Multiplicative sweeps of CP under the Poisson loss, for a search that takes thousands of them."""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel
from latentdb.kernels.devices import Array
from latentdb.kernels.lanes import add_product, sum_product


@kernel
def add_shares(factors: Any, cells: Any, x: Array, key: int, ratios: Array, out: Array) -> None:
    """Divide each count among the components, and add that to its label's row of `out`."""
    for at in range(len(x)):
        ratios[at] = sum_product(factors, cells, at)
    for at in range(len(x)):
        ratios[at] = x[at] / (ratios[at] + np.float32(1e-20))
    labels = cells[key]
    for at in range(len(x)):
        add_product(factors, cells, at, ratios[at], out, labels[at])


@kernel
def sweep(
    factors: Any, plain: Any, cells: Any, x: Array, totals: Array, momenta: Array, ratios: Array
) -> None:
    """A sweep for each momentum, in place, as `solvers.multiplicative` takes them.

    `totals` holds each factor's column sums. Further columns are zeros that fill up a vector.
    """
    rank = totals.shape[1]
    for momentum in momenta:
        for key in range(len(factors)):
            own, last, shares = factors[key], plain[key], np.zeros_like(factors[key])
            add_shares(factors, cells, x, key, ratios, shares)
            scales = np.ones(rank, np.float32)
            for other in range(len(factors)):
                for j in range(rank if other != key else 0):
                    scales[j] /= totals[other, j]
            totals[key] = 0
            for i in range(len(own)):
                for j in range(rank):
                    new = max(shares[i, j] * scales[j], np.float32(1e-9))
                    own[i, j] = max(new + momentum * (new - last[i, j]), np.float32(0.2) * new)
                    last[i, j] = new
                    totals[key, j] += own[i, j]
