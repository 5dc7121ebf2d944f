"""The executor that runs folds, starts and candidates as tasks, and shards a single fit."""

import math
import pickle
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from latentdb.cluster.connection import Cluster
from latentdb.cluster.sharded import Sharded
from latentdb.kernels import threads
from latentdb.solvers import Budget
from latentdb.tables import Database
from latentdb.training.executor import Executor, Item, Result
from latentdb.training.plan import Plan

ROUND_TRIP = 3e9
"""About how many arithmetic operations take as long as asking the workers for one sum."""

_interrupts: dict[str, threading.Event] = {}
"""On a worker: the Ctrl-C of each batch of tasks."""


def _interrupt(batch: str) -> None:
    _interrupts.setdefault(batch, threading.Event()).set()


def _task(work: bytes, at: int, seconds: float, batch: str) -> Any:
    interrupt = _interrupts.setdefault(batch, threading.Event())
    budget = Budget(time.perf_counter() + seconds, interrupt=interrupt)
    function, items, width = pickle.loads(work)
    with threads.limit(width):
        return function(items[at], budget), budget.clock.ran_out


def _longest_lane(shares: Iterable[float], count: int) -> float:
    """How long the shares take on this many threads, if the largest go first."""
    lanes = [0.0] * count
    for share in sorted(shares, reverse=True):
        lanes[lanes.index(min(lanes))] += share
    return max(lanes)


def as_tasks(
    cluster: Cluster,
    function: Callable[[Item, Budget], Result],
    items: Sequence[Item],
    budget: Budget,
    finished: Callable[[int, Result], None] = lambda at, result: None,
    shares: Sequence[float] | None = None,
) -> list[Result]:
    """`function(item, its share of the time)` for each item, as a task each.

    Where tasks are fewer than the workers' threads, each takes its part of those.
    """
    import cloudpickle

    # One pickle, so that data which the items share is sent once, and is still shared there.
    workers = cluster.workers().values()
    width = max(1, min(sum(workers) // len(items), *workers))
    work, batch = cloudpickle.dumps((function, items, width)), uuid.uuid4().hex
    client, results = cluster.client, dict[int, Result]()

    def attempt() -> None:
        left = {at: shares[at] if shares else 1 for at in range(len(items)) if at not in results}
        if not left:
            return
        unit = budget.seconds / _longest_lane(left.values(), sum(cluster.workers().values()))
        [held] = client.scatter([work], hash=False, broadcast=True)
        running = {
            client.submit(_task, held, at, unit * left[at], batch, pure=False): at
            for at in sorted(left, key=left.__getitem__, reverse=True)
        }
        done = queue.SimpleQueue[Any]()
        for future in running:
            future.add_done_callback(done.put)
        while running:
            if budget.interrupt.is_set():
                client.run(_interrupt, batch, on_error="ignore")
            try:
                future = done.get(timeout=0.5)
            except queue.Empty:
                continue
            at = running.pop(future)
            results[at], ran_out = future.result()
            budget.clock.ran_out |= ran_out
            finished(at, results[at])

    try:
        cluster.persistently(attempt)
    finally:
        # Dask cannot stop a task that has begun, so those still running are told to end.
        if len(results) < len(items) and client.status == "running":
            with suppress(OSError):
                client.run(_interrupt, batch, on_error="ignore")
    return [results[at] for at in range(len(items))]


class OnCluster(Executor):
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def __reduce__(self) -> tuple[Any, ...]:
        """A task does all its own work on its worker."""
        return Executor, ()

    def map(
        self,
        function: Callable[[Item, Budget], Result],
        items: Sequence[Item],
        budget: Budget,
        database: Database,
        shares: Sequence[float] | None = None,
        finished: Callable[[int, Result], None] = lambda at, result: None,
        small: int = 0,
    ) -> list[Result]:
        """As tasks, if each worker can hold a copy of the database."""
        if len(items) > 1 and self.cluster.can_copy(database):
            return as_tasks(self.cluster, function, items, budget, finished, shares)
        return super().map(function, items, budget, database, shares, finished)

    def can_run_beside(self, database: Database, device: str) -> bool:
        return False  # The workers serve one sharded fit at a time.

    def spread(self, planned: Plan, budget: Budget) -> Plan:
        # Under a time limit, waiting on the network for little work would make the fit worse.
        small = planned.objective.cost < ROUND_TRIP and budget.seconds < math.inf
        if planned.scorers[0].table.is_sample or not (planned.solver.stochastic or small):
            return replace(planned, objective=Sharded(planned.objective, self.cluster))
        self.cluster.remark(
            "A single fit by sgd runs on this machine; the cluster serves its folds, starts and "
            "candidates. --solver lbfgs, als and multiplicative spread one fit over the workers."
            if planned.solver.stochastic
            else "Fits that are too small to gain from the workers run on this machine."
        )
        return planned
