"""A fitted model's tables, as sources for SQL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdb import queries
from latentdb.answers.frames import stating
from latentdb.errors import Error
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.scoring import CHUNK_CELLS, crossed, over_ranges
from latentdb.tables import Cells, Floats, Ints, Table


@dataclass(frozen=True)
class _Source:
    answerer: Answerer
    missing: float
    asked: set[Answerer]

    @property
    def table(self) -> Table:
        return self.answerer.table

    def answers(self, cells: Cells) -> Floats:
        return self._given_listing(cells, self.answerer.merit(cells))

    def answer_block(self, contexts: Cells, key: int, labels: Ints) -> Floats:
        labels = np.asarray(labels, np.int32)

        def rows(part: slice) -> Floats:
            merit = self.answerer.merit_block(contexts[:, part], key, labels)
            cells = crossed(contexts[:, part], key, labels)
            return self._given_listing(cells, merit.astype(np.float64).ravel())

        step = min(self.answerer.scoring.chunk, 1 + 4 * CHUNK_CELLS // (1 + len(labels)))
        count = contexts.shape[1] if len(labels) else 0
        return over_ranges(rows, count, step).reshape(contexts.shape[1], len(labels))

    def _given_listing(self, cells: Cells, merit: Floats) -> Floats:
        if self.answerer.column == "score":
            raise Error(
                f"A query needs probabilities, but {self.table.name} is not calibrated: it has "
                "too few true or false cells to hide some, or calibration was turned off. Fit "
                "more data with calibration on, or use `predict` and `suggest` for scores."
            )
        self.asked.add(self.answerer)
        answers, known = self.answerer.given_listing(cells, merit, self.missing)
        return np.where(np.isnan(known), answers, known)


def query(answerers: Sequence[Answerer], sql: str, missing: float, seed: int) -> pd.DataFrame:
    asked: set[Answerer] = set()
    sources = [_Source(answerer, missing, asked) for answerer in answerers]
    return stating(queries.query(sql, sources, seed=seed), missing, *asked)
