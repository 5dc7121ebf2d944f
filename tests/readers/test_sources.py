"""What each kind of source declares, and the odd corners of its format."""

import datetime
import os
import uuid

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy
import xarray

from latentdb.errors import Error
from latentdb.readers import describe, read, read_more, read_originals


def labels(database, key=0):
    return database.table().domains[key].labels.tolist()


def test_declared_types_are_kept(tmp_path, kinds):
    frame = pd.DataFrame(
        {
            "id": range(4),
            "grade": pd.Categorical([1, 2, 3, 1]),
            "dose": pd.Categorical([0.5, 1.5, None, 0.5]),
            "live": pd.array([True, None, False, True]),
            "wait": pd.to_timedelta([90, 30, 1.5, None], "s"),
            "term": pd.PeriodIndex(["2024Q1", "2024Q2"] * 2, freq="Q"),
        }
    )
    frame.to_parquet(tmp_path / "data.parquet")
    for source in (frame, tmp_path / "data.parquet"):
        database = read(source, attributes=list(frame)[1:])
        assert list(kinds(database).values()) == [
            "classes",
            "classes",
            "facts",
            "measurements",
            "classes",
        ]
        assert database.table("data_wait").values.tolist() == [90, 30, 1.5]
        assert database.table("data_term").domains[1].labels.tolist() == ["2024Q1", "2024Q2"]
        assert database.records[0].rows["wait"][0].as_py() == datetime.timedelta(seconds=90)


def test_a_masked_array_of_truths_is_facts():
    table = read(np.ma.array([[True, False], [True, True]], mask=[[0, 0], [0, 1]])).table()
    assert (table.kind, table.values.tolist(), table.blanks.shape[1]) == ("facts", [1, 0, 1], 1)


def test_literals_keep_their_datatypes_and_languages(write, kinds):
    rows = (
        f':p{n} :age 3{n} ; :floor "{n % 2 + 2}" ; :word "chat"@{["en", "fr"][n % 2]} .'
        for n in range(4)
    )
    database = read(write("@prefix : <http://example.org/> .\n" + "\n".join(rows), "g.ttl"))
    assert [table.kind for table in database.tables] == ["measurements", "classes", "classes"]
    assert database.table("word").domains[1].labels.tolist() == ["chat@en", "chat@fr"]


def test_a_text_column_of_codes_is_classes(sqlite, kinds):
    rows = ", ".join(
        f"({n}, '{n % 9 or 'E'}', {n if n else repr('?!')}, '{n}.5')" for n in range(40)
    )
    script = f"""create table t (id integer primary key, place text, laps integer, speed text);
        insert into t values {rows}"""
    database = read(sqlite(script))
    assert kinds(database) == {"place": "classes", "laps": "measurements", "speed": "measurements"}
    assert database.records[0].suspects == {"laps": {0: "?!"}}


@pytest.mark.parametrize(
    "days",
    [["20210405.0", "20210623.0"], ["202104", "202106"], ["20210405120000", "20210623010203"]],
)
def test_dates_written_as_digits(days):
    database = read({"day": days}, bin="day=month")
    assert labels(database) == ["2021-04", "2021-05", "2021-06"]


@pytest.mark.parametrize(
    "days",
    [
        [20210405, 0],
        [20210405, 99999999],
        [202104, 0],
        [2021, 0],
        [210405, 230623],
        [5042021, 23062023],
    ],
)
def test_digits_are_never_dates_in_1970(days):
    with pytest.raises(Error, match=r"row \d, column 'day'"):
        read({"day": days}, bin="day=month")


def test_one_instant_is_one_label():
    midnights = pd.DataFrame({"at": pd.to_datetime(["2024-01-01"]), "who": "a"})
    others = pd.DataFrame(
        {"at": pd.to_datetime(["2024-01-01 00:00", "2024-01-01 09:30"]), "who": "b"}
    )
    assert labels(read([midnights, others], keys="at,who")) == ["2024-01-01", "2024-01-01 09:30:00"]
    mixed = [
        datetime.date(2024, 1, 1),
        datetime.datetime(2024, 1, 1, 9, 30),
        datetime.datetime(2024, 1, 1),
    ]
    assert labels(read({"at": mixed})) == ["2024-01-01", "2024-01-01 09:30:00"]


@pytest.mark.parametrize("mark", ["::", "~", "\x01"])
def test_rare_marks_separate_fields(mark, write, listed):
    path = write("1::A, b::x|y\n2::C::x\n".replace("::", mark), "m.dat")
    assert read(path, keys="column2,column3").table().shape == (2, 2)
    assert listed(read(write(f"Gene{mark}1,binds,Gene{mark}2\n" * 2)))[0][0] == f"Gene{mark}1"


def test_spaces_separate_numbers_in_any_file(write, listed):
    assert listed(read(write("i j value\n1 2 0.5\n3 4 -1\n"))) == [("1", "2", 0.5), ("3", "4", -1)]
    assert labels(read(write("full name\nAnn Lee\nBo Chan\n"))) == ["Ann Lee", "Bo Chan"]


def test_matrix_market_and_toolbox_files(write, listed):
    market = "%%MatrixMarket matrix coordinate real symmetric\n% note\n3 3 1\n2 1 4.5\n"
    assert listed(read(write(market, "a.mtx"))) == [("1", "2", 4.5), ("2", "1", 4.5)]
    zero = "sptensor indices-start-at-zero\n2\n2 3\n1\n0 2 1.5\n"
    assert listed(read(write(zero, "b.txt"))) == [("0", "2", 1.5)]
    assert read(write("matrix\n2\n2 2\n1 2\n3 4\n", "c.txt")).table().values.tolist() == [
        1,
        2,
        3,
        4,
    ]
    for text, message in [
        ("matrix\n2\n2 2\n1\n2\n3\n4\n", "by columns"),
        ("ktensor\n2\n2 2\n1\n", "factors"),
    ]:
        with pytest.raises(Error, match=message):
            read(write(text, "d.txt"))


def test_hive_folders(tmp_path, listed):
    for folder, columns in [("zip=007", {"who": ["a"]}), ("zip=7", {"who": ["b"], "value": [2.5]})]:
        (tmp_path / folder).mkdir()
        pq.write_table(pa.table(columns), tmp_path / folder / "0.parquet")
    database = read(tmp_path)
    assert (labels(database, 1), listed(database)) == (["007", "7"], [("b", "7", 2.5)])
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(Error, match="Delta Lake"):
        read(tmp_path)


def test_the_index_of_a_saved_frame(tmp_path):
    frame = pd.DataFrame({"who": list("aab")})
    frame.set_axis(pd.RangeIndex(5, 8, name="id")).to_parquet(path := tmp_path / "a.parquet")
    for source in (path, pq.read_table(path)):
        assert labels(database := read(source, attributes="who")) == ["5", "6", "7"]
        assert read_originals(source, database)[0].rows.column_names == ["id", "who"]
    assert read(pa.Table.from_pandas(frame.set_axis([9, 2, 4]))).table().keys == ("who",)


def test_rows_under_a_merged_cell_take_its_value(tmp_path, listed):
    book = openpyxl.Workbook()
    for row in (["Sales"], ["shop", "item", "count"], ["a", "x", 1], [None, "y", 2], ["b", "x", 3]):
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "a.xlsx")
    assert listed(read(tmp_path / "a.xlsx")) == [("a", "x", 1), ("a", "y", 2), ("b", "x", 3)]


def test_a_worksheet_of_notes_is_no_table(tmp_path, listed):
    book = openpyxl.Workbook()
    book.active.append(["Exported from the till on Monday"])
    page = book.create_sheet("Sales")
    for row in (["shop", "count"], ["a", 1], ["b", 3]):
        page.append(row)
    book.save(tmp_path / "a.xlsx")
    assert listed(database := read(tmp_path / "a.xlsx")) == [("a", 1), ("b", 3)]
    assert "Left out the notes in sheet 'Sheet'." in describe(database)


def test_polars_and_xarray(listed):
    frame = pl.DataFrame({"a": ["x", "y"], "b": ["p", "q"]})
    assert listed(read(frame.lazy())) == listed(read(frame.to_dict())) == listed(read(frame))
    array = xarray.DataArray([[1.5, np.nan], [3, 4]], {"who": ["b", "a"]}, ("who", "step"))
    assert listed(read(array)) == [("a", "0", 3), ("a", "1", 4), ("b", "0", 1.5)]
    height, age = read(xarray.Dataset({"height": array, "age": array[:, 0]})).tables
    assert height.domains[0] is age.domains[0]


def test_a_duckdb_file(tmp_path, kinds):
    with duckdb.connect(path := tmp_path / "shop.db") as connection:
        connection.execute("""create table shop (id int primary key, size enum('1', '2'));
            create table sale (id int primary key, shop int references shop, price decimal(4, 2));
            insert into shop values (1, '1'), (2, '2'), (3, '2');
            insert into sale values (1, 3, 1.5), (2, 1, 2.25);
            create view dear as select * from sale;
            create schema old; create table old.x (a int)""")
    before, database = path.read_bytes(), read(path)
    sale, _ = database.records
    assert database.parents(sale, sale.references[0]).tolist() == [2, 0]
    assert kinds(database, "shop") == {"size": "classes"}
    assert "dear, old.x; --tables" in describe(database)
    assert [one.name for one in read(path, tables="dear,shop").records] == ["shop", "dear"]
    assert path.read_bytes() == before


PLAIN = "create table t (id integer primary key, x real); insert into t values (1, 1.5), (2, 3);"


def test_one_odd_table_does_not_refuse_a_database(sqlite):
    script = """create virtual table search using fts5(body); insert into search values ('a');
        create table latin (id integer primary key, s text);
        insert into latin values (1, cast(x'e9' as text));
        create table half (a text, b text, y real, primary key (a, b));
        insert into half values ('p', null, 1), ('q', null, 2.5);
        create table gaps (a text, b text, y real, primary key (a, b));
        insert into gaps values ('p', null, 1), (null, 'q', 2.5);"""
    database = read(sqlite(PLAIN + script))
    assert [table.name for table in database.tables] == ["half", "t"]
    for said in ("indexes search.", "Could not read the table latin", "Left out gaps."):
        assert said in describe(database)


def test_views_are_named_and_can_be_chosen(sqlite):
    path = sqlite(PLAIN + "create view v as select id, x as value from t")
    assert "other schemas' tables v;" in describe(read(path))
    database = read(path, tables="v")
    assert database.table().name == read_more(path, database).table().name == "v"
    with pytest.raises(Error, match="no table 'w'"):
        read(path, tables="w")


def test_a_wal_database_in_a_read_only_folder(sqlite, tmp_path, monkeypatch):
    path = sqlite("pragma journal_mode = wal;" + PLAIN)
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # which root would ignore
    assert len(read(path).table()) == 2
    assert list(tmp_path.iterdir()) == [path]


@pytest.fixture
def postgres():
    """Runs statements in a new database, and gives its URL for a user who may read `public`."""
    if not (address := os.environ.get("LATENTDB_TEST_POSTGRES")):
        pytest.skip("LATENTDB_TEST_POSTGRES names no server")
    url = sqlalchemy.make_url(address).set(drivername="postgresql+psycopg")
    name = f"test_{uuid.uuid4().hex}"

    def run(url, *statements):
        engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
        )
        with engine.connect() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def postgres(script):
        run(url.set(database=name), script.replace("READER", name))
        return url.set(database=name, username=name, password=name[::-1]).render_as_string(False)

    run(url, f"create database {name}", f"create user {name} password '{name[::-1]}'")
    yield postgres
    run(url, f"drop database {name}", f"drop user {name}")


def test_the_corners_of_postgres(postgres, kinds):
    url = postgres("""create type size as enum ('1', '2', '3'); create schema sales;
        create table shop (id numeric(8, 2) primary key, size size, rent money, until date);
        insert into shop select n, (n / 20 + 1)::text::size, n * 1000.5, date '2024-01-01' + n
            from generate_series(1, 30) n;
        update shop set until = 'infinity' where id = 30;
        create table visit (id int primary key, shop int references shop, spent real)
            partition by range (id);
        create table visit_a partition of visit for values from (0) to (2);
        create table visit_b partition of visit for values from (2) to (9);
        insert into visit values (1, 2, 1.5), (2, 3, 'infinity'), (3, 3, 2.5);
        create table sales.refund (id int primary key, shop int references shop);
        insert into sales.refund values (1, 1), (2, 5);
        create view big as select * from shop; grant usage on schema sales to READER;
        grant select on all tables in schema public, sales to READER;
        create table secret (a int)""")
    shop, visit = (database := read(url)).records
    assert kinds(database, "shop") == {
        "size": "classes",
        "rent": "measurements",
        "until": "classes",
    }
    assert (shop.suspects, visit.suspects) == ({"until": {29: "infinity"}}, {"spent": {1: "inf"}})
    assert database.parents(visit, visit.references[0]).tolist() == [1, 2, 2]
    assert len(database.domains[visit.domains["shop"]]) == 30
    assert "the table secret (permission denied" in describe(database)
    assert "tables big, sales.refund;" in describe(database)
    _, refund = (database := read(url, tables="shop,sales.*")).records
    assert database.parents(refund, refund.references[0]).tolist() == [0, 4]
