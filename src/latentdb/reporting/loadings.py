"""What there is to draw of a model's vectors: CP's components, or else principal axes."""

from dataclasses import dataclass, replace

import numpy as np

from latentdb.fitted import FittedModel
from latentdb.fitted.factors import Kruskal, kruskals, vectors
from latentdb.models.cp import CPScorer
from latentdb.tables import Domain, Floats, Ints

BUSIEST = 1500
"""So many labels of a domain decide its principal axes, and are on its map."""


@dataclass(frozen=True, eq=False)
class Loadings:
    """One column of a picture."""

    title: str
    domain: Domain
    matrix: Floats
    """Labels by components."""


def largest(values: Floats | Ints, count: int) -> Ints:
    """Where the largest values are, in falling order."""
    some = np.argpartition(-values, count)[:count] if len(values) > count else range(len(values))
    some = np.sort(some)
    return some[np.argsort(-values[some], kind="stable")]


def cp_forms(model: FittedModel) -> list[Kruskal] | None:
    """Each table's CP, from the first member that is CP or has it as a term."""
    for member in model.members:
        terms = [[part for part in s.parts if isinstance(part, CPScorer)] for s in member.scorers]
        if all(terms):
            return kruskals(replace(member, scorers=tuple(own[0] for own in terms)))
    return None


def principal_axes(model: FittedModel, domain: Domain, count: int) -> Floats | None:
    """Each label's place along the directions in which the domain's vectors differ most.

    Outside CP a model's own axes are arbitrary: any rotation of them gives the same answers.
    """
    places = [
        (at, key)
        for at, table in enumerate(model.database.tables)
        for key, other in enumerate(table.domains)
        if other is domain
    ]
    matrices = next(filter(None, (vectors(member, places) for member in model.members)), None)
    if matrices is None:
        return None
    # Rare labels are mostly noise. A relation's core can be wide, so fewer of those are taken.
    widths = [matrix.shape[1] for matrix in matrices]
    rows = largest(model.label_counts[domain], BUSIEST if sum(widths) < 1000 else 200)
    sample = np.concatenate([matrix[rows] for matrix in matrices], axis=1, dtype=np.float64)
    centre = sample.mean(axis=0)
    axes = np.linalg.svd(sample - centre, full_matrices=False)[2][:count].T
    parts = zip(matrices, np.split(axes, np.cumsum(widths)[:-1]), strict=True)
    return sum((matrix @ part.astype(matrix.dtype) for matrix, part in parts), -centre @ axes)
