"""Bands, projection, and the settings for single keys."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import latentdb as ldb
from latentdb.components.measures import match
from latentdb.solvers import Budget
from latentdb.solvers.dense import DenseCP
from study.planted import factors, frame, rebuilt, tensor, units


def fit(data, rank=2, **options):
    return ldb.fit(data, model="cp", rank=rank, calibrate=False, **options)


def aligned(model, planted):
    """The planted factors, with the model's order, lengths and signs."""
    own, planted = [m.to_numpy() for m in model.factors.values()], list(map(units, planted))
    planted = [matrix[:, match(own, planted)[0]] for matrix in planted]
    return [p * np.sign((p * m).sum(axis=0)) for p, m in zip(planted, own, strict=True)]


@pytest.mark.parametrize("shape", [(40, 25, 8), (14, 12, 10)])
def test_bands_cover_planted_factors(shape):
    inside = []
    for seed in range(3):
        planted = factors(shape, 2, seed)
        model = fit(tensor(planted, 0.5, seed + 9))
        lower, upper = bands = model.bootstrap(60)
        for key, truth in zip(model.factors, aligned(model, planted), strict=True):
            inside += list(((lower[key] <= truth) & (truth <= upper[key])).to_numpy().ravel())
    assert 0.83 < np.mean(inside) < 0.96
    with_bands, without = (ldb.plot_components(model, bands=own) for own in (bands, None))
    assert len(with_bands.axes[0].collections) == len(without.axes[0].collections) + 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"likelihood": "poisson", "unlisted": "zero"},
        {"nonnegative": ["sample"]},
        {"center": "sample", "scale": "channel"},
        {"center": "time", "scale": "sample"},
    ],
)
def test_a_training_sample_projects_onto_its_own_scores(options):
    rates = 40 * tensor(factors((10, 8, 6), 2, positive=True))
    data = frame(np.random.default_rng(0).poisson(rates))
    data = data.query("value > 0") if "unlisted" in options else data.assign(value=data.value + 0.5)
    solver = "lbfgs" if options.keys() & {"likelihood", "nonnegative"} else "als"
    model = fit(data, solver=f"{solver}(tolerance=1e-9)", **options)
    before, own = model.factors, data.query("sample in ['s03', 's07']")
    for given in (own, own.assign(sample="new " + own["sample"])):
        scores = model.project(given)
        assert list(scores.index) == list(given["sample"].unique())
        assert_allclose(scores, before["sample"].loc[["s03", "s07"]], atol=2e-3)
    assert all(before[key].equals(model.factors[key]) for key in before)


def test_an_xarray_is_matched_by_its_dimensions_names():
    x = xarray.DataArray(tensor(factors((6, 6, 6), 2), 0.1), dims=["sample", "time", "channel"])
    model = fit(x)
    assert_allclose(model.project(x.T, "sample"), model.factors["sample"], atol=1e-3)


def test_the_rank_of_centred_values_is_chosen():
    x = tensor(factors((20, 8, 6), 2), 0.1) + 9 * np.random.default_rng(3).random((8, 6))
    assert fit(frame(x), None, center="sample", scale="channel").summary["rank"] == 2


def test_only_the_named_keys_are_nonnegative(tmp_path):
    planted = factors((12, 9, 8), 2)
    planted[2] = np.maximum(planted[2], 0)
    data = frame(tensor(planted, 0.3))
    fit(data.query("channel < 7"), nonnegative=["channel"], starts=3).save(tmp_path / "a.ldb")
    model = ldb.extend(ldb.load(tmp_path / "a.ldb"), data.query("channel == 7"))
    assert (
        fit(data).factors["channel"].min(axis=None) < 0 <= model.factors["channel"].min(axis=None)
    )
    for own, truth in zip(model.factors.values(), aligned(model, planted), strict=True):
        assert_allclose(own, truth, atol=0.1)


@pytest.mark.parametrize("unsigned", [[], ["time"]])
def test_a_smooth_key_is_nearer_the_truth_and_bridges_a_gap(unsigned):
    planted, time = factors((8, 60, 5), 2), np.arange(60)[:, None]
    planted[1] = np.exp(-(((time - [18, 40]) / 9) ** 2))
    x = tensor(planted, 0.7)
    x[:, 30] = np.nan
    rough, smooth = fit(frame(x)), fit(frame(x), smooth="time", nonnegative=unsigned, starts=3)
    errors = [np.abs(m.factors["time"] - aligned(m, planted)[1]) for m in (rough, smooth)]
    assert errors[1].mean(axis=None) < 0.6 * errors[0].mean(axis=None)
    assert errors[1].loc["30"].max() < 0.02
    assert not unsigned or smooth.factors["time"].min(axis=None) >= 0


def test_centring_and_scaling_are_undone_in_answers(tmp_path):
    rng = np.random.default_rng(0)
    x = (tensor(factors((14, 6, 4), 2), 0.05) + 50 * rng.random((6, 4))) * [1, 10, 100, 1000]
    means = x[:-1].mean(axis=0)
    spreads = np.sqrt(np.mean((x[:-1] - means) ** 2, axis=(0, 1)))
    by_hand, data = fit(frame((x[:-1] - means) / spreads)), frame(x)
    old, new = data.query("sample != 's13'"), data.query("sample == 's13'")
    fit(old, center="sample", scale="channel").save(tmp_path / "a.ldb")
    model = ldb.load(tmp_path / "a.ldb")
    assert_allclose(rebuilt(model), rebuilt(by_hand), atol=1e-3)
    expected = (means + spreads * rebuilt(by_hand)).ravel()
    assert_allclose(model.predict(old).expected, expected, rtol=1e-3, atol=0.01)
    more = ldb.extend(model, new[::2])
    assert_allclose(more.predict(old).expected, model.predict(old).expected, rtol=1e-6)
    best = more.suggest(top=1).iloc[0]
    assert_allclose(best.expected, new[1::2].value.max(), rtol=0.01)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(
            ({name: "dose"}, "no key 'dose'; choose from sample, time")
            for name in ("smooth", "center", "scale")
        ),
        ({"nonnegative": ["dose"]}, "no key 'dose'"),
        ({"smooth": "sample"}, "sample cannot be smooth"),
        ({"smooth": {"time": 2}}, "whole number of splines"),
        ({"center": ["sample", "time"]}, "one name"),
        ({"smooth": "time", "solver": "als"}, "Use --solver lbfgs"),
        ({"scale": "time", "model": "tucker"}, "for plain cp"),
        ({"scale": "time", "likelihood": "gamma"}, "need gaussian"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(ldb.Error, match=words):
        ldb.fit(frame(tensor(factors((5, 6, 3), 2, positive=True))), **{"rank": 2} | options)


@pytest.mark.parametrize("weighted", [False, True])
def test_dense_sweeps_end_where_the_gradient_is_zero(weighted):
    rng, shape = np.random.default_rng(0), (5, 9, 4, 3)
    x = np.einsum("ir,jr,kr,lr->ijkl", *factors(shape, 2)) + rng.normal(size=shape)
    w = rng.integers(3, size=shape) * 1.0 if weighted else None
    loss, found, _ = DenseCP(x, w).minimum(factors(shape, 2, 1), 0.3, 500, 0.0, Budget())
    errors = np.einsum("ir,jr,kr,lr->ijkl", *found) - x
    pull = errors * (w if weighted else 1)
    assert_allclose(loss, (pull * errors).sum() + 0.3 * sum((m**2).sum() for m in found))
    assert_allclose(np.einsum("ijkl,jr,kr,lr->ir", pull, *found[1:]), -0.3 * found[0], atol=1e-3)
