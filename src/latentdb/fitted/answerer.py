"""From one table's scores to its answers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from latentdb.fitted.curves import through
from latentdb.fitted.errors import AboveZero, Support
from latentdb.fitted.listing import Listing
from latentdb.fitted.member import Calibrator, Member
from latentdb.fitted.ranks import filtered_ranks
from latentdb.fitted.scoring import (
    CHUNK_CELLS,
    Columns,
    Scoring,
    columns_at,
    crossed,
    over_ranges,
    ranges,
    weighed_terms,
)
from latentdb.kernels import Device
from latentdb.likelihoods import XI, Likelihood, sigmoid
from latentdb.models import Scorer
from latentdb.tables import Cells, Database, Floats, Ints, Table

DOUBT = 0.1
"""Keeps the probability of an unlisted fact about DOUBT/(1 + r) below 1, since held-out cells
cannot vouch for more."""


def unlisted_probability(log_odds: Floats, missing: float, sharpness: float) -> Floats:
    """The chance that an unlisted fact is true, from the log-odds of its being listed.

    It is r = μ/(1 − μ)·odds, whose sum is the expected number missing, bent to stay below 1.
    """
    if missing == 0:
        return np.zeros_like(log_odds)
    log_r = log_odds + np.log(missing / (1 - missing))
    # Nearly all cells lie where bending changes less than rounding does, and it is slow.
    chance, high = np.exp(np.minimum(log_r, 0)), log_r > -37 / min(sharpness, 11)
    bent = np.exp(-np.logaddexp(0, -sharpness * log_r[high]) / sharpness)
    chance[high] = bent - DOUBT * bent**12 * sigmoid(-log_r[high])  # A power above 20 would dip.
    return chance


class Answerer:
    """One table's answers. `scorers` and `values` hold one entry for each member.

    Cells are int32, of shape (keys, cells), and are trusted to lie within the table's shape.
    """

    def __init__(
        self,
        table: Table,
        scorers: Sequence[Scorer],
        values: Sequence[Mapping[str, Any]],
        likelihood: Likelihood,
        calibrator: Calibrator,
        device: Device | None = None,
    ) -> None:
        self.table, self.likelihood, self.calibrator = table, likelihood, calibrator
        self.recalibrated = partial(Answerer, table, scorers, values, likelihood, device=device)
        """The same members, with the calibrator that is given."""
        self.terms = weighed_terms(scorers, values, calibrator.weights)
        shaping = calibrator.curves, calibrator.reranker
        self.scoring = Scoring(
            table, self.terms, calibrator.scales, likelihood.logarithmic, device, *shaping
        )
        self.listing, self.support = Listing(table), Support(table, self.scoring, likelihood)

    @property
    def column(self) -> Literal["probability", "expected", "score"]:
        if self.table.kind == "facts":
            return "score" if self.calibrator.knots is None else "probability"
        return "probability" if self.table.kind == "classes" else "expected"

    @property
    def uses_missing(self) -> bool:
        """Whether answers depend on the share of true facts that are unlisted."""
        calibrated = self.table.kind == "facts" and self.calibrator.knots is not None
        return calibrated and self.table.unlisted == "zero"

    @property
    def searched(self) -> "Answerer":
        """The answerer of the cells that are neither listed nor blank."""
        return self

    def share(self, missing: float | None) -> float:
        """The share of true facts that are unlisted: the one given, or else the table's own."""
        return self.calibrator.missing if missing is None else missing

    def scores(self, cells: Cells, columns: Columns = None) -> Floats:
        """z, as float64."""
        return self._in_chunks(self.scoring.scores, cells, columns)

    def sums(self, cells: Cells, columns: Columns = None, corrected: bool = True) -> Floats:
        """z, before any relation's scale or curve; and unless `corrected`, before any trees."""
        score = self.scoring.sums if corrected else self.scoring.plain_sums
        return self._in_chunks(score, cells, columns)

    def _in_chunks(
        self, score: Callable[[Cells, Columns], Floats], cells: Cells, columns: Columns
    ) -> Floats:
        return over_ranges(
            lambda part: score(cells[:, part], columns_at(columns, part)),
            cells.shape[1],
            self.scoring.chunk,
        )

    def unseen(self, cells: Cells, columns: Columns = None) -> Floats:
        """The answer for cells whose value we have not seen, whatever the table lists."""
        if self.table.kind != "classes":
            return self.meaning_at(self.scores(cells, columns), cells)

        def chances(part: slice) -> Floats:
            logs = self.class_logs(cells[:, part], columns_at(columns, part))
            return np.exp(logs[np.arange(len(logs)), cells[-1, part]])

        return over_ranges(chances, cells.shape[1], self.tuples_at_once)

    def answers(self, cells: Cells, missing: float | None, columns: Columns = None) -> Floats:
        """The answer given what the table lists and what its types allow."""
        return self.given_listing(cells, self.merit(cells, columns), missing)[0]

    def ranks(self, cells: Cells, key: int, known_cells: Cells, columns: Columns = None) -> Floats:
        """Each cell's rank by z among the labels that the types allow in `key`, from 1.

        Labels among `known_cells` do not count, and ties share their mean rank. A cell that the
        types rule out is never an answer, so its rank is infinite.
        """
        ranks = filtered_ranks(self.scoring.sides(key), cells, known_cells, columns)
        return np.where(self.listing.exists(cells), ranks, np.inf)

    def merit(self, cells: Cells, columns: Columns = None) -> Floats:
        """What the answer rises with: z, or for classes the logarithm of their chance."""
        if self.table.kind != "classes":
            return self.scores(cells, columns)
        return np.log(np.maximum(self.unseen(cells, columns), 1e-300))

    def merit_block(self, contexts: Cells, key: int, labels: Ints) -> Floats:
        if self.table.kind != "classes":
            return self.scoring.sides(key).block(contexts, labels)
        if key < len(contexts) - 1:
            return self.merit(crossed(contexts, key, labels)).reshape(-1, len(labels))
        parts = ranges(contexts.shape[1], self.tuples_at_once)
        return np.concatenate([self.class_logs(contexts[:, part])[:, labels] for part in parts])

    def given_listing(
        self, cells: Cells, merit: Floats, missing: float | None
    ) -> tuple[Floats, Floats]:
        """The cells' answers, given their `merit`, and their listed values."""

        def both(part: slice) -> Floats:
            some = cells[:, part]
            known = self.listing.known(some)
            return np.stack([self._given_listing(some, merit[part], known, missing), known], axis=1)

        answers, known = over_ranges(both, len(merit), CHUNK_CELLS).reshape(-1, 2).T
        return answers, known

    def _given_listing(
        self, cells: Cells, merit: Floats, known: Floats, missing: float | None
    ) -> Floats:
        answers = self.unlisted(merit, missing)
        if self.uses_missing or self._above_zero:
            blank = self.listing.is_blank(cells)
            answers[blank] = self.meaning_at(merit[blank], cells[:, blank])
        exists = self.listing.exists(cells)
        if self.column != "probability":
            absent = 0 if self.table.kind == "counts" else np.nan
            return np.where(exists, answers, absent)
        return np.where(np.isnan(known), answers * exists, known)

    def unlisted(self, merit: Floats, missing: float | None) -> Floats:
        """The answer for cells that the table does not mention."""
        if self.uses_missing:
            return unlisted_probability(
                self.log_odds(merit), self.share(missing), self.calibrator.sharpness
            )
        return np.exp(merit) if self.table.kind == "classes" else self.meaning(merit)

    def meaning(self, z: Floats) -> Floats:
        """`unseen` as a function of z, for all but classes."""
        if self.column == "probability":
            return sigmoid(self.log_odds(z))
        if self.column == "score":
            return z
        means, errors = self.likelihood.mean(self._bounded(z)), self.calibrator.errors
        return np.clip(means, *errors.bounds) if errors else means

    @property
    def _above_zero(self) -> AboveZero | None:
        return self.calibrator.errors.above_zero if self.calibrator.errors else None

    def meaning_at(self, z: Floats, cells: Cells) -> Floats:
        """`meaning`, which is higher at a blank whose row shows that its count is not zero."""
        means = self.meaning(z)
        if not (own := self._above_zero):
            return means
        return np.where(self.listing.is_blank(cells), own.raised(means, own.excess), means)

    def log_odds(self, z: Floats) -> Floats:
        """The calibrated log-odds that an unseen fact is true."""
        assert self.calibrator.knots is not None
        return through(self.calibrator.knots, self.linear(z))

    def distribution(self, z: Floats, cells: Cells) -> Any:
        """That of these cells' values, given their z; or None if the likelihood implies none.

        It has SciPy's `cdf`, `sf` and `ppf`. Intervals, draws and tails all come from it.
        """
        if not (errors := self.calibrator.errors):
            return self.own_distribution(z)
        found = errors.distribution(means := self.meaning(z), cells, self.support)
        if errors.above_zero and (blank := self.listing.is_blank(cells)).any():
            return found.where(blank, errors.above_zero.distribution(means, cells, self.support))
        return found

    def own_distribution(self, z: Floats) -> Any:
        """The likelihood's, which depends on z alone."""
        return self.likelihood.distribution(self._bounded(z), self.calibrator.spread)

    @property
    def tuples_at_once(self) -> int:
        return max(1, min(self.scoring.chunk, 4 * CHUNK_CELLS // self.table.shape[-1]))

    def class_logs(self, tuples: Cells, columns: Columns = None) -> Floats:
        """Shape (tuples, classes): the log of each class's chance. The last key is ignored."""
        key, classes = len(tuples) - 1, np.arange(self.table.shape[-1], dtype=np.int32)
        z = self.scoring.sides(key).block(tuples, classes, columns).astype(np.float64)
        logs = self.calibrator.temperature * self.linear(z)
        if self.table.types:
            logs[~self.listing.exists(crossed(tuples, key, classes)).reshape(logs.shape)] = -1e300
        logs -= logs.max(axis=1, keepdims=True)
        return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))

    def _bounded(self, z: Floats) -> Floats:
        return np.maximum(z, 0) if self.likelihood.nonnegative else z

    def linear(self, z: Floats) -> Floats:
        """z on the scale where log-odds are about a straight line."""
        return np.log(self._bounded(z) + XI) if self.likelihood.nonnegative else z


def answerers(
    database: Database, members: Sequence[Member], calibrators: Sequence[Calibrator]
) -> tuple[Answerer, ...]:
    """One for each table."""
    return tuple(
        Answerer(
            table,
            [member.scorers[at] for member in members],
            [member.values for member in members],
            members[0].recipe.likelihoods[at],
            calibrator,
            max((member.device for member in members), key=lambda device: bool(device.torch)),
        )
        for at, (table, calibrator) in enumerate(zip(database.tables, calibrators, strict=True))
    )
