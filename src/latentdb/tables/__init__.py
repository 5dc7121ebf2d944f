"""Domains and cells as integer arrays."""

from latentdb.tables.box import Box
from latentdb.tables.cells import CellIndex, Cells, Floats, Ints, distinct, pack
from latentdb.tables.table import Database, Domain, Kind, Table, Unlisted

__all__ = [
    "Box",
    "CellIndex",
    "Cells",
    "Database",
    "Domain",
    "Floats",
    "Ints",
    "Kind",
    "Table",
    "Unlisted",
    "distinct",
    "pack",
]
