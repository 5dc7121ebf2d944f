"""Forecasts of columns: how good they are, what they read, and what is refused."""

import logging
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.forecasting.cycles import cycles
from latentdb.forecasting.history import History

END = pd.Timestamp("2024-06-01")


def shops(seed=0):
    """Sales that grow, with a weekly rhythm. `visitors` is known only afterwards."""
    rng, days = np.random.default_rng(seed), pd.date_range("2024-01-01", "2024-06-28")
    rows = pd.MultiIndex.from_product([days, list("abcdefgh")], names=["date", "shop"])
    rows = rows.to_frame(index=False)
    size = np.tile(np.geomspace(20, 200, 8), len(days)) * (1 + rows.index / 700)
    rows["mean"] = size * np.where(rows.date.dt.day_of_week >= 5, 1.5, 1)
    rows["units"] = (rows["mean"] * rng.lognormal(0, 0.1, len(rows))).round(2)
    rows["visitors"] = (3 * rows.units + rng.normal(0, 1, len(rows))).round(2)
    return rows


@pytest.fixture(scope="module")
def sales():
    rows = shops()
    past, future = rows[rows.date < END].drop(columns="mean"), rows[rows.date >= END]
    blank = pd.concat([past, future[["date", "shop"]]], ignore_index=True)
    return blank, future, ldb.fit(blank, time="date", target="units", threads=1, max_seconds=200)


def league():
    """Players whose form drifts. It shows in their results, which have their game's time."""
    rng, days = np.random.default_rng(1), pd.date_range("2020-01-05", periods=60, freq="7D")
    form = rng.normal(0, 1, 20) + rng.normal(0, 0.15, (60, 20)).cumsum(axis=0)
    game, player = np.divmod(np.arange(1200), 20)
    points = (form.ravel() + rng.normal(0, 0.3, 1200)).round(3)
    club = (player + (rng.random((60, 20)) < 0.03).cumsum(axis=0).ravel()) % 15
    chance = 1 / (1 + np.exp(-2 * form.ravel()))
    awards = {"award_id": np.arange(1200), "date": days[game], "player_id": player}
    awards |= {"won": rng.random(1200) < chance, "club": [f"club {n}" for n in club]}
    results = {"result_id": np.arange(1200), "game_id": game, "player_id": player, "points": points}
    return {
        "players": pd.DataFrame(
            {"player_id": range(20), "height": rng.normal(180, 9, 20).round(1)}
        ),
        "games": pd.DataFrame({"game_id": range(60), "date": days}),
        "results": pd.DataFrame(results),
        "awards": pd.DataFrame(awards),
    }, chance


def before(tables, game):
    return tables | {name: tables[name][: 20 * game] for name in ("results", "awards")}


@pytest.fixture(scope="module")
def games():
    tables, chance = league()
    targets = ["awards.won", "awards.club"]
    options = {"time": ["games.date", "awards.date"], "threads": 1, "max_seconds": 200}
    return tables, chance, ldb.fit(before(tables, 50), target=targets, **options)


def test_history_is_a_plain_sum_over_earlier_rows():
    rng = np.random.default_rng(0)
    groups, times, values = rng.integers(-1, 4, 80), 1.0 * rng.integers(0, 20, 80), rng.random(80)
    values[::7] = np.nan
    history = History(groups, times)
    asked, cutoffs = np.divmod(np.arange(6 * 21), 21)
    means = history.faded(values, (3.0,))[0][history.latest(asked - 1, 1.0 * cutoffs), 0]
    for mean, group, cutoff in zip(means, asked - 1, cutoffs, strict=True):
        own = (groups == group) & (group >= 0) & (times < cutoff) & ~np.isnan(values)
        plain = np.average(values[own], weights=2 ** (times[own] / 3)) if own.any() else np.nan
        assert mean == pytest.approx(plain, nan_ok=True)


def test_cycles_are_found_in_plain_numbers_and_not_in_noise():
    times, noise = 5.0 * np.arange(300), np.random.default_rng(0).normal(0, 0.2, 300)
    assert (35, 7) in cycles(times, (np.arange(300) % 7 == 2) + noise, dated=False)
    assert cycles(times, noise, dated=False) == []


def test_blank_later_rows_follow_growth_and_rhythm_without_a_column_that_they_lack(sales):
    blank, future, model = sales
    filled = model.fill(blank, table="units", details=True).iloc[future.index]
    assert (filled.units / future["mean"] - 1).abs().mean() < 0.06
    assert 0.82 < future.units.between(filled.units_lower, filled.units_upper).mean() < 0.98
    assert "up to 28 days ahead" in str(model)
    assert "visitors" not in model.summary["forecasts"]["data_units"]
    claimed = model.summary["hidden"]["data_units"]["rmse"]
    assert 0.5 < np.sqrt(np.mean((filled.units - future.units) ** 2)) / claimed < 1.6
    assert np.allclose(model.predict(table="units").expected, filled.units, atol=0.01)


def test_the_report_draws_forecasts_beside_what_happened(sales, tmp_path):
    track = sales[2].summary["tracks"]["data_units"]
    assert np.corrcoef(track["forecast"], track["happened"])[0, 1] > 0.8
    assert track["time"][-1][:10] in ("2024-05-30", "2024-05-31")
    ldb.report(sales[2], tmp_path / "page.html")
    assert "Forecasts and what happened" in (tmp_path / "page.html").read_text()


def test_sql_adds_up_forecasts_whose_errors_move_together(sales):
    blank, future, model = sales
    sql = "SELECT shop, SUM(units) AS total FROM data WHERE date >= '2024-06-01' GROUP BY shop"
    found = model.query(sql).set_index("shop").sort_index()
    each = model.predict(table="units").assign(shop=future.shop.to_numpy())
    assert np.allclose(found.total, each.groupby("shop").expected.sum(), rtol=0.01)
    apart = ((each.upper - each.lower) ** 2).groupby(each.shop).sum() ** 0.5
    assert (found.total_upper - found.total_lower > apart).mean() > 0.8
    assert (
        future.groupby("shop").units.sum().between(found.total_lower, found.total_upper).sum() > 5
    )
    assert model.query("SELECT COUNT(units) AS n FROM data").n.item() == blank.units.count()


def test_a_value_far_from_its_forecast_is_a_surprise_and_the_next_are_not(sales):
    _, future, model = sales
    later = future.drop(columns="mean").assign(date=future.date + pd.Timedelta(days=28))[:96]
    later.iloc[20, 2] *= 10
    found = ldb.extend(model, later).surprises(3, table="units")
    assert found.observed[0] == later.units.iloc[20]
    assert found.likely[0] == pytest.approx(found.observed[0] / 10, rel=0.3)
    assert found.error_probability[0] > 0.9 > 0.1 > found.error_probability[1]


def test_a_newcomer_is_not_answered_with_confidence(sales, games):
    _, future, model = sales
    (found,) = model.predict(pd.DataFrame({"date": [END], "shop": ["new"]})).itertuples()
    assert future.units.between(found.lower, found.upper).mean() > 0.7
    asked = games[0]["awards"][1000:1001][["award_id", "date"]].assign(player_id=99)
    assert games[2].predict({"awards": asked}, table="club").probability.item() < 0.25


def test_a_column_that_is_given_is_learnt_from(sales):
    _, future, model = sales
    asked = future[["date", "shop", "visitors"]].copy()
    asked.iloc[::2, 2] = np.nan
    found = model.predict(asked)
    errors, widths = (found.expected - future.units).abs(), found.upper - found.lower
    assert errors[1::2].mean() < errors[::2].mean() / 2
    assert widths[1::2].mean() < widths[::2].mean() / 2


def test_a_database_is_forecast_and_a_rolling_test_sees_more(games):
    tables, chance, model = games
    later = {name: tables[name][1000:] for name in ("results", "awards")}
    asked = {"awards": later["awards"][["award_id", "date", "player_id"]]}
    found = model.predict(asked, table="awards.won").probability
    assert np.abs(found - chance[1000:]).mean() < 0.13
    frozen, rolling = (ldb.evaluate(model, test=later, rolling=own) for own in (False, True))
    frozen, rolling = frozen["tables"]["awards.club"], rolling["tables"]["awards.club"]
    assert frozen["baseline_accuracy"] + 0.5 < frozen["accuracy"] < rolling["accuracy"]


@pytest.mark.parametrize("column", ["won", "club"])
@pytest.mark.parametrize("seed", range(2))
def test_no_row_at_or_after_a_forecast_changes_it(games, column, seed):
    tables, _, model = games
    rng = np.random.default_rng(seed)
    row = int(rng.integers(1000, 1080))
    start, tables = row - row % 20, before(tables, 54)
    tables["awards"] = tables["awards"].drop(columns={"won": "club", "club": "won"}[column])

    def forecast(first):
        changed = {name: frame.copy() for name, frame in tables.items()}
        others = np.setdiff1d(np.arange(first, 1080), row)
        for name, own in (("results", "points"), ("awards", column)):
            values = changed[name][own].to_numpy()
            changed[name].loc[others, own] = rng.choice(values, len(others))
        found = model.predict(changed, table=f"awards.{column}")
        return found.probability[row]

    assert forecast(start) == forecast(1080) != forecast(start - 60)


def test_a_log_of_ratings_gets_factors_that_know_nothing_later(tmp_path):
    rng = np.random.default_rng(0)
    (user, film), (likes, kinds) = rng.integers(40, size=(2, 2600)), rng.choice([-1, 1], (2, 40))
    rows = pd.DataFrame({"user": [f"u{n}" for n in user], "film": [f"f{n}" for n in film]})
    rows["at"] = rng.exponential(size=2600).cumsum().round(4)
    rows["stars"] = user / 15 + film / 15 + likes[user] * kinds[film] + rng.normal(0, 0.3, 2600)
    ldb.fit(rows[:2000], time="at", target="stars", threads=1, max_seconds=200).save(tmp_path / "m")
    model = ldb.load(tmp_path / "m")
    assert "film, user" in str(model)
    assert ldb.evaluate(model, test=rows[2000:2200])["rmse"] < 0.6  # Without tastes it is above 1.

    def forecast(first):
        changed = rows[2000:].assign(stars=rows.stars.mask(rows.index >= first, -rows.stars))
        return model.predict(changed).expected.iloc[400]

    assert forecast(2400) == forecast(2600) != forecast(2300)


def test_intervals_widen_with_the_gap_as_a_random_walk_does():
    rng, (step, name) = np.random.default_rng(0), np.indices((100, 12)).reshape(2, -1)
    values = rng.normal(size=(100, 12)).cumsum(axis=0).ravel()
    rows = pd.DataFrame({"step": step, "name": [f"s{n}" for n in name], "y": values})
    blank = rows.assign(y=rows.y.mask(step >= 84))
    found = ldb.fit(blank, time="step", target="y", threads=1, max_seconds=200).predict()
    widths = (found.upper - found.lower).groupby(step[step >= 84]).mean()
    assert 3 < widths[99] / widths[84] < 9
    assert ((found.lower <= values[step >= 84]) & (values[step >= 84] <= found.upper)).mean() > 0.8


def test_a_saved_or_extended_model_answers_alike(games, sales, tmp_path):
    tables, _, model = games
    later = {name: tables[name][1000:1100] for name in ("results", "awards")}
    asked = {"awards": tables["awards"][1100:1120][["award_id", "date", "player_id"]]}
    for own, rows in ((model, asked), (sales[2], sales[1][["date", "shop"]])):
        own.save(tmp_path / "model.ldb")
        for copy in (ldb.load(tmp_path / "model.ldb"), pickle.loads(pickle.dumps(own))):
            pd.testing.assert_frame_equal(copy.predict(rows), own.predict(rows))
    given = {"results": later["results"], "awards": pd.concat([later["awards"], asked["awards"]])}
    extended = ldb.extend(model, later).predict(asked, table="won").probability
    assert np.allclose(extended, model.predict(given, table="won").probability[-20:])
    assert not np.allclose(extended, model.predict(asked, table="won").probability)


def test_a_damaged_forecast_is_not_loaded(sales, tmp_path):
    model = pickle.loads(pickle.dumps(sales[2]))
    own = model.predictors["data_units"]
    design = replace(own.outlook.design, streams=own.outlook.design.streams[:1])
    model.predictors["data_units"] = replace(own, outlook=replace(own.outlook, design=design))
    model.save(tmp_path / "model.ldb")
    with pytest.raises(ldb.Error, match="damaged"):
        ldb.load(tmp_path / "model.ldb")


def test_what_time_does_not_serve_is_refused(sales):
    blank, future, model = sales
    calls = {
        "time key": [model.suggest],
        "not for a model with a time": [
            model.sample,
            lambda: model.fill(blank, repair=0.9),
        ],
        "no all_cells": [lambda: model.query("SELECT * FROM all_cells(data)")],
        "no explanations": [lambda: model.predict(explain=True)],
        "not a column.*date": [lambda: ldb.fit(blank, time="dates")],
        "cannot be the time": [lambda: ldb.fit(blank, time="shop")],
        "Leave out rank": [lambda: ldb.fit(blank, time="date", rank=3)],
        "4 or more different times": [lambda: ldb.fit(blank[:24], time="date", target="units")],
        "later rows as --test": [lambda: ldb.evaluate(blank, time="date")],
        "Give time too": [lambda: ldb.evaluate(blank, test=future, rolling=True)],
    }
    for message, own in calls.items():
        for call in own:
            with pytest.raises(ldb.Error, match=message):
                call()


def test_without_time_later_rows_get_a_note(sales, caplog):
    from latentdb.forecasting.hints import time_hint

    blank = sales[0][-600:].reset_index(drop=True)
    blank.loc[3, "units"] = np.nan
    model = ldb.fit(blank, target="units", threads=1, max_seconds=0.5)
    for found in (model.predict(table="units"), model.predict(blank.iloc[[3, -1]], table="units")):
        assert found.note.iloc[0] == ""
        assert found.note[1:].str.contains("--time date").all()
    with caplog.at_level(logging.WARNING, "latentdb"):
        model.fill(blank, table="units")
    assert "224 rows whose date is later" in caplog.text
    assert "--time date" in time_hint(model.database)
    assert time_hint(ldb.read(blank.drop(columns="date"))) is None
