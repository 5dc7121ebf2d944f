"""Dates that are asked about are read as the fit read its own."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb

DAYS = pd.date_range("2024-05-10", "2024-06-30").strftime("%d/%m/%Y")
ASKED = pd.DataFrame({"shop": "a", "day": ["01/07/2024", "2024-07-01"]})


def sales():
    rows = pd.MultiIndex.from_product([DAYS, list("abc")], names=["day", "shop"]).to_frame(False)
    return rows.assign(units=np.random.default_rng(0).normal(rows.index / 10))


def test_facts_are_forecast_with_the_day_first(tmp_path):
    facts = sales().query("units % 1 < 0.7")[["shop", "day"]]
    ldb.fit(facts, keys="shop,day", time="day", threads=1, max_seconds=0.5).save(tmp_path / "m.ldb")
    model = ldb.load(tmp_path / "m.ldb")
    first, second = (model.predict(ASKED[at : at + 1]).probability.item() for at in range(2))
    assert first == second
    assert set(model.suggest(where={"day": "01/07/2024"}).day) == {"2024-07-01"}
    model = ldb.extend(model, ASKED[1:])
    assert set(model.suggest().day) == {"2024-07-02"}
    found = model.query("SELECT day FROM data WHERE day BETWEEN '30/6/2024' AND '2/7/2024'")
    assert sorted(found.day.dt.day) == [1, 2, 30]


@pytest.mark.parametrize("from_file", [False, True])
def test_a_column_is_forecast_with_the_day_first(tmp_path, from_file):
    sales().to_csv(path := tmp_path / "sales.csv", index=False)
    data = path if from_file else sales()
    model = ldb.fit(data, time="day", target="units", threads=1, max_seconds=0.5)
    first, second = (model.predict(ASKED[at : at + 1]).expected.item() for at in range(2))
    assert first == second
