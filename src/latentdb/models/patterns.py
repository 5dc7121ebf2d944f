"""Observable patterns: m = Σ_p v_{k,p}·φ_p(s, o).

A pattern is another relation on the same pair, any relation on the reversed pair, or a path from s
to o through different entities, with each step in either direction. So no cell is part of its own
pattern. A fact of more arguments adds up the patterns between every two of them. Further keys, such
as time, are ignored.

φ = 2c / (c + 1) for a pattern that holds in c ways. A constant φ would waste the evidence of a
second path; c itself ranks held-out facts of dense graphs worse, and has no bound.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.errors import Error
from latentdb.features.graph import Graph, Walker, links, pairs_of, shared
from latentdb.kernels import Array, contiguous, kernels, like, namespace, to_host
from latentdb.models.base import Labels, Model, Scorer
from latentdb.models.batch import Batch
from latentdb.models.layout import Block, Layout
from latentdb.models.sum import SumScorer
from latentdb.tables import Box, Floats, Ints, Table

DENSE = 1 / 8
"""Cells that are at least this share of their rows are scored as whole rows."""
FEW_CELLS, FEW_FACTS = 1 << 20, 1 << 15
"""Within both, walking once for all cells is quicker than walking for each question."""
FEW_MATCHES = 1 << 14
"""Fewer than this are not worth the making of a SciPy matrix."""


def phi(walks: Ints) -> Floats:
    """1 for one walk, rising towards 2."""
    return 2 * walks / (walks + 1)


@dataclass(frozen=True)
class Patterns(Model):
    name, reads_cells = "patterns", True
    rules: int = 32
    """The most rules that a relation keeps of each kind: same pair, reversed pair, and each path's
    length."""
    steps: int = 2
    """The longest path: 2 or 3."""

    def __post_init__(self) -> None:
        valid = isinstance(self.rules, int) and self.rules >= 1
        self.require(valid, "rules must be a whole number, 1 or more")
        self.require(self.steps in (2, 3), "steps must be 2 or 3")

    def bind(self, table: Table, layout: Layout) -> Scorer:
        if table.pair is None and not layout.coupled:
            raise Error(
                f"patterns needs two keys that name the same things, and {table.name} has none. "
                "Name them with --same, or use cp."
            )
        pairs = range(max(len(pairs_of(table)), 1))
        scorers = [PatternsScorer(self, table, layout, pair) for pair in pairs]
        return scorers[0] if len(scorers) == 1 else SumScorer(scorers)


class Features:
    """The sparse matrix φ of cells by rules, on the device of the weights."""

    def __init__(self, matches: Ints, cells: int, weights: Array) -> None:
        places, rules = (like(row, weights, "int32") for row in matches[:2])
        values = like(phi(matches[2]), weights)
        self.shape, self.by_rule = (cells, len(weights)), None
        if isinstance(weights, np.ndarray) and len(values) >= FEW_MATCHES:
            from scipy import sparse

            # Long rows of one rule make both products several times faster than `add_products`.
            matrix = sparse.coo_array((values, (rules, places)), shape=self.shape[::-1])
            matrix.has_canonical_format = True  # No entry repeats, so nothing needs sorting.
            self.by_rule = matrix.tocsr()
            self.by_cell = self.by_rule.T
        else:
            self.entries = places, rules, values

    def times(self, weights: Node) -> Node:
        """φ·v, as a column."""
        if self.by_rule is not None:
            return weights.map(lambda v: self.by_cell @ v, lambda g: self.by_rule @ g)
        return weights.map(lambda v: self._scatter(0, v), lambda g: self._scatter(1, g))

    def _scatter(self, axis: int, column: Array) -> Array:
        rows, others, values = self.entries[axis], self.entries[1 - axis], self.entries[2]
        xp = namespace(values)
        out = xp.zeros((self.shape[axis], 1), dtype=values.dtype, device=values.device)
        if len(values):
            kernels(out).add_products(out, rows, [contiguous(column)], [others], values)
        return out


class PatternsScorer(Scorer):
    lookup_cost = 20_000
    _kept: tuple[bytes | None, Floats | None] = None, None

    def __init__(self, model: Patterns, table: Table, layout: Layout, pair: int) -> None:
        """For one of `pairs_of`. All of them share the rules and their weights."""
        from latentdb.features.mining import mine

        # Beside other tables, one without a pair has an empty graph, and so no rules.
        self.table, self.number, self.pair = table, pair, [*pairs_of(table), (0, 0)][pair]
        self.sided = [key for key in table.entity_keys if key not in self.pair]
        self.reads = [key for key in range(len(table.keys)) if key not in self.sided]
        self.graph: Graph = Graph.of(table)
        name = layout.name(table.name, "rules", relational=True)
        mined = partial(mine, self.graph, model.rules, model.steps)
        self.rules = layout.rows(name, lambda: shared(table, model, mined))
        count = self.rules.shape[1]
        self.weights = layout.add(name, Block((count, 1), "weight", 0, 1, rows=self.rules))
        self.forward, self.backward = (Walker(self.graph, self.rules, b) for b in (False, True))
        # A match costs as much as 16 multiplications in a tile, and is held in about 12 numbers.
        # Listed cells have several times the matches of others: up to a tenth of their rules.
        matches = self.graph.coverage(self.rules).sum() / self.graph.relations
        self.width = 8 + int(16 * matches)
        self.cell_floats = 8 + int(12 * max(matches, count / self.graph.relations / 10))

    def _triples(self, cells: Array) -> Ints:
        """Columns (subject, relation, object), on the host."""
        cells = to_host(cells)
        return links(self.table, cells, self.number) if self.table.pair else 0 * cells[[0, 0, 0]]

    def _contexts(self, batch: Batch, key: int) -> tuple[Batch, Array | None]:
        """The distinct contexts of a key of the pair and each cell's place there, if any repeat."""
        relation = [] if self.table.relation is None else [self.table.relation]
        merged, places = batch.distinct([*relation, sum(self.pair) - key])
        return (batch, None) if len(merged) == len(batch) else (merged, places)

    def _expand(self, contexts: Batch, key: int, labels: Labels) -> Ints:
        chosen = np.arange(self.table.shape[key]) if labels is None else to_host(labels)
        triples = self._triples(contexts.cells)
        if key == self.pair[1]:
            return self.forward.expand(triples[:2], chosen)
        return self.backward.expand(triples[:0:-1], chosen)

    def _count(self, key: int, labels: Labels) -> int:
        return self.table.shape[key] if labels is None else len(labels)

    def _is_dense(self, batch: Batch) -> bool:
        most = int(len(batch) / (DENSE * self.graph.entities))
        # The first few cells mostly show that there are more contexts, which spares a sort.
        if len(np.unique(to_host(batch.cells[self.pair[0], : 4 * most + 16]))) > most:
            return False
        contexts, places = self._contexts(batch, self.pair[1])
        return places is not None and len(contexts) <= most

    def scores(self, p: Parameters, batch: Batch) -> Node:
        key, weights = self.pair[1], p[self.weights]
        entities = self.graph.entities
        if batch.remember((self, "dense"), lambda: self._is_dense(batch)):
            contexts, places = self._contexts(batch, key)
            assert places is not None
            at = batch.remember((self, "places"), lambda: places * entities + batch.cells[key])
            return ops.rows(self.block(p, contexts, key).reshape(-1, 1), at).reshape(-1)

        def find() -> Features:
            matches = self.forward.match(self._triples(batch.cells))
            return Features(matches, len(batch), weights.value)

        return batch.remember(self, find).times(weights).reshape(-1)

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        """Along a key outside the pair, the score is a row's offset."""
        return p.shared((self, batch), lambda: self.scores(p, batch).reshape(-1, 1))

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        return ops.ones(self._count(key, labels), 1, like=p[self.weights].value)

    def block(self, p: Parameters, batch: Batch, key: int, labels: Labels = None) -> Node:
        count, weights = self._count(key, labels), p[self.weights]
        if key not in self.pair:
            return super().block(p, batch, key, labels)
        contexts, places = self._contexts(batch, key)

        def find() -> tuple[Features, Labels]:
            matches = self._expand(contexts, key, labels)
            # Holding the labels keeps their id from being reused.
            return Features(matches, len(contexts) * count, weights.value), labels

        features, _ = contexts.remember((self, key, id(labels)), find)
        return ops.rows(features.times(weights).reshape(len(contexts), count), places)

    def support(self, p: Parameters, batch: Batch, key: int, labels: Ints) -> tuple[Ints, Floats]:
        """Places in the flattened `block`, which may repeat, and what is added at each."""
        if key not in self.pair:
            scores = to_host(self.block(p, batch, key, labels).value).ravel()
            return np.flatnonzero(scores), scores[scores != 0]
        places, rules, walks = self._expand(batch, key, labels)
        return places, to_host(p[self.weights].value)[rules, 0] * phi(walks)

    def every_score(self, p: Parameters) -> Floats | None:
        """In the table's shape, if that is small. Those of the last weights are kept."""
        table, key, (known, scores) = self.table, self.pair[1], self._kept
        size = math.prod(table.shape)  # Cells outside the types have their places too.
        if not table.pair or size > FEW_CELLS or len(table) > FEW_FACTS:
            return None
        if known != (weights := to_host(p[self.weights].value).tobytes()):
            contexts = Batch(Box.whole(table.shape).contexts(key).cells(), table.shape)
            added = self.support(p, contexts, key, np.arange(table.shape[key]))
            rows = np.bincount(*added, size).reshape(*np.delete(table.shape, key), -1)
            scores = np.moveaxis(rows.astype(float), -1, key)
            self._kept = weights, scores
        return scores

    def upper_bound(self, p: Parameters) -> Floats:
        """For each relation, a number that none of its scores exceeds. It is on the host."""
        heads, lengths = self.rules[:2]
        # φ is 1 for one step, and below 2 for more.
        most = to_host(p[self.weights].value)[:, 0].clip(min=0) * lengths.clip(max=2)
        bounds = np.bincount(heads, most, self.graph.relations).astype(np.float64)
        return bounds[self.number :: self.graph.pairs]
