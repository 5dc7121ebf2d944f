"""Many columns within one time limit."""

import math
import threading
from collections import Counter
from collections.abc import Mapping, Sequence

from latentdb.columns.fitting import HURRIED, FittedColumn, Rival, fit_column, natural_seconds
from latentdb.columns.target import Target
from latentdb.features.catalogue import values_read
from latentdb.kernels import threads
from latentdb.solvers import Budget

CORES = 2
"""The cores that a plan counts on, so that the number of threads changes no answer."""
LEEWAY = 1.3
"""Needs are only guesses, so a column may overrun its share. More than this starves the last."""
RESERVE = 0.2
"""Columns far behind their plan, with fewer seconds than this left for each, are hurried."""
VALUES_A_SECOND = 2e7
"""Of related rows, that one core sums up."""


def _needs(targets: Sequence[Target]) -> dict[Target, float]:
    """The columns of one table share the work of reading its related rows."""
    counts = Counter(target.table for target in targets)
    return {
        target: natural_seconds(target)
        + values_read(target.view, target.table) / VALUES_A_SECOND / counts[target.table]
        for target in targets
    }


def seconds_for(targets: Sequence[Target]) -> float:
    """About how long the columns take when nothing hurries them."""
    return sum(_needs(targets).values()) / min(CORES, len(targets) or 1)


def fit_columns(
    targets: Sequence[Target],
    seconds: float,
    budget: Budget,
    seed: int,
    rivals: Mapping[str, Rival],
) -> dict[str, FittedColumn]:
    """By their tables' names. Each has a share of the time; one that gets none keeps its baseline.

    Those with blanks come first, and the largest of them first, so that the threads end together.
    """
    needs = _needs(targets)
    pace = seconds / max(seconds_for(targets), 1e-9)
    waiting = sorted(targets, key=lambda one: (not one.known.all(), needs[one]))
    found, lock, workers = {}, threading.Lock(), min(threads.count(), len(targets))

    def work(_: int) -> None:
        while True:
            with lock:
                if not waiting:
                    return
                share = LEEWAY * workers * needs[waiting[-1]] / sum(needs[one] for one in waiting)
                reserve = sum(min(RESERVE, pace * needs[one] / 3) for one in waiting)
                behind = budget.spent(reserve / workers)
                target = waiting.pop()
            planned = min(pace * natural_seconds(target), HURRIED if behind else math.inf)
            budget.clock.ran_out |= planned <= HURRIED
            name, stage = target.cells.name, budget.share(min(share, 1), f"Fitting {target.column}")
            own = fit_column(target, planned, stage, seed, rivals.get(name))
            found[name] = own
            stage.report(len(found), own.metrics.get("rmse", own.metrics.get("log_loss", 0)))

    try:
        threads.each(work, range(workers))
    finally:
        waiting.clear()
    return {target.cells.name: found[target.cells.name] for target in targets}
