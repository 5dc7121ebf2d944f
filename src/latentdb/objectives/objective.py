"""F and its gradient: the tables' terms, summed over threads, and the penalty."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from latentdb.autodiff import Parameters
from latentdb.kernels import Array, Device, namespace, threads
from latentdb.models import Layout
from latentdb.objectives.data_term import Summand
from latentdb.objectives.exact import Pass
from latentdb.objectives.streams import Stream

Weighted = list[tuple[float, Summand]]


class Objective:
    """Σ_tables importance·loss + Σ_blocks λ·‖block‖², as a function of one flat vector.

    A gradient is returned in a buffer that the next call overwrites.
    """

    def __init__(
        self,
        layout: Layout,
        passes: Sequence[Pass],
        streams: Sequence[Stream],
        importances: Sequence[float],
        penalties: Mapping[str, float],
        device: Device,
        nonnegative: bool,
    ) -> None:
        self.layout, self.passes, self.streams, self.importances = (
            layout,
            passes,
            streams,
            importances,
        )
        self.penalties, self.device, self.nonnegative = penalties, device, nonnegative
        self.spans = layout.spans()
        self.cost = sum(one.cost for one in passes)
        self.exact = all(one.exact for one in passes)
        self.repeatable = not any(one.redraws for one in passes)
        self.interrupted: Callable[[], str] = lambda: ""
        """Lets a long step end early. The driver sets it."""
        self._buffers: list[tuple[Array, dict[str, Array]]] = []

    def alongside(self, other: "Objective") -> "Objective":
        """Another objective of the same table, computed wherever its cells are."""
        return other

    def buffers(self, count: int) -> list[tuple[Array, dict[str, Array]]]:
        """A gradient for each of this many threads, flat and by block."""
        while len(self._buffers) < count:
            vector = self.device.zeros(self.layout.size)
            self._buffers.append((vector, self.layout.views(vector)))
        return self._buffers[:count]

    @cached_property
    def units(self) -> dict[str, float]:
        """For each block, the size that the magnitude of the data asks of its parameters."""
        size = max(one.data_term.magnitude for one in self.passes)
        return {
            name: size ** (1 / b.degree) if b.degree else 1
            for name, b in self.layout.blocks.items()
        }

    @cached_property
    def uses(self) -> list[set[str]]:
        """The blocks that each table's scores depend on."""
        found = []
        for one in self.passes:
            p, data_term = Parameters(self.buffers(1)[0][1]), one.data_term
            features = None if data_term.features is None else data_term.features[:1]
            one.scorer.scores(p, data_term.batch(data_term.cells[:, :1], features))
            found.append(p.used)
        return found

    def tables(self, names: Collection[str] | None) -> list[tuple[float, Pass]]:
        """The importance and the pass of each table that uses any of these blocks."""
        tables = list(zip(self.importances, self.passes, strict=True))
        if names is None or len(tables) == 1:
            return tables
        return [
            table
            for table, used in zip(tables, self.uses, strict=True)
            if not used.isdisjoint(names)
        ]

    def redraw(self, vector: Array, seed: int) -> None:
        for one in self.passes:
            one.redraw(self.layout.views(vector), seed)

    def accumulate(
        self,
        terms: Weighted,
        values: Mapping[str, Array],
        gradients: Mapping[str, Array],
        loss: bool,
    ) -> Any:
        """On this thread: add the terms' gradients into the arrays given, and return their sum."""
        total: Any = 0.0
        for weight, term in terms:
            node = term(Parameters(values, gradients))
            node.backward(weight)
            if loss:
                total = total + weight * node.value
        return total

    def _sum(
        self, shared: Weighted, alone: Weighted, vector: Array, names: Collection[str], loss: bool
    ) -> tuple[float, Array]:
        """`shared` terms are dealt out to the threads; the others may use them all."""
        values = self.layout.views(vector)
        workers = max(1, min(len(shared), len(threads.split(len(shared), self.cost))))
        buffers = self.buffers(workers)

        def work(worker: int) -> Any:
            gradients = {name: buffers[worker][1][name] for name in names}
            for gradient in gradients.values():
                threads.in_chunks(lambda part: operator.setitem(part, ..., 0), gradient)
            return self.accumulate(shared[worker::workers], values, gradients, loss)

        total = sum(threads.each(work, range(workers)))
        flat, first = buffers[0]
        for other, _ in buffers[1:]:
            for name in names:
                threads.in_chunks(operator.iadd, flat[self.spans[name]], other[self.spans[name]])
        total = total + self.accumulate(alone, values, {name: first[name] for name in names}, loss)
        return float(total) if loss else 0.0, flat

    def data(
        self, vector: Array, names: Collection[str] = (), loss: bool = True, closed: bool = True
    ) -> tuple[float, Array]:
        """The loss without the penalty, and its gradient in the named blocks.

        With `closed` off, the closed forms are left out of both.
        """
        tables = self.tables(None if loss else names)
        shared = [(weight, term) for weight, one in tables for term in one.terms + one.prior()]
        alone = [(weight, term) for weight, one in tables for term in one.closed if closed]
        return self._sum(shared, alone, vector, names, loss)

    def upper(self, vector: Array, name: str) -> Array:
        """The positive part of the loss's gradient in one block."""
        terms = [
            (w, term)
            for w, one in self.tables([name])
            for term in one.upper + one.prior(upper=True)
        ]
        return self._sum(terms, [], vector, [name], loss=False)[1][self.spans[name]]

    def scores(self, vector: Array, names: Collection[str] = ()) -> tuple[float, Array]:
        """Σ w·m over the known cells, and with `names` its gradient instead."""
        terms = [(weight, term) for weight, one in self.tables(None) for term in one.linear]
        return self._sum(terms, [], vector, names, loss=not names)

    def penalty(self, vector: Array, but: str | None = None) -> float:
        parts = ((w, vector[self.spans[name]]) for name, w in self.penalties.items() if name != but)
        return float(sum(weight * inner(part, part) for weight, part in parts if weight))

    def __call__(self, vector: Array, names: Collection[str] | None = None) -> tuple[float, Array]:
        """F, and its gradient in the named blocks: by default in all."""
        names = self.spans if names is None else names
        loss, gradient = self.data(vector, names)
        for name in names:
            if self.penalties[name]:
                gradient[self.spans[name]] += 2 * self.penalties[name] * vector[self.spans[name]]
        return loss + self.penalty(vector), gradient


def inner(a: Array, b: Array) -> Array:
    """The dot product, in runs of 4,096, whose float32 sums lose nothing that matters."""
    xp, whole = namespace(a), len(a) // 4096 * 4096
    rest = a[whole:] @ b[whole:]
    if not whole:
        return rest
    runs = xp.vecdot(a[:whole].reshape(-1, 4096), b[:whole].reshape(-1, 4096))
    return xp.sum(runs, dtype=xp.float64) + rest
