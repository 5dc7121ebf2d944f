"""Fitting on a Dask cluster: one objective over shards, or whole fits side by side.

Dask is imported only once a cluster is asked for.
"""

from latentdb.cluster.connection import Cluster, connected
from latentdb.cluster.reading import read_on_workers
from latentdb.cluster.scattered import Scattered
from latentdb.cluster.sharded import Sharded, spread
from latentdb.cluster.tasks import alone, as_tasks, side_by_side

__all__ = [
    "Cluster",
    "Scattered",
    "Sharded",
    "alone",
    "as_tasks",
    "connected",
    "read_on_workers",
    "side_by_side",
    "spread",
]
