"""From a query's logic to its answers: by a safe plan, or by a beam where that would be slow."""

import math
from collections.abc import Sequence

import numpy as np

from latentdb.queries.plans import beam
from latentdb.queries.plans.grounding import ground
from latentdb.queries.plans.logic import Answers, Binding, Conjunction, Variable, atoms_of
from latentdb.queries.plans.safe import SafePlan
from latentdb.queries.source import MAX_CELLS, NEARLY_ONE, Inexact, TooLarge
from latentdb.tables import Floats, distinct

QUICK_CELLS = 4_000_000
"""A path with a larger step than this is followed by a beam."""
MOST_STARTS = 1000
"""More labels than this are no constants."""
ROUNDING = 1e-12


def infer(head: Sequence[Variable], branches: Sequence[Conjunction]) -> Answers:
    """Answer a union of conjunctions."""
    atoms = [atom for parts in branches for atom in atoms_of(parts)]
    are_facts = all(atom.lookup.table.kind == "facts" for atom in atoms)
    size = max(math.prod(len(v.labels) for v in set(atom.variables)) for atom in atoms)
    starts = max(map(beam.starts, branches)) if are_facts and size > QUICK_CELLS else math.inf
    if starts > beam.NARROWEST:
        try:
            return _exactly(head, branches, are_facts)
        except (Inexact, TooLarge):
            if starts > MOST_STARTS:
                raise
    return beam.search(head, branches)


def _exactly(head: Sequence[Variable], branches: Sequence[Conjunction], are_facts: bool) -> Answers:
    found = [ground(parts, head, Binding(), 1, MAX_CELLS) for parts in branches]
    rows, count = found[0][0], len(found[0][1])
    if len(found) > 1 and rows:
        ids = np.concatenate([np.stack([some[v] for v in rows]) for some, _ in found], axis=1)
        ids, _ = distinct(ids, ids.max(axis=1, initial=0) + 1)
        rows, count = Binding(zip(rows, ids, strict=True)), ids.shape[1]
    chance = np.array(np.broadcast_to(SafePlan(rows, MAX_CELLS).any_of(branches), count))
    close = np.flatnonzero(chance > 1 - ROUNDING)
    if len(close) and are_facts:
        chance[close] = _certainty(rows.take(close), branches)
    return Answers(rows.take(chance > 0), chance[chance > 0], np.zeros(np.count_nonzero(chance)))


def _certainty(rows: Binding, branches: Sequence[Conjunction]) -> Floats:
    """For rows that rounding leaves in doubt: 1 for those that listed facts give, and else less."""
    for parts in branches:
        for atom in atoms_of(parts):
            atom.lookup.only_listed = True
    return np.where(SafePlan(rows, MAX_CELLS).any_of(branches) == 1, 1, NEARLY_ONE)
