"""Diagnostics, the rank that can be defended, and degeneracy."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy

import latentdb as ldb
from latentdb.cli import main
from latentdb.components import measures
from latentdb.study.ranks import Finding
from latentdb.study.tensors import Fit
from study.planted import factors, frame, rebuilt, tensor

SHAPE = (24, 12, 10)


@pytest.fixture(scope="module")
def chosen():
    return ldb.fit(frame(tensor(factors(SHAPE, 3), 0.3)), model="cp")


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_figures_follow_their_definitions(gaps):
    x = tensor(factors((7, 9, 5), 3), 0.5)
    known = np.random.default_rng(2).random(x.shape) >= gaps
    model = ldb.fit(np.where(known, x, np.nan), model="cp", rank=3, penalty=1, calibrate=False)
    found, fitted = model.diagnostics(refit=False), rebuilt(model)
    a, b, c = (own.to_numpy() for own in model.factors.values())
    errors = known * (x - fitted) ** 2
    assert_allclose(found["explained_variance"], 1 - errors.sum() / (x[known] ** 2).sum())
    design = np.kron(np.kron(a * model.weights, b), c)
    core = np.linalg.lstsq(design, np.where(known, x, fitted).ravel())[0].reshape(3, 3, 3)
    core[range(3), range(3), range(3)] -= 1
    assert_allclose(found["core_consistency"], 100 - 100 * (core**2).sum() / 3)
    assert_allclose(found["degeneracy"], ((a.T @ a) * (b.T @ b) * (c.T @ c)).min())
    labels = found["labels"].query("key == 'axis1'")
    assert_allclose(labels.residual, errors.sum(axis=(0, 2)) / errors.sum())
    assert_allclose(labels.leverage, np.diag(b @ np.linalg.solve(b.T @ b, b.T)))
    assert found["stability"] is None


@pytest.mark.parametrize("likelihood", ["poisson", "poisson-log", "gaussian"])
def test_unlisted_zeros_count_in_the_deviance(likelihood):
    x = np.random.default_rng(0).poisson(3 * tensor(factors((9, 8, 7), 2, positive=True)))
    listed = frame(x).query("value > 0")
    options = {"kind": "counts", "unlisted": "zero", "likelihood": likelihood, "iterations": 20}
    model = ldb.fit(listed, model="cp", rank=2, calibrate=False, **options)
    x = x[np.ix_(*([int(n.lstrip("s")) for n in own.index] for own in model.factors.values()))]
    mean = np.exp(rebuilt(model)) if likelihood == "poisson-log" else rebuilt(model)

    def deviance(mean):
        return (x - mean) ** 2 if likelihood == "gaussian" else xlogy(x, x / mean) - x + mean

    found, null = model.diagnostics(refit=False), 0 if likelihood == "gaussian" else x.mean()
    own = deviance(mean + 1e-7)
    assert_allclose(found["explained_variance"], 1 - own.sum() / deviance(null).sum(), rtol=1e-4)
    residuals = found["labels"].query("key == 'time'").residual
    assert_allclose(residuals, own.sum(axis=(0, 2)) / own.sum(), atol=1e-4)
    assert (found["core_consistency"] is None) == (likelihood == "poisson-log")


def test_matching_ignores_order_and_signs():
    units = [own / np.linalg.norm(own, axis=0) for own in factors(SHAPE, 4)]
    order, scores = measures.match(units, [own[:, [2, 0, 3, 1]] * [1, -1, 1, -1] for own in units])
    assert list(order) == [1, 3, 0, 2]
    assert_allclose(scores, 1)


def test_the_planted_rank_is_chosen_and_the_next_ones_gain_stated(chosen):
    found = chosen.diagnostics()
    assert chosen.summary["rank"] == 3 and min(found["stability"], found["split_half"]) > 0.9
    fourth = found["ranks"].set_index("rank").loc[4]
    assert fourth.split_half < 0.5
    assert f"rank 4 would explain {fourth.explained_variance:.2%}" in str(chosen)
    assert_allclose(found["explained_variance"], found["ranks"].explained_variance[2], rtol=1e-4)
    assert "cp(3)" in chosen.summary["repeat_with"]


def test_counts_get_their_planted_rank():
    x = np.random.default_rng(0).poisson(8 * tensor(factors(SHAPE, 2, positive=True)))
    assert ldb.fit(x, model="cp", likelihood="poisson").summary["rank"] == 2


@pytest.mark.parametrize(
    ("shared", "gain", "degeneracy", "objection"),
    [
        (True, 0.05, 0.1, None),
        (False, 0.05, 0.1, "inconsistent"),
        (True, 0.001, 0.1, "inconsistent"),
        (True, 0.05, -0.6, "inconsistent"),
    ],
)
def test_when_a_poor_core_is_waived(shared, gain, degeneracy, objection):
    matrices = factors(SHAPE, 2)
    matrices[2] += 10 * shared
    found = Finding(Fit(0, matrices), 0, 0.9, -100, degeneracy, 1, 1, gain)
    assert found.objection == objection
    assert replace(found, below_holds=False).objection == "inconsistent"


def test_a_few_blanks_leave_the_study_as_it_was():
    x = tensor(factors((40, 20, 18), 2), 0.3)
    x[np.random.default_rng(0).random(x.shape) < 0.01] = np.nan
    model, direct = (ldb.fit(x, model="cp", rank=rank, calibrate=False) for rank in (None, 2))
    found, own = model.diagnostics()["ranks"].loc[1], direct.diagnostics(refit=False)
    assert model.summary["rank"] == 2
    assert_allclose(found.explained_variance, own["explained_variance"], rtol=1e-6)


def test_noise_has_no_rank_to_defend():
    model = ldb.fit(np.random.default_rng(0).normal(size=SHAPE), model="cp")
    assert model.summary["rank"] == 1 and "no rank could be defended" in str(model)


def test_too_many_components_fail_their_diagnostics():
    x = tensor(factors(SHAPE, 2), 0.3)
    found = ldb.fit(x, model="cp", rank=4, calibrate=False).diagnostics(ranks=[2])
    assert found["split_half"] < 0.5 < found["ranks"].split_half[0]


def test_the_default_fit_offers_the_same_components_beside_its_predictor(tmp_path):
    data = frame(tensor(factors((12, 6, 5), 2), 0.2))
    ldb.fit(data.query("sample != 's00'"), penalty=0.01).save(tmp_path / "a.ldb")
    model = ldb.load(tmp_path / "a.ldb")
    named = ldb.fit(data.query("sample != 's00'"), model="cp", penalty=0.01)
    assert "bias" in str(model.members[0].recipe.model) and len(model.weights) == 2
    assert_allclose(model.factors["time"], named.factors["time"], atol=1e-3)
    assert_allclose(model.to_tensorly().factors[1], model.factors["time"])
    assert len(ldb.plot_components(model).axes) == 6 and model.diagnostics()["rank"] == 2
    more = ldb.extend(model, data.query("sample == 's00'"))
    assert len(more.factors["sample"]) == 12
    assert_allclose(more.factors["time"], model.factors["time"], atol=1e-6)


def test_degeneracy_is_mended_or_said():
    (a, b), (c, d), (e, f) = (own.T for own in factors((8, 7, 6), 2))
    # Rank 3, but the limit of tensors of rank 2.
    x = tensor([np.c_[b, a, a], np.c_[c, d, c], np.c_[e, e, f]])
    said = ldb.fit(x, model="cp", rank=2, penalty=0, calibrate=False)
    assert said.diagnostics(refit=False)["degeneracy"] < -0.85 and "is degenerate" in str(said)
    mended = ldb.fit(x, model="cp", rank=2, calibrate=False)
    found = mended.diagnostics(refit=False)
    assert found["degeneracy"] > -0.85 and found["explained_variance"] > 0.95
    assert "penalty was raised" in str(mended) and "is degenerate" not in str(mended)


def test_inspect_and_the_report_show_the_diagnostics(chosen, tmp_path, capsys):
    chosen.save(path := tmp_path / "a.ldb")
    for flags in ([], ["--json"]):
        with pytest.raises(SystemExit):
            main(["inspect", str(path), *flags])
    text, _, rest = capsys.readouterr().out.partition("{")
    found = json.loads("{" + rest)["diagnostics"]
    assert f"core consistency {found['core_consistency']:.4g}" in text
    assert len(found["labels"]) == sum(SHAPE)
    ldb.report(chosen, tmp_path / "a.html", surprises=False)
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "<dt>split half</dt>" in page and "Core consistency" in page
    line = ldb.plot_ranks(chosen).axes[0].lines[1]
    assert_allclose(line.get_ydata(), chosen.diagnostics()["ranks"].explained_variance)


@pytest.mark.parametrize("name", ["tucker(2)", "cp(2)+bias"])
def test_other_models_get_one_clear_error(name):
    model = ldb.fit(tensor(factors((5, 4, 3), 2)), model=name, calibrate=False, iterations=2)
    for call in (model.diagnostics, model.bootstrap, lambda: model.project([])):
        with pytest.raises(ldb.Error, match="needs plain CP of one table, but this model is"):
            call()
