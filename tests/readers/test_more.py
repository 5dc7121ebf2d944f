"""Cells to predict, and more data of a known form."""

import datetime
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from latentdb.errors import Error
from latentdb.readers import (
    combine,
    label_numbers,
    read,
    read_cells,
    read_more,
    read_records,
    widen,
)
from latentdb.readers.positions import label_ranks

MAIL = "who,note,day,count\n007,a,2024-01-01,2\n12,b,2024-01-16,3\n"


@pytest.fixture
def mail(write):
    database = read(write(MAIL, "mail.csv"), keys="who,day", bin="day=week")
    return replace(database, options=json.loads(json.dumps(database.options)))


def cells_of(source, database):
    return read_cells(source, database.table(), database.options)[1].T.tolist()


def test_every_form_of_cells_gives_the_same_numbers(mail, write):
    rows = [("12", "2024-01-09"), ("new", "2024-01-01"), ("007", "2030-01-01"), ("", "2024-01-02")]
    text = "".join(f"{who},{day}\n" for who, day in rows)
    frame = pd.DataFrame(rows, columns=["WHO", "day"])
    sources = [
        rows,
        frame,
        frame.set_index("WHO"),
        frame.assign(day=pd.to_datetime(frame["day"]))[["day", "WHO"]],
        frame.to_dict("records"),
        pl.from_pandas(frame),
        write(text, "bare.csv"),
        write("Who,Day\n" + text, "named.csv"),
        write("".join(f"{who},x,{day},1\n" for who, day in rows), "whole.csv"),
    ]
    for source in sources:
        assert cells_of(source, mail) == [[1, 1], [-1, 0], [0, -1], [-1, 0]]
    assert cells_of({"who": 12, "day": datetime.date(2024, 1, 21)}, mail) == [[1, 2]]
    assert cells_of(("12", "2024-01-01"), mail) == [[1, 0]]
    assert (
        cells_of([], mail) == cells_of(frame[:0], mail) == cells_of(write("who,day\n"), mail) == []
    )
    with pytest.raises(Error, match="no column 'day'"):
        cells_of(frame[["WHO"]], mail)


def test_the_rows_come_back_as_they_were_given(mail, write):
    frame = pd.DataFrame({"x": [1.5], "who": [12], "day": ["2024-01-09"]}, index=[9])
    assert read_cells(frame, mail.table(), mail.options)[0].equals(frame)
    rows = read_cells(write(MAIL), mail.table(), mail.options)[0]
    assert rows.iloc[0].tolist() == ["007", "a", "2024-01-01", "2"]


def test_the_class_is_optional_and_further_columns_are_passed_on():
    database = read({"who": list("ab"), "value": ["red", "blue"], "age": [3, 4]}, columns="age")
    assert cells_of(["b", "a"], database) == [[1, -2], [0, -2]]
    _, cells, columns = read_cells(
        {"who": "a", "value": "red", "age": 9}, database.table(), database.options
    )
    assert (cells.T.tolist(), columns["age"].tolist()) == ([[0, 1]], [9])


def test_label_numbers(mail):
    who, day = mail.table().domains
    assert label_numbers(who, ["007", "7", " 12", "x"]).tolist() == [0, -1, 1, -1]
    assert label_numbers(who, [7, 12.0, 3]).tolist() == [0, 1, -1]
    assert label_numbers(day, [datetime.datetime(2024, 1, 14, 23)]).tolist() == [1]
    days = read({"a": ["x"], "day": ["2024-01-02"]}).domains["day"]
    assert label_numbers(days, [pd.Timestamp("2024-01-02")]).tolist() == [0]
    with pytest.raises(Error, match="'soon' is not a date"):
        label_numbers(day, ["soon"])


def test_more_rows_keep_the_old_numbers(mail, write, listed):
    more = read_more(write("Day,count,who\n2024-01-30,1,5\n2024-01-02,4,007\n", "new.csv"), mail)
    who, day = more.table("mail").domains
    assert (who.labels.tolist(), who.order) == (["007", "12", "5"], "number")
    assert (len(day), day.order) == (5, "date")
    assert listed(more) == [("007", "2024-01-01", 4), ("5", "2024-01-29", 1)]
    assert widen(mail, more.domains).table().domains == (who, day)
    assert listed(widen(mail, more.domains)) == listed(mail)
    assert listed(combine(mail, more)) == [
        ("007", "2024-01-01", 6),
        ("12", "2024-01-15", 3),
        ("5", "2024-01-29", 1),
    ]


def test_more_rows_may_be_a_database_or_bare_facts(listed):
    old = read({"a": list("xy"), "b": list("pq"), "value": [True, False]})
    new = read({"a": ["z", "x"], "b": ["q", "q"], "value": [False, None]})
    more = read_more(new, old)
    assert (listed(more), more.table().blanks.tolist()) == ([("z", "q", 0)], [[0], [1]])
    assert listed(read_more([("x", "q")], old)) == [("x", "q", 1)]
    assert read_more([("x", "q")], old).table().domains == old.table().domains


def test_a_strange_header_does_not_become_a_fact(write):
    old = read(write("subject,relation,object\na,r,b\n"))
    with pytest.raises(Error, match="neither the header"):
        read_more(write("head,rel,tail\nb,r,a\n", "test.csv"), old)
    assert len(read_more(write("c,r,d\n", "test.csv"), old).table()) == 1


def test_types_and_padding_follow_growth():
    old = read({"relation": ["two", "three"], "a": list("xx"), "b": list("yy"), "c": ["", "z"]})
    more = read_more([("two", "new", "x", ""), ("one", "y", "", "")], old)
    assert [box.shape for box in combine(old, more).table().types] == [
        (1, 4, 4, 4),
        (1, 4, 4, 1),
        (1, 4, 1, 1),
    ]
    assert cells_of([("two", "x", "y")], old) == [[1, 1, 2, 0]]
    with pytest.raises(Error, match="same number of arguments"):
        read_more([("two", "x", "y", "z")], old)
    old = read([("a", "r", "b"), ("c", "s", "d")], types="observed")
    table = combine(old, read_more([("c", "r", "new")], old)).table()
    assert np.any([box.contains(table.cells) for box in table.types], axis=0).all()
    assert [labels.tolist() for labels in table.types[0].labels] == [[0, 2, 4], [0], [1, 4]]


def test_more_rows_find_their_table_by_its_columns(listed):
    people = {"person": list("abcd"), "age": [3, 4, 5, 6], "town": list("ppqq")}
    old = read(
        {"knows": pd.DataFrame({"subject": ["a"], "object": ["b"]}), "people": pd.DataFrame(people)}
    )
    more = read_more({"person": ["e"], "town": ["q"]}, old)
    assert (more.table().name, listed(more)) == ("people_town", [("e", "q", 1)])
    assert combine(old, more).table("knows").shape == (5, 5)
    with pytest.raises(Error, match="columns of no table"):
        read_more({"x": ["e"], "y": ["q"]}, old)


def test_more_of_an_array(listed):
    old = read(np.ones((2, 2)), keys="a,b")
    assert listed(read_more(np.array([[np.nan, 5.0]]), old)) == [("0", "1", 5)]
    assert cells_of(np.array([[1, 0]]), old) == [[1, 0]]


@pytest.mark.parametrize(("shown", "month"), [("31/01/2024", "2024-07"), ("01/31/2024", "2024-01")])
def test_later_dates_and_numbers_follow_the_habits_of_the_first(write, listed, shown, month):
    first = write(f'shop,day,value\na,{shown},"1,5"\nb,07/07/2024,"2,25"\n')
    database = read(first, keys="shop,day", bin="day=month")
    later = write('shop,day,value\na,01/07/2024,"1,234"\n', "later.csv")
    assert listed(read_more(later, database)) == [("a", month, 1.234)]
    table = database.table()
    cells = read_cells({"shop": ["a"], "day": ["01/07/2024"]}, table, database.options)[1]
    assert table.domains[1].labels[cells[1]].tolist() == [month]


def test_dates_in_doubt_follow_another_column_or_the_earlier_rows(write):
    rows = "".join(f"{n},{n + 1}/03/2024,0{n % 9 + 1}/04/2024,{n % 7}.5\n" for n in range(25))
    database = read(write("id,sent,paid,sum\n" + rows))
    assert str(database.records[0].rows["paid"][0]) == "2024-04-01"
    (later,) = read_records(write("id,sent,paid,sum\n99,01/07/2024,,1\n", "later.csv"), database)
    assert str(later.rows["sent"][0]) == "2024-07-01"


@pytest.mark.parametrize("earlier", ["01/04/2024", "2024-04-01", "1 April 2024"])
def test_an_earlier_date_takes_its_place_in_any_spelling(earlier):
    database = read({"shop": ["a", "b"], "day": ["30/04/2024", "02/05/2024"]}, keys="shop,day")
    day = read_more({"shop": ["a"], "day": [earlier]}, database).domains["day"]
    assert (day.order, label_ranks(day).tolist()) == ("date", [1, 2, 0])
    assert label_numbers(day, ["2024-05-02", "1/4/2024"]).tolist() == [1, 2]
    assert read_more({"shop": ["a"], "day": ["soon"]}, database).domains["day"].order is None
