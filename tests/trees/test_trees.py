"""The arrays give the library's own predictions, and unsound ones are recognized."""

from dataclasses import replace

import numpy as np
import pytest

from latentdb.trees import Growth, grow, growing


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4)).astype(np.float32)
    y = x[:, 0] * x[:, 1] + (x[:, 2] > 0)
    x[rng.random(x.shape) < 0.1] = np.nan
    x[:, 3] = np.nan
    return x, y + 2 * np.isnan(x[:, 2])


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_arrays_predict_as_the_library_does(rows, classes, monkeypatch):
    x, y = rows
    y = np.digitize(y, [0.5, 1.5][: classes - 1]) if classes else y
    boosters, convert = [], growing._forest
    monkeypatch.setattr(growing, "_forest", lambda own: boosters.append(own) or convert(own))
    loss = "log_loss" if classes else "squared_error"
    forest, losses = grow((x[:500], y[:500]), (x[500:], y[500:]), loss, Growth(12, leaves=6))
    staged = boosters[0].staged_decision_function if classes else boosters[0].staged_predict
    for rounds, theirs in enumerate(staged(x), 1):
        assert np.allclose(forest.after(rounds)(x), theirs.reshape(len(x), -1), atol=1e-5)
    assert len(losses) == 13 and losses[-1] < losses[0]
    assert forest.accepts(4)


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
