"""Probabilities from the events that each answer depends on: exact when small, else sampled."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentdb.queries.catalog import Lookup
from latentdb.queries.grounding import TooLarge, ground
from latentdb.queries.logic import Atom, Binding, Conjunction, Negation, Test
from latentdb.tables import Floats, Ints, pack

EXACT_WORK = 400_000
"""Cells of clauses that exact inference may visit for one query."""
SAMPLED_WORK = 2**28
"""Draws and 64-world operations that set the number of worlds, between the next two limits."""
MIN_WORLDS, MAX_WORLDS = 2**10, 2**16
MAX_LINEAGE_CELLS = 500_000

Formula = frozenset[frozenset[Any]]
"""A union of clauses. A clause holds cell numbers, all true, and formulas, all false."""
TRUE: Formula = frozenset([frozenset()])


@dataclass
class Clauses:
    """One conjunction's groundings: a clause holds if its cells do and its negations do not."""

    owner: Ints
    """The answer, or the enclosing clause, that each clause derives. Sorted."""
    cells: list[Ints]
    negations: list["Clauses"]


class Lineage:
    """The clauses of `count` answers, over numbered cells."""

    def __init__(
        self, branches: Sequence[Conjunction], answers: Binding, count: int, max_cells: int
    ) -> None:
        self._count, self._max_cells = count, max_cells
        self._uses: dict[Lookup, list[tuple[Ints, Floats, Ints]]] = defaultdict(list)
        self._branches = [self._ground(parts, answers, count) for parts in branches]
        self._number_cells()
        if len(self._chance) > MAX_LINEAGE_CELLS:
            raise TooLarge(len(self._chance), MAX_LINEAGE_CELLS, "cells of lineage")
        self._work = EXACT_WORK
        self._solved: dict[Formula, float] = {}

    def probabilities(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Each answer's probability and standard error, which is 0 where it is exact."""
        sizes = sum(np.bincount(c.owner, minlength=self._count) for c in self._branches)
        chances = np.where(sizes, np.nan, 0.0)
        with suppress(_TooHard, RecursionError):
            for answer in np.argsort(sizes, kind="stable")[np.sum(sizes == 0) :]:
                formulas = (self._formula(clauses, answer) for clauses in self._branches)
                chances[answer] = self._exact(frozenset().union(*formulas))
        errors = np.zeros(self._count)
        if (hard := np.isnan(chances)).any():
            hits, worlds = self._sample(rng)
            # Smoothed, since an answer that was never drawn is not thereby impossible.
            share = (hits[hard] + 1) / (worlds + 2)
            chances[hard], errors[hard] = hits[hard] / worlds, np.sqrt(share * (1 - share) / worlds)
        return chances, errors

    def _ground(self, parts: Conjunction, outer: Binding, count: int) -> Clauses:
        rows, owner = ground(parts, outer.free(parts), outer, count, self._max_cells)
        chances = {part: part.chance(rows) for part in parts if isinstance(part, Atom | Test)}
        possible = np.ones(len(owner), bool)
        for chance in chances.values():
            possible &= chance > 0
        clauses = Clauses(owner[possible], [], [])
        for atom in (part for part in parts if isinstance(part, Atom)):
            ids = np.stack([np.broadcast_to(rows[v], len(owner))[possible] for v in atom.variables])
            chance = np.broadcast_to(chances[atom], len(owner))[possible]
            clauses.cells.append(np.empty(len(chance), np.intp))
            self._uses[atom.lookup].append((ids, chance, clauses.cells[-1]))
        rows = Binding({variable: ids[possible] for variable, ids in rows.items()})
        for negation in (part for part in parts if isinstance(part, Negation)):
            clauses.negations.append(self._ground(negation.parts, rows, len(clauses.owner)))
        return clauses

    def _number_cells(self) -> None:
        """Fill in the clauses' cells. The classes of one event get adjacent numbers."""
        chances: list[Floats] = [np.zeros(0)]
        new_events = [np.zeros(0, bool)]
        for lookup, uses in self._uses.items():
            ids = np.concatenate([ids for ids, _, _ in uses], axis=1)
            chance = np.concatenate([chance for _, chance, _ in uses])
            codes = pack(ids, ids.max(axis=1, initial=0) + 1)
            _, first, numbers = np.unique(codes, return_index=True, return_inverse=True)
            numbers += sum(map(len, chances))
            for _, _, cells in uses:
                cells[:], numbers = np.split(numbers, [len(cells)])
            event = ids[:-1, first] if lookup.table.kind == "classes" else ids[:, first]
            chances.append(chance[first])
            new_events.append(np.diff(event, prepend=-1).any(axis=0) | (first == first[:1]))
        self._chance, new_event = np.concatenate(chances), np.concatenate(new_events)
        self._event = np.cumsum(new_event) - 1
        self._first_cell = np.flatnonzero(np.append(new_event, True))

    def _spend(self, work: int) -> None:
        self._work -= work
        if self._work < 0:
            raise _TooHard

    def _formula(self, clauses: Clauses, owner: int) -> Formula:
        span = range(*np.searchsorted(clauses.owner, [owner, owner + 1]))
        self._spend(len(span))
        return _simplified(
            [int(cells[at]) for cells in clauses.cells if self._chance[cells[at]] < 1]
            + [self._formula(negation, at) for negation in clauses.negations]
            for at in span
        )

    def _exact(self, formula: Formula) -> float:
        """Split into independent parts where possible, else by the outcomes of one event."""
        if not formula or frozenset() in formula:
            return float(bool(formula))
        if formula in self._solved:
            return self._solved[formula]
        events = {clause: self._events(clause) for clause in formula}
        self._spend(sum(map(len, events.values())))
        if len(parts := _components(events)) > 1:
            chance = 0.0
            for part in parts:
                chance += (1 - chance) * self._exact(part)
        elif len(formula) == 1 and (factors := self._factors(*formula)):
            chance = math.prod(factors)
        else:
            uses = Counter(event for used in events.values() for event in used)
            event = max(uses, key=lambda event: (uses[event], event))
            outcomes = set(range(*self._first_cell[event : event + 2]))
            weights = {cell: self._chance[cell] for cell in outcomes}
            weights[-1] = 1 - sum(weights.values())
            self._spend(len(outcomes) * len(formula))
            chance = sum(
                weight * self._exact(_given(formula, cell, outcomes - {cell}))
                for cell, weight in weights.items()
                if weight > 0
            )
        self._solved[formula] = min(chance, 1.0)
        return self._solved[formula]

    def _events(self, items: Iterable[Any]) -> list[int]:
        return [
            event
            for item in items
            for event in ([self._event.item(item)] if isinstance(item, int) else self._events(item))
        ]

    def _factors(self, clause: frozenset[Any]) -> list[float] | None:
        """The chances of a clause's items, if they are independent."""
        if len(_components({item: self._events([item]) for item in clause})) < len(clause):
            return None
        return [self._chance[i] if isinstance(i, int) else 1 - self._exact(i) for i in clause]

    def _sample(self, rng: np.random.Generator) -> tuple[Ints, int]:
        """In how many random worlds each answer holds. A bit is a world, 64 to a word."""
        work = 64 * len(self._chance) + sum(len(c) for use in self._uses.values() for *_, c in use)
        words = np.clip(SAMPLED_WORK // max(work, 1), MIN_WORLDS // 64, MAX_WORLDS // 64)
        # An event is one uniform draw, and each of its cells owns a stretch of the unit interval.
        low = np.cumsum(self._chance) - self._chance
        low = (low - low[self._first_cell[self._event]])[:, None]
        high = low + self._chance[:, None]
        hits = np.zeros(self._count, int)
        for _ in range(words):
            truth = np.empty(len(low), np.uint64)
            # Drawn in runs of whole events, to bound the memory.
            starts = [*self._first_cell[: -1 : 2**14], len(low)]
            for run in map(slice, starts, starts[1:]):
                event = self._event[run] - self._event[run][0]
                draws = rng.random((event[-1] + 1, 64))[event]
                truth[run] = np.packbits((low[run] <= draws) & (draws < high[run])).view(np.uint64)
            holds = [_holds(clauses, truth, self._count) for clauses in self._branches]
            hits += np.bitwise_count(np.bitwise_or.reduce(holds))
        return hits, 64 * int(words)


class _TooHard(Exception):
    """Exact inference has used up its work."""


def _holds(clauses: Clauses, truth: NDArray[np.uint64], owners: int) -> NDArray[np.uint64]:
    holds = ~np.zeros(len(clauses.owner), np.uint64)
    for cells in clauses.cells:
        holds &= truth[cells]
    for negation in clauses.negations:
        holds &= ~_holds(negation, truth, len(holds))
    derived = np.zeros(owners, np.uint64)
    some = np.flatnonzero(holds)
    np.bitwise_or.at(derived, clauses.owner[some], holds[some])
    return derived


def _simplified(clauses: Iterable[list[Any]]) -> Formula:
    """Without decided negations, and without clauses that a one-item clause absorbs."""
    kept = {frozenset(c) - {frozenset()} for c in clauses if TRUE not in c}
    if frozenset() in kept:
        return TRUE
    units = {item for clause in kept if len(clause) == 1 for item in clause}
    return frozenset(clause for clause in kept if len(clause) == 1 or units.isdisjoint(clause))


def _given(formula: Formula, true: int, false: set[int]) -> Formula:
    return _simplified(
        [i if isinstance(i, int) else _given(i, true, false) for i in clause if i != true]
        for clause in formula
        if false.isdisjoint(clause)
    )


def _components(events: dict[Any, list[int]]) -> list[Formula]:
    """The clauses, or items of a clause, in groups that share no event."""
    users = defaultdict(list)
    for clause, used in events.items():
        for event in used:
            users[event].append(clause)
    unseen, parts = set(events), []
    while unseen:
        part = [unseen.pop()]
        for clause in part:
            near = unseen.intersection(c for event in events[clause] for c in users.pop(event, ()))
            unseen -= near
            part.extend(near)
        parts.append(frozenset(part))
    return parts
