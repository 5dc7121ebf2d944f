"""When each row happened."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.errors import Error
from latentdb.features.view import DAY, View, as_numbers, is_date, is_number, take
from latentdb.readers.domains import as_labels
from latentdb.readers.sheet import find
from latentdb.readers.text.dates import mixed_times
from latentdb.readers.text.numbers import BadLabel, all_numbers, plain_numbers
from latentdb.spelling import nearest
from latentdb.tables import Database, Domain, Floats

UNITS = {"year": 365.25, "day": 1, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86_400}
EPOCH_SECONDS = 3e8, 4e9
"""Numbers in this range are taken for seconds since 1970."""


def time_columns(database: Database) -> dict[str, str]:
    """By table, the column that `time` named."""
    return dict(database.options.get("time", {}))


def with_time(database: Database, names: Sequence[str]) -> Database:
    """The database, ordered by the columns that COLUMN or TABLE.COLUMN names."""
    columns: dict[str, str] = {}
    for name in names:
        for table, column in _named(database, name):
            if columns.setdefault(table, column) != column:
                raise Error(f"time names {columns[table]} and {column} of {table}; give it one.")
    timed = replace(database, options={**database.options, "time": columns})
    view = View(timed)
    if len({is_dated(view, table) for table in columns}) > 1:
        raise Error("time mixes dates with plain numbers. Give all its columns the same form.")
    return timed


def _named(database: Database, name: str) -> list[tuple[str, str]]:
    places = {
        f"{own.name}.{column}": (own.name, column)
        for own in database.records
        for column in own.fields or own.rows.column_names
    }
    exact = find(name, places)
    found = [places[exact]] if exact else [p for p in places.values() if find(name, [p[1]])]
    if not found:
        hint = nearest(name, [*places, *(column for _, column in places.values())])
        raise Error(f"time names {name!r}, which is not a column.{hint}")
    for table, column in found:
        if column not in next(r for r in database.records if r.name == table).rows.column_names:
            raise Error(f"{table}.{column} was left out, so it cannot be the time.")
    return found


def parsed(values: Any, title: str, first: str | None = None) -> tuple[Floats, bool]:
    """A column's times, and whether they are dates, which count days since 1970."""
    words = pa.chunked_array([values]).combine_chunks().dictionary_encode()
    labels, dated = words.dictionary, is_date(values.type)
    if is_number(labels.type):
        times = as_numbers(labels)
    elif not len(labels) or all_numbers(labels := labels.cast(pa.string())):
        times = plain_numbers(labels)
    else:
        try:
            times, dated = mixed_times(labels, first).astype(np.int64) / DAY, True
        except BadLabel as bad:
            raise Error(
                f"{title} cannot be the time: {labels[bad.position].as_py()!r} is not a date or a "
                "number like its others. Write dates as 2024-01-31."
            ) from None
    if not dated and len(times) and (stamps := _stamps(times)) is not None:
        times, dated = stamps, True
    return take(times.astype(float), words.indices.fill_null(-1).to_numpy()), dated


def label_times(domain: Domain, title: str) -> tuple[Floats, bool]:
    return parsed(pa.array(domain.labels, pa.string()), title, domain.leading)


def asked_times(column: Any, domain: Domain, title: str, dated: bool) -> Floats:
    """The times of a pandas column, spelled and binned as the labels of a time key are."""
    text = as_labels(domain, column, title)
    labels = pc.if_else(pc.equal(text.labels, ""), None, text.labels)
    times, are_dates = parsed(labels, title, domain.leading)
    if are_dates != dated and not np.isnan(times).all():
        raise Error(f"Write {title} as the data do, such as {domain.labels[-1]}.")
    return times[text.codes]


def _stamps(numbers: Floats) -> Floats | None:
    """The days of numbers that spell dates, as 20240131 and 202401 do, or are epoch seconds."""
    if ((EPOCH_SECONDS[0] < numbers) & (numbers < EPOCH_SECONDS[1])).all():
        return numbers / 86_400
    for digits, unit in ((1, "M"), (100, "D")):
        months, days = np.divmod(numbers, digits)
        years, months = np.divmod(months, 100)
        days = days + (unit == "M")
        fits = (years >= 1900) & (years < 2100) & (months >= 1) & (months <= 12)
        if (fits & (days >= 1) & (days <= 31) & (numbers % 1 == 0)).all():
            firsts = ((years - 1970) * 12 + months - 1).astype(int).astype("datetime64[M]")
            return firsts.astype("datetime64[D]").astype(float) + days - 1
    return None


def _read(view: View, table: str, path: tuple[str, ...] = ()) -> tuple[Floats, bool] | None:
    records = view.records[table]
    if column := time_columns(view.database).get(table):
        values, title = records.rows[column], f"{table}.{column}"
        domain = view.database.domains.get(records.domains.get(column, ""))
        first = domain.leading if domain else None
        return view.shared(("own times", table), lambda: parsed(values, title, first))
    inherited = [
        (take(found[0], view.parents(table, at)), found[1])
        for at, key in enumerate(records.references)
        if key.table not in (*path, table) and (found := _read(view, key.table, (*path, table)))
    ]
    return (np.fmax.reduce([own for own, _ in inherited]), inherited[0][1]) if inherited else None


def is_timed(view: View, table: str) -> bool:
    return view.shared(("times", table), lambda: _read(view, table)) is not None


def times_of(view: View, table: str) -> Floats:
    """Each row's own time, or else the latest of its parents'. It is NaN where it is blank."""
    found = view.shared(("times", table), lambda: _read(view, table))
    return np.full(view.length(table), np.nan) if found is None else found[0]


def is_dated(view: View, table: str) -> bool:
    found = view.shared(("times", table), lambda: _read(view, table))
    return found is not None and found[1]


def step_of(times: Floats) -> float:
    """The usual distance from one time to the next."""
    distances = np.diff(np.unique(times[~np.isnan(times)]))
    return float(np.median(distances)) if len(distances) else 1.0


def time_after(time: float, step: float, dated: bool) -> float:
    """Months and years differ in length."""
    months = round(step / UNITS["year"] * 12)
    if not (dated and months and abs(step - months * UNITS["year"] / 12) < 2.5):
        return time + step
    month = np.datetime64(int(time), "D").astype("datetime64[M]")
    first, then = (own.astype("datetime64[D]").astype(float) for own in (month, month + months))
    return float(then + time - first)
