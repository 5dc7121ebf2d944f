"""What related rows hold in the column to be predicted: target statistics and label propagation.

Each row with a known value casts a ballot, a row of numbers. A vote adds up, for each asked row,
the ballots of the rows related to it. Ballots are dense, or sparse where the classes are many.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from latentdb.features.graph import best
from latentdb.features.relational import ROW, Feature, Join, Place, everywhere
from latentdb.features.vectors import Factorization
from latentdb.features.view import View, group_numbers, take
from latentdb.tables import Floats, Ints

Mask = NDArray[np.bool_]

MOST_CLASSES = 32
"""A sparse tally keeps this many classes; the rest stay only in its total, which is column 0."""
RESTART = 0.1
"""The chance that a walk over links stops at each step, as in personalized PageRank."""
RIDGE, RIDGE_STEPS, SKETCH = 2.0, 6, 256
"""For a regression on likeness: its penalty, its steps, and the projections that give a length."""
FEW_VOTERS, SHARPNESS, GUESSED_RIDGE = 0.25, 4, 10.0
"""Where fewer rows than this share have a class, a regression is run again with the others voting
for what it gave them (self-training). Their guesses are raised to a power, under this penalty."""


def one_hot(columns: Ints, size: int, weights: Floats | None = None) -> Any:
    """A sparse matrix with one entry in each row, or none where its column is -1."""
    known = columns >= 0
    values = np.ones(known.sum(), np.float32) if weights is None else np.float32(weights[known])
    starts = np.concatenate([[0], known.cumsum()])
    return sparse.csr_array((values, columns[known], starts), (len(columns), size))


def _pruned(tally: Any) -> Any:
    if not sparse.issparse(tally):
        return tally
    tally = tally.tocsr()
    if np.diff(tally.indptr).max(initial=0) <= MOST_CLASSES + 1:
        return tally
    tally = tally.tocoo()
    kept = best(tally.row, np.where(tally.col == 0, np.inf, tally.data), MOST_CLASSES + 1)
    return sparse.csr_array((tally.data[kept], (tally.row[kept], tally.col[kept])), tally.shape)


def _are_classes(ballots: Floats) -> bool:
    return ballots.shape[1] > 2 and bool(((ballots == 0) | (ballots == 1)).all())


def _sharpened(guesses: Floats, cast: Floats) -> Floats:
    """Common classes are held back, or they would take every doubtful row."""
    sharp = (guesses / np.sqrt(cast.mean(axis=0).clip(1e-3))) ** SHARPNESS
    sharp[:, 1:] /= sharp[:, 1:].sum(axis=1, keepdims=True).clip(1e-30)
    return sharp


def _codes(feature: Feature, view: View) -> Ints:
    return np.nan_to_num(everywhere(feature, view), nan=-1).astype(np.int32)


@dataclass(frozen=True)
class Peers:
    """The rows that agree in some features, each of the form `group`."""

    table: str
    by: tuple[Feature, ...]

    def reads(self, view: View) -> set[Place]:
        return {place for feature in self.by for place in feature.reads(view)}

    def groups(self, view: View) -> Ints:
        everyone = [np.zeros(view.length(self.table), np.int32)]
        return view.shared(
            self, lambda: group_numbers([_codes(f, view) for f in self.by] or everyone)
        )

    def tally(self, view: View, ballots: Any, voters: Mask, rows: Ints) -> Any:
        groups = self.groups(view)
        size = int(groups.max(initial=0)) + 1
        # Group 0 takes the rows that have none, and is left out.
        ones, starts = np.ones(len(groups), np.float32), np.arange(len(groups) + 1, dtype=np.int32)
        members = sparse.csc_array((ones, groups + 1, starts), (size + 1, len(groups)))
        return one_hot(take(groups, rows, -1), size) @ _pruned(members @ ballots)[1:]


@dataclass(frozen=True)
class Adjacent:
    """The peer with a known value that is nearest below or above in some order, such as time."""

    peers: Peers
    order: Feature
    above: bool

    @property
    def table(self) -> str:
        return self.peers.table

    def reads(self, view: View) -> set[Place]:
        return self.peers.reads(view) | self.order.reads(view)

    def nearest(self, view: View, voters: Mask, rows: Ints) -> tuple[Ints, Floats]:
        """Each row's adjacent voter or -1, and the gap between them."""
        groups = self.peers.groups(view)

        def arranged() -> tuple[Floats, Ints, Ints]:
            values = everywhere(self.order, view)
            usable = np.flatnonzero((groups >= 0) & ~np.isnan(values)).astype(np.int32)
            # Ties are shuffled: a file may be sorted by the target, and new rows will not be.
            ties = np.random.default_rng(0).random(len(groups))
            line = usable[np.lexsort((ties[usable], values[usable], groups[usable]))]
            places = np.full(len(groups), -1, np.int32)
            places[line] = np.arange(len(line))
            return values, line, places

        values, line, places = view.shared((self.peers, self.order), arranged)
        standing, own = np.flatnonzero(voters[line]), take(places, rows, -1)
        beside = (
            standing.searchsorted(own, "right") if self.above else standing.searchsorted(own) - 1
        )
        found = np.append(line[standing], -1)[beside]
        found = np.where(
            (own >= 0) & (take(groups, found, -1) == take(groups, rows, -1)), found, -1
        )
        return found, np.abs(take(values, found) - take(values, rows))

    def tally(self, view: View, ballots: Any, voters: Mask, rows: Ints) -> Any:
        found, gaps = self.nearest(view, voters, rows)
        return one_hot(found, len(voters), 1 / (1 + np.log1p(gaps))) @ ballots


@dataclass(frozen=True)
class Linked:
    """The rows within some steps, over links that join two rows of the table."""

    table: str
    links: str
    """The table whose rows are the links: another, or this one if it refers to itself."""
    ends: tuple[int, int]
    """Its two foreign keys, or one and `ROW`."""
    steps: int = 1

    def reads(self, view: View) -> set[Place]:
        return {place for join in self._joins for place in join.reads(view)}

    @property
    def _joins(self) -> list[Join]:
        return [Join(self.table, (ROW,), self.links, (end,)) for end in self.ends]

    def _step(self, view: View) -> Any:
        """The links in both directions, each divided by the root of its ends' degrees."""
        size = view.length(self.table)
        first, second = (one_hot(join.groups(view)[1], size) for join in self._joins)
        links = (first.T @ second + second.T @ first).sign()
        scales = sparse.diags_array(np.float32(links.sum(axis=1).clip(1) ** -0.5))
        return (scales @ links @ scales).tocsr()

    def spread(self, view: View, ballots: Any) -> Any:
        """Σ ((1 − restart)·S)ᵏ·ballots over k = 0 … steps."""
        step, sums = view.shared((self.links, self.ends), lambda: self._step(view)), ballots
        for _ in range(self.steps):
            sums = _pruned(ballots + (1 - RESTART) * (step @ sums))
        return sums

    def tally(self, view: View, ballots: Any, voters: Mask, rows: Ints) -> Any:
        return one_hot(rows, len(voters)) @ self.spread(view, ballots)


@dataclass(frozen=True)
class Alike:
    """The rows whose children hold the same things, as papers do words, by the cosine of tf-idf.

    `over` first mixes each row's things with those of the rows linked to it.
    """

    join: Join
    thing: Feature
    over: Linked | None = None
    regressed: bool = False
    """Whether voters that are alike share their say, and what all rows hold counts for nothing."""

    @property
    def table(self) -> str:
        return self.join.table

    def reads(self, view: View) -> set[Place]:
        links = self.over.reads(view) if self.over else set()
        return self.join.reads(view) | self.thing.reads(view) | links

    def _bags(self, view: View) -> Any:
        things = _codes(self.thing, view)
        owners = one_hot(self.join.groups(view)[1], view.length(self.table))
        bags = (owners.T @ one_hot(things, things.max(initial=0) + 1)).sqrt().tocsr()
        holders = np.bincount(bags.indices, minlength=bags.shape[1])
        bags.data *= np.log((1 + bags.shape[0]) / holders[bags.indices])
        lengths = np.sqrt((bags * bags).sum(axis=1)).clip(1e-9)
        return (sparse.diags_array(np.float32(1 / lengths)) @ bags).tocsr()

    def _mixed(self, view: View, values: Any) -> Any:
        return self.over.spread(view, values) if self.over else values

    def _scales(self, view: View, bags: Any) -> Floats:
        """One over the length of each row's mixed things, which random projections estimate."""
        signs = np.random.default_rng(0).choice([-1, 1], (bags.shape[1], SKETCH))
        sketch = self._mixed(view, bags @ signs.astype(np.float32))
        lengths = np.sqrt((sketch**2).mean(axis=1, keepdims=True))
        return (lengths > 0) / lengths.clip(1e-9)

    def _regressed(
        self, view: View, bags: Any, ballots: Floats, voters: Mask, ridge: float = RIDGE
    ) -> Floats:
        """Kernel ridge regression on the centred cosines, by conjugate gradients."""
        scales = view.shared((self, "scales"), lambda: self._scales(view, bags))
        cast, votes = ballots[voters, 1:], np.zeros_like(ballots[:, 1:])

        def likeness(weights: Floats) -> Floats:
            votes[voters] = weights
            things = bags.T @ self._mixed(view, scales * (votes - votes.mean(axis=0)))
            sums = scales * self._mixed(view, bags @ things)
            return sums - sums.mean(axis=0)

        found = np.zeros_like(votes) + cast.mean(axis=0)
        left = step = cast - cast.mean(axis=0)
        for _ in range(RIDGE_STEPS):
            change, size = likeness(step), (left**2).sum(axis=0) + 1e-12
            bend = change[voters] + ridge * step
            length = size / ((step * bend).sum(axis=0) + 1e-12)
            found, left = found + length * change, left - length * bend
            step = left + (left**2).sum(axis=0) / size * step
        found = found.clip(cast.min(axis=0), cast.max(axis=0))
        return np.column_stack([np.ones(len(found), np.float32), found]) * (scales > 0)

    def tally(self, view: View, ballots: Any, voters: Mask, rows: Ints) -> Any:
        bags = view.shared((self.join, self.thing), lambda: self._bags(view))
        if self.regressed and voters.any() and not sparse.issparse(ballots):
            sums = self._regressed(view, bags, ballots, voters)
            if voters.mean() < FEW_VOTERS and _are_classes(ballots):
                guessed = np.where(voters[:, None], ballots, _sharpened(sums, ballots[voters]))
                sums = self._regressed(view, bags, guessed, guessed[:, 0] > 0, GUESSED_RIDGE)
        else:
            sums = self._mixed(view, _pruned(bags @ _pruned(bags.T @ self._mixed(view, ballots))))
        return one_hot(rows, len(voters)) @ sums


@dataclass(frozen=True)
class LowRank:
    """A factor model of the ballots over two columns of labels, such as user and film.

    Its score stands where another vote has the voters' mean. After it come some entries of the
    vector of each of the row's two labels.
    """

    table: str
    columns: tuple[str, str]
    rank: int
    entries: int = 0

    def reads(self, view: View) -> set[Place]:
        return {(self.table, column) for column in self.columns}

    def pairs(self, view: View) -> Ints:
        return np.stack([view.records[self.table].codes[column] for column in self.columns])

    def _probes(self, labels: Ints) -> Floats:
        """Random blends of labels, mostly of the common ones, whose vectors are the surest."""
        counts = np.bincount(labels + 1)[1:, None]
        signs = np.random.default_rng(0).normal(size=(len(counts), self.entries))
        return (signs * counts / np.linalg.norm(counts)).astype(np.float32)

    def tally(self, view: View, ballots: Any, voters: Mask, rows: Ints) -> Any:
        pairs, classes = self.pairs(view), ballots.shape[1] > 2
        voters = voters & (pairs >= 0).all(axis=0)
        if not voters.any():
            return np.zeros((len(rows), ballots.shape[1] + 2 * self.entries), np.float32)
        # The last class has what the others leave.
        known, cast = pairs[:, voters], ballots[voters, 1 : ballots.shape[1] - classes]
        models = view.shared(
            (self, hash((known.tobytes(), cast.tobytes()))),
            lambda: [Factorization.of(known, own, self.rank) for own in cast.T],
        )
        asked = np.stack([take(own, rows, -1) for own in pairs])
        scores = np.column_stack([model(asked) for model in models])
        if classes:
            scores = np.column_stack([scores, 1 - scores.sum(axis=1)]).clip(0)
            scores /= scores.sum(axis=1, keepdims=True)
        vectors = (models[0].probed(at, asked[at], self._probes(pairs[1 - at])) for at in (0, 1))
        first, second = (
            take(np.bincount(known[at], minlength=pairs[at].max() + 1), asked[at], 0)
            for at in (0, 1)
        )
        weights = (first + second > 0) / (1 / (1 + first) + 1 / (1 + second))
        said = np.column_stack([np.ones(len(rows)), scores, *vectors])
        return (weights[:, None] * said).astype(np.float32)


Vote = Peers | Adjacent | Linked | Alike | LowRank
