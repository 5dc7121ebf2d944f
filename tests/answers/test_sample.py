"""Possible worlds, and surprises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fitted.handmade import KEYS, domain, every_cell, fitted, listed, rows, table, triples
from latentdb.answers import sample, thinning
from latentdb.errors import Error


def frequencies(model, worlds, column=None):
    """The mean of each cell over some worlds."""
    frame = pd.concat([model.sample(seed) for seed in range(worlds)])
    totals = frame.assign(one=1).groupby(KEYS)[column or "one"].sum() / worlds
    cells = rows(model.database.tables[0], every_cell(model))
    return totals.reindex(cells, fill_value=0).to_numpy(), model.predict(cells)


@pytest.fixture(params=["enumerated", "thinned"])
def _method(request, monkeypatch):
    if request.param == "thinned":
        monkeypatch.setattr(sample, "ENUMERABLE", 0)
        monkeypatch.setattr(thinning, "PILOT", 0)


@pytest.mark.usefixtures("_method")
def test_facts_are_drawn_with_their_probabilities():
    model = fitted(triples(blanks=6), missing=0.4)
    drawn, answers = frequencies(model, 120)
    p = answers.probability.to_numpy()
    assert (drawn[p == 1] == 1).all()
    assert stats.binom(120, p).cdf(drawn * 120 + 0.5).min() > 1e-5
    assert stats.binom(120, p).sf(drawn * 120 - 0.5).min() > 1e-5
    assert_allclose(drawn[p < 1].sum(), p[p < 1].sum(), rtol=0.08)
    assert listed(model.sample(1)) == listed(model.sample(1)) != listed(model.sample(2))


@pytest.mark.usefixtures("_method")
def test_counts_are_drawn_about_their_means():
    drawn, answers = frequencies(fitted(triples(kind="counts"), "cp(3)", "poisson"), 40, "count")
    assert np.abs((drawn - answers.expected) / np.sqrt((answers.expected + 0.05) / 40)).max() < 5
    assert_allclose(drawn.sum(), answers.expected.sum(), rtol=0.04)


def test_points_left_by_few_proposals_are_spread(monkeypatch):
    monkeypatch.setattr(sample, "ENUMERABLE", 0)
    monkeypatch.setattr(thinning, "PILOT", 0)
    monkeypatch.setattr(thinning, "PROPOSALS_PER_POINT", 0)
    model = fitted(triples(600, 3), "cp(2)", missing=0.1)
    p = model.answerer().answers(every_cell(model), 0.1)
    world = model.sample()
    assert_allclose(len(world), p.sum(), rtol=0.15)
    assert_allclose(model.predict(world).probability.mean(), p @ p / p.sum(), rtol=0.25)


def test_a_world_of_a_table_past_2_to_the_63_cells():
    keys = {name: domain(name, 60_000) for name in "abcde"}
    data = table(keys, [np.arange(60_000)] * 5)
    odds = np.log(5000 / float(data.size))
    world = fitted(data, "cp(2)", missing=0.5, knots=np.array([[0.0, 1], [odds, odds]])).sample()
    assert abs(len(world) - 65_000) < 300
    with pytest.raises(Error, match="--missing"):
        fitted(data, "cp(2)").sample()


def test_measurements_and_uncalibrated_facts():
    model = fitted(triples(kind="measurements", unlisted="unknown"), "cp(3)", "gaussian")
    world = model.sample()
    assert len(world) == 12 * 3 * 12
    assert_allclose((world.value - model.predict(world[KEYS]).expected).std(), 0.5, rtol=0.15)
    model = fitted(triples(40), knots=None)
    mean = model.answerer().likelihood.mean(model.scores(every_cell(model)))
    assert_allclose(len(model.sample()), mean.sum(), rtol=0.06)
    with pytest.raises(Error, match="no distribution"):
        fitted(triples(), "cp(2)", "bpr", knots=None).sample()


@pytest.fixture
def _refits(monkeypatch):
    """Two folds, each answered by the model itself."""

    def refits(model, data):
        return [(np.arange(fold, len(data), 2), model.answerer(data.name)) for fold in (0, 1)]

    monkeypatch.setattr("latentdb.cleaning.cells.refits", refits)


@pytest.mark.usefixtures("_refits")
def test_surprises_compare_across_tables():
    facts = triples()
    people = facts.domains[0]
    counts = table({"who": people}, [np.arange(12)], [40] + [0] * 11, "counts", name="calls")
    model = fitted([facts, counts], "cp(3)", "poisson")
    found = model.surprises(top=500)
    assert len(found) == len(facts) + 12 and found.tail_probability.is_monotonic_increasing
    first = found.iloc[0]
    assert (first.table, first.who, first.observed) == ("calls", "e0", 40)
    assert_allclose(first.tail_probability, 2 * stats.poisson(first.expected).sf(39))
    zeros = found[found.observed == 0]
    assert_allclose(zeros.tail_probability, np.minimum(2 * np.exp(-zeros.expected), 1))
    least = np.sort(model.answerer("data").unseen(facts.cells))[:5]
    found = model.surprises(5, table="data")
    assert list(found) == [
        *KEYS,
        "observed",
        "probability",
        "tail_probability",
        "support",
        "likely",
        "error_probability",
    ]
    assert_allclose(found.tail_probability, least)


@pytest.mark.usefixtures("_refits")
def test_surprises_under_a_loss_without_a_distribution():
    data = triples(kind="measurements", unlisted="unknown")
    data.values[3] = -99
    found = fitted(data, "cp(2)", lambda x, m: abs(x - m)).surprises(1)
    assert listed(found) == rows(data, data.cells[:, 3:4]) and found.tail_probability[0] < 0.05
