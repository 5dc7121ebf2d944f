"""Without `time`: noticing that a column looks like one, and that a question is about later."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from latentdb.columns import Target
from latentdb.errors import Error
from latentdb.features.view import View, is_date, take
from latentdb.features.votes import Mask
from latentdb.forecasting.timeline import asked_times, label_times, parsed, time_columns
from latentdb.readers.inference.names import words
from latentdb.tables import Database, Domain, Floats, Ints, Records

log = logging.getLogger("latentdb")

CLOCKS = {"date", "datetime", "timestamp", "year", "yr", "season", "period", "day", "week", "month"}
BIRTHS = {"birth", "born", "dob", "birthday", "birthdate", "death", "died"}
OFTEN = 0.1
"""The share of asked rows that must be later, for a warning. A few always are, by chance."""


def _clocks(view: View, records: Records) -> list[tuple[str, Floats]]:
    """The columns that hold dates, or years or other counts of time that do not start again."""

    def found() -> Iterator[tuple[str, Floats]]:
        for column in records.rows.column_names:
            own, values = set(words(column)), records.rows[column]
            if own & BIRTHS or not (is_date(values.type) or own & CLOCKS):
                continue
            try:
                times, dated = parsed(values, column)
            except Error:
                continue
            known = times[~np.isnan(times)]
            if len(np.unique(known)) > 2 and (dated or known.max() > 366):
                yield column, times

    return view.shared(("clocks", records.name), lambda: list(found()))


def _title(view: View, table: str, column: str) -> str:
    return column if len(view.records) == 1 else f"{table}.{column}"


def advice(column: str) -> str:
    return f"to forecast, fit with --time {column}"


def time_hint(database: Database) -> str | None:
    """For `inspect`. It names the time of the largest table that has one."""
    view = View(database, database.records)
    found = [
        _title(view, records.name, column)
        for records in sorted(database.records, key=len, reverse=True)
        for column, _ in _clocks(view, records)[:1]
        if set(records.tables) - {column} or view.children(records.name)
    ]
    return (
        f"{found[0]} looks like a time. If your questions are about later, {advice(found[0])}."
        if found
        else None
    )


def later_rows(target: Target, rows: Ints) -> tuple[str, Mask]:
    """A time of the rows or of their parents, and the rows that it puts after every known value."""
    view, records, best = target.view, target.records, ("", np.zeros(len(rows), bool))
    if time_columns(view.database) or not target.known.any():
        return best
    offered = [(records.name, *own) for own in _clocks(view, records) if own[0] != target.column]
    for at, key in enumerate(records.references):
        for column, times in _clocks(view, view.records[key.table]):
            offered.append((key.table, column, take(times, view.parents(records.name, at))))
    for table, column, times in offered:
        later = take(times, rows) > np.fmax.reduce(times[target.known])
        if later.sum() > best[1].sum():
            best = _title(view, table, column), later
    return best


def is_beyond(domain: Domain, key: str, labels: Any) -> Mask:
    """Which of the labels are later than all of a key's, if that is a time."""
    labels = pd.Series(labels)
    if domain.order == "date" or (domain.order and CLOCKS & set(words(key))):
        with suppress(Error):
            times, dated = label_times(domain, key)
            return asked_times(labels, domain, key, dated) > times.max()
    return np.zeros(len(labels), bool)


def later_notes(target: Target, rows: Ints) -> dict[str, Mask]:
    column, later = later_rows(target, rows)
    return {f"later than any known {column}: {advice(column)}": later}


def warn_if_later(target: Target, rows: Ints) -> None:
    column, later = later_rows(target, rows)
    if later.sum() > OFTEN * len(rows):
        log.warning(
            "%s.%s is asked about in %s rows whose %s is later than any where it is known. These "
            "answers are no forecasts, and the held-out figures do not hold for them; %s.",
            *(target.table, target.column, f"{later.sum():,}", column, advice(column)),
        )
