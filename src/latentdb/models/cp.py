"""CP, or PARAFAC: m = Σ_j Π_n A⁽ⁿ⁾[i_n, j]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters, leaf, ops
from latentdb.errors import Error
from latentdb.kernels import Array, kernels, trace
from latentdb.models.base import Factorization, Labels, Scorer
from latentdb.models.batch import Batch
from latentdb.models.factored import Factored
from latentdb.models.layout import Block, Layout
from latentdb.models.means import Means
from latentdb.models.sum import SumScorer
from latentdb.tables import Domain, Table

FEWEST_SPLINES = 4
"""So many make one cubic."""
CUBE = trace(lambda _, a: np.abs(a) ** 3)


@dataclass(frozen=True)
class CP(Factorization):
    name = "cp"
    tied: bool = False
    """Keys that share a domain share a factor. Across several tables they always do."""
    constant: bool = False
    """Hold the first entry of every entity's vector at 1."""
    nonnegative: Any = ()
    """The keys whose factors stay at or above 0."""
    smooth: Any = ()
    """Ordered keys whose factors are cubic splines, each with how many; None until it is chosen."""
    center: str | None = None
    """The key across which values lose their mean, before the fit."""
    scale: str | None = None
    """The key whose labels are then each scaled to a root mean square of 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        smooth = self.smooth.items() if isinstance(self.smooth, Mapping) else _listed(self.smooth)
        smooth = tuple(own if isinstance(own, tuple) else (own, None) for own in smooth)
        object.__setattr__(self, "smooth", smooth)
        object.__setattr__(self, "nonnegative", _listed(self.nonnegative))
        names = [
            *self.nonnegative,
            *(own[0] for own in smooth),
            self.center or "",
            self.scale or "",
        ]
        self.require(all(isinstance(name, str) for name in names), "a key must be one name")
        counts = [own[-1] for own in smooth if own[-1] is not None]
        enough = all(isinstance(count, int) and count >= FEWEST_SPLINES for count in counts)
        self.require(enough, f"a smooth key takes a whole number of splines, from {FEWEST_SPLINES}")

    @property
    def constrained(self) -> bool:
        return bool(self.nonnegative or self.smooth)

    def bind(self, table: Table, layout: Layout) -> Scorer:
        if not (self.constrained or self.center or self.scale):
            return CPScorer(self, table, layout)
        if layout.coupled or self.tied or self.constant:
            raise Error("Settings for single keys are for plain cp of one table.")
        scorer = (Rescaled if self.scale else CPScorer)(self, table, layout)
        if not self.center:
            return scorer
        return SumScorer([scorer, Means(table, layout, table.key(self.center))])


def _listed(names: Any) -> tuple[Any, ...]:
    return tuple(names) if isinstance(names, list | tuple) else (names,)


def _smoothing(table: Table, key: int, count: int | None) -> tuple[Domain, int]:
    domain = table.domains[key]
    if not domain.order or len(domain) < FEWEST_SPLINES:
        raise Error(
            f"{table.keys[key]} cannot be smooth: that needs at least {FEWEST_SPLINES} labels, "
            "all numbers or all dates."
        )
    return domain, count or len(domain)


class CPScorer(Factored):
    closed_forms, draws = (1, 2), True

    def __init__(self, model: CP, table: Table, layout: Layout) -> None:
        super().__init__(table, layout, model.constant)
        self.width, self.sided = model.rank, range(len(table.keys))
        tied = model.tied or layout.coupled
        # Shared factors cannot absorb a table's signs and scales, so its one relation has a vector.
        scaled = tied and table.relation is None
        degree = len(table.keys) + scaled
        spread = model.rank ** (-0.5 / degree)
        self.unsigned = {table.key(name) for name in model.nonnegative}
        splines = {table.key(name): count for name, count in model.smooth}
        block = Block((), "entity", spread, degree, weighted=True)
        for key in self.sided:
            smooth = _smoothing(table, key, splines[key]) if key in splines else None
            own = replace(block, nonnegative=key in self.unsigned, smooth=smooth)
            self.add_factor(key, model.rank, own, tied)
        block = Block((1, model.rank), "weight", spread, degree, weighted=True)
        name = layout.name(table.name, "scale", relational=True)
        self.scale = [layout.add(name, block)] if scaled else []

    def _gather(
        self, p: Parameters, batch: Batch, skip: int = -1
    ) -> tuple[list[Node], list[Array]]:
        keys = [key for key in self.sided if key != skip]
        factors = [self.candidates(p, key) for key in keys] + [p[name] for name in self.scale]
        return factors, [batch.cells[key] for key in keys] + [
            batch.column(None) for _ in self.scale
        ]

    def scores(self, p: Parameters, batch: Batch) -> Node:
        return ops.sum_products(*self._gather(p, batch))

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        factors, indices = self._gather(p, batch, skip=key)
        if not factors:
            return ops.ones(len(batch), self.width, like=p[self.factors[key]].value)
        return p.shared((self, "contexts", batch, key), lambda: ops.products(factors, indices))

    def sums(self, p: Parameters, box: Sequence[Labels]) -> Node:
        moments = [p[name] for name in self.scale]
        for key in self.sided:
            rows = self.candidates(p, key, box[key])
            moments.append(rows if key == self.table.relation else ops.total(rows, axis=0))
        return ops.total(ops.multiply(moments).reshape(-1, self.width), axis=1)

    def squares_from_grams(
        self, p: Parameters, grams: Mapping[int, Node], box: Sequence[Labels]
    ) -> Node:
        return ops.total(ops.multiply([*grams.values(), *(ops.gram(p[s]) for s in self.scale)]))

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        if name not in self.scale:
            return super().curvature(values, name)
        grams = self.grams(Parameters(values), [None] * len(self.table.keys))
        return [ops.multiply(grams.values()).value]

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        blocks = [*self.scale, *self.factors.values()]
        own = self.scale or [name for name in blocks if blocks.count(name) == 1]
        if self.constant or not own:
            return False
        size = 1.0 if self.scale else abs(score) ** (1 / len(blocks))
        self.fill_first(values, self.sided, size)
        values[own[0]][:, 0] = score / size ** (len(blocks) - 1)
        return True

    def draw(self, values: Mapping[str, Array], count: int, seed: int) -> Array:
        p = Parameters(values)
        factors = [self.candidates(p, key).value for key in self.sided]
        scales = [values[name] for name in self.scale]
        return kernels(factors[0]).draw_cells(factors, scales, count, seed)

    def weighted_penalty(self, p: Parameters, batch: Batch) -> Node:
        rows = [self.own_candidates(p, batch, key) for key in self.sided]
        rows += [ops.rows(p[name], batch.column(None)) for name in self.scale]
        return ops.add(ops.loss(CUBE, row) for row in rows)


class Rescaled(CPScorer):
    """CP of scaled values, times what each label of one key was divided by. No solver fits it."""

    closed_forms, draws = (), False  # type: ignore[assignment]

    def __init__(self, model: CP, table: Table, layout: Layout) -> None:
        super().__init__(model, table, layout)
        self.key = table.key(model.scale)
        block = Block((table.shape[self.key], 1), "intercept", 0, 0)
        self.spreads = layout.add(layout.name(table.name, "spreads"), block)

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        own = super().candidates(p, key, labels)
        if key != self.key:
            return own
        return leaf(own.value * ops.rows(p[self.spreads], labels).value)
