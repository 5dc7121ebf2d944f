"""Wide tables that are read with no options, and dirty values."""

import datetime
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from latentdb.errors import Error
from latentdb.readers import describe, read, read_more, read_originals, read_records
from latentdb.writers import handed_back

N = 60


def people(**columns):
    rng = np.random.default_rng(0)
    usual = {
        "id": np.arange(N) + 100,
        "town": list("abc") * (N // 3),
        "weight": rng.normal(70, 9, N),
    }
    return pd.DataFrame(usual | columns)


@pytest.fixture
def saved(write):
    return lambda frame, **options: write(frame.to_csv(index=False, **options))


def test_each_row_is_a_thing(saved, kinds):
    frame = people(
        name=[f"Person {n}" for n in range(N)],
        email=[f"{n}@example.org" for n in range(N)],
        planet="Earth",
        born=pd.date_range("1990-01-01", periods=N, freq="100D"),
        member=["yes", "no", None] * 20,
        zip=[10001, 94110] * 30,
        rating=[1, 5, 3] * 20,
        count=[-1, 2.5] * 30,
        motto=["word " * 30 + str(n % 3) for n in range(N)],
        essay=["word " * 30 + str(n % 50) for n in range(N)],
    )
    for source in (frame, saved(frame)):
        (records,) = (database := read(source)).records
        assert (records.keys, records.name_column) == (("id",), "name")
        assert kinds(database) == {
            **dict.fromkeys(["town", "born", "zip", "motto"], "classes"),
            **dict.fromkeys(["weight", "rating", "count"], "measurements"),
            "member": "facts",
        }
        assert "60 rows, keyed by id, named by name; member has 20 blanks." in describe(database)
        assert "constant: email, planet, essay." in describe(database)


def test_without_a_key_the_rows_are_numbered(saved, kinds):
    frame = people()[["weight", "town"]].rename(columns={"weight": "mass"})
    for options in (
        {},
        {"keys": "row_number"},
        {"keys": "row_number", "attributes": "mass,town"},
    ):
        database = read(saved(frame), **options)
        assert database.records[0].keys == ("row_number",)
        assert kinds(database) == {"mass": "measurements", "town": "classes"}


def test_measures_or_many_columns_are_wide_though_every_column_repeats(saved, kinds):
    rng = np.random.default_rng(0)
    flowers = pd.DataFrame({"petal": rng.integers(10, 40, 300) / 10, "kind": list("abc") * 100})
    assert kinds(read(saved(flowers))) == {"petal": "measurements", "kind": "classes"}
    survey = pd.DataFrame(rng.choice(list("abc"), (300, 6)), columns=list("uvwxyz"))
    assert kinds(read(saved(survey))) == dict.fromkeys("uvwxyz", "classes")
    assert read(survey, keys=list(survey)).table().kind == "facts"
    doses = flowers.assign(petal=[0.5, 1.5] * 150)
    assert read(doses).table().keys == ("petal", "kind")


def test_a_small_table_with_blanks_is_wide(kinds):
    columns = {"name": list("abcde"), "age": [30, 41, None, 25, 52], "town": [*"xyx", None, "y"]}
    assert (database := read(columns)).records[0].keys == ("name",)
    assert kinds(database) == {"age": "measurements", "town": "classes"}
    birds = {"ring": list("abc"), "species": list("xxy"), "wing": [7.4, 7.6, 18.1]}
    assert kinds(read(birds)) == {"species": "classes", "wing": "measurements"}


def test_a_target_is_no_key(kinds):
    columns = {"age": np.arange(N) % 9 + 20, "town": list("abc") * 20, "plan": list("xy") * 30}
    assert read(columns).table().keys == ("age", "town", "plan")
    assert kinds(read(columns, target=["plan"]))["plan"] == "classes"


def test_a_column_may_be_named_after_one_of_its_classes(saved, kinds):
    assert kinds(read(saved(people(female=["female", "male"] * 30))))["female"] == "classes"


def test_a_doubt_always_offers_a_way_to_learn():
    frame = pd.DataFrame({"cases": np.arange(N) % 7, "people": np.arange(N) * 13 % 61})
    with pytest.raises(Error, match=r"one thing:\n.*keys=\['row_number'\]"):
        read(frame)


def test_a_surname_may_be_spelt_backwards():
    frame = people(nameFirst="Ann", nameLast=[f"Lee {n}" for n in range(N)])
    assert read(frame).records[0].name_column == "nameLast"


def test_a_first_column_of_amounts_is_no_key(saved):
    prices = np.random.default_rng(0).permutation(1000)[:N]
    frame = people().assign(id=prices).rename(columns={"id": "price"})
    assert read(saved(frame)).records[0].keys == ("row_number",)
    assert read(saved(frame.assign(code_id=range(N)))).records[0].keys == ("code_id",)


def test_days_and_many_columns_are_wide(write, kinds):
    rows = (f"2024/01/{n + 1:02},{n % 5}.5,{'ab'[n % 2]}\n" for n in range(30))
    assert read(write("date,rain,sky\n" + "".join(rows))).records[0].keys == ("date",)
    answers = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (N, 20))).add_prefix("q")
    assert list(kinds(read(answers)).values()) == ["classes"] * 20


def test_keys_always_win(saved):
    assert read(saved(people()), keys="id,town", value="weight").table().shape == (N, 3)


def test_thousands_of_classes_are_kept(kinds):
    frame = {
        "id": range(6000),
        "x": np.arange(6000) / 7,
        "maker": [f"m{n % 2500}" for n in range(6000)],
    }
    assert kinds(read(frame))["maker"] == "classes"


def test_a_manager_is_another_row(saved):
    database = read(saved(people(manager_id=[None, *(100 + np.arange(N - 1) // 4)])))
    (records,) = database.records
    assert database.parents(records, records.references[0])[:6].tolist() == [-1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("mark", ["\\N", "?", "—", "-", "..", "N/A", "missing", "#DIV/0!"])
def test_marks_among_numbers_are_blanks(mark, saved):
    database = read(saved(people(price=[mark if n % 5 == 0 else n + 0.5 for n in range(N)])))
    table = database.table("data_price")
    assert (table.kind, len(table), table.blanks.shape[1]) == ("measurements", 48, 12)
    assert not database.records[0].suspects


@pytest.mark.parametrize("stray", ["E", "1xx19", "about 3", "inf", "1e999", "5%", "3,5"])
def test_a_stray_among_numbers_is_a_suspect(stray, saved):
    database = read(saved(people(price=[stray if n == 7 else n + 0.25 for n in range(N)])))
    (records,) = database.records
    assert records.suspects == {"price": {7: stray}}
    assert records.rows["price"].to_pylist()[6:9] == [6.25, None, 8.25]
    assert "price has 1 suspect value" in describe(database) and "line 9" in describe(database)


def test_a_stray_in_a_long_table_and_among_dates(write, saved, listed):
    database = read(write("a,b,value\nx,p,1.5\nx,q,lots\ny,p,2\n"))
    assert listed(database) == [("x", "p", 1.5), ("y", "p", 2)]
    assert database.records[0].suspects == {"value": {1: "lots"}}
    days = ["soon", "?", "2024-02-30", *pd.date_range("2024-01-01", periods=N - 3).astype(str)]
    (records,) = read(saved(people(day=days))).records
    assert records.suspects == {"day": {0: "soon", 2: "2024-02-30"}}
    assert records.rows["day"][3].as_py() == datetime.date(2024, 1, 1)


def test_a_common_word_makes_no_classes_of_numbers(saved, kinds):
    database = read(saved(people(pay=["refused" if n % 4 == 0 else 9 * n for n in range(N)])))
    assert kinds(database)["pay"] == "measurements"


@pytest.mark.parametrize("form", ["${:,.2f}", "{} €", "{}%", "{} patients"])
def test_numbers_may_have_a_unit(form, saved):
    numbers = list(range(990, 990 + N))
    (records,) = read(saved(people(x=list(map(form.format, numbers))))).records
    assert records.rows["x"].to_pylist() == numbers


def test_a_doubtful_decimal_mark_stops_with_both_commands(saved):
    path = saved(people(weight=range(N), pay=[f"{n + 1},500" for n in range(N)]))
    with pytest.raises(Error) as refusal:
        read(path)
    marks = [shlex.split(line)[-1] for line in re.findall("latentdb fit .*", str(refusal.value))]
    databases = [read(path, decimal=mark) for mark in marks]
    assert [one.table("data_pay").values[0] for one in databases] == [1500, 1.5]
    assert read_more(path, databases[1]).table("data_pay").values[0] == 1.5


@pytest.mark.parametrize(
    ("separator", "visits", "pay"),
    [(",", "1,950", "4.5"), (";", "1.950", "4,5"), ("\t", "1.950", "4,5")],
)
def test_another_column_shows_the_decimal_mark(separator, visits, pay, saved):
    frame = people().assign(visits=[visits, "7"] * 30, weight=[pay, "2"] * 30)
    rows = read(saved(frame, sep=separator)).records[0].rows
    assert (rows["visits"][0].as_py(), rows["weight"][0].as_py()) == (1950, 4.5)


def test_rows_of_units_and_totals_are_no_things(write):
    frame = (
        people(height=np.arange(N) % 7 + 170).drop(columns="id").rename(columns={"weight": "mass"})
    )
    header, rest = frame.to_csv(index=False).split("\n", 1)
    path = write(f"{header}\n,kg,cm\n{rest}Total,,{frame.height.sum()}\n")
    (records,) = (database := read(path)).records
    assert (records.rows["height"].to_pylist(), records.suspects) == (list(frame.height), {})
    assert "units (data.csv, line 2)" in describe(database)
    (original,) = read_originals(path, database)
    assert (len(original.rows), original.places.tolist()) == (N + 2, list(range(1, N + 1)))
    back = handed_back(original)
    assert (back.height[0], back.height[1], back.town[N + 1]) == ("cm", 170, "Total")


def test_long_columns_of_fractions_keep_their_spelling_as_keys(write):
    text = "dose,who,value\n" + "".join(f"{n}.50,w{n % 3},{n / 8}\n" for n in range(6000))
    paths = [write(text + ",,\n", name) for name in ("a.csv", "b.csv")]
    table = read(paths, keys="dose,who").table()
    assert (table.domains[0].labels[1], table.values[2], len(table)) == ("1.50", 0.125, 12000)


def test_numbered_rows_of_other_data_are_new():
    frame = people().drop(columns="id")
    database = read(frame, keys="row_number")
    (asked,) = read_records(frame.iloc[[0, 5, 2]], database)
    assert asked.codes["row_number"].tolist() == [0, -1, 2]
    assert read_more(frame[:2], database).stored[0].rows["row_number"].to_pylist() == [61, 62]


@pytest.mark.parametrize(
    ("others", "gap", "is_value"),
    [
        (("US", "FR"), "7.5", True),
        (("Europe", "Asia"), "", True),
        (("male", "female"), "7.5", False),
        (("CA", "NY"), "NA", False),
    ],
)
def test_the_file_shows_whether_na_is_a_value(others, gap, is_value, tmp_path):
    rows = [f"p{n},{[*others, 'NA'][n % 3]},{n + 0.25 if n else gap}" for n in range(60)]
    (tmp_path / "people.csv").write_text("\n".join(["person,place,spent", *rows]))
    (records,) = read(tmp_path / "people.csv").records
    assert records.rows["place"].null_count == (0 if is_value else 20)


@pytest.mark.parametrize(
    ("name", "spelling", "is_key"),
    [
        ("sku", "AB-{}", True),
        ("order_no", "7{}3", True),
        ("line", "{}", True),
        ("mass", "7{}3", False),
        ("email", "u{}@example.org", False),
        ("phone_number", "555{}", False),
    ],
)
def test_a_key_need_not_be_the_first_column(write, name, spelling, is_key):
    rows = "".join(f"{'xyz'[n % 3]},{spelling.format(n)},{n % 7}.5\n" for n in range(30))
    path = write(f"group,{name},size\n{rows}")
    assert read(path, target=["size"]).records[0].keys == (name if is_key else "row_number",)
    assert not is_key or read(path).records[0].keys == (name,)


@pytest.mark.parametrize(
    "units", [",,kg", "-,,kg", "Units,-,(kg)", ",,1/s", ",,-", ",,%", "text,text,m2"]
)
def test_a_key_under_a_row_of_units_stays_the_key(write, units):
    rows = "".join(f"bird {n},{'xyz'[n % 3]},{n % 7}.5\n" for n in range(30))
    (records,) = read(write(f"ring,group,size\n{units}\n{rows}")).records
    assert (records.keys, len(records), records.suspects) == (("ring",), 30, {})


def test_a_grid_with_a_last_column_of_numbers_is_a_tensor(write):
    cells = [(a, b, c) for a in "xyz" for b in (0.5, 1, 2, 4) for c in (2020, 2021, 2022)]
    rows = [f"{a},{b},{c},{n * 0.37:.2f}\n" for n, (a, b, c) in enumerate(cells)]
    path = write("drug,dose,year,response\n" + "".join(rows[3:]))
    table = read(path).table()
    assert (table.shape, table.value, table.kind) == ((3, 4, 3), "response", "measurements")
    assert read(path, target=["response"]).records[0].keys == ("row_number",)
    repeated = write("drug,dose,year,response\n" + "".join(rows + rows[:9]))
    assert read(repeated).records[0].keys == ("row_number",)
