"""The passes that give a table's loss exactly."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from latentdb.autodiff import ops
from latentdb.kernels import Array, Formula, threads, trace
from latentdb.models import Labels
from latentdb.objectives.data_term import DataTerm, Summand
from latentdb.tables import Box, Cells, Floats, Ints, pack


class Pass:
    """A way to compute one table's loss. This one serves where unlisted cells are unknown."""

    name, exact, redraws = "listed cells", True, False
    adds_up = True
    """Whether it needs nothing of the listed cells but `DataTerm`'s terms and totals."""

    def __init__(self, data_term: DataTerm) -> None:
        self.data_term, self.scorer, self.table = data_term, data_term.scorer, data_term.table

    @property
    def cost(self) -> float:
        """About how many arithmetic operations take as long as one gradient."""
        return self.data_term.count * self.data_term.cell_cost

    @cached_property
    def terms(self) -> list[Summand]:
        """With `closed` and `prior`, they sum to the loss."""
        return self.data_term.listed_terms(self.data_term.loss)

    @cached_property
    def closed(self) -> list[Summand]:
        """Closed forms, which use the threads themselves."""
        return []

    @cached_property
    def upper(self) -> list[Summand]:
        """Terms whose gradient, at non-negative parameters, is positive and at least the loss's."""
        return self.data_term.listed_terms(self.data_term.ceiling)

    @cached_property
    def linear(self) -> list[Summand]:
        """They sum to Σ w·m over the known cells."""
        data_term, (cells, difference) = self.data_term, self.data_term.corrections
        zeros = self.moment(1, data_term.zero_weight) if data_term.zero_weight else []
        return zeros + data_term.terms_at(None, cells, w=difference)

    def prior(self, upper: bool = False) -> list[Summand]:
        return self._priors[upper]

    @cached_property
    def _priors(self) -> list[list[Summand]]:
        if self.data_term.everywhere is None:
            return [[], []]
        weight, value = self.data_term.everywhere
        loss = self.data_term.likelihood.loss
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
        return self.table.size * each + contexts * self.data_term.cell_cost

    def labels(self, box: Box) -> list[Labels]:
        """A box as scorers take it."""
        sizes = zip(box.labels, self.table.shape, strict=True)
        return [
            None if len(some) == size else self.data_term.device.ints(some) for some, size in sizes
        ]

    def tiles(self, formula: Formula, box: Box, x: Array = None, w: Array = None) -> list[Summand]:
        """Σ w·f(x, m) over a box, for x and w of shape (contexts, labels)."""
        scorer, key, device = self.scorer, self.key, self.data_term.device
        contexts, labels = box.contexts(key), self.labels(box)[key]

        def term(part: slice) -> Summand:
            batch = self.data_term.batch(contexts.cells(part.start, part.stop, self.table.relation))
            values, weights = (None if a is None else device.floats(a[part]) for a in (x, w))
            return lambda p: scorer.block_loss(p, batch, key, labels, formula, values, weights)

        fused = key in scorer.sided or (key in scorer.fused and not device.torch)
        floats = (scorer.width + scorer.cell_floats) * (
            1 if fused else max(1, box.shape[key] // 16)
        )
        work = self.tile_cost * box.size / self.table.size
        parts = threads.split(contexts.size, work, max(1, device.shard_floats // floats))
        return list(map(term, parts)) if box.size else []

    def all_cells(self, formula: Formula) -> list[Summand]:
        return [term for box in self.table.boxes for term in self.tiles(formula, box)]

    def moment(self, power: int, weight: float) -> list[Summand]:
        """weight·Σ m or weight·Σ m² over all cells, in closed form."""

        scorer = self.scorer  # A term that held the pass would keep its shards alive.

        def term(box: list[Labels]) -> Summand:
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
    def zeros(self) -> list[Summand]:
        weight, loss = self.data_term.zero_weight, self.data_term.likelihood.loss
        return self.all_cells(trace(lambda _, m: weight * loss(0.0, m)))

    @cached_property
    def terms(self) -> list[Summand]:
        return self.zeros + self.data_term.excess_terms()

    @cached_property
    def upper(self) -> list[Summand]:
        data_term, slope = self.data_term, self.data_term.likelihood.zero_slope
        if not data_term.zero_weight:
            return data_term.listed_terms(data_term.ceiling)
        weight, ceiling = data_term.zero_weight, data_term.likelihood.ceiling
        if slope and 1 in self.scorer.closed_forms:
            zeros = self.moment(1, slope * weight)
        elif data_term.ceiling is data_term.at_zero:
            zeros = self.zeros
        else:
            zeros = self.all_cells(trace(lambda _, m: weight * ceiling(m)))
        return zeros + data_term.rising_corrections()


class DenseTiles(Tiles):
    """Tiles that hold the listed cells too: for many of them it is faster, and nothing cancels."""

    @property
    def cost(self) -> float:
        return self.tile_cost + 15 * self.table.size

    @cached_property
    def grids(self) -> tuple[Floats, Floats | None]:
        """x and w on the host, in the table's shape; w is None where every cell weighs 1."""
        data_term, shape = self.data_term, self.table.shape

        def places(cells: Cells) -> Ints:
            return pack(cells[self._order], [shape[n] for n in self._order])

        def spread(default: float, values: Floats) -> Floats:
            grid = np.full(self.table.size, default, data_term.device.dtype)
            grid[blanks], grid[listed] = 0, values.astype(grid.dtype, copy=False)
            return grid.reshape([shape[n] for n in self._order]).transpose(np.argsort(self._order))

        listed, blanks = places(data_term.cells), places(data_term.blanks)
        plain = data_term.w is None and data_term.zero_weight == 1 and not data_term.blanks.size
        return spread(0, data_term.x), None if plain else spread(
            data_term.zero_weight, data_term.weights
        )

    @cached_property
    def _order(self) -> list[int]:
        """The keys as tiles run through them."""
        keys = range(len(self.table.keys))
        return sorted(keys, key=lambda n: (n == self.key, n != self.table.relation))

    @cached_property
    def terms(self) -> list[Summand]:
        width = self.table.shape[self.key]
        x, w = (g if g is None else g.transpose(self._order).reshape(-1, width) for g in self.grids)
        return self.tiles(self.data_term.loss, self.table.boxes[0], x, w)


class ClosedForm(Tiles):
    """Σ m from column sums or Σ m² from Gram matrices, at any size, and the listed cells."""

    name = "closed form"

    @property
    def cost(self) -> float:
        return self.data_term.count * self.data_term.cell_cost

    @cached_property
    def zeros(self) -> list[Summand]:
        return self.moment(self.data_term.likelihood.zero_power or 0, self.data_term.zero_weight)

    @cached_property
    def closed(self) -> list[Summand]:
        return self.zeros

    @cached_property
    def terms(self) -> list[Summand]:
        return self.data_term.excess_terms()
