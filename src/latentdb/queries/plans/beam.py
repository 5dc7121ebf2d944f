"""Paths from a constant in a large graph, by following only the likeliest rows to unlisted facts.

Listed facts are followed from every row, so no certain answer is lost. The likeliest answers are
then sought again on their own, which lets the last step set out from thousands of rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, cast

import numpy as np

from latentdb.queries.plans.logic import (
    Answers,
    Atom,
    Binding,
    Conjunction,
    Negation,
    Part,
    Test,
    Variable,
    atoms_of,
    substitute,
    variables_of,
)
from latentdb.queries.source import MAX_ROWS, NEARLY_ONE, check_size
from latentdb.tables import CellIndex, Floats, Ints, distinct, pack
from latentdb.tables.cells import runs

STEP_CELLS = 120_000
"""The unlisted cells that one step may read."""
NARROWEST, WIDER = 8, 4
"""The rows that a step follows however many labels each leads to, unless they are slight; and how
many times more before the last step, since what is dropped there is not sought again."""
SLIGHT = 0.02
"""A chance, as a share of the likeliest row's."""
SOUGHT_AGAIN, CLOSE = 10, 0.1
"""So many answers are sought again, while the error of one may exceed this share of its chance."""
EFFORTS = 0.5, 6
"""The cells of each further search, as multiples of the first one's."""


def starts(parts: Conjunction) -> int:
    """From how many constants a path can set out."""
    atoms = [part for part in parts if isinstance(part, Atom)]
    return min(math.prod(sorted(len(v.labels) for v in set(a.variables))[:-1]) for a in atoms)


def search(head: Sequence[Variable], branches: Sequence[Conjunction]) -> Answers:
    """Answer a union of conjunctions of facts."""
    paths = [_follow(head, _Path(parts), pause=True) for parts in branches]
    rows = _union([_follow(head, path).rows for path in paths], head)
    ids, chance, error = rows.ids(head), rows.chances[0], rows.errors()
    for effort in EFFORTS:
        top = _likeliest(np.where(chance < 1, chance, 0), SOUGHT_AGAIN)
        beyond_help = 2 * sum(path.rows.lost for path in paths)
        if not rows.is_pruned or (error[top] <= CLOSE * chance[top] + beyond_help).all():
            break
        few = [Variable(np.unique(own[top])) for own in ids[1:]]
        narrowed = [path.narrowed(head, few, effort) for path in paths]
        again = _union([_follow(few, path).rows for path in narrowed], few)
        theirs, closer = again.ids(few), again.errors()
        at = CellIndex(theirs, np.hstack([theirs, ids]).max(axis=1) + 1).find(ids)
        better = np.flatnonzero(np.append(closer, np.inf)[at] < error)
        chance[better], error[better] = again.chances[0, at[better]], closer[at[better]]
    return Answers(rows.binding, chance, error)


def _likeliest(chances: Floats, count: int) -> Ints:
    """The places of the highest chances, from the highest. Ties keep their order."""
    least = np.partition(chances, -count)[-count] if 0 < count < len(chances) else 0
    at = np.flatnonzero(chances >= least)
    return at[np.argsort(-chances[at], kind="stable")[:count]]


@dataclass(frozen=True)
class _Rows:
    """Values of some variables for which the parts so far may hold."""

    binding: Binding = field(default_factory=Binding)
    chances: Floats = field(default_factory=lambda: np.ones((3, 1)))
    """Shape (3, rows): the chance if all ways to a row were independent, and bounds that hold
    however those depend on each other."""
    lost: float = 0.0
    """At least the chance that something is true which was not followed."""
    read: tuple[Atom, ...] = ()
    """The facts that the chances may depend on."""
    is_monotone: bool = True
    """Without negation, events can only favour each other (Harris's inequality)."""
    is_pruned: bool = False
    """Whether a step left any row behind."""
    is_final: bool = False
    """Whether only the head's variables are left, so that no more rows will merge."""
    effort: float = 1.0

    def __len__(self) -> int:
        return self.chances.shape[1]

    def errors(self) -> Floats:
        chance, low, high = self.chances
        return np.maximum(chance - low, np.minimum(high + self.lost, 1) - chance)

    def take(self, at: Any) -> "_Rows":
        return replace(self, binding=self.binding.take(at), chances=self.chances.take(at, axis=1))

    def ids(self, variables: Sequence[Variable]) -> Ints:
        """Shape (variables + 1, rows). The zeros give a shape to no variables at all."""
        columns = (np.broadcast_to(self.binding[v], len(self)) for v in variables)
        return np.stack([np.zeros(len(self), np.intp), *columns])

    def both(self, other: "_Rows", shared: Any) -> "_Rows":
        """Each row and the other's in its place. Where `shared`, they may rest on the same fact."""
        chances, is_monotone = self.chances * other.chances, self.is_monotone and other.is_monotone
        if np.any(shared):
            at = np.flatnonzero(np.broadcast_to(shared, len(self)))
            own, theirs = self.chances[:, at], other.chances[:, at]
            if not self.is_final:  # Such rows depend on others, so only sure ones may count.
                chances[1, at] = (own[1] == 1) & (theirs[1] == 1)
            elif not is_monotone:
                chances[1, at] = np.maximum(own[1] + theirs[1] - 1, 0)
            chances[2, at] = np.minimum(own[2], theirs[2])
        read = tuple(dict.fromkeys([*self.read, *other.read]))
        pruned = self.is_pruned or other.is_pruned
        return replace(self, chances=chances, read=read, is_monotone=is_monotone, is_pruned=pruned)

    def holding(self, atom: Atom, chance: Floats) -> "_Rows":
        """With the chance of one more fact, whose variables are bound."""
        shared: Any = False
        for earlier in filter(atom.may_depend, self.read):
            pairs = zip(atom.variables, earlier.variables, strict=True)
            inside = (np.isin(self.binding[own], theirs.labels) for own, theirs in pairs)
            shared = shared | reduce(np.logical_and, inside, chance < 1)
        fact = _Rows(self.binding, np.broadcast_to(chance, (3, len(self))), read=(atom,))
        return self.both(fact, shared)

    def merged(self, kept: Sequence[Variable], independent: bool) -> "_Rows":
        """One row for each value of some variables: whether any of its rows holds."""
        ids: Any = self.ids(kept)
        values: Any
        if len(kept) == 1:  # The commonest case needs no sorting.
            present = np.bincount(ids[1]) > 0
            values, group = np.flatnonzero(present)[None], (present.cumsum() - 1)[ids[1]]
        else:
            values, group = distinct(ids, ids.max(axis=1, initial=0) + 1)
            values = values[1:]
        count = values.shape[1]

        def any_of(chance: Floats) -> Floats:
            logs, large = -chance, np.flatnonzero(chance > 1e-12)  # Logarithms are slow.
            with np.errstate(divide="ignore"):
                logs[large] = np.log1p(logs[large])
            log_none = np.bincount(group, logs, count)
            return np.where(np.isinf(log_none), 1, np.minimum(-np.expm1(log_none), NEARLY_ONE))

        merged = any_of(self.chances[0])
        low, high = self.chances[1:]
        if independent:
            low = merged if np.array_equal(low, self.chances[0]) else any_of(low)
        else:
            np.maximum.at(low := np.zeros(count), group, self.chances[1])
        if self.is_monotone:
            high = merged if np.array_equal(high, self.chances[0]) else any_of(high)
        else:
            high = np.bincount(group, high, count).clip(max=1)
        binding = Binding(zip(kept, values, strict=True))
        return replace(self, binding=binding, chances=np.stack([merged, low, high]))


def _union(branches: Sequence[_Rows], head: Sequence[Variable]) -> _Rows:
    if len(branches) == 1:
        return branches[0]
    pairs = [(a, b) for at, a in enumerate(branches) for b in branches[:at]]
    independent = not any(_overlap(a, b) for a, b in pairs)
    ids = np.hstack([rows.ids(head) for rows in branches])[1:]
    return _Rows(
        Binding(zip(head, ids, strict=True)),
        np.hstack([rows.chances for rows in branches]),
        sum(rows.lost for rows in branches),
        is_monotone=all(rows.is_monotone for rows in branches),
        is_pruned=any(rows.is_pruned for rows in branches),
    ).merged(head, independent)


def _overlap(a: _Rows, b: _Rows) -> bool:
    return any(one.may_depend(other) for one in a.read for other in b.read)


@dataclass(frozen=True)
class _Path:
    """A conjunction on its way: the parts that are done have given the rows."""

    pending: Conjunction
    done: Conjunction = ()
    rows: _Rows = field(default_factory=_Rows)

    def narrowed(self, head: Sequence[Variable], few: Sequence[Variable], effort: float) -> "_Path":
        pending = self.pending
        for old, new in zip(head, few, strict=True):
            pending = substitute(pending, old, new)
        return _Path(pending, self.done, replace(self.rows, effort=effort))


def _follow(head: Sequence[Variable], path: _Path, pause: bool = False) -> _Path:
    """To the end, or with `pause` as far as the head plays no part."""
    pending, done, rows = list(path.pending), list(path.done), path.rows
    while True:
        needed = [*head, *variables_of(pending)]
        if dead := [variable for variable in rows.binding if variable not in needed]:
            kept = [variable for variable in rows.binding if variable in needed]
            rows = rows.merged(kept, all(_tells_apart(part, dead) for part in done))
        ready = [part for part in pending if not rows.binding.free([part])]
        steps = [p for p in pending if isinstance(p, Atom) and len(rows.binding.free([p])) == 1]
        if ready:
            # Those of many variables come first, since the rows may be merged after them.
            part = max(ready, key=lambda own: sum(v in rows.binding for v in own.variables))
        elif steps:
            part = min(steps, key=lambda own: _urgency(own, rows.binding, head))
        elif not pause and (free := [v for v in needed if not rows.binding.binds(v)]):
            rows = _crossed(rows, min(free, key=lambda variable: len(variable.labels)))
            continue
        if not (ready or steps) or (pause and any(v in head for v in part.variables)):
            return _Path(pending, done, rows)
        if ready and all(v in head or len(v.labels) == 1 for v in needed):
            rows = _final(rows, done)
        rows = _filtered(rows, part) if ready else _step(rows, cast(Atom, part), head)
        pending.remove(part)
        done.append(part)


def _final(rows: _Rows, done: Conjunction) -> _Rows:
    """Where every value has a row, each can bear what was lost, and later parts then lessen it."""
    if rows.lost and len(rows) == math.prod(len(variable.labels) for variable in rows.binding):
        chance, low, high = rows.chances
        chances = np.stack([chance, low, np.minimum(high + rows.lost, 1)])
        rows = replace(rows, chances=chances, lost=0.0, read=tuple(atoms_of(done)))
    return replace(rows, is_final=True)


def _tells_apart(part: Part, variables: Sequence[Variable]) -> bool:
    """Whether rows that differ in these variables have facts of their own in this part."""
    atoms = atoms_of([part])
    return len(atoms) <= 1 and all(set(variables) <= set(atom.variables) for atom in atoms)


def _urgency(atom: Atom, binding: Binding, head: Sequence[Variable]) -> tuple[bool, bool]:
    """A path goes on from where it is, and ends in the head, whose rows are all wanted."""
    (variable,) = binding.free([atom])
    return not any(v in binding for v in atom.variables), variable in head


def _filtered(rows: _Rows, part: Part) -> _Rows:
    if not len(rows):
        return rows
    if isinstance(part, Test):
        return rows.take(np.flatnonzero(np.broadcast_to(part.chance(rows.binding), len(rows))))
    if isinstance(part, Atom):
        rows = rows.holding(part, part.chance(rows.binding))
    else:
        absent = _absent(rows, part)
        rows = rows.both(absent, _overlap(rows, absent))
    return rows.take(np.flatnonzero(rows.chances[2]))


def _absent(rows: _Rows, negation: Negation) -> _Rows:
    """For each of the rows, the chances that a negation holds."""
    outer = [variable for variable in negation.variables if variable in rows.binding]
    inner = _Rows(rows.binding, np.ones((3, len(rows))))
    if not rows.binding.free(negation.parts):
        inner = replace(inner, binding=Binding({v: rows.binding[v] for v in outer}))
        inner = reduce(_filtered, negation.parts, inner.merged(outer, True))
    else:
        inner = _follow(outer, _Path(negation.parts, rows=_Rows(effort=rows.effort))).rows
    theirs, own = inner.ids(outer), rows.ids(outer)
    shape = np.hstack([theirs, own]).max(axis=1) + 1
    chance, low, high = np.pad(inner.chances, ((0, 0), (0, 1)))[
        :, CellIndex(theirs, shape).find(own)
    ]
    chances = 1 - np.stack([chance, np.minimum(high + inner.lost, 1), low])
    return _Rows(rows.binding, chances, 0, tuple(atoms_of([negation])), False, inner.is_pruned)


def _crossed(rows: _Rows, variable: Variable) -> _Rows:
    """Each row with each of a variable's labels."""
    labels = variable.labels
    check_size(len(rows) * len(labels), MAX_ROWS, "rows")
    crossed = rows.take(np.arange(len(rows)).repeat(len(labels)))
    return replace(crossed, binding=crossed.binding.plus(variable, np.tile(labels, len(rows))))


def _step(rows: _Rows, atom: Atom, head: Sequence[Variable]) -> _Rows:
    """The likeliest rows go on to every label, and the others to those that are listed."""
    (variable,) = rows.binding.free([atom])
    labels = variable.labels
    most = NARROWEST if variable in head else NARROWEST * WIDER
    likeliest = rows.chances[0, _likeliest(rows.chances[0], most)]
    weighty = int(np.sum(likeliest >= SLIGHT * likeliest[:1]))
    width = max(int(rows.effort * STEP_CELLS) // max(len(labels), 1), weighty)
    chosen = _likeliest(rows.chances[0], width)
    others = np.delete(np.arange(len(rows)), chosen)
    beam, rest = rows.take(chosen), rows.take(others)
    block = Binding({v: ids[:, None] for v, ids in beam.binding.items()}).plus(variable, labels)
    chance = np.broadcast_to(atom.chance(block), (len(beam), len(labels))).ravel()
    onward, listed = _listed(rest, atom, variable)
    found = rows.take(np.append(chosen.repeat(len(labels)), others[onward]))
    ends, chance = np.append(np.tile(labels, len(beam)), listed), np.append(chance, 1 + 0 * listed)
    found = replace(found, binding=found.binding.plus(variable, ends)).holding(atom, chance)
    if not chance.all():
        found = found.take(np.flatnonzero(chance))
    # Only the beam's cells were uncertain, so only those can be met again.
    followed = {v: Variable(np.unique(ids)) for v, ids in beam.binding.items()}
    read = Atom(atom.lookup, tuple(followed.get(v, v) for v in atom.variables))
    lost = rows.lost + float(rest.merged([], False).chances[2].sum())
    return replace(found, lost=lost, read=(*rows.read, read), is_pruned=rows.is_pruned or lost > 0)


def _listed(rows: _Rows, atom: Atom, variable: Variable) -> tuple[Ints, Ints]:
    """The listed facts that go on from the rows: the row of each, and its label."""
    if not len(rows):
        return np.zeros((2, 0), np.intp)  # type: ignore[return-value]
    facts = atom.lookup.listed([v.labels for v in atom.variables])
    firsts = [atom.variables.index(v) for v in atom.variables]
    facts = facts[:, (facts == facts[firsts]).all(axis=0)]
    keys = [key for key, v in enumerate(atom.variables) if v in rows.binding]
    theirs = np.vstack([np.zeros(facts.shape[1], np.intp), facts[keys]])
    ids = np.hstack([rows.ids([atom.variables[key] for key in keys]), theirs])
    own, theirs = np.split(pack(ids, ids.max(axis=1) + 1), [len(rows)])
    order, row = np.argsort(theirs, kind="stable"), np.flatnonzero(np.isin(own, theirs))
    first, stop = theirs[order].searchsorted([own[row], own[row] + 1])
    sizes = stop - first
    check_size(int(sizes.sum()), MAX_ROWS, "rows")
    owners, at = runs(first, sizes)
    return row[owners], facts[atom.variables.index(variable), order[at]]
