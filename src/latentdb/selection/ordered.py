"""The models that read a cell's neighbours along an ordered key."""

import math

import numpy as np

from latentdb.likelihoods import Gaussian
from latentdb.models.neighbours import Neighbours
from latentdb.tables import Table
from latentdb.validation.axes import smooth_keys

MOST_KEYS = 2


def neighbours_for(table: Table, loss: Gaussian | None = None) -> list[Neighbours]:
    """`loss` is that of measurements."""
    keys, settings = smooth_keys(table), []
    if keys and loss:
        most = 1.5 * np.abs(table.values - loss.center).max() / loss.scale
        digits = 4 - math.floor(math.log10(loss.scale))
        settings = [round(loss.center, digits), round(loss.scale, digits), round(float(most), 1)]
    return [Neighbours(table.keys[key], *settings) for key in keys[:MOST_KEYS]]
