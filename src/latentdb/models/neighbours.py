"""Neighbours along an ordered key, such as a year or a dose: m = v_b·x_b + v_a·x_a.

x_b and x_a come from the nearest listed cells before and after, and a weight depends on how far
away both are. Where unlisted cells are zero, x is 1 for a fact and log(1 + n) for a count, and
blanks add nothing to a distance, since they are no zeros. Where unlisted cells are unknown, x is
what the parts before this one in the sum left unexplained there, so a cell without neighbours keeps
their answer. No cell is its own neighbour.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.autodiff import Node, Parameters, ops
from latentdb.errors import Error
from latentdb.kernels import Array, like, to_host
from latentdb.models.base import Model, Scorer
from latentdb.models.batch import Batch
from latentdb.models.layout import Block, Layout
from latentdb.models.offsets import MarginScorer, block_name
from latentdb.models.sum import SumScorer
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table, distinct

BANDS = np.array([1, 2, 4])
"""Distances up to each of these share their weights. Further cells are no neighbours."""
LONG_BANDS = np.array([1, 2, 4, 8, 16, 32])
"""The same where unlisted cells are unknown."""
HIDDEN = np.array([0, 1, 3, 6, 12, 24, 32, 32])
"""See `ResidualNeighbours`."""


@dataclass(frozen=True)
class Neighbours(Model):
    name, reads_cells, multilinear, subtracts = "neighbours", True, False, True
    key: str = ""
    center: float = 0.0
    scale: float = 1.0
    """Those of the likelihood, for measurements."""
    most: float = 1e30
    """A measurement further from the center, in scales, is an outlier and no neighbour."""

    def __post_init__(self) -> None:
        self.require(self.scale > 0 and self.most > 0, "scale and most must be above 0")

    def bind(self, table: Table, layout: Layout) -> Scorer:
        return self.after((), table, layout)

    def after(self, others: Sequence[Scorer], table: Table, layout: Layout) -> Scorer:
        if self.key not in table.keys or table.kind == "classes":
            raise Error(f"{self} needs an ordered key of {table.name}, as in neighbours(year).")
        if table.unlisted == "zero" or table.kind == "facts":
            return ListedNeighbours(self, table, layout)
        parts = [one for one in others if not isinstance(one, NeighboursScorer)]
        if not parts:
            raise Error(f"{self} corrects other models. Put it last in a sum, as in cp+{self}.")
        return ResidualNeighbours(self, table, layout, SumScorer(parts))


class Line:
    """Some cells in runs, each of which shares all labels but those of one key."""

    def __init__(
        self, cells: Cells, shape: Sequence[int], key: int, places: Ints, bands: Ints = BANDS
    ) -> None:
        self.key, self.places, self.bands = key, places, bands
        self.length = shape[key] + int(bands[-1])
        self._runs = CellIndex(self._others(cells), [*shape[:key], 1, *shape[key + 1 :]])
        codes, rows = np.unique(self.codes_of(cells), return_index=True)
        self.codes, self.rows = np.r_[-(2**62), codes, 2**62], np.r_[-1, rows, -1]
        self._skipped: Ints | None = None
        self._hidden: Ints | None = None

    @contextmanager
    def hiding(self, counts: Ints | None) -> Iterator[None]:
        """For a trial, so many labels before each label, and after it, count as blank."""
        self._hidden = counts
        try:
            yield
        finally:
            self._hidden = None

    def skip(self, cells: Cells) -> None:
        """These cells then add nothing to the distances across them."""
        codes = self.codes_of(cells)
        self._skipped = np.unique(codes[codes >= 0])

    def _others(self, cells: Cells) -> Cells:
        return cells * (np.arange(len(cells)) != self.key)[:, None]

    def codes_of(self, cells: Cells) -> Ints:
        return self._runs.find(self._others(cells)) * self.length + self.places[cells[self.key]]

    def around(self, cells: Cells, hidden: Ints | None = None) -> tuple[Ints, Ints]:
        """The rows before and after each cell, or -1, and their bands. A listed cell ignores so
        many `hidden` labels on each side."""
        codes = first = last = self.codes_of(cells)
        at = self.codes.searchsorted(codes)
        listed = self.codes[at] == codes
        at = np.stack([at - 1, at + listed])
        if hidden is not None or self._hidden is not None:
            reach = listed * hidden if self._hidden is None else self._hidden[:, cells[self.key]]
            first, last = codes - reach[0], codes + reach[1]
            at[:] = self.codes.searchsorted(first) - 1, self.codes.searchsorted(last, "right")
        before, after = self.codes[at]
        distances = np.stack([codes - before, after - codes])
        if self._skipped is not None:
            find = self._skipped.searchsorted
            distances[0] = first - before - (find(first) - find(before))
            distances[1] = after - last - (find(after) - find(last, "right"))
        bands = self.bands.searchsorted(distances)
        return np.where(bands < len(self.bands), self.rows[at], -1), bands


class NeighboursScorer(Scorer):
    cell_floats, affine, bands = 24, True, BANDS

    def __init__(self, model: Neighbours, table: Table, layout: Layout, role: Any) -> None:
        from latentdb.readers.positions import label_ranks

        self.table, key, x = table, table.keys.index(model.key), table.values
        if table.kind == "measurements":
            x = (x - model.center) / model.scale
        elif table.kind == "counts":
            x = np.log(x + (1 if table.unlisted == "zero" else 0.5))
        elif table.unlisted == "unknown":
            x = 2 * x - 1
        usable = (np.abs(x) <= model.most) & (table.row_weights > 0)
        usable &= (x != 0) | (table.unlisted == "unknown")
        self.rows = np.flatnonzero(usable)
        self.cells, self.x = table.cells[:, usable], np.append(x[usable], 0)
        places = label_ranks(table.domains[key])
        self.line = Line(self.cells, table.shape, key, places, self.bands)
        name = layout.name(table.name, "weights", relational=True)
        count = len(self.bands)
        self.weights = layout.add(name, Block((count * (count + 1), 1), role, 0, 1))

    def adjacent(self, cells: Cells) -> list[list[int]]:
        """The observations right before and after each cell."""
        rows, bands = self.line.around(cells)
        return [self.rows[own[own >= 0]].tolist() for own in np.where(bands, -1, rows).T]

    def kinds(self, bands: Ints) -> Ints:
        """Which weight each side has."""
        return bands.clip(max=len(self.bands) - 1) + len(self.bands) * bands[::-1]


class ListedNeighbours(NeighboursScorer):
    def __init__(self, model: Neighbours, table: Table, layout: Layout) -> None:
        super().__init__(model, table, layout, "weight")
        if table.unlisted == "zero" and table.blanks.size:
            self.line.skip(table.blanks)
        self.reads = range(len(table.keys))
        self.width = 8 + int(500 * min(2 * BANDS[-1] * len(table) / table.size, 1))

    def scores(self, p: Parameters, batch: Batch) -> Node:
        weights = p[self.weights]

        def find() -> tuple[Array, Array]:
            rows, bands = self.line.around(to_host(batch.cells))
            kinds = like(self.kinds(bands).ravel(), weights.value, "int32")
            return kinds, like(self.x[rows], weights.value)

        kinds, x = batch.remember(self, find)
        return ops.total(ops.rows(weights, kinds).reshape(2, -1) * x, axis=0)

    @cached_property
    def _margin(self) -> MarginScorer:
        """Holds all the cells that have a neighbour."""
        table, key, places = self.table, self.line.key, self.line.places
        steps = np.r_[-BANDS[-1] : 0, 1 : BANDS[-1] + 1]
        near = (self.line.around(table.blanks)[0] >= 0).any(axis=0)
        sources = np.hstack([self.cells, table.blanks[:, near]])
        cells = sources.repeat(len(steps), axis=1)
        moved = (places[sources[key], None] + steps).clip(0, len(places) - 1)
        cells[key] = places.argsort()[moved.ravel()]
        keys = tuple(range(len(table.keys)))
        cells = np.hstack([cells, table.blanks[:, near]])
        rows = {block_name(Layout(), table, keys): distinct(cells, table.shape)[0]}
        return MarginScorer(table, Layout(saved_rows=rows), keys)

    def _offsets(self, p: Parameters) -> Parameters:
        own = self._margin
        scores = p.shared((self, "all"), lambda: self.scores(p, Batch(own.rows, self.table.shape)))
        return Parameters({own.offsets: scores.value[:, None]})

    def support(self, p: Parameters, batch: Batch, key: int, labels: Ints) -> Any:
        return self._margin.support(self._offsets(p), batch, key, labels)

    def upper_bound(self, p: Parameters) -> Floats:
        return self._margin.upper_bound(self._offsets(p))


class ResidualNeighbours(NeighboursScorer):
    """Half of the listed cells are fitted as if they lay in a gap, `HIDDEN` labels from each end.
    Otherwise nothing would teach the weights of far neighbours, or make the other parts right by
    themselves, as they must be in a long gap."""

    bands = LONG_BANDS

    def __init__(self, model: Neighbours, table: Table, layout: Layout, others: Scorer) -> None:
        # Residuals may be tiny, and then any penalty would outweigh them.
        super().__init__(model, table, layout, "intercept")
        model.require(len(self.rows) > 0, "no value lies within most scales of the center")
        self.others, self.cell_floats = others, self.cell_floats + 2 * others.cell_floats

    def scores(self, p: Parameters, batch: Batch) -> Node:
        weights = p[self.weights]

        def find() -> tuple[Any, ...]:
            cells = to_host(batch.cells)
            mixed = self.line.codes_of(cells) * 2654435761 >> 16
            hidden = HIDDEN[np.stack([mixed >> 1, mixed >> 4]) % len(HIDDEN)] * (mixed % 2)
            rows, bands = self.line.around(cells, hidden)
            used = rows >= 0
            rows, places = np.unique(np.where(used, rows, 0), return_inverse=True)
            near = Batch(like(self.cells[:, rows], weights.value, "int32"), batch.shape)
            indices = (like(a.ravel(), weights.value, "int32") for a in (places, self.kinds(bands)))
            return near, like(self.x[rows], weights.value), like(used, weights.value), *indices

        near, x, used, places, kinds = batch.remember(self, find)
        residuals = (self.others.scores(p, near) * -1.0 + x).reshape(-1, 1)
        terms = ops.products([weights, residuals], [kinds, places])
        return ops.total(terms.reshape(2, -1) * used, axis=0)
