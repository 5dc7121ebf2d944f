"""Paths from a constant in a large graph, by following only the likeliest rows to unlisted facts.

Listed facts are followed from every row, so no certain answer is lost.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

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
    variables_of,
)
from latentdb.queries.source import MAX_ROWS, NEARLY_ONE, check_size
from latentdb.tables import CellIndex, Floats, Ints, distinct, pack

STEP_CELLS = 250_000
"""The unlisted cells that one step may read."""
NARROWEST = 8
"""The rows that a step follows however many labels each leads to, unless they are slight."""
SLIGHT = 0.02
"""A chance, as a share of the likeliest row's."""


def starts(parts: Conjunction) -> int:
    """From how many constants a path can set out."""
    atoms = [part for part in parts if isinstance(part, Atom)]
    return min(math.prod(sorted(len(v.labels) for v in set(a.variables))[:-1]) for a in atoms)


def search(head: Sequence[Variable], branches: Sequence[Conjunction]) -> Answers:
    """Answer a union of conjunctions of facts."""
    rows = _union([_follow(head, parts) for parts in branches], head)
    chance, low, high = rows.chances
    error = np.maximum(chance - low, np.minimum(high + rows.lost, 1) - chance)
    return Answers(rows.binding, chance, error)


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

    def __len__(self) -> int:
        return self.chances.shape[1]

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
            # Rows that share a fact are not independent, so only one that is sure raises the floor.
            chances[1, at] = (own[1] == 1) & (theirs[1] == 1)
            chances[2, at] = np.minimum(own[2], theirs[2])
        read = tuple(dict.fromkeys([*self.read, *other.read]))
        return _Rows(self.binding, chances, self.lost, read, is_monotone)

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
            with np.errstate(divide="ignore"):
                log_none = np.bincount(group, np.log1p(-chance), count)
            return np.where(np.isinf(log_none), 1, np.minimum(-np.expm1(log_none), NEARLY_ONE))

        chance, low, high = self.chances
        if independent:
            low = any_of(low)
        else:
            np.maximum.at(low := np.zeros(count), group, self.chances[1])
        high = any_of(high) if self.is_monotone else np.bincount(group, high, count).clip(max=1)
        binding = Binding(zip(kept, values, strict=True))
        return replace(self, binding=binding, chances=np.stack([any_of(chance), low, high]))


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
    ).merged(head, independent)


def _overlap(a: _Rows, b: _Rows) -> bool:
    return any(one.may_depend(other) for one in a.read for other in b.read)


def _follow(head: Sequence[Variable], parts: Conjunction) -> _Rows:
    rows, pending, done = _Rows(), list(parts), list[Part]()
    while True:
        needed = [*head, *variables_of(pending)]
        if dead := [variable for variable in rows.binding if variable not in needed]:
            kept = [variable for variable in rows.binding if variable in needed]
            rows = rows.merged(kept, all(_tells_apart(part, dead) for part in done))
        if ready := [part for part in pending if not rows.binding.free([part])]:
            # Those of many variables come first, since the rows may be merged after them.
            part = max(ready, key=lambda own: sum(v in rows.binding for v in own.variables))
            rows = _filtered(rows, part)
        elif steps := [
            p for p in pending if isinstance(p, Atom) and len(rows.binding.free([p])) == 1
        ]:
            part = min(steps, key=lambda own: _urgency(own, rows.binding, head))
            rows = _step(rows, part)
        elif free := [variable for variable in needed if not rows.binding.binds(variable)]:
            rows = _crossed(rows, min(free, key=lambda variable: len(variable.labels)))
            continue
        else:
            return rows
        pending.remove(part)
        done.append(part)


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
        inner = _follow(outer, negation.parts)
    theirs, own = inner.ids(outer), rows.ids(outer)
    shape = np.hstack([theirs, own]).max(axis=1) + 1
    chance, low, high = np.pad(inner.chances, ((0, 0), (0, 1)))[
        :, CellIndex(theirs, shape).find(own)
    ]
    chances = 1 - np.stack([chance, np.minimum(high + inner.lost, 1), low])
    return _Rows(rows.binding, chances, read=tuple(atoms_of([negation])), is_monotone=False)


def _crossed(rows: _Rows, variable: Variable) -> _Rows:
    """Each row with each of a variable's labels."""
    labels = variable.labels
    check_size(len(rows) * len(labels), MAX_ROWS, "rows")
    crossed = rows.take(np.arange(len(rows)).repeat(len(labels)))
    return replace(crossed, binding=crossed.binding.plus(variable, np.tile(labels, len(rows))))


def _step(rows: _Rows, atom: Atom) -> _Rows:
    """The likeliest rows go on to every label, and the others to those that are listed."""
    (variable,) = rows.binding.free([atom])
    labels = variable.labels
    order = np.argsort(-rows.chances[0], kind="stable")
    likeliest = rows.chances[0, order[:NARROWEST]]
    weighty = int(np.sum(likeliest >= SLIGHT * likeliest[:1]))
    width = max(STEP_CELLS // max(len(labels), 1), weighty)
    beam, rest = rows.take(order[:width]), rows.take(order[width:])
    block = Binding({v: ids[:, None] for v, ids in beam.binding.items()}).plus(variable, labels)
    chance = np.broadcast_to(atom.chance(block), (len(beam), len(labels)))
    row, label = np.nonzero(chance)
    onward, listed = _listed(rest, atom, variable)
    found = rows.take(np.append(order[row], order[width:][onward]))
    found = replace(found, binding=found.binding.plus(variable, np.append(labels[label], listed)))
    found = found.holding(atom, np.append(chance[row, label], np.ones(len(listed))))
    # Only the beam's cells were uncertain, so only those can be met again.
    followed = {v: Variable(np.unique(ids)) for v, ids in beam.binding.items()}
    read = Atom(atom.lookup, tuple(followed.get(v, v) for v in atom.variables))
    lost = rest.merged([], False).chances[2].sum()
    return replace(found, lost=rows.lost + float(lost), read=(*rows.read, read))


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
    sizes = pd.Series(theirs).value_counts().reindex(own, fill_value=0)
    check_size(int(sizes.sum()), MAX_ROWS, "rows")
    sides = pd.DataFrame({"on": own}), pd.DataFrame({"on": theirs})
    pairs = pd.merge(*(side.reset_index() for side in sides), on="on")
    return pairs["index_x"].to_numpy(), facts[atom.variables.index(variable), pairs["index_y"]]
