"""A small graph with known means, and values of any kind drawn from them."""

from dataclasses import replace
from functools import cache

import numpy as np

import latentdb as ldb

SHAPE = (18, 3, 18)
CELLS = np.indices(SHAPE, np.int32).reshape(3, -1)


def _means():
    """Relation k links group g to group g + k, and some labels are busier than others."""
    subject, relation, object_ = CELLS
    linked = (subject + relation) % 3 == object_ % 3
    return (0.1 + 0.7 * linked) * (0.4 + 0.6 * (subject < 9)) * (0.4 + 0.6 * (object_ % 2))


MEANS = _means()


@cache
def database(kind, positive=False):
    """Zeros are unlisted; with `positive`, they are unknown."""
    rng = np.random.default_rng(0)
    values = {
        "facts": MEANS > 0.2,
        "counts": rng.binomial(20, MEANS),
        "measurements": 5 * MEANS * rng.uniform(0.8, 1.2, len(MEANS)),
    }[kind] * 1.0
    table = ldb.read(values.reshape(SHAPE), keys=["subject", "relation", "object"]).table()
    unlisted = "unknown" if positive else "zero"
    return ldb.Database((replace(table.take(table.values > 0), kind=kind, unlisted=unlisted),))


def agreement(model):
    """The correlation of the fitted means with the planted ones."""
    return np.corrcoef(model.answerer().likelihood.mean(model.scores(CELLS)), MEANS)[0, 1]
