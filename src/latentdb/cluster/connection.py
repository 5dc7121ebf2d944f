"""Reaching a Dask cluster, and carrying on when it loses workers."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from latentdb.errors import Error
from latentdb.extras import require
from latentdb.kernels import threads
from latentdb.tables import Database

log = logging.getLogger("latentdb")

Result = TypeVar("Result")

CONNECT_SECONDS, WORKER_SECONDS = 5, 30
"""How long to wait for the scheduler, and for it to have a worker."""
MOST_LOSSES = 4
"""Work that loses a worker this many times in a row is taken to be what kills them."""
COPIES = 10
"""About how many times its cells' bytes a whole fit holds."""


@dataclass(frozen=True)
class Cluster:
    client: Any
    said: set[str] = field(default_factory=set)

    def remark(self, text: str) -> None:
        """Once, however many fits it is true of."""
        if text not in self.said:
            self.said.add(text)
            log.info(text)

    def workers(self) -> dict[str, int]:
        """The address of each worker, and its threads."""
        try:
            if not (found := self.client.nthreads()):
                self.client.wait_for_workers(1, timeout=WORKER_SECONDS)
                found = self.client.nthreads()
        except TimeoutError:
            raise Error(
                f"The cluster has had no worker for {WORKER_SECONDS} s. Start some with "
                "`dask worker ADDRESS`, or use --cluster local."
            ) from None
        return dict(sorted(found.items()))

    def can_copy(self, *databases: Database) -> bool:
        """Whether every thread of every worker has the memory for a fit of all these cells."""
        tables = [table for database in databases for table in database.tables]
        if any(table.is_sample for table in tables):
            return False
        size = sum(map(sys.getsizeof, tables))
        workers = self.client.run(
            lambda dask_worker: (
                dask_worker.memory_manager.memory_limit,
                dask_worker.state.nthreads,
            ),
            on_error="ignore",
        )
        return all(not most or COPIES * size * count < most for most, count in workers.values())

    def places(self, count: int) -> list[str]:
        """A worker for each of this many items. Neighbours share one."""
        workers = list(self.workers())
        return [workers[n * len(workers) // count] for n in range(count)]

    def submit(self, worker: str, function: Any, *arguments: Any) -> Any:
        """The future of a call that runs on this worker, for as long as that lives."""
        import dask

        # Parameters are used once, so they travel in their task, which saves a round trip.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            # A task bound strictly to a worker that has died would wait for ever.
            return self.client.submit(
                function, *arguments, workers=[worker], allow_other_workers=True, pure=False
            )

    def persistently(self, attempt: Callable[[], Result]) -> Result:
        """Try again whenever a worker is lost. `attempt` must resend what has gone with it."""
        from distributed import KilledWorker

        for _ in range(MOST_LOSSES):
            try:
                return attempt()
            except (CancelledError, KilledWorker, OSError) as error:
                if self.client.status != "running":
                    raise
                cause = error
            log.warning("The cluster lost a worker, whose work is sent out again.")
        raise Error(
            f"The cluster lost its work {MOST_LOSSES} times in a row ({cause}). If its workers "
            "ran out of memory, give it more of them, or give each more."
        ) from cause


def _ignore_ctrl_c() -> None:
    """A terminal sends it to local workers too, but only the client should act on it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _local(distributed: Any, stack: ExitStack) -> Any:
    """A one-thread process for each thread allowed, which only this machine can reach."""
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    try:
        cluster = distributed.LocalCluster(
            n_workers=threads.count(),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=private,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        raise Error(
            f"The local cluster did not start ({error}). Its workers import your script, so put "
            'the call under `if __name__ == "__main__":`.'
        ) from None
    client = stack.enter_context(
        distributed.Client(stack.enter_context(cluster), set_as_default=False)
    )
    client.run(_ignore_ctrl_c)
    return client


def _client(given: Any, stack: ExitStack) -> Any:
    distributed = require("distributed", "cluster", "A cluster")
    if isinstance(given, distributed.Client):
        if given.status != "running":
            raise Error(f"The Dask client is {given.status}. Give one that is running.")
        return given
    if not isinstance(given, str) or not given.strip():
        raise Error(
            f"cluster must be a scheduler's address, a Dask Client or local, not {given!r}."
        )
    if given == "local":
        return _local(distributed, stack)
    try:
        client = distributed.Client(given, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(
            f"No Dask scheduler answers at {given} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786, or use --cluster local."
        ) from None
    return stack.enter_context(client)


def _check_versions(client: Any) -> None:
    """Workers get code by name, so theirs must be the client's."""

    def installed() -> str:
        from importlib import metadata

        try:
            return f"latentdb {metadata.version('latentdb')}"
        except metadata.PackageNotFoundError:
            return "no latentdb"

    for address, theirs in client.run(installed).items():
        if theirs != installed():
            raise Error(f"The worker at {address} has {theirs}. Install {installed()} there.")


@contextmanager
def connected(given: Any) -> Iterator[Cluster]:
    """The cluster at an address, of a Dask client, or "local". A user's own client stays open."""
    with ExitStack() as stack:
        cluster = Cluster(_client(given, stack))
        workers = cluster.workers()
        _check_versions(cluster.client)
        log.info(
            "Cluster workers: %d, with %d threads in all.", len(workers), sum(workers.values())
        )
        try:
            yield cluster
        except Exception as error:  # Dask has a different one for each call that this cuts off.
            if cluster.client.status == "running":
                raise
            raise Error(
                "The cluster's scheduler has gone. Start it again; a fit continues with --resume."
            ) from error
