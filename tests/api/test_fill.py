"""The user's data comes back with its blanks filled, and all else as it was."""

import csv
import re
import sqlite3
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latentdb as ldb

ODD = [
    "007",
    " padded ",
    "a,b",
    'say "hi"',
    "two\nlines",
    "é 名",
    "+44 20",
    "<&>",
    "_x0041_",
    "1.50",
]
ROWS = 120
MODELLED = ["team", "age", "pay", "remote"]


def people():
    rng, team = np.random.default_rng(0), np.arange(ROWS) % 3
    frame = pd.DataFrame(
        {
            "id": 1000 + rng.permutation(ROWS),
            "note": [*ODD, "=1+1", "@SUM(A1)", *(f"note {n}" for n in range(ROWS - 12))],
            "floor": np.array(["low", "middle", "top"])[team],
            "team": np.array(["red", "green", "blue"])[team],
            "age": pd.array(30 + 10 * team + rng.integers(0, 4, ROWS), "Int64"),
            "pay": np.round(10 * team + rng.random(ROWS), 2),
            "remote": pd.array(team == 0, "boolean"),
        }
    )
    for at, column in enumerate(MODELLED):
        frame.loc[at + 12 :: 11, column] = None
    return frame


@pytest.fixture(scope="module")
def model():
    return ldb.fit({"people": people()}, keys="id", attributes=["floor", *MODELLED], threads=1)


def fields(path, separator=","):
    with open(path, newline="", encoding="utf-8") as file:
        return np.array(list(csv.reader(file, delimiter=separator)))


def test_a_frame_keeps_its_index_types_and_values(model):
    given = people().astype({"team": "category", "pay": "float32"}).set_index("id")
    before = given.copy()
    filled = model.fill(given)
    pd.testing.assert_frame_equal(given, before)
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given)
    assert filled.notna().all(axis=None)
    team = np.arange(ROWS) % 3
    assert (filled["team"] == np.array(["red", "green", "blue"])[team]).all()
    assert (filled["remote"] == (team == 0)).all()
    assert (abs(filled["age"] - (31.5 + 10 * team)) < 5).all()
    assert filled["pay"].between(given["pay"].min(), given["pay"].max()).all()


def test_details_say_what_was_filled_and_how_surely(model):
    given = people()
    filled = model.fill(given, details=True, table="people.age")
    assert list(filled) == [*given, "age_filled", "age_lower", "age_upper"]
    assert filled["age_filled"].tolist() == given["age"].isna().tolist()
    new = filled[filled["age_filled"]]
    assert new["age"].between(new["age_lower"], new["age_upper"]).all()
    assert filled["age_lower"].count() == len(new) and filled["team"].isna().any()
    chances = model.fill(given, details=True)["team_probability"].dropna()
    assert len(chances) == given["team"].isna().sum() and chances.between(0.5, 1).all()


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx", ".sqlite"])
def test_every_format_gives_back_every_value(model, tmp_path, suffix):
    model.fill({"people": people()}, output=(path := tmp_path / f"people{suffix}"))
    again, expected = model.fill(path), model.fill(people())
    pd.testing.assert_frame_equal(again.astype(expected.dtypes), expected)
    assert [kind.kind for kind in again.dtypes][:6] == list("iOOOif")


def test_a_text_file_keeps_its_spelling(model, tmp_path):
    given = people().drop(index=[10, 11]).astype(object)
    given["pay"] = given["pay"].map(lambda x: f"{x:.2f}".replace(".", ","), na_action="ignore")
    given["remote"] = given["remote"].map({True: "yes", False: "no"})
    given.to_csv(source := tmp_path / "people.csv", sep=";", index=False)
    with source.open("a") as file:
        file.write(";;;;;;\n")
    model.fill(source, output=tmp_path / "out.csv")
    before, after = fields(source, ";"), fields(tmp_path / "out.csv", ";")
    assert (after[before != ""] == before[before != ""]).all()
    assert (after[:-1] != "").all() and (after[-1] == "").all()
    assert set(after[1:-1, 6]) == {"yes", "no"}
    assert not any("." in field for field in after[:, 4:6].flat)


def test_a_formula_stays_text(model, tmp_path):
    model.fill(people(), output=tmp_path / "out.csv")
    assert list(fields(tmp_path / "out.csv")[1:13, 1]) == [*ODD, "'=1+1", "'@SUM(A1)"]
    model.fill(people(), output=tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["B"]
    assert {cell.data_type for cell in cells} == {"s"} and cells[11].value == "=1+1"


def test_parquet_keeps_its_schema(model, tmp_path):
    given = pa.Table.from_pandas(people().astype({"team": "category", "age": "Int16"}))
    given = given.append_column("tags", pa.array([[n, 2**60] for n in range(ROWS)]))
    pq.write_table(given, source := tmp_path / "people.parquet")
    model.fill(source, output=tmp_path / "out.parquet")
    filled = pq.read_table(tmp_path / "out.parquet")
    assert filled.schema.equals(pq.read_schema(source), check_metadata=True)
    assert filled["tags"].to_pylist() == given["tags"].to_pylist()
    assert not any(column.null_count for column in filled.columns)


def test_a_database_keeps_its_schema_and_its_other_tables(model, tmp_path, caplog):
    with closing(sqlite3.connect(source := tmp_path / "firm.sqlite")) as database:
        database.executescript("""
            CREATE TABLE people (id INTEGER PRIMARY KEY, note TEXT, floor TEXT, team TEXT,
                age INTEGER, pay REAL, remote BOOLEAN CHECK (remote IS NULL OR id != 1));
            CREATE TABLE "odd ""one" (anything, picture BLOB);
            CREATE INDEX by_team ON people (team);
            CREATE VIEW old AS SELECT * FROM people WHERE age > 45;
            CREATE TRIGGER touch AFTER UPDATE ON people BEGIN DELETE FROM "odd ""one"; END;
            INSERT INTO "odd ""one" VALUES (1, x'00ff'), ('1', NULL), (1.5, NULL);
        """)
        people().to_sql("people", database, if_exists="append", index=False)
        database.commit()
    before = source.read_bytes()
    model.fill(source, output=(path := tmp_path / "out.sqlite"), details=False)
    assert source.read_bytes() == before

    def rows(file, query):
        with closing(sqlite3.connect(file)) as database:
            return database.execute(query).fetchall()

    for query in ("SELECT sql FROM sqlite_master ORDER BY name", 'SELECT * FROM "odd ""one"'):
        assert rows(path, query) == rows(source, query)
    old, new = (np.array(rows(file, "SELECT * FROM people"), object) for file in (source, path))
    assert (new[old != None] == old[old != None]).all() and (new != None).all()  # noqa: E711
    assert {type(age) for age in new[:, 4]} == {int}
    assert model.fill(source)['odd "one']["anything"].tolist() == [1, "1", 1.5]
    model.fill(source, output=tmp_path / "folder")
    assert sorted(p.name for p in (tmp_path / "folder").iterdir()) == [
        "odd %22one.csv",
        "people.csv",
    ]
    with pytest.raises(ldb.Error, match="can hold one table"):
        model.fill(source, output=tmp_path / "out.csv")


def test_the_input_is_never_written(model, tmp_path):
    (folder := tmp_path / "data").mkdir()
    people().to_csv(source := folder / "people.csv", index=False)
    (link := tmp_path / "link.csv").symlink_to(source)
    before = source.read_bytes()
    for data, output in [(source, source), (source, link), (source, folder), (folder, source)]:
        with pytest.raises(ldb.Error, match="never written"):
            model.fill(data, output=output)
    assert source.read_bytes() == before and list(folder.iterdir()) == [source]


def test_predict_gives_the_blanks_of_every_column(model):
    given, found = people(), model.predict()
    assert list(found) == ["table", "id", "column", "value", "probability", "lower", "upper"]
    assert found["column"].value_counts().to_dict() == given[MODELLED].isna().sum().to_dict()
    pd.testing.assert_frame_equal(model.predict(table="people"), found)
    ages = found[found["column"] == "age"].set_index("id")["value"].astype(float)
    alone = model.predict(table="people.age").set_index("id")["expected"]
    np.testing.assert_allclose(ages, alone[ages.index], rtol=1e-5)


def test_each_column_is_scored_beside_its_baseline(model):
    assert re.search(r"people\.team accuracy [\d.]+ \(the commonest: 0\.\d+\);", str(model))
    assert re.search(r"people\.age RMSE [\d.]+ \(the mean: [\d.]+\);", str(model))


def newcomers():
    return people().assign(id=np.arange(ROWS))


def test_rows_that_the_fit_did_not_see_are_filled_and_predicted(model):
    filled = model.fill(newcomers())
    assert (filled["team"] == model.fill(people())["team"]).all() and filled.notna().all(axis=None)
    teams = model.predict(newcomers().drop(columns="team"), table="people.team")
    assert list(teams)[:3] == ["id", "team", "probability"]
    assert (teams["team"] == filled["team"]).all() and not teams["note"].any()
    assert len(model.predict(newcomers(), table="people")) == people().isna().sum().sum()
    assert model.predict(pd.DataFrame({"id": [1]}), table="people.age")["note"][0] == "unseen id"


def test_valid_rows_score_the_model_that_is_shipped():
    valid = newcomers().assign(age=lambda rows: rows["age"] + 5)
    model = ldb.fit({"people": people()}, valid=valid, target="age", threads=1)
    found = ldb.evaluate(model, test=valid, table="people.age")
    assert found["rmse"] > 4 and f"people.age RMSE {found['rmse']:.3g} " in str(model)
    filled = model.fill(people()).isna().sum()
    assert filled["age"] == 0 and filled["team"] == people()["team"].isna().sum()


def test_folds_score_the_target_beside_its_mean():
    found = ldb.evaluate({"people": people()}, folds=2, target="pay", threads=1)
    assert found["baseline_rmse"] == pytest.approx(people()["pay"].std(), 0.05)
    assert found["rmse"] < found["baseline_rmse"] / 4


def test_a_saved_model_is_scored_on_new_rows(model, tmp_path):
    model.save(path := tmp_path / "people.ldb")
    found = ldb.evaluate(path, test=newcomers(), table="people.age")
    given = newcomers().dropna(subset="age")
    errors = model.predict(given.drop(columns="age"), table="people.age")["expected"] - given["age"]
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 0.02)
    assert found["baseline_rmse"] == pytest.approx(given["age"].std(ddof=0), 0.01)
    assert (found["test_cells"], found["also_in_training"]) == (len(given), 0)
    assert ldb.evaluate(model, test=newcomers())["tables"]["people.age"].items() <= found.items()
    for options, words in [({}, "Give --test"), ({"test": given, "rank": 2}, "rank has no use")]:
        with pytest.raises(ldb.Error, match=words):
            ldb.evaluate(model, **options)


def test_an_interval_is_rounded_like_its_value_and_not_widened(model):
    filled = model.fill(people(), details=True, table="people.age").query("age_filled")
    exact = model.predict(table="people.age").astype({"id": int}).set_index("id").loc[filled["id"]]
    for end in ("lower", "upper"):
        assert filled[f"age_{end}"].tolist() == exact[end].round().tolist()


def test_messages_count_the_users_rows_and_tables(model):
    new = people().head(6).assign(id=range(6))
    assert ldb.extend(model, new, threads=1).summary["extended"][0]["rows"] == 6
    with pytest.raises(ldb.Error, match="people has several columns"):
        model.sample()
