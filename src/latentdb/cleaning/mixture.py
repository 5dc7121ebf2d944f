"""How often each way of going wrong occurs, estimated by EM with no labels."""

import numpy as np

from latentdb.tables import Floats

STEPS = 40
DOUBT = 1.15
"""A kind of error must explain values this many times better, or its rate falls to the floor."""
FLOOR = 1e-4
"""The least rate of errors in a column, so that its values can always be ranked."""
CEILING = 0.2
"""What happens more often than this is a property of the data, and no error."""
SAMPLE = 30_000
"""About this many rows decide a column's rates."""


def sample_of(rows: int) -> slice:
    return slice(None, None, rows // SAMPLE + 1)


def rates(right: Floats, wrong: Floats) -> tuple[Floats, Floats, float]:
    """The weights of a mixture's parts, and its log-likelihood less a charge for the errors.

    Each argument has shape (parts, rows): the chance of each row's value under each part.
    """
    chances, sound = np.vstack([right, wrong]), len(right)
    largest = chances.max(axis=0).clip(1e-300)
    chances = (chances / largest + 1e-20).astype(np.float32)
    weights = np.r_[np.full(sound, 1 / sound), np.full(len(wrong), 0.01 / max(len(wrong), 1))]
    for _ in range(STEPS):
        weights *= chances @ (1 / (weights.astype(np.float32) @ chances)) / chances.shape[1]
        errors = np.maximum(weights[sound:] / DOUBT, FLOOR / max(len(wrong), 1))
        weights[sound:] = errors * min(1, CEILING / max(errors.sum(), FLOOR))
        weights[:sound] = np.maximum(weights[:sound], 1e-12)
        weights[:sound] *= (1 - weights[sound:].sum()) / weights[:sound].sum()
    fit = np.log(weights @ chances).sum() + np.log(largest).sum()
    charge = (DOUBT - 1) * weights[sound:].sum() * chances.shape[1]
    return weights[:sound], weights[sound:], float(fit - charge)
