"""The trees are those that a library grows, and unsound ones are recognized."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from latentdb.trees import Growth, grow


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4)).astype(np.float32)
    y = x[:, 0] * x[:, 1] + (x[:, 2] > 0)
    x[rng.random(x.shape) < 0.1] = np.nan
    x[:, 3] = np.nan
    return x, y + 2 * np.isnan(x[:, 2])


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_trees_are_scikit_learns_where_the_bins_are_the_same(rows, classes):
    x, y = rows[0][:, :3].round(), rows[1]
    y = np.digitize(y, [0.5, 1.5][: classes - 1]) if classes else y
    loss = "log_loss" if classes else "squared_error"
    forest, losses = grow((x, y), (x, y), loss, Growth(12, leaves=6))
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    with threadpool_limits(1):
        theirs = kind(max_iter=12, max_leaf_nodes=6, l2_regularization=1.0).fit(x, y)
        staged = list((theirs.staged_decision_function if classes else theirs.staged_predict)(x))
    for rounds, scores in enumerate(staged, 1):
        differences = forest.after(rounds)(x) - scores.reshape(len(x), -1)
        assert np.allclose(differences, differences[:, :1] * (classes == 3), atol=1e-4)
    assert len(losses) == 13 and losses[-1] < losses[0]
    assert forest.accepts(3)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_logarithmic_loss_finds_each_groups_mean(loss):
    x = np.resize(np.float32([0, 1, np.nan]), (600, 1))
    y = np.random.default_rng(0).exponential(np.resize([0.1, 1, 30], 600))
    forest, _ = grow((x, y), (x, y), loss, Growth(100, 0.3))
    assert np.allclose(np.exp(forest(x[:3])[:, 0]), y.reshape(-1, 3).mean(axis=0), rtol=0.02)


def test_growth_stops_when_told_to(rows):
    forest, _ = grow(rows, rows, "squared_error", Growth(50), stop=lambda: True)
    assert len(forest.roots) == 1


def test_a_loop_or_a_stray_index_is_not_accepted(rows):
    forest, _ = grow(rows, rows, "squared_error", Growth(2, leaves=4))
    for column, value in ((1, 0), (2, len(forest.nodes)), (3, -1), (0, 4), (0, -2)):
        nodes = forest.nodes.copy()
        nodes[0, column] = value
        assert not replace(forest, nodes=nodes).accepts(4)
    assert not replace(forest, roots=forest.roots + len(forest.nodes)).accepts(4)
