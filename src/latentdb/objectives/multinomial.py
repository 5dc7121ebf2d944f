"""The pass for counts that are normalized within each relation."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from latentdb.autodiff import Parameters, ops
from latentdb.kernels import Array, to_host, trace
from latentdb.objectives.evidence import Term
from latentdb.objectives.exact import Pass
from latentdb.tables import Cells, Floats


class Normalized(Pass):
    """Σ_listed w·[f(x, m) − f(0, m)] + Σ_g N_g·log Σ_g f(0, m), over the known cells of group g."""

    name, adds_up = "normalized", False

    @cached_property
    def has_closed_form(self) -> bool:
        evidence = self.evidence
        linear = evidence.likelihood.zero_power == 1 and 1 in self.scorer.closed_forms
        return linear and evidence.zero_weight > 0

    @property
    def cost(self) -> float:
        tiled = self.evidence.zero_weight and not self.has_closed_form
        return super().cost + (self.tile_cost if tiled else 0)

    def _groups(self, cells: Cells) -> Array:
        return (
            np.zeros_like(cells[0]) if self.table.relation is None else cells[self.table.relation]
        )

    @cached_property
    def counts(self) -> Array:
        """N_g, without a prior's counts."""
        evidence = self.evidence
        return np.bincount(
            self._groups(evidence.cells), evidence.weights * evidence.x, self.table.relations
        )

    def _box(self, group: int) -> Array:
        if self.table.types or self.table.relation is None:
            return self.table.boxes[group]
        return self.table.boxes[0].within({self.table.relation: np.array([group])})

    @cached_property
    def masses(self) -> list[tuple[Array, Term]]:
        """Some groups that have counts, and a function that gives Σ f(0, m) for each of them."""
        evidence, groups = self.evidence, np.flatnonzero(self.counts)
        if evidence.zero_weight:
            masked = evidence.cells[:, evidence.first & (evidence.weights == 0)]
            cells, sign = np.concatenate([masked, evidence.blanks], axis=1), -1.0
        else:
            cells, sign = evidence.cells[:, evidence.first & (evidence.weights > 0)], 1.0
        if self.has_closed_form and not cells.size and not self.table.types:
            relation, box = self.table.relation, self.table.boxes[0]
            labels = self.labels(box if relation is None else box.within({relation: groups}))
            return [(groups, lambda p: self.scorer.sums(p, labels))]

        def mass(group: int) -> Term:
            own = cells[:, self._groups(cells) == group]
            parts = evidence.terms_at(evidence.at_zero, own, w=np.full(own.shape[1], sign))
            if self.has_closed_form:
                labels = self.labels(self._box(group))
                parts.append(lambda p: ops.total(self.scorer.sums(p, labels)))
            elif evidence.zero_weight:
                parts += self.tiles(evidence.at_zero, self._box(group))
            return lambda p: ops.add(part(p) for part in parts)

        return [(group, mass(group)) for group in groups.tolist()]

    @cached_property
    def upper(self) -> list[Term]:
        counts = self.counts.copy()
        if self.evidence.everywhere:
            added = np.prod(self.evidence.everywhere)
            counts += [added * self._box(group).size for group in range(len(counts))]

        def term(groups: Array, mass: Term) -> Term:
            if isinstance(groups, int):
                return lambda p: ops.log(mass(p)) * float(counts[groups])
            weights = self.evidence.device.floats(counts[groups])
            return lambda p: ops.inner(ops.log(mass(p)), weights)

        return [term(*mass) for mass in self.masses]

    @cached_property
    def terms(self) -> list[Term]:
        return self.evidence.listed_terms(self.evidence.excess) + self.upper

    @cached_property
    def _priors(self) -> list[list[Term]]:
        if self.evidence.everywhere is None:
            return [[], []]
        added, loss = float(np.prod(self.evidence.everywhere)), self.evidence.likelihood.loss
        return [self.all_cells(trace(lambda _, m: loss(added, m) - loss(0.0, m))), []]

    def scales(self, values: Mapping[str, Array]) -> Floats:
        """For each relation, the factor that turns f(0, m) into an expected count."""
        scales = np.zeros(self.table.relations)
        for groups, mass in self.masses:
            scales[groups] = self.counts[groups] / to_host(mass(Parameters(values)).value)
        return np.maximum(scales, 1e-300)
