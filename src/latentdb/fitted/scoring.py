"""A fitted model as one sum: z = U·Vᵀ, plus the terms that have no sides."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters
from latentdb.errors import Error
from latentdb.fitted.curves import Curves
from latentdb.fitted.reranker import Reranker
from latentdb.kernels import Array, Device, threads, to_host
from latentdb.models import Batch, Scorer, SumScorer
from latentdb.tables import Cells, Floats, Ints, Table

Columns = Mapping[str, Floats] | None
"""Further numbers for each cell, as in `Table.columns`."""

CHUNK_FLOATS = 1 << 21
CHUNK_CELLS = 1 << 16
CELL_COST = 256
"""The least that scoring a cell on its own costs, in multiply-adds of a matrix product."""
WORTH_A_CARD = 1 << 24
"""A product of fewer multiply-adds is done on the host before it could reach a GPU."""


def ranges(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def columns_at(columns: Columns, rows: slice | Ints) -> Columns:
    return columns and {name: column[rows] for name, column in columns.items()}


def crossed(contexts: Cells, key: int, labels: Ints) -> Cells:
    """Every context with each of the labels in `key`, which varies fastest."""
    return Batch(contexts, ()).crossed(key, labels).cells


class _Fixed(Parameters):
    """Final parameters. What a scorer derives from them alone is worked out once."""

    def __init__(self, values: Mapping[str, Any], derived: Parameters) -> None:
        super().__init__(values)
        self._derived = derived

    def shared(self, key: Hashable, make: Callable[[], Node]) -> Node:
        match key:
            case (Scorer(), str()):
                return self._derived.shared(key, make)
        return super().shared(key, make)


@dataclass(frozen=True, eq=False)
class ScoreTerm:
    """A scorer that is no sum, with its member's parameters and its weight in z."""

    weight: float
    scorer: Any
    values: Mapping[str, Any]
    _derived: Parameters = field(default_factory=lambda: Parameters({}), repr=False)

    @property
    def p(self) -> Parameters:
        """Fresh each time, since it holds on to every batch that it has scored."""
        return _Fixed(self.values, self._derived)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(next(iter(self.values.values())).dtype)

    @property
    def sparse(self) -> bool:
        return hasattr(self.scorer, "support")

    @property
    def tiled(self) -> bool:
        return self.sparse or bool(self.scorer.tiled)

    @property
    def _every_score(self) -> Floats | None:
        every_score = getattr(self.scorer, "every_score", None)
        return every_score(self.p) if every_score else None

    def batch(self, cells: Cells, columns: Columns = None) -> Batch:
        names, given = self.scorer.features, columns or {}
        if absent := [name for name in names if name not in given]:
            raise Error(
                f"The model needs each cell's {', '.join(absent)}. "
                "Give `predict` a table of cells with those columns."
            )
        features = np.stack([given[n] for n in names], axis=1, dtype=self.dtype) if names else None
        return Batch(cells, self.scorer.table.shape, features)

    def scores(self, cells: Cells, columns: Columns = None) -> Floats:
        if (every := self._every_score) is not None:
            scores = every[tuple(cells)]
        else:
            scores = self.scorer.scores(self.p, self.batch(cells, columns)).value
        return np.multiply(scores, self.weight, dtype=np.float64)

    def add_block(
        self, out: Floats, contexts: Cells, key: int, labels: Ints, columns: Columns
    ) -> None:
        if (every := self._every_score) is not None:
            whole = np.moveaxis(every, key, -1)[tuple(np.delete(contexts, key, axis=0))]
            out += self.weight * whole[:, labels]
            return
        if self.sparse:
            # Many contexts may agree in the keys that the term reads, and then share one row.
            read = [own for own in self.scorer.reads if own != key]
            distinct, places = self.batch(contexts).distinct(read)
            if places is not None and 2 * len(distinct) <= len(out):
                shared = np.zeros((len(distinct), len(labels)), out.dtype)
                self.add_block(shared, distinct.cells, key, labels, None)
                out += shared if len(shared) == 1 else shared[places]
                return
            cells = 16 * CHUNK_FLOATS // self.scorer.width
            for rows in ranges(len(out), max(1, cells // len(labels))):
                at, values = self.scorer.support(self.p, self.batch(contexts[:, rows]), key, labels)
                np.add.at(out[rows].reshape(-1), at, (self.weight * values).astype(out.dtype))
            return
        cells = max(1, CHUNK_FLOATS // max(self.scorer.cell_floats, 16))
        cells = 2 * CHUNK_FLOATS if self.tiled else cells
        for rows in ranges(len(out), max(1, cells // len(labels))):
            for at in ranges(len(labels), cells):
                batch = self.batch(contexts[:, rows], columns_at(columns, rows))
                out[rows, at] += (
                    self.weight * self.scorer.block(self.p, batch, key, labels[at]).value
                )


def terms_of(scorer: Scorer, values: Mapping[str, Any], weight: float = 1.0) -> Iterator[ScoreTerm]:
    if not isinstance(scorer, SumScorer):
        yield ScoreTerm(float(weight), scorer, values)
        return
    shares = [1.0] * len(scorer.parts) if scorer.weights is None else scorer.weights
    for part, share in zip(scorer.parts, shares, strict=True):
        yield from terms_of(part, values, weight * share)


def weighed_terms(
    scorers: Sequence[Scorer], values: Sequence[Mapping[str, Any]], weights: Sequence[float]
) -> list[ScoreTerm]:
    """The members' terms that count, given a weight for each member or for each term."""
    members = [list(terms_of(*member)) for member in zip(scorers, values, strict=True)]
    groups = members if len(weights) == len(members) else [[t] for own in members for t in own]
    pairs = zip(groups, weights, strict=True)
    terms = [replace(t, weight=t.weight * float(weight)) for own, weight in pairs for t in own]
    return [term for term in terms if term.weight] or terms[:1]


class Scoring:
    """z for one table: the sum of the terms, corrected by any trees, with its relation's scale or
    curve applied."""

    def __init__(
        self,
        table: Table,
        terms: Sequence[ScoreTerm],
        scales: Floats | None,
        logarithmic: bool,
        device: Device | None = None,
        curves: Floats | None = None,
        reranker: Reranker | None = None,
    ) -> None:
        self.table, self.terms, self.scales, self.logarithmic = table, terms, scales, logarithmic
        self.curves, self.reranker = None if curves is None else Curves(curves), reranker
        self.dtype = np.result_type(*(term.dtype for term in terms))
        self.device = Device(device.torch if device else None, self.dtype.name)
        floats = max(term.scorer.cell_floats for term in terms)
        self.chunk = max(1, min(CHUNK_CELLS, CHUNK_FLOATS // floats))
        """How many cells to score at a time."""
        self._sides: dict[int, Sides] = {}

    def relations(self, cells: Cells) -> Ints:
        relation = self.table.relation
        return np.zeros(cells.shape[1], np.int32) if relation is None else cells[relation]

    def scaled(self, sums: Floats, relations: Ints) -> Floats:
        if self.curves:
            return self.curves(sums, relations)
        if self.scales is None:
            return sums
        if self.logarithmic:
            return sums + self._log_scales[relations].astype(sums.dtype)
        return sums * self.scales[relations].astype(sums.dtype)

    @cached_property
    def _log_scales(self) -> Floats:
        assert self.scales is not None
        return np.log(np.maximum(self.scales, 1e-300))

    def scores(self, cells: Cells, columns: Columns = None) -> Floats:
        """z, on the calling thread."""
        return self.scaled(self.sums(cells, columns), self.relations(cells))

    def sums(self, cells: Cells, columns: Columns = None) -> Floats:
        sums = self.plain_sums(cells, columns)
        return self.reranker.corrected(self.table, cells, sums) if self.reranker else sums

    def plain_sums(self, cells: Cells, columns: Columns = None) -> Floats:
        sums = np.zeros(cells.shape[1])
        for part in ranges(len(sums), self.chunk):
            for term in self.terms:
                sums[part] += term.scores(cells[:, part], columns_at(columns, part))
        return sums

    def sides(self, key: int) -> "Sides":
        if key not in self._sides:
            self._sides[key] = Sides(self, key)
        return self._sides[key]


class Sides:
    """z for many contexts at once, each with many labels in one key."""

    def __init__(self, scoring: Scoring, key: int) -> None:
        self.scoring, self.key, self.by_relation = scoring, key, key == scoring.table.relation
        self.rest = [term for term in scoring.terms if key not in term.scorer.sided]
        # Terms with one V, such as a model's two directions, add their U and share one product.
        groups: dict[int, tuple[Floats, list[ScoreTerm]]] = {}
        for term in scoring.terms:
            if term not in self.rest:
                v = term.scorer.candidates(term.p, key).value
                groups.setdefault(id(v), (v, []))[1].append(term)
        self.sparse = any(term.tiled for term in self.rest)
        self.tile_columns = 1 << (14 if self.sparse else 11)
        """A sparse term walks each context's graph anew for every tile, so it wants large ones."""
        self._groups = [terms for _, terms in groups.values()]
        self.v = self._join([v for v, _ in groups.values()], scoring.table.shape[key])

    def _join(self, parts: Sequence[Floats], rows: int) -> Floats:
        if len(parts) == 1:
            return parts[0].astype(self.scoring.dtype, copy=False)
        return np.concatenate([np.empty((rows, 0), self.scoring.dtype), *parts], axis=1)

    def u(self, contexts: Cells, columns: Columns = None) -> Floats:
        def side(term: ScoreTerm) -> Floats:
            u = term.scorer.contexts(term.p, term.batch(contexts, columns), self.key).value
            return u if term.weight == 1 else u * term.weight

        sums = [sum(map(side, others), side(first)) for first, *others in self._groups]
        return self._join(sums, contexts.shape[1])

    def candidates(self, labels: Ints) -> Floats:
        """The rows of V, without a copy where the labels are consecutive."""
        if len(labels) and (np.diff(labels) == 1).all():
            return self.v[labels[0] : labels[-1] + 1]
        return self.v[labels]

    @cached_property
    def sparse_bounds(self) -> Floats:
        """For each relation, the most that the other terms add, where all of them are sparse."""
        bounds = (t.weight * np.maximum(t.scorer.upper_bound(t.p), 0) for t in self.rest)
        return sum(bounds, np.zeros(self.scoring.table.relations))

    @cached_property
    def _resident_v(self) -> Array:
        return self.scoring.device.floats(self.v)

    def product(self, u: Floats, labels: Ints, v: Floats) -> Array:
        """u @ v.T, where v is the labels' rows of V. A large one is left on the fit's GPU."""
        device = self.scoring.device
        if device.torch and u.size * len(v) >= WORTH_A_CARD:
            return device.floats(u) @ self._resident_v[device.ints(labels)].T
        # NumPy is slow to fill a product of no width.
        return u @ v.T if u.shape[1] else np.zeros((len(u), len(v)), u.dtype)

    def sums(
        self, contexts: Cells, u: Floats, labels: Ints, v: Floats, columns: Columns = None
    ) -> Floats:
        """The terms' sums of shape (contexts, labels), given their sides. Once `corrected`, they
        have the order of z within one relation."""
        sums = to_host(self.product(u, labels, v))
        for term in self.rest:
            term.add_block(sums, contexts, self.key, labels, columns)
        return sums

    def corrected(
        self, sums: Floats, contexts: Cells, labels: Ints, least: Floats | None = None
    ) -> Floats:
        """Apply any trees in place, to the sums that could then reach `least`."""
        if reranker := self.scoring.reranker:
            raised = reranker.raised(self.scoring.table, contexts, self.key).astype(sums.dtype)
            passing = np.flatnonzero(reranker.reaches(sums - raised[:, None]))
            rows, columns = np.divmod(passing, len(labels))
            if least is not None:
                near = reranker.ceiling(sums[rows, columns]) >= least[rows]
                rows, columns = rows[near], columns[near]
            cells = contexts.take(rows, axis=1)
            cells[self.key] = labels[columns]
            # Trees jump at thresholds, so each cell's sum must round as it does everywhere else.
            sums[rows, columns] = self.scoring.sums(cells)
        return sums

    def scaled(self, sums: Floats, contexts: Cells, labels: Ints) -> Floats:
        relations = labels if self.by_relation else self.scoring.relations(contexts)[:, None]
        return self.scoring.scaled(sums, relations)

    def block(
        self, contexts: Cells, labels: Ints, columns: Columns = None, corrected: bool = True
    ) -> Floats:
        """z of shape (contexts, labels); unless `corrected`, without the dear trees and curves."""
        if (np.diff(labels) <= 0).any():
            distinct, places = np.unique(labels, return_inverse=True)
            return self.block(contexts, distinct, columns, corrected)[:, places]
        sums = self.sums(
            contexts, self.u(contexts, columns), labels, self.candidates(labels), columns
        )
        if self.scoring.curves and not corrected:
            return sums
        sums = self.corrected(sums, contexts, labels) if corrected else sums
        return self.scaled(sums, contexts, labels)

    def cost(self, contexts: float, cells: float) -> float:
        """The work of this many contexts and cells, in multiply-adds of a matrix product."""
        width, own = self.v.shape[1], sum(term.scorer.cell_floats for term in self.scoring.terms)
        rest = sum(
            t.scorer.width if t.tiled else CELL_COST + 16 * t.scorer.cell_floats for t in self.rest
        )
        # A sparse term goes through a context's whole row, however few of its cells are wanted.
        sparse = sum(t.scorer.width for t in self.rest if t.sparse)
        row = 16 * (CELL_COST + width + own) + sparse * len(self.v)
        return contexts * row + cells * (16 + width + rest - sparse)


def over_ranges(work: Callable[[slice], Floats], length: int, step: int) -> Floats:
    """The results for consecutive ranges, worked out in parallel, as one array."""
    with threads.limit():
        return np.concatenate(threads.each(work, ranges(length, step)) or [np.zeros(0)])
