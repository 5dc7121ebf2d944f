"""Running means and totals that fade with time."""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel


@kernel
def fade(groups: Any, times: Any, values: Any, lives: Any, means: Any, weights: Any) -> None:
    """After each row, the mean of its group's values so far, and their weight at the row's time.

    Rows come by group and then by time. A weight halves in each of the `lives`. Blanks add nothing.
    """
    for row in range(len(groups)):
        follows = row > 0 and groups[row] == groups[row - 1]
        for at in range(len(lives)):
            mean, weight = np.nan, 0.0
            if follows:
                mean, weight = means[row - 1, at], weights[row - 1, at]
                if times[row] > times[row - 1]:
                    weight *= np.exp2((times[row - 1] - times[row]) / lives[at])
            if not np.isnan(values[row]):
                weight += 1
                mean = values[row] if weight == 1 else mean + (values[row] - mean) / weight
            means[row, at], weights[row, at] = mean, weight
