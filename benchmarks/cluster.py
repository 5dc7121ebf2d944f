"""What a cluster must show, with real worker processes on loopback: python benchmarks/cluster.py

It prints Markdown, and exits with 1 if a check fails. It needs two idle cores and 8 GB of memory.
"""

import argparse
import logging
import math
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import latentdb as ldb
from latentdb.api.options import parse_options
from latentdb.cluster.connection import Cluster
from latentdb.cluster.sharded import Sharded
from latentdb.kernels import Device, threads
from latentdb.selection.candidates import candidates
from latentdb.tables import Database, Domain, Table
from latentdb.training.init.start import start
from latentdb.training.plan import Plan, plan
from timing import once, timed

RANK = 16
DENSE = {"model": "cp", "rank": 64, "likelihood": "bernoulli-logit", "iterations": 10}
LISTED = {"model": "cp", "rank": RANK, "likelihood": "gaussian", "iterations": 3}
COMMON = {"solver": "lbfgs", "calibrate": False, "threads": 1}
WORKER_BYTES, WORKERS, FACTS = 900_000_000, 8, 50_000_000
LARGE_FACTS, LARGE_ENTITIES, LARGE_WORKERS = 10**9, 10**7, 64

failed = []


def check(claim: str, holds: bool, measured: str) -> None:
    print(f"| {claim} | {measured} | {'yes' if holds else 'NO'} |", flush=True)
    failed.extend([] if holds else [claim])


def generated(entities: int, count: int, kind: Any) -> Database:
    """Distinct cells of entities × 40 × entities, at random gaps; measurements have rank one."""
    rng, shape = np.random.default_rng(0), (entities, 40, entities)
    codes = rng.integers(1, int(1.9 * math.prod(shape) / count), count).cumsum()
    cells = np.empty((3, count), np.int32)
    codes, cells[2] = np.divmod(codes, entities)
    cells[:2] = np.divmod(codes, 40)
    keys, sizes = ("subject", "relation", "object"), rng.random(entities, np.float32) + 1
    domains = (Domain(k, np.arange(n).astype(str).astype(object)) for k, n in zip(keys, shape))  # noqa: B905
    values = np.ones(count, np.float32) if kind == "facts" else sizes[cells[0]] * sizes[cells[2]]
    unlisted: Any = "zero" if kind == "facts" else "unknown"
    return Database(
        (Table("t", keys, tuple(domains), cells, values, kind, unlisted, cells[:, :0]),)
    )


@contextmanager
def workers(count: int, memory: int = 0) -> Iterator[Client]:
    """One-thread workers that have already loaded their kernels."""
    private = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, memory_limit=memory, **private) as own,
        Client(own) as client,
    ):
        kind, options = ("measurements", LISTED) if memory else ("facts", DENSE)
        ldb.fit(generated(300, 50_000, kind), cluster=client, **options | COMMON)
        yield client


def planned(data: Database, options: dict[str, Any]) -> Plan:
    recipe = candidates(data, parse_options(options | COMMON).request, 0)[0].recipe
    assert recipe
    return plan(data, recipe, Device())


def on_workers(data: Database, options: dict[str, Any], client: Client) -> tuple[Sharded, Any]:
    """An objective whose shards have been sent, and a point."""
    whole = planned(data, options)
    objective, vector = Sharded(whole.objective, Cluster(client)), start(whole, 0)
    objective.redraw(vector, 0)
    objective(vector)
    return objective, vector


def fit(data: Any, options: dict[str, Any], client: Client | None) -> tuple[float, Any]:
    return once(lambda: ldb.fit(data, cluster=client, **options | COMMON))


def compute_bound(scale: float) -> None:
    data = generated(int(2000 * scale**0.5), int(200_000 * scale), "facts")
    with workers(1) as client:
        one, _ = fit(data, DENSE, client)
    with workers(2) as client:
        two, model = fit(data, DENSE, client)
        print(f"| One worker against two | {one / two:.1f}×: {one:.1f} s and {two:.1f} s | |")
        objective, vector = on_workers(data, DENSE, client)
        # Not at the start, where the gradient nearly cancels and rounding alone exceeds 10⁻⁵.
        vector[...] = np.random.default_rng(0).normal(0, 0.3, len(vector))
        pairs = zip(objective(vector), planned(data, DENSE).objective(vector), strict=True)
        errors = [np.abs(there - here).max() / np.abs(here).max() for there, here in pairs]
        measured = "{:.0e} and {:.0e}".format(*errors)
        check("At a random point, loss and gradient agree to 10⁻⁵", max(errors) <= 1e-5, measured)
        victim = min(client.run(os.getpid).values())
        threading.Timer(two / 2, os.kill, (victim, signal.SIGKILL)).start()
        seconds, survivor = fit(data, DENSE, client)
        same = all(np.array_equal(v, survivor.parameters[k]) for k, v in model.parameters.items())
        killed = seconds > two / 2 and not psutil.pid_exists(victim)
        check("A killed worker changes no bit", same and killed, f"{seconds:.1f} s")
    there, here = model.summary["loss"], fit(data, DENSE, None)[1].summary["loss"]
    check("The fit is as good, to 0.1%", there <= here * 1.001, f"{there:,.1f} and {here:,.1f}")


def absent_scheduler() -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def refused() -> bool:
            try:
                ldb.fit(np.eye(3), cluster=f"tcp://127.0.0.1:{closed.getsockname()[1]}")
            except ldb.Error as error:
                return "No Dask scheduler answers" in str(error)
            return False

        seconds, clear = once(refused)
    check("An absent scheduler is an error within 15 s", clear and seconds < 15, f"{seconds:.1f} s")


def write_parts(folder: Path, count: int) -> None:
    """Files of a million measurements each, whose cells lie all over the table."""
    rng, entities = np.random.default_rng(0), 20_000
    sizes = rng.random(entities, np.float32) + 1
    for part in range(count // 1_000_000):
        subject, relation, object_ = rng.integers([[entities], [40], [entities]], size=(3, 10**6))
        columns = {"subject": subject, "relation": relation, "object": object_}
        table = pa.table(columns | {"value": sizes[subject] * sizes[object_]})
        pq.write_table(table, folder / f"part{part}.parquet")


def larger_than_a_worker(scale: float) -> float:
    """Returns the bytes that a fact takes on a worker."""

    def peak() -> int:  # A function of this script, so that it travels to the workers by value.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    with workers(WORKERS, WORKER_BYTES) as client, tempfile.TemporaryDirectory() as folder:
        write_parts(Path(folder), int(FACTS * scale))
        Path("/proc/self/clear_refs").write_text("5")
        idle, before = client.run(peak), peak()
        seconds, model = fit(folder, LISTED, client)
        peaks, grown = client.run(peak), peak() - before
    table, history = model.database.table(), model.history
    size = table.cells.nbytes + table.values.nbytes
    holds = size > WORKER_BYTES and peaks.keys() == idle.keys() and history[-1][2] < history[0][2]
    measured = (
        f"{size / 1e6:,.0f} MB on {WORKERS} workers limited to {WORKER_BYTES / 1e6:,.0f} MB, in "
        f"{seconds:.0f} s; the largest peaked at {max(peaks.values()) / 1e6:,.0f} MB"
    )
    check("A table larger than a worker's memory is read and fitted", holds, measured)
    check("The client never holds it", grown < size / 2, f"its peak rose by {grown / 1e6:,.0f} MB")
    return (sum(peaks.values()) - sum(idle.values())) / len(table)


def traffic(objective: Sharded, vector: Any) -> int:
    """The bytes of one evaluation: each shard's rows go out, and their gradient comes back."""
    blocks = objective.layout.views(vector)
    shards = ([blocks[name][own] for name, own in r.items()] for r in objective.rows.values())
    return 2 * sum(len(pickle.dumps(rows)) for rows in shards)


def scaling(scale: float, worker_bytes: float) -> None:
    """Three evaluations, bound in turn by latency, by the network and by arithmetic."""
    print("\n| Entities | Facts | One process, s | Two workers, s | Bytes moved |\n|" + "--:|" * 5)
    rows = []
    with workers(2) as client:
        for entities, count in [(300, 50_000), (4e5 * scale, 1e6 * scale), (2e4, 1e7 * scale)]:
            data = generated(int(entities), int(count), "measurements")
            objective, vector = on_workers(data, LISTED, client)
            alone = planned(data, LISTED).objective
            alone(vector)
            here, there = (timed(lambda f=f, v=vector: f(v))[0] for f in (alone, objective))  # type: ignore[misc]
            rows.append((here / count, there - here / 2, moved := traffic(objective, vector)))
            print(f"| {entities:,.0f} | {count:,.0f} | {here:.3f} | {there:.3f} | {moved:,} |")
    latency, (per_fact, waited, moved) = rows[0][1], rows[1]
    speed, facts = moved / max(waited - latency, 1e-3), LARGE_FACTS / LARGE_WORKERS
    # The subjects are cut among the shards; each shard meets its share of the objects at random.
    touched = LARGE_ENTITIES * (1 / LARGE_WORKERS + 1 - math.exp(-facts / LARGE_ENTITIES))
    out, vector = LARGE_WORKERS * touched * RANK * 4, 2 * LARGE_ENTITIES * RANK * 4
    print(f"\nExtrapolated to {LARGE_FACTS:,} facts, {LARGE_ENTITIES:,} entities a key, ", end="")
    print(f"rank {RANK} and {LARGE_WORKERS} one-thread workers:\n\n| Cost | Size |\n|---|--:|")
    print(f"| Arithmetic of an evaluation | {facts * per_fact:.1f} s |")
    print(f"| Its round trip | {latency * 1e3:.0f} ms for two workers |")
    print(f"| Its rows, all sent by the client | {out / 1e9:.0f} GB |")
    print(f"| Sending them at the measured {speed / 1e6:,.0f} MB/s | {out / speed:.0f} s |")
    worker = facts * worker_bytes + 2 * vector
    print(f"| A worker's memory, at {worker_bytes:.0f} bytes a fact | {worker / 1e9:.1f} GB |")
    print(f"| The client's, under `lbfgs` | {(27 * vector + out) / 1e9:.0f} GB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Shrink the data, for a dry run.")
    scale = parser.parse_args().scale
    print("| Claim | Measured | Holds |\n|---|---|---|")
    with threads.limit(1):
        compute_bound(scale)
        absent_scheduler()
        scaling(scale, larger_than_a_worker(scale))
    sys.exit(bool(failed))
