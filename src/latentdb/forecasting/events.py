"""Which facts come next, and how many of something.

A cell's base rate says that the future repeats parts of the past: an earlier cell comes again, with
some of its labels drawn afresh. Trees learn the factor by which that is wrong. The base rate can be
sampled, so they need to see only cells that it draws, and those that occurred.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentdb.columns import Predictor
from latentdb.errors import Error
from latentdb.forecasting.fitting import FEWEST_ROWS, lags_for
from latentdb.forecasting.history import half_lives, last_before
from latentdb.forecasting.learners import Lesson, later_splits
from latentdb.forecasting.ledger import Asked, Ledger, Part
from latentdb.forecasting.streams import LIVES, Cycle
from latentdb.forecasting.timeline import cycles, step_of
from latentdb.kernels import threads
from latentdb.solvers import Budget
from latentdb.tables import Cells, Floats
from latentdb.trees import Forest

FEWEST_TIMES, OCCASIONS = 8, 2000
CASES_A_SECOND, FEWEST_CASES, MOST_CASES = 5000, 5000, 400_000
NEGATIVES = 6
"""Drawn cells, for each that is expected to occur."""
NEW = 0.02
"""The chance that a fresh label is any label at all, and not one in proportion to its past."""
DENSE = 1.0
"""Where drawn cells hold more than this on average, their counts alone are learnt from."""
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
    dense: bool = False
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
        chance, total = chances @ self.shares, self.total(ledger, asked.times, asked.cutoffs)
        base, whole, everything = chance * total, ledger.parts[0], rates[Part((), ())]
        seasonal: list[Floats] = []
        for cycle in self.seasons:
            lives = tuple(cycle.period * n for n in (1 / 64, 1, 4, 16))
            for part in [Part((), ()), *(ledger.parts[-2::-1] if self.dense else ())]:
                own, steps, _ = ledger.rates(part, asked, lives, cycle)
                usual = rates[part][:, -1:] + TINY
                seasonal.append(np.where(steps > 0, own / usual, np.nan))
        if self.dense and self.seasons:
            # Trees are slow to learn a product, so the longest cycle is part of the base.
            overall = np.nan_to_num(seasonal[-len(ledger.parts)][:, 2], nan=1)
            usual, weight = rates[whole][:, -1] + 0.05 * base, steps[:, 2]
            trust = weight / (weight + 1 + 2 / (usual * overall + TINY))
            index = overall + trust * (np.nan_to_num(seasonal[-1][:, 2]) - overall) + 0.01
            base, seasonal = usual * index, [own / index[:, None] for own in seasonal]
        gaps = asked.times - last_before(ledger.moments, asked.cutoffs)
        columns = [gaps / self.step, base, chances / chance[:, None], *seasonal]
        for part, (own, _, ages) in found.items():
            columns += [own[:, :-1] / (own[:, -1:] + TINY), own[:, -1]]
            columns += [ages / self.step] if len(part.own) > 1 else []
            columns += [own[:, 1:] / base[:, None]] if len(part.own) == len(whole.own) else []
        # A cell's share of each larger group, and how far that is from chance.
        for a in ledger.parts:
            for b in ledger.parts:
                if (
                    b.own
                    and a.own == a.theirs
                    and b.own == b.theirs
                    and set(b.own) < set(a.own)
                    and len(b.own) + 1 == len(a.own)
                ):
                    columns.append(
                        rates[a][:, 2] / (rates[b][:, 2] + 1e-4 * everything[:, 2] + TINY)
                    )
        return (
            np.column_stack(columns).clip(-1e30, 1e30).astype(np.float32),
            base.clip(TINY**2),
            chance,
        )

    def expected(self, ledger: Ledger, asked: Asked) -> Floats:
        """Each cell's mean count, or the probability of a fact."""

        def some(part: slice) -> Floats:
            x, base, _ = self.described(ledger, asked.take(part))
            if self.forest and not self.forest.accepts(x.shape[1]):
                raise Error("The model is damaged (a forecast is wrong). Fit again.")
            return base * np.exp(self.forest(x)[:, 0]) if self.forest else base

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
        timed = len(self.lives) == LIVES and min(*self.lives, self.step) > 0
        return mixed and timed and min(self.dispersion) >= 0 and all(0 < a <= b for a, b in sizes)


def _occasions(ledger: Ledger, events: Events, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Times, the recent ones more often, each with a cutoff. Half are for the next step."""
    start, moments = ledger.times[0], ledger.moments
    moments = moments[moments > start]
    shares = np.exp2((moments - moments[-1]) / (np.ptp(moments) / 3)).cumsum()
    times = moments[shares.searchsorted((np.arange(OCCASIONS) + 0.5) / OCCASIONS * shares[-1])]
    lags = lags_for(times - start, events.reach, events.step, rng)
    return times, times - lags * (rng.random(OCCASIONS) < 2 / 3)


def _occurred(
    ledger: Ledger, times: Floats, cutoffs: Floats, share: float, rng: np.random.Generator
) -> Asked:
    """A share of what happened on each occasion. A cell comes in proportion to its count."""
    values = ledger.values.clip(max=1) if ledger.table.kind == "facts" else ledger.values
    before = np.append(0, values.cumsum())
    first, last = (before[ledger.times.searchsorted(times, side)] for side in ("left", "right"))
    own = np.repeat(np.arange(len(times)), rng.poisson(share * (last - first)))
    rows = before.searchsorted(first[own] + rng.random(len(own)) * (last - first)[own], "right") - 1
    return Asked(ledger.cells[:, rows], times[own], cutoffs[own])


def _mixed(events: Events, ledger: Ledger, occurred: Asked) -> Events:
    """The shares by EM. Each keeps a little, so that the trees meet all kinds of cell."""
    rates = {part: ledger.rates(part, occurred, events.lives)[0] for part in ledger.parts}
    chances, shares = events.chances(ledger, rates), events.shares
    for _ in range(30 * bool(len(occurred))):
        shares = shares * (chances / (chances @ shares)[:, None]).mean(axis=0)
    return replace(events, shares=0.95 * shares / shares.sum() + 0.05 / len(shares))


def fit_events(ledger: Ledger, name: str, seconds: float, budget: Budget, seed: int) -> Events:
    moments, rng = ledger.moments, np.random.default_rng(seed)
    if len(np.unique(ledger.times)) < FEWEST_TIMES or len(ledger.times) < FEWEST_ROWS:
        raise Error(
            f"{name} cannot be forecast: that needs {FEWEST_ROWS} rows, "
            f"at {FEWEST_TIMES} or more different times."
        )
    step, span = step_of(moments), float(np.ptp(moments))
    totals: Any = np.bincount(moments.searchsorted(ledger.times), ledger.values, len(moments))
    seasons = [Cycle(*own) for own in cycles(moments, totals, ledger.dated) if 3 * own[0] < span]
    ways = len(Events.ways(ledger))
    events = Events(
        table=name,
        column="",
        lives=half_lives(step, span),
        step=step,
        reach=max(span / 8, step),
        sizes=ledger.shape,
        seasons=tuple(sorted(seasons, key=lambda one: one.parts)[-3:]),
        shares=np.full(ways, 1 / ways),
    )
    times, cutoffs = _occasions(ledger, events, rng)
    count = int(
        np.clip(min(seconds * CASES_A_SECOND, 10 * len(ledger.times)), FEWEST_CASES, MOST_CASES)
    )
    happened = max(totals[moments.searchsorted(times)].sum(), 1)
    events = _mixed(events, ledger, _occurred(ledger, times, cutoffs, FEWEST_CASES / happened, rng))
    expected = events.total(ledger, times, cutoffs)
    share = count / (happened + NEGATIVES * expected.sum())

    def draws(means: Floats) -> Asked:
        own = np.repeat(np.arange(OCCASIONS), rng.poisson(means))
        return Asked(events.drawn(ledger, cutoffs[own], rng), times[own], cutoffs[own])

    cases = draws(share * NEGATIVES * expected)
    values, facts = ledger.values_of(cases), ledger.table.kind == "facts"
    events = replace(events, dense=not facts and bool(values.mean() > DENSE))
    if not events.dense:
        others, own = (
            cases.take(values == 0) if facts else cases,
            _occurred(ledger, times, cutoffs, share, rng),
        )
        cases = Asked(
            *(
                np.hstack(pair)
                for pair in zip(vars(others).values(), vars(own).values(), strict=True)
            )
        )
    parts = [
        events.described(ledger, cases.take(slice(at, at + CHUNK)))[:2]
        for at in range(0, len(cases), CHUNK)
    ]
    x, base = map(np.concatenate, zip(*parts, strict=True))
    drawn = np.arange(len(cases)) < (len(cases) if events.dense else len(others))
    y = values / base + 1e-9 if events.dense else (~drawn).astype(int)
    splits = later_splits(cases.times, [float(np.quantile(cases.times, 0.8, method="lower"))])
    if not splits or budget.spent():
        return events
    lesson = Lesson(
        "trees",
        "poisson" if events.dense else "log_loss",
        min(len(cases), 3 * len(ledger.times)),
        seed,
        budget,
    )
    forest, z = lesson.learn(x, y, splits)
    assert isinstance(forest, Forest)
    shift = 0 if events.dense else np.log(NEGATIVES)
    events, later = (
        replace(events, forest=replace(forest, start=forest.start + shift)),
        splits[0][1],
    )
    if facts:
        return events
    # Only the drawn cells were chosen without a look at what they held.
    tested = np.flatnonzero(later)[drawn[later]][:: 1 + later.sum() // 20_000]
    means = np.zeros(len(cases))
    means[later] = base[later] * np.exp(z + shift)
    return _dispersed(events, means[tested], values[tested], x[tested, 0] * step)


def _dispersed(events: Events, means: Floats, values: Floats, gaps: Floats) -> Events:
    from scipy.optimize import minimize

    def with_(logs: Floats) -> Events:
        return replace(events, dispersion=tuple(np.exp(logs).tolist()))

    def loss(logs: Floats) -> float:
        return -float(with_(logs).counts(means, gaps).logpmf(np.round(values)).clip(-50).mean())

    return with_(minimize(loss, np.full(3, -3.0), bounds=[(-12, 6)] * 3, options={"maxiter": 25}).x)
