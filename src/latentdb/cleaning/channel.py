"""One column's values as seen through a noisy channel.

A row's true value t follows p(t | row). It is then written down rightly, or replaced by another
row's, misspelt, put in another unit, or made wild. EM finds how often each happens, and Bayes's
rule gives the odds that a value is wrong and its likeliest source.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from latentdb.cleaning.dependencies import Witnesses
from latentdb.cleaning.mixture import rates, sample_of
from latentdb.cleaning.numbers import FACTORS, number_chances
from latentdb.cleaning.spelling import Spellings, spellings
from latentdb.columns import Classes, Numbers
from latentdb.features.view import take
from latentdb.tables import Floats, Ints

POWERS = (1.0, 1.3, 1.8, 2.5)
"""A fit to noisy values expects the noise too. Raising its odds to a power takes that out."""
EXCEPTIONS = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
"""How freely a dependency is broken by rows that are right."""
LEAST_NOVELTY = 0.2
"""A fit knows little of where new labels occur, so no row's lift for one is below this."""
UNFORESEEN = 0.05
"""Of the values that a fit misses, this share is taken to be right although nothing in the row
suggests them. Such a value looks just like one that was put in the wrong row."""
MOST_SPELLED = 50_000


@dataclass(frozen=True, eq=False)
class Column:
    codes: Ints
    """Each value's place among the distinct ones."""
    texts: Any = ()
    """The distinct values, if their spelling matters."""
    numbers: Floats | None = None
    """The distinct numbers, rising. Any further texts are stray words."""
    amounts: bool = True
    """Whether the numbers have a unit, as dates have not."""
    elsewhere: Mapping[int, float] = field(default_factory=dict)
    """The misspellings of the table's other columns: how often each edit was made."""

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.texts))

    @cached_property
    def strays(self) -> Any:
        return np.arange(len(self.counts)) >= (
            np.inf if self.numbers is None else len(self.numbers)
        )

    @cached_property
    def spelling(self) -> Spellings:
        counts, size = self.counts, len(self.counts)
        if not 0 < len(self.texts) <= MOST_SPELLED:
            novelty = np.full(size, 0.5 / len(self.codes))
            return Spellings(
                novelty,
                np.zeros(size),
                np.ones(size),
                np.zeros((size, 0), int),
                *np.zeros((2, size, 0)),
            )
        if self.numbers is None:
            return spellings(self.texts, counts, counts > 0, counts > 0, self.elsewhere)
        return spellings(self.texts, counts.clip(1), self.strays, ~self.strays, self.elsewhere)


@dataclass(frozen=True)
class Verdicts:
    odds: Floats
    """That each value is wrong."""
    likely: Any
    """What it would then have been: a place among the distinct values or -1, or a number."""
    chance: Any = None
    """That of each value as it stands, right or wrong."""

    @property
    def probability(self) -> Floats:
        return self.odds / (1 + self.odds)


@dataclass(frozen=True)
class _Beliefs:
    """p(t | row) for each candidate t: a part that witnesses give, and the rest from the fit."""

    witnessed: Floats
    rest: Floats

    def of(self, fitted: Floats) -> Floats:
        return self.witnessed + self.rest * fitted

    def hearing(self, shares: Floats, doubts: Floats) -> "_Beliefs":
        return _Beliefs((1 - doubts) * shares + doubts * self.witnessed, doubts * self.rest)

    def take(self, rows: Any) -> "_Beliefs":
        return _Beliefs(self.witnessed[:, rows], self.rest[rows])


def judge(
    column: Column, fit: Classes | Numbers, deciders: Sequence[Ints] = (), least: float = 0.0
) -> Verdicts:
    """`fit` did not see the values. `deciders` number the values of columns that decide this one.

    Swapped classes leave little trace, so at `least` that share of them is assumed.
    """
    codes, spelling = column.codes, column.spelling
    witnesses = [Witnesses.of(groups, codes) for groups in deciders]
    sources = spelling.sources[codes].T
    rivals = [*sources, *(own.favourites() for own in witnesses)]
    if isinstance(fit, Classes):
        others = np.where(
            fit.labels == codes[:, None],
            -1,
            fit.chances[:, :-1] * take(spelling.real, fit.labels, 0),
        )
        rivals.append(fit.labels[np.arange(len(codes)), others.argmax(axis=1)])
    candidates = np.stack([codes, *rivals])
    rival = (candidates != codes) & (candidates >= 0) & ~take(column.strays, candidates, True)
    slips = np.zeros(candidates.shape)
    slips[1 : 1 + len(sources)] = spelling.chances[codes].T
    channel = (_ClassChannel if isinstance(fit, Classes) else _NumberChannel)(
        column, candidates, slips, fit
    )
    beliefs = _Beliefs(np.zeros(candidates.shape), np.ones(len(codes)))
    some = np.flatnonzero(~column.strays[codes])[sample_of(len(codes))]

    def fitness(own: _Beliefs) -> float:
        return rates(*channel.chances(own, some))[2]

    for own in witnesses:
        votes, before = own.votes(candidates), beliefs.take(some)
        shares = [own.shares(votes, power) for power in (1.0, 3.0)]
        doubts = [*map(own.doubts, EXCEPTIONS), np.ones(len(codes))]
        best = max(
            product(shares, doubts),
            key=lambda way: fitness(before.hearing(way[0][:, some], way[1][some])),
        )
        beliefs = beliefs.hearing(*best)
    right, wrong = channel.chances(beliefs, slice(None))
    sound, errors, _ = rates(right[:, some], wrong[:, some])
    errors[0] = max(errors[0], least * isinstance(fit, Classes))
    exceptions = UNFORESEEN * channel.looseness(beliefs)
    exceptions *= errors[0] / (errors[0] + exceptions)
    errors[0] -= exceptions
    right = sound @ right + exceptions * wrong[0]
    odds = (errors @ wrong / right.clip(1e-290)).clip(max=1e12)
    likely: Any = channel.likeliest(beliefs, errors, rival)
    odds = _one_of_two(column, odds, likely) if column.numbers is None else _strays(column, odds)
    return Verdicts(odds, likely, right + errors @ wrong)


def _one_of_two(column: Column, odds: Floats, likely: Ints) -> Floats:
    """Two lone labels may each look like a slip for the other, but they cannot both be."""
    rows = np.full(len(column.counts) + 1, -1)
    lone = np.flatnonzero(column.counts[column.codes] == 1)
    rows[column.codes[lone]] = lone
    other = rows[likely]
    mutual = (other >= 0) & (other[other] == np.arange(len(odds)))
    return odds / (1 + mutual * odds[other])


def _strays(column: Column, odds: Floats) -> Floats:
    """A stray word is wrong, unless it is no number in disguise and others use it too."""
    if not column.strays.any():
        return odds
    texts = np.array(column.texts)
    worded = ~np.isin(texts, texts[~column.strays])
    habit = worded * column.spelling.real * (1 - 1 / column.counts.clip(1) ** 2)
    return np.where(column.strays[column.codes], (1 / habit.clip(1e-12) - 1)[column.codes], odds)


class _ClassChannel:
    def __init__(self, column: Column, candidates: Ints, slips: Floats, fit: Any) -> None:
        self.candidates, self.slips = candidates, slips
        counts, spelling, codes = column.counts, column.spelling, column.codes
        # A label that occurs once is judged by its spelling in `novelty`, and others in `real`.
        self.real = np.where(counts > 1, spelling.real.clip(1e-6), 1)[codes]
        self.sources = take(spelling.real, candidates, 0)
        shares = take(counts / len(codes), candidates, 0)
        shares[0] = np.where(counts > 1, (counts - 1) / len(codes), spelling.novelty)[codes]
        once = counts[codes] == 1
        self.misplaced, self.garbled = shares[0] * self.real * ~once, spelling.garbled[codes] * once
        self.kin = spelling.kin[codes].T
        self.crowding = (candidates != codes) * shares / (1 - shares).clip(1e-9)
        some = sample_of(len(codes))
        alone = _Beliefs(np.zeros((1, len(codes))), np.ones(len(codes))).take(some)

        def fitness(power: float) -> float:
            lifts = _lifts(fit, candidates, power)
            lifts[0, once] = lifts[0, once].clip(LEAST_NOVELTY)
            self.fitted = shares * lifts
            return rates(*self.chances(alone, some))[2]

        self.fitted = np.zeros(0)
        fitness(max(POWERS, key=fitness))

    def chances(self, beliefs: _Beliefs, rows: Any) -> tuple[Floats, Floats]:
        """Of the rows' values: if right; and if misplaced, misspelt or garbled."""
        true = beliefs.of(self.fitted[:, rows]).clip(max=1)
        misspelt = (true * self.slips[:, rows]).sum(axis=0)
        same = true[0] * self.real[rows]
        same += (true[1 : 1 + len(self.kin)] * self.kin[:, rows]).sum(axis=0)
        # A value is replaced by one of the others, which are few if it is itself common.
        others = 1 - true[0] + (true * self.crowding[:, rows]).max(axis=0)
        return same[None], np.stack([self.misplaced[rows] * others, misspelt, self.garbled[rows]])

    def looseness(self, beliefs: _Beliefs) -> float:
        """The share of the true values that are not their row's likeliest."""
        return float(1 - beliefs.of(self.fitted).max(axis=0).clip(max=1).mean())

    def likeliest(self, beliefs: _Beliefs, errors: Floats, rival: Any) -> Ints:
        ways = errors[0] * self.misplaced + errors[1] * self.slips + errors[2] * self.garbled
        weights = np.where(rival, beliefs.of(self.fitted) * self.sources * ways, -1)
        best = weights.argmax(axis=0), np.arange(weights.shape[1])
        return np.where(rival[best], self.candidates[best], -1)


def _lifts(fit: Classes, candidates: Ints, power: float) -> Floats:
    """How many times likelier each candidate is in its row than in any."""
    prior = take(fit.prior, fit.labels, 0)
    prior = np.column_stack([prior, 1 - prior.sum(axis=1)]).clip(1e-12)
    chances = prior * (fit.chances / prior) ** power
    sharp = replace(fit, chances=chances / chances.sum(axis=1, keepdims=True))
    return np.stack([sharp.chance(own) / take(fit.prior, own, 1) for own in candidates])


class _NumberChannel:
    def __init__(self, column: Column, candidates: Ints, slips: Floats, fit: Any) -> None:
        assert column.numbers is not None
        self.slips, self.expected = slips, fit.expected
        places = np.where(take(column.strays, candidates, True), -1, candidates)
        self.values = take(column.numbers, places)
        typical = np.subtract(*np.interp([0.75, 0.25], *fit.errors[::-1])) or np.ptp(fit.errors[0])
        self.found = number_chances(
            column.numbers, places, fit.expected, fit.scale * typical, column.amounts
        )
        self.factors = FACTORS[: len(self.found.scaled)]
        own, near = self.values[0], np.maximum(self.found.slack, 0.005 * np.abs(self.values[0]))
        changed = (self.values != own) & (own != 0)
        self.matches = [changed & (np.abs(k * self.values - own) < near) for k in self.factors]

    def chances(self, beliefs: _Beliefs, rows: Any) -> tuple[Floats, Floats]:
        """Of the rows' values: if right; and if misplaced, wild, or scaled by each factor."""
        found = self.found
        right = beliefs.witnessed[0] + beliefs.rest * found.right[rows]
        scaled = [
            beliefs.rest * own[rows] + (beliefs.witnessed * match[:, rows]).max(axis=0)
            for own, match in zip(found.scaled, self.matches, strict=True)
        ]
        return right[None], np.stack([found.misplaced[rows], found.wild[rows], *scaled])

    def looseness(self, beliefs: _Beliefs) -> float:
        """About the share of the variance that is unexplained, whatever a few wild values add."""
        spread = np.subtract(*np.nanquantile(self.values[0], [0.95, 0.05])) / 3 or np.inf
        misses = (((self.values[0] - self.expected) / spread) ** 2).clip(max=1)
        return float(min(np.nanmean(misses), 1 - beliefs.witnessed.max(axis=0).mean()))

    def likeliest(self, beliefs: _Beliefs, errors: Floats, rival: Any) -> Floats:
        found, stray = self.found, np.isnan(self.values[0])
        anyhow = np.where(stray, 1e-8, errors[0] * found.misplaced + errors[1] * found.wild)
        ways = anyhow + sum(rate * own for rate, own in zip(errors[2:], self.matches, strict=True))
        named = (beliefs.witnessed * ways + beliefs.of(found.plausible) * self.slips) * rival
        unnamed = beliefs.rest * np.vstack([anyhow, errors[2:, None] * found.scaled])
        values = np.vstack([self.expected, self.values[0] / self.factors[:, None], self.values])
        return values[np.vstack([unnamed, named]).argmax(axis=0), np.arange(len(stray))]
