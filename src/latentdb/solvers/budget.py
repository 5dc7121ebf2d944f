"""The time that a call may take, the first Ctrl-C, and the progress bar."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass
class Clock:
    """Seconds, as `time.perf_counter` counts them. A resumed fit skips what it had spent."""

    skipped: float = 0.0
    ran_out: bool = False
    """Whether some work was left undone for want of time."""

    def __call__(self) -> float:
        return time.perf_counter() + self.skipped


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf
    """On `clock`."""
    stage: str = "Fitting"
    interrupt: threading.Event = field(default_factory=threading.Event)
    bar: Any = None
    clock: Clock = field(default_factory=Clock)

    @property
    def seconds(self) -> float:
        """What is left."""
        return max(self.deadline - self.clock(), 0)

    def spent(self, needed: float = 0.0) -> str:
        """Why there is no room for more work of this many seconds, if there is none."""
        if self.interrupt.is_set():
            return "interrupted"
        self.clock.ran_out |= (late := self.seconds <= needed)
        return "max_seconds" if late else ""

    @property
    def cut_short(self) -> str | bool:
        """Why any work so far was left undone; False if none was."""
        return "interrupted" if self.interrupt.is_set() else self.clock.ran_out and "max_seconds"

    def share(self, fraction: float, stage: str | None = None) -> "Budget":
        """A part of what is left, for one stage of the work."""
        deadline = self.clock() + fraction * self.seconds
        return replace(self, deadline=deadline, stage=stage or self.stage)

    def report(self, iteration: int, loss: float) -> None:
        if self.bar:
            status = f"iteration {iteration}, loss {loss:,.6g}"
            self.bar.update(self.bar.task_ids[0], description=self.stage, status=status)


@contextmanager
def budget_of(seconds: float | None) -> Iterator[Budget]:
    """The budget of a whole call. Inside it the first Ctrl-C stops the work and a second aborts."""
    budget = Budget(math.inf if seconds is None else time.perf_counter() + seconds)

    def interrupted(*_: Any) -> None:
        budget.interrupt.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with ExitStack() as stack:
        on_main = threading.current_thread() is threading.main_thread()
        if on_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, interrupted)
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        if sys.stderr is not None and sys.stderr.isatty():
            budget = replace(budget, bar=stack.enter_context(_bar()))
        yield budget


def _bar() -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TextColumn("{task.fields[status]}"),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
    bar.add_task("Preparing", total=None, status="")
    return bar
