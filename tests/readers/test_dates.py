"""Dates as people write them, in columns and in headers."""

import pytest

from latentdb.errors import Error
from latentdb.readers import read

DAYS = [
    *("Feb 1 2000", "1 Feb 2000", "February 1st, 2000", "1st of February 2000", "Feb. 1, 2000"),
    *("01-Feb-2000", "01-Feb-00", "01Feb2000", "1. Feb 2000", "Feb-01-2000", "2000-Feb-01"),
    *("Tue, 1 Feb 2000", "Tuesday, February 1, 2000", "2000/02/01", "2000/2/1", "2000-02-01"),
]
MONTHS = ["Feb 2000", "February, 2000", "Feb-2000", "2000 Feb", "2000-02", "2000/02", "02/2000"]
CLOCKS = [" 21:05", ", 9:05 PM", " at 9pm", " 21:05:00 GMT", "T21:05:00.5Z", ":21:05:00 +0100"]


def hours(label):
    return read({"t": [label]}, bin="t=hour").domains["t"].labels.tolist()


@pytest.mark.parametrize("label", DAYS + MONTHS)
def test_spellings(label):
    for cased in (label, label.upper(), label.lower()):
        assert read({"t": [cased]}).domains["t"].order == "date"
        assert hours(cased) == ["2000-02-01 00:00"]


@pytest.mark.parametrize("clock", CLOCKS)
def test_times(clock):
    for day in DAYS:
        assert hours(day + clock) == hours((day + clock).lower()) == ["2000-02-01 21:00"]


def test_a_year_after_the_time():
    assert hours("Tue Feb  1 21:05:00 2000") == ["2000-02-01 21:00"]


def test_named_months_are_sorted_by_value():
    labels = ["May 9 2000", "Sept 1 2000", "October 2nd 2000", "Apr 1 2001"]
    assert read({"t": sorted(labels)}).domains["t"].labels.tolist() == labels


@pytest.mark.parametrize("label", ["Marathon 2000", "Feb 30 2000", "Feb 12", "01/02/2000"])
def test_what_is_no_certain_date_stays_text(label):
    assert read({"t": [label]}).domains["t"].order is None


@pytest.mark.parametrize("periods", ["1960,1965,1970", "Jan 2000,Feb 2000,Mar 2000"])
@pytest.mark.parametrize("title", ["", "Rates\n\n"])
def test_a_header_of_periods(periods, title, write):
    path = write(f"{title}land,{periods}\nx,1.5,,2\ny,3,4,5\n")
    assert len(read(path, keys="land", value=periods.split(",")[0]).table()) == 2
    assert read(path, keys="land").domains["land"].labels.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    "text",
    [
        "x,1960,1961,1962\ny,1970,1975,1999\n",
        "x,1960,1900,2050\ny,70,75,9\n",
        "x,Jan 1 2000,Feb 1 2000\ny,Jan 5 2000,\n",
    ],
)
def test_a_row_of_years_or_dates_may_be_data(text, write):
    assert len(read(write(text), keys="column1").table()) == 2


def test_a_header_that_was_taken_for_data_is_mentioned(write):
    with pytest.raises(Error, match="run again with --header"):
        read(write("land,2020\nx,1.5\ny,3\n"))
