"""A query as logic: a union of conjunctions of atoms, tests and negations over variables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from latentdb.queries.lookup import Lookup
from latentdb.tables import Floats, Ints

T = TypeVar("T")


@dataclass(eq=False)
class Variable:
    labels: Ints
    """The ids that it ranges over. A constant is a variable with one."""

    def meets(self, other: "Variable") -> bool:
        return bool(np.isin(self.labels, other.labels).any())


class Binding(dict[Variable, Any]):
    """Arrays of ids, which broadcast together, for some variables. Constants bind themselves."""

    def __missing__(self, constant: Variable) -> Ints:
        (label,) = constant.labels
        return label

    def plus(self, variable: Variable, ids: Ints) -> "Binding":
        return Binding({**self, variable: ids})

    def take(self, at: Any) -> "Binding":
        return Binding({variable: ids[at] for variable, ids in self.items()})

    def binds(self, variable: Variable) -> bool:
        return variable in self or len(variable.labels) == 1

    def free(self, parts: Iterable["Part"]) -> list[Variable]:
        return [variable for variable in variables_of(parts) if not self.binds(variable)]


@dataclass(frozen=True)
class Answers:
    """The values of the head that may be true."""

    rows: Binding
    probability: Floats
    error_bound: Floats


@dataclass(frozen=True, eq=False)
class Atom:
    """A cell of a table of facts or classes is true."""

    lookup: Lookup
    variables: tuple[Variable, ...]

    @property
    def event(self) -> tuple[Variable, ...]:
        """The keys that name one independent draw. A class is the outcome of its tuple's draw."""
        return self.variables[:-1] if self.lookup.table.kind == "classes" else self.variables

    def chance(self, binding: Binding) -> Floats:
        return self.lookup.answers([binding[variable] for variable in self.variables])

    def may_depend(self, other: "Atom") -> bool:
        return self.lookup is other.lookup and all(map(Variable.meets, self.event, other.event))

    def substitute(self, old: Variable, new: Variable) -> "Atom":
        return Atom(self.lookup, tuple(new if v is old else v for v in self.variables))


@dataclass(frozen=True, eq=False)
class Test:
    """A condition that is certain, once its variables are bound."""

    variables: tuple[Variable, ...]
    chance: Callable[[Binding], NDArray[Any]]

    def substitute(self, old: Variable, new: Variable) -> "Test":
        variables = tuple(new if v is old else v for v in self.variables)
        return Test(variables, lambda binding: self.chance(binding.plus(old, binding[new])))


@dataclass(frozen=True, eq=False)
class Negation:
    """No values of its own variables make all its parts true."""

    parts: "Conjunction"
    own: tuple[Variable, ...]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in variables_of(self.parts) if variable not in self.own)

    def substitute(self, old: Variable, new: Variable) -> "Negation":
        return Negation(_renamed(self.parts, old, new), self.own)


Part = Atom | Test | Negation
Conjunction = Sequence[Part]


def variables_of(parts: Iterable[Part]) -> list[Variable]:
    return list(dict.fromkeys(variable for part in parts for variable in part.variables))


def atoms_of(parts: Iterable[Part]) -> list[Atom]:
    """Every atom, negated or not."""
    inner = [atom for part in parts if isinstance(part, Negation) for atom in atoms_of(part.parts)]
    return [part for part in parts if isinstance(part, Atom)] + inner


def _renamed(parts: Conjunction, old: Variable, new: Variable) -> Conjunction:
    return [part.substitute(old, new) if old in part.variables else part for part in parts]


def substitute(parts: Conjunction, old: Variable, new: Variable) -> Conjunction:
    """The conjunction where `old` takes the value of `new`, if that is within its range."""
    return [*_renamed(parts, old, new), Test((new,), lambda b: np.isin(b[new], old.labels))]


def groups(things: Iterable[T], linked: Callable[[T, T], bool]) -> list[list[T]]:
    """Connected components."""
    found: list[list[T]] = []
    for thing in things:
        near = [group for group in found if any(linked(thing, other) for other in group)]
        found = [group for group in found if all(group is not other for other in near)]
        found.append([*(other for group in near for other in group), thing])
    return found


def narrow(parts: Conjunction, variables: Sequence[Variable]) -> Conjunction:
    """Push constants down: drop each label that one part alone makes impossible.

    Returns the parts, less the tests that now always pass.
    """
    pending: list[Test | Atom] = [part for part in parts if isinstance(part, Test)]
    pending += [part for part in parts if isinstance(part, Atom)]
    while part := next((p for p in pending if len(Binding().free([p])) == 1), None):
        pending.remove(part)
        (variable,) = Binding().free([part])
        if variable in variables:
            possible = part.chance(Binding({variable: variable.labels})) > 0
            variable.labels = variable.labels[possible]
            if isinstance(part, Test) and variable in variables_of(p for p in parts if p != part):
                parts = [other for other in parts if other is not part]
    return parts
