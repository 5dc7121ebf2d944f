"""A user's own tables, from the fit to the result."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest

import latentdb as ldb

CHEAP = {"model": "bias", "iterations": 3, "threads": 1}


def shop_tables():
    rng, n = np.random.default_rng(0), np.arange(120)
    track = pd.DataFrame({"track_id": n, "name": [f"Song {t}" for t in n], "album_id": n % 12})
    track["genre"] = pd.Series(np.array(["folk", "jazz", "rock"])[n % 3]).mask(n % 10 == 0)
    track["seconds"] = pd.Series(rng.normal(200, 30, 120).round(2)).mask(n % 8 == 1)
    track["note"] = [f"{t} " + "long text " * 10 for t in n]
    album = pd.DataFrame({"album_id": range(13), "title": [f"Album {a}" for a in range(13)]})
    album["year"] = 1990 + album["album_id"] % 5
    bought = pd.DataFrame(
        np.argwhere(rng.random((13, 120)) < 0.2), columns=["album_id", "track_id"]
    )
    lines = bought.assign(
        quantity=rng.integers(1, 9, len(bought)), price=rng.integers(99, 999, len(bought)) / 100
    )
    return {"track": track, "album": album, "sampled": bought, "Order Lines": lines}


TABLES = shop_tables()
PAIR = "album_id INT REFERENCES album, track_id INT REFERENCES track"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.sqlite"
    db = sqlite3.connect(path)
    db.executescript(f"""
        CREATE TABLE album (album_id INTEGER PRIMARY KEY, title TEXT, year INT);
        CREATE TABLE track (track_id INTEGER PRIMARY KEY, name TEXT, album_id INT REFERENCES album,
                            genre TEXT, seconds REAL, note TEXT);
        CREATE TABLE sampled ({PAIR}, PRIMARY KEY (album_id, track_id));
        CREATE TABLE "Order Lines" ({PAIR}, quantity INT, price REAL,
                                    PRIMARY KEY (album_id, track_id));
    """)
    for name, frame in TABLES.items():
        frame.to_sql(name, db, if_exists="append", index=False)
    db.close()
    return path


@pytest.fixture(scope="module")
def shop(path):
    return ldb.fit(path, **CHEAP)


@pytest.fixture(autouse=True)
def few_worlds(monkeypatch):
    monkeypatch.setattr("latentdb.queries.worlds.WORLDS", (251,))


def rows(frame):
    return sorted(
        map(
            repr,
            frame.astype(object)
            .where(frame.notna(), None)
            .map(lambda v: round(float(v), 6) if isinstance(v, int | float) else v)
            .to_numpy()
            .tolist(),
        )
    )


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT SUM(quantity), AVG(price * quantity), MIN(price) FROM "Order Lines"',
        "SELECT year FROM album",
        "SELECT * FROM album a LEFT JOIN sampled s USING (album_id)",
        "SELECT title, COUNT(name) FROM album LEFT JOIN track USING (album_id) GROUP BY ALL",
        "SELECT COUNT(genre), COUNT(*) FILTER (seconds IS NULL) FROM track",
        "SELECT SUM(COALESCE(seconds, 0)) FROM track",
        "WITH t AS (SELECT album_id, genre AS g FROM track) SELECT COALESCE(g, '?') FROM t",
        "SELECT genre FROM track WHERE genre IS NOT NULL",
        "SELECT genre, seconds FROM track WHERE track_id BETWEEN 2 AND 8",
        "SELECT genre FROM track JOIN album USING (album_id) WHERE title = 'Album 3'",
        "SELECT name, rank() OVER (PARTITION BY album_id ORDER BY name) FROM track",
        "SELECT album_id FROM sampled GROUP BY 1 HAVING COUNT(*) > 24",
        "SELECT COUNT(*) FROM sampled GROUP BY track_id",
        "SELECT COLUMNS('.*id') FROM album",
        "SELECT year AS album_id, COUNT(*) FROM album GROUP BY album_id, year",
        "SELECT name FROM track WHERE track_id IN ('3', '4')",
        "SELECT length(note) FROM track WHERE note LIKE '1%'",
    ],
)
def test_listed_values_give_what_duckdb_gives(shop, path, sql):
    plain = duckdb.connect()
    for name, frame in TABLES.items():
        plain.register(name, frame)
    found = shop.query(sql, missing=0, data=path)
    assert (found.pop("probability") == 1).all()
    assert rows(found) == rows(plain.sql(sql).df())


def test_a_blank_class_has_the_probabilities_of_predict(shop):
    found = shop.query("SELECT track_id, genre FROM track WHERE probability < 1")
    assert list(found) == ["track_id", "genre", "probability"] and len(found) == 12 * 3
    expected = shop.predict(found[["track_id", "genre"]], table="track_genre")
    np.testing.assert_allclose(found["probability"], expected["probability"], rtol=1e-5)
    assert len(shop.query("SELECT genre FROM track")) == 3


def test_unlisted_links_join_the_rest_exactly(shop):
    found = shop.query(
        "SELECT track_id, name FROM sampled JOIN album a USING (album_id) "
        "JOIN track USING (track_id) WHERE a.title = 'Album 3' AND probability < 1 LIMIT 5"
    )
    expected = shop.suggest({"album_id": 3}, top=5, table="sampled")
    np.testing.assert_allclose(found["probability"], expected["probability"], rtol=1e-5)
    assert found.attrs["missing"] == expected.attrs["missing"]
    assert len(shop.query("SELECT album_id FROM sampled", missing=0)) == 13


def test_a_blank_number_is_its_mean_with_an_interval(shop):
    found = shop.query("SELECT seconds FROM track WHERE album_id = 1 ORDER BY track_id")
    listed = TABLES["track"].query("album_id == 1")
    np.testing.assert_array_equal(found["seconds_listed"], listed["seconds"])
    known = listed["seconds"].notna().to_numpy()
    np.testing.assert_array_equal(found["seconds"][known], listed["seconds"][known])
    answerer = shop.answerer("track_seconds")
    cells = answerer.table.blanks[:, answerer.table.blanks[0] % 12 == 1]
    blanks = answerer.distribution(answerer.merit(cells), cells)
    mean = blanks.ppf(np.linspace(0.0005, 0.9995, 1000)[:, None]).mean(axis=0)
    for end, expected in {"": mean, "_lower": blanks.ppf(0.05), "_upper": blanks.ppf(0.95)}.items():
        np.testing.assert_allclose(found[f"seconds{end}"][~known], expected, rtol=0.03)
    assert (found["probability"] == 1).all()


def test_an_aggregate_over_blanks_has_its_interval_and_listed_figure(shop):
    found = shop.query(
        "SELECT COUNT(*) AS n, COUNT(seconds) AS known, SUM(seconds) AS total FROM track "
        "GROUP BY album_id ORDER BY album_id"
    )
    extras = ["total_lower", "total_upper", "total_listed", "total_standard_error"]
    assert list(found) == ["n", "known", "total", *extras, "probability"]
    groups = TABLES["track"].groupby("album_id")["seconds"]
    assert found["known"].tolist() == groups.count().tolist() and (found["n"] == 10).all()
    np.testing.assert_allclose(found["total_listed"], groups.sum())
    blanks = shop.predict(table="track_seconds")
    more = blanks["expected"].groupby(blanks["track_id"].astype(int) % 12).sum()
    misses = (found["total"] - groups.sum().add(more, fill_value=0)).abs()
    assert (misses <= 3 * found["total_standard_error"] + 1e-6).all()
    assert ((found["total_upper"] - found["total_lower"] > 50) == (found["known"] < 10)).all()


def test_stored_values_stay_visible_beside_drawn_ones(shop):
    found = shop.query(
        "WITH t AS (SELECT * FROM track) SELECT genre, COUNT(genre) AS known, COUNT(*) AS n "
        "FROM t GROUP BY genre ORDER BY genre"
    )
    assert found["known"].tolist() == found["n_listed"].tolist() == [36, 36, 36]
    assert found["n"].sum() == pytest.approx(120)
    guesses = shop.query("SELECT track_id, genre FROM track WHERE genre IS NULL")
    assert guesses["probability"].sum() == pytest.approx(12)
    kept = shop.query("SELECT genre, COUNT(*) FROM track GROUP BY 1 HAVING genre IS NOT NULL")
    assert kept["count"].tolist() == [36, 36, 36]


def test_the_nulls_of_an_outer_join_are_not_filled(shop):
    found = shop.query(
        "SELECT genre, seconds FROM album a LEFT JOIN track USING (album_id) WHERE year = 1992"
    )
    assert found[found["genre"].isna()][["seconds", "probability"]].fillna(
        -1
    ).to_numpy().tolist() == [[-1, 1]]


def test_all_cells_has_listed_and_expected_values(shop):
    found = shop.query(
        'SELECT * FROM all_cells("Order Lines") WHERE album_id = 2 ORDER BY track_id'
    )
    assert len(found) == 120 and (found["probability"] == 1).all()
    asked = shop.predict(found[["album_id", "track_id"]], table="Order Lines.price")
    np.testing.assert_allclose(found["price"], asked["known"].fillna(asked["expected"]), rtol=1e-5)


def test_a_column_s_cells_keep_their_name(shop):
    assert len(shop.query("SELECT * FROM track_genre")) == 108 + 12 * 3
    own, cells = (shop.query(f"SELECT AVG(seconds) FROM {t}") for t in ("track", "track_seconds"))
    pd.testing.assert_frame_equal(own, cells)


def test_a_left_out_column_needs_the_data(shop, path, caplog):
    with pytest.raises(ldb.Error, match=r"left out track\.note.*--data"):
        shop.query("SELECT title FROM album WHERE EXISTS (FROM track WHERE note = title)")
    assert "note" not in shop.query("SELECT * FROM track LIMIT 1") and "--data" in caplog.text
    shuffled = {"track": TABLES["track"].sample(frac=1, random_state=0)}
    found = shop.query("SELECT * FROM track WHERE track_id = 7", data=shuffled)
    assert found["note"].item() == TABLES["track"]["note"][7]
    with pytest.raises(ldb.Error, match="lacks 115 of the model's rows"):
        shop.query("SELECT note FROM track", data={"track": TABLES["track"][:5]})


def facts(tmp_path, **columns):
    pd.DataFrame(columns).to_csv(path := tmp_path / "t.csv", index=False)
    model = ldb.fit(path, keys=list(columns), calibrate=False, **CHEAP)
    return lambda condition: model.query(
        f"SELECT who FROM t WHERE {condition} ORDER BY 1", missing=0
    )["who"].tolist()


def test_long_integers_are_compared_exactly(tmp_path):
    where = facts(tmp_path, who=["a", "b"], id=[1234567890123456787, 1234567890123456789])
    assert where("id = 1234567890123456788") == []
    assert where("id = 1234567890123456789") == where("id > 1234567890123456788") == ["b"]


def test_times_stay_in_their_zone_and_truths_are_truths(tmp_path):
    times = ["2024-01-01T23:00:00-08:00", "2024-01-02T01:00:00-08:00"]
    where = facts(tmp_path, who=["a", "b"], seen=times, flag=["true", "false"])
    assert where("seen < '2024-01-02'") == where("flag = true") == ["a"]
    assert where("CAST(seen AS DATE) = DATE '2024-01-02'") == where("NOT flag") == ["b"]
