"""Features of a row as of some time: its given columns, and what related rows held before then."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from latentdb.columns import Target
from latentdb.features.relational import Feature, Join, Place, Value, everywhere, matrix, source
from latentdb.features.view import group_numbers, is_date, take
from latentdb.features.votes import Peers
from latentdb.forecasting.cycles import phases
from latentdb.forecasting.factors import Checkpoints, affinities, effects_of, label_vectors
from latentdb.forecasting.history import History, fading, last_before
from latentdb.forecasting.timeline import times_of
from latentdb.tables import Floats, Ints

LIVES = 4
BLOCK = LIVES + 1
"""The features of one stream."""
RANK = 8


@dataclass(frozen=True)
class Cycle:
    period: float
    parts: int


@dataclass(frozen=True)
class Series:
    """The rows of the table that agree with a row in some columns, and in their part of a cycle."""

    peers: Peers
    cycle: Cycle | None = None


@dataclass(frozen=True)
class Stream:
    """Something that a row's earlier relatives held, as means at each half-life."""

    rows: Series | Join
    holds: Literal["target", "count", "value", "factors"]
    value: Value | None = None
    partner: Series | None = None
    """For factors: the other side of a pair, such as the films beside the users."""
    checkpoints: Checkpoints | None = None

    @property
    def is_whole(self) -> bool:
        if not (self.partner and self.checkpoints):
            return self.holds != "factors"
        return self.checkpoints.spacing > 0 and self.partner.peers.table == self.table

    @property
    def table(self) -> str:
        """That of the relatives."""
        return self.rows.other if isinstance(self.rows, Join) else self.rows.peers.table


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows, each with the time before which its own table is known, and the other tables."""

    rows: Ints
    times: Floats
    own_cutoffs: Floats
    cutoffs: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, at: Any) -> "Cases":
        return Cases(self.rows[at], self.times[at], self.own_cutoffs[at], self.cutoffs[at])


class Past:
    """The earlier rows of a view, as some cases of a column see them."""

    def __init__(self, target: Target, cases: Cases, lives: tuple[float, ...], step: float) -> None:
        self.target, self.view, self.cases = target, target.view, cases
        self.lives, self.step = lives, step
        self._found: dict[Series | Join, tuple[History, Ints]] = {}
        self._frontiers: dict[str, Floats] = {}

    @cached_property
    def outcomes(self) -> Floats:
        """Each row's number, or whether it has the label 1."""
        target = self.target
        return target.numbers if target.is_numeric else 1.0 * (target.labels == 1)

    def times(self, table: str) -> Floats:
        """Those of the rows that have happened. One with nothing but keys is yet to."""
        if table == self.target.table:
            return np.where(self.target.known, times_of(self.view, table), np.nan)
        records = self.view.records[table]
        keys = {*records.keys, *(name for key in records.references for name in key.columns)}
        keys.add(self.view.database.options["time"].get(table))
        told = [np.array(records.rows[n].is_valid()) for n in records.tables if n and n not in keys]
        return np.where(np.any(told, axis=0) | (not told), times_of(self.view, table), np.nan)

    def cutoffs(self, table: str) -> Floats:
        return self.cases.own_cutoffs if table == self.target.table else self.cases.cutoffs

    def frontier(self, table: str) -> Floats:
        """For each case, the time of the table's latest known row."""
        if table not in self._frontiers:
            self._frontiers[table] = last_before(self.times(table), self.cutoffs(table))
        return self._frontiers[table]

    def gaps(self, table: str) -> Floats:
        """How far ahead each case is, as a logarithm."""
        return np.log1p((self.cases.times - self.frontier(table)) / self.step)

    def groups(self, rows: Series | Join) -> tuple[Ints, Ints]:
        """Those of the cases, and those of the relatives."""
        if isinstance(rows, Join):
            own, theirs, _ = rows.groups(self.view)
            return take(own, self.cases.rows, -1), theirs
        groups = rows.peers.groups(self.view)
        if rows.cycle:
            parts = phases(times_of(self.view, self.target.table), *vars(rows.cycle).values())
            groups = group_numbers([groups, parts])
        return take(groups, self.cases.rows, -1 if rows.peers.by or rows.cycle else 0), groups

    def history(self, stream: Stream) -> tuple[History, Ints]:
        """The relatives, and the place of each case's latest."""
        if stream.rows not in self._found:
            own, theirs = self.groups(stream.rows)
            history = History(theirs, self.times(stream.table))
            self._found[stream.rows] = history, history.latest(own, self.cutoffs(stream.table))
        return self._found[stream.rows]

    @cached_property
    def level(self) -> Floats:
        """The column's recent mean over all rows."""
        everyone = Stream(Series(Peers(self.target.table, ())), "target")
        history, places = self.history(everyone)
        return history.faded(self.outcomes, self.lives[2:3])[0][places, 0]

    def block(self, stream: Stream) -> Floats:
        """Shape (cases, `BLOCK`).

        A count gives the logarithms of its faded counts and of the last row's age. The target also
        gives its long mean, shrunk towards the level. Other values give their latest change.
        """
        if stream.holds == "factors":
            return self._factors(stream)
        history, places = self.history(stream)
        values = everywhere(stream.value, self.view) if stream.value else self.outcomes
        if stream.holds == "count":
            values = np.ones(self.view.length(stream.table))
        means, weights = (own[places] for own in history.faded(values, self.lives))
        if stream.holds == "count":
            ages = history.ages(places, self.frontier(stream.table))
            return np.log1p(np.column_stack([weights * fading(ages, self.lives), ages / self.step]))
        if stream.holds == "value":
            return np.column_stack([means, means[:, 1] - means[:, 2]])
        trust = weights[:, -1] / (weights[:, -1] + 2)
        shrunk = self.level + trust * np.nan_to_num(means[:, -1] - self.level)
        return np.column_stack([means, shrunk])

    def _factors(self, stream: Stream) -> Floats:
        """A factor model of the pair: its answer from effects alone, and then for each side its
        effect and how well its taste suits the other.

        One side's factors are those of a checkpoint, and the other's follow from its rows so far.
        """
        assert stream.partner and stream.checkpoints
        sides, life = (stream.rows, stream.partner), 2 * self.lives[-1]
        asked, groups = zip(*map(self.groups, sides), strict=True)
        times, found = self.times(self.target.table), np.full((len(self.cases), BLOCK), np.nan)
        order = np.argsort(times, kind="stable")[: np.sum(~np.isnan(times))]

        def fitted(rows: Ints) -> Any:
            own, sizes = [one[rows] for one in groups], [one.max() + 1 for one in groups]
            weights = np.exp2((times[rows] - times[rows[-1]]) / life)
            mean, effects, shrinkages = effects_of(own, self.outcomes[rows], weights, sizes)
            left = self.outcomes - mean - sum(e[g] for e, g in zip(effects, groups, strict=True))
            left = np.nan_to_num(left / (left[rows].std() + 1e-300)).clip(-4, 4)
            vectors = [
                label_vectors(own[1 - n], own[n] % (size + 1), weights * left[rows], size + 1, RANK)
                for n, size in enumerate(sizes)
            ]
            return mean, effects, shrinkages, left, vectors

        for known, at in stream.checkpoints.split(times[order], self.cutoffs(self.target.table)):
            name = "factors", self.target.column, sides, life, known
            model = self.view.shared(name, partial(fitted, order[:known]))
            mean, effects, shrinkages, left, vectors = model
            for n, other in ((0, 1), (1, 0)):
                history, places = self.history(Stream(sides[n], "count"))
                values, places = self.outcomes - mean - effects[other][groups[other]], places[at]
                means, weights = (own[places, 0] for own in history.faded(values, (life,)))
                found[at, 1 + n] = np.nan_to_num(means) * weights / (weights + shrinkages[n])
                rows, own = (groups[other] % len(vectors[other]), left), asked[other][at]
                suits = affinities(history, places, rows, life, vectors[other], vectors[other][own])
                found[at, 3 + n] = suits * weights / (weights + RANK)
            found[at, 0] = mean + found[at, 1:3].sum(axis=1)
        return found

    def given(self, features: tuple[Feature, ...], seasons: tuple[Cycle, ...]) -> Floats:
        """The row's own features, in which a date is its distance from the row's time."""
        found = matrix(features, self.view, self.cases.rows)
        for at, feature in enumerate(features):
            own = source(feature)
            kind = own and self.view.records[own.table].rows[own.column].type
            if own and own.form == "number" and is_date(kind):
                found[:, at] = self.cases.times - found[:, at]
        parts = [phases(self.cases.times, one.period, one.parts) for one in seasons]
        return np.column_stack([found, *parts])

    def shares(self, series: Series, labels: Ints) -> Floats:
        """Shape (cases, slots, `BLOCK`): each label's share of the series, and how much that is."""
        history, places = self.history(Stream(series, "count"))
        own, theirs = self.groups(series)
        ones, size, slots = np.ones(len(theirs)), self.target.size, labels.shape[1]
        totals = history.faded(ones, self.lives)[1][places].repeat(slots, axis=0)

        def paired(groups: Ints, labels: Ints) -> Ints:
            return np.where(
                (groups < 0) | (labels < 0), -1, groups.astype(np.int64) * size + labels
            )

        each = History(paired(theirs, self.target.labels), self.times(self.target.table))
        at = each.latest(paired(own[:, None], labels).ravel(), self.cases.own_cutoffs.repeat(slots))
        ages = each.ages(at, take(history.times, places).repeat(slots))
        weights = each.faded(ones, self.lives)[1][at] * fading(ages, self.lives)
        found = weights / np.where(totals > 0, totals, np.nan)
        return np.column_stack([found, np.log1p(weights[:, -1])]).reshape(*labels.shape, BLOCK)

    def last_labels(self, series: Series, back: int) -> Ints:
        history, own = self.history(Stream(series, "count"))[0], self.groups(series)[0]
        places = history.latest(own, self.cases.own_cutoffs, back)
        return take(self.target.labels[history.rows], places, -1)


def reads(stream: Stream, past: Past) -> set[Place]:
    """The columns of the row and of its parents that find its relatives."""
    rows, more = stream.rows, stream.partner.peers.reads(past.view) if stream.partner else set()
    return (rows if isinstance(rows, Join) else rows.peers).reads(past.view) | more
