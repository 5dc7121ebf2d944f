"""A column's forecasts. Each row is answered by an outlook that learnt from rows like it."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from latentdb.columns import Numbers, Predictor, Target
from latentdb.columns.predictor import Factors
from latentdb.features.relational import Place
from latentdb.features.view import View, group_numbers, take
from latentdb.features.votes import Mask
from latentdb.forecasting.cases import can_learn, known_times, too_little
from latentdb.forecasting.fitting import fit_outlook
from latentdb.forecasting.history import last_before
from latentdb.forecasting.outlook import ClassOutlook, NumberOutlook, Outlook, Question
from latentdb.forecasting.streams import Cases
from latentdb.forecasting.timeline import is_dated, is_timed, step_of, time_columns, times_of
from latentdb.forecasting.wording import duration
from latentdb.kernels import threads
from latentdb.solvers import Budget
from latentdb.tables import Database, Floats, Ints

log = logging.getLogger("latentdb")

MOST_PATTERNS = 3
"""Of blanks among the asked rows, that get an outlook of their own."""
CHUNK, MANY = 100_000, 20


def _columns(target: Target, rows: Ints) -> dict[Place, Mask]:
    """Which rows have each column that may be unknown beforehand: those of rows with a time."""
    view, found = target.view, dict[Place, Mask]()

    def visit(table: str, rows: Ints, depth: int) -> None:
        records = view.records[table]
        for column in filter(None, records.tables):
            found[table, column] = take(np.array(records.rows[column].is_valid()), rows, False)
        for at, key in enumerate(records.references if depth else ()):
            if key.table != target.table and is_timed(view, key.table):
                visit(key.table, take(view.parents(table, at), rows, -1), depth - 1)

    visit(target.table, rows, 2)
    for place in [(target.table, target.column), *time_columns(view.database).items()]:
        found.pop(place, None)
    return found


def identity(target: Target, skipped: str | None = None) -> set[str]:
    """The first few columns, none of them a measurement, that tell the rows of one time apart.

    In a log, where each row has a moment of its own, they are those that name many things.
    """
    view, records, found = target.view, target.records, set[str]()
    times, moments = np.unique(times_of(view, target.table), return_inverse=True)
    waits = np.diff(times[~np.isnan(times)])
    is_log = len(waits) > max(len(records) / 2, MANY) and waits.std() > 0.8 * waits.mean()
    parts: list[Any] = [0 * moments if is_log else moments]
    timed = {c for key in records.references if is_timed(view, key.table) for c in key.columns}
    for column in records.rows.column_names:
        groups = view.groups(target.table, column)
        if group_numbers(parts).max(initial=0) + 1 >= 0.98 * len(records):
            break
        numbers = view.numbers(target.table, column)
        repeats = groups.max(initial=0) < 0.9 * len(records) and not (numbers % 1 > 0).any()
        if column != skipped and repeats and groups.max(initial=0) >= MANY * is_log:
            found.add(column)
            parts.append(groups + 1)
    return found | timed


def lacking_in(given: dict[Place, Mask], count: int) -> Iterator[tuple[tuple[Place, ...], Mask]]:
    """Sets of columns to do without, the commonest first, and the rows that each one answers."""
    places = sorted(given)
    lacks = ~np.array([given[place] for place in places], bool).reshape(len(places), count).T
    patterns, counts = np.unique(lacks, axis=0, return_counts=True) if places else (lacks[:1], [1])
    chosen = patterns[np.argsort(counts, kind="stable")[::-1][:MOST_PATTERNS]]
    left = np.ones(count, bool)
    # The rest do without every column that any of them lacks.
    for pattern in [*sorted(chosen, key=np.sum), None]:
        lack: Any = lacks[left].any(axis=0) if pattern is None else pattern
        if (rows := left & ~(lacks & ~lack).any(axis=1)).any():
            yield tuple(place for place, own in zip(places, lack, strict=True) if own), rows
            left &= ~rows


def first_question(target: Target) -> Question:
    """That of the blank rows after the last known one. Without such rows, a row is taken to have
    only what identifies it, and to lie up to a tenth of the history ahead."""
    times, all_times = known_times(target), times_of(target.view, target.table)
    end, step = float(np.nanmax(times)), step_of(times)
    if len(asked := np.flatnonzero(all_times > end)):
        patterns = Counter(
            {own: rows.sum() for own, rows in lacking_in(_columns(target, asked), len(asked))}
        )
        return Question(
            patterns.most_common(1)[0][0], float(max(all_times[asked].max() - end, step))
        )
    own = {(target.table, column) for column in identity(target, target.column)}
    lacking = sorted(_columns(target, asked).keys() - own)
    return Question(tuple(lacking), float(max((end - float(np.nanmin(times))) / 10, step)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecasts(Numbers):
    """Numbers from several outlooks, each of which has errors of its own."""

    shapes: dict[int, Floats]
    which: Ints

    by_row: ClassVar[Any] = "expected", "scale", "which"

    @classmethod
    def of(cls, own: Numbers, shapes: dict[int, Floats]) -> "Forecasts":
        shapes[id(own.errors)] = own.errors
        return cls(**vars(own), shapes=shapes, which=np.full(len(own), id(own.errors)))

    def _each(self, method: Callable[[Numbers, Any], Floats], given: Any) -> Floats:
        found = method(self, given)
        for one in np.setdiff1d(self.which, id(self.errors)).tolist():
            found = np.where(
                self.which == one, method(replace(self, errors=self.shapes[one]), given), found
            )
        return found

    def ppf(self, level: Any) -> Floats:
        return self._each(Numbers.ppf, level)

    def cdf(self, values: Any) -> Floats:
        return self._each(Numbers.cdf, values)

    def sf(self, values: Any) -> Floats:
        return self._each(Numbers.sf, values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecaster(Predictor):
    outlook: NumberOutlook | ClassOutlook | None = None
    """That of the first question. Others are learnt when they are asked, from the model's rows."""
    seconds: float
    seed: int

    @property
    def weights(self) -> dict[str, float]:
        return {"forecast": 1.0}

    @cached_property
    def _learnt(self) -> "WeakKeyDictionary[Database, dict[Question, Outlook]]":
        return WeakKeyDictionary()

    @cached_property
    def _shapes(self) -> dict[int, Floats]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _first(self, fitted: Target) -> Question:
        return self.outlook.question if self.outlook else first_question(fitted)

    def lacking(self, target: Target, rows: Ints | None = None) -> tuple[Place, ...]:
        """The columns that most of the rows lack; by default those that the fit did without."""
        if rows is None:
            return self._first(target).lacking
        return tuple(place for place, own in _columns(target, rows).items() if own.mean() < 0.5)

    def _outlook(self, fitted: Target, question: Question) -> Outlook:
        if self.outlook and self.outlook.question == question:
            return self.outlook
        learnt = self._learnt.setdefault(fitted.view.database, {})
        if question not in learnt:
            log.info("Learning to forecast %s.", described(fitted, question))
            found = fit_outlook(fitted, question, self.seconds, Budget(), self.seed)
            learnt[question] = found.outlook
        return learnt[question]

    def distribution(
        self,
        view: View,
        rows: Ints,
        factors: Factors | None = None,
        until: float = np.inf,
        withheld: Collection[Place] = (),
    ) -> Any:
        """From the rows before each one's time, up to `until`. `withheld` count as blank."""
        target = Target(view, self.table, self.column)
        fitted = Target(view.shared("fitted", lambda: View(view.database)), self.table, self.column)
        if not can_learn(fitted):
            raise too_little(fitted)
        if not len(rows):
            return self.distribution(view, np.array([-1])).take(slice(0))
        known = known_times(target)
        times = take(times_of(view, self.table), rows)
        if timeless := int(np.sum(np.isnan(times) & (rows >= 0))):
            log.warning(
                "%d rows of %s have no time, so they are taken to come next.", timeless, self.table
            )
        times = np.where(np.isnan(times), np.nanmax(known) + step_of(known), times)
        cutoffs = np.minimum(times, np.nextafter(until, np.inf))
        cases = Cases(rows, times, cutoffs, cutoffs)
        gaps = np.nan_to_num(times - last_before(known, cutoffs))
        given = {
            place: own & (place not in withheld) for place, own in _columns(target, rows).items()
        }
        usual = self._first(fitted).lacking
        for place, own in given.items():  # A wholly blank row is worth no outlook of its own.
            own[rows < 0] = place not in usual
        parts, places = list[Any](), []
        with threads.limit():
            for question, asked in self._questions(fitted, given, gaps):
                outlook = self._outlook(fitted, question)
                _warn_if_far(fitted, outlook, gaps[asked])
                for part in np.array_split(asked, 1 + len(asked) // CHUNK):
                    parts.append(outlook.answer(outlook.design.past(target, cases.take(part))))
                    places.append(part)
        if target.is_numeric:
            parts = [Forecasts.of(one, self._shapes) for one in parts]
        return type(parts[0]).joined(parts).take(np.argsort(np.concatenate(places)))

    def _questions(
        self, fitted: Target, given: dict[Place, Mask], gaps: Floats
    ) -> Iterator[tuple[Question, Ints]]:
        """A row beyond the first horizon gets the longest one that the history can teach."""
        first = self._first(fitted)
        times = known_times(fitted)
        longest = max(first.horizon, float(np.nanmax(times) - np.nanmin(times)) / 2)
        horizons = np.where(gaps <= 1.25 * first.horizon, first.horizon, longest)
        for lacking, rows in lacking_in(given, len(gaps)):
            for horizon in np.unique(horizons[rows]).tolist():
                yield Question(lacking, horizon), np.flatnonzero(rows & (horizons == horizon))

    def is_whole(self, numeric: bool, size: int) -> bool:
        own = self.outlook
        if own is None:
            return True
        placed = (
            all(one.table == self.table for one in own.design.given)
            and own.design.streams[0].table == self.table
        )
        placed &= all(one.is_whole for one in own.design.streams)
        return placed and numeric == isinstance(own, NumberOutlook) and own.is_whole(size)


def _warn_if_far(target: Target, outlook: Outlook, gaps: Floats) -> None:
    if gaps.max() > 1.5 * outlook.reach:
        dated = is_dated(target.view, target.table)
        log.warning(
            "Some rows of %s lie %s after the last known one, and forecasts could be tested only "
            "%s ahead. Trust them less.",
            *(target.table, duration(gaps.max(), dated), duration(outlook.reach, dated)),
        )


def described(target: Target, question: Question) -> str:
    """Such as "sales.units up to 30 days ahead, from earlier rows and its store"."""
    own = sorted(_columns(target, np.arange(0)).keys() - set(question.lacking))
    names = [column if table == target.table else f"{table}.{column}" for table, column in own]
    ahead = duration(question.horizon, is_dated(target.view, target.table))
    given = (
        f" and the row's {', '.join(names[:8])}{' and more' * (len(names) > 8)}" if names else ""
    )
    return f"{target.table}.{target.column} up to {ahead} ahead, from earlier rows{given}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Unserved(Predictor):
    """Stands for a table of links, about which a model with a time has nothing to say."""
