"""The pass for counts that are normalized within each relation."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from latentdb.autodiff import Parameters, ops
from latentdb.kernels import Array, to_host, trace
from latentdb.objectives.data_term import Summand
from latentdb.objectives.exact import Pass
from latentdb.tables import Cells, Floats


class Normalized(Pass):
    """Σ_listed w·[f(x, m) − f(0, m)] + Σ_g N_g·log Σ_g f(0, m), over the known cells of group g."""

    name, adds_up = "normalized", False

    @cached_property
    def has_closed_form(self) -> bool:
        data_term = self.data_term
        linear = data_term.likelihood.zero_power == 1 and 1 in self.scorer.closed_forms
        return linear and data_term.zero_weight > 0

    @property
    def cost(self) -> float:
        tiled = self.data_term.zero_weight and not self.has_closed_form
        return super().cost + (self.tile_cost if tiled else 0)

    def _groups(self, cells: Cells) -> Array:
        return (
            np.zeros_like(cells[0]) if self.table.relation is None else cells[self.table.relation]
        )

    @cached_property
    def counts(self) -> Array:
        """N_g, without a prior's counts."""
        data_term = self.data_term
        return np.bincount(
            self._groups(data_term.cells), data_term.weights * data_term.x, self.table.relations
        )

    def _box(self, group: int) -> Array:
        if self.table.types or self.table.relation is None:
            return self.table.boxes[group]
        return self.table.boxes[0].within({self.table.relation: np.array([group])})

    @cached_property
    def masses(self) -> list[tuple[Array, Summand]]:
        """Some groups that have counts, and a function that gives Σ f(0, m) for each of them."""
        data_term, groups = self.data_term, np.flatnonzero(self.counts)
        if data_term.zero_weight:
            masked = data_term.cells[:, data_term.first & (data_term.weights == 0)]
            cells, sign = np.concatenate([masked, data_term.blanks], axis=1), -1.0
        else:
            cells, sign = data_term.cells[:, data_term.first & (data_term.weights > 0)], 1.0
        if self.has_closed_form and not cells.size and not self.table.types:
            relation, box = self.table.relation, self.table.boxes[0]
            labels = self.labels(box if relation is None else box.within({relation: groups}))
            return [(groups, lambda p: self.scorer.sums(p, labels))]

        def mass(group: int) -> Summand:
            own = cells[:, self._groups(cells) == group]
            parts = data_term.terms_at(data_term.at_zero, own, w=np.full(own.shape[1], sign))
            if self.has_closed_form:
                labels = self.labels(self._box(group))
                parts.append(lambda p: ops.total(self.scorer.sums(p, labels)))
            elif data_term.zero_weight:
                parts += self.tiles(data_term.at_zero, self._box(group))
            return lambda p: ops.add(part(p) for part in parts)

        return [(group, mass(group)) for group in groups.tolist()]

    @cached_property
    def upper(self) -> list[Summand]:
        counts = self.counts.copy()
        if self.data_term.everywhere:
            added = np.prod(self.data_term.everywhere)
            counts += [added * self._box(group).size for group in range(len(counts))]

        def term(groups: Array, mass: Summand) -> Summand:
            if isinstance(groups, int):
                return lambda p: ops.log(mass(p)) * float(counts[groups])
            weights = self.data_term.device.floats(counts[groups])
            return lambda p: ops.inner(ops.log(mass(p)), weights)

        return [term(*mass) for mass in self.masses]

    @cached_property
    def terms(self) -> list[Summand]:
        return self.data_term.listed_terms(self.data_term.excess) + self.upper

    @cached_property
    def _priors(self) -> list[list[Summand]]:
        if self.data_term.everywhere is None:
            return [[], []]
        added, loss = float(np.prod(self.data_term.everywhere)), self.data_term.likelihood.loss
        return [self.all_cells(trace(lambda _, m: loss(added, m) - loss(0.0, m))), []]

    def scales(self, values: Mapping[str, Array]) -> Floats:
        """For each relation, the factor that turns f(0, m) into an expected count."""
        scales = np.zeros(self.table.relations)
        for groups, mass in self.masses:
            scales[groups] = self.counts[groups] / to_host(mass(Parameters(values)).value)
        return np.maximum(scales, 1e-300)
