"""Losses that set a cell against its negatives along one key: ranking criteria, and classes."""

from functools import cached_property
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.kernels import Array, namespace, trace
from latentdb.likelihoods import XI, Pairwise, Softmax
from latentdb.models import Batch
from latentdb.objectives.data_term import DataTerm, Summand
from latentdb.objectives.exact import Pass
from latentdb.objectives.streams import Membership, Minibatch, Proposal, Stream

LOG = trace(lambda _, m: np.log(m + XI))


class NegativeStream(Stream):
    """The observations are the true cells, each weighing its value."""

    def __init__(self, data_term: DataTerm) -> None:
        super().__init__(data_term)
        self.w = self.w * self.x

    def _choices(self, batch: Batch, key: int) -> Array:
        """Each cell's row of `candidates[key]`."""
        return self.candidates[key].row_of[batch.column(self.table.relation)]


class SoftmaxStream(NegativeStream):
    """Softmax over each entity key, or over the classes. Where it is long, over a shared sample."""

    def __init__(self, data_term: DataTerm, penalty: float) -> None:
        """`penalty` is the weight of N3 or DURA."""
        super().__init__(data_term)
        likelihood, table = data_term.likelihood, self.table
        self.settings = likelihood if isinstance(likelihood, Softmax) else Softmax()
        self.keys = table.ranked_keys
        self.penalty, self.terms_per_batch = penalty, len(self.keys)
        long = [key for key in self.keys if table.shape[key] > self.settings.negatives]
        self.samplers = {key: Proposal(data_term, key, 0.75, 0.1) for key in long}

    @property
    def cost(self) -> float:
        widths = [min(self.table.shape[key], self.settings.negatives) for key in self.keys]
        return sum(
            self.data_term.cell_cost + width * (40 + 2 * self.scorer.width) for width in widths
        )

    @cached_property
    def _no_offsets(self) -> list[Array]:
        return [self.data_term.device.zeros(size) for size in self.table.shape]

    def _negatives(self, batch: Batch, key: int, rng: Any) -> tuple[Array, Array, Array]:
        """Labels, the log of the number of candidates that each stands for, and the cells' own."""
        xp, own = namespace(self.w), batch.cells[key]
        if rng is None or key not in self.samplers:
            return None, self._no_offsets[key], own
        sampler, count = self.samplers[key], self.settings.negatives
        labels = xp.sort(sampler.draw(count, rng), stable=False)
        # The first copy of a label stands for all its copies, so that one column can leave it out.
        first, after = (xp.searchsorted(labels, labels, side=side) for side in ("left", "right"))
        copies = xp.astype((after - first) * (first == ops.positions(labels)), self.w.dtype)
        if xp is np:  # A recorded step of a GPU needs arrays of one size.
            labels, copies = labels[copies > 0], copies[copies > 0]
        at = xp.searchsorted(labels[:-1], own)
        hits = xp.astype(xp.where(labels[at] == own, at, -1), xp.int32)
        return labels, xp.log(copies / (count * sampler.chances[labels])), hits

    def _loss(
        self, p: Parameters, scorer: Any, batch: Batch, key: int, w: Array, negatives: Any
    ) -> Node:
        labels, offsets, hits = negatives
        scores = scorer.block(p, batch, key, labels)
        own = scorer.sided_scores(p, batch, key) if key in scorer.sided else scorer.scores(p, batch)
        if self.data_term.likelihood.nonnegative:
            scores, own = ops.elementwise(LOG, scores), ops.elementwise(LOG, own)
        if key in self.candidates:
            barred = self.candidates[key].barred
            scores = (
                scores
                + (barred if labels is None else barred[:, labels])[self._choices(batch, key)]
            )
        return ops.softmax_loss(scores, own, offsets, hits, w, whole=labels is None)

    def direction(self, rows: Array, key: int, rng: Any) -> Minibatch:
        """The loss of predicting one key. Without a generator, every candidate is scored."""
        batch, scorer, relation = self.batch(rows), self.scorer.toward(key), self.table.relation
        if key in self.candidates:
            # Padding is the only candidate in its place, and there is nothing to predict.
            rows = rows[self.candidates[key].counts[self._choices(batch, key)] > 1]
            batch = self.batch(rows)
        w, negatives = self.w[rows], self._negatives(batch, key, rng)
        touched = [*enumerate(batch.cells), (key, negatives[0])]
        by_relation = self.settings.relation_weight if relation is not None else 0

        def term(p: Parameters) -> Node:
            parts = [self._loss(p, scorer, batch, key, w, negatives)]
            if by_relation and relation is not None:
                everyone = self._negatives(batch, relation, None)
                parts.append(self._loss(p, scorer, batch, relation, w, everyone) * by_relation)
            penalty = scorer.weighted_penalty(p, batch) if self.penalty else None
            return ops.add([*parts, penalty * self.penalty] if penalty else parts)

        if by_relation and relation is not None:
            touched.append((relation, None))
        return Minibatch([term] if len(rows) else [], touched)

    def minibatch(self, rows: Array, rng: Any) -> Minibatch:
        parts = [self.direction(rows, key, rng) for key in self.keys]
        return Minibatch(
            [t for part in parts for t in part.terms], [t for part in parts for t in part.touched]
        )


class PairwiseStream(NegativeStream):
    """A fact against corruptions of each entity key, drawn uniformly from the candidates."""

    def __init__(self, data_term: DataTerm, criterion: Pairwise) -> None:
        super().__init__(data_term)
        self.corruptions, self.anywhere = criterion.corruptions, criterion.anywhere

    @property
    def cost(self) -> float:
        return self.data_term.cell_cost * len(self.table.ranked_keys) * (1 + self.corruptions)

    @cached_property
    def facts(self) -> Any:
        """Corruptions are never facts, nor cells whose value is unknown."""
        data_term = self.data_term
        cells = np.concatenate([data_term.cells[:, data_term.x > 0], data_term.blanks], axis=1)
        return Membership(data_term.device.ints(cells), self.table.shape)

    def _corrupt(self, batch: Batch, key: int, rng: Any) -> Batch:
        xp = namespace(batch.cells)
        corrupted = Batch(xp.repeat(batch.cells, self.corruptions, axis=1), batch.shape)
        if key not in self.candidates:
            corrupted.cells[key] = rng.integers(batch.shape[key], size=len(corrupted))
            return corrupted
        corrupted.cells[key] = self.candidates[key].draw(corrupted.column(self.table.relation), rng)
        return corrupted

    def _against_any_cell(self, rows: Array, rng: Any) -> Minibatch:
        batch, count = self.batch(rows), len(rows) * self.corruptions
        cells, w = self.cells_for(count / self.table.size, count, rng)
        w = w * namespace(rows).repeat(self.w[rows], self.corruptions) * ~self.facts(cells)
        negatives = Batch(cells, self.table.shape)

        def term(p: Parameters) -> Node:
            own, others = (
                self.scorer.scores(p, b).reshape(len(rows), -1) for b in (batch, negatives)
            )
            return ops.loss(self.data_term.loss, own + others * -1.0, w=w)

        return Minibatch([term], [*enumerate(batch.cells), *enumerate(negatives.cells)])

    def minibatch(self, rows: Array, rng: Any) -> Minibatch:
        if self.anywhere:
            return self._against_any_cell(rows, rng)
        xp, batch, scorer = namespace(rows), self.batch(rows), self.scorer
        owners = xp.repeat(ops.positions(rows), self.corruptions)
        corruptions = {key: self._corrupt(batch, key, rng) for key in self.table.ranked_keys}

        def against(p: Parameters, key: int, corrupted: Batch) -> Node:
            if key in scorer.sided:
                sides = [scorer.contexts(p, batch, key), scorer.own_candidates(p, corrupted, key)]
                negatives = ops.sum_products(sides, [owners, ops.positions(owners)])
                own = scorer.sided_scores(p, batch, key)
            else:
                negatives, own = scorer.scores(p, corrupted), scorer.scores(p, batch)
            lead = own.reshape(-1, 1) + negatives.reshape(-1, self.corruptions) * -1.0
            w = self.w[rows][owners] * ~self.facts(corrupted.cells)
            return ops.loss(self.data_term.loss, lead, w=w)

        touched = [
            *enumerate(batch.cells),
            *((key, c.cells[key]) for key, c in corruptions.items()),
        ]
        return Minibatch(
            [lambda p: ops.add(against(p, *pair) for pair in corruptions.items())], touched
        )


class SoftmaxPass(Pass):
    """The softmax over every candidate."""

    name, adds_up = "softmax", False

    def __init__(self, stream: SoftmaxStream) -> None:
        super().__init__(stream.data_term)
        self.stream = stream

    def _cost(self, key: int) -> float:
        return self.data_term.cell_cost + self.table.shape[key] * (40 + 2 * self.scorer.width)

    @property
    def cost(self) -> float:
        return len(self.data_term) * sum(map(self._cost, self.stream.keys))

    @cached_property
    def terms(self) -> list[Summand]:
        data_term, terms = self.data_term, []
        for key in self.stream.keys:
            each = 2 if key in self.scorer.sided else self.scorer.cell_floats
            floats = each * self.table.shape[key] + self.scorer.cell_floats
            for rows in data_term.shards(data_term.cells, self._cost(key), floats):
                terms += self.stream.direction(data_term.device.ints(np.r_[rows]), key, None).terms
        return terms
