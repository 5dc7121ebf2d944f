"""A table of facts or counts with a time key, as the rates at which parts of cells occur."""

import itertools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.features.view import View
from latentdb.forecasting.cycles import phases
from latentdb.forecasting.history import History, fading
from latentdb.forecasting.streams import Cycle
from latentdb.forecasting.timeline import label_times, step_of, time_columns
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

    def joined(self, other: "Asked") -> "Asked":
        return Asked(*map(np.hstack, zip(vars(self).values(), vars(other).values(), strict=True)))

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


def _phased(groups: Ints, times: Floats, cycle: Cycle | None) -> Ints:
    return groups * cycle.parts + phases(times, cycle.period, cycle.parts) if cycle else groups


class Ledger:
    def __init__(self, table: Table, key: int) -> None:
        self.table, self.key = table, key
        self.keys = [at for at in range(len(table.keys)) if at != key]
        self.shape = tuple(table.shape[at] for at in self.keys)
        self.label_times, self.dated = label_times(table.domains[key], table.keys[key])
        rows = np.flatnonzero(table.values > 0)
        rows = rows[np.argsort(self.label_times[table.cells[key, rows]], kind="stable")]
        self.cells = table.cells[self.keys][:, rows]
        self.times = self.label_times[table.cells[key, rows]]
        self.values = table.values[rows].astype(np.float64)
        self._known: dict[Hashable, Any] = {}

    def shared(self, name: Hashable, make: Callable[[], Any]) -> Any:
        if name not in self._known:
            self._known[name] = make()
        return self._known[name]

    @cached_property
    def moments(self) -> Floats:
        """Every time from the first to the last, including those at which nothing happened."""
        last = self.label_times[self.table.cells[self.key]].max()
        seen = np.unique(self.label_times[self.label_times <= last])
        waits, step = np.diff(seen), step_of(seen)
        if np.sum(waits == waits.min(initial=step)) > len(waits) / 5:  # Most steps may be empty.
            step = waits.min()
        steps = np.round(waits / step).clip(1, 1000).astype(int)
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
    def twins(self) -> tuple[int, ...]:
        """Two keys of one domain, or none."""
        domains = [self.table.domains[at] for at in self.keys]
        pairs = itertools.combinations(range(len(domains)), 2)
        return next(((a, b) for a, b in pairs if domains[a] is domains[b]), ())

    @cached_property
    def parts(self) -> list[Part]:
        """The whole cell first, and none of it last. Twins also swap."""
        count, swap = len(self.keys), dict(zip(self.twins, self.twins[::-1], strict=True))
        sizes = sorted({count, max(count - 1, 0), min(count, 1)} - {0}, reverse=True)
        subsets = [own for size in sizes for own in itertools.combinations(range(count), size)]
        swapped = (Part(own, tuple(swap.get(key, key) for key in own)) for own in subsets)
        found = [*(Part(own, own) for own in subsets), *swapped, Part((), ())]
        return list(dict.fromkeys(found))

    def numbered(self, cells: Cells, keys: tuple[int, ...]) -> Ints:
        found = np.zeros(cells.shape[1], np.int64)
        for key in keys:
            found = found * self.shape[key] + cells[key]
        return found

    def history(self, keys: tuple[int, ...], cycle: Cycle | None = None) -> History:
        """The rows, grouped by some keys and by their phase."""

        def make() -> History:
            return History(_phased(self.numbered(self.cells, keys), self.times, cycle), self.times)

        return self.shared(("history", keys, cycle), make)

    def latest(self, part: Part, asked: Asked, cycle: Cycle | None = None) -> tuple[History, Ints]:
        """The part's rows, and the place of the last that each cell knows of."""
        history, groups = self.history(part.theirs, cycle), self.numbered(asked.cells, part.own)
        return history, history.latest(_phased(groups, asked.times, cycle), asked.cutoffs)

    def rates(
        self, part: Part, asked: Asked, lives: tuple[float, ...], cycle: Cycle | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """For each half-life, how much of the part occurred in a step, and the weight of the steps;
        and the age of its last occurrence. With a cycle, only steps of the same phase count."""

        def summed(history: History, values: Floats) -> Floats:
            return np.nan_to_num(np.multiply(*history.faded(values, lives))).astype(np.float32)

        def ticks() -> tuple[History, Floats]:
            clock = History(_phased(np.zeros(len(every), int), every, cycle), every)
            return clock, summed(clock, np.ones(len(every)))

        every, (history, places) = self.moments, self.latest(part, asked, cycle)
        clock, steps = self.shared(("clock", cycle, lives), ticks)
        sums = self.shared((part.theirs, cycle, lives), lambda: summed(history, self.values))
        now = clock.latest(_phased(np.zeros(len(asked), int), asked.times, cycle), asked.cutoffs)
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
