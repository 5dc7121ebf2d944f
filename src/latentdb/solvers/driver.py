"""The one loop around every solver: stopping, keeping the best, and values that are not finite."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from latentdb.errors import Error
from latentdb.kernels import Array, like, namespace, to_host
from latentdb.objectives import Objective
from latentdb.solvers.base import Solver, State, copy
from latentdb.solvers.budget import Budget

Monitor = Callable[[Array], float]
"""Judges parameters on held-out cells; lower is better."""
CHECKS = 4
"""Steps that see all cells are many, and are judged about so often while their number doubles."""
WORTHWHILE, FEWEST_PASSES = 0.003, 3
"""For `early_stopping`: the gain that is more than noise, and the least wait for it under `sgd`."""


@dataclass
class Run:
    """A minimization so far."""

    state: State
    best: Array
    """The parameters with the lowest loss, or the lowest monitored figure."""
    best_iteration: int = 0
    history: list[tuple[int, float, float]] = field(default_factory=list)
    """The iteration, the seconds spent, and F."""
    records: list[float] = field(default_factory=list)
    """The best figure up to each iteration."""
    stopped_because: str = ""


def begin(objective: Objective, solver: Solver, vector: Array, seed: int) -> Run:
    state = State(vector=vector, iteration=0, seed=seed << 24, finished=False)
    objective.redraw(vector, state.seed)
    solver.start(objective, state)
    if not math.isfinite(state.loss):
        raise Error("The loss is not finite at the start. Rescale the values, or check the loss.")
    return Run(state, copy(vector), history=[(0, 0.0, state.loss)])


def advance(
    objective: Objective,
    solver: Solver,
    run: Run,
    budget: Budget,
    iterations: int | None = None,
    monitor: Monitor | None = None,
    after_step: Callable[[Run], None] | None = None,
) -> Run:
    """Step until there is a reason to stop. A run can be advanced again, with higher limits."""
    state, began = run.state, time.perf_counter() - run.history[-1][1]
    objective.interrupted, limit = (
        budget.spent,
        solver.iterations if iterations is None else iterations,
    )

    def figure() -> float:
        if not monitor:
            return state.loss
        spacing = max(2 ** int(math.log2(state.iteration)) // CHECKS, 1)
        due = solver.stochastic or state.iteration % spacing == 0 or state.iteration >= limit
        return monitor(state.vector) if due or budget.spent() else math.inf

    run.records = run.records or [math.inf if monitor else state.loss]
    first = run.history[0][2]
    while not (reason := _reason(solver, run, limit, budget, monitored=bool(monitor))):
        state.iteration += 1
        solver.step(objective, state)
        xp = namespace(state.vector)
        finite = math.isfinite(state.loss) and xp.isfinite(xp.sum(state.vector))
        # A loss can diverge and stay finite, and would then pass for one that has converged.
        exploded = not finite or state.loss - first > abs(first)
        if exploded and not budget.spent() and solver.recover(state, run.best):
            state.iteration -= 1
            continue
        if not finite:
            if run.best_iteration:
                reason = "diverged"
                break
            raise Error(f"The fit diverged under {solver}. Raise the penalty, or lower the rate.")
        run.history.append((state.iteration, time.perf_counter() - began, state.loss))
        latest = figure()
        # A sampled loss is too noisy to choose by: the lowest is merely the luckiest.
        if latest < run.records[-1] or not (monitor or objective.repeatable):
            run.best[...], run.best_iteration = state.vector, state.iteration
        run.records.append(min(latest, run.records[-1]))
        budget.report(state.iteration, state.loss)
        if after_step:
            after_step(run)
    run.stopped_because = reason
    return run


def snapshot(run: Run) -> dict[str, Any]:
    """A run as arrays on the host, numbers and lists. The arrays may be the run's own."""
    fields = {f"state.{name}": value for name, value in vars(run.state).items()} | vars(run)
    del fields["state"]
    return {name: to_host(v) if getattr(v, "ndim", 0) else v for name, v in fields.items()}


def restore(run: Run, saved: Mapping[str, Any]) -> None:
    """Put a snapshot into a run that has just begun, whose arrays are on the right device."""
    for path, value in saved.items():
        owner, name = run.state if path.startswith("state.") else run, path.removeprefix("state.")
        if getattr(value, "ndim", 0):
            getattr(owner, name)[...] = like(value, getattr(owner, name))
        else:
            setattr(owner, name, value)
    run.history = [(iteration, seconds, loss) for iteration, seconds, loss in run.history]


def _has_stalled(records: Sequence[float], steps: int, tolerance: float, offset: bool) -> bool:
    """With `offset`, the figures have an arbitrary one, so the gain so far bounds their scale."""
    scale = min(abs(records[-1]), records[0] - records[-1]) if offset else abs(records[-1])
    return len(records) > steps and records[-1 - steps] - records[-1] <= tolerance * scale


def _reason(solver: Solver, run: Run, limit: int, budget: Budget, monitored: bool) -> str:
    wait, tolerance, half = solver.patience, solver.tolerance, run.state.iteration // 2
    losses = [loss for _, _, loss in run.history] if monitored else run.records
    if not (monitored and solver.stochastic) and _has_stalled(losses, wait, tolerance, True):
        return "converged"
    if solver.early_stopping and solver.stochastic:
        wait = min(max(half, FEWEST_PASSES), wait)
    elif solver.early_stopping:
        wait, tolerance = max(half, wait), WORTHWHILE
    if monitored and _has_stalled(run.records, wait, tolerance, offset=False):
        return "no gain on held-out cells"
    if run.state.finished:
        return "converged"
    if run.state.iteration >= limit:
        return "iterations"
    # One step is always taken: a random start is no answer.
    return budget.spent() if run.state.iteration else ""
