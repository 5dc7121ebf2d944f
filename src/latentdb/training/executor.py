"""Where independent pieces of work run: here on this machine, and on a cluster as tasks."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from latentdb.kernels import threads
from latentdb.solvers import Budget
from latentdb.tables import Database
from latentdb.training.plan import Plan

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_ROWS = 2_000_000
"""A fit of more keeps all threads busy, and two at once would need twice the memory."""


class Executor:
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
        """`function(item, its share of the time)` for each item, all of which read `database`.

        The first `small` items gain little from a second thread, and so run side by side. The
        others run in turn.
        """
        shares = shares or [1] * len(items)
        lanes, reporting = min(threads.count(), small), threading.Lock()

        def run(at: int, lanes: int = 1) -> Result:
            # Side by side they must still leave the later items their share.
            left, later = sum(shares[at:]), sum(shares[max(small, at + 1) :])
            result = function(items[at], budget.share(min(lanes * shares[at], left - later) / left))
            with reporting:
                finished(at, result)
            return result

        first = range(small if lanes > 1 else 0)
        started = [threads.start(partial(run, at, lanes), threads.count() // lanes) for at in first]
        wait(started)
        return [*(one.result() for one in started), *map(run, range(len(started), len(items)))]

    def can_run_beside(self, database: Database, device: str) -> bool:
        """Whether fits of it are small enough to run side by side."""
        return device == "cpu" and sum(table.count for table in database.tables) <= MOST_ROWS

    def spread(self, planned: Plan, budget: Budget) -> Plan:
        """The plan, with the sum in its objective shared out as widely as pays."""
        return planned
