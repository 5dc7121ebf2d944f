"""From a query's logic to its answers: by a safe plan, pruning what is too large."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentdb.queries.plans.grounding import ground
from latentdb.queries.plans.logic import Atom, Binding, Conjunction, Variable
from latentdb.queries.plans.safe import SafePlan
from latentdb.queries.source import MAX_CELLS, TooLarge
from latentdb.tables import Floats, distinct

QUICK_CELLS = 12_000_000
"""A step that is larger than this is pruned, if it can be."""
MAX_ERROR = 0.25
"""Pruning never costs more than this: the query takes longer instead."""


@dataclass(frozen=True)
class Answers:
    """The values of the head that may be true."""

    rows: Binding
    probability: Floats
    error_bound: Floats


def infer(head: Sequence[Variable], branches: Sequence[Conjunction]) -> Answers:
    """Answer a union of conjunctions. Pruning narrows their variables in place."""
    lost, max_cells = 0.0, QUICK_CELLS
    while True:
        try:
            return _answers(head, branches, max_cells, lost)
        except TooLarge as problem:
            share = (MAX_ERROR - lost) / len(branches)
            more = sum(_prune(head, parts, problem.excess, share) for parts in branches)
            if not more and max_cells == MAX_CELLS:
                raise
            lost, max_cells = lost + more, MAX_CELLS


def _answers(
    head: Sequence[Variable], branches: Sequence[Conjunction], max_cells: int, lost: float
) -> Answers:
    # The rows are wanted whole, so pruning cannot make them cheaper.
    found = [ground(parts, head, Binding(), 1, MAX_CELLS) for parts in branches]
    rows, count = found[0][0], len(found[0][1])
    if len(found) > 1 and rows:
        ids = np.concatenate([np.stack([some[v] for v in rows]) for some, _ in found], axis=1)
        ids, _ = distinct(ids, ids.max(axis=1, initial=0) + 1)
        rows, count = Binding(zip(rows, ids, strict=True)), ids.shape[1]
    chance = np.broadcast_to(SafePlan(rows, max_cells).any_of(branches), count)
    kept = (chance > 0) | (lost > 0)
    rows = Binding({variable: ids[kept] for variable, ids in rows.items()})
    return Answers(rows, chance[kept], np.minimum(lost, 1 - chance[kept]))


def _prune(head: Sequence[Variable], parts: Conjunction, excess: float, allowed: float) -> float:
    """Drop the least likely values of a joining variable that follows a constant.

    An answer needs a dropped value only in worlds where the step to one is true, so the chance of
    that, which is returned, bounds what any answer loses.
    """
    steps = [
        (free[0], part)
        for part in parts
        if isinstance(part, Atom) and len(free := Binding().free([part])) == 1
        if free[0] not in head and len(free[0].labels)
    ]
    if not steps:
        return 0.0
    variable, atom = max(steps, key=lambda step: len(step[0].labels))
    chance = atom.chance(Binding({variable: variable.labels}))
    order = np.argsort(chance, kind="stable")
    with np.errstate(divide="ignore"):
        independent = -np.expm1(np.cumsum(np.log1p(-chance[order])))
    losses = independent if variable in atom.event else np.cumsum(chance[order])
    dropped = min(len(order) - max(int(len(order) / excess), 1), int(np.sum(losses <= allowed)))
    variable.labels = variable.labels[np.sort(order[dropped:])]
    return float(losses[dropped - 1]) if dropped else 0.0
