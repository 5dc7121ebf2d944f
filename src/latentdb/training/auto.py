"""What to try when the options name no model."""

from dataclasses import dataclass

from latentdb.models import CP, RESCAL, Bias, Complex, Model
from latentdb.tables import Database
from latentdb.training.options import Options

SMALL = 5_000_000
"""Up to this many cells, a fit can score them all in every step."""


@dataclass(frozen=True)
class Candidate:
    model: Model
    """Without its rank."""
    likelihood: str | None
    rank: int
    """Where the search for a rank begins."""


def candidates(database: Database, options: Options) -> list[Candidate]:
    """The most promising first."""
    table = max(database.tables, key=len)
    if len(database.tables) > 1:
        return [Candidate(Complex() + Bias(), None, 16)]
    if options.likelihood or options.solver or options.nonnegative or table.likelihood:
        return [
            Candidate(RESCAL() if table.pair and len(table.entity_keys) == 2 else CP(), None, 10)
        ]
    if table.kind == "facts" and table.size > SMALL and table.unlisted == "zero":
        return [Candidate(Complex(), "softmax", 64)]
    if table.kind == "facts" and table.pair and len(table.entity_keys) == 2:
        return [Candidate(RESCAL() + Bias(), None, 32)]
    if table.kind == "counts":
        return [Candidate(CP(), "poisson", 10)]
    return [Candidate(CP() + Bias(), None, 4)]
