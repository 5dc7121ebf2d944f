"""The answers of a column that has a predictor, by the same routes as any table's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters, leaf
from latentdb.columns import Classes, Numbers, Predictor, Target
from latentdb.columns.predictor import Factors
from latentdb.errors import Error
from latentdb.features.view import View, as_numbers, take
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.member import Calibrator
from latentdb.fitted.scoring import ranges
from latentdb.likelihoods import Gaussian
from latentdb.models import Batch, Labels, Scorer
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table

BLOCK, MOST_BLOCKS = 8192, 16
"""Rows are answered, and their answers kept, in blocks: the votes cost a pass over all rows."""
IDENTITY = Calibrator(knots=np.array([[0.0, 1.0], [0.0, 1.0]]))


def row_keys(table: Table) -> tuple[str, ...]:
    return table.keys[: len(table.keys) - (table.kind == "classes")]


def rows_of(target: Target) -> Callable[[Cells], Ints]:
    """Finds the row of each cell, or -1. Of several rows with its keys, it prefers a blank one."""
    keys = np.stack([target.records.codes[key] for key in row_keys(target.cells)])
    order = np.argsort(target.known, kind="stable")
    order = order[(keys[:, order] >= 0).all(axis=0)]
    index = CellIndex(keys[:, order], target.cells.shape[: len(keys)])
    return lambda cells: take(order, index.find(cells[: len(keys)]), -1)


def factors_of(answerer: Answerer, target: Target, among: Any = None) -> Factors | None:
    """A factor model's answers, as one more opinion about a view's rows, or those `among` them."""
    table = answerer.table
    if answerer.column == "score" or (table.kind == "classes" and target.is_numeric):
        return None

    def opinion(rows: Ints, slots: Ints | None) -> Floats:
        cells = np.zeros((len(table.keys), len(rows)), np.int32)
        for own, key in zip(cells, row_keys(table), strict=False):
            own[:] = take(target.records.codes[key], rows, -1)
        known: Any = (cells >= 0).all(axis=0) & (
            True if among is None else take(among, rows, False)
        )
        cells = cells.clip(0)
        if table.kind == "classes":
            assert slots is not None
            found = np.zeros(slots.shape)
            for part in ranges(len(rows), answerer.tuples_at_once):
                found[part] = np.exp(
                    np.take_along_axis(answerer.class_logs(cells[:, part]), slots[part], 1)
                )
        elif slots is None:
            return np.where(known, answerer.unseen(cells), np.nan)
        else:
            found = np.abs(1 - slots - answerer.unseen(cells)[:, None])
        return np.where(known[:, None], found * (slots >= 0), np.nan)

    return opinion


class _ColumnScorer(Scorer):
    """z is the expected value, the log-odds of a truth, or the logarithm of a class's chance."""

    cell_floats = 32

    def __init__(self, answerer: "ColumnAnswerer", table: Table) -> None:
        self.answerer, self.table = answerer, table

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return leaf(self.answerer.own_scores(batch.cells))

    def block(self, p: Parameters, batch: Batch, key: int, labels: Labels = None) -> Node:
        if self.table.kind != "classes" or key < len(self.table.keys) - 1:
            return super().block(p, batch, key, labels)
        return leaf(
            self.answerer.class_logs(batch.cells)[:, slice(None) if labels is None else labels]
        )


@dataclass(frozen=True)
class _Either:
    """The first distribution where `chosen` is set, and the second elsewhere."""

    chosen: Any
    first: Any
    second: Any

    def ppf(self, level: Any) -> Floats:
        return np.where(self.chosen, self.first.ppf(level), self.second.ppf(level))

    def cdf(self, values: Any) -> Floats:
        return np.where(self.chosen, self.first.cdf(values), self.second.cdf(values))

    def sf(self, values: Any) -> Floats:
        return np.where(self.chosen, self.first.sf(values), self.second.sf(values))


class ColumnAnswerer(Answerer):
    """A cell is answered from its row. One without a row, such as a film that a user has not
    rated, is left to the factor model if the table has one, and otherwise taken for a blank row."""

    def __init__(
        self, table: Table, predictor: Predictor, view: Callable[[], View], factors: Answerer | None
    ) -> None:
        scorer, values = _ColumnScorer(self, table), {"precision": np.zeros(0)}
        super().__init__(table, [scorer], [values], Gaussian(), IDENTITY)
        self.predictor, self._view, self.factors = predictor, view, factors
        several_keys = len(row_keys(table)) > 1
        self._unlisted = factors if several_keys and factors and factors.column != "score" else None
        self._blocks: dict[int, Any] = {}

    @property
    def searched(self) -> Answerer:
        return self._unlisted if self._unlisted and self.table.kind != "classes" else self

    @cached_property
    def target(self) -> Target:
        if not self.predictor.column:
            raise Error(f"Under time, ask about {self.table.name} through predict or suggest.")
        return Target(self._view(), self.predictor.table, self.predictor.column)

    @cached_property
    def rows(self) -> Callable[[Cells], Ints]:
        return rows_of(self.target)

    def for_rows(self, rows: Ints, view: View | None = None) -> Any:
        """The `Numbers` or `Classes` of some rows of a view, by default the model's own."""
        if view is not None:
            target = Target(view, self.predictor.table, self.predictor.column)
            return self.predictor.distribution(view, rows, self.opinion(target))
        blocks, places = self._places[:, rows]
        parts = [self._block(n).take(places[blocks == n]) for n in np.unique(blocks)]
        whole = type(parts[0]).joined(parts) if parts else self._block(0).take(places)
        return whole.take(np.argsort(np.argsort(blocks, kind="stable")))

    def left_to_factors(self, rows: Ints) -> Any:
        return (rows < 0) & (self._unlisted is not None)

    def opinion(self, target: Target) -> Factors | None:
        return factors_of(self.factors, target) if self.factors else None

    @cached_property
    def _members(self) -> list[Ints]:
        """The rows of each block. Blank ones, which are asked about most, are apart."""
        known = self.target.known
        size = max(BLOCK, len(known) // MOST_BLOCKS)
        kinds = np.append(-1, np.flatnonzero(~known)), np.flatnonzero(known)
        return [rows[part] for rows in kinds for part in ranges(len(rows), size)]

    @cached_property
    def _places(self) -> Ints:
        """Each row's block, and its place there. The last row is -1."""
        places = np.empty((2, len(self.target.known) + 1), np.int32)
        for number, rows in enumerate(self._members):
            places[0, rows], places[1, rows] = number, np.arange(len(rows))
        return places

    def _block(self, number: int) -> Any:
        if number not in self._blocks:
            # There is no lock: a thread that waited could be one that this work needs.
            self._blocks[number] = self.for_rows(self._members[number], self.target.view)
        return self._blocks[number]

    @property
    def is_binned(self) -> bool:
        """Whether its cells are classes although its values are numbers, as dates are."""
        return self.table.kind == "classes" and self.target.is_numeric

    def given_or(self, rows: Ints, guesses: Floats) -> Floats:
        given = take(self.target.numbers, rows)
        return np.where(np.isnan(given), guesses, given)

    def bins_of(self, numbers: Floats) -> Ints:
        labels, edges = self._bins
        return labels[edges.searchsorted(numbers)]

    @cached_property
    def _bins(self) -> tuple[Ints, Floats]:
        """For binned values: the labels that rows hold, in order, and the points between them."""
        column = self.predictor.column
        records = next(
            r for r in self.target.view.database.stored if r.name == self.predictor.table
        )
        codes, values = records.codes[column], as_numbers(records.rows[column])
        order = np.argsort(values)
        order = order[(codes[order] >= 0) & ~np.isnan(values[order])]
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        return codes[order[starts]], (values[order[starts[1:]]] + values[order[starts[1:] - 1]]) / 2

    def _chances(self, answers: Numbers | Classes) -> Floats:
        if isinstance(answers, Classes):
            return answers.dense()
        (labels, edges), chances = self._bins, np.zeros((len(answers), self.table.shape[-1]))
        chances[:, labels] = np.diff(answers.cdf(edges[:, None]), axis=0, prepend=0, append=1).T
        return chances

    def class_logs(self, tuples: Cells, columns: Any = None) -> Floats:
        rows = self.rows(tuples)
        logs = np.log(self._chances(self.for_rows(rows)).clip(1e-300))
        if self._unlisted and (rows < 0).any():
            logs[rows < 0] = self._unlisted.class_logs(tuples.compress(rows < 0, axis=1))
        return logs

    def own_scores(self, cells: Cells) -> Floats:
        if self.table.kind == "classes":
            return self.merit(cells)
        rows = self.rows(cells)
        answers = self.for_rows(rows)
        found = answers.expected if self.target.is_numeric else answers.chance(np.ones_like(rows))
        if self._unlisted and (rows < 0).any():
            found[rows < 0] = self._unlisted.unseen(cells.compress(rows < 0, axis=1))
        if self.target.is_numeric:
            return found
        return np.log(found.clip(1e-12)) - np.log((1 - found).clip(1e-12))

    def distribution(self, z: Floats, cells: Cells) -> Any:
        if self.column != "expected":
            return None
        rows = self.rows(cells)
        if not self._unlisted or (rows >= 0).all():
            return self.for_rows(rows)
        theirs = self._unlisted.distribution(self._unlisted.scores(cells), cells)
        return _Either(rows >= 0, self.for_rows(rows), theirs)
