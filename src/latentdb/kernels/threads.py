"""Our own thread pool, with BLAS held to one thread inside it."""

import os
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from latentdb.kernels.machine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_state = threading.local()
"""`count` is how many threads the calling thread may use: 1 outside `limit` and inside a task."""


available = cache(cores)
"""Read once, since every answer asks."""


def count() -> int:
    return getattr(_state, "count", 1)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  Numba calls SciPy's own BLAS, which must be loaded first.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Most builds of BLAS have one thread count for the whole process, so of several fits at once
    the first limits it and the last restores it. threadpoolctl wants one thread to do both."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                blas, keeper = _blas(), _pool(1, os.getpid())
                keeper.submit(lambda: self._limit.enter_context(blas.limit(limits=1))).result()
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                _pool(1, os.getpid()).submit(self._limit.close).result()


_serial_blas = _SerialBlas()


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, which clears it again for the next step's
    temporaries. Once it has seen a block freed, of up to 32 MB, it keeps twice that much."""
    np.empty(31 << 20, np.uint8)


def _flush_denormals(on: bool) -> bool:
    """Set this thread's mode, and return the old one. Shrinking parameters breed denormals."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    from latentdb.kernels.denormals import flush

    return bool(flush(on))


@cache
def _pool(workers: int, process: int, owner: int = 0) -> ThreadPoolExecutor:
    """Keyed on the process too, since a forked child inherits a pool without its threads."""

    def prepare() -> None:
        _flush_denormals(True)
        np.seterr(all="ignore")

    return ThreadPoolExecutor(workers, "latentdb", prepare)


@contextmanager
def limit(threads: int | None = None) -> Iterator[None]:
    """Let `each` use this many threads: by default all cores, or the limit already in force."""
    outer, nested = count(), getattr(_state, "limited", False)
    _state.count, _state.limited = threads or (outer if nested else available()), True
    flushed = _flush_denormals(True)
    _keep_freed_memory()
    try:
        # Overflow is no surprise in a line search; the driver checks what comes of it.
        # The second limit is for a BLAS that has a count for each thread.
        with _serial_blas, _blas().limit(limits=1), np.errstate(all="ignore"):
            yield
    finally:
        _state.count, _state.limited = outer, nested
        _flush_denormals(flushed)


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map in parallel, keeping the order. Thread t takes items t, t + threads, and so on."""
    allowed = count()
    threads = min(allowed, len(items))
    if threads <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)

    def work(thread: int) -> None:
        _state.count, _state.limited = 1, True
        results[thread::threads] = [function(item) for item in items[thread::threads]]

    pool = _pool(allowed - 1, os.getpid(), getattr(_state, "owner", 0))
    others = [pool.submit(work, t) for t in range(1, threads)]
    limited = _state.limited
    try:
        work(0)
    finally:
        _state.count, _state.limited = allowed, limited
        wait(others)
    for other in others:
        other.result()
    return results


def start(task: Callable[[], Result], threads: int = 1) -> Future[Result]:
    """Run a long task on threads of its own, as soon as fewer than `count` others are running."""
    if count() == 1:
        done = Future[Result]()
        done.set_result(task())
        return done

    def alone() -> Result:
        _state.owner = threading.get_ident()
        with limit(threads):
            return task()

    return _pool(count(), os.getpid(), -1).submit(alone)


def slices(length: int, parts: int) -> list[slice]:
    """At most `parts` non-empty ranges of nearly equal length."""
    parts = max(1, min(parts, length))
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts) if length]


CHUNK = 1 << 16
WORTH_A_THREAD = 4e6
"""The arithmetic operations that take about as long as handing work to another thread."""


def split(length: int, work: float, most: float = float("inf")) -> list[slice]:
    """Ranges for `each`: a multiple of the threads that `work` operations can keep busy.

    No range is longer than `most`.
    """
    threads = int(max(1, min(count(), work // WORTH_A_THREAD)))
    return slices(length, threads * max(1, int(-(-length // (threads * most)))))


def in_chunks(work: Callable[..., Any], *vectors: Any) -> None:
    """Do elementwise work in place, on pieces of the vectors that stay in cache."""
    length = len(vectors[0])
    if length <= CHUNK or not isinstance(vectors[0], np.ndarray):
        work(*vectors)
        return
    each(lambda part: work(*(v[part] for v in vectors)), split(length, 40 * length, CHUNK))
