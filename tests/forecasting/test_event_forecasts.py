"""Forecasts of facts and counts with a time key."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.forecasting import ledger_of
from latentdb.forecasting.ledger import Asked

DAYS = pd.date_range("2024-01-01", periods=70).strftime("%Y-%m-%d")


@pytest.fixture(scope="module")
def calls():
    """Each person rings one friend, who changes on day 35, and is often rung back the next day."""
    rng, rows, rung = np.random.default_rng(0), set(), []
    for day, date in enumerate(DAYS):
        rows |= {(f"p{b}", "answers", f"p{a}", date) for a, b in rung if rng.random() < 0.8}
        rung = [(a, (a + 1 + 5 * (day >= 35)) % 20) for a in range(20) if rng.random() < 0.3]
        rows |= {(f"p{a}", "rings", f"p{b}", date) for a, b in rung}
    rows = pd.DataFrame(sorted(rows), columns=["subject", "relation", "object", "date"])
    past, future = rows[rows.date < DAYS[60]], rows[rows.date >= DAYS[60]]
    return past, future, ldb.fit(past, time="date", threads=1, max_seconds=200)


@pytest.fixture(scope="module")
def trips():
    """Dense counts with a cycle of 12 steps, which nothing announces."""
    rng, (origin, goal, step) = np.random.default_rng(0), np.indices((4, 3, 144)).reshape(3, -1)
    mean = (1 + origin) * (2 + goal) * (1.2 + np.sin(step * np.pi / 6 + origin))
    rows = {"origin": origin, "goal": goal, "step": step, "count": rng.poisson(mean)}
    rows = pd.DataFrame(rows).assign(mean=mean)
    past = rows[(rows.step < 132) & (rows["count"] > 0)].drop(columns="mean")
    return past, rows[rows.step >= 132], ldb.fit(past, time="step", threads=1, max_seconds=200)


def test_the_base_rate_draws_cells_as_it_says(calls):
    model = calls[2]
    events, ledger = model.predictors["data"], ledger_of(model.view, model.database.table())
    cells = np.indices(ledger.shape).reshape(3, -1)
    chances = events.described(ledger, Asked.at(cells, ledger.moments[50], ledger.moments[40]))[2]
    drawn = events.drawn(ledger, np.full(100_000, ledger.moments[40]), np.random.default_rng(0))
    counts = np.bincount(np.ravel_multi_index(drawn, ledger.shape), minlength=ledger.size)
    assert chances.sum() == pytest.approx(1, abs=1e-4)
    assert (np.abs(counts - 1e5 * chances) < 5 * np.sqrt(1e5 * chances) + 3).all()


def test_suggestions_follow_recent_habits_and_yesterday(calls):
    past, _, model = calls
    (found,) = model.suggest(
        {"subject": "p3", "relation": "rings", "date": DAYS[63]}, 1
    ).itertuples()
    assert (found.object, found.date) == ("p9", DAYS[63])
    assert 0.15 < found.probability < 0.45
    rung = past[(past.date == DAYS[59]) & (past.relation == "rings")]
    found = model.suggest({"relation": "answers"}, top=len(rung))
    assert set(found.object) == set(rung.subject)
    assert set(found.date) == {DAYS[60]}
    assert np.allclose(
        model.predict(found.drop(columns="probability")).probability, found.probability
    )
    assert len(model.suggest(per="subject", top=2)) == 40


def test_a_shortlist_finds_what_scoring_all_cells_does(calls, monkeypatch):
    exact = calls[2].suggest(top=10)
    monkeypatch.setattr("latentdb.forecasting.shortlists.ALL", 1)
    monkeypatch.setattr("latentdb.forecasting.shortlists.EACH_PART", 80)
    pd.testing.assert_frame_equal(calls[2].suggest(top=10), exact)


def test_a_rolling_test_sees_more_and_its_probabilities_hold(calls):
    _, future, model = calls
    frozen, rolling = (ldb.evaluate(model, test=future, rolling=own) for own in (False, True))
    assert rolling["mrr"] >= rolling["baseline_mrr"] > 0.8
    for found in (frozen, rolling):
        assert found["top_claimed"] == pytest.approx(found["top_found"], rel=0.25)
    with pytest.raises(ldb.Error, match="later than all"):
        ldb.evaluate(model, test=calls[0])


@pytest.mark.parametrize("day", [60, 63, 67])
def test_no_fact_at_or_after_a_forecast_changes_it(calls, day):
    _, future, model = calls
    asked, rng = future[future.date == DAYS[day]], np.random.default_rng(day)

    def forecast(first):
        changed, later = future.copy(), future.date >= DAYS[first]
        changed.loc[later, "object"] = rng.choice([*future.object, *["stranger"] * 9], later.sum())
        return ldb.extend(model, changed).predict(asked).probability.tolist()

    assert forecast(day) == ldb.extend(model, future).predict(asked).probability.tolist()
    assert day == 60 or forecast(day - 1) != forecast(day)


def test_no_count_at_or_after_a_forecast_changes_it(trips):
    _, future, model = trips
    rows = pd.concat([future.assign(step=future.step + 12 * n) for n in range(3)]).iloc[:, :4]
    asked = rows[rows.step == 160].iloc[:, :3]  # A checkpoint lies between the fit and this.

    def forecast(first):
        changed = rows.assign(count=rows["count"] + 1 + 9 * (rows.step >= first) * rows.origin)
        return ldb.extend(model, changed).predict(asked).expected.tolist()

    assert forecast(160) == forecast(999) != forecast(159)


def test_counts_follow_a_cycle_and_their_intervals_hold(trips):
    _, future, model = trips
    found = model.predict(future[["origin", "goal", "step"]])
    assert (found.expected - future["mean"]).abs().sum() < 0.13 * future["mean"].sum()
    assert 0.85 < future["count"].between(found.lower, found.upper).mean() < 0.99
    scored = ldb.evaluate(model, test=future[future["count"] > 0].drop(columns="mean"))
    deviance = ldb.metrics.poisson_deviance(future["count"].to_numpy(), found.expected.to_numpy())
    assert scored["deviance"] == pytest.approx(deviance)
    assert scored["deviance"] < scored["baseline_deviance"] / 2


def test_sql_reads_the_past_as_listed_and_later_times_as_forecast(calls, trips):
    past, _, model = calls
    assert model.query("SELECT COUNT(*) AS n FROM data").n.item() == len(past)
    found = model.query(f"SELECT object FROM rings WHERE subject = 'p3' AND date = '{DAYS[63]}'")
    asked = [("p3", "rings", one, DAYS[63]) for one in found.object]
    assert found.object[0] == "p9"
    assert np.allclose(found.probability, model.predict(asked).probability)
    sql = "SELECT step, SUM(count) AS n FROM all_cells(data) WHERE step IN (131, 140) GROUP BY step"
    past, future, model = trips
    then = model.predict(future[future.step == 140].iloc[:, :3]).expected.sum()
    found = model.query(sql).set_index("step").n
    assert found.to_dict() == pytest.approx({131: past["count"][past.step == 131].sum(), 140: then})
    with pytest.raises(ldb.Error, match="steps ahead"):
        model.query("SELECT * FROM data WHERE step = 99999")


def test_sql_looks_as_far_ahead_however_a_time_is_written(calls):
    past, _, model = calls

    def count(condition):
        return model.query(f"SELECT COUNT(*) AS n FROM data WHERE {condition}").n.item()

    tomorrow = count(f"date = '{DAYS[60]}'")
    assert tomorrow > 1
    assert count(f"'{DAYS[59]}' < date") == pytest.approx(tomorrow)
    assert count(f"date = DATE '{DAYS[58]}' + INTERVAL 2 DAY") == pytest.approx(tomorrow)
    assert count(f"strftime(date, '%Y-%m-%d') = '{DAYS[60]}'") == pytest.approx(tomorrow)
    assert count("dayofweek(date) = 1") == (pd.to_datetime(past.date).dt.day_of_week == 0).sum()
    assert count(f"date <> '{DAYS[65]}'") == len(past)


def test_what_was_least_expected_at_its_time_is_a_surprise(calls, trips):
    odd = pd.DataFrame([("p2", "rings", "p15", DAYS[60])], columns=calls[0].columns)
    found = ldb.extend(calls[2], odd).surprises(5)
    assert tuple(odd.iloc[0]) in map(tuple, found.iloc[:, :4].to_numpy())
    later = trips[1].drop(columns="mean").copy()
    later.iloc[70, 3] += 60
    (found,) = ldb.extend(trips[2], later[later["count"] > 0]).surprises(1).itertuples()
    assert found.observed == later.iloc[70, 3] > found.upper


def test_the_fit_states_a_figure_that_a_later_test_bears_out(calls, trips):
    _, future, model = trips
    found = ldb.evaluate(model, test=future[future["count"] > 0].drop(columns="mean"))
    assert model.summary["hidden"]["data"]["deviance"] == pytest.approx(found["deviance"], rel=0.3)
    for own in (model, calls[2]):
        track = own.summary["tracks"]["data"]
        assert np.mean(track["forecast"]) == pytest.approx(np.mean(track["happened"]), rel=0.2)
    assert "AUPRC" in str(calls[2])
    assert "unlisted;" not in str(calls[2])


def test_a_series_that_began_lately_is_forecast_at_its_level():
    rng, (item, day) = np.random.default_rng(0), np.indices((4, 60)).reshape(2, -1)
    rows = pd.DataFrame({"item": item, "day": day, "count": rng.poisson(20 * (day > 18 * item))})
    model = ldb.fit(rows[rows["count"] > 0], time="day", threads=1, max_seconds=200)
    assert model.suggest().expected.between(13, 27).tolist() == [True] * 4


def test_blank_later_counts_are_not_taken_for_zeros():
    rng, months = np.random.default_rng(0), pd.date_range("2020-01-01", periods=40, freq="MS")
    rows = pd.DataFrame({"month": months.strftime("%Y-%m-%d"), "count": 1.0 * rng.poisson(50, 40)})
    rows.loc[37:, "count"] = np.nan
    model = ldb.fit(rows, time="month", keys="month", value="count", threads=1, max_seconds=200)
    assert model.predict().expected.between(42, 58).tolist() == [True] * 3
    assert model.suggest().month.tolist() == ["2023-02-01"]
    with pytest.raises(ldb.Error, match="through predict"):
        model.fill(rows)


def test_odd_questions_get_a_note_or_an_error(calls):
    model = calls[2]
    found = model.predict(
        [("nobody", "rings", "p1", DAYS[61]), ("p0", "rings", "p1", "2020-01-01")]
    )
    assert found.probability.isna().all()
    assert found.note.tolist() == ["unseen subject", "nothing is known before its date"]
    for date, message in (("soon", "not a date"), (7, "as the data do"), ("2020-01-01", "later")):
        with pytest.raises(ldb.Error, match=message):
            model.suggest({"date": date})


def test_a_saved_model_answers_alike_and_a_damaged_one_is_refused(trips, tmp_path):
    model, path = trips[2], tmp_path / "model.ldb"
    model.save(path)
    copy = ldb.load(path)
    pd.testing.assert_frame_equal(copy.suggest(), model.suggest())
    copy.predictors["data"] = replace(copy.predictors["data"], sizes=(4, 300))
    copy.save(path)
    with pytest.raises(ldb.Error, match="damaged"):
        ldb.load(path)


def test_without_time_a_later_date_names_the_option(calls):
    past, future, _ = calls
    model = ldb.fit(past, model="bias", penalty=1, calibrate=False, threads=1)
    assert model.predict(future[:1]).note.tolist() == [
        "unseen date; to forecast, fit with --time date"
    ]
    with pytest.raises(ldb.Error, match="--time date"):
        model.suggest({"date": DAYS[65]})
