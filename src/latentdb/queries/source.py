"""What a query needs from a fitted model."""

from typing import Protocol

from latentdb.tables import Cells, Floats, Ints, Table


class Source(Protocol):
    """One table, with an answer for each of its cells.

    The answer is a probability for facts and classes, and a value for counts and measurements.
    """

    @property
    def table(self) -> Table: ...

    def answers(self, cells: Cells) -> Floats:
        """One float64 for each cell."""

    def answer_block(self, contexts: Cells, key: int, labels: Ints) -> Floats:
        """Shape (contexts, labels): each context's answers with each label put in `key`."""
