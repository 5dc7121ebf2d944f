"""Where independent pieces of work run. Here they run in turn; a cluster runs them as tasks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from latentdb.solvers import Budget
from latentdb.tables import Database
from latentdb.training.plan import Plan

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor:
    def map(
        self,
        function: Callable[[Item, Budget], Result],
        items: Sequence[Item],
        budget: Budget,
        database: Database,
        shares: Sequence[float] | None = None,
        finished: Callable[[int, Result], None] = lambda at, result: None,
    ) -> list[Result]:
        """`function(item, its share of the time)` for each item, all of which read `database`."""
        shares, results = shares or [1] * len(items), []
        for at, item in enumerate(items):
            results.append(function(item, budget.share(shares[at] / sum(shares[at:]))))
            finished(at, results[-1])
        return results

    def spread(self, planned: Plan, budget: Budget) -> Plan:
        """The plan, with the sum in its objective shared out as widely as pays."""
        return planned
