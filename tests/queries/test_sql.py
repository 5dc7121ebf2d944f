"""Names, constants, ordering and refusals."""

import re

import numpy as np
import pytest
from pandas import DataFrame, Timestamp

from latentdb import fit
from latentdb.errors import Error
from latentdb.tables import Box
from queries.dense import Dense, domain, query, triples

NAMES = domain("names", ["ann", "O'Hara", "007"])
SIZES = domain("size", ["-1", "2", "10"], "number")
DAYS = domain("day", ["2020-01-31", "2020-02-01"], "date")
HOURS = domain("hour", ["2020-03-01 09:00", "2020-03-01 10:00"], "date")
GRID = np.arange(1, 10).reshape(3, 3) / 10
SOURCES = [
    triples(NAMES, **{"r": GRID, "/film/part of": GRID / 2, "Is": GRID / 4, "is": GRID / 5}),
    Dense("Shoes", {"Who": NAMES, "size": SIZES}, GRID),
    Dense("mail", {"who": NAMES, "day": DAYS}, GRID[:, :2] * 10, "counts", value="count"),
    Dense("open", {"hour": HOURS}, [0.5, 0.25]),
    Dense(
        "edges",
        {"head": NAMES, "link": domain("link", ["r", "near"]), "tail": NAMES},
        np.stack([GRID / 8, GRID], axis=1),
        relation=1,
    ),
]


def column(sql):
    return query(sql, SOURCES).iloc[:, 0].tolist()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select WHO from shoes", ["007", "O'Hara", "ann"]),
        ("SELECT size FROM shoes ORDER BY size", [-1, 2, 10]),
        ("SELECT size AS s FROM shoes ORDER BY s DESC LIMIT 2 OFFSET 1;", [2, -1]),
        ("SELECT size FROM shoes ORDER BY probability LIMIT 1", [-1]),
        ("SELECT size FROM shoes LIMIT 0", []),
        ("SELECT probability, hour FROM open ORDER BY 1", [0.25, 0.5]),
        ("SELECT probability AS p, hour FROM open ORDER BY p", [0.25, 0.5]),
        ("SELECT probability FROM open UNION SELECT probability FROM open", [0.625]),
        ("SELECT size FROM shoes WHERE size = (2)", [2]),
        ("SELECT size FROM shoes WHERE size > 3", [10]),
        ("SELECT size FROM shoes WHERE size = 2.0", [2]),
        ("SELECT size FROM shoes WHERE size BETWEEN -1 AND '9' ORDER BY 1", [-1, 2]),
        ("SELECT size FROM shoes WHERE size NOT IN (-1, 10)", [2]),
        ("SELECT a.size FROM shoes a, shoes b WHERE a.size < b.size ORDER BY a.size", [-1, 2]),
        ("SELECT size FROM shoes WHERE size = '2'", [2]),
        ("SELECT size FROM shoes WHERE size IN ('2', 'big')", [2]),
        ("SELECT size FROM shoes WHERE size <> 'big' ORDER BY ALL DESC", [10, 2, -1]),
        ("SELECT who FROM shoes WHERE who = 7 OR who = 'ann'", ["ann"]),
        ("SELECT who FROM shoes WHERE who ILIKE '%h%'", ["O'Hara"]),
        ("SELECT size + 1 FROM shoes WHERE who = 'ann'", [11, 3, 0]),
        ("SELECT who FROM shoes WHERE size = 2 AND probability < 0.6", ["O'Hara", "ann"]),
        (
            "SELECT who FROM shoes WHERE size = 2 AND (probability > 0.6 OR who = 'ann')",
            ["007", "ann"],
        ),
        ("SELECT round(10 * probability) FROM shoes WHERE who = 'ann' AND size = 2", [2]),
        ("SELECT size FROM shoes WHERE who = 'ann' ORDER BY -size * probability", [10, 2, -1]),
        ("SELECT who FROM shoes ORDER BY length(who) DESC LIMIT 1", ["O'Hara"]),
        ("SELECT size FROM shoes ORDER BY size FETCH FIRST 1 ROW ONLY", [-1]),
        ("SELECT size FROM shoes ORDER BY size LIMIT 34 PERCENT", [-1]),
        ("WITH shoes AS (SELECT size FROM shoes WHERE size > 5) FROM Shoes", [10]),
        ("SELECT n FROM shoes AS t(w, n) WHERE w = 'ann' LIMIT 1", [10]),
        ("SELECT 1 + 1", [2]),
        ("SELECT who FROM shoes WHERE who IN ('O''Hara', '007')", ["007", "O'Hara"]),
        (
            "SELECT day FROM mail WHERE day >= DATE '2020-02-01 00:00' LIMIT 1",
            [Timestamp("2020-02-01")],
        ),
        ("SELECT hour FROM open WHERE hour > '2020-03-01 09:30'", [Timestamp("2020-03-01 10:00")]),
        ("SELECT count FROM mail WHERE who = 'ann' ORDER BY count DESC", [2, 1]),
        ("SELECT SUM(count) FROM mail GROUP BY day ORDER BY SUM(count)", [12, 15]),
        ("SELECT COUNT(*) AS n, SUM(count) FROM mail WHERE count > 4", [3]),
        (
            "SELECT probability FROM \"/film/part of\" WHERE subject = 'ann' AND object = 'ann'",
            [0.05],
        ),
        ("SELECT probability FROM \"Is\" WHERE subject = 'ann' AND object = 'ann'", [0.025]),
        ("SELECT probability FROM edges.r WHERE head = 'ann' AND tail = 'ann'", [0.0125]),
        ("SELECT object FROM NEAR WHERE subject = 'ann' LIMIT 1", ["007"]),
        (
            "(SELECT size FROM shoes) UNION (SELECT size FROM shoes) ORDER BY size",
            [-1, 2, 10],
        ),
    ],
)
def test_results(sql, expected):
    assert column(sql) == expected


def test_column_names():
    def names(sql):
        return list(query(sql, SOURCES).columns)

    assert names("SELECT * FROM near") == ["head", "tail", "probability"]
    assert names("SELECT * FROM near WHERE subject = 'ann'") == ["head", "tail", "probability"]
    assert names("SELECT object, Head FROM near") == ["object", "Head", "probability"]
    assert names("SELECT COUNT(*), MAX(count) FROM mail") == ["count", "max(count)", "probability"]
    assert names("SELECT a.who, b.who FROM shoes a, mail b") == ["a.who", "b.who", "probability"]
    joined = names("SELECT * FROM shoes JOIN mail USING (who)")
    assert joined == ["Who", "size", "day", "count", "probability"]


def test_a_column_named_probability_is_never_mistaken_for_the_chance():
    sources = [Dense("t", {"who": NAMES}, [3, 1, 2], "measurements", value="probability")]
    frame = query("SELECT probability FROM t WHERE probability > 1 ORDER BY 1", sources)
    assert frame.to_dict("list") == {"probability": [2, 3], "probability_": [1, 1]}


def test_an_absent_constant_matches_nothing_with_a_remark(caplog):
    assert column("SELECT size FROM shoes WHERE who = 'anne'") == []
    assert caplog.messages == ["Shoes.Who has no value 'anne'. Did you mean 'ann'?"]
    caplog.clear()
    assert column("SELECT who FROM shoes WHERE size IN (2, 3, 'x') LIMIT 1") == ["007"]
    assert caplog.messages == ["Shoes.size has no value 3, 'x'."]


def test_dates_are_compared_by_value_in_a_domain_that_is_out_of_order():
    sources = [
        Dense("t", {"day": domain("day", ["Apr 1 2010", "Jan 1 2000", "Jan 1 2010"])}, [0.5] * 3)
    ]
    later = query("SELECT day FROM t WHERE day >= '2010-01-01' ORDER BY 1", sources)
    assert later["day"].tolist() == [Timestamp("2010-01-01"), Timestamp("2010-04-01")]
    assert len(query("SELECT day FROM t WHERE day = '1 JAN 2000'", sources)) == 1


def test_too_few_cells_to_calibrate_is_not_blamed_on_an_option():
    model = fit({"a": list("xxy"), "b": list("pqp")}, model="cp(1)")
    with pytest.raises(Error, match="too few true or false cells") as refusal:
        model.query("SELECT a FROM data")
    assert "--no-calibrate" not in str(refusal.value)


def test_values_exist_only_within_their_types():
    box = Box((np.array([0, 2], np.int32), np.array([1], np.int32)))
    source = Dense("t", {"a": NAMES, "b": NAMES}, GRID, "measurements", value="v", types=(box,))
    rows = query("SELECT * FROM all_cells(t) ORDER BY v", [source]).to_numpy().tolist()
    assert rows == [["ann", "O'Hara", 0.2, 1], ["007", "O'Hara", 0.8, 1]]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("", "one SELECT"),
        ("SELECT 1 FROM shoes; SELECT 2 FROM shoes", "one SELECT"),
        ("SELECT who FROM shoes WHERE (", "line 1"),
        ("SELECT 'who FROM shoes", "quote"),
        ("SELECT who FROM shoes UNION SELECT who, day FROM mail", "same number"),
        ("SELECT who FROM shoes UNION SELECT who FROM mail ORDER BY day", "selected column"),
        ("SELECT SUM(who) FROM mail", "sum(VARCHAR)"),
        ("SELECT who, COUNT(*) FROM mail", "GROUP BY"),
        ("SELECT who FROM shoes ORDER BY 2", "no column 2"),
        ("SELECT SUM(probability) FROM shoes", "outside aggregates"),
        ("SELECT * FROM (SELECT who FROM shoes WHERE probability < 1)", "outermost"),
        ("SELECT COLUMNS('w.*') FROM shoes", "Name the columns"),
        ('SELECT who FROM shoes WHERE who = "ann"', '"ann" not found'),
        ("SELECT whom FROM shoes", '"whom" not found'),
        ("SELECT who FROM shoes WHERE size < 'big'", "'big'"),
        ("SELECT who FROM shoes WHERE who < 3", "Cannot compare"),
        ("SELECT who FROM shoe", "Did you mean 'Shoes'"),
        ("SELECT * FROM r", "several tables"),
        ('SELECT * FROM "IS"', "several tables"),
        ("SELECT day FROM mail a, mail b", "mbiguous"),
        ("SELECT * FROM all_cells(mail, shoes)", "one table"),
        ("SELECT * FROM true_cells(mail)", "true and false"),
        ("SELECT who FROM shoes LIMIT -1", "negative"),
    ],
)
def test_refusals_name_their_cause(sql, message):
    with pytest.raises(Error, match=re.escape(message)):
        query(sql, SOURCES)


def test_names_from_a_file_follow_their_keys():
    likes = DataFrame({"user": list("aabbc"), "film": ["f1", "f2", "f1", "f3", "f2"]})
    model = fit({"likes": likes}, model="bias", calibrate=False, threads=1)
    names = DataFrame({"film": ["f1", "f2"], "title": ["Up", "Jaws"]})
    sql = "SELECT film AS f, COUNT(*) FROM likes GROUP BY 1 ORDER BY 1"
    frame = model.query(sql, missing=0, names=names)
    assert list(frame) == ["f", "f_name", "count", "probability"]
    assert frame["f_name"].tolist() == ["Up", "Jaws", ""]
