"""SQL over a probabilistic database. Importing it loads DuckDB, sqlglot and pandas."""

from latentdb.queries.catalog import Catalog
from latentdb.queries.running import query
from latentdb.queries.source import Source

__all__ = ["Catalog", "Source", "query"]
