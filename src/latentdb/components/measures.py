"""Figures about CP's components that take no further fit."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from latentdb.fitted.factors import Kruskal
from latentdb.fitted.scoring import ranges
from latentdb.kernels import kernels
from latentdb.likelihoods import Likelihood
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table, distinct

MOST_ZEROS = 1 << 22
"""Where a loss has no closed form, a sample of this many cells stands for a larger table's."""
MOST_CORE_WORK = 2e10


def _congruence(first: Sequence[Floats], second: Sequence[Floats]) -> Floats:
    return np.prod([a.T @ b for a, b in zip(first, second, strict=True)], axis=0)


def match(first: Sequence[Floats], second: Sequence[Floats]) -> tuple[Ints, Floats]:
    """For each of the first's unit components, its partner in the second and their congruence.

    The mean of these is the factor match score, without weights.
    """
    from scipy.optimize import linear_sum_assignment

    congruence = np.abs(_congruence(first, second))
    rows, partners = linear_sum_assignment(congruence, maximize=True)
    return partners, np.minimum(congruence[rows, partners], 1)


def degeneracy(units: Sequence[Floats]) -> float:
    """The lowest congruence of any two components. Near -1, they cancel."""
    return float(_congruence(units, units).min())


def leverage(unit: Floats) -> Floats:
    """The diagonal of A·(AᵀA)⁻¹·Aᵀ."""
    return np.einsum("ir,ri->i", unit, np.linalg.pinv(unit))


def scores(form: Kruskal, cells: Cells) -> Floats:
    weights, (first, *others) = form
    matrices = [np.ascontiguousarray(matrix, float) for matrix in (first * weights, *others)]
    return kernels(first).sum_products(matrices, list(np.ascontiguousarray(cells, np.int32)))


class Deviance:
    """How far a table lies from any components. Under a squared loss it is the squared error."""

    def __init__(self, table: Table, likelihood: Likelihood) -> None:
        self.table, self.likelihood = table, likelihood
        x, w, zero_weight = likelihood.observations(table)
        self.x, self.w = x.astype(float), np.ones(len(x)) if w is None else w.astype(float)
        self.zero_weight = zero_weight if table.unlisted == "zero" else 0.0

    @cached_property
    def _cells(self) -> tuple[Cells, Ints]:
        return distinct(self.table.cells, self.table.shape)

    @cached_property
    def _mentioned(self) -> Cells:
        return np.hstack([self._cells[0], self.table.blanks])

    @cached_property
    def _zero_count(self) -> float:
        return float(self.table.size - self._mentioned.shape[1]) if self.zero_weight else 0.0

    @property
    def count(self) -> float:
        return len(self.x) + self._zero_count

    @cached_property
    def _zeros(self) -> Cells:
        """The unlisted cells, or a sample of them."""
        table = self.table
        if table.size <= MOST_ZEROS:
            cells = np.hstack([box.cells() for box in table.boxes])
        else:
            cells = table.sample(MOST_ZEROS, np.random.default_rng(0))
        return cells[:, CellIndex(self._mentioned, table.shape).find(cells) < 0]

    def _least(self, x: Floats) -> Floats:
        """The loss of the score that suits each value best."""
        if self.likelihood.zero_power == 2:
            return np.zeros_like(x)
        values, places = np.unique(x, return_inverse=True)
        best = np.array([self.likelihood.link(value) for value in values.tolist()])
        return self.likelihood.loss(values, best)[places]

    @cached_property
    def _floors(self) -> tuple[Floats, float]:
        return self._least(self.x), self._least(np.zeros(1))[0] if self._zero_count else 0.0

    @cached_property
    def total(self) -> float:
        """Σx² under a squared loss, and otherwise the deviance of the mean."""
        loss, zeros = self.likelihood.loss, self.zero_weight * self._zero_count
        mean = float(self.w @ self.x / (self.w.sum() + zeros))
        null = 0.0 if self.likelihood.zero_power == 2 else self.likelihood.link(mean)
        listed = self.w @ (loss(self.x, null) - self._floors[0])
        return float(listed + (zeros and zeros * (loss(0.0, null) - self._floors[1])))

    def _summed(self, cells: Cells, amounts: Floats) -> list[Floats]:
        pairs = zip(cells, self.table.shape, strict=True)
        return [np.bincount(labels, amounts, size).astype(float) for labels, size in pairs]

    def _of_zeros(self, form: Kruskal) -> list[Floats]:
        (weights, units), power = form, self.likelihood.zero_power
        if not power or self.table.types:
            losses = self.likelihood.loss(0.0, scores(form, self._zeros)) - self._floors[1]
            return self._summed(self._zeros, losses * self._zero_count / max(len(losses), 1))
        moments = [unit.sum(axis=0) if power == 1 else unit.T @ unit for unit in units]
        found = self._summed(self._mentioned, -(scores(form, self._mentioned) ** power))
        for key, unit in enumerate(units):
            own, rest = unit * weights, np.prod(np.delete(moments, key, axis=0), axis=0)
            found[key] = found[key] + (own @ rest if power == 1 else (own @ rest * own).sum(axis=1))
        return found

    def by_label(self, form: Kruskal) -> list[Floats]:
        """For each key, the part of the deviance that each label's cells hold."""
        losses = self.likelihood.loss(self.x, scores(form, self.table.cells)) - self._floors[0]
        listed = self._summed(self.table.cells, self.w * losses)
        if not self._zero_count:
            return listed
        return [a + self.zero_weight * b for a, b in zip(listed, self._of_zeros(form), strict=True)]

    def explained(self, form: Kruskal) -> float:
        return 1 - float(self.by_label(form)[0].sum()) / self.total if self.total else 1.0

    @cached_property
    def _fibres(self) -> tuple[int, Cells, Ints]:
        """The longest key; the combinations of the others that occur; and each cell's."""
        key = int(np.argmax(self.table.shape))
        others = np.delete(self._mentioned, key, axis=0)
        return key, *distinct(others, np.delete(self.table.shape, key).tolist())

    def core_consistency(self, form: Kruskal) -> float | None:
        """Bro and Kiers's, as a percentage. Unknown cells are taken to equal the model.

        None where the scores do not estimate the values themselves, or the core is too large.
        """
        from scipy.sparse import coo_array

        (weights, units), places = form, self._cells[1]
        rank, keys = len(weights), len(units)
        if keys < 3 or self.likelihood.link(0.25) != 0.25 or self.table.types:
            return None
        key, fibres, columns = self._fibres
        if rank**keys * max(fibres.shape[1], 1000) > MOST_CORE_WORK:
            return None
        means = np.bincount(places, self.w * self.x) / np.fmax(np.bincount(places, self.w), 1e-300)
        values = np.append(means, np.zeros(self.table.blanks.shape[1]))
        known = np.append(np.bincount(places, self.w) > 0, np.zeros(len(values) - len(means), bool))
        fitted, ideal = scores(form, self._mentioned), np.zeros((rank,) * keys)
        np.fill_diagonal(ideal, 1)
        # Unlisted zeros leave the data sparse, and unlisted unknowns the residuals.
        sparse = np.where(known, values, fitted) - (0 if self.zero_weight else fitted)
        duals = [np.linalg.pinv(unit).T for unit in (units[0] * weights, *units[1:])]
        unfolded = coo_array(
            (sparse, (columns, self._mentioned[key])), (fibres.shape[1], len(units[key]))
        )
        along, core = unfolded @ duals.pop(key), np.zeros((rank, rank ** (keys - 1)))
        for part in ranges(len(along), max(1, (1 << 22) // core.shape[1])):
            rows = (dual[labels[part]] for dual, labels in zip(duals, fibres, strict=True))
            core += along[part].T @ reduce(khatri_rao_rows, rows)
        core = np.moveaxis(core.reshape(ideal.shape), 0, key) - (ideal if self.zero_weight else 0)
        return 100 - 100 * float(np.square(core).sum()) / rank


def khatri_rao_rows(a: Floats, b: Floats) -> Floats:
    return (a[:, :, None] * b[:, None]).reshape(len(a), -1)
