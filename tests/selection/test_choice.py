"""With no model named, any table gets a sensible one."""

import logging
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentdb
from latentdb.selection import candidates as auto
from latentdb.solvers import sweeps


def fit(data, **options):
    return latentdb.fit(data, **{"max_seconds": 600, "threads": 1} | options)


def planted(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return np.einsum("ir,jr,kr->ijk", *(rng.normal(size=(size, rank)) for size in shape))


def random_facts(sizes, count, seed=0):
    rng = np.random.default_rng(seed)
    labels = {name: rng.integers(size, size=count) for name, size in sizes.items()}
    frame = pd.DataFrame({name: [f"{name}{n}" for n in own] for name, own in labels.items()})
    return frame.drop_duplicates()


def test_a_planted_rank_is_recovered_and_the_choice_reported():
    truth, rng = planted((15, 14, 13), 3), np.random.default_rng(1)
    blank = rng.random(truth.shape) < 0.2
    model = fit(np.where(blank, np.nan, truth + 0.1 * rng.normal(size=truth.shape)), iterations=12)
    assert np.sqrt(np.mean((model.predict()["expected"] - truth[blank]) ** 2)) < 0.08
    assert model.summary["rank"] >= 3
    assert str(model.members[0].recipe.model) in model.summary["repeat_with"]


def noisy_and_sparse():
    truth, rng = planted((40, 30, 8), 3), np.random.default_rng(1)
    blank = rng.random(truth.shape) < 0.85
    return np.where(blank, np.nan, truth + 0.7 * rng.normal(size=truth.shape)), truth[blank]


def test_variational_finds_the_rank_and_beats_every_penalty():
    values, truth = noisy_and_sparse()

    def error(model):
        return np.sqrt(np.mean((model.predict()["expected"] - truth) ** 2))

    model = fit(values, solver="variational")
    assert model.summary["rank"] == 3
    assert model.factors["axis0"].shape == (40, 3)
    grid = [fit(values, model="cp(12)", penalty=p, calibrate=False) for p in (0.3, 1, 3, 9)]
    assert error(model) < min(map(error, grid))


@pytest.mark.parametrize("unlisted", ["zero", "unknown"])
def test_variational_never_raises_its_bound_without_momentum(unlisted, monkeypatch):
    monkeypatch.setattr(sweeps, "MOMENTUM_STEP", 0.0)
    options = {"model": "cp(6)+bias", "solver": "variational", "iterations": 25}
    cells = np.argwhere(np.isfinite(values := noisy_and_sparse()[0]))
    frame = pd.DataFrame(cells, columns=list("abc")).assign(value=values[tuple(cells.T)])
    losses = np.array(fit(frame, unlisted=unlisted, calibrate=False, **options).history)[:, 2]
    assert (np.diff(losses) < 1e-5 * losses[1:]).all()
    assert losses[-1] < 0.9 * losses[1]


@pytest.mark.parametrize("model", ["tucker(2)", "cp(2, tied=true)"])
def test_variational_refuses_other_models(model):
    with pytest.raises(latentdb.Error, match="variational fits cp"):
        fit(planted((5, 5, 5), 2), model=model, solver="variational")


def test_units_change_nothing():
    values = planted((15, 14, 11), 2) + np.random.default_rng(1).normal(size=(15, 14, 11)) / 3
    values[0, :, 0] = np.nan
    plain, moved = (
        fit(x, iterations=3).predict()["expected"] for x in (values, 3e12 * values + 1e14)
    )
    assert_allclose((moved - 1e14) / 3e12, plain, atol=0.02)


def test_counts_beat_their_frequencies():
    counts = np.random.default_rng(0).poisson(planted((12, 10, 8), 2) ** 2)
    found = latentdb.evaluate(counts, kind="counts", folds=2, iterations=15, threads=1)
    # A whole fit reaches 0.59. Fifteen iterations keep this quick, and reach 0.63.
    assert found["deviance"] < 0.68 * found["baseline_deviance"]


def test_a_random_table_gets_its_base_rate():
    true = np.random.default_rng(0).random((30, 30, 10)) < 0.05
    unknown = np.random.default_rng(1).random(true.shape) < 0.2
    chances = fit(np.where(unknown, np.nan, true), kind="facts").predict()["probability"]
    assert chances.mean() == pytest.approx(0.05, abs=0.015)
    assert chances.quantile(0.99) < 0.15


def test_thin_data_gets_scores_and_a_reason(caplog):
    with caplog.at_level(logging.INFO, "latentdb"):
        model = latentdb.fit(random_facts({"user": 4, "item": 5}, 10))
    assert "score" in model.suggest().columns
    assert "too thin" in caplog.text
    assert "scores, not probabilities" in caplog.text


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        ({"user": 12, "item": 15}, 60),
        ({"user": 2, "item": 300}, 200),
        ({"a": 8, "b": 8, "c": 6, "d": 5, "e": 4}, 300),
        ({"subject": 20, "relation": 1, "object": 20}, 100),
    ],
)
def test_odd_shapes_get_probabilities(sizes, count):
    chances = fit(random_facts(sizes, count), keys=list(sizes), iterations=8).suggest()[
        "probability"
    ]
    assert len(chances) == 20
    assert chances.between(0, 0.3).all()


@pytest.mark.parametrize("column", ["count", "value"])
def test_one_key_gets_its_labels_means(column):
    labels = np.arange(120) % 6
    frame = pd.DataFrame({"shop": [f"s{n}" for n in labels], column: 10 * labels + 10})
    expected = fit(frame).predict(frame[["shop"]].head(6))["expected"]
    totals = 20 if column == "count" else 1
    assert_allclose(expected, totals * frame[column].head(6), rtol=0.1)


def test_the_path_for_large_graphs_finds_the_structure(clans, removed, monkeypatch):
    monkeypatch.setattr(auto, "SMALL", 0)
    model = fit(clans[~removed])
    assert any("patterns" in member for member in model.summary["members"])
    best = model.suggest(top=100)[list(clans)]
    assert len(best.merge(clans[removed])) > 85


def test_one_seed_gives_one_result():
    frame = random_facts({"user": 30, "item": 30}, 400)
    first, second = (fit(frame, iterations=5).suggest() for _ in range(2))
    pd.testing.assert_frame_equal(first, second)


def test_the_time_limit_holds(stacked):
    frame = random_facts({"subject": 3000, "relation": 20, "object": 3000}, 50_000)
    began = time.process_time()
    model = fit(frame, max_seconds=2)
    assert time.process_time() - began < 4
    assert "probability" in model.predict(frame.head())


def test_a_path_of_three_steps_fills_a_sparse_graph():
    chains = [[f"e{n}" for n in own] for own in np.arange(400).reshape(4, 100)]
    steps = [(a, f"step{n}", b) for n in range(3) for a, b in zip(*chains[n : n + 2], strict=True)]
    ends = [(a, "reaches", b) for a, b in zip(chains[0], chains[3], strict=True)]
    frame = pd.DataFrame(steps + ends[5:], columns=["subject", "relation", "object"])
    found = fit(frame, iterations=10).suggest({"relation": "reaches"}, top=5)
    assert set(found[list(frame)].itertuples(False, None)) == set(ends[:5])


def test_the_refit_of_thin_noisy_ratings_holds_rare_labels_back():
    rng = np.random.default_rng(0)
    users, items = rng.normal(0, 0.4, (2, 3000))
    cells = np.unique(rng.integers(3000, size=(2, 12_000)), axis=1)
    truth = users[cells[0]] + items[cells[1]]
    frame = pd.DataFrame({"user": cells[0], "item": cells[1]}).astype(str).radd(["u", "i"])
    rated = frame.assign(rating=truth + rng.normal(size=len(truth)))
    chosen, ideal = (
        np.std(fit(rated, **options).predict(frame)["expected"] - truth)
        for options in ({}, {"model": "bias", "penalty": 1 / 0.4**2})
    )
    assert chosen < 1.1 * ideal
