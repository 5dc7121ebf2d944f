"""A column's fitted answer to one kind of question: so far ahead, and with these columns given."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from latentdb.columns import Classes, Numbers, Target
from latentdb.columns.distributions import INTERVAL
from latentdb.columns.network import softmax
from latentdb.columns.predictor import Learner
from latentdb.features.relational import Feature, Place
from latentdb.features.view import take
from latentdb.forecasting.learners import output
from latentdb.forecasting.streams import BLOCK, Cases, Cycle, Past, Series, Stream
from latentdb.tables import Floats, Ints
from latentdb.trees import Forest

RECENT = 2
"""How many of the latest labels of each series are a case's candidates."""
SPREAD_WIDTH = 3
CAUTION = 1.5
"""With n samples, the 90% interval of Student's t is about 1 + CAUTION / n times the normal's."""
NORMAL_END = 1.645
"""The standard deviations from the middle of a 90% interval to its end."""


@dataclass(frozen=True)
class Question:
    lacking: tuple[Place, ...]
    """The columns of the row and of its parents that are not given."""
    horizon: float
    """The furthest that a row lies beyond the last known one."""


@dataclass(frozen=True)
class Design:
    """The features of a case: given ones, then each table's gap, then a block for each stream."""

    lives: tuple[float, ...]
    step: float
    given: tuple[Feature, ...]
    seasons: tuple[Cycle, ...]
    streams: tuple[Stream, ...]
    """The first is the target over all rows, or for many classes their count."""

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(stream.table for stream in self.streams))

    @property
    def gap(self) -> int:
        """The feature that says how far ahead a case is."""
        return len(self.given) + len(self.seasons)

    @property
    def width(self) -> int:
        return self.gap + len(self.tables) + BLOCK * len(self.streams)

    def block(self, at: int) -> range:
        start = self.gap + len(self.tables) + BLOCK * at
        return range(start, start + BLOCK)

    @property
    def levels(self) -> list[int]:
        """The features that are in the target's own units."""
        own = (at for at, stream in enumerate(self.streams) if stream.holds == "target")
        paired = (at for at, stream in enumerate(self.streams) if stream.holds == "factors")
        return [*(n for at in own for n in self.block(at)), *(self.block(at)[0] for at in paired)]

    def newcomers(self, x: Floats) -> Any:
        """The cases with no earlier row in the most telling series."""
        own = [
            at
            for at, one in enumerate(self.streams)
            if isinstance(one.rows, Series) and one.rows.peers.by
        ]
        return np.isnan(x[:, self.block(own[0])]).any(axis=1) if own else np.zeros(len(x), bool)

    def past(self, target: Target, cases: Cases) -> Past:
        return Past(target, cases, self.lives, self.step)

    def of(self, past: Past) -> Floats:
        parts = past.given(self.given, self.seasons), *map(past.gaps, self.tables)
        blocks = (
            past.block(stream).clip(-1e30, 1e30).astype(np.float32) for stream in self.streams
        )
        return np.column_stack([*parts, *blocks]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Guess:
    """One learner's part in a blend."""

    learner: Learner | None
    """With none, it repeats the anchor, or the shares of the classes."""
    frame: Literal["plain", "relative"] = "plain"
    logarithmic: bool = False
    weight: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Outlook:
    question: Question
    design: Design
    guesses: tuple[Guess, ...] = ()
    reach: float = 0.0
    """The longest gap that it was tested on."""
    met_newcomers: bool = False
    """Whether it was tested on enough of them. If not, it claims to know little about one."""

    @property
    def weights(self) -> Floats:
        return np.array([guess.weight for guess in self.guesses])

    def answer(self, past: Past) -> Numbers | Classes:
        raise NotImplementedError

    def is_whole(self, size: int) -> bool:
        """Whether its parts fit together, as those from a file may not."""
        raise NotImplementedError

    def _accepts(self, width: int) -> bool:
        design, learners = self.design, [one.learner for one in self.guesses if one.learner]
        sizes = [*design.lives, design.step, self.question.horizon, self.reach]
        formed = len(design.lives) == BLOCK - 1 and bool(design.streams and self.guesses)
        return formed and min(sizes) > 0 and all(one.accepts(width) for one in learners)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberOutlook(Outlook):
    """Trees cannot follow a level that drifts, so some learn the change from an anchor: the
    earlier mean that comes closest. For amounts the change is a ratio."""

    centre: float
    unit: float
    limits: tuple[float, float]
    whole: bool
    anchor: int
    power: float = 0.0
    """An error grows as this power of the amount."""
    drift: float = 0.0
    """Errors add up like the steps of a random walk: in each, their variance grows by this much."""
    tested: float = 1.0
    """The length of the held-out period."""
    spread: tuple[Forest, ...] = ()
    errors: Floats

    @property
    def amounts(self) -> bool:
        return self.limits[0] >= 0 and self.centre > 0

    def level(self, x: Floats) -> Floats:
        return np.nan_to_num(x[:, self.design.block(0)[2]].astype(float), nan=self.centre)

    def anchored(self, x: Floats) -> Floats:
        return np.where(np.isnan(x[:, self.anchor]), self.level(x), x[:, self.anchor])

    def softened(self, amounts: Floats, x: Floats) -> Floats:
        """Far enough from zero to divide by."""
        return amounts.clip(0) + 0.1 * self.level(x).clip(0) + 1e-3 * self.centre

    def framed(self, guess: Guess, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The features in the guess's frame, and its origin and unit."""
        origin, unit = np.full(len(x), self.centre), np.full(len(x), self.unit)
        if guess.frame == "relative":
            origin, levels, x = self.anchored(x), self.design.levels, x.copy()
            unit = self.softened(origin, x) if self.amounts else unit
            x[:, levels] = (x[:, levels] - origin[:, None]) / unit[:, None]
        return x, origin * (not guess.logarithmic), unit

    def opinion(self, guess: Guess, x: Floats, z: Floats | None = None) -> Floats:
        """`z` stands in for the learner's output."""
        x, origin, unit = self.framed(guess, x)
        if z is None:
            z = output(guess.learner, x) if guess.learner else np.zeros(len(x))
        return np.clip(
            origin + unit * (np.exp(z.clip(max=50)) if guess.logarithmic else z), *self.limits
        )

    def typical(self, expected: Floats, x: Floats) -> Floats:
        """The size of an error, before the trees refine it."""
        return (
            self.unit * (self.softened(expected, x) / self.centre) ** self.power
            if self.power
            else np.full(len(x), self.unit)
        )

    def widening(self, gaps: Floats, cautious: bool = False) -> Floats:
        """A period holds few long gaps, and so may have been a calm one. Caution allows for it."""
        caution = 1 + cautious * CAUTION * np.minimum(gaps / self.tested, 1)
        return np.sqrt(1 + self.drift * gaps / self.design.step * caution**2)

    def doubts(self, x: Floats, opinions: Floats, gaps: Floats) -> Floats:
        """What makes an error larger: guesses or earlier means that differ."""
        expected = opinions @ self.weights
        typical, block = self.typical(expected, x), x[:, self.design.levels]
        apart = np.abs(opinions - expected[:, None]).mean(axis=1) / typical
        unrest = (
            np.abs(np.nan_to_num(block - expected[:, None], nan=self.unit)).mean(axis=1) / typical
        )
        size = (
            expected / self.softened(self.level(x), x) if self.amounts else expected - self.level(x)
        )
        return np.column_stack([apart / self.widening(gaps), unrest, size])

    def numbers(self, expected: Floats, scale: Floats) -> Numbers:
        return Numbers(expected, scale, self.errors, *self.limits, self.whole)

    def answer(self, past: Past) -> Numbers:
        x = self.design.of(past)
        opinions = np.column_stack([self.opinion(guess, x) for guess in self.guesses])
        expected = opinions @ self.weights
        gaps = np.nan_to_num(past.cases.times - past.frontier(past.target.table))
        scale = self.typical(expected, x) * self.widening(np.minimum(gaps, self.reach), True)
        if self.spread:
            doubts = self.doubts(x, opinions, gaps)
            scale = scale * np.exp(np.mean([own(doubts)[:, 0] for own in self.spread], axis=0))
        if not self.met_newcomers:
            ends = np.interp(INTERVAL, self.errors[1], self.errors[0])
            widest = NORMAL_END * self.unit / max(np.abs(ends).min(), np.ptp(ends) / 4)
            scale = np.where(self.design.newcomers(x), np.maximum(scale, widest), scale)
        # Beyond what could be tested, errors are taken to add up like the steps of a random walk.
        return self.numbers(expected, scale * np.sqrt(np.fmax(gaps / self.reach, 1)))

    def is_whole(self, size: int) -> bool:
        errors, width = self.errors, self.design.width
        rising = len(errors) == 2 and errors.shape[1] > 1 and bool((np.diff(errors) >= 0).all())
        spread = all(forest.accepts(SPREAD_WIDTH) for forest in self.spread)
        placed = 0 <= self.anchor < width and min(self.unit, self.tested) > 0 and self.drift >= 0
        return self._accepts(width) and rising and spread and placed


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassOutlook(Outlook):
    """Of two classes, the learners give the log-odds. Of more, they score each of a case's
    candidates: the commonest labels, the latest of each series, and all the others as one."""

    common: Ints
    prior: Floats
    series: tuple[Series, ...] = ()
    """With none, the labels are 0 and 1."""

    def shares(self, size: int) -> Floats:
        """A label that came after the fit is as likely as the rarest."""
        found = np.append(self.prior, np.full(size - len(self.prior), self.prior.min()))
        return found / found.sum()

    def slots(self, past: Past) -> Ints:
        slots = np.tile(self.common, (len(past.cases), 1))
        for series in self.series[1:3] if len(self.common) < past.target.size else ():
            for back in range(RECENT):
                last = past.last_labels(series, back)
                slots = np.column_stack(
                    [slots, np.where((slots == last[:, None]).any(1), -1, last)]
                )
        return slots

    def priors(self, slots: Ints, size: int) -> Floats:
        """Shape (cases, slots + 1), the last for all other labels."""
        own = take(self.shares(size), slots, 0)
        found = np.column_stack([own, 1 - own.sum(axis=1)])
        return np.where(found > 1e-9, found, 0)

    def pairs(self, past: Past, slots: Ints) -> Floats:
        """Shape (cases, slots + 1, features)."""
        prior, x = self.priors(slots, past.target.size), self.design.of(past)
        shares = np.concatenate(
            [past.shares(one, slots) for one in self.series], axis=2, dtype="f4"
        )
        rest = 1 - shares.sum(axis=1, keepdims=True)
        rest[..., BLOCK - 1 :: BLOCK] = -1
        which = np.minimum(np.arange(prior.shape[1]), len(self.common))
        which[-1] = -1
        own = np.stack(np.broadcast_arrays(np.log(prior + 1e-9), which), axis=2)
        each = np.broadcast_to(x[:, None], (*prior.shape, x.shape[1]))
        return np.concatenate(
            [own, np.concatenate([shares, rest], axis=1), each], axis=2, dtype="f4"
        )

    def examples(self, past: Past) -> tuple[Ints, Floats]:
        """The slots, and what the learners read."""
        slots = self.slots(past)
        if not self.series:
            return slots, self.design.of(past)
        pairs = self.pairs(past, slots)
        return slots, pairs.reshape(-1, pairs.shape[2])

    def opinion(self, z: Floats, prior: Floats) -> Floats:
        """log(a learner's chances / the prior)."""
        odds = z.reshape(prior.shape) if self.series else z[:, None] * [-1, 1, 0]
        return (-np.logaddexp(0, -odds) - np.log(prior + 1e-300)) * (prior > 0)

    def classes(self, slots: Ints, opinions: Floats, size: int) -> Classes:
        logs = np.log(self.priors(slots, size) + 1e-300) + np.tensordot(self.weights, opinions, 1)
        return Classes(slots, softmax(logs), np.full(len(slots), -1), self.shares(size))

    def answer(self, past: Past) -> Classes:
        (slots, x), size = self.examples(past), past.target.size
        prior = self.priors(slots, size)
        opinions = [
            self.opinion(output(one.learner, x), prior) if one.learner else 0 * prior
            for one in self.guesses
        ]
        own = x[:: prior.shape[1] if self.series else 1, -self.design.width :]
        trusted = self.met_newcomers | ~self.design.newcomers(own)
        found = self.classes(slots, np.array(opinions) * trusted[:, None], size)
        # All of a column's outlooks have as many slots, so that their answers can be joined.
        spare = len(self.common) + 2 * RECENT - slots.shape[1]
        chances = np.insert(found.chances, [-1] * spare, 0, axis=1)
        return Classes(
            np.pad(slots, ((0, 0), (0, spare)), constant_values=-1),
            chances,
            found.barred,
            found.prior,
        )

    def is_whole(self, size: int) -> bool:
        common, prior = self.common, self.prior
        labelled = (
            common.ndim == prior.ndim == 1
            and 0 <= common.min() <= common.max() < len(prior) <= size
        )
        width = self.design.width + (2 + BLOCK * len(self.series) if self.series else 0)
        return (
            self._accepts(width)
            and labelled
            and prior.min() > 0
            and (bool(self.series) or len(common) == 2)
        )
