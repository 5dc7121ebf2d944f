"""A model with a time, as SQL reads it. The past is what is listed, and the future is forecast."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from latentdb.columns.distributions import INTERVAL
from latentdb.errors import Error
from latentdb.features.view import View, group_numbers
from latentdb.fitted import Answerer, Ensemble
from latentdb.fitted.column import ColumnAnswerer
from latentdb.forecasting import Events, Forecaster, ledger_of
from latentdb.forecasting.cases import known_times
from latentdb.forecasting.forecaster import identity
from latentdb.forecasting.ledger import Asked, Ledger
from latentdb.forecasting.timeline import asked_times, time_after, times_of
from latentdb.forecasting.wording import moment, spelled_like
from latentdb.readers import widen
from latentdb.tables import Cells, Database, Domain, Floats, Ints, Table

log = logging.getLogger("latentdb")

MOST_STEPS, MOST_CELLS = 2000, 2_000_000
"""That one query may have forecast."""
REPLAYS, REPLAYED = 4, 5000
"""How many past periods show how alike the errors of a forecast are, and the rows of each."""


class Ahead(ColumnAnswerer):
    """Blanks are forecast. Their errors move together, which matters to a sum of them."""

    def _replayed(self, start: float, end: float, blanks: Cells) -> tuple[Floats, Any, Any]:
        """The values between two times, their forecasts from the first, and their `_placed`."""
        raise NotImplementedError

    def _placed(self, cells: Cells) -> tuple[Ints, Floats]:
        """Each cell's series and time."""
        raise NotImplementedError

    def shared_error(self, blanks: Cells, groups: Ints) -> Floats:
        """For each blank, the mean correlation of two errors in its group."""
        (series, times), known = self._placed(blanks), self._placed(self.table.cells)[1]
        first, last = np.nanmin(known), np.nanmax(known)
        length = np.clip(np.nan_to_num(np.fmax.reduce(times) - last), 0, (last - first) / 6)
        sums = np.zeros((2, 3))
        for start in last - length * np.arange(1, 1 + REPLAYS * (length > 0)):
            values, said, places = self._replayed(start, start + length, blanks)
            lower, middle, upper = (said.ppf(level) for level in (INTERVAL[0], 0.5, INTERVAL[1]))
            errors = (3.29 * (values - middle) / (upper - lower + 1e-9)).clip(-4, 4)
            for at, own in enumerate((0 * values, *places)):
                own = np.unique_inverse(own)[1]
                products = np.sum(np.bincount(own, errors) ** 2) - errors @ errors
                sums[:, at] += products, np.sum(np.bincount(own) ** 2) - len(own)
        every, *others = (sums[0] / sums[1].clip(1)).clip(0, 1)
        found = np.full(len(groups), every)
        for alike, own in zip(others, (series, times), strict=True):
            both = group_numbers([groups, np.unique_inverse(own)[1]])
            share = (np.bincount(both)[both] - 1) / (np.bincount(groups)[groups] - 1).clip(1)
            found += max(alike - every, 0) * share
        return found.clip(0, 1)


def _some(times: Floats, start: float, end: float) -> Ints:
    rows = np.flatnonzero((times > start) & (times <= end))
    return np.random.default_rng(0).permutation(rows)[:REPLAYED]


class _ColumnAhead(Ahead):
    def _of_rows(self, rows: Ints) -> tuple[Ints, Floats]:
        view, table = self.target.view, self.target.table
        columns = identity(self.target, self.target.column) - {
            view.database.options["time"].get(table)
        }
        parts = [np.zeros(view.length(table), int), *(view.groups(table, c) + 1 for c in columns)]
        return group_numbers(parts)[rows], times_of(view, table)[rows]

    def _placed(self, cells: Cells) -> tuple[Ints, Floats]:
        return self._of_rows(self.rows(cells))

    def _replayed(self, start: float, end: float, blanks: Cells) -> tuple[Floats, Any, Any]:
        target, forecaster = self.target, self.predictor
        assert isinstance(forecaster, Forecaster)
        times = known_times(target)
        rows, lacking = _some(times, start, end), forecaster.lacking(target, self.rows(blanks))
        said = forecaster.distribution(target.view, rows, until=start, withheld=lacking)
        return target.numbers[rows], said, self._of_rows(rows)


class _EventsAhead(Ahead):
    uses_missing = False

    def __init__(self, table: Table, events: Events, ledger: Ledger, times: Floats) -> None:
        """`table` has further labels of time, and `times` are those of all."""
        super().__init__(table, events, lambda: View(Database(())), None)
        self.events, self.ledger, self.times, self.scored = events, ledger, times, 0

    def share(self, missing: float | None) -> float:
        """Above 0 if any unlisted fact may be true."""
        return float(self.times.max() > self.ledger.moments[-1])

    def _asked(self, cells: Cells) -> Asked:
        times = self.times[cells[self.ledger.key]]
        return Asked(cells[self.ledger.keys], times, times)

    def own_scores(self, cells: Cells) -> Floats:
        asked, means = self._asked(cells), np.zeros(cells.shape[1])
        is_open = (asked.times > self.ledger.moments[-1]) | self.listing.is_blank(cells)
        is_open &= asked.times > self.ledger.times[0]
        self.scored += int(is_open.sum())
        if self.scored > MOST_CELLS:
            raise Error(
                f"This query would forecast over {MOST_CELLS:,} cells of {self.table.name}. "
                "Narrow it with WHERE, or use suggest."
            )
        if is_open.any():
            means[is_open] = self.events.expected(self.ledger, asked.take(is_open))
        if self.table.kind != "facts":
            return means
        return np.where(is_open, np.log(means.clip(1e-300)) - np.log1p(-means), -1e4)

    def distribution(self, z: Floats, cells: Cells) -> Any:
        return self.events.counts(
            z, np.nan_to_num(self.events.gaps(self.ledger, self._asked(cells)))
        )

    def _placed(self, cells: Cells) -> tuple[Ints, Floats]:
        asked = self._asked(cells)
        return self.ledger.numbered(asked.cells, self.ledger.parts[0].own), asked.times

    def _replayed(self, start: float, end: float, blanks: Cells) -> tuple[Floats, Any, Any]:
        ledger, cells = self.ledger, np.unique(blanks[self.ledger.keys], axis=1)
        moments = ledger.moments[_some(ledger.moments, start, end)]
        size = cells.shape[1] * len(moments)
        some = np.random.default_rng(0).choice(size, min(size, REPLAYED), replace=False)
        own, at = np.divmod(some, max(len(moments), 1))
        asked = Asked(cells[:, own], moments[at], np.full(len(at), np.nextafter(start, np.inf)))
        said = self.events.counts(
            self.events.expected(ledger, asked), self.events.gaps(ledger, asked)
        )
        return ledger.values_of(asked), said, (own, at)


def _constants(node: Any) -> Iterator[tuple[Any, str]]:
    """The parts of a condition that read no row, such as a date plus an interval, as text."""
    from sqlglot import exp

    if isinstance(node, exp.Literal):
        yield node, node.name
    elif node.find(exp.Column, exp.Query):
        for part in node.iter_expressions():
            yield from _constants(part)
    elif node.find(exp.Literal):
        yield from ((node, text) for text in _value(f"SELECT ({node.sql('duckdb')})::VARCHAR"))


def _value(sql: str, *parameters: Any) -> Iterator[Any]:
    """That of a query, if it runs and has one."""
    import duckdb

    from latentdb.queries.engine import SETTINGS

    with suppress(duckdb.Error), duckdb.connect(config=SETTINGS) as connection:
        found = connection.execute(sql, parameters).fetchall()
        yield from (value for (value,) in found[:1] if value is not None)


def _end_of_period(test: Any, ledger: Ledger, after: Callable[[float], float]) -> Iterator[float]:
    """The last time at which a condition on the time alone holds, such as year(date) = 2024.
    One that never ends, such as a day of the week, has none."""
    from sqlglot import exp

    steps = list(
        accumulate(range(MOST_STEPS), lambda t, _: after(t), initial=ledger.label_times.max())
    )
    test = test.transform(lambda own: exp.column("t") if isinstance(own, exp.Column) else own)
    kind = "TIMESTAMP" if ledger.dated else "DOUBLE"
    times = [moment(t, ledger.dated) for t in steps]
    rows = f"SELECT unnest($1)::{kind} AS t, generate_subscripts($1, 1) - 1 AS step"
    once = "HAVING count(*) = max(step) - min(step) + 1"
    for last in _value(f"SELECT max(step) FROM ({rows}) WHERE {test.sql('duckdb')} {once}", times):
        yield from steps[last:-1][:1]


def _named_times(sql: str, ledger: Ledger, after: Callable[[float], float]) -> Iterator[float]:
    """Those that the text compares the time key with. Beyond a time lies the next."""
    from sqlglot import errors, exp, parse_one

    column, domain = ledger.table.keys[ledger.key], ledger.table.domains[ledger.key]
    with suppress(errors.SqlglotError):  # The query itself will say what is wrong.
        for test in parse_one(sql, "duckdb").find_all(exp.Predicate):
            names = {own.name.casefold() for own in test.find_all(exp.Column)}
            if isinstance(test, exp.NEQ) or column.casefold() not in names:
                continue
            if (
                len(names) == 1
                and not isinstance(test.this, exp.Column)
                and not test.find(exp.Query)
            ):
                yield from _end_of_period(test, ledger, after)
            for node, text in _constants(test):
                beyond = isinstance(test, exp.LT if node is test.this else exp.GT)
                with suppress(Error):
                    (time,) = asked_times(pd.Series([text]), domain, column, ledger.dated)
                    yield after(time) if beyond else time


def _later_times(sql: str, events: Events, ledger: Ledger) -> list[float]:
    """Each step after the last label, up to the latest time that the query names."""

    def after(time: float) -> float:
        return time_after(time, events.step, ledger.dated)

    found, named = [float(ledger.label_times.max())], _named_times(sql, ledger, after)
    latest = np.fmax.reduce([found[0], *named])
    while after(found[-1]) < latest + events.step / 100:
        found.append(after(found[-1]))
        if len(found) > MOST_STEPS:
            raise Error(
                f"This query reaches more than {MOST_STEPS:,} steps ahead. Name an earlier time."
            )
    return found[1:]


def looking_ahead(model: Ensemble, sql: str) -> tuple[Database, list[Answerer]]:
    """The database with the later times that a query needs, and an answerer for each table."""
    domains, times = dict[str, Domain](), {}
    for name, events in model.predictors.items():
        whole = rf"all_cells\s*\(\W*({re.escape(events.table)}|{re.escape(name)})\W*\)"
        if isinstance(events, Forecaster) and re.search(whole, sql, re.IGNORECASE):
            raise Error(
                f"Under time, {events.table} has only its rows, and no all_cells. Add later rows "
                f"with {events.column} blank, by extend, and query the table itself."
            )
        if isinstance(events, Events):
            ledger = ledger_of(model.view, model.database.table(name))
            domain, later = ledger.table.domains[ledger.key], _later_times(sql, events, ledger)
            if later and ledger.table.kind == "counts" and "all_cells" not in sql.lower():
                log.warning(
                    "The rows of %s are the past. Its forecasts are in all_cells(%s).", name, name
                )
            if later and len(domain) + len(later) > len(domains.get(domain.name, ())):
                labels = spelled_like(later, domain, ledger.label_times, ledger.dated)
                domains[domain.name] = replace(domain, labels=np.append(domain.labels, labels))
                times[domain.name] = later
    database, found = widen(model.database, domains), list[Answerer]()
    for table, own in zip(database.tables, model.answerers, strict=True):
        predictor = model.predictors.get(table.name)
        if isinstance(predictor, Events):
            ledger = ledger_of(model.view, own.table)
            every = np.append(ledger.label_times, times.get(table.domains[ledger.key].name, []))
            own = _EventsAhead(table, predictor, ledger, every)
        elif predictor:
            kind = _ColumnAhead if isinstance(predictor, Forecaster) else ColumnAnswerer
            own = kind(table, predictor, lambda: model.view, None)
        found.append(own)
    return database, found
