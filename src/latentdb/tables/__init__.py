"""Domains and cells as integer arrays, and the user's rows that they stand for."""

from latentdb.tables.box import Box
from latentdb.tables.cells import CellIndex, Cells, Floats, Ints, distinct, pack
from latentdb.tables.database import Database
from latentdb.tables.records import ForeignKey, Records
from latentdb.tables.table import Domain, Kind, Table, Unlisted

__all__ = [
    "Box",
    "CellIndex",
    "Cells",
    "Database",
    "Domain",
    "Floats",
    "ForeignKey",
    "Ints",
    "Kind",
    "Records",
    "Table",
    "Unlisted",
    "distinct",
    "pack",
]
