"""Mean-field variational Bayes for a matrix with few known cells, one component at a time."""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel


@kernel
def refit_side(labels: Any, others: Any, own: Any, theirs: Any, left: Any, noise: float) -> Any:
    """One side of one component, given the other. It returns the variance that their doubt adds.

    Rows of `own` and `theirs` are each label's mean, its variance, and the prior's variance, which
    follows MacKay's rule. `left` is what the model leaves of each cell's value.
    """
    sums = np.zeros((len(own), 3))
    for cell in range(len(left)):
        label, other = labels[cell], others[cell]
        sums[label, 0] += theirs[other, 0] * left[cell]
        sums[label, 1] += theirs[other, 0] ** 2
        sums[label, 2] += theirs[other, 1]
    prior, size, settled, added = own[0, 2], 1e-24, 1e-12, 0.0
    for label in range(len(own)):
        slope, squares, doubts = sums[label, 0], sums[label, 1], sums[label, 2]
        variance = noise / (squares + doubts + noise / prior)
        mean = (slope + squares * own[label, 0]) * variance / noise
        sums[label, 0], own[label, 0], own[label, 1] = mean - own[label, 0], mean, variance
        size, settled = size + mean**2, settled + 1 - variance / prior
        added += variance * (squares + doubts) + mean**2 * doubts
    for label in range(len(own)):
        own[label, 2] = max(size / max(settled, 1e-12), 1e-12)
    for cell in range(len(left)):
        left[cell] -= sums[labels[cell], 0] * theirs[others[cell], 0]
    return added
