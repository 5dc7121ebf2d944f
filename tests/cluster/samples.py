"""Small data, and what it means for two fits to be the same."""

import numpy as np
import pandas as pd


def facts(entities=40, count=2500, seed=0):
    rng = np.random.default_rng(seed)
    subjects, relations = rng.integers(entities, size=count), rng.integers(6, size=count)
    objects = rng.integers(entities // 4, size=count) * 4 + (subjects + relations) % 4
    columns = {"subject": ("e", subjects), "relation": ("r", relations), "object": ("e", objects)}
    return pd.DataFrame({name: [f"{p}{n}" for n in ns] for name, (p, ns) in columns.items()})


def counts(**sizes):
    return facts(**sizes).assign(count=1)


def assert_same(one, other):
    """To the last bit."""
    assert one.summary | {"seconds": 0} == other.summary | {"seconds": 0}
    for name, block in one.parameters.items():
        np.testing.assert_array_equal(block, other.parameters[name])
    pd.testing.assert_frame_equal(one.suggest(), other.suggest(), check_exact=True)
