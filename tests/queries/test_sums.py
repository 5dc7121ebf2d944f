"""Sums of blank numbers: their means, and intervals that allow for errors within a group."""

import numpy as np
import pytest
from scipy.stats import norm

from latentdb.queries import numbers
from queries.dense import Dense, domain, query

GROUPS, SIZE = 150, 40


class Missed(Dense):
    """Expects 0 everywhere, with an sd of 1."""

    def means(self, cells):
        return np.zeros(cells.shape[1])

    def distribution(self, blanks):
        return norm.ppf


@pytest.mark.parametrize("shared", [0, 0.5])
def test_intervals_hold_whether_or_not_the_model_misses_the_groups(shared, monkeypatch):
    monkeypatch.setattr("latentdb.queries.worlds.WORLDS", (251,))
    rng = np.random.default_rng(0)
    true = shared**0.5 * rng.normal(size=(GROUPS, 1))
    true = true + (1 - shared) ** 0.5 * rng.normal(size=(GROUPS, SIZE))
    keys = {"shop": domain("shop", map(str, range(GROUPS)))}
    keys["day"] = domain("day", map(str, range(SIZE)))
    source = Missed("sales", keys, true, "measurements", rng.random(true.shape) < 0.2)
    frame = query("SELECT shop, SUM(value) FROM sales GROUP BY shop ORDER BY shop", [source])
    totals = true.sum(axis=1)
    assert 0.85 <= np.mean((frame["sum_lower"] <= totals) & (totals <= frame["sum_upper"])) <= 0.96
    one = query("SELECT SUM(value) FROM sales WHERE shop = 3", [source]).iloc[0]
    widths = (frame["sum_upper"] - frame["sum_lower"])[3], one["sum_upper"] - one["sum_lower"]
    assert shared or widths[1] == pytest.approx(widths[0], rel=0.3)


def test_centring_keeps_the_interval_and_the_range():
    means, levels = np.array([0.13, 0.5, 0.6]), (np.arange(2000)[:, None] + 0.5) / 2000

    def cut(levels):
        return norm(np.array([-0.5, 0, 0.3])).ppf(levels).clip(0)

    centred = numbers.centred(cut, means)
    assert np.abs(cut(levels).mean(axis=0) - means).max() > 0.09
    assert centred(levels).mean(axis=0) == pytest.approx(means, abs=0.01)
    ends = np.array([[0.05], [0.95]])
    assert centred(ends) == pytest.approx(cut(ends)) and centred(levels).min() == 0


def test_a_group_whose_listed_rows_err_alike_gets_the_wider_interval(monkeypatch):
    monkeypatch.setattr("latentdb.queries.worlds.WORLDS", (251,))
    true = np.random.default_rng(0).normal(size=(10, 100))
    true[0] += 1
    keys = {name: domain(name, map(str, range(n))) for name, n in (("shop", 10), ("day", 100))}
    blank = np.broadcast_to(np.arange(100) < 30, true.shape)
    source = Missed("sales", keys, true, "measurements", blank)
    frame = query("SELECT shop, SUM(value) FROM sales GROUP BY shop ORDER BY shop", [source])
    widths = frame["sum_upper"] - frame["sum_lower"]
    assert frame["sum_upper"][0] > true[0].sum() and widths[0] > 2 * widths[1:].median()
