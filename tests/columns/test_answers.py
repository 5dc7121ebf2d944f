"""Columns of every kind, by every route."""

import pickle

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.columns import Target, with_rows
from latentdb.columns.checking import out_of_fold
from latentdb.features.view import View
from latentdb.readers import read_records
from latentdb.validation.splits import hide


def filled(model, truth, column):
    found = model.predict(table=f"sale.{column}")
    return found, truth["sale"][column].to_numpy()[found["sale_id"].astype(int)]


def test_a_number_follows_its_parent_with_an_interval_as_wide_as_its_noise(model, truth):
    found, true = filled(model, truth, "amount")
    assert np.sqrt(np.mean((found["expected"] - true) ** 2)) < 5
    assert 0.8 <= np.mean((found["lower"] <= true) & (true <= found["upper"])) <= 1
    width = (found["upper"] - found["lower"]).to_numpy()
    assert width[true > 80].mean() > 2 * width[true < 80].mean()


def test_many_classes_truths_and_dates(model, truth):
    found, true = filled(model, truth, "till")
    assert (found["till"] == true).all() and found["probability"].min() > 0.8
    found, true = filled(model, truth, "gift")
    assert ((found["probability"] > 0.5) == true).all()
    answers = model.answerer("sale.shipped").for_rows(np.arange(3, 480, 8))
    days = truth["sale"]["shipped"][3::8].to_numpy("datetime64[D]").astype(float)
    assert np.median(np.abs(answers.expected - days)) < 0.1
    found, true = filled(model, truth, "shipped")
    gaps = pd.to_datetime(true) - pd.to_datetime(found["shipped"]).to_numpy()
    assert np.mean(gaps.days == 0) > 0.9
    assert np.mean((found["lower"] <= true) & (true <= found["upper"])) > 0.8
    same = model.sample(table="sale.shipped")["shipped"] == truth["sale"]["shipped"]
    assert same.drop(range(3, 480, 8)).all() and same[3::8].mean() > 0.7


def test_noise_is_answered_no_worse_than_by_its_mean(model):
    hidden = model.summary["hidden"]
    assert hidden["sale_luck"]["rmse"] <= hidden["sale_luck"]["baseline_rmse"]
    assert hidden["sale_amount"]["rmse"] < hidden["sale_amount"]["baseline_rmse"] / 5
    assert hidden["sale_till"]["accuracy"] > 0.95 > 0.1 > hidden["sale_till"]["baseline_accuracy"]


def test_target_leaves_the_other_columns_their_baseline(model, shop):
    assert len(model.summary["columns"]) == 5
    assert not model.predictors["customer_spent"].experts
    with pytest.raises(ldb.Error, match=r"not a modelled column.*sale\.amount"):
        ldb.fit(shop, target="sale.amont")
    with pytest.raises(ldb.Error, match="target chooses its own models"):
        ldb.fit(shop, target="sale.amount", model="cp")


def test_without_time_every_column_has_its_baseline(shop, truth):
    found, _ = filled(ldb.fit(shop, max_seconds=0), truth, "amount")
    assert np.allclose(found["expected"], truth["sale"]["amount"].drop(range(0, 480, 8)).mean())


def test_every_route_gives_one_number(model):
    for table, keys in (("sale.amount", ["sale_id"]), ("sale.till", ["sale_id", "till"])):
        best = model.suggest(table=table, top=5)
        answer = model.answerer(table).column
        assert np.allclose(best[answer], model.predict(best[keys], table=table)[answer])
        assert np.isclose(best[answer].iloc[0], model.predict(table=table)[answer].max())
    drawn = model.sample(table="sale.amount").merge(model.predict(table="sale.amount"))
    assert 0.75 < np.mean(drawn["amount"].between(drawn["lower"], drawn["upper"])) < 1
    answerer = model.answerer("sale.till")
    assert np.allclose(np.exp(answerer.class_logs(answerer.table.blanks)).sum(axis=1), 1)


def test_saved_and_pickled_models_answer_alike(model, tmp_path):
    model.save(tmp_path / "shop.ldb")
    for copy in (ldb.load(tmp_path / "shop.ldb"), pickle.loads(pickle.dumps(model))):
        for table in model.database.tables:
            assert copy.predict(table=table.name).equals(model.predict(table=table.name))


NEW = {
    "customer": pd.DataFrame({"customer_id": [60], "segment": ["high"], "spent": [800.0]}),
    "sale": pd.DataFrame(
        {"sale_id": [900, 901, 902], "customer_id": [0, 60, 77], "amount": np.nan, "gift": False}
    ),
}


def test_new_rows_with_an_old_a_new_and_an_unknown_parent(model):
    view, places = with_rows(model.view, read_records(NEW, model.database))
    answers = model.answerer("sale.amount").for_rows(places["sale"], view)
    assert np.allclose(answers.expected[:2], [20, 100], atol=12)
    lower, upper = answers.interval()
    assert lower[2] < 40 and upper[2] > 80


def test_extend_answers_for_the_new_rows(model):
    found = ldb.extend(model, NEW).predict(table="sale.amount").set_index("sale_id")
    assert np.allclose(found["expected"][["900", "901"]], [20, 100], atol=12)


def test_a_hidden_value_reaches_no_feature(model):
    split = hide(model.database, 0, 4, seed=0)
    view, at = View(split.training), model.database.tables.index(model.database.table("sale.till"))
    hidden = split.held_out[at].listed.cells[0]
    assert len(hidden) > 50
    assert not Target(view, "sale", "till").known[hidden].any()
    assert (view.groups("sale", "till")[hidden] == -1).all()


def test_a_rows_own_value_has_no_part_in_its_answer(model, truth):
    row = truth["sale"].iloc[[5]]
    answers = []
    for amount in (0.0, 120.0):
        given = read_records({"sale": row.assign(amount=amount)}, model.database)
        view, places = with_rows(model.view, given)
        assert places["sale"].tolist() == [5]
        answers.append(model.answerer("sale.amount").for_rows(places["sale"], view).expected)
    assert answers[0] == answers[1]


def test_a_column_that_is_blank_along_with_the_target_is_not_relied_on():
    rng = np.random.default_rng(0)
    hint = rng.normal(size=600)
    value = hint + 0.5 * rng.normal(size=600)
    frame = pd.DataFrame({"hint": hint, "copy": 2 * value, "value": value})
    frame.loc[:199, ["copy", "value"]] = np.nan
    wide = {"keys": ["row_number"], "attributes": list(frame)}
    model = ldb.fit(frame, **wide, target="value", threads=1, max_seconds=600)
    found = model.predict(table="value")
    assert np.sqrt(np.mean((found["expected"] - value[:200]) ** 2)) < 0.6
    assert np.mean((found["lower"] <= value[:200]) & (value[:200] <= found["upper"])) > 0.8
    assert 0.4 < model.summary["hidden"][model.database.table("value").name]["rmse"] < 0.65


def test_nobody_is_their_own_manager(write_database, tmp_path):
    staff = pd.DataFrame({"id": range(60), "team": [f"team {n % 3}" for n in range(60)]})
    staff["manager"] = [None if n < 3 or n % 10 == 0 else n % 3 for n in range(60)]
    schema = "CREATE TABLE staff (id INTEGER PRIMARY KEY, team TEXT, manager INT REFERENCES staff)"
    path = write_database(tmp_path / "staff.sqlite", {"staff": staff}, schema)
    found = ldb.fit(path, target="manager", threads=1, max_seconds=600).predict(
        table="staff.manager"
    )
    assert (found["id"] != found["manager"]).all()
    assert found["manager"].tolist()[3:] == ["1", "2", "0", "1", "2"]


def test_second_opinions_are_not_bent_by_wild_values():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 500)
    y = 3 * x + rng.normal(0, 0.3, 500)
    kinds = np.where(x > 5, "large", "small")
    frame = pd.DataFrame({"x": x, "y": np.where(np.arange(500) < 10, 10 * y, y), "kind": kinds})
    frame.loc[20, "kind"] = "smal"
    view = View(ldb.read(frame, keys=["row_number"], attributes=list(frame)))
    (table,) = view.records
    rows, answers, _ = out_of_fold(target := Target(view, table, "y"))
    assert rows.tolist() == list(range(500))
    assert np.sqrt(np.mean((answers.expected - y) ** 2)) < 0.45
    assert set(np.argsort(answers.sf(target.numbers))[:10]) == set(range(10))
    rows, answers, _ = out_of_fold(target := Target(view, table, "kind"))
    assert answers.chance(target.labels).argmin() == 20


def test_an_interval_widens_where_a_part_of_the_total_is_blank_too():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 5)), columns=[*"abcde"])
    frame = frame.assign(total=frame["a"] + frame["b"] + frame.pop("e") / 200, id=range(600))
    wide = {"keys": ["id"], "attributes": [*"abcd", "total"]}
    model = ldb.fit(frame[:300], **wide, target="total", threads=1, max_seconds=600)
    for blank, widest in (("a", 6), ("c", 0.5)):
        found = model.predict(frame[300:].assign(**{blank: np.nan}), table="total")
        assert frame["total"][300:].between(*found[["lower", "upper"]].to_numpy().T).mean() > 0.8
        assert (found["upper"] - found["lower"]).mean() < widest


def answered(frame, blank):
    """The answers for the blanked rows of `y`, and whether each interval holds."""
    given = {"t": frame.assign(y=frame["y"].mask(blank))}
    found = ldb.fit(given, target="y", threads=1, max_seconds=600).predict(table="t.y")
    found["true"] = frame["y"][blank].to_numpy()
    return found.assign(inside=found["true"].between(found["lower"], found["upper"]))


def test_an_interval_holds_where_columns_that_stand_in_for_each_other_are_blank_together():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 1)) + rng.normal(0, 0.05, (3000, 5)))
    frame.columns, rows = [*"abcdy"], np.arange(3000)
    frame.loc[rows % 40 == 0, [*"abcd"]] = np.nan
    found = answered(frame, rows % 3 == 0)
    assert found["inside"].groupby(rows[::3] % 40 == 0).mean().between(0.8, 1).all()


def test_a_series_keyed_by_date_is_bridged_with_intervals_that_hold_in_long_gaps():
    rng, rows = np.random.default_rng(0), np.arange(4000)
    walk = rng.normal(size=4000).cumsum()
    frame = pd.DataFrame({"day": pd.date_range("2010-01-01", periods=4000), "y": walk})
    found = answered(frame, (rows + 50) % 100 < 25)
    assert (found["expected"] - found["true"]).std() < 0.3 * walk.std()
    assert 0.83 < found["inside"].mean() < 0.97
