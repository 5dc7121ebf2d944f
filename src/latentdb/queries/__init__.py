"""SQL over a probabilistic database."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from latentdb.queries.source import Source

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Source", "query"]


def query(sql: str, sources: Sequence[Source], *, seed: int = 0) -> "pd.DataFrame":
    """The rows that a SELECT statement may return, each with its `probability`.

    `standard_error` is added if any row was sampled, and `error_bound` if the query was pruned.
    """
    # Imported here, since they load pandas and sqlglot.
    from latentdb.queries.catalog import Catalog
    from latentdb.queries.statement import run

    return run(sql, Catalog(sources), seed)
