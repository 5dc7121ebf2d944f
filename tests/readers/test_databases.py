"""Several tables: folders, workbooks, SQL databases, graphs and schemas."""

import datetime
import json
import os
import sqlite3
import sys
import traceback
import uuid

import numpy as np
import openpyxl
import pytest
import sqlalchemy

from latentdb.errors import Error
from latentdb.readers import describe, read, read_more, schema_text

SHOP = [
    "create table genre (id integer primary key, name text)",
    "create table playlist (id integer primary key)",
    """create table track (id integer primary key, title text, genre integer references genre,
        mood text, seconds numeric(6, 2), released date, live boolean)""",
    """create table entry (list integer references playlist, track integer references track,
        primary key (list, track))""",
    "insert into genre values (1, 'rock'), (2, 'jazz'), (3, 'folk')",
    "insert into playlist values (1), (2)",
    """insert into track values (1, 'a', 1, 'sad', 10.5, '2020-01-05', true),
        (2, 'b', 1, 'sad', 20, '2021-03-01', false), (3, 'c', 2, 'glad', null, '2020-06-01', true),
        (4, 'd', null, 'glad', 40, '2020-06-09', true)""",
    "insert into entry values (1, 1), (1, 2), (2, 2)",
]
GRAPH = """@prefix : <http://example.org/> .
:ann a :Person ; :knows :bob ; :age 30 ; :name "Ann" ; :lives [ a :Town ] .
:bob a :Person ; :age 41 ; :name "Bob" .
:cy a :Person .
"""


@pytest.fixture
def shop(tmp_path):
    path = tmp_path / "my shop?.sqlite"
    connection = sqlite3.connect(path)
    connection.executescript(";".join(SHOP))
    connection.close()
    return path


def test_a_binary_key_is_spelled_alike_in_every_table(tmp_path):
    connection = sqlite3.connect(tmp_path / "keys.db")
    connection.executescript("""
        create table owner (id blob primary key, age real);
        create table pet (id integer primary key, owner blob references owner);
        insert into owner values (x'4100', 1), (x'4120', 2), (x'0000', 3), (x'fffe', 4);
        insert into pet values (1, x'4100'), (2, x'4120'), (3, x'0000')""")
    connection.close()
    labels = read(tmp_path / "keys.db").domains["owner"].labels.tolist()
    assert labels == ["0x0000", "0x4120", "0xfffe", "A"]


def test_a_sql_database_needs_no_options(shop, listed):
    before = shop.read_bytes()
    database = read(shop)
    assert {table.name: table.kind for table in database.tables} == {
        "entry": "facts",
        "track_genre": "classes",
        "track_mood": "classes",
        "track_seconds": "measurements",
        "track_released": "classes",
        "track_live": "facts",
    }
    genres = database.table("track_genre")
    assert genres.domains[0] is database.table("entry").domains[1]
    assert (genres.shape, genres.blanks.tolist()) == ((4, 3), [[3], [0]])
    assert listed(database.table("track_released"))[0] == ("1", "2020-01", 1)
    assert "track: 4 rows, keyed by id, named by title; genre has 1 blank" in describe(database)
    assert shop.read_bytes() == before
    assert len(read_more(shop, database).tables) == 6


def test_a_sqlite_url_creates_nothing(tmp_path):
    with pytest.raises(Error, match="Cannot read"):
        read(f"sqlite:///{tmp_path}/absent.db")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "rest", ["me:s3cr3t@/db", "me:s3@cr3t@/db", "me:s3/cr?3t@/db", "/db?password=s3cr3t"]
)
@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "nonsense"])
def test_a_password_never_reaches_a_message(scheme, rest, monkeypatch):
    def refuse(url, **_):
        raise sqlalchemy.exc.ArgumentError(f"refused {url.render_as_string(False)} {url.password}")

    monkeypatch.setattr(sqlalchemy, "create_engine", refuse)
    with pytest.raises(Error) as refusal:
        read(f"{scheme}://{rest}")
    shown = "".join(traceback.format_exception(refusal.value))
    assert "s3" not in shown and "3t" not in shown


def test_postgres_gives_what_sqlite_gives(shop, contents):
    if not (address := os.environ.get("LATENTDB_TEST_POSTGRES")):
        pytest.skip("LATENTDB_TEST_POSTGRES names no server")
    url = sqlalchemy.make_url(address).set(drivername="postgresql+psycopg")
    schema = f"test_{uuid.uuid4().hex}"
    url = url.update_query_dict({"options": f"-csearch_path={schema}"})
    url = url.set(password=url.password or "unchecked")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        for statement in (f"create schema {schema}", *SHOP):
            connection.exec_driver_sql(statement)
    try:
        database = read(url.set(drivername="postgresql").render_as_string(hide_password=False))
    finally:
        with engine.begin() as connection:
            connection.exec_driver_sql(f"drop schema {schema} cascade")
    assert contents(database) == contents(read(shop))
    assert url.password not in json.dumps([database.options, describe(database)])


def test_a_missing_extra_names_its_command(tmp_path, monkeypatch):
    (path := tmp_path / "graph.nt").write_text("<a:a> <a:b> <a:c> .\n")
    monkeypatch.setitem(sys.modules, "pyoxigraph", None)
    with pytest.raises(Error, match=r'pip install "\.\[rdf\]"'):
        read(path)


@pytest.mark.parametrize(
    ("scheme", "package"),
    [("mysql", '"pymysql[rsa]"'), ("mariadb", '"pymysql[rsa]"'), ("mysql+mysqldb", "mysqlclient")],
)
def test_a_missing_driver_names_its_package(scheme, package, monkeypatch):
    for module in ("pymysql", "MySQLdb"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(Error) as refusal:
        read(f"{scheme}://me:s3cr3t@/db")
    assert str(refusal.value).endswith(f"run pip install {package}.")


def test_a_mysql_url_must_name_a_database():
    with pytest.raises(Error, match="names no database"):
        read("mysql://me:s3cr3t@/")


def test_files_with_one_header_are_one_table(write, listed):
    files = [write("a,count\nx,1\n", "jan.csv"), write("COUNT\tA\n2\tx\n3\ty\n", "feb.tsv")]
    assert listed(read(files)) == [("x", 3), ("y", 3)]
    assert [table.name for table in read({"p": files[0], "q": files[1]}).tables] == ["p", "q"]
    with pytest.raises(Error, match=r"mar.csv, line 3"):
        read([*files, write("a,count\nx,1\nx,-1\n", "mar.csv")])


@pytest.fixture
def folder(write):
    write("user_id,film,rating\n1,1,5\n1,2,3\n2,1,4\n", "films/ratings.csv")
    write("id,name,weight,job\n1,a,70,x\n2,b,80,x\n3,c,75,y\n4,d,60,y\n", "films/users.csv")
    write("id,year,title\n1,1990,u\n2,1995,v\n", "films/films.csv")
    return write("Notes.", "films/README.txt").parent


def test_a_folder_of_related_files(folder):
    database = read(folder)
    assert [t.name for t in database.tables] == ["films", "ratings", "users_weight", "users_job"]
    users, films = database.table("ratings").domains
    assert users is database.table("users_job").domains[0]
    assert films is database.table("films").domains[0] is not users
    assert read(folder, keys="ratings.film").table("ratings").keys == ("film",)
    with pytest.raises(Error, match="No table has the column 'stars'"):
        read(folder, value="stars")


def test_a_folder_with_a_split_is_not_read_whole(write):
    write("a,b\nx,y\n", "split/train.csv")
    with pytest.raises(Error, match=r"training and test files.*train.csv$"):
        read(write("a,b\nx,z\n", "split/test.csv").parent)


def test_a_wide_table_with_a_composite_key(listed):
    frame = {"shop": list("aab"), "day": [1, 2, 1], "sold": [3, 4, 5], "sky": ["sun", "", "sun"]}
    sold, sky = read(frame, attributes="sold,sky").tables
    assert listed(sold) == [("a", "1", 3), ("a", "2", 4), ("b", "1", 5)]
    assert (sky.keys, sky.blanks.T.tolist()) == (("shop", "day", "sky"), [[0, 1, 0]])


def test_a_workbook(tmp_path, listed, write):
    book = openpyxl.Workbook()
    day = datetime.datetime(2024, 1, 31)
    for row in (
        ["Sales"],
        [],
        [None, "shop", "day", "count"],
        [None, 7, day, 2],
        [],
        [None, "007", day, 3],
    ):
        book.active.append(row)
    book.create_sheet("empty")
    book.save(tmp_path / "sales.xlsx")
    assert listed(read(tmp_path / "sales.xlsx")) == [
        ("007", "2024-01-31", 3),
        ("7", "2024-01-31", 2),
    ]
    book.active.append([None, 8, day, -1])
    book.save(tmp_path / "sales.xlsx")
    with pytest.raises(Error, match="row 7, column 'count'"):
        read(tmp_path / "sales.xlsx")
    with pytest.raises(Error, match="as a workbook"):
        read(write("a,b\n", "fake.xlsx"))


def test_a_graph_with_types_literals_and_classes(write, listed):
    labels = "".join(
        f"http://example.org/{who},{team}\n" for who, team in [("ann", "x"), ("bob", "y")]
    )
    database = read([write(GRAPH, "graph.ttl"), write("person,team\n" + labels, "teams.csv")])
    graph, age, teams = database.tables
    assert graph.domains[0] is age.domains[0] is teams.domains[0]
    assert listed(age) == [("http://example.org/ann", 30), ("http://example.org/bob", 41)]
    assert graph.types[0].shape == (3, 1, 3)  # only persons know, and are known
    assert "constant: name." in describe(database)
    with pytest.raises(Error, match=r"line \d"):
        read(write("<a> <b>\n", "bad.nt"))


def test_a_schema_reads_back_to_the_same_database(shop, folder, write, contents):
    log = write('a b,"t, é",n,w\nx,2024-01-01,2,1\nx,2024-02-01,3,2\n', "log.csv")
    cases = [
        (shop, {}),
        (folder, {}),
        (write(GRAPH, "graph.ttl"), {}),
        (write("a\tr\tb\nb\tr\tc\n", "bare.tsv"), {"types": "observed"}),
        (log, {"value": "n", "weight": "w", "bin": {"t, é": "week"}, "prefer": "facts"}),
        (np.eye(3), {"keys": "a,b", "same": "a,b"}),
    ]
    for source, options in cases:
        database = read(source, **options)
        again = read(source, schema=write(schema_text(database), "schema.toml"))
        assert contents(again) == contents(database)


def test_an_edited_schema(shop, write):
    text = '[tables.entry]\nlikelihood = "poisson"\nimportance = 2\nkind = "counts"\n'
    table = read(shop, schema=write(text, "schema.toml")).table()
    assert (table.kind, table.likelihood, table.importance) == ("counts", "poisson", 2)
    for old, new, message in [
        ("kind", "knid", "unknown option 'knid'"),
        ("entry", "entries", "has a table 'entries'"),
        ("= 2", "= -2", "entry: importance must be a positive number"),
        ("= 2", "= ", "line 3"),
    ]:
        with pytest.raises(Error, match=message):
            read(shop, schema=write(text.replace(old, new), "schema.toml"))
