"""Reading a large Parquet data set or Dask frame on the workers, which then hold its cells."""

import operator
import os
from dataclasses import fields, replace
from typing import Any

import numpy as np

from latentdb.cluster.connection import Cluster
from latentdb.cluster.packing import numbered
from latentdb.cluster.scattered import Scattered, copy_to_disk, results
from latentdb.readers import partitions, read
from latentdb.readers.observations import together
from latentdb.readers.sheet import join
from latentdb.readers.sources import parquet_set
from latentdb.readers.sources.frames import read_frame
from latentdb.tables import Database, Table

SAMPLE_ROWS = 1_000_000
"""About as many as the client sees. It reads a source with no more than these itself."""
PIECES_PER_WORKER = 4
"""Sorting a piece takes several times its memory, so a worker's share is cut further."""


def _each(cluster: Cluster, function: Any, items: list[Any], *more: Any) -> list[Any]:
    calls = zip(cluster.places(len(items)), items, strict=True)
    return [cluster.submit(worker, function, item, *more) for worker, item in calls]


def _sizes(paths: list[str]) -> list[int]:
    return [os.path.getsize(path) if os.path.isfile(path) else -1 for path in paths]


def _sheets(cluster: Cluster, source: Any) -> list[Any]:
    """The futures of the source's partitions, if the workers can read it and it may be large."""
    if hasattr(source, "__dask_graph__") and hasattr(source, "columns"):
        return _each(cluster, read_frame, cluster.client.compute(source.to_delayed()), "data")
    found = parquet_set(source)
    parts = partitions.of_parquet(*found) if found else []
    if sum(part.rows for part in parts) <= SAMPLE_ROWS:
        return []
    paths = sorted({path for part in parts for path in part.paths})
    if any(seen != _sizes(paths) for seen in cluster.client.run(_sizes, paths).values()):
        cluster.remark(f"Not every worker can see {paths[0]}, so this machine reads the data.")
        return []
    return _each(cluster, partitions.Partition.read, parts)


def read_on_workers(cluster: Cluster, source: Any, **options: Any) -> Database:
    """What `read` gives; if the source is large and of a plain form, with a `Scattered` table."""
    sheets = _sheets(cluster, source) if partitions.suit(options) else []
    rows = sum(results(cluster, _each(cluster, len, sheets)))
    if rows <= SAMPLE_ROWS:
        return read(source, **options)
    samples = list(results(cluster, _each(cluster, partitions.thinned, sheets, SAMPLE_ROWS / rows)))
    plan = partitions.Agreement.of(replace(join(samples, samples[0].name), remarks=()), options)
    if plan is None:
        return read(source, **options)
    parts, sheets = _each(cluster, plan.roles.apply, sheets), []
    database = plan.database(results(cluster, _each(cluster, partitions.labels_of, parts)))
    (empty,) = database.tables
    coding = partitions.Coding.of(empty, map(numbered, empty.domains))
    sample = replace(coding.apply(plan.sample), domains=empty.domains)
    # As a task's result, the labels are sent once, and can be made again if a worker is lost.
    shared = cluster.submit(cluster.places(1)[0], replace, coding)
    tables, parts = _each(cluster, lambda part, own: own.apply(part), parts, shared), []
    pieces = _shuffled(cluster, tables, sample)
    on_disk, checksum = copy_to_disk(cluster, pieces, sample)
    own = {field.name: getattr(sample, field.name) for field in fields(Table)}
    table = Scattered(**own, cluster=cluster, pieces=pieces, on_disk=on_disk, checksum=checksum)
    remarks = [f"The workers read {rows:,} rows."]
    if len(on_disk) < rows:
        remarks.append(f"Of them, {rows - len(on_disk):,} are repeats, or lack a key or a value.")
    return replace(database, tables=(table,), remarks=(*database.remarks, *remarks))


def _shuffled(cluster: Cluster, tables: list[Any], sample: Table) -> list[Any]:
    """Runs of the sorted cells, of about equal length. `tables` is used up, to free the workers."""
    places = cluster.places(PIECES_PER_WORKER * len(cluster.workers()))
    bounds = sample.cells[:, np.arange(1, len(places)) * len(sample) // len(places)]
    cuts, tables[:] = _each(cluster, partitions.cut, tables, bounds), []
    return [
        cluster.submit(worker, together, _each(cluster, operator.getitem, cuts, n))
        for n, worker in enumerate(places)
    ]
