"""Wrong values are found and mended without labels, and right ones are left alone."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.cleaning.cells import QUARTILES
from latentdb.cleaning.channel import Column, judge
from latentdb.cleaning.dependencies import peculiar
from latentdb.cleaning.spelling import spellings
from latentdb.columns import Numbers
from latentdb.columns.spread import knots_of

TOWNS = np.array(["ashford", "bexley", "corby", "dover", "epsom", "frome"])
PLANTED = {
    (12, "town"): "ashfrod",
    (43, "town"): "Bexley",
    (74, "town"): "frome",
    (20, "county"): "north",
    (30, "rent"): "ten times",
    (33, "rent"): "in pounds",  # a large flat, so that no other size explains its rent
    (32, "rent"): 99999.0,
}


def clean():
    rng, area = np.random.default_rng(0), np.arange(360) % 12
    size = rng.integers(30, 120, len(area))
    return pd.DataFrame(
        {
            "id": np.arange(len(area)),
            "area": [f"A{n}" for n in area],
            "town": TOWNS[area % 6],
            "county": np.array(["north", "middle", "south"])[area % 6 // 2],
            "size": size,
            "rent": np.round(10.0 * size + rng.normal(0, 8, len(area)), 1),
        }
    )


def dirty():
    frame = clean()
    for place, value in PLANTED.items():
        factor = {"ten times": 10, "in pounds": 2.20462}.get(value)
        frame.loc[place] = round(frame.loc[place] * factor, 1) if factor else value
    return frame


@pytest.fixture(scope="module")
def model():
    return ldb.fit({"flats": dirty()}, threads=1)


def test_errors_come_first_with_their_likely_values(model):
    found = model.surprises(10_000)
    assert list(found) == [
        *("table", "id", "column", "observed", "likely", "error_probability", "tail_probability")
    ]
    assert len(found) == 5 * 360 and found["error_probability"].is_monotonic_decreasing
    sure = found[found["error_probability"] >= 0.5]
    likely = {(int(row.id), row.column): row.likely for row in sure.itertuples()}
    assert likely.keys() == PLANTED.keys()
    for (row, column), value in likely.items():
        assert value == (
            pytest.approx(clean()["rent"][row], 0.05) if column == "rent" else clean()[column][row]
        )
    assert likely[30, "rent"] == clean()["rent"][30]
    assert found["error_probability"].sum() == pytest.approx(len(PLANTED), rel=0.25)


def test_one_column_keeps_the_shape_of_cells(model):
    found = model.surprises(3, table="flats.town")
    old = ["id", "town", "observed", "probability", "tail_probability", "support"]
    assert list(found) == [*old, "likely", "error_probability"]
    assert dict(zip(found["town"], found["likely"], strict=True)) == {
        "ashfrod": "ashford",
        "Bexley": "bexley",
        "frome": "corby",
    }


def test_repair_mends_new_rows_too_and_touches_nothing_else(model):
    new = clean()[:12].assign(id=range(1000, 1012))
    new.loc[3, ["town", "county"]] = "dovre", None
    given = pd.concat([dirty(), new], ignore_index=True)
    mended = model.fill(given, repair=0.5, details=True)
    changed = (mended[list(given)] != given).stack()
    assert set(changed[changed].index) == {*PLANTED, (363, "town"), (363, "county")}
    assert mended.loc[363, ["town", "county", "town_observed"]].tolist() == [
        "dover",
        "middle",
        "dovre",
    ]
    assert mended["town_error_probability"].count() == 4
    with pytest.raises(ldb.Error, match="repair is a probability"):
        model.fill(given, repair=90)


def test_a_group_that_looks_wrong_throughout_is_excused():
    groups, wrong = np.arange(1000) // 10, np.zeros(1000)
    wrong[[*range(10), 55, 120]] = 1
    excused = peculiar(wrong, groups)
    assert excused[:10].min() > 0.99 and excused[10:].max() < 0.01


def test_a_whole_number_in_another_unit_is_found_although_it_was_rounded():
    true = np.arange(3000) % 20 + 1.0
    given = np.where(np.arange(3000) < 20, np.round(true * 1.609344), true)
    numbers, codes = np.unique(given, return_inverse=True)
    fit = Numbers(true, np.full(3000, 0.01), QUARTILES, 1, 32)
    found = judge(Column(codes, numbers=numbers), fit)
    assert np.array_equal(found.probability > 0.9, given != true)
    assert np.array_equal(found.likely[:20].round(), true[:20])


def test_a_second_bathroom_is_no_error_but_a_tenth_is():
    rng = np.random.default_rng(0)
    expected = 1 + rng.beta(0.7, 2, 600)
    baths = 1.0 + rng.binomial(2, (expected - 1) / 2)
    baths[0] = 10
    numbers, codes = np.unique(baths, return_inverse=True)
    scale = 0.1 + (expected - 1) / 2
    fit = Numbers(expected, scale, knots_of((baths - expected) / scale), 1, 10, True)
    wrong = judge(Column(codes, (), numbers), fit).probability
    assert wrong[0] > 0.5 and wrong[1:].sum() < 3


def test_codes_that_resemble_each_other_are_no_misspellings():
    rng = np.random.default_rng(0)
    codes = [f"N{n}UA" for n in rng.choice(np.arange(100, 999), 300, replace=False)]
    counts = np.r_[rng.geometric(0.3, 300), 200, 1]
    every = np.ones(302, bool)
    real = spellings([*codes, "unregistered", "unregistred"], counts, every, every, {}).real
    assert real[:-1].min() > 0.5 and real[-1] < 0.01


def test_a_label_with_a_further_word_is_no_misspelling():
    texts, every = (
        ["Lennon/McCartney", "Lennon/McCartney/Starr", "Lenon/McCartney"],
        np.ones(3, bool),
    )
    found = spellings(texts, np.array([300, 1, 1]), every, every, {})
    assert found.real[1] > 0.99 and not found.chances[1].any() and found.real[2] < 0.5


def test_numbered_classes_are_no_misspellings_of_commoner_numbers():
    rng = np.random.default_rng(1)
    counts = np.sort(rng.lognormal(2, 2.5, 140).astype(int) + 1)[::-1]
    counts[5:] = rng.permutation(counts[5:])
    counts[10:14] *= 10
    every = np.ones(140, bool)
    found = spellings([str(n) for n in range(1, 141)], counts, every, every, {})
    assert (1 - found.real) @ counts < 0.01 * counts.sum()


def test_a_table_of_measurements_gains_the_two_columns_and_is_repaired():
    rng = np.random.default_rng(0)
    values = np.round(
        np.outer(rng.uniform(2, 4, 20), rng.uniform(2, 4, 15)) + rng.normal(0, 0.05, (20, 15)), 2
    )
    cells = [(f"r{i}", f"c{j}", value) for (i, j), value in np.ndenumerate(values)]
    frame = pd.DataFrame(cells, columns=["row", "col", "value"])
    frame.loc[7, "value"] = round(frame["value"][7] / 10, 3)
    model = ldb.fit(frame, model="cp", rank=1, penalty=1e-3, threads=1)
    first = model.surprises(1).iloc[0]
    assert list(first.index[-4:]) == ["tail_probability", "support", "likely", "error_probability"]
    assert first["col"] == "c7" and first["error_probability"] > 0.9
    np.testing.assert_allclose(model.fill(frame, repair=0.9)["value"], values.ravel(), atol=0.01)


def test_a_wild_value_in_a_labels_only_row_is_the_first_surprise():
    noise = np.random.default_rng(0).normal(0, 0.1, (40, 15))
    rows = [(f"u{u}", f"i{i}", 3 + u % 2 + noise[u, i]) for u, i in np.ndindex(noise.shape)]
    frame = pd.DataFrame([*rows, ("lone", "i3", 9), ("plain", "i3", 4)])
    model = ldb.fit(frame.set_axis(["user", "item", "value"], axis=1), model="bias", threads=1)
    users = model.surprises(20)["user"].tolist()
    assert users[0] == "lone" and "plain" not in users
