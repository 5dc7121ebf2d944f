"""Intervals and draws of numbers as they really come: noisy, bounded, skewed or mistyped."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import latentdb as ldb
from latentdb.likelihoods.predictive import LOG_ODDS, Dispersed, Predictive
from latentdb.metrics import poisson_deviance

CP2 = {"model": "cp(2)+bias", "penalty": 0.3}


def signal(rows, columns):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 2)) @ rng.normal(size=(2, columns)), rng


def fit(values, blank, **options):
    """The model, and its answers for the blanks beside their true values."""
    model = ldb.fit(np.where(blank, np.nan, values), threads=1, max_seconds=600, **options)
    answers = model.predict(np.argwhere(blank).tolist()).assign(true=values[blank])
    return model, answers.assign(inside=answers.true.between(answers.lower, answers.upper))


def by_size(answers, parts=3):
    return answers.inside.groupby(pd.qcut(answers.expected, parts), observed=True).mean()


@pytest.fixture(scope="module")
def growing():
    rng = np.random.default_rng(0)
    truth = np.outer(np.geomspace(1, 30, 150), np.geomspace(1, 10, 100))
    values = truth * (1 + 0.1 * rng.normal(size=truth.shape))
    return fit(values, rng.random(truth.shape) < 0.3, model="cp(1)")


def test_the_width_follows_noise_that_grows_with_the_signal(growing):
    model, answers = growing
    assert by_size(answers, 5).between(0.85, 0.95).all()
    stated = model.summary["hidden"]["data"]["interval_coverage"]
    assert stated == pytest.approx(answers.inside.mean(), abs=0.04)


def test_draws_and_surprises_share_the_intervals(growing):
    model, answers = growing
    keys = list(model.database.table().keys)
    drawn = answers.astype(dict.fromkeys(keys, str)).merge(model.sample(seed=1), on=keys)
    drawn["inside"] = drawn.value.between(drawn.lower, drawn.upper)
    assert by_size(drawn).between(0.87, 0.93).all()
    found = model.surprises(top=3000)
    central = (found.lower > 0) & (abs(found.tail_probability - 0.1) > 1e-3)
    outside = ~found.observed.between(found.lower, found.upper)
    assert_array_equal(outside[central], found.tail_probability[central] < 0.1)
    assert 800 < outside.sum() < 1300


def test_a_file_keeps_the_intervals_and_checks_them(growing, tmp_path):
    model = growing[0]
    model.save(path := tmp_path / "m.ldb")
    assert_frame_equal(ldb.load(path).predict(), model.predict())
    with zipfile.ZipFile(path) as good, zipfile.ZipFile(bad := tmp_path / "bad.ldb", "w") as out:
        manifest = json.loads(good.read("latentdb.json"))
        manifest["links"][0]["errors"]["untested"] = [2]
        out.writestr("latentdb.json", json.dumps(manifest))
        for name in good.namelist()[1:]:
            out.writestr(name, good.read(name))
    with pytest.raises(ldb.Error, match="intervals of data are not sound"):
        ldb.load(bad)


def test_the_width_follows_noisy_and_little_known_labels():
    truth, rng = signal(300, 60)
    rows = np.arange(300)[:, None]
    values = truth + np.where(rows < 100, 0.6, 0.2) * rng.normal(size=truth.shape)
    blank = rng.random(truth.shape) < np.where(rows < 200, 0.2, 0.9)
    answers = fit(values, blank, **CP2)[1]
    groups = answers.assign(width=answers.upper - answers.lower).groupby(blank.nonzero()[0] // 100)
    assert groups.inside.mean().between(0.83, 0.96).all()
    noisy, usual, scarce = groups.width.mean()
    assert noisy > 2 * usual
    assert scarce > 1.2 * usual


@pytest.mark.parametrize("shape", [1, 5, 1e6])
def test_counts_get_the_spread_that_they_have(shape):
    rng = np.random.default_rng(0)
    rates = np.outer(rng.uniform(1, 20, 120), rng.uniform(1, 20, 80))
    counts = rng.poisson(rates * rng.gamma(shape, 1 / shape, rates.shape))
    model, answers = fit(counts, rng.random(rates.shape) < 0.3, kind="counts", model="cp(1)")
    assert by_size(answers).between(0.85, 0.95).all()
    assert (model.surprises(top=1000).tail_probability < 0.01).sum() < 0.02 * 0.7 * counts.size
    assert model.sample(seed=0).value.sum() == pytest.approx(counts.sum(), rel=0.06)
    found = ldb.evaluate(counts, kind="counts", model="cp(1)", folds=2, threads=1)
    assert 0.86 < found["interval_coverage"] < 0.94


@pytest.mark.parametrize("dispersion", [1e-7, 0.2, 30])
def test_the_family_of_counts_is_the_negative_binomial(dispersion):
    means = np.geomspace(1e-3, 1e5, 200)
    family, rows = Dispersed(means, np.full(200, dispersion)), np.zeros(200, int)
    ours = Predictive(family, LOG_ODDS[None], rows, (0, np.inf), True)
    theirs = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * means))
    for level in (0.05, 0.5, 0.999):
        counts = theirs.ppf(level)
        assert_allclose(ours.ppf(level), counts, rtol=0.01, atol=1)
        assert_array_equal(ours.ppf(level)[means < 5], counts[means < 5])
        assert_allclose(ours.sf(counts), theirs.sf(counts), rtol=1e-4)


def test_ratings_stay_on_their_scale_until_it_grows():
    truth, rng = signal(80, 60)
    stars = np.clip(np.round(3.8 + truth + 0.3 * rng.normal(size=truth.shape)), 1, 5)
    model, answers = fit(stars, rng.random(stars.shape) < 0.5, kind="measurements", **CP2)
    assert answers[["expected", "lower", "upper"]].stack().between(1, 5).all()
    assert 0.86 < answers.inside.mean() < 0.95
    assert set(model.sample(seed=0).value) == {1, 2, 3, 4, 5}
    new = pd.DataFrame(dict(zip(model.database.table().keys, (80, range(60)), strict=True)))
    assert ldb.extend(model, new.assign(value=9)).predict(new).expected.mean() > 6


def test_an_exact_model_may_answer_past_the_observed_range():
    truth = signal(40, 30)[0]
    answers = fit(truth, truth == truth.max(), model="cp(2)", penalty=0)[1]
    assert answers.expected[0] == pytest.approx(truth.max(), rel=1e-2)


def test_spending_is_never_negative():
    rng = np.random.default_rng(0)
    spends = rng.random((100, 60)) < np.outer(rng.random(100), rng.random(60))
    spent = spends * rng.lognormal(3, 1.2, spends.shape)
    model, answers = fit(spent, rng.random(spent.shape) < 0.3, kind="measurements", **CP2)
    assert min(answers.expected.min(), answers.lower.min(), model.sample(seed=0).value.min()) == 0
    assert 0.86 < answers.inside.mean() < 0.94


@pytest.mark.parametrize("kind", ["measurements", "counts"])
def test_a_label_without_values_gets_an_interval_that_holds(kind):
    truth, rng = signal(200, 30)
    values = truth + 0.05 * rng.normal(size=truth.shape)
    values = rng.poisson(50 * np.exp(truth / 3)) if kind == "counts" else values
    blank = np.broadcast_to(np.arange(200)[:, None] >= 120, truth.shape)
    answers = fit(values, blank, kind=kind, model="cp(3)")[1]
    assert 0.84 < answers.inside.mean() < 0.96
    assert answers.note.str.startswith("no known value for").all()


@pytest.mark.parametrize("kind", ["measurements", "counts"])
def test_blank_days_follow_their_neighbours_and_later_ones_are_less_sure(kind, tmp_path):
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=400)
    level = np.exp(0.05 * rng.normal(size=(400, 3)).cumsum(axis=0))
    true = rng.poisson(level @ rng.gamma(0.5, 200, (3, 12))).ravel()
    rows = pd.MultiIndex.from_product([days, list("abcdefghijkl")], names=["day", "shop"])
    rows = rows.to_frame(index=False)
    late, lost = rows.day >= days[-20], rows.day.isin(days[3:-20:5])
    data = rows.assign(sales=np.where(late | lost, np.nan, true))
    model = ldb.fit(data, value="sales", kind=kind, model="cp(3)", penalty=0.01, threads=1)
    model.save(tmp_path / "m.ldb")
    answers = ldb.load(tmp_path / "m.ldb").predict(rows)
    assert set(answers.note[late | lost]) == {"no known value for day"}
    inside, width = (answers.lower <= true) & (true <= answers.upper), answers.upper - answers.lower
    assert 0.85 < inside[lost].mean() < 0.95
    assert inside[late].mean() > 0.8
    assert abs(answers.expected - true)[lost].mean() < 0.1 * true.mean()
    widths = (width / answers.expected).groupby(rows.day).mean()
    assert widths.iloc[-1] > 1.3 * widths.iloc[-20]
    unseen = model.predict([("2030-01-01", "a")]).iloc[0]
    assert np.isnan(unseen.expected)
    assert unseen.note.startswith("unseen day")


@pytest.mark.parametrize("kind", ["measurements", "counts"])
@pytest.mark.parametrize("together", [False, True])
def test_intervals_hold_inside_a_long_gap(kind, together):
    rng, days = np.random.default_rng(0), np.arange(400)
    true = 0.05 * rng.normal(size=(80, 400)).cumsum(axis=1)
    true = rng.poisson(100 * np.exp(true)) if kind == "counts" else true
    start = 150 if together else rng.integers(5, 375, (80, 1))
    gap = np.broadcast_to((start <= days) & (days < start + 20), true.shape)
    blank = gap | (rng.random(true.shape) < 0.05)
    model = "cp(3)+bias+neighbours(key='axis1')"
    answers = fit(true, blank, kind=kind, model=model, iterations=40)[1]
    groups = answers.assign(width=answers.upper - answers.lower).groupby(gap[blank])
    assert groups.inside.mean().between(0.83, 0.96).all()
    assert groups.width.mean()[True] > 1.1 * groups.width.mean()[False]
    assert groups.expected.mean()[True] == pytest.approx(true[gap].mean(), rel=0.15, abs=0.1)


def test_the_blanks_of_a_single_series_get_the_interval_of_the_column():
    true = np.random.default_rng(0).normal(size=1000)
    rows = pd.DataFrame({"step": range(1000), "v": np.where(np.arange(1000) % 4, true, np.nan)})
    answers = ldb.fit(rows, value="v", threads=1).predict(rows[::4])
    assert 0.85 < np.mean((answers.lower <= true[::4]) & (true[::4] <= answers.upper)) < 0.95


def test_a_label_without_values_is_like_the_others():
    rng = np.random.default_rng(0)
    rates = np.outer(rng.uniform(1, 2, 100), np.geomspace(10, 3000, 20))
    blank = np.broadcast_to(rng.random((100, 1)) < 0.4, rates.shape)
    answers = fit(rng.poisson(rates), blank, kind="counts", model="cp(1)")[1]
    assert by_size(answers).between(0.83, 0.96).all()
    assert answers.expected.sum() == pytest.approx(answers.true.sum(), rel=0.1)
    assert (answers.upper < 4 * answers.lower).mean() > 0.9


def test_the_coverage_of_sparse_counts_is_also_given_for_their_active_cells():
    rng = np.random.default_rng(0)
    rates = np.outer(rng.lognormal(-2, 2, 200), rng.lognormal(-2, 2, 150))
    rows = pd.DataFrame(rng.poisson(rates)).stack().rename_axis(["a", "b"]).rename("count")
    rows = rows[rows > 0].reset_index()
    options = {"value": "count", "model": "cp(1)", "threads": 1}
    for found in (
        ldb.evaluate(rows, folds=2, **options),
        ldb.fit(rows, **options).summary["hidden"]["data"],
    ):
        assert 0.85 < found["active_interval_coverage"] < found["interval_coverage"] - 0.02


def test_blank_blocks_get_wider_intervals_than_scattered_blanks():
    rng = np.random.default_rng(0)
    sensor, day, hour = (rng.normal(size=(size, 2)) for size in (40, 40, 12))
    values = np.einsum("ir,jr,kr->ijk", sensor, day, hour) + 0.2 * rng.normal(size=(40, 40, 12))
    values += rng.normal(size=(40, 40, 1))  # Each sensor has its own level each day.
    blocks = np.broadcast_to(rng.random((40, 40, 1)) < 0.15, values.shape)
    blank = blocks | (rng.random(values.shape) < 0.15)
    answers = fit(values, blank, model="cp(40)", penalty=1, iterations=15)[1]
    assert answers.inside.groupby(blocks[blank]).mean().between(0.84, 0.95).all()


@pytest.fixture(scope="module")
def unspoilt():
    truth, rng = signal(60, 50)
    values, blank = truth + 0.1 * rng.normal(size=truth.shape), rng.random(truth.shape) < 0.2
    return values, blank, *fit(values, blank)


@pytest.mark.parametrize("mistake", [9999, 9])
def test_gross_outliers_spoil_nothing_and_are_the_first_surprises(unspoilt, mistake, caplog):
    values, blank, clean, before = unspoilt
    wrong, spoilt = np.argwhere(~blank)[[5, 900, 1700]], values.copy()
    spoilt[tuple(wrong.T)] = mistake
    with caplog.at_level("INFO", "latentdb"):
        model, after = fit(spoilt, blank)
    errors = [np.std(answers.expected - answers.true) for answers in (before, after)]
    assert errors[1] < 1.1 * errors[0]
    assert ("outliers" in clean.summary, model.summary["outliers"]) == (False, 3)
    assert "outliers that the fit ignores: 3" in caplog.text
    assert model.predict(wrong.tolist()).known.tolist() == [mistake] * 3
    assert model.surprises(3).observed.tolist() == [mistake] * 3


def test_large_true_values_are_no_outliers():
    truth, rng = signal(60, 50)
    total = truth * np.r_[1000, np.ones(59)][:, None] + rng.normal(size=truth.shape)
    for values in (total, np.exp(0.8 * truth + 0.2 * rng.normal(size=truth.shape))):
        assert "outliers" not in ldb.fit(values, rank=2, iterations=2, threads=1).summary


def test_widely_varying_counts_are_fitted_as_negative_binomial():
    rng = np.random.default_rng(1)
    rates = 4 * np.einsum("ir,jr,kr->ijk", *(rng.gamma(1, 1, (n, 3)) for n in (25, 20, 15)))
    counts, blank = rng.poisson(rates * rng.gamma(1, 1, rates.shape)), rng.random(rates.shape) < 0.2
    model, answers = fit(counts, blank, kind="counts")
    assert model.summary["likelihood"] == "negative-binomial"
    assert poisson_deviance(rates[blank], answers.expected.to_numpy()) < 1


def test_a_long_tail_is_fitted_by_its_relative_errors():
    truth, rng = signal(60, 40)
    values = np.exp(0.8 * truth + 0.2 * rng.normal(size=truth.shape))
    answers = fit(values, rng.random(truth.shape) < 0.2)[1]
    assert np.median(np.abs(np.log(answers.expected / answers.true))) < 0.2
