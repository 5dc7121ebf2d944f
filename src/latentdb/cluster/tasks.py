"""Pieces of work that do not depend on each other: folds, starts and candidates."""

import pickle
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from latentdb.cluster.connection import Cluster
from latentdb.kernels import threads
from latentdb.solvers import Budget
from latentdb.tables import Database
from latentdb.training.options import Options

Item = TypeVar("Item")
Result = TypeVar("Result")

_interrupts: dict[str, threading.Event] = {}
"""On a worker: the Ctrl-C of each batch of tasks."""


def _interrupt(batch: str) -> None:
    _interrupts.setdefault(batch, threading.Event()).set()


def _task(work: bytes, at: int, seconds: float, batch: str) -> Any:
    interrupt = _interrupts.setdefault(batch, threading.Event())
    budget = Budget(time.perf_counter() + seconds, interrupt=interrupt)
    function, items = pickle.loads(work)
    with threads.limit(1):
        return function(items[at], budget)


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
    """`function(item, its share of the time)` for each item, on one thread of a worker each."""
    import cloudpickle

    # One pickle, so that data which the items share is sent once, and is still shared there.
    work, batch = cloudpickle.dumps((function, items)), uuid.uuid4().hex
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
            results[at] = future.result()
            finished(at, results[at])

    try:
        cluster.persistently(attempt)
    finally:
        # Dask cannot stop a task that has begun, so those still running are told to end.
        if len(results) < len(items) and client.status == "running":
            with suppress(OSError):
                client.run(_interrupt, batch, on_error="ignore")
    return [results[at] for at in range(len(items))]


def alone(options: Options) -> Options:
    """As a task takes them: it reaches neither the cluster nor the client's disk."""
    return replace(options, cluster=None, checkpoint=None)


def side_by_side(
    function: Callable[[int, Options, Budget], Result],
    count: int,
    database: Database,
    options: Options,
    budget: Budget,
    noun: str,
) -> list[Result]:
    """Numbered pieces of work on one database, with equal shares of the time.

    They are tasks if each worker can hold a copy of it, and otherwise run in turn. Ctrl-C aborts.
    """

    def piece(n: int, options: Options, budget: Budget) -> Any:
        return None if budget.interrupt.is_set() else function(n, options, budget)

    if options.cluster and options.cluster.can_copy(database):
        own = alone(options)
        results = as_tasks(options.cluster, lambda n, b: piece(n, own, b), range(count), budget)
    else:
        stages = (f"{noun} {n + 1} of {count}" for n in range(count))
        results = [
            piece(n, options, budget.share(1 / (count - n), stage))
            for n, stage in enumerate(stages)
        ]
    if budget.interrupt.is_set():
        raise KeyboardInterrupt
    return results
