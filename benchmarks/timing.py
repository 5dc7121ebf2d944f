"""The stopwatch of both sides."""

import statistics
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
THREADS = 2


def once(call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def timed(call: Callable[[], T]) -> tuple[float, T]:
    """The wall time and result of a call. A short one is repeated, and gives its median time."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        seconds, result = once(call)
        times.append(seconds)
    return statistics.median(times), result


def fewest_iterations(reaches: Callable[[int], bool], guess: int, limit: int) -> int | None:
    """The first count from `guess` on that reaches a goal, within 5%; None if `limit` does not."""
    short, enough, step = guess - 1, guess, max(1, guess // 10)
    while not reaches(enough):
        if enough >= limit:
            return None
        short, enough, step = enough, min(enough + step, limit), 2 * step
    while enough - short > max(1, enough // 20):
        middle = (short + enough) // 2
        short, enough = (short, middle) if reaches(middle) else (middle, enough)
    return enough
