"""The first member's factors, with their labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from latentdb.autodiff import Parameters
from latentdb.fitted import Ensemble
from latentdb.fitted.member import Member
from latentdb.fitted.scoring import terms_of
from latentdb.models.cp import CPScorer
from latentdb.models.rescal import RESCALScorer
from latentdb.tables import Floats

Kruskal = tuple[Floats, list[Floats]]
"""Non-negative weights, and a matrix of unit columns for each key."""


def vectors(member: Member, places: Sequence[tuple[int, int]]) -> list[Floats]:
    """The distinct matrices of vectors for some keys, each given by its table's number and its own.

    A relation that has a core in place of a vector is given the core's numbers.
    """
    found: dict[object, Floats] = {}
    for table, key in places:
        for term in terms_of(member.scorers[table], member.values):
            scorer = term.scorer
            if node := scorer.vectors(term.p, key):
                found[getattr(scorer, "factors", {}).get(key, id(node.value))] = node.value
            elif isinstance(scorer, RESCALScorer):
                found[scorer.core] = member.values[scorer.core].reshape(scorer.table.relations, -1)
    return list(found.values())


def _kruskal(scorer: CPScorer, member: Member) -> Kruskal:
    p, units = Parameters(member.values), []
    sizes = np.prod([np.ones(scorer.width), *(member.values[n][0] for n in scorer.scale)], axis=0)
    for key in scorer.sided:
        matrix = scorer.candidates(p, key).value.astype(np.float64)
        peaks = matrix[np.abs(matrix).argmax(axis=0), np.arange(scorer.width)]
        lengths = np.copysign(np.linalg.norm(matrix, axis=0), peaks)
        units.append(matrix / np.where(lengths, lengths, 1))
        sizes *= lengths
    table = scorer.table
    units[-1 if table.relation is None else table.relation] *= np.where(sizes < 0, -1, 1)
    return np.abs(sizes), units


def kruskals(member: Member) -> list[Kruskal] | None:
    """Each table's CP in its usual form, with components in one order. None for other models.

    A column's largest entry is positive, except in the relation key, or else the last, which
    takes the component's sign.
    """
    forms = [_kruskal(scorer, member) for scorer in member.scorers if isinstance(scorer, CPScorer)]
    if len(forms) < len(member.scorers):
        return None
    order = np.argsort(-_sizes(forms), kind="stable")
    return [(sizes[order], [unit[:, order] for unit in units]) for sizes, units in forms]


def _sizes(forms: Sequence[Kruskal]) -> Floats:
    return np.linalg.norm([sizes for sizes, _ in forms], axis=0)


def weights(model: Ensemble) -> Floats | None:
    forms = kruskals(model.members[0])
    return None if forms is None else _sizes(forms)


def factors(model: Ensemble) -> dict[str, pd.DataFrame]:
    """By key, by `table.key` if there are several tables, and by domain if its keys share one."""
    member, tables = model.members[0], model.database.tables
    forms = kruskals(member)
    frames: dict[str, pd.DataFrame] = {}
    by_domain: dict[str, pd.DataFrame] = {}
    for at, table in enumerate(tables):
        for key, (name, domain) in enumerate(zip(table.keys, table.domains, strict=True)):
            if not (matrices := [forms[at][1][key]] if forms else vectors(member, [(at, key)])):
                continue
            index = pd.Index(domain.labels, name=name)
            frame = pd.DataFrame(np.concatenate(matrices, axis=1), index, copy=False)
            frames.setdefault(name, frame)
            if len(tables) > 1:
                frames[f"{table.name}.{name}"] = frame
            sharers = [(at, k) for k, other in enumerate(table.domains) if other is domain]
            if len(vectors(member, sharers)) == len(matrices):
                by_domain.setdefault(domain.name, frame.rename_axis(domain.name))
    return frames | {name: frame for name, frame in by_domain.items() if name not in frames}
