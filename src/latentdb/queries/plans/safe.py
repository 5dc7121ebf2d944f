"""Exact probabilities by independence, for all answers at once and without a lineage."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, product
from typing import Any

import numpy as np

from latentdb.queries.plans.logic import (
    Atom,
    Binding,
    Conjunction,
    Negation,
    Part,
    Variable,
    atoms_of,
    groups,
    substitute,
    variables_of,
)
from latentdb.queries.source import CHUNK, Inexact, check_size
from latentdb.tables import Floats

MAX_OVERLAPPING = 5
"""Inclusion and exclusion takes 2**n terms."""


@dataclass(frozen=True)
class SafePlan:
    """Probabilities, as arrays that broadcast with the binding. Free variables are existential."""

    binding: Binding
    max_cells: int
    repeats: int = 1
    """How many chunks of the enclosing projections will do this same work."""

    def any_of(self, branches: Sequence[Conjunction]) -> Floats:
        total: Any = 0.0
        for group in groups(branches, _may_depend):
            if len(group) > MAX_OVERLAPPING:
                raise Inexact
            # No term exceeds the sum, so the alternating signs cost no relative precision.
            chance = sum(
                (-1) ** (size + 1) * self.all_of([part for parts in some for part in parts])
                for size in range(1, len(group) + 1)
                for some in combinations(group, size)
            )
            total = total + (1 - total) * chance
        return np.clip(total, 0, 1)

    def all_of(self, parts: Conjunction) -> Floats:
        def linked(a: Part, b: Part) -> bool:
            return self._joined(a, b) or _may_depend([a], [b])

        return reduce(np.multiply, map(self._connected, groups(dict.fromkeys(parts), linked)))

    def _joined(self, a: Part, b: Part) -> bool:
        return any(variable in b.variables for variable in self.binding.free([a]))

    def _connected(self, parts: Conjunction) -> Floats:
        free = self.binding.free(parts)
        if not free:
            if len(parts) > 1:
                return self._literals(parts)
            if isinstance(parts[0], Negation):
                return np.maximum(1 - self.all_of(parts[0].parts), 0)
            return np.asarray(parts[0].chance(self.binding), float)
        for part in parts:
            if isinstance(part, Atom) and all(map(self.binding.binds, part.event)):
                for label in self.binding.free([part]):
                    # A tuple's classes exclude each other, so their chances add.
                    chances = (chance.sum(axis=0) for _, chance in self._each(label, parts))
                    return np.minimum(sum(chances, np.zeros(())), 1)
        for inner in groups(parts, self._joined):
            outer = [part for part in parts if part not in inner]
            for variable in self.binding.free(inner):
                if (clashes := self._clashes(variable, inner, outer)) is not None:
                    return self._project(variable, inner, outer, clashes)
        raise Inexact

    def _clashes(
        self, variable: Variable, inner: Conjunction, outer: Conjunction
    ) -> list[Variable] | None:
        """Bound variables, apart from whose values each value of `variable` has its own events.

        In r(x, y), r(y, z) with x and z bound, the terms for y = x and y = z share r(x, z), and
        every other y is independent of all else. None if no such list exists.
        """
        clashes: dict[Variable, None] = {}
        for atom, other in product(atoms_of(inner), atoms_of([*inner, *outer])):
            if atom.may_depend(other):
                facing = [b for a, b in zip(atom.event, other.event, strict=True) if a is variable]
                if variable not in facing:
                    if not (bound := list(filter(self.binding.binds, facing))):
                        return None
                    clashes[bound[0]] = None
        # Copies of `inner` must not share an existential variable.
        return None if len(clashes) > 1 and len(self.binding.free(inner)) > 1 else list(clashes)

    def _project(
        self, variable: Variable, inner: Conjunction, outer: Conjunction, clashes: list[Variable]
    ) -> Floats:
        """P(outer, and inner for some value), by cases: an independent value serves, or none."""
        special = self.any_of([[*outer, *substitute(inner, variable, v)] for v in clashes])
        rest = self.all_of(outer) if outer else 1.0
        log_none: Any = 0.0
        for labels, chance in self._each(variable, inner):
            independent = _all(labels != self.binding[v] for v in clashes)
            with np.errstate(divide="ignore"):
                log_none = log_none + np.log1p(np.where(independent, -chance, 0)).sum(axis=0)
        return -np.expm1(log_none) * rest + np.exp(log_none) * special

    def _each(self, variable: Variable, parts: Conjunction) -> Iterator[tuple[Any, Floats]]:
        """Chunks of the variable's labels along a new first axis, and the parts' probability."""
        bound = (np.shape(self.binding[v]) for v in variables_of(parts) if v in self.binding)
        size, count = math.prod(np.broadcast_shapes(*bound)), len(variable.labels)
        check_size(self.repeats * size * count, self.max_cells, "cells")
        axes = max(map(np.ndim, self.binding.values()), default=0)
        starts = range(0, count, max(CHUNK // max(size, 1), 1))
        for start in starts:
            labels = variable.labels[start : start + starts.step].reshape(-1, *[1] * axes)
            binding = self.binding.plus(variable, labels)
            plan = replace(self, binding=binding, repeats=self.repeats * len(starts))
            yield labels, plan.all_of(parts)

    def _literals(self, parts: Conjunction) -> Floats:
        """Bound atoms, perhaps negated, some of which may be the same event in some rows."""
        true = [part for part in parts if isinstance(part, Atom)]
        false = [self._negated_fact(part) for part in parts if isinstance(part, Negation)]
        atoms, chances = true + false, []
        for at, atom in enumerate(atoms):
            chance = atom.chance(self.binding)
            chance = chance if at < len(true) else 1 - chance
            for earlier, other in enumerate(atoms[:at]):
                if other.lookup is atom.lookup:
                    pairs = zip(atom.variables, other.variables, strict=True)
                    equal = [self.binding[u] == self.binding[v] for u, v in pairs]
                    if np.any(same_event := _all(equal[: len(atom.event)])):
                        same_sign = (at < len(true)) == (earlier < len(true))
                        chance = np.where(same_event, same_sign & _all(equal), chance)
            chances.append(chance)
        return reduce(np.multiply, chances)

    def _negated_fact(self, negation: Negation) -> Atom:
        match negation.parts:
            case [Atom() as atom] if atom.event == atom.variables and not self.binding.free([atom]):
                return atom
        raise Inexact


def _all(conditions: Iterable[Any]) -> Any:
    return reduce(np.logical_and, conditions, np.True_)


def _may_depend(a: Conjunction, b: Conjunction) -> bool:
    return any(one.may_depend(other) for one, other in product(atoms_of(a), atoms_of(b)))
