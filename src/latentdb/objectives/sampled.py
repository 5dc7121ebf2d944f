"""The passes that estimate a table's loss, in time that follows the listed cells."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from latentdb.autodiff import Parameters, ops
from latentdb.kernels import Array, Formula, namespace, threads, trace
from latentdb.models import Batch
from latentdb.objectives.data_term import DataTerm, Listed, Summand
from latentdb.objectives.exact import Pass, Tiles
from latentdb.objectives.streams import Stream

FEWEST_DRAWS = 4096


class Sampled(Pass):
    """The listed cells, and a sample of the unlisted ones that is weighted back."""

    name, exact, redraws, adds_up = "sampled", False, True, False

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.data_term)
        self.stream = stream
        self.draws = max(stream.zeros_per_observation * len(stream), 16 * FEWEST_DRAWS)

    @property
    def cost(self) -> float:
        return (self.data_term.count + self.draws) * self.data_term.cell_cost

    @cached_property
    def _listed(self) -> list[list[Summand]]:
        return [
            self.data_term.listed_terms(f) for f in (self.data_term.loss, self.data_term.ceiling)
        ]

    def redraw(self, values: Mapping[str, Array], seed: int) -> None:
        data_term, zeros = self.data_term, []
        if data_term.zero_weight:
            cells, w = self.stream.zeros_for(1.0, self.draws, data_term.device.random(seed))
            zeros = self._terms(data_term.at_zero, cells, w)
        self.terms, self.upper = (listed + zeros for listed in self._listed)

    def all_cells(self, formula: Formula) -> list[Summand]:
        cells, w = self.stream.cells_for(1.0, self.draws, self.data_term.device.random(0))
        return self._terms(formula, cells, w)

    def _terms(self, formula: Formula, cells: Array, w: Array) -> list[Summand]:
        """Over cells that are on the device already."""
        data_term, scorer = self.data_term, self.scorer
        most = max(1, data_term.device.shard_floats // (16 + scorer.cell_floats))
        return [
            Listed(formula, scorer.scores, Batch(cells[:, part], self.table.shape), None, w[part])
            for part in threads.split(len(w), len(w) * data_term.cell_cost, most)
        ]


class DrawnFromModel(Tiles):
    """c·Σ m in closed form, less the small c·m − f(0, m) on cells drawn in proportion to m."""

    name, exact, redraws = "sampled", False, True

    def __init__(self, data_term: DataTerm) -> None:
        super().__init__(data_term)
        slope, loss = data_term.likelihood.zero_slope or 0, data_term.likelihood.loss
        self.rest = trace(lambda _, m: data_term.zero_weight * (loss(0.0, m) - slope * m))
        self.closed = self.moment(1, slope * data_term.zero_weight)
        self.draws = max(len(data_term) // 4, FEWEST_DRAWS)

    @property
    def cost(self) -> float:
        return (self.data_term.count + self.draws) * self.data_term.cell_cost

    @cached_property
    def _listed(self) -> list[Summand]:
        return self.data_term.excess_terms()

    def redraw(self, values: Mapping[str, Array], seed: int) -> None:
        p, scorer, data_term = Parameters(values), self.scorer, self.data_term
        cells = scorer.draw(values, self.draws, seed)
        mass = float(ops.total(scorer.sums(p, [None] * len(cells))).value)

        def term(part: slice) -> Summand:
            batch = Batch(cells[:, part], self.table.shape)
            m = scorer.scores(Parameters(values), batch).value
            w = mass / self.draws / namespace(m).clip(m, 1e-20, None)
            return Listed(self.rest, scorer.scores, batch, None, w)

        parts = threads.split(self.draws, self.draws * data_term.cell_cost / 4)
        self.terms = [*self._listed, *threads.each(term, parts)]


class FixedSample(Pass):
    """The loss of a stream on one sample of its observations, for `sgd` to stop by."""

    name, exact = "sampled", False
    BATCH, MOST = 1024, 16

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.data_term)
        self.stream = stream
        self.rows = min(len(stream), max(len(stream) // 8, 4096), self.BATCH * self.MOST)

    @property
    def cost(self) -> float:
        return self.rows * self.stream.cost

    @cached_property
    def terms(self) -> list[Summand]:
        device, stream = self.data_term.device, self.stream
        rows = np.random.default_rng(0).choice(len(stream), self.rows, False)
        scale, rng = len(stream) / len(rows), device.random(0)
        # A GPU spends its time on launches, so it takes the same rows in fewer batches.
        batches = np.array_split(rows, -(-len(rows) // (self.BATCH * (8 if device.torch else 1))))
        terms = [
            term for batch in batches for term in stream.minibatch(device.ints(batch), rng).terms
        ]
        return [lambda p, term=term: term(p) * scale for term in terms]  # type: ignore[misc]
