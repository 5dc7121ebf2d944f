"""A table of facts or counts with a time key, as the rates at which parts of cells occur."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.features.view import View
from latentdb.forecasting.history import History, fading
from latentdb.forecasting.streams import Cycle
from latentdb.forecasting.timeline import label_times, phases, step_of, time_columns
from latentdb.tables import CellIndex, Cells, Database, Floats, Ints, Table

MOST_KEYS = 5


@dataclass(frozen=True)
class Part:
    """The earlier cells whose keys `theirs` hold what a cell has in its keys `own`."""

    own: tuple[int, ...]
    theirs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Asked:
    """Cells without their time key, each with a time, and the time before which rows are known."""

    cells: Cells
    times: Floats
    cutoffs: Floats

    def __len__(self) -> int:
        return len(self.times)

    def take(self, at: Any) -> "Asked":
        return Asked(self.cells[:, at], self.times[at], self.cutoffs[at])

    @classmethod
    def at(cls, cells: Cells, time: float, cutoff: float) -> "Asked":
        return cls(cells, np.full(cells.shape[1], time), np.full(cells.shape[1], cutoff))


def time_key(database: Database, table: Table) -> int | None:
    """That of a table whose unlisted cells did not happen."""
    column = time_columns(database).get(database.owner(table)[0])
    plain = table.unlisted == "zero" and table.kind in ("facts", "counts") and not table.types
    stored = any(
        table.name in one.tables.values() and None in one.tables and len(one.tables) > 1
        for one in database.stored
    )
    fits = len(table.keys) <= MOST_KEYS + 1 and table.size < 2**62 and table.weights is None
    return (
        table.keys.index(column) if column in table.keys and plain and fits and not stored else None
    )


def ledger_of(view: View, table: Table) -> "Ledger":
    key = time_key(view.database, table)
    assert key is not None
    return view.shared(("ledger", table.name), lambda: Ledger(table, key))


class Ledger:
    def __init__(self, table: Table, key: int) -> None:
        self.table, self.key = table, key
        self.keys = [at for at in range(len(table.keys)) if at != key]
        self.shape = tuple(table.shape[at] for at in self.keys)
        self.label_times, self.dated = label_times(table.domains[key].labels, table.keys[key])
        rows = np.flatnonzero(table.values > 0)
        rows = rows[np.argsort(self.label_times[table.cells[key, rows]], kind="stable")]
        self.cells, self.times = (
            table.cells[self.keys][:, rows],
            self.label_times[table.cells[key, rows]],
        )
        self.values = table.values[rows].astype(np.float64)
        self._sums: dict[Any, tuple[History, Floats]] = {}

    @cached_property
    def moments(self) -> Floats:
        """Every time from the first to the last, including those at which nothing happened."""
        last = self.label_times[self.table.cells[self.key]].max()
        seen = np.unique(self.label_times[self.label_times <= last])
        steps = np.round(np.diff(seen) / step_of(seen)).clip(1, 1000).astype(int)
        between = (
            np.linspace(a, b, n, endpoint=False)
            for a, b, n in zip(seen, seen[1:], steps, strict=False)
        )
        return np.concatenate([*between, seen[-1:]])

    @property
    def end(self) -> float:
        """A cutoff just after the last time."""
        return float(np.nextafter(self.moments[-1], np.inf))

    @cached_property
    def parts(self) -> list[Part]:
        """The whole cell first, and none of it last. Two keys of one domain also swap."""
        count, domains = len(self.keys), [self.table.domains[at] for at in self.keys]
        sizes = sorted({count, max(count - 1, 0), min(count, 1)} - {0}, reverse=True)
        subsets = [own for size in sizes for own in itertools.combinations(range(count), size)]
        found = [Part(own, own) for own in subsets]
        twins = [
            (a, b) for a, b in itertools.combinations(range(count), 2) if domains[a] is domains[b]
        ]
        for a, b in twins[:1]:
            swapped = (Part(own, tuple({a: b, b: a}.get(k, k) for k in own)) for own in subsets)
            found += [one for one in swapped if one.own != one.theirs]
        return [*found, Part((), ())]

    def numbered(self, cells: Cells, keys: tuple[int, ...]) -> Ints:
        found = np.zeros(cells.shape[1], np.int64)
        for key in keys:
            found = found * self.shape[key] + cells[key]
        return found

    def rates(
        self, part: Part, asked: Asked, lives: tuple[float, ...], cycle: Cycle | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """For each half-life, how much of the part occurred in a step, and the weight of the steps;
        and the age of its last occurrence. With a cycle, only steps of the same phase count."""

        def grouped(groups: Ints, times: Floats) -> Ints:
            return (
                groups * cycle.parts + phases(times, cycle.period, cycle.parts) if cycle else groups
            )

        def summed(name: Any, groups: Any, times: Floats, values: Floats) -> tuple[History, Floats]:
            if (name, cycle, lives) not in self._sums:
                history = History(grouped(groups(), times), times)
                means, weights = history.faded(values, lives)
                self._sums[name, cycle, lives] = (
                    history,
                    np.nan_to_num(means * weights).astype(np.float32),
                )
            return self._sums[name, cycle, lives]

        every = self.moments
        clock, steps = summed(None, lambda: np.zeros(len(every), int), every, np.ones(len(every)))
        history, sums = summed(
            part.theirs, lambda: self.numbered(self.cells, part.theirs), self.times, self.values
        )
        now = clock.latest(grouped(np.zeros(len(asked), int), asked.times), asked.cutoffs)
        places = history.latest(
            grouped(self.numbered(asked.cells, part.own), asked.times), asked.cutoffs
        )
        ages = history.ages(places, clock.times[now])
        return sums[places] * fading(ages, lives) / steps[now].clip(1), steps[now], ages

    @cached_property
    def _totals(self) -> tuple[CellIndex, Floats]:
        cells = np.vstack([self.cells, self.moments.searchsorted(self.times)])
        index = CellIndex(cells, (*self.shape, len(self.moments)))
        totals: Any = np.bincount(index.find(cells), self.values, len(self.values) + 1)
        return index, totals.clip(max=1) if self.table.kind == "facts" else totals

    def values_of(self, asked: Asked) -> Floats:
        """What happened. It is NaN at a time that is none of the moments."""
        index, totals = self._totals
        at = self.moments.searchsorted(asked.times).clip(max=len(self.moments) - 1)
        found = totals[index.find(np.vstack([asked.cells, at]))]
        return np.where(self.moments[at] == asked.times, found, np.nan)

    def recalled(self, cutoffs: Floats, life: float, rng: np.random.Generator) -> Cells:
        """For each cutoff, an earlier cell, drawn in proportion to its faded value."""
        logs = np.logaddexp2.accumulate(np.log2(self.values) + (self.times - self.times[0]) / life)
        wanted = logs[self.times.searchsorted(cutoffs) - 1] + np.log2(1 - rng.random(len(cutoffs)))
        return self.cells[:, logs.searchsorted(wanted)]

    def faded(self, cutoff: float, life: float) -> tuple[Cells, Floats]:
        """The earlier cells, each with its faded value."""
        known = slice(self.times.searchsorted(cutoff))
        times = self.times[known]
        return self.cells[:, known], self.values[known] * np.exp2(
            (times - times.max(initial=-np.inf)) / life
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)
