"""All that a fit gives: the data, the members, and each table's calibrator."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.member import Calibrator, Member
from latentdb.tables import Database, Domain, Ints


def check_missing(missing: Any) -> float:
    if not isinstance(missing, Real) or not 0 <= float(missing) < 1:
        raise Error(f"missing is a share, at least 0 and below 1, such as 0.1; not {missing!r}.")
    return float(missing)


class Ensemble:
    components: Member | None = None
    """A CP that is there to be read, beside the members. It has no part in the answers."""

    def __init__(
        self,
        database: Database,
        members: Sequence[Member],
        calibrators: Sequence[Calibrator],
        summary: dict[str, Any],
        history: list[tuple[int, float, float]],
        missing: float,
    ) -> None:
        self.database, self.members, self.calibrators = database, tuple(members), tuple(calibrators)
        self.summary, self.history, self.missing = summary, history, check_missing(missing)
        self.answerers = answerers(database, members, calibrators)

    def answerer(self, table: str | None = None) -> Answerer:
        return self.answerers[self.database.tables.index(self.database.table(table))]

    @cached_property
    def label_counts(self) -> dict[Domain, Ints]:
        """How often each label is listed, in any key of any table."""
        counts = {domain: np.zeros(len(domain), int) for domain in self.database.domains.values()}
        for table in self.database.tables:
            for domain, labels in zip(table.domains, table.cells, strict=True):
                counts[domain] += np.bincount(labels, minlength=len(domain))
        return counts

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the caches."""
        parts = (
            self.database,
            self.members,
            self.calibrators,
            self.summary,
            self.history,
            self.missing,
        )
        return type(self), parts, {"components": self.components}
