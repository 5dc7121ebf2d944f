"""Stochastic gradient descent, with AdaGrad or Adam. A step touches only the rows in its batch."""

from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from latentdb.autodiff import ops
from latentdb.kernels import Array, kernels, namespace, threads
from latentdb.objectives import Objective
from latentdb.solvers.base import Solver, State

METHODS = {"adagrad": (0.1, 0.0, 1.0), "adam": (0.02, 0.9, 0.999)}
"""The default rate, the momentum, and the memory of squared gradients."""
FEWEST_STEPS, LARGEST_BATCH = 16, 2048
GLIMPSES, RECENCY = 8, 6
"""How often in a pass the point enters the mean, and the power of the time that weighs it there."""

_graphs: WeakKeyDictionary[Objective, Any] = WeakKeyDictionary()
"""On a GPU, the recorded steps. They outlast a pass, but are no part of the state to save."""


@dataclass(frozen=True)
class SGD(Solver):
    """An iteration is one pass over the observations. Adam's rate halves when the loss stalls.

    The steps move `point`. The result is its mean over recent steps, which has less of their noise.
    """

    name, patience, iterations, vectors, stochastic = "sgd", 8, 200, 5, True
    tolerance: float = 1e-3
    method: str = "adam"
    rate: float | None = None
    batch: int | None = None
    """Observations in a step; by default a sixteenth of them, and at most 2,048."""

    def __post_init__(self) -> None:
        self.require(self.method in METHODS, "the method must be adam or adagrad")
        self.require(self.rate is None or self.rate > 0, "the rate must be above 0")
        self.require(self.batch is None or self.batch >= 1, "the batch must be at least 1")

    def recover(self, state: State, best: Array) -> bool:
        """With shorter steps, unless the user has set their length."""
        if self.rate is not None or state.rate < 1e-4:
            return False
        state.point[...], state.vector[...], state.rate = best, best, state.rate / 4
        state.squares[...], state.means[...], state.glimpses, state.clock = 0, 0, 0, 0
        state.moved[...] = 0
        return True

    def warm(self) -> "SGD":
        """AdaGrad's first steps are its longest, so they are made shorter."""
        return replace(self, rate=(self.rate or 0.1) / 4) if self.method == "adagrad" else self

    def start(self, objective: Objective, state: State) -> None:
        device, rate, momentum = objective.device, *METHODS[self.method][:2]
        state.point, state.glimpses = device.zeros(len(state.vector)), 0
        state.point[...] = state.vector
        state.squares = device.zeros(len(state.vector))
        state.means = device.zeros(len(state.vector) if momentum else 0)
        state.moved = device.ints([0] * sum(b.shape[0] for b in objective.layout.blocks.values()))
        state.clock, state.rate, state.stalls = 0, self.rate or rate, 0
        state.loss = state.lowest = _loss(objective, state.vector)

    def step(self, objective: Objective, state: State) -> None:
        rng = objective.device.random(state.seed + state.iteration)
        count = sum(map(len, objective.streams))
        steps = -(-count // (self.batch or max(1, min(count // FEWEST_STEPS, LARGEST_BATCH))))
        orders = [rng.permutation(len(stream)) for stream in objective.streams]
        descent = _Descent(objective, state, self.method, steps)
        take, schedule = descent.runner(), descent.schedule()
        for step in range(steps):
            now = (array[step : step + 1] for array in schedule)
            take([*now, descent.settings, *(order[step::steps] for order in orders)], rng)
            state.clock += 1
            stop = objective.interrupted()
            if stop or (steps - 1 - step) % -(-steps // GLIMPSES) == 0:
                _average(state)
            if stop:
                break
        state.loss = _loss(objective, state.vector)
        state.stalls = 0 if state.loss < state.lowest else state.stalls + 1
        if state.stalls == 2 and METHODS[self.method][1]:
            state.rate, state.stalls = state.rate / 2, 0
        state.lowest = min(state.lowest, state.loss)


def _loss(objective: Objective, vector: Array) -> float:
    """On a GPU, a loss that is estimated from a sample has the rounded products of a step."""
    rounded = objective.device.torch and not objective.exact
    with kernels(vector).tf32() if rounded else nullcontext():
        return objective(vector, ())[0]


def _average(state: State) -> None:
    """Polynomial-decay averaging, whose memory grows with the time spent."""
    weight = (RECENCY + 1) / (state.glimpses + RECENCY + 1)

    def blend(mean: Array, point: Array) -> None:
        mean += weight * (point - mean)

    threads.in_chunks(blend, state.vector, state.point)
    state.glimpses += 1


class _Descent:
    """The steps of one pass."""

    def __init__(self, objective: Objective, state: State, method: str, steps: int) -> None:
        self.objective, self.state, self.steps = objective, state, steps
        _, self.momentum, self.memory = METHODS[method]
        self.values = objective.layout.views(state.point)
        work = sum(len(s) * (s.cost + s.scorer.lookup_cost) for s in objective.streams) / steps
        self.buffers = objective.buffers(len(threads.split(threads.count(), work)))
        for flat, _ in self.buffers:
            flat[...] = 0
        self.settings = objective.device.floats(list(map(self._settings, objective.spans)))

    def _settings(self, name: str) -> list[float]:
        """A block's settings for `descend_rows`, at a rate of 1."""
        objective, nonnegative = self.objective, self.objective.nonnegative
        unit = objective.units[name] ** (0.5 if nonnegative else 1)
        decay = 2 * objective.penalties[name] / self.steps
        return [unit, self.momentum, self.memory, decay, nonnegative]

    def schedule(self) -> tuple[Array, Array]:
        """The clock and the rate of each step."""
        clocks = self.state.clock + np.arange(1, self.steps + 1)
        rates = np.full(self.steps, float(self.state.rate))
        if self.momentum:
            # Adam's corrections, for a running square that is a sum and not a mean.
            rates *= np.sqrt((1 - self.memory**clocks) / (1 - self.memory))
            rates /= 1 - self.momentum**clocks
        return self.objective.device.ints(clocks), self.objective.device.floats(rates)

    def runner(self) -> Any:
        """`step`, or on a GPU the same from a graph."""
        objective, state = self.objective, self.state
        if not objective.device.torch:
            return self.step
        if objective not in _graphs:
            _graphs[objective] = kernels(state.point).Replayed(objective.device.torch)
        arrays = [state.point, state.means, state.squares, state.moved]
        return _graphs[objective].bind(self.step, arrays)

    def _jobs(self, rows: list[Array], rng: Any) -> tuple[list[Any], dict[str, list[Array]]]:
        """The weighted terms of a step, and for each domain the labels that they use."""
        terms, touched = [], defaultdict(list)
        tables = zip(self.objective.importances, self.objective.streams, rows, strict=True)
        for weight, stream, own in tables:
            for part in threads.slices(len(own), -(-len(self.buffers) // stream.terms_per_batch)):
                minibatch = stream.minibatch(own[part], rng)
                terms += [(weight, term) for term in minibatch.terms]
                for key, labels in minibatch.touched:
                    touched[stream.table.domains[key].name].append(labels)
        return terms, touched

    def step(self, inputs: list[Array], rng: Any) -> None:
        """All that differs between steps comes as arrays, so that one recording serves them all."""
        clock, rate, settings, *rows = inputs
        objective, state, workers = self.objective, self.state, len(self.buffers)
        terms, touched = self._jobs(rows, rng)

        def accumulate(worker: int) -> None:
            objective.accumulate(
                terms[worker::workers], self.values, self.buffers[worker][1], loss=False
            )

        threads.each(accumulate, range(workers))
        updates, first, xp = [], 0, namespace(state.point)
        settings = xp.concat([rate * settings[:, :1], settings[:, 1:]], axis=1)
        for (name, block), own in zip(objective.layout.blocks.items(), settings, strict=True):
            count, labels = block.shape[0], touched.get(block.domain or "", [None])
            some = all(part is not None for part in labels) and sum(map(len, labels)) < 2 * count
            chosen = xp.concat(labels) if some else ops.positions(state.point, count)
            if block.size:
                updates.append((name, chosen, state.moved[first : first + count], own))
            first += count

        def descend(worker: int) -> None:
            for name, chosen, moved, own in updates:
                mine = chosen if workers == 1 else chosen[chosen % workers == worker]
                self._descend(name, mine, moved, clock, own)

        threads.each(descend, range(workers))

    def _descend(self, name: str, rows: Array, moved: Array, clock: Array, settings: Array) -> None:
        state, span, count = self.state, self.objective.spans[name], len(moved)

        def matrix(flat: Array) -> Array:
            return flat[span].reshape(count, -1) if len(flat) else flat.reshape(0, 1)

        kernels(rows).descend_rows(
            matrix(state.point),
            tuple(matrix(flat) for flat, _ in self.buffers),
            (matrix(state.means), matrix(state.squares), moved),
            rows,
            clock,
            settings,
        )
