"""A layer of logistic units over all pairs of a row and a column, on the CPU.

σ(a + b) = 1 / (1 + e⁻ᵃ·e⁻ᵇ), so a unit costs one division and no exponential of its own.
"""

import numpy as np

from latentdb.kernels.compiling import kernel
from latentdb.kernels.devices import Array

LARGEST_INPUT = 40
"""Within it, the product of two exponentials stays in float32's range."""


@kernel
def outputs(rows: Array, columns: Array, weights: Array) -> Array:
    """out[i, j] = Σ_h weights[h] / (1 + rows[i, h]·columns[j, h])"""
    out, one = np.empty((len(rows), len(columns)), rows.dtype), rows.dtype.type(1)
    for i in range(len(rows)):
        for j in range(len(columns)):
            total = rows.dtype.type(0)
            for h in range(len(weights)):
                total += weights[h] / (one + rows[i, h] * columns[j, h])
            out[i, j] = total
    return out


@kernel
def slopes(rows: Array, columns: Array, gradient: Array) -> tuple[Array, Array, Array]:
    """Σ gradient·σ′ for each row and unit, the same for each column, and Σ gradient·σ by row."""
    by_row, by_column, units = np.zeros_like(rows), np.zeros_like(columns), np.zeros_like(rows)
    one = rows.dtype.type(1)
    for i in range(len(rows)):
        for j in range(len(columns)):
            g = gradient[i, j]
            for h in range(rows.shape[1]):
                unit = one / (one + rows[i, h] * columns[j, h])
                slope = g * unit * (one - unit)
                units[i, h] += g * unit
                by_row[i, h] += slope
                by_column[j, h] += slope
    return by_row, by_column, units
