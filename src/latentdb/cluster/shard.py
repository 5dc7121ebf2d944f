"""A worker's part of an objective, and what it sends back."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentdb.cluster.packing import unpack
from latentdb.kernels import Array, Device, threads
from latentdb.models import Layout
from latentdb.objectives import Objective
from latentdb.objectives.data_term import Elsewhere, Listed, Summand
from latentdb.tables import Floats, Ints, Table

Rows = Ints | slice
"""Some rows of a block, rising, or all of them."""
ALL = slice(None)

MOST_SHARE = 0.8
"""A shard that touches more of a block's rows gets them all, which spares their numbers."""


@dataclass(frozen=True)
class Request:
    """One sum that the client wants of a shard."""

    terms: list[tuple[float, int]]
    """Weights, and places in `Shard.groups`."""
    values: dict[str, Floats]
    """Only the shard's rows."""
    names: list[str]
    loss: bool


@dataclass(frozen=True)
class Partial:
    """The loss and the gradient of some shards."""

    loss: float
    gradients: dict[str, tuple[Rows, Floats]]


class Shard(Objective):
    """Some terms of an objective, which a worker sums on its threads as any objective does."""

    def __init__(
        self, layout: Layout, device: Device, terms: Sequence[Summand], cost: float, threads: int
    ) -> None:
        super().__init__(layout, [], [], [], {}, device, False)
        self.groups, self.cost, self.threads = [[term] for term in terms], cost, threads
        """On the worker, a term that stands for others gives way to them."""
        self.rows: Mapping[str, Rows] = {}
        self.bytes = 0

    def __sizeof__(self) -> int:
        """Dask moves tasks to their largest input, and must know that this is it."""
        return self.bytes

    def __getstate__(self) -> dict[str, Any]:
        """Buffers are views of each other, and would not be so after Dask had spilled them."""
        return vars(self) | {"_buffers": []}

    def find_rows(self) -> Mapping[str, Rows]:
        """The rows that the terms depend on: for listed cells, those that a NaN can reach.

        That asks nothing of a model. Random weights keep a linear part's slopes from cancelling.
        """
        terms = [term for group in self.groups for term in group]
        listed = [term for term in terms if isinstance(term, Listed)]
        self.rows = dict.fromkeys(self.spans, ALL)
        if len(listed) < len(terms):
            return self.rows
        rng, vector = np.random.default_rng(0), self.device.zeros(self.layout.size)
        vector[...] = np.nan
        [(flat, gradients)] = self.buffers(1)
        flat[...] = 0
        for term in listed:
            weights = self.device.floats(1 + rng.random(len(term.batch)))
            probe = replace(term, formula=None, w=weights)
            self.accumulate([(1.0, probe)], self.layout.views(vector), gradients, loss=False)
        for name, gradient in gradients.items():
            reached = (gradient != 0).any(axis=tuple(range(1, gradient.ndim)))
            if reached.sum() < MOST_SHARE * len(reached):
                self.rows[name] = np.flatnonzero(reached).astype(np.int32)
        return self.rows

    def answer(self, request: Request) -> Partial:
        vector = self.device.zeros(self.layout.size)
        for name, block in self.layout.views(vector).items():
            block[self.rows[name]] = request.values[name]
        terms = [(weight, term) for weight, at in request.terms for term in self.groups[at]]
        with threads.limit(self.threads):
            loss, flat = self._sum(terms, [], vector, request.names, request.loss)
        blocks = self.layout.views(flat)
        rows = {name: self.rows[name] for name in request.names}
        return Partial(loss, {name: (own, blocks[name][own].copy()) for name, own in rows.items()})


def add(sizes: Mapping[str, int], *parts: Partial) -> Partial:
    """A node of the tree that sums the shards. `sizes` are the blocks' numbers of rows."""
    gradients: dict[str, tuple[Rows, Floats]] = {}
    for name, (_, first) in parts[0].gradients.items():
        total = np.zeros((sizes[name], *first.shape[1:]), first.dtype)
        reached = np.zeros(len(total), bool)
        for rows, gradient in (part.gradients[name] for part in parts):
            total[rows] += gradient
            reached[rows] = True
        rows = ALL if reached.all() else np.flatnonzero(reached).astype(np.int32)
        gradients[name] = rows, total[rows]
    return Partial(sum(part.loss for part in parts), gradients)


def arrive(pieces: Sequence[Table], *arrays: Array) -> Shard:
    """A shard from its packed arrays, and the pieces of a table that it is to add up."""
    shard: Shard = unpack(*arrays)
    with threads.limit(shard.threads):
        shard.groups = [
            [made for piece in pieces for made in term.terms(replace(piece))]
            if isinstance(term, Elsewhere)
            else [term]
            for (term,) in shard.groups
        ]
    with threads.limit(1):
        shard.find_rows()
    shard.bytes = sum(map(len, arrays)) + sum(map(sys.getsizeof, pieces))
    return shard
