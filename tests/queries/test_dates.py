"""A blank date is drawn as a date, and not as the start of its month or year."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb


@pytest.fixture(scope="module", params=[None, "Asia/Tokyo"])
def orders(request):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2023-01-01", tz=request.param)
    placed = start + pd.to_timedelta(rng.integers(500, size=200), "D")
    shipped = pd.Series(placed + pd.to_timedelta(rng.integers(1, 4, 200), "D"))
    frame = pd.DataFrame({"id": range(200), "placed": placed, "shipped": shipped})
    blanked = frame.assign(shipped=shipped.mask(frame["id"] % 5 == 0))
    return frame, ldb.fit({"orders": blanked}, target="orders.shipped", threads=1)


def test_an_aggregate_of_blank_dates_is_near_the_truth(orders):
    frame, model = orders
    found = model.query("SELECT AVG(date_diff('day', placed, shipped)) AS days FROM orders")
    true = (frame["shipped"] - frame["placed"]).dt.days.mean()
    assert found["days"][0] == pytest.approx(true, abs=0.15)


def test_a_blank_date_is_one_row_with_an_interval(orders):
    frame, model = orders
    found = model.query("SELECT id, shipped FROM orders ORDER BY id")
    assert found["id"].tolist() == frame["id"].tolist()
    blank = frame["id"] % 5 == 0
    assert (found["shipped"] == frame["shipped"])[~blank].all()
    assert (found["shipped"] - frame["shipped"]).abs().max() < pd.Timedelta(days=3)
    assert (
        frame["shipped"].between(found["shipped_lower"], found["shipped_upper"])[blank].mean() > 0.8
    )
