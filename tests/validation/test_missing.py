"""The share of missing facts, and probabilities that hold for the model that is shipped."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentdb as ldb
from fitted.handmade import every_cell, fitted, triples
from latentdb.fitted.curves import Curves
from latentdb.likelihoods import sigmoid
from latentdb.solvers import sgd
from latentdb.validation.calibration import carried_over, knots, relation_curves
from latentdb.validation.samples import ValidationSample, among_zeros


def edges(linked):
    return "n" + pd.DataFrame(np.argwhere(linked), columns=["subject", "object"]).astype(str)


def fit(data, **options):
    return ldb.fit(data, model="rescal(12)+bias", iterations=60, threads=1, **options)


@pytest.mark.parametrize("share", [0, 0.1, 0.4])
def test_the_share_is_estimated_where_the_model_is_sure(share, tmp_path):
    group = np.arange(180) % 6
    whole = edges((group[:, None] + 1) % 6 == group)
    removed = np.random.default_rng(0).random(len(whole)) < share
    fit(whole[~removed]).save(tmp_path / "model.ldb")
    model = ldb.load(tmp_path / "model.ldb")
    assert model.summary["missing"] == pytest.approx(share, abs=0.03)
    assert model.summary["missing"] > 0
    assert "It is estimated that" in str(model)
    best = model.suggest(top=300)
    assert best.attrs == {"missing": model.summary["missing"], "missing_is": "estimated"}
    found = len(best[list(whole)].merge(whole[removed]))
    assert best.probability.sum() == pytest.approx(found, rel=0.15, abs=5)
    assert model.suggest(missing=0.2).attrs == {"missing": 0.2, "missing_is": "assumed"}


@pytest.mark.parametrize("density", [0.03, 0.6])
def test_a_random_graph_shows_no_share(density):
    summary = fit(edges(np.random.default_rng(0).random((120, 120)) < density)).summary
    assert (summary["missing"], summary["missing_is"]) == (0.1, "assumed")


def test_a_random_undirected_graph_scores_at_chance():
    linked = np.triu(np.random.default_rng(0).random((150, 150)) < 0.06, 1)
    model = ldb.fit(edges(linked | linked.T), model="patterns+bias", threads=1)
    assert model.summary["hidden"]["data"]["auprc"] < 0.1


def test_a_refit_whose_scores_drift_keeps_the_answers_of_its_trial():
    trial = fitted(triples(600))
    (member,), cells = trial.members, every_cell(trial)
    drifted = replace(member, values={name: 1.5 * v for name, v in member.values.items()})

    def answerer(calibrator):
        return type(trial)(trial.database, [drifted], [calibrator], {}, [], 0.1).answerer()

    unseen = ValidationSample(cells, np.zeros(cells.shape[1]), np.ones(cells.shape[1]))
    shipped, wanted = answerer(trial.calibrators[0]), trial.answerer().unseen(cells)
    inside = (wanted > np.median(wanted)) & (wanted < np.sort(wanted)[-12])
    assert not np.allclose(shipped.unseen(cells)[inside], wanted[inside], rtol=0.02)
    mended = answerer(carried_over(trial.answerer(), shipped, unseen))
    assert_allclose(mended.unseen(cells)[inside], wanted[inside], rtol=0.02)


def test_a_fact_is_not_trusted_above_all_the_zeros_of_its_relation():
    model = fitted(triples(600))
    answerer, cells = model.answerer(), every_cell(model)
    z, relations = answerer.scores(cells), cells[answerer.table.relation]
    # Relation 0 is true in its upper half alone. The others are true in their lower halves.
    medians = np.array([np.median(z[relations == own]) for own in range(relations.max() + 1)])
    true = (z > medians[relations]) == (relations == 0)
    kept = among_zeros(ValidationSample(cells, 1.0 * true, np.ones(len(z))), answerer)
    assert_allclose(kept.cells, cells[:, ~true | (relations != 0)])


@pytest.mark.parametrize("share", [0.5, 0.015], ids=["its own", "corrected"])
def test_each_relation_gets_a_curve_that_holds(share):
    rng = np.random.default_rng(0)
    z = np.split(rng.normal(size=300_000) * 2, [30_000])
    relations = [1 * (rng.random(len(own)) < share) for own in z]
    chances = [
        np.where(r, sigmoid(own - 2), sigmoid(2 * own - 2) / 2)
        for own, r in zip(z, relations, strict=True)
    ]
    cases = 1.0 * (rng.random(30_000) < chances[0]), np.ones(30_000)
    curves = Curves(relation_curves(z[0], relations[0], 2, *cases, knots(z[0], *cases)))
    claimed = sigmoid(curves(z[1], relations[1]))
    for relation, least in [(0, 2), (0, 5), (1, 0)]:
        top = (relations[1] == relation) & (z[1] > least)
        assert claimed[top].sum() == pytest.approx(chances[1][top].sum(), rel=0.15)


@pytest.mark.parametrize("rare", [0, 1])
def test_a_table_with_few_false_or_true_rows_gets_its_base_rate(rare):
    values = np.full((20, 10), 1.0 - rare)
    values[0, :3], values[1:, 9] = rare, np.nan
    model = ldb.fit(values, kind="facts", unlisted="unknown", threads=1)
    assert model.predict().probability.mean() == pytest.approx(np.nanmean(values), abs=0.01)
    assert len(model.sample(seed=0)) == pytest.approx(200 * np.nanmean(values), abs=3)


def test_sgd_recovers_from_a_default_rate_that_diverges(monkeypatch):
    monkeypatch.setitem(sgd.METHODS, "adam", (20.0, 0.9, 0.999))
    counts = np.random.default_rng(0).poisson(np.outer(np.arange(1, 31), np.arange(1, 21)) / 9)
    options = {
        "model": "cp(2)+bias",
        "likelihood": "poisson-log",
        "kind": "counts",
        "calibrate": False,
    }
    found, best = (ldb.fit(counts, solver=s, **options).summary["loss"] for s in ("sgd", "lbfgs"))
    assert found == pytest.approx(best, rel=0.05)
