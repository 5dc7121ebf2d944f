"""What must hold for any table, from reading it to its answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import latentdb as ldb

seeded = settings(max_examples=12, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**16)
RECIPES = [
    {"model": "rescal(3)+bias"},
    {"model": "cp(3)", "likelihood": "bernoulli-odds"},
    {"model": "rescal(3)+patterns", "likelihood": "gaussian"},
    {"model": "complex(3)", "likelihood": "softmax"},
]


def random_facts(seed):
    """Entities in three groups, which each relation links with chances of its own."""
    rng = np.random.default_rng(seed)
    groups, chances = rng.integers(3, size=16), rng.beta(0.5, 1, (3, 3, 3))
    cells = np.argwhere(rng.random((16, 3, 16)) < chances[groups][:, :, groups])
    rows = [(f"e{s}", f"r{k}", f"e{o}") for s, k, o in cells]
    return pd.DataFrame(rows, columns=["subject", "relation", "object"])


@seeded
@given(seeds, st.sampled_from(RECIPES))
def test_row_order_and_saving_change_nothing(tmp_path_factory, seed, recipe):
    facts = random_facts(seed)
    model = ldb.fit(facts, iterations=5, threads=1, **recipe)
    suggestions = model.suggest(top=1000)
    assert suggestions.probability.between(0, 1).all()
    assert suggestions.probability.is_monotonic_decreasing
    shuffled = ldb.fit(facts.sample(frac=1, random_state=seed), iterations=5, threads=1, **recipe)
    assert_frame_equal(shuffled.suggest(top=1000), suggestions)
    model.save(path := tmp_path_factory.mktemp("model") / "model.ldb")
    assert_frame_equal(ldb.load(path).suggest(top=1000), suggestions)


@seeded
@given(seeds, st.sampled_from(["gaussian", "bernoulli-logit", "poisson"]))
def test_renamed_labels_change_nothing_but_the_random_start(seed, likelihood):
    facts, rng = random_facts(seed), np.random.default_rng(seed)
    labels = sorted({*facts.to_numpy().ravel()})
    names = dict(zip(labels, map("name {}".format, rng.permutation(len(labels))), strict=True))
    start = {key: pd.DataFrame(0.5 + rng.random((len(labels), 2)), labels) for key in facts.columns}
    renamed_start = {key: factor.rename(index=names) for key, factor in start.items()}
    options = {"likelihood": likelihood, "iterations": 4, "calibrate": False}
    first, second = (
        ldb.fit(data, init=init, same="none", **options)
        for data, init in ((facts, start), (facts.replace(names), renamed_start))
    )
    assert second.summary["loss"] == pytest.approx(first.summary["loss"], rel=1e-3)
    assert_allclose(second.weights, first.weights, rtol=0.02)
