"""Faults of similar libraries that cut across the packages, met through the public calls."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import latentdb as ldb
from latentdb import metrics
from latentdb.selection import search


def noise(count, seed=0):
    cells = np.random.default_rng(seed).permutation(40 * 4 * 40)[:count]
    names = zip(("e", "r", "e"), np.unravel_index(cells, (40, 4, 40)), strict=True)
    columns = [[f"{letter}{n}" for n in labels] for letter, labels in names]
    return pd.DataFrame(dict(zip(["subject", "relation", "object"], columns, strict=True)))


def test_early_stopping_keeps_the_best_pass_and_not_the_last(tmp_path, monkeypatch):
    figures, judges = [], []
    make = search.monitor_for

    def recording(holdout):
        judges.append(make(holdout))
        return lambda member: figures.append(judges[0](member)) or figures[-1]

    monkeypatch.setattr(search, "monitor_for", recording)
    rows = noise(900)
    rows["value"] = rows["subject"].str[1:].astype(float) / 10 + np.sin(np.arange(900) ** 2)
    options = {"model": "cp(16)", "penalty": 0, "solver": "sgd"}
    ldb.fit(rows[:700], valid=rows[700:], **options).save(tmp_path / "model.ldb")
    assert figures[-1] > 1.01 * min(figures)
    assert judges[0](ldb.load(tmp_path / "model.ldb").members[0]) == pytest.approx(min(figures))


@pytest.mark.parametrize(
    ("values", "columns"),
    [
        ({}, ["probability"]),
        ({"count": 2}, ["expected", "lower", "upper"]),
        ({"value": np.linspace(-1, 1, 900)}, ["expected", "lower", "upper"]),
    ],
)
def test_answers_say_what_they_are(values, columns):
    model = ldb.fit(noise(900).assign(**values), model="cp(2)", iterations=3)
    assert list(model.suggest(top=1))[3:] == [*columns, "support"]


def test_a_repeated_cell_and_an_unused_index_give_a_sane_fit():
    rows, columns = np.repeat([0, 1, 3], 3), np.tile([0, 1, 2], 3)
    cells = np.r_[rows, 0], np.r_[columns, 0]
    counts = scipy.sparse.coo_array((np.r_[1, np.full(8, 2), 1], cells))
    model = ldb.fit(counts, model="cp(1)", likelihood="poisson", penalty=0)
    found = model.predict([(0, 0), (2, 0)])
    assert_allclose(found["expected"], [2, 0], atol=1e-3)
    assert found["known"][0] == 2


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson", "bernoulli-logit"])
def test_memory_follows_the_entries_and_not_the_cells(likelihood):
    shape = (512, 3, 3, 512)
    cells = np.random.default_rng(0).integers(shape, size=(1000, 4)).T
    data = ldb.read(scipy.sparse.coo_array((np.ones(1000), tuple(cells)), shape))
    options = {"model": "cp(4)", "likelihood": likelihood, "iterations": 2, "calibrate": False}
    ldb.fit(data, **options)  # Imports and compiles.
    tracemalloc.start()
    try:
        ldb.fit(data, **options)
        assert tracemalloc.get_traced_memory()[1] < 4 * np.prod(shape) / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("arity", [2, 5])
def test_a_diagonal_past_the_range_of_integers_is_counted_and_fitted(arity):
    diagonal = pd.DataFrame({f"key{n}": np.arange(60_000) for n in range(arity)})
    options = {"keys": list(diagonal), "same": "none", "likelihood": "poisson", "penalty": 0}
    model = ldb.fit(diagonal, model="cp(1)", iterations=3, **options)
    assert model.database.table().size == 60_000**arity
    # One component spreads the 60,000 counts evenly over all cells.
    rate = 60_000.0 ** (1 - arity)
    assert model.summary["loss"] <= 60_000 * (1 - np.log(rate + 1e-7)) * 1.001
    assert np.isfinite(model.predict(diagonal[:3])["expected"]).all()


def test_a_model_answers_alone_once_its_data_is_gone(tmp_path):
    (facts := noise(900)).to_csv(tmp_path / "facts.csv", index=False)
    model = ldb.fit(tmp_path / "facts.csv", model="cp(2)", iterations=3)
    model.save(tmp_path / "model.ldb")
    (tmp_path / "facts.csv").unlink()
    moved = ldb.load((tmp_path / "model.ldb").rename(tmp_path / "moved.ldb"))
    found = moved.suggest(top=10_000)
    pd.testing.assert_frame_equal(found, model.suggest(top=10_000))
    assert found.merge(facts).empty
    assert len(moved.suggest(top=10_000, include_known=True).merge(facts)) == len(facts)


@pytest.mark.parametrize(
    ("data", "options", "limit"),
    [
        ({f"key{n}": ["a", "b"] * 20 for n in range(17)}, {"kind": "facts"}, "the limit is 16"),
        ({"subject": ["a" * 10_001], "object": ["b"]}, {}, "limit of 10,000 characters"),
        ({"subject": ["a"], "object": ["b"]}, {"model": "cp", "rank": 10_001}, "1 to 10,000"),
    ],
)
def test_input_past_a_limit_is_refused(data, options, limit):
    with pytest.raises(ldb.Error, match=limit):
        ldb.fit(pd.DataFrame(data), **options)


def test_a_curve_of_a_million_weighted_cells_ends_within_them():
    """Added in turn, equal weights drift from their total."""
    weights = np.full(1_000_000, 2 / 3)
    assert weights.cumsum()[-1] < weights.sum() * (1 - 1e-12)
    curve = metrics.curves(np.ones(len(weights)), np.linspace(0, 1, len(weights)), weights)
    assert curve["precision"][-1] == 1


def test_dates_in_another_spelling_are_compared_and_sorted_as_dates():
    days = pd.date_range("2023-12-20", periods=50)
    frame = pd.DataFrame({"shop": "north", "day": days.strftime("%d/%m/%Y"), "count": 1})
    model = ldb.fit(frame, keys="shop,day", model="cp(1)")
    wanted = ["01/01/2024", "02/01/2024", "01/02/2024"]
    sql = f"SELECT day FROM data WHERE day IN {tuple(wanted)} ORDER BY day"
    assert model.query(sql)["day"].dt.strftime("%d/%m/%Y").tolist() == wanted
    assert len(model.query("SELECT day FROM data WHERE day < '2024-01-01'")) == 12
    doubtful = ldb.fit(frame[12:24], keys="shop,day", model="cp(1)")
    with pytest.raises(ldb.Error, match="day or their month first"):
        doubtful.query("SELECT day FROM data WHERE day < '2024-01-05'")
