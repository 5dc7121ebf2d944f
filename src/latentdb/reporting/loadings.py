"""What there is to draw of a model's vectors: CP's components, or else principal axes."""

from dataclasses import dataclass

import numpy as np

from latentdb.api.model import FittedModel
from latentdb.components.factors import places_of, serving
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
    band: Floats | None = None
    """The lower and the upper bounds of `matrix`, stacked."""


def largest(values: Floats | Ints, count: int) -> Ints:
    """Where the largest values are, in falling order."""
    some = np.argpartition(-values, count)[:count] if len(values) > count else range(len(values))
    some = np.sort(some)
    return some[np.argsort(-values[some], kind="stable")]


def _vectors(model: FittedModel, domain: Domain) -> tuple[list[Floats], Ints]:
    """The domain's matrices in the member that serves it, and its busiest labels."""
    matrices = serving(model, domain).factorization.vectors(places_of(model, domain))
    # Rare labels are mostly noise. A relation's core can be wide, so fewer of those are taken.
    wide = sum(matrix.shape[1] for matrix in matrices) > 1000
    rows = largest(model.label_counts[domain], 200 if wide else BUSIEST)
    return matrices, rows[domain.labels[rows] != ""]


def _directions(sample: Floats, count: int) -> Floats:
    """As columns, those along which the rows differ most. Any that is mere rounding is left out."""
    _, spreads, directions = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    return directions[spreads > 1e-6 * np.linalg.norm(sample)][:count].T


def principal_axes(model: FittedModel, domain: Domain, count: int) -> Floats | None:
    """Each label's place along the directions in which the domain's vectors differ most.

    Outside CP a model's own axes are arbitrary: a rotation of them can give the same answers.
    """
    matrices, rows = _vectors(model, domain)
    if not matrices or len(rows) < 2:
        return None
    sample = np.concatenate([matrix[rows] for matrix in matrices], axis=1, dtype=np.float64)
    axes = _directions(sample, count)
    ends = np.cumsum([matrix.shape[1] for matrix in matrices])
    parts = zip(matrices, np.split(axes, ends[:-1]), strict=True)
    places = sum((m @ part.astype(m.dtype) for m, part in parts), -sample.mean(axis=0) @ axes)
    return places if places.size else None


def plane(model: FittedModel, domain: Domain) -> tuple[Ints, Floats] | None:
    """The busiest labels, and their places in the unit square."""
    matrices, rows = _vectors(model, domain)
    if not matrices:
        return None
    sample = np.concatenate([matrix[rows] for matrix in matrices], axis=1, dtype=np.float64)
    if sample.shape[1] > 2:  # Or a few long vectors would crowd the rest into one corner.
        sample /= np.fmax(np.linalg.norm(sample, axis=1, keepdims=True), 1e-300)
    places = sample @ _directions(sample, 2)
    if places.shape[1] < 2:
        return None
    return rows, (places - places.min(axis=0)) / np.ptp(places, axis=0)
