import numpy as np
import pandas as pd
import pytest

import latentdb


@pytest.fixture(scope="session")
def clans():
    """Each ordered pair of 40 people has one of five terms, mostly decided by their two clans."""
    rng = np.random.default_rng(0)
    clan, terms = rng.integers(4, size=40), rng.integers(5, size=(4, 4))
    subjects, objects = np.nonzero(~np.eye(40, dtype=bool))
    term = terms[clan[subjects], clan[objects]]
    term = np.where(rng.random(len(term)) < 0.05, rng.integers(5, size=len(term)), term)
    columns = {"subject": subjects, "relation": term, "object": objects}
    frame = pd.DataFrame(columns).astype(str)
    return frame.assign(subject="p" + frame["subject"], object="p" + frame["object"])


@pytest.fixture(scope="session")
def removed(clans):
    return np.random.default_rng(1).random(len(clans)) < 0.2


@pytest.fixture(scope="session")
def stacked(clans, removed):
    return latentdb.fit(clans[~removed], missing=0.2, max_seconds=600, threads=1)
