"""All that a fit gives: the data, the members, and each table's calibrator."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from latentdb.columns import Predictor
from latentdb.errors import Error
from latentdb.features.view import View
from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.column import ColumnAnswerer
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
        missing: float | None,
        predictors: Mapping[str, Predictor] | None = None,
    ) -> None:
        """`predictors` answer for some tables, by name. The members then need not model those."""
        self.database, self.members, self.calibrators = database, tuple(members), tuple(calibrators)
        self.summary, self.history = summary, history
        self.missing = missing if missing is None else check_missing(missing)
        self.predictors = dict(predictors or {})
        factors = {one.table: one for one in answerers(*self._factored(database))}
        self.answerers = tuple(
            ColumnAnswerer(
                table, self.predictors[table.name], lambda: self.view, factors.get(table)
            )
            if table.name in self.predictors
            else factors[table]
            for table in database.tables
        )

    def _factored(self, database: Database) -> tuple[Database, list[Member], list[Calibrator]]:
        part = self.members[0].recipe.part_of(database)
        pairs = zip(database.tables, self.calibrators, strict=True)
        return (
            part,
            [one.alone() for one in self.members],
            [c for t, c in pairs if t in part.tables],
        )

    def factored(self) -> "Ensemble":
        """The factor model alone, over just the tables that it models."""
        return Ensemble(*self._factored(self.database), self.summary, self.history, self.missing)

    def within(
        self, database: Database, predictors: Mapping[str, Predictor], summary: dict[str, Any]
    ) -> "Ensemble":
        """This factor model and the predictors, as one model of the whole database."""
        own = {t.name: c for t, c in zip(self.database.tables, self.calibrators, strict=True)}
        calibrators = [own.get(table.name, Calibrator()) for table in database.tables]
        members = [one.within(database) for one in self.members] if predictors else self.members
        return Ensemble(
            database, members, calibrators, summary, self.history, self.missing, predictors
        )

    @cached_property
    def view(self) -> View:
        """The user's rows, as the predictors read them."""
        return View(self.database)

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
            self.predictors,
        )
        return type(self), parts, {"components": self.components}
