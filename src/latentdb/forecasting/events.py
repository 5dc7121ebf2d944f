"""Which facts come next, and how many of something.

A cell's base rate says that the future repeats parts of the past: an earlier cell comes again, with
some of its labels drawn afresh. Trees learn the factor by which that is wrong. The base rate can be
sampled, so they need to see only cells that it draws, and those that occurred.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.columns import Predictor
from latentdb.errors import Error
from latentdb.forecasting.factors import Checkpoints
from latentdb.forecasting.history import last_before
from latentdb.forecasting.ledger import Asked, Ledger, Part
from latentdb.forecasting.likeness import habits, suitability
from latentdb.forecasting.profiles import DOUBT, SHAPES, Profiles
from latentdb.forecasting.streams import LIVES, Cycle
from latentdb.kernels import threads
from latentdb.tables import Cells, Floats
from latentdb.trees import Forest

NEW = 0.02
"""The chance that a fresh label is any label at all, and not one in proportion to its past."""
UNWEIGHED = 3
"""The last features are an age, the gap and the base rate, which are no ratios."""
CHUNK, TINY = 50_000, 1e-12
RECALLED = (2, 3)
"""The half-lives at which the base rate recalls earlier cells."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Events(Predictor):
    lives: tuple[float, ...]
    step: float
    reach: float
    """The longest gap that it learnt from."""
    sizes: tuple[int, ...]
    """The labels of each key at the fit."""
    seasons: tuple[Cycle, ...]
    shares: Floats
    """Of each way to recall a cell, as `ways` lists them."""
    checkpoints: Checkpoints
    blend: tuple[float, ...] = ()
    """For dense counts, the weights of the shapes of their longest cycle."""
    memory: tuple[float, ...] = (0.0, 0.0, 0.0, 1.0)
    """For those, the weights of a cell's rates at each half-life in its level."""
    slopes: tuple[float, ...] = ()
    """For those, the weights of the features in a first, linear correction."""
    forest: Forest | None = None
    dispersion: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """A count's variance is μ(1 + a) + μ²(b + c·log(1 + gap / step))."""

    @property
    def weights(self) -> dict[str, float]:
        return {"forecast": 1.0}

    @staticmethod
    def ways(ledger: Ledger) -> list[tuple[Part, int]]:
        kept = [part for part in ledger.parts if len(part.own) > 1]
        return [*((part, life) for part in kept for life in RECALLED), (Part((), ()), RECALLED[0])]

    def chances(self, ledger: Ledger, rates: dict[Part, Floats]) -> Floats:
        """Shape (cells, ways): the chance that each way draws the cell."""
        total, found = rates[Part((), ())].clip(TINY), []
        fresh = [
            (1 - NEW) * rates[Part((key,), (key,))][:, -1] / total[:, -1] + NEW / size
            for key, size in enumerate(self.sizes)
        ]
        for part, life in self.ways(ledger):
            others = [own for key, own in enumerate(fresh) if key not in part.own]
            kept = rates[part][:, life] / total[:, life] if part.own else np.ones(len(total))
            found.append(kept * np.prod(others, axis=0))
        return np.column_stack(found)

    def drawn(self, ledger: Ledger, cutoffs: Floats, rng: np.random.Generator) -> Cells:
        """A cell for each cutoff, from the base rate."""
        cells = np.empty((len(self.sizes), len(cutoffs)), np.int32)
        for key, size in enumerate(self.sizes):
            usual = ledger.recalled(cutoffs, self.lives[-1], rng)[key]
            cells[key] = np.where(
                rng.random(len(usual)) < NEW, rng.integers(size, size=len(usual)), usual
            )
        chosen = rng.choice(len(self.shares), len(cutoffs), p=self.shares)
        for at, (part, life) in enumerate(self.ways(ledger)):
            own = np.flatnonzero(chosen == at)
            earlier = ledger.recalled(cutoffs[own], self.lives[life], rng)
            for key, theirs in zip(part.own, part.theirs, strict=True):
                cells[key, own] = earlier[theirs]
        return cells

    def total(self, ledger: Ledger, times: Floats, cutoffs: Floats) -> Floats:
        """How much is expected in a step, over all cells."""
        asked = Asked(np.zeros((len(self.sizes), len(times)), np.int32), times, cutoffs)
        return ledger.rates(Part((), ()), asked, self.lives)[0][:, 1:3].mean(axis=1).clip(TINY)

    def described(self, ledger: Ledger, asked: Asked) -> tuple[Floats, Floats, Floats]:
        """The cells' features, their base rates, and their chances of being drawn."""
        found = {part: ledger.rates(part, asked, self.lives) for part in ledger.parts}
        rates = {part: own[0] for part, own in found.items()}
        chances = self.chances(ledger, rates)
        chance = chances @ self.shares
        base: Floats = chance * self.total(ledger, asked.times, asked.cutoffs)
        if self.blend:
            columns, base = self._cyclic(ledger, asked, found, base)
        else:
            columns = [chances / chance[:, None], *self._recurring(ledger, found, base)]
            columns += self._seasonal(ledger, asked, rates, self.seasons, [Part((), ())])
            columns += suitability(ledger, asked, self.lives, self.checkpoints)
            columns += habits(ledger, asked, self.lives)
        columns += [self.gaps(ledger, asked) / self.step, base]
        x = np.column_stack(columns).clip(-1e30, 1e30).astype(np.float32)
        return x, base.clip(TINY**2), chance

    def ready(self, ledger: Ledger) -> float:
        """The time after which a forecast has enough to go by: a whole cycle, if it needs one."""
        wait = self.seasons[-1].period + self.checkpoints.spacing if self.blend else 0
        return float(ledger.times[0] + wait)

    @staticmethod
    def gaps(ledger: Ledger, asked: Asked) -> Floats:
        return asked.times - last_before(ledger.moments, asked.cutoffs)

    def _recurring(self, ledger: Ledger, found: dict[Part, Any], base: Floats) -> Iterator[Floats]:
        """How often and how lately each part occurred, and its share of each larger group."""
        for part, (own, _, ages) in found.items():
            yield from (own[:, :-1] / (own[:, -1:] + TINY), own[:, -1])
            yield from [ages / self.step] * (len(part.own) > 1)
            yield from [own[:, 1:] / base[:, None]] * (len(part.own) == len(ledger.keys))
        rates = {part.own: own[0][:, 2] for part, own in found.items() if part.own == part.theirs}
        for a, b in itertools.permutations(filter(None, rates), 2):
            if set(b) < set(a) and len(b) + 1 == len(a):
                yield rates[a] / (rates[b] + 1e-4 * rates[()] + TINY)

    @staticmethod
    def _seasonal(
        ledger: Ledger, asked: Asked, rates: Any, seasons: Sequence[Cycle], parts: Sequence[Part]
    ) -> Iterator[Floats]:
        for cycle, part in itertools.product(seasons, parts):
            lives = tuple(cycle.period * n for n in (1 / 64, 1, 4, 16))
            own, steps, _ = ledger.rates(part, asked, lives, cycle)
            yield np.where(steps > 0, own / (rates[part][:, -1:] + TINY), np.nan)

    @property
    def other_seasons(self) -> list[Cycle]:
        """Those that the longest does not contain."""
        return [one for one in self.seasons if self.seasons[-1].period % one.period]

    def levels(
        self, ledger: Ledger, asked: Asked, rates: dict[Part, Floats]
    ) -> tuple[Floats, Floats, list[Floats]]:
        """As `Profiles.described`, but lastly each part's rates with the cycle taken out."""
        profiles = Profiles(ledger, asked, self.seasons, self.checkpoints)
        index, misfits, recalled = profiles.described(np.array(self.blend), [*rates], self.lives)
        return (
            index,
            misfits,
            [a / (b + 0.01) for a, b in zip(rates.values(), recalled, strict=True)],
        )

    def _cyclic(
        self, ledger: Ledger, asked: Asked, found: dict[Part, Any], base: Floats
    ) -> tuple[list[Floats], Floats]:
        """Trees are slow to learn a product, so the longest cycle is part of the base rate, and
        is taken out of the features."""
        rates = {part: own[0] for part, own in found.items() if part.own == part.theirs}
        parts, (index, misfits, levels) = list(rates), self.levels(ledger, asked, rates)
        weights, usual = found[parts[0]][1], [own @ np.array(self.memory) for own in levels]
        *changes, overall = (
            (own * weights + DOUBT) / (mean[:, None] * weights + DOUBT)
            for own, mean in zip(levels, usual, strict=True)
        )
        lasting = 1 / (1 + self.gaps(ledger, asked)[:, None] / np.maximum(self.lives, self.step))
        lasting[:, -2:] = 1
        shared = [(overall - 1) * lasting]
        own = [misfits - 1, *((one / overall - 1) * lasting for one in changes)]
        for cycle in self.other_seasons:
            *changes, overall = self._seasonal(ledger, asked, rates, [cycle], parts)
            shared.append(overall[:, -1] - 1)
            own += [one[:, 2:] / (overall[:, 2:] + 0.01) - 1 for one in changes]
        level = 0.97 * usual[0] + 0.03 * base
        return [*shared, *own, found[parts[0]][2] / self.step], level * (index + 0.01)

    def corrected(self, x: Floats, base: Floats) -> tuple[Floats, Floats]:
        """What the trees read, and the base rate after the linear correction.

        A history has few ups and downs of its whole level. Trees would learn each by heart, so
        they do not see the features that all cells share.
        """
        if not self.blend:
            return x, base
        change = np.nan_to_num(x[:, :-UNWEIGHED]) @ np.array(self.slopes)
        return x[:, LIVES + len(self.other_seasons) :], base * (1 + change).clip(0.05)

    def plain(self, ledger: Ledger, asked: Asked) -> Floats:
        """The baseline: a cell's own faded mean, with a little of its labels' frequencies."""

        def rate(*keys: int) -> Floats:
            return ledger.rates(Part(keys, keys), asked, self.lives)[0][:, 2]

        total = rate()
        shares = [(rate(k) + total / n) / (2 * total + TINY) for k, n in enumerate(self.sizes)]
        return 0.9 * rate(*range(len(self.sizes))) + 0.1 * total * np.prod(shares, axis=0)

    def expected(self, ledger: Ledger, asked: Asked) -> Floats:
        """Each cell's mean count, or the probability of a fact."""

        def some(part: slice) -> Floats:
            x, base, _ = self.described(ledger, asked.take(part))
            if not self.blend or len(self.slopes) == x.shape[1] - UNWEIGHED:
                x, base = self.corrected(x, base)
                if not self.forest or self.forest.accepts(x.shape[1]):
                    return base * np.exp(self.forest(x)[:, 0]) if self.forest else base
            raise Error("The model is damaged (a forecast is wrong). Fit again.")

        parts = [slice(at, at + CHUNK) for at in range(0, max(len(asked), 1), CHUNK)]
        with threads.limit():  # The first part fills the ledger's caches.
            rates = np.concatenate([some(parts[0]), *threads.each(some, parts[1:])])
        return rates / (1 + rates) if ledger.table.kind == "facts" else rates

    def counts(self, means: Floats, gaps: Floats) -> Any:
        """The negative binomial distribution of each count."""
        from scipy.stats import nbinom

        (a, b, c), means = self.dispersion, means.clip(TINY)
        excess = a + means * (b + c * np.log1p(gaps / self.step)) + 1e-6
        return nbinom(means / excess, 1 / (1 + excess))

    def is_whole(self, ledger: Ledger) -> bool:
        shares, sizes = self.shares, zip(self.sizes, ledger.shape, strict=True)
        mixed = (
            shares.shape == (len(self.ways(ledger)),)
            and shares.min() >= 0
            and abs(shares.sum() - 1) < 1e-9
        )
        timed = (
            len(self.lives) == LIVES and min(*self.lives, self.step, self.checkpoints.spacing) > 0
        )
        if self.blend and not (
            self.seasons and (len(self.blend), len(self.memory)) == (SHAPES, LIVES)
        ):
            return False
        return mixed and timed and min(self.dispersion) >= 0 and all(0 < a <= b for a, b in sizes)
