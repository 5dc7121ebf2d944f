"""How far a table's values lie from their means, and how that differs from cell to cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.fitted.gaps import Gaps, Stretches, remoteness, unknown_labels
from latentdb.fitted.scoring import Scoring, columns_at, over_ranges
from latentdb.likelihoods import Likelihood
from latentdb.likelihoods.predictive import Dispersed, Predictive, Shifted
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table

MOST_SCORED = 200_000
"""The listed cells from whose errors the labels' noise is judged."""
USUAL_VALUES = 2
"""A label's noise is judged as if it had this many more values, each with the usual error."""


class Support:
    """What a table knows of each label. It follows from the data, so no file needs to keep it."""

    def __init__(self, table: Table, scoring: Scoring, likelihood: Likelihood) -> None:
        self.table, self.scoring, self.likelihood = table, scoring, likelihood
        self._fibres: dict[int, CellIndex] = {}
        self._stretches: dict[int, Stretches] = {}

    def _counts(self, key: int) -> Ints:
        size = self.table.shape[key]
        return self.table.total(lambda own: np.bincount(own.cells[key], minlength=size))

    def _means(self, some: Table) -> Floats:
        def scores(part: slice) -> Floats:
            return self.scoring.scores(some.cells[:, part], columns_at(some.columns, part))

        return self.likelihood.mean(over_ranges(scores, len(some), self.scoring.chunk))

    @cached_property
    def unknown(self) -> list[Any]:
        """For each key, whether each label is without any known value."""
        return [unknown_labels(self.table, key) for key in range(len(self.table.keys))]

    @cached_property
    def features(self) -> list[Floats]:
        """For each key, two rows: how scarce each label's values are, and how noisy."""
        table = self.table
        judged = len(table) if table.unlisted == "unknown" and table.kind != "counts" else 0
        some = table.take(np.arange(0, judged, 1 + judged // MOST_SCORED))
        errors = np.zeros(0)
        if judged:
            errors = np.abs(some.values - self._means(some)) + 1e-300
            errors = np.minimum(errors, np.quantile(errors, 0.99))
            errors /= errors.mean()
        found = []
        for key, (labels, size) in enumerate(zip(some.cells, table.shape, strict=True)):
            total, count = (np.bincount(labels, w, size) + USUAL_VALUES for w in (errors, None))
            found.append(np.stack([(1 + self._counts(key)) ** -0.5, np.log(total / count)]))
        return found

    @cached_property
    def remoteness(self) -> dict[int, Floats]:
        """For each ordered key with unknown labels, how far each label is from known ones."""
        pairs = enumerate(zip(self.table.domains, self.unknown, strict=True))
        return {
            key: Gaps.around(*own).remoteness for key, own in pairs if own[0].order and own[1].any()
        }

    def in_gap(self, cells: Cells, key: int) -> Any:
        """How far each cell is from the known ones that differ from it in this key alone. Without
        an order, whether there are none."""
        if self.table.domains[key].order:
            if key not in self._stretches:
                self._stretches[key] = Stretches(self.table, key)
            distances = self._stretches[key].distances(cells)
            return remoteness(distances.clip(max=self.table.shape[key]))
        if key not in self._fibres:
            shape = tuple(np.delete(self.table.shape, key).tolist())
            self._fibres[key] = CellIndex(np.delete(self.table.cells, key, axis=0), shape)
        return self._fibres[key].find(np.delete(cells, key, axis=0)) < 0


@dataclass(frozen=True, eq=False)
class Errors:
    """What held-out cells showed. The logarithm of a cell's scale is a sum: a curve of its mean,
    and a slope for each of its labels' `Support.features`, and for lying in a gap along each key.
    """

    counts: bool
    """Whether the family is that of counts."""
    whole: bool
    bounds: tuple[float, float]
    unit: float
    curve: Floats
    """A row of rising `size`, and a row of logarithms. It is level past its ends."""
    slopes: Floats
    """Shape (keys, 3)."""
    bands: Floats
    """The rising means at which the next row of `quantiles` takes over."""
    quantiles: Floats
    """Those of the residuals in each band, and last those of the whole column."""
    column: tuple[float, float]
    """The mean and the scale of the whole column."""
    untested: tuple[int, ...]
    """The keys in which held-out cells had no unknown labels. Such a label could have any of the
    column's values, so unless it has a stand-in its cells get the whole column's distribution."""
    stand_ins: Mapping[int, "Errors"] = field(default_factory=dict)
    """For keys whose unknown labels have stand-ins, the errors of cells with one unknown label.
    Their only slope is the key's last, which is for `Support.remoteness`."""
    above_zero: "AboveZero | None" = None
    """For the blanks, if they are counts that cannot be zero."""

    def size(self, means: Floats) -> Floats:
        """Like a logarithm, since errors often grow in proportion, but for any sign."""
        return np.arcsinh(means / self.unit)

    def family(self, means: Floats, scales: Floats) -> Shifted | Dispersed:
        return (Dispersed if self.counts else Shifted)(means, scales)

    def distribution(self, means: Floats, cells: Cells, support: Support) -> Predictive:
        logs = np.interp(self.size(means), *self.curve)
        for key, slopes in enumerate(self.slopes):
            if slopes[:2].any():
                logs += (slopes[:2] @ support.features[key])[cells[key]]
            if slopes[2]:
                logs += slopes[2] * support.in_gap(cells, key)
        scales, rows = np.exp(logs), self.bands.searchsorted(means)
        keys = [key for key in self.untested if support.unknown[key].any()]
        unknown, quantiles = {key: support.unknown[key][cells[key]] for key in keys}, self.quantiles
        lost = sum(unknown.values(), np.zeros(len(means), int))
        for key in unknown.keys() & self.stand_ins.keys():
            own, at = self.stand_ins[key], unknown[key] & (lost == 1)
            scales[at] = np.exp(np.interp(own.size(means[at]), *own.curve))
            if slope := own.slopes[key, 2]:
                scales[at] *= np.exp(slope * support.remoteness[key][cells[key, at]])
            rows[at], lost[at] = len(quantiles) + own.bands.searchsorted(means[at]), 0
            quantiles = np.vstack([quantiles, own.quantiles])
        if lost.any():
            means, scales = np.where(lost, np.array(self.column)[:, None], [means, scales])
            rows[lost > 0] = len(self.bands) + 1
        return Predictive(self.family(means, scales), quantiles, rows, self.bounds, self.whole)

    def admitting(self, values: Floats) -> "Errors":
        """With room for values that have come since the fit. New labels have no stand-ins."""
        low, high = self.bounds
        bounds = float(np.min(values, initial=low)), float(np.max(values, initial=high))
        whole = self.whole and not np.any(values % 1)
        return replace(self, bounds=bounds, whole=whole, stand_ins={})


@dataclass(frozen=True, eq=False)
class AboveZero:
    """The distribution of a count, given that it is not zero."""

    excess: Floats
    """A row of rising means, and a row of how far such counts exceed them."""
    errors: Errors

    @staticmethod
    def raised(means: Floats, excess: Floats) -> Floats:
        return np.maximum(means + np.interp(means, *excess), 1)

    def distribution(self, means: Floats, cells: Cells, support: Support) -> Predictive:
        found = self.errors.distribution(self.raised(means, self.excess), cells, support)
        return replace(found, bounds=(1.0, np.inf))
