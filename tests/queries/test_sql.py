"""Names, constants, ordering and refusals."""

import re

import numpy as np
import pytest

from latentdb import fit
from latentdb.errors import Error
from latentdb.queries import query
from latentdb.tables import Box
from queries.dense import Dense, domain, triples

NAMES = domain("names", ["ann", "O'Hara", "007"])
SIZES = domain("size", ["-1", "2", "10"], "number")
DAYS = domain("day", ["2020-01-31", "2020-02-01"], "date")
HOURS = domain("hour", ["2020-03-01T09", "2020-03-01T10"], "date")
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
        ("SELECT size FROM shoes ORDER BY size", ["-1", "2", "10"]),
        ("SELECT size AS s FROM shoes ORDER BY s DESC LIMIT 2 OFFSET 1;", ["2", "-1"]),
        ("SELECT size FROM shoes ORDER BY probability LIMIT 1", ["-1"]),
        ("SELECT size FROM shoes LIMIT 0", []),
        ("SELECT probability, hour FROM open ORDER BY 1", [0.25, 0.5]),
        ("SELECT probability AS p, hour FROM open ORDER BY p", [0.25, 0.5]),
        ("SELECT probability FROM open UNION SELECT probability FROM open", [0.625]),
        ("SELECT size FROM shoes WHERE size = (2)", ["2"]),
        ("SELECT size FROM shoes WHERE size > 3", ["10"]),
        ("SELECT size FROM shoes WHERE size = 2.0", ["2"]),
        ("SELECT size FROM shoes WHERE size BETWEEN -1 AND '9' ORDER BY 1", ["-1", "2"]),
        ("SELECT size FROM shoes WHERE size NOT IN (-1, 10)", ["2"]),
        ("SELECT a.size FROM shoes a, shoes b WHERE a.size < b.size ORDER BY a.size", ["-1", "2"]),
        ("SELECT who FROM shoes WHERE who IN ('O''Hara', '007')", ["007", "O'Hara"]),
        ("SELECT day FROM mail WHERE day >= DATE '2020-02-01 00:00'", ["2020-02-01"]),
        ("SELECT hour FROM open WHERE hour > '2020-03-01 09:30'", ["2020-03-01T10"]),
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
            ["-1", "2", "10"],
        ),
    ],
)
def test_results(sql, expected):
    assert column(sql) == expected


def test_column_names():
    def names(sql):
        return list(query(sql, SOURCES).columns)

    assert names("SELECT * FROM near") == ["head", "tail", "probability"]
    assert names("SELECT a.who, b.who FROM shoes a, mail b") == ["a.who", "b.who", "probability"]
    joined = names("SELECT * FROM shoes JOIN mail USING (who)")
    assert joined == ["Who", "size", "day", "count", "probability"]


def test_a_column_named_probability_is_never_mistaken_for_the_chance():
    sources = [Dense("t", {"who": NAMES}, [3, 1, 2], "measurements", value="probability")]
    assert query("SELECT probability AS p FROM t ORDER BY p", sources)["p"].tolist() == [1, 2, 3]
    with pytest.raises(Error, match="rename one with AS"):
        query("SELECT probability FROM t", sources)


def days(labels, condition):
    sources = [Dense("t", {"day": domain("day", labels)}, [0.5] * len(labels)), *SOURCES]
    return query(f"SELECT t.day FROM t, mail WHERE {condition} ORDER BY 1", sources).day.tolist()


def test_dates_are_compared_by_value_in_a_domain_that_is_out_of_order():
    labels = ["Apr 1 2010", "Jan 1 2000", "Jan 1 2010"]
    assert days(labels, "t.day >= '2010-01-01'") == ["Jan 1 2010", "Apr 1 2010"]
    assert days(labels, "t.day = '1 JAN 2000'") == ["Jan 1 2000"]


@pytest.mark.parametrize(
    "condition",
    [
        "t.day >= '2010-01-01'",
        "'Jan 1 2010' < t.day",
        "t.day BETWEEN '2010-01' AND '2011-01'",
        "t.day < DATE '20100101'",
        "t.day < mail.day",
    ],
)
@pytest.mark.parametrize("labels", [["Q1 2000", "Q2 2000"], ["2000-01-01", "soon"]])
def test_a_date_is_not_compared_with_text(labels, condition):
    with pytest.raises(Error, match=r"label '(Q1 2000|soon)' is not a date"):
        days(labels, condition)


def test_text_order_serves_text_and_one_iso_form():
    assert days(["2000-00-00", "2011-02-30"], "t.day > '2010-01-01'") == ["2011-02-30"]
    assert days(["Q1", "Q2"], "t.day > 'Q1'") == ["Q2"]


def test_too_few_cells_to_calibrate_is_not_blamed_on_an_option():
    model = fit({"a": list("xxy"), "b": list("pqp")}, model="cp(1)")
    with pytest.raises(Error, match="too few true or false cells") as refusal:
        model.query("SELECT a FROM data")
    assert "--no-calibrate" not in str(refusal.value)


def test_values_exist_only_within_their_types():
    box = Box((np.array([0, 2], np.int32), np.array([1], np.int32)))
    source = Dense("t", {"a": NAMES, "b": NAMES}, GRID, "measurements", value="v", types=(box,))
    rows = query("SELECT * FROM t", [source]).to_numpy().tolist()
    assert rows == [["ann", "O'Hara", 0.2, 1], ["007", "O'Hara", 0.8, 1]]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("", "one SELECT"),
        ("SELECT 1 FROM shoes; SELECT 2 FROM shoes", "one SELECT"),
        ("SELECT who FROM shoes WHERE (", "line 1"),
        ("SELECT 'who FROM shoes", "quote"),
        ("DELETE FROM shoes", "DELETE"),
        ("SELECT 1", "without FROM"),
        ("WITH t AS (SELECT 1) SELECT * FROM t", "WITH"),
        ("SELECT * FROM (SELECT * FROM shoes) t", "subquery"),
        ("SELECT 1 FROM shoes LEFT JOIN mail USING (who)", "LEFT JOIN"),
        ("SELECT 1 FROM shoes NATURAL JOIN mail", "NATURAL JOIN"),
        ("SELECT who FROM shoes UNION ALL SELECT who FROM mail", "UNION ALL"),
        ("SELECT who FROM shoes EXCEPT SELECT who FROM mail", "EXCEPT"),
        ("SELECT who FROM shoes UNION SELECT who, day FROM mail", "same number"),
        ("SELECT who FROM shoes UNION SELECT COUNT(*) FROM mail", "UNION of"),
        ("SELECT who FROM shoes UNION (SELECT who FROM mail LIMIT 1)", "LIMIT"),
        ("SELECT who FROM shoes GROUP BY who HAVING COUNT(*) > 1", "HAVING"),
        ("SELECT who FROM shoes GROUP BY ROLLUP (who)", "ROLLUP"),
        ("SELECT AVG(count) FROM mail", "AVG"),
        ("SELECT COUNT(*) OVER () FROM mail", "WINDOW"),
        ("SELECT SUM(who) FROM mail", "SUM needs numbers"),
        ("SELECT who, COUNT(*) FROM mail", "GROUP BY"),
        ("SELECT DISTINCT count FROM mail", "keys too"),
        ("SELECT DISTINCT ON (who) day FROM mail", "ON"),
        ("SELECT size + 1 FROM shoes", "size + 1"),
        ("SELECT who FROM shoes WHERE who LIKE 'a%'", "LIKE"),
        ("SELECT who FROM shoes WHERE who IN (SELECT who FROM mail)", "IN"),
        ("SELECT who FROM shoes WHERE size = 2 OR EXISTS (SELECT 1 FROM mail)", "EXISTS inside"),
        ("SELECT who FROM shoes WHERE EXISTS (SELECT COUNT(*) FROM mail)", "COUNT"),
        ("SELECT who FROM shoes WHERE probability > 0.5", "ORDER BY can use it"),
        ("SELECT who FROM shoes WHERE who = 'anne'", "Did you mean 'ann'"),
        ("SELECT who FROM shoes WHERE who = 7", "no label '7'"),
        ('SELECT who FROM shoes WHERE who = "ann"', "single quotes"),
        ("SELECT who FROM shoes WHERE size < 'big'", "column of numbers"),
        ("SELECT who FROM shoes WHERE who < 3", "only one is a number"),
        ("SELECT who FROM shoe", "Did you mean 'Shoes'"),
        ("SELECT * FROM r", "several tables"),
        ('SELECT * FROM "IS"', "several tables"),
        ("SELECT day FROM mail a, mail b", "ambiguous"),
        ("SELECT 1 FROM mail, mail", "alias"),
        ("SELECT who AS probability FROM mail", "rename"),
        ("SELECT who FROM shoes ORDER BY size", "among the selected"),
        ("SELECT who FROM shoes LIMIT -1", "whole number"),
        ("SELECT who FROM shoes LIMIT 10 PERCENT", "PERCENT"),
        ("SELECT who FROM shoes FETCH FIRST 1 ROW ONLY", "FETCH"),
    ],
)
def test_refusals_name_their_cause(sql, message):
    with pytest.raises(Error, match=re.escape(message)):
        query(sql, SOURCES)
