"""What a query needs from a fitted model, and how much of it a query may ask for."""

from typing import Any, Protocol

from latentdb.errors import Error
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table, distinct

CHUNK = 2**21
MAX_ROWS = 4_000_000
MAX_CELLS = 400_000_000
INTERVAL = 0.05, 0.95
NEARLY_ONE = 1 - 2.0**-53
"""Only what is listed is certain."""


class Source(Protocol):
    """One table, with an answer for each of its cells.

    The answer is a probability for facts and classes, and a value for counts and measurements.
    A probability is 1 only where the table lists the cell.
    """

    @property
    def table(self) -> Table: ...

    @property
    def is_complete(self) -> bool:
        """Whether every fact that it does not mention is false."""

    @property
    def has_exact_dates(self) -> bool:
        """Whether it predicts dates themselves, though its classes are only their bins."""

    def dates(self, blanks: Cells, levels: Floats) -> Floats:
        """Quantiles of such dates, in days since 1970. Both have shape (worlds, blanks)."""

    def answers(self, cells: Cells) -> Floats:
        """One float64 for each cell."""

    def answer_block(self, contexts: Cells, key: int, labels: Ints) -> Floats:
        """Shape (contexts, labels): each context's answers with each label put in `key`."""

    def shared_error(self, blanks: Cells, groups: Ints) -> Floats | None:
        """For forecasts, the correlation of the errors in each blank's group. Otherwise None."""

    def means(self, cells: Cells) -> Floats:
        """The expected numbers, whatever the table lists."""

    def distribution(self, blanks: Cells) -> Any:
        """Chances of shape (blanks, classes) or (blanks, false and true); else a quantile function.

        That function maps levels of shape (worlds, blanks) to values.
        """


def outcome_count(table: Table) -> int:
    """How many values a blank of classes or truths can have; 0 for numbers."""
    return {"classes": table.shape[-1], "facts": 2}.get(table.kind, 0)


def weighted(table: Table) -> Table:
    return table if table.weights is None else table.take(table.weights > 0)


def true_cells(table: Table) -> Cells:
    """Those that are listed as true, and never as false."""
    table = weighted(table)
    cells = distinct(table.cells[:, table.values == 1], table.shape)[0]
    return cells[:, CellIndex(table.cells[:, table.values != 1], table.shape).find(cells) < 0]


class Inexact(Exception):
    """This exact method does not cover the query."""


class TooLarge(Error):
    def __init__(self, needed: int, limit: int, unit: str) -> None:
        super().__init__(
            f"This query needs about {needed:,} {unit}, and the limit is {limit:,}. Narrow it with "
            "WHERE, or select fewer columns: nearly every unlisted fact has some probability "
            "unless --missing is 0, and a blank has many possible values."
        )
        self.excess = needed / limit


def check_size(needed: int, limit: int, unit: str) -> None:
    if needed > limit:
        raise TooLarge(needed, limit, unit)
