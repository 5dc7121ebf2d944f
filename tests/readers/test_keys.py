"""Primary and foreign keys, declared or found."""

import numpy as np
import pandas as pd
import pytest

from latentdb.readers import describe, read, read_records
from latentdb.tables import ForeignKey


@pytest.fixture
def folder(write):
    def folder(**frames):
        for name, columns in frames.items():
            path = write(pd.DataFrame(columns).to_csv(index=False), f"tables/{name}.csv")
        return path.parent

    return folder


def structure(database):
    return {
        one.name: (one.keys, {(key.columns, key.table) for key in one.references})
        for one in database.records
    }


def named(database, name):
    return next(one for one in database.records if one.name == name)


def test_a_folder_gives_its_keys(folder):
    rng, n = np.random.default_rng(0), np.arange(120)
    path = folder(
        categories={"id": [1, 2, 3], "name": ["tea", "jam", "oil"]},
        products={
            "sku": [f"P-{i}" for i in range(30)],
            "category_id": n[:30] % 3 + 1,
            "size": n[:30] % 2 + 1,
        },
        orders={
            "day": ["2024-01-01", "2024-02-01"] * 20,
            "OrderID": n[:40],
            "clerk_id": n[:40] % 2 + 7,
        },
        staff={"id": [6, 7, 8], "reports_to": [None, 6, 6], "age": [60, 7, 8]},
        lines={
            "OrderID": n // 3,
            "line": n % 3,
            "item": [f"P-{i % 30}" for i in n],
            "price": rng.random(120),
        },
        returns={"id": n[:25], "OrderID": n[:25], "line": n[:25] % 3, "why": list("abcde") * 5},
    )
    database = read(path)
    assert structure(database) == {
        "categories": (("id",), set()),
        "products": (("sku",), {(("category_id",), "categories")}),
        "orders": (("OrderID",), {(("clerk_id",), "staff")}),
        "staff": (("id",), {(("reports_to",), "staff")}),
        "lines": (("OrderID", "line"), {(("OrderID",), "orders"), (("item",), "products")}),
        "returns": (("id",), {(("OrderID",), "orders"), (("OrderID", "line"), "lines")}),
    }
    assert "Found in lines: the key (OrderID, line); OrderID refers to orders.OrderID" in describe(
        database
    )
    assert len({named(database, name).domains.get("id") for name in ("staff", "returns")}) == 2


@pytest.mark.parametrize("key", ["id", "code"])
def test_lists_with_one_header_stay_apart(key, folder, write):
    n = np.arange(60)
    path = folder(
        brands={key: ["a", "b"], "name": ["Acme", "Bolt"]},
        colours={key: ["a", "c", "d"], "name": ["amber", "cyan", "dun"]},
        items_1={"id": n[:30], "brand": ["a", "b"] * 15, "colour": ["a", "c", "d"] * 10},
        items_2={"id": n[30:], "brand": ["a", "b"] * 15, "colour": ["a", "c", "d"] * 10},
    )
    write('About these files,\nwhich are not a table, at all, "', "tables/README-2024.txt")
    assert structure(read(path)) == {
        "brands": ((key,), set()),
        "colours": ((key,), set()),
        "items_1": (("id",), {(("brand",), "brands"), (("colour",), "colours")}),
    }


def test_columns_may_begin_with_their_tables_initials(folder):
    n = np.arange(40)
    path = folder(
        part={"p_partkey": n, "p_size": n % 7},
        supplier={"s_suppkey": n[:4], "s_debt": n[:4] / 3},
        partsupp={"ps_partkey": n // 2, "ps_suppkey": n % 4, "ps_cost": n / 7},
    )
    assert structure(read(path))["partsupp"] == (
        ("ps_partkey", "ps_suppkey"),
        {(("ps_partkey",), "part"), (("ps_suppkey",), "supplier")},
    )


def test_people_are_named_by_what_they_do(folder, write):
    n = np.arange(40)
    path = folder(
        users={"id": n + 1, "age": n + 18},
        posts={"id": n + 1, "created_by": n % 9 + 1, "likes": n % 7},
        comments={
            "id": n + 1,
            "post_id": n % 20 + 1,
            "author_id": n % 11 + 1,
            "parent_id": [None, *n[1:] // 2 + 1],
        },
    )
    write("", "tables/drafts.csv")
    assert structure(database := read(path)) == {
        "users": (("id",), set()),
        "posts": (("id",), {(("created_by",), "users")}),
        "comments": (
            ("id",),
            {(("post_id",), "posts"), (("author_id",), "users"), (("parent_id",), "comments")},
        ),
    }
    assert "Did not read drafts.csv" in describe(database)


def test_labels_shared_by_chance_make_no_reference(folder, kinds):
    n, codes = np.arange(40), [f"p{i}" for i in range(40)]
    path = folder(
        planes={"plane": codes, "alias": codes, "year": [*(2000 + n[1:] % 20), "NA"]},
        repairs={"plane": codes * 2, "part": list("ab") * 40},
        flights={"year": 2013, "plane": codes * 2, "delay": np.arange(80) / 7},
    )
    assert kinds(read(path), "planes") == {"year": "measurements"}


def test_a_sparse_tensor_beside_its_entities_keeps_its_keys(folder):
    n = np.arange(40)
    path = folder(
        users={"user": range(20), "age": n[:20] + 20},
        visits={"user": n % 20, "place": list("ab" * 10 + "cd" * 10), "hour": n % 7, "count": 2},
    )
    assert structure(read(path))["visits"] == (("user", "place", "hour"), {(("user",), "users")})


def test_a_key_with_a_decimal_point_is_the_same_entity(folder, sqlite):
    path = folder(
        shops={"shop_id": [1, 2, 3], "region": list("nns")},
        sales={"sale_id": range(4), "shop_id": [1.0, None, 3.0, 3.0]},
    )
    script = """create table shops (shop_id text primary key, region text);
        create table sales (sale_id integer primary key, shop_id integer references shops);
        insert into shops values ('1.00', 'n'), ('2.00', 'n'), ('3.00', 's');
        insert into sales values (0, 1), (1, null), (2, 3), (3, 3)"""
    for source in (path, sqlite(script)):
        sales = named(database := read(source), "sales")
        assert database.domains[sales.domains["shop_id"]].labels.tolist() == ["1", "2", "3"]
        assert database.parents(sales, sales.references[0]).tolist() == [0, -1, 2, 2]
        assert read_records(source, database)[0].codes["shop_id"].tolist() == [0, -1, 2, 2]


@pytest.mark.parametrize(("code", "blanks"), [("NA", 0), ("AM", 2)])
def test_na_is_a_foreign_key_where_the_parent_has_it(code, blanks, folder):
    path = folder(
        continent={"code": [code, "EU", "AF"], "half": list("nns")},
        country={"id": range(6), "continent": ["NA", "EU", "AF"] * 2},
    )
    database = read(path)
    assert database.table("country").blanks.shape[1] == blanks
    assert read_records(path, database)[1].rows["continent"].null_count == blanks


def test_na_is_a_value_where_the_source_has_a_null(sqlite):
    script = """create table t (id integer primary key, zone text);
        insert into t values (1, 'NA'), (2, 'NA'), (3, 'EU'), (4, null), (5, 'EU')"""
    frame = pd.DataFrame({"id": range(5), "zone": ["NA", "NA", "EU", None, "EU"]})
    for database in (read(sqlite(script)), read(frame, attributes="zone")):
        assert (len(database.table()), database.table().blanks.shape[1]) == (4, 1)


def test_a_foreign_key_to_a_unique_column(sqlite):
    script = """create table book (id integer primary key, mark text unique, genre text);
        create table loan (id integer primary key, book text references book (mark));
        insert into book values (1, 'C', 'x'), (2, 'A', 'x'), (3, 'B', 'y');
        insert into loan values (1, 'B'), (2, 'C'), (3, 'B');"""
    loan = named(database := read(sqlite(script)), "loan")
    assert database.parents(loan, loan.references[0]).tolist() == [2, 0, 2]
    assert database.table("loan").domains[1] is database.table("book").domains[0]
    script += """create table note (id integer primary key, book integer references book);
        insert into note values (1, 2), (2, 2), (3, 1)"""
    database = read(sqlite(script, "both.db"))
    children = (named(database, name) for name in ("loan", "note"))
    assert [database.parents(c, c.references[0]).tolist() for c in children] == [
        [2, 0, 2],
        [1, 1, 0],
    ]


def test_a_foreign_key_of_several_columns(sqlite, kinds):
    script = """create table room (house integer, door integer, area real,
            primary key (house, door));
        create table guest (id integer primary key, d integer, h integer, age real,
            foreign key (h, d) references room);
        insert into room values (1, 1, 10), (1, 2, 20), (2, 1, 30);
        insert into guest values (1, 1, 2, 30), (2, 2, 1, 40), (3, 2, 2, 50), (4, 1, null, 60)"""
    guest = named(database := read(sqlite(script)), "guest")
    assert guest.references == (ForeignKey(("h", "d"), "room", ("house", "door")),)
    assert database.parents(guest, guest.references[0]).tolist() == [2, 1, -1, -1]
    assert kinds(database, "guest") == {"d": "classes", "h": "classes", "age": "measurements"}


def test_rows_that_repeat_their_links_keep_their_own_key(sqlite):
    script = """create table a (id integer primary key); create table b (id integer primary key);
        create table sale (id integer primary key, a integer references a, b integer references b,
            price real);
        insert into a values (1), (2); insert into b values (1), (2);
        insert into sale values (1, 1, 1, 5.5), (2, 1, 2, 6), (3, 2, 1, 7);"""
    assert read(sqlite(script)).table("sale_price").keys == ("a", "b")
    script += "insert into sale values (4, 2, 1, 8)"
    assert read(sqlite(script, "more.db")).table("sale_price").keys == ("id",)


def test_a_later_code_is_a_primary_key_but_one_end_of_a_link_is_not():
    codes = [f"AB-{n}" for n in range(30)]
    source = {
        "products": {"colour": list("xyz") * 10, "sku": codes, "price": [1.5, 2.5] * 15},
        "shops": {"id": [1, 2, 3], "town": list("ppq")},
        "stock": {"shop_id": [1, 2, 3] * 10, "sku": codes},
    }
    database = read({name: pd.DataFrame(columns) for name, columns in source.items()})
    assert {own.name: own.keys for own in database.records} == {
        "products": ("sku",),
        "shops": ("id",),
        "stock": ("shop_id", "sku"),
    }
