"""The user's own rows, beside the cells."""

import datetime
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from latentdb.features.view import View
from latentdb.readers import combine, read, read_more, read_records

TYPED = pa.table(
    {
        "id": [2**53 + 1, 2**53 + 2, 7, 8],
        "price": [Decimal("0.10"), Decimal("2.50"), None, Decimal("0.10")],
        "day": [datetime.date(2024, 1, n) for n in (9, 2, 3, 4)],
        "at": pa.array([0, 1, 2, 10**15], pa.timestamp("us", "Europe/Paris")),
        "live": [True, None, False, True],
        "town": [" a", "b", "b", None],
    }
)
ATTRIBUTES = TYPED.column_names[1:]


def test_values_keep_their_types_and_order():
    (records,) = read(TYPED.append_column("note", pa.array("wxyz")), attributes=ATTRIBUTES).records
    assert records.rows.equals(TYPED)
    assert records.fields == (*TYPED.column_names, "note")


def test_text_gets_the_types_that_it_spells(write):
    text = "id,n,x,day,at,live,zip\n007,1,1.5,31/01/2024,2024-01-31T23:00-08:00,true,01\n"
    path = write(text + "7,NA,2,01/02/2024,2024-02-01T01:00Z,false,02\n")
    (records,) = read(path, attributes="n,x,day,at,live,zip").records
    day, at = datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 23)
    assert list(records.rows.to_pylist()[0].values()) == ["007", 1, 1.5, day, at, True, "01"]
    assert records.rows["n"].type == pa.int64() and records.rows["n"].null_count == 1


def test_each_row_has_its_cell(write):
    database = read(write("id,town,x\nb,u,1\n,v,2\na,,3\nc,v,4\n"), attributes="town,x")
    (records,) = database.records
    assert database.cells_of(records, "town").tolist() == [[1, -1, 0, 2], [0, -1, -1, 1]]
    assert database.cells_of(records, "x").tolist() == [[1, -1, 0, 2]]


def test_a_graph_stores_no_rows_but_gives_them():
    facts = [("ann", "likes", "bob"), ("bob", "likes", "cy")]
    database = read(facts)
    assert not database.stored
    assert [tuple(row.values()) for row in database.records[0].rows.to_pylist()] == facts
    (records,) = read(np.array([[1.5, np.nan]])).records
    assert records.rows.to_pydict() == {"axis0": [0, 0], "axis1": [0, 1], "value": [1.5, None]}


def test_rows_are_derived_where_none_were_saved():
    frame = {"id": [1, 2, 3], "x": [4, None, 6], "town": [None, "u", "v"]}
    (records,) = replace(read(frame, attributes="x,town"), stored=()).records
    assert records.rows.to_pydict() == frame


def test_more_rows_are_added_and_known_ones_updated():
    old = read({"id": [1, 2], "x": [4.5, None], "town": ["u", "v"]}, attributes="x,town")
    both = combine(old, read_more({"id": [3, 2], "x": [7, 5]}, old))
    (records,) = both.records
    assert records.rows.to_pydict() == {"id": [1, 2, 3], "x": [4.5, 5, 7], "town": ["u", "v", None]}
    assert both.cells_of(records, "town").tolist() == [[0, 1, 2], [0, 1, -1]]


@pytest.mark.parametrize("fitted", [[True, False], [1, 0], ["yes", "no"]])
def test_truths_may_be_spelt_otherwise_in_further_data(fitted):
    database = read({"id": range(30), "member": fitted * 15})
    asked = read_records({"id": [50, 51, 52], "member": ["N", "Y", "n/a"]}, database)
    numbers = View(database, asked).numbers("data", "member")
    assert np.array_equal(numbers, [0, 1, np.nan], equal_nan=True)


def test_further_data_is_typed_alike_with_all_its_columns(write):
    database = read(write("id,x\n01,1.5\n2,2\n"), attributes="x")
    (asked,) = read_records(write("id,x,note\n2,3,a\n9,,b\n", "new.csv"), database)
    assert asked.rows.to_pydict() == {"id": ["2", "9"], "x": [3, None], "note": ["a", "b"]}
    assert asked.rows["x"].type == pa.float64()
    assert database.cells_of(asked, "x").tolist() == [[1, -1]]
