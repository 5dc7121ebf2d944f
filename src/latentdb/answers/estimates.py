"""What the model expects in one column of some of the user's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.answers import frames
from latentdb.answers.values import class_values, numbers_of, truths
from latentdb.columns import Numbers, Target, with_rows
from latentdb.features.view import View
from latentdb.fitted import Answerer, Ensemble
from latentdb.fitted.scoring import Columns, columns_at, over_ranges
from latentdb.forecasting.hints import warn_if_later
from latentdb.kernels import threads
from latentdb.tables import Cells, Floats, Ints, Records


@dataclass(frozen=True)
class Estimates:
    rows: Ints
    """Those that have an answer."""
    values: pa.Array
    """Each row's likeliest class or truth, or its expected number, unrounded."""
    probability: Floats | None = None
    interval: tuple[Floats, Floats] | None = None
    is_number: bool = False


def blank_rows(records: Records, column: str) -> Ints:
    """A stray word among numbers is no blank."""
    blank = np.array(records.rows[column].is_null())
    blank[list(records.suspects.get(column, ()))] = False
    return np.flatnonzero(blank)


def fitted_records(model: Ensemble, name: str) -> Records:
    database = model.database
    stored = [records for records in database.stored if records.name == name]
    return next(records for records in stored or database.records if records.name == name)


class Estimator:
    """Answers about some given tables, whose rows may be new; by default about the model's own."""

    def __init__(self, model: Ensemble, given: Sequence[Records] | None = None) -> None:
        self.model, self.given = model, given

    @cached_property
    def _merged(self) -> tuple[View, dict[str, Ints]]:
        return with_rows(self.model.view, self.given or ())

    def rows_in_view(self, records: Records, rows: Ints) -> tuple[View, Ints]:
        if self.given is None:
            return self.model.view, rows
        view, places = self._merged
        return view, places[records.name][rows]

    def distribution(self, records: Records, column: str, rows: Ints) -> Any:
        """For a column that has a predictor: `Numbers` or `Classes`."""
        answerer: Any = self.model.answerer(records.tables[column])
        view, places = self.rows_in_view(records, rows)
        warn_if_later(Target(view, answerer.target.table, column), places)
        return answerer.for_rows(places, view)

    def each(self, asked: Sequence[tuple[Records, str, Ints]]) -> list[Estimates]:
        """A column's votes are counted on one thread, so enough columns get a thread each."""
        if len(asked) < threads.count():
            return [self(*one) for one in asked]
        return threads.each(lambda one: self(*one), asked)

    def __call__(self, records: Records, column: str, rows: Ints) -> Estimates:
        if records.tables[column] not in self.model.predictors:
            return _by_factors(self.model, records, column, rows)
        found = self.distribution(records, column, rows)
        if isinstance(found, Numbers):
            lower, upper = found.interval()
            return Estimates(rows, pa.array(found.expected), None, (lower, upper), True)
        labels, chances = found.best()
        fitted = Target(self.model.view, records.name, column)
        values = class_values(fitted.records.rows[column], fitted.labels, labels)
        held = np.array(values.is_valid())
        return Estimates(rows[held], values.filter(held), chances[held])


def _by_factors(model: Ensemble, records: Records, column: str, rows: Ints) -> Estimates:
    """Latent factors know only the labels that they were fitted to."""
    answerer, known = model.answerer(records.tables[column]), fitted_records(model, records.name)
    table, cells = answerer.table, model.database.cells_of(records, column)[:, rows]
    features = {name for term in answerer.terms for name in term.scorer.features}
    columns = {name: numbers_of(records.rows[name])[rows] for name in features}
    if table.kind == "classes":
        cells[-1] = 0
    usable = (cells >= 0).all(axis=0) & ~np.isnan(sum(columns.values(), np.zeros(len(rows))))
    usable[usable] = answerer.listing.exists(cells[:, usable]) | (table.kind == "classes")
    rows = rows[usable]
    cells = cells.compress(usable, 1)
    given = columns_at(columns, np.flatnonzero(usable))
    if table.kind == "classes":
        held = np.isin(np.arange(table.shape[-1]), known.codes[column])
        cells[-1] = _likeliest(answerer, cells, given, held)
        return Estimates(
            rows,
            class_values(known.rows[column], known.codes[column], cells[-1]),
            answerer.unseen(cells, given),
        )
    z = answerer.scores(cells, given)
    found = frames.answer_columns(answerer, answerer.meaning_at(z, cells), z, cells)
    if table.kind != "facts":
        interval = (found["lower"], found["upper"]) if "lower" in found else None
        return Estimates(rows, pa.array(found["expected"], pa.float64()), None, interval, True)
    chance = found.get("probability")
    true = (answerer.likelihood.mean(z) if chance is None else chance) >= 0.5
    sureness = None if chance is None else np.maximum(chance, 1 - chance)
    return Estimates(rows, truths(known, column, true) or pa.array(true), sureness)


def _likeliest(answerer: Answerer, tuples: Cells, columns: Columns, held: Any) -> Ints:
    def best(part: slice) -> Floats:
        logs = answerer.class_logs(tuples[:, part], columns_at(columns, part))
        return np.where(held, logs, -np.inf).argmax(axis=1)

    return over_ranges(best, tuples.shape[1], answerer.tuples_at_once).astype(np.int32)
