"""The passes that give a table's loss exactly."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from latentdb.autodiff import ops
from latentdb.kernels import Array, Formula, threads, trace
from latentdb.models import Labels
from latentdb.objectives.evidence import Evidence, Term
from latentdb.tables import Box, Cells, Floats, Ints, pack


class Pass:
    """A way to compute one table's loss. This one serves where unlisted cells are unknown."""

    name, exact, redraws = "listed cells", True, False
    adds_up = True
    """Whether it needs nothing of the listed cells but `Evidence`'s terms and totals."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.scorer, self.table = evidence, evidence.scorer, evidence.table

    @property
    def cost(self) -> float:
        """About how many arithmetic operations take as long as one gradient."""
        return self.evidence.count * self.evidence.cell_cost

    @cached_property
    def terms(self) -> list[Term]:
        """With `closed` and `prior`, they sum to the loss."""
        return self.evidence.listed_terms(self.evidence.loss)

    @cached_property
    def closed(self) -> list[Term]:
        """Closed forms, which use the threads themselves."""
        return []

    @cached_property
    def upper(self) -> list[Term]:
        """Terms whose gradient, at non-negative parameters, is positive and at least the loss's."""
        return self.evidence.listed_terms(self.evidence.ceiling)

    @cached_property
    def linear(self) -> list[Term]:
        """They sum to Σ w·m over the known cells."""
        evidence, (cells, difference) = self.evidence, self.evidence.corrections
        zeros = self.moment(1, evidence.zero_weight) if evidence.zero_weight else []
        return zeros + evidence.terms_at(None, cells, w=difference)

    def prior(self, upper: bool = False) -> list[Term]:
        return self._priors[upper]

    @cached_property
    def _priors(self) -> list[list[Term]]:
        if self.evidence.everywhere is None:
            return [[], []]
        weight, value = self.evidence.everywhere
        loss = self.evidence.likelihood.loss
        return [self.all_cells(trace(lambda _, m: weight * loss(x, m))) for x in (value, 0.0)]  # noqa: B023

    def redraw(self, values: Mapping[str, Array], seed: int) -> None:
        """Renew the sample, if the pass has one."""

    @cached_property
    def key(self) -> int:
        """The key whose labels are a tile's columns: the longest one that has sides."""
        sided = sorted(self.scorer.sided, key=lambda key: self.table.shape[key])
        return sided[-1] if sided else (self.table.entity_keys or (0,))[-1]

    @property
    def tile_cost(self) -> float:
        contexts = sum(box.contexts(self.key).size for box in self.table.boxes)
        each = (
            40 + 2 * self.scorer.width
            if self.key in self.scorer.sided
            else 200 + 4 * self.scorer.width
        )
        return self.table.size * each + contexts * self.evidence.cell_cost

    def labels(self, box: Box) -> list[Labels]:
        """A box as scorers take it."""
        sizes = zip(box.labels, self.table.shape, strict=True)
        return [
            None if len(some) == size else self.evidence.device.ints(some) for some, size in sizes
        ]

    def tiles(self, formula: Formula, box: Box, x: Array = None, w: Array = None) -> list[Term]:
        """Σ w·f(x, m) over a box, for x and w of shape (contexts, labels)."""
        scorer, key, device = self.scorer, self.key, self.evidence.device
        contexts, labels, sided = box.contexts(key), self.labels(box)[key], key in scorer.sided

        def term(part: slice) -> Term:
            batch = self.evidence.batch(contexts.cells(part.start, part.stop, self.table.relation))
            values, weights = (None if a is None else device.floats(a[part]) for a in (x, w))
            if not sided:
                return lambda p: ops.loss(
                    formula, scorer.block(p, batch, key, labels), values, weights
                )
            return lambda p: ops.tile_loss(
                formula,
                scorer.contexts(p, batch, key),
                scorer.candidates(p, key, labels),
                values,
                weights,
            )

        floats = (scorer.width + scorer.cell_floats) * (
            1 if sided else max(1, box.shape[key] // 16)
        )
        work = self.tile_cost * box.size / self.table.size
        parts = threads.split(contexts.size, work, max(1, device.shard_floats // floats))
        return list(map(term, parts)) if box.size else []

    def all_cells(self, formula: Formula) -> list[Term]:
        return [term for box in self.table.boxes for term in self.tiles(formula, box)]

    def moment(self, power: int, weight: float) -> list[Term]:
        """weight·Σ m or weight·Σ m² over all cells, in closed form."""

        scorer = self.scorer  # A term that held the pass would keep its shards alive.

        def term(box: list[Labels]) -> Term:
            if power == 2:
                return lambda p: scorer.squares(p, box) * weight
            return lambda p: ops.total(scorer.sums(p, box)) * weight

        return [term(self.labels(box)) for box in self.table.boxes if box.size]


class Tiles(Pass):
    """f(0, m) over every cell by matrix products, and the listed cells as a correction."""

    name = "tiles"

    @property
    def cost(self) -> float:
        return super().cost + self.tile_cost

    @cached_property
    def zeros(self) -> list[Term]:
        weight, loss = self.evidence.zero_weight, self.evidence.likelihood.loss
        return self.all_cells(trace(lambda _, m: weight * loss(0.0, m)))

    @cached_property
    def terms(self) -> list[Term]:
        return self.zeros + self.evidence.excess_terms()

    @cached_property
    def upper(self) -> list[Term]:
        evidence, slope = self.evidence, self.evidence.likelihood.zero_slope
        if not evidence.zero_weight:
            return evidence.listed_terms(evidence.ceiling)
        weight, ceiling = evidence.zero_weight, evidence.likelihood.ceiling
        if slope and 1 in self.scorer.closed_forms:
            zeros = self.moment(1, slope * weight)
        elif evidence.ceiling is evidence.at_zero:
            zeros = self.zeros
        else:
            zeros = self.all_cells(trace(lambda _, m: weight * ceiling(m)))
        return zeros + evidence.rising_corrections()


class DenseTiles(Tiles):
    """Tiles that hold the listed cells too: for many of them it is faster, and nothing cancels."""

    @property
    def cost(self) -> float:
        return self.tile_cost + 15 * self.table.size

    @cached_property
    def grids(self) -> tuple[Floats, Floats | None]:
        """x and w on the host, in the table's shape; w is None where every cell weighs 1."""
        evidence, shape = self.evidence, self.table.shape

        def places(cells: Cells) -> Ints:
            return pack(cells[self._order], [shape[n] for n in self._order])

        def spread(default: float, values: Floats) -> Floats:
            grid = np.full(self.table.size, default, evidence.device.dtype)
            grid[blanks], grid[listed] = 0, values.astype(grid.dtype, copy=False)
            return grid.reshape([shape[n] for n in self._order]).transpose(np.argsort(self._order))

        listed, blanks = places(evidence.cells), places(evidence.blanks)
        plain = evidence.w is None and evidence.zero_weight == 1 and not evidence.blanks.size
        return spread(0, evidence.x), None if plain else spread(
            evidence.zero_weight, evidence.weights
        )

    @cached_property
    def _order(self) -> list[int]:
        """The keys as tiles run through them."""
        keys = range(len(self.table.keys))
        return sorted(keys, key=lambda n: (n == self.key, n != self.table.relation))

    @cached_property
    def terms(self) -> list[Term]:
        width = self.table.shape[self.key]
        x, w = (g if g is None else g.transpose(self._order).reshape(-1, width) for g in self.grids)
        return self.tiles(self.evidence.loss, self.table.boxes[0], x, w)


class ClosedForm(Tiles):
    """Σ m from column sums or Σ m² from Gram matrices, at any size, and the listed cells."""

    name = "closed form"

    @property
    def cost(self) -> float:
        return self.evidence.count * self.evidence.cell_cost

    @cached_property
    def zeros(self) -> list[Term]:
        return self.moment(self.evidence.likelihood.zero_power or 0, self.evidence.zero_weight)

    @cached_property
    def closed(self) -> list[Term]:
        return self.zeros

    @cached_property
    def terms(self) -> list[Term]:
        return self.evidence.excess_terms()
