"""Keys, values, kinds, weights, bins and shared domains."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from latentdb.errors import Error
from latentdb.readers import describe, read, summarize


def column(name, values, **options):
    frame = {"a": ["x"] * len(values), "b": [f"y{n}" for n in range(len(values))], name: values}
    return read(frame, **options).table()


@pytest.mark.parametrize(
    ("name", "values", "options", "kind", "unlisted", "numbers"),
    [
        ("count", ["0", "1"], {}, "counts", "zero", [0, 1]),
        ("value", ["Yes", "no", "TRUE"], {}, "facts", "unknown", [1, 0, 1]),
        ("value", [True, True], {}, "facts", "zero", [1, 1]),
        ("value", [1.0, 0.0], {"unlisted": "zero"}, "facts", "zero", [1, 0]),
        ("rating", [-1, 5], {}, "measurements", "unknown", [-1, 5]),
        ("value", ["red", "7", "red"], {}, "classes", "unknown", [1, 1, 1]),
        ("value", [3, 4], {"kind": "classes"}, "classes", "unknown", [1, 1]),
        ("value", [3, 4], {"prefer": "counts"}, "counts", "zero", [3, 4]),
        (
            "value",
            [3, 4],
            {"prefer": "counts", "kind": "measurements"},
            "measurements",
            "unknown",
            [3, 4],
        ),
        ("count", [0, 4], {"prefer": "facts"}, "facts", "zero", [1]),
        ("value", [0, 1], {"prefer": "counts"}, "counts", "unknown", [0, 1]),
    ],
)
def test_the_value_column_decides_the_kind(name, values, options, kind, unlisted, numbers):
    table = column(name, values, **options)
    assert (table.kind, table.unlisted, table.values.tolist()) == (kind, unlisted, numbers)


@pytest.mark.parametrize("prefer", ["facts", "counts"])
@pytest.mark.parametrize(
    "source",
    [
        {"a": list("xxy"), "b": list("pqp"), "count": [0, 4, 1]},
        {"a": list("xxy"), "b": list("pqp"), "value": [2, 4, 1]},
        {"a": list("xxy"), "b": list("pqp"), "value": [1, 0, 1]},
        np.eye(3),
    ],
)
def test_a_database_is_converted_as_its_source_would_be(source, prefer, listed):
    direct, later = read(source, prefer=prefer), read(read(source), prefer=prefer)
    assert listed(direct) == listed(later)
    assert (later.table().kind, later.table().unlisted) == (prefer, direct.table().unlisted)


def test_a_database_comes_back_as_it_is():
    database = read(np.eye(2))
    assert read(database) is database
    with pytest.raises(Error, match="read already"):
        read(database, keys="a,b")


def test_a_negative_count_is_refused_with_its_line(write):
    path = write("a,b,count\nx,y,2\nx,z,-1\n")
    with pytest.raises(Error, match=r"line 3, column 'count': '-1' is negative"):
        read(path)
    assert read(path, kind="measurements").table().values.tolist() == [2, -1]


def test_repeats(listed):
    rows = {"a": list("yxx"), "b": list("pqq")}
    assert listed(read(rows)) == [("x", "q", 1), ("y", "p", 1)]
    assert listed(read(rows, kind="counts")) == [("x", "q", 2), ("y", "p", 1)]
    assert listed(read(rows | {"count": [1, 2, 3]})) == [("x", "q", 5), ("y", "p", 1)]
    assert listed(read(rows | {"value": [1, 3, 2]})) == [
        ("x", "q", 3),
        ("x", "q", 2),
        ("y", "p", 1),
    ]
    assert read(rows | {"weight": [1, 2, 3]}).table().weights.tolist() == [3, 1]
    assert "Merged 1 repeated fact" in describe(read(rows))


def test_conflicting_evidence_keeps_its_weights():
    table = read({"a": ["x", "x"], "b": ["y", "y"], "value": [1, 0], "weight": [10, 1]}).table()
    assert (table.values.tolist(), table.weights.tolist()) == ([1, 0], [10, 1])
    with pytest.raises(Error, match=r"row 2, column 'weight': '-1' is negative"):
        column("weight", [1, -1])


def test_a_value_of_weight_zero_is_not_kept(listed):
    database = read({"a": list("xxy"), "b": list("ppp"), "count": [2, 99, 7]}, weight=[1, 0, 0])
    assert listed(database) == [("x", "p", 2)]
    assert database.table().blanks.tolist() == [[1], [0]]


def test_empty_values_are_unknown_unless_another_row_fills_them(write, listed):
    database = read(write("a,b,value\nx,p,\nx,q,NA\nx,q,\ny,p,2\ny,p,\n"))
    assert listed(database) == [("y", "p", 2)]
    assert database.table().blanks.tolist() == [[0, 0], [0, 1]]


def test_several_values_and_further_columns(listed):
    frame = {"a": list("yxx"), "h": [1.5, 2, 3], "c": ["u", None, "v"], "n": [7, 8, 9]}
    heights, classes = read(frame, value="h,c", columns=["n"]).tables
    assert (heights.name, classes.keys) == ("data_h", ("a", "c"))
    assert heights.domains[0] is classes.domains[0]
    assert heights.columns["n"].tolist() == [8, 9, 7]
    assert listed(classes) == [("x", "v", 1), ("y", "u", 1)]


def test_integer_identifiers_are_labels_in_order_of_value(write):
    database = read(write("subject,object\n9000000000,5\n10,1\n"))
    domain = database.domains["entity"]
    assert (domain.labels.tolist(), domain.order) == (["1", "5", "10", "9000000000"], "number")


def test_row_order_does_not_change_the_table(listed):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(12, size=(300, 3)), columns=["a", "b", "count"])
    first, second = read(frame), read(frame.sample(frac=1, random_state=1))
    sums = frame.groupby(["a", "b"])["count"].sum()
    assert listed(first) == listed(second) == [(str(a), str(b), n) for (a, b), n in sums.items()]
    assert first.table().cells.flags.c_contiguous and first.table().cells.dtype == np.int32


def test_more_cells_than_an_integer_can_count():
    labels = np.r_[np.arange(60_000)[::-1], 7]
    database = read(dict.fromkeys("abcde", labels), keys="a,b,c,d,e")
    assert (database.table().cells == np.arange(60_000)).all()
    assert json.loads(json.dumps(summarize(database)))["tables"][0]["cells"] == 60_000**5


def corrections(path):
    """The options of each command that the refusal suggests."""
    with pytest.raises(Error) as refusal:
        read(path)
    commands = [shlex.split(line) for line in re.findall("latentdb fit .*", str(refusal.value))]
    assert {words[2] for words in commands} == {str(path)}
    return [{k[2:]: v for k, v in zip(w[3::2], w[4::2], strict=True)} for w in commands]


def test_a_numbered_graph_stops_with_a_command_that_works(write):
    path = write(",subject,object\n0,ann,bob\n1,bob,cy\n2,ann,cy\n3,cy,ann\n", "my data.csv")
    database = read(path, **corrections(path)[0])
    assert describe(database).startswith("Read 4 facts: subject, object (3 entities).")


def test_a_salary_stops_with_a_command_that_works(write):
    path = write("who,job,salary\nann,cook,100\nbob,cook,120\nann,maid,100\n")
    predict, wide, keep = corrections(path)
    assert read(path, **wide).records[0].keys == ("row_number",)
    assert read(path, **predict).table().kind == "measurements"
    assert read(path, **keep).table().shape == (2, 2, 2)


def test_a_raw_time_stops_and_offers_bins(write):
    path = write("a,b,at\n" + "".join(f"x,y{n % 2},{1700000000 + 9000 * n}\n" for n in range(30)))
    assert [read(path, **way).table().shape for way in corrections(path)] == [
        (1, 2),
        (1, 2, 4),
        (1, 2, 30),
    ]


def test_numbered_ratings_are_not_taken_for_a_wide_table(write):
    rng = np.random.default_rng(0)
    rows = (f"{n % 20},{n // 20},{rng.integers(1, 6)},{10**9 + 7000 * n}\n" for n in range(200))
    text = "".join(rows)
    for header, keys in [("", "column1,column2,column3"), ("who,film,rating,at\n", "who,film")]:
        assert {"keys": keys} in corrections(write(header + text))


def test_only_commands_that_work_are_offered(write):
    with pytest.raises(Error, match=r"To predict pay, first mend this:\n.*line 2"):
        read(write('who,job,pay\nann,cook,"1,200"\nbob,cook,"1,300"\nann,maid,90\n'))


def test_too_many_keys_are_refused():
    columns = {name: ["x"] for name in "abcdefghijklmnopq"}
    with pytest.raises(Error, match="17 keys, and the limit is 16"):
        read(columns, keys=list(columns))


def test_a_command_works_though_a_name_holds_a_comma(write):
    path = write('who,"job, now",pay\nann,cook,100\nbob,cook,120\nann,maid,100\n')
    assert read(path, **corrections(path)[0]).table().keys == ("who", "job, now")


def test_subject_and_object_are_never_doubted():
    assert len(read({"subject": np.arange(50), "object": np.arange(50) + 1}).table()) == 50


@pytest.mark.parametrize(
    ("size", "raw", "labels"),
    [
        (
            "week",
            ["2024-12-29", "2024-12-30", "2025-01-13"],
            ["2024-12-23", "2024-12-30", "2025-01-06", "2025-01-13"],
        ),
        (
            "day",
            ["2024-02-28T23:30:00-05:00", "2024-03-01 00:10Z"],
            ["2024-02-28", "2024-02-29", "2024-03-01"],
        ),
        (
            "day",
            pd.to_datetime(["2024-02-28 23:30"]).tz_localize("America/New_York"),
            ["2024-02-28"],
        ),
        ("hour", [0, 3599, 7200], ["1970-01-01 00:00", "1970-01-01 01:00", "1970-01-01 02:00"]),
        ("month", ["31/01/2024", "01/03/2024"], ["2024-01", "2024-02", "2024-03"]),
        ("month", ["1/31/2024 9:05 PM", "2/1/2024"], ["2024-01", "2024-02"]),
        ("year", ["31 Jan 2023", "1 May 2024"], ["2023", "2024"]),
        ("day", [20240131, 20240201], ["2024-01-31", "2024-02-01"]),
        (0.1, [0.3, 0.59], ["0.3", "0.4", "0.5"]),
        ("10", [-1, 15], ["-10", "0", "10"]),
    ],
)
def test_bins(size, raw, labels):
    assert column("t", raw, bin={"T": size}).domains[2].labels.tolist() == labels


@pytest.mark.parametrize(
    ("raw", "size", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day", "row 1, .* its day or its month first"),
        (["2024-01-01", "2024-01-02", "soon"], "day", "row 3, .* not a date"),
        (["2024-01-01", "2024-02-30"], "day", "row 2, .* not a date"),
        ([45300, 45301], "day", "spreadsheet"),
        ([1700000000000], "day", "too large for epoch seconds"),
        ([0, 10**9], "1", "limit is 1,000,000"),
        ([0], "fortnight", "use hour, day"),
    ],
)
def test_doubtful_bins_are_refused(raw, size, message):
    with pytest.raises(Error, match=message):
        column("t", raw, bin=[f"t={size}"])


def test_shared_domains():
    text = {"from": list("abca"), "to": list("bcdc")}
    numbers = {"from": [1, 2, 3, 1], "to": [2, 3, 4, 3]}
    assert read(text).table().pair == (0, 1)
    assert read(text, same="none").table().pair is None
    assert read(numbers).table().pair is None
    assert "--same from,to" in describe(read(numbers))
    for same in ("from,TO", ["from", "to"], ["data.from,to"], [("from", "to")]):
        assert read(numbers, same=same).table().shape == (4, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": "a,z"}, "no column 'z'; its columns are a, b"),
        ({"keys": "a,b", "value": "b"}, "two roles"),
        ({"kind": "fact"}, "use one of facts"),
        ({"kind": "measurements"}, "--value"),
        ({"same": "a,z"}, "not a key"),
        ({"bin": "day"}, "COLUMN=SIZE"),
        ({"weight": [1, 2, 3]}, "shape"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Error, match=message):
        read({"a": list("xx"), "b": list("pq")}, **options)


def test_a_column_name_may_hold_a_comma():
    assert read({"name, first": ["x"], "b": ["y"]}, keys=["name, first"]).table().shape == (1,)


def test_mixed_arities(write, listed):
    text = "relation,a,b,c\nknows,x,y,\nknows,y,z,\ngave,x,y,z\ngave,w,z,\ngave,,y,x\n"
    database = read(write(text))
    table = database.table()
    assert listed(table) == [
        ("gave", "x", "y", "z", 1),
        ("knows", "x", "y", "", 1),
        ("knows", "y", "z", "", 1),
    ]
    assert [box.shape for box in table.types] == [(1, 3, 3, 3), (1, 3, 3, 1)]
    assert table.types[1].labels[3].tolist() == [0]
    assert "Skipped 2 rows with an empty key" in describe(database)


def test_types_limit_the_candidates():
    facts = [("aspirin", "treats", "flu"), ("brca", "causes", "cancer"), ("opium", "likes", "odd")]
    types = {
        "aspirin": "drug",
        "opium": ["drug", "crop"],
        "flu": "ill",
        "cancer": "ill",
        "brca": "gene",
    }

    def candidates(types):
        table = read(facts, types=types).table()
        box = table.types[table.domains[1].labels.tolist().index("treats")]
        return [table.domains[key].labels[box.labels[key]].tolist() for key in (0, 2)]

    assert candidates(types) == [["aspirin", "opium"], ["cancer", "flu"]]
    assert candidates("observed") == [["aspirin"], ["flu"]]
    with pytest.raises(Error, match="No entity"):
        candidates({"nobody": "drug"})


def test_a_mostly_empty_column_stops_rather_than_losing_the_rows(write):
    path = write("who,what,note\nann,x,\nbob,x,sure\nann,y,\n")
    assert len(read(path, **corrections(path)[0]).table()) == 3


def test_counts_with_thousands_and_a_row_of_totals(write, listed):
    text = 'shop,count\na,"1,234"\nb,6\nTotal,"1,240"\n'
    assert listed(read(write(text))) == [("a", 1234), ("b", 6)]
    assert ("Total", 1241) in listed(read(write(text.replace("240", "241"))))


def test_bare_triples_with_truths_stop_with_a_command_that_works(write):
    path = write("ann,likes,bob,true\nbob,likes,ann,false\n")
    table = read(path, **corrections(path)[0]).table()
    assert (table.pair, table.relation, table.values.tolist()) == ((0, 2), 1, [1, 0])


def test_bare_mixed_arities_stop_with_a_command_that_works(write):
    path = write("knows,x,y,\nknows,y,z,\nknows,z,x,\ngave,x,y,z\n")
    assert len(read(path, **corrections(path)[1]).table().types) == 2


def test_a_repeated_first_fact_is_no_header(write):
    assert len(read(write("a,r,b\na,r,b\nc,s,d\n")).table()) == 2
