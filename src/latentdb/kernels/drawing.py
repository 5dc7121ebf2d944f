"""Drawing rows in proportion to each column of a matrix, in one pass over it, on the host."""

import numpy as np

from latentdb.kernels.cpu import kernel
from latentdb.kernels.devices import Array


@kernel
def draw_rows(matrix: Array, totals: Array, stops: Array, shifts: Array, out: Array) -> None:
    """Column j fills out[stops[j - 1] : stops[j]], from evenly spaced points along its total."""
    places = np.zeros_like(stops)
    places[1:] = stops[:-1]
    gaps = totals / np.maximum(stops - places, 1)
    ahead = shifts * gaps
    # Rounding may leave a last point just beyond the end.
    out[:] = len(matrix) - 1
    for row in range(len(matrix)):
        for j in range(len(stops)):
            ahead[j] -= matrix[row, j]
            while ahead[j] < 0 and places[j] < stops[j]:
                out[places[j]] = row
                places[j] += 1
                ahead[j] += gaps[j]
