"""Cells that learn from their neighbours along an ordered key."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.selection.candidates import candidates
from latentdb.selection.defaults import standardizing
from latentdb.selection.ordered import neighbours_for
from latentdb.selection.request import Request

KEYS = ["who", "year"]


def walks():
    rng, (who, year) = np.random.default_rng(0), np.indices((30, 30)).reshape(2, -1)
    values = rng.normal(0, 1, (30, 1)) + rng.normal(0, 0.2, (30, 30)).cumsum(axis=1)
    return pd.DataFrame(
        {"who": [f"w{n}" for n in who], "year": 1990 + year, "value": values.ravel()}
    )


def spells():
    rng = np.random.default_rng(0)
    starts = zip(rng.integers(60, size=120), rng.integers(1980, 2015, 120), strict=True)
    rows = {(f"w{who}", year + n) for who, year in starts for n in range(5)}
    return pd.DataFrame(sorted(rows), columns=KEYS)


def along(rows, **options):
    table = ldb.read(rows, keys=KEYS, **options).table()
    return neighbours_for(table, standardizing(table) if options else None)


def test_the_default_lists_neighbours_only_where_they_tell_something():
    rows, facts = walks(), spells()
    assert [one.key for one in along(rows, value="value") + along(facts)] == ["year"] * 2
    shuffled = dict(zip(range(1980, 2020), np.random.default_rng(0).permutation(40), strict=True))
    assert not along(rows.assign(year=rows.year.map(shuffled)), value="value")
    assert not along(facts.assign(year=facts.year.map(shuffled)))
    found = candidates(ldb.read(facts, keys=KEYS), Request(), 10)
    assert "neighbours" in str(found[-1].recipe.model)


def test_a_blank_follows_its_neighbours_and_a_long_gap_the_factors(tmp_path):
    rows = walks()
    lone, gap = rows.index % 11 == 5, (rows.who == "w7") & (rows.year > 2005)
    given = rows.assign(value=rows.value.mask(lone | gap))
    options = {"keys": KEYS, "value": "value", "penalty": 0.1, "calibrate": False, "threads": 1}
    plain, model = (ldb.fit(given, model=m, **options) for m in ("bias", "bias+neighbours(year)"))
    model.save(tmp_path / "model.ldb")
    fits = plain, ldb.load(tmp_path / "model.ldb")
    before, after = ((one.predict(rows[KEYS]).expected - rows.value).abs() for one in fits)
    assert after[lone].mean() < 0.5 * before[lone].mean()
    assert after[gap].mean() < 1.3 * before[gap].mean()


@pytest.mark.parametrize("form", ["%Y", "%d/%m/%Y"])
def test_an_earlier_label_that_comes_by_extend_is_a_neighbour_of_the_first(form):
    days = pd.date_range("1990-01-31", periods=30, freq="400D").strftime(form)
    rows = walks().assign(year=np.tile(days, 30))
    earliest, some = rows.year == days[0], rows.index % 60 < 30
    second, last = ((rows.year == day) & some for day in days[[1, -1]])
    options = {"keys": KEYS, "value": "value", "penalty": 0.1, "calibrate": False, "threads": 1}
    model = ldb.fit(rows[~(earliest | second | last)], model="bias+neighbours(year)", **options)
    fits = model, ldb.extend(model, rows[earliest])
    before, after = ((one.predict(rows[KEYS]).expected - rows.value).abs() for one in fits)
    assert after[second].mean() < 0.9 * before[second].mean()
    np.testing.assert_allclose(after[last], before[last], atol=1e-5)


def test_a_fact_between_two_listed_ones_comes_first():
    rows = spells()
    hidden = np.random.default_rng(1).random(len(rows)) < 0.05
    options = {"keys": KEYS, "model": "bias+neighbours(year)", "penalty": 1, "threads": 1}
    model = ldb.fit(rows[~hidden], **options)
    found = model.suggest(top=10, explain=True)
    true = set(map(tuple, rows[hidden].astype(str).to_numpy()))
    assert sum(tuple(cell) in true for cell in found[KEYS].to_numpy()) >= 7
    who, year = found.who[0], int(found.year[0])
    assert found.because[0].startswith(f"data({who}, {year - 1}) and data({who}, {year + 1})")
    every = model.predict(
        pd.MultiIndex.from_product([rows[k].unique() for k in KEYS], names=KEYS).to_frame(
            index=False
        )
    )
    best = every.probability[every.known != 1].nlargest(10)
    assert np.allclose(found.probability, best)


def test_a_plus_in_its_key_or_its_numbers_is_saved_and_loaded(tmp_path):
    key = "age+1 (years)"
    rows = walks().rename(columns={"year": key})[:90]
    name = f"bias+neighbours({key!r}, most=1e17)"
    model = ldb.fit(rows, keys=["who", key], model=name, penalty=1, calibrate=False, threads=1)
    model.save(tmp_path / "model.ldb")
    cells = rows[["who", key]]
    assert ldb.load(tmp_path / "model.ldb").predict(cells).equals(model.predict(cells))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("neighbours(year)", "last in a sum"),
        ("bias+neighbours", "ordered key"),
        ("bias+neighbours(year, center=100, most=1)", "no value lies within"),
    ],
)
def test_a_misplaced_one_is_refused(model, message):
    with pytest.raises(ldb.Error, match=message):
        ldb.fit(walks(), keys=KEYS, value="value", model=model)
