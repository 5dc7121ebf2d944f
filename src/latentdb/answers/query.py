"""A fitted model's tables, as sources for SQL."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from latentdb import queries
from latentdb.answers.ahead import Ahead
from latentdb.answers.frames import check_seed, stating, with_names
from latentdb.answers.suggest import within
from latentdb.answers.values import like_column, numbers_of
from latentdb.errors import Error
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.column import ColumnAnswerer
from latentdb.fitted.listing import Mask
from latentdb.fitted.scoring import CHUNK_CELLS, crossed, ranges
from latentdb.kernels import threads
from latentdb.queries.source import NEARLY_ONE
from latentdb.tables import Cells, Database, Floats, Ints, Table

LOOKUP_COST = 10
"""Looking one cell up takes as long as passing over this many listed ones."""


@dataclass
class _Source:
    answerer: Answerer
    missing: float | None
    asked: set[Answerer]
    warned: bool = False

    @property
    def table(self) -> Table:
        return self.answerer.table

    @property
    def is_complete(self) -> bool:
        self.asked.add(self.answerer)
        return self.answerer.share(self.missing) == 0 and self.table.unlisted == "zero"

    @property
    def has_exact_dates(self) -> bool:
        own = self.answerer
        if not isinstance(own, ColumnAnswerer) or not own.predictor.column:
            return False
        return self.table.kind == "classes" and own.target.is_numeric

    def dates(self, blanks: Cells, levels: Floats) -> Floats:
        own = self.answerer
        assert isinstance(own, ColumnAnswerer)
        days = own.for_rows(own.rows(blanks)).ppf(levels)
        listed = own.target.records.rows[own.predictor.column]
        return numbers_of(like_column(days.ravel(), listed)).reshape(days.shape)

    def distribution(self, blanks: Cells) -> Any:
        if self.table.kind == "classes":
            return self.answer_block(blanks, len(blanks) - 1, np.arange(self.table.shape[-1]))
        if self.table.kind == "facts":
            return np.stack([1 - (true := self.answers(blanks)), true], axis=1)
        merit = self.answerer.merit(blanks)
        if (distribution := self.answerer.distribution(merit, blanks)) is not None:
            return distribution.ppf
        if not self.warned:
            self.warned = True
            logging.getLogger("latentdb").warning(
                "The likelihood of %s gives no distribution, so its blanks take their expected "
                "values and intervals leave out their errors.",
                self.table.name,
            )
        return lambda levels: np.broadcast_to(self.answerer.meaning(merit), levels.shape)

    def shared_error(self, blanks: Cells, groups: Ints) -> Floats | None:
        own = self.answerer
        return own.shared_error(blanks, groups) if isinstance(own, Ahead) else None

    def means(self, cells: Cells) -> Floats:
        return self.answerer.unseen(cells)

    def answers(self, cells: Cells) -> Floats:
        return self._given_listing(cells, self.answerer.merit(cells))

    def answer_block(self, contexts: Cells, key: int, labels: Ints) -> Floats:
        labels = np.asarray(labels, np.int32)
        answers = np.empty((contexts.shape[1], len(labels)))
        mentioned = self._mentioned(contexts, key, labels)

        def fill(tile: tuple[slice, slice]) -> None:
            some, own, out = contexts[:, tile[0]], labels[tile[1]], answers[tile]
            merit = self.answerer.merit_block(some, key, own).astype(np.float64)
            if len(at := np.flatnonzero(mentioned[tile[1]])) < len(own):
                out[:] = np.minimum(self.answerer.unlisted(merit, self.missing), NEARLY_ONE)
            looked_up = self._given_listing(crossed(some, key, own[at]), merit[:, at].ravel())
            out[:, at] = looked_up.reshape(len(out), -1)

        with threads.limit():
            # Few contexts wait on memory for the labels' vectors, so threads divide the labels.
            columns = threads.split(len(labels), 500 * len(labels))
            step = min(self.answerer.scoring.chunk, 1 + 8 * CHUNK_CELLS // (1 + len(labels)))
            threads.each(fill, list(product(ranges(len(answers), step), columns)))
        return answers

    def _mentioned(self, contexts: Cells, key: int, labels: Ints) -> Mask:
        """Whether the table may say something of each label's cells; looking them up is slow."""
        table, own = self.table, self.answerer
        is_large = LOOKUP_COST * contexts.shape[1] * len(labels) > len(table) + CHUNK_CELLS
        if not (is_large and own.uses_missing and own.searched is own) or table.types:
            return np.ones(len(labels), bool)
        found = np.zeros(table.shape[key], bool)
        limits = {other: np.unique(at) for other, at in enumerate(contexts) if other != key}
        for cells in (table.cells, table.blanks):
            found[cells[key, within(cells, limits)]] = True
        return found[labels]

    def _given_listing(self, cells: Cells, merit: Floats) -> Floats:
        if self.answerer.column == "score":
            way = ", or give --missing 0 to take its listed rows as all" * (
                self.missing != 0 and self.table.unlisted == "zero"
            )
            raise Error(
                f"A query needs probabilities, but {self.table.name} is not calibrated: it has "
                "too few true or false cells to hide some, the time limit was too short for its "
                f"size, or calibration was turned off. Fit more data with calibration on{way}."
            )
        self.asked.add(self.answerer)
        answers, known = self.answerer.given_listing(cells, merit, self.missing)
        if self.answerer.column == "probability":
            answers = np.minimum(answers, NEARLY_ONE)
        return np.where(np.isnan(known), answers, known)


def query(
    answerers: Sequence[Answerer],
    catalog: queries.Catalog,
    sql: str,
    data: Any,
    missing: float | None,
    seed: int,
    named: Database,
) -> pd.DataFrame:
    asked: set[Answerer] = set()
    sources = [_Source(answerer, missing, asked) for answerer in answerers]
    frame = queries.query(sql, catalog, sources, data, check_seed(seed))
    # A name that is a column of the user's is there to be selected. Those from a file are not.
    if given := named.options.get("names"):
        keys = {key: own for key, own in frame.attrs["keys"].items() if own.name in given}
        frame = with_names(frame, keys, named.names)
    return stating(frame, missing, *asked)
