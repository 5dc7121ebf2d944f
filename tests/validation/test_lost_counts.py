"""Blanks in a table of counts that has rows only for what was counted."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import latentdb as ldb

KEYS = ["shop", "product", "buyer"]


@pytest.fixture(scope="module")
def cells():
    """Every cell. About one in fifteen is not zero, and those come in bursts."""
    rng, shape = np.random.default_rng(0), (30, 40, 50)
    means = 0.06 * np.einsum("i,j,k", *(rng.lognormal(0, 0.8, size) for size in shape))
    counts = rng.poisson(means * rng.gamma(0.3, 1 / 0.3, shape))
    labels = pd.DataFrame(np.indices(shape).reshape(3, -1).T, columns=KEYS).astype(str)
    return (labels + KEYS).assign(count=counts.ravel(), luck=rng.random(counts.size))


def fitted(cells, blank):
    rows = cells.assign(count=cells["count"].mask(blank))[blank | (cells["count"] > 0)]
    rows = rows.drop(columns="luck")
    model = ldb.fit(rows, model="cp(2)", likelihood="poisson", threads=1)
    return model, rows, model.predict(cells[blank][KEYS]), cells["count"][blank].to_numpy()


def test_a_lost_count_is_not_zero_by_any_route(cells, tmp_path):
    blank = (cells["count"] > 0) & (cells.luck < 0.15)
    model, rows, answers, truth = fitted(cells, blank)
    assert answers.lower.min() == 1
    assert answers.expected.sum() == pytest.approx(truth.sum(), rel=0.15)
    assert 0.85 < np.mean((answers.lower <= truth) & (truth <= answers.upper)) < 0.97
    assert (model.fill(rows)["count"][blank] == answers.expected.round().to_numpy()).all()
    total = model.query('SELECT SUM("count") AS total FROM data').total[0]
    assert total == pytest.approx(rows["count"].sum() + answers.expected.sum(), rel=0.01)
    assert model.predict(cells[cells["count"] == 0][KEYS]).expected.median() < 0.2
    model.save(tmp_path / "model.ldb")
    assert_frame_equal(ldb.load(tmp_path / "model.ldb").predict(cells[blank][KEYS]), answers)


@pytest.mark.parametrize("where", ["anywhere", "a busy block"])
def test_a_cell_that_nobody_observed_may_be_zero(cells, where):
    def busy(key):
        return cells[key].isin(cells.groupby(key)["count"].sum().nlargest(5).index)

    blank = cells.luck < 0.05 if where == "anywhere" else busy("shop") & busy("product")
    _, _, answers, truth = fitted(cells, blank)
    assert np.mean(answers.lower == 0) > 0.9
    assert answers.expected.sum() == pytest.approx(truth.sum(), rel=0.3)
