"""The path of a table of facts or counts: draw cases, learn on the earlier, test on the later."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentdb import metrics
from latentdb.errors import Error
from latentdb.forecasting.cases import FEWEST_ROWS, lags_for
from latentdb.forecasting.cycles import cycles
from latentdb.forecasting.events import CHUNK, UNWEIGHED, Events
from latentdb.forecasting.factors import Checkpoints
from latentdb.forecasting.fitting import track_of
from latentdb.forecasting.history import half_lives
from latentdb.forecasting.learners import Lesson, later_splits
from latentdb.forecasting.ledger import Asked, Ledger
from latentdb.forecasting.profiles import Profiles
from latentdb.forecasting.streams import Cycle
from latentdb.forecasting.timeline import step_of
from latentdb.solvers import Budget
from latentdb.tables import Floats
from latentdb.trees import Forest

FEWEST_TIMES, OCCASIONS = 8, 2000
CASES_A_SECOND, FEWEST_CASES, MOST_CASES = 5000, 5000, 400_000
NEGATIVES = 6
"""Drawn cells, for each that is expected to occur."""
DENSE = 1.0
"""Where drawn cells hold more than this on average, their counts alone are learnt from."""
MOST_RATIO = 20
"""Of a count to its base rate. A few cells that come to life must not outweigh all others."""
ENOUGH = 10
"""A count's ratio to its mean gets no more exact above this, since the mean is not."""


@dataclass(frozen=True, eq=False)
class FittedEvents:
    events: Events
    metrics: dict[str, float]
    """On the latest times."""
    track: dict[str, list[Any]]
    """Over those, the table's total as forecast and as it happened."""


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


def _shares(guesses: Floats, values: Floats) -> tuple[float, ...]:
    """The weights, adding up to 1, under which the guesses come nearest to some counts."""
    from scipy.optimize import nnls

    means = guesses.mean(axis=1) + 1
    sizes = (means + means**2 / ENOUGH) ** -0.5
    found = nnls(guesses * sizes[:, None], values * sizes)[0] + 1e-3
    return tuple((found / found.sum()).tolist())


def _blended(events: Events, ledger: Ledger, cases: Asked) -> Events:
    """The latest cases choose among the shapes of the cycle, and then among the half-lives."""
    cases, whole = cases.take(cases.times >= np.quantile(cases.times, 0.5)), ledger.parts[0]
    rates, values = ledger.rates(whole, cases, events.lives)[0], ledger.values_of(cases)
    shapes = Profiles(ledger, cases, events.seasons, events.checkpoints).shapes()
    events = replace(events, blend=_shares(shapes * rates[:, -1:], values))
    index, _, (levels,) = events.levels(ledger, cases, {whole: rates})
    return replace(events, memory=_shares(levels * index[:, None], values))


def _sloped(events: Events, x: Floats, base: Floats, values: Floats, rows: int) -> Events:
    """What has been above its usual rate is never taken to fall below it. Few `rows` say little."""
    from scipy.optimize import lsq_linear

    sizes = np.sqrt(base.clip(max=ENOUGH))
    design = np.nan_to_num(x[:, :-UNWEIGHED]) * sizes[:, None]
    ridge = np.diag(np.linalg.norm(design, axis=0) * np.sqrt(2 * FEWEST_ROWS / rows))
    wanted = np.append(((values / base).clip(max=MOST_RATIO) - 1) * sizes, np.zeros(len(ridge)))
    found = lsq_linear(np.vstack([design, ridge]), wanted, (0, 1.5), "bvls")
    return replace(events, slopes=tuple(found.x.tolist()))


def _luck(cases: Asked, base: Floats, values: Floats) -> Floats:
    """How far the other cells of each case's occasion were from their base rates."""
    own = np.unique_inverse(cases.times + 1j * cases.cutoffs)[1]
    found, expected = (np.bincount(own, one)[own] - one + 20 * ENOUGH for one in (values, base))
    return found / expected


def _unfitted(ledger: Ledger, name: str, totals: Floats) -> Events:
    moments, ways = ledger.moments, len(Events.ways(ledger))
    step, span = step_of(moments), float(np.ptp(moments))
    seasons = [Cycle(*own) for own in cycles(moments, totals, ledger.dated) if 3 * own[0] < span]
    return Events(
        table=name,
        column="",
        lives=half_lives(step, span),
        step=step,
        reach=max(span / 8, step),
        sizes=ledger.shape,
        seasons=tuple(sorted(seasons, key=lambda one: one.parts)[-3:]),
        shares=np.full(ways, 1 / ways),
        checkpoints=Checkpoints.over(moments),
    )


def fit_events(
    ledger: Ledger, name: str, seconds: float, budget: Budget, seed: int
) -> FittedEvents:
    moments, rng = ledger.moments, np.random.default_rng(seed)
    if len(np.unique(ledger.times)) < FEWEST_TIMES or len(ledger.times) < FEWEST_ROWS:
        raise Error(
            f"{name} cannot be forecast: that needs {FEWEST_ROWS} rows, "
            f"at {FEWEST_TIMES} or more different times."
        )
    totals: Any = np.bincount(moments.searchsorted(ledger.times), ledger.values, len(moments))
    events, facts = _unfitted(ledger, name, totals), ledger.table.kind == "facts"
    times, cutoffs = _occasions(ledger, events, rng)
    count = np.clip(min(seconds * CASES_A_SECOND, 10 * len(ledger.times)), FEWEST_CASES, MOST_CASES)
    happened = max(totals[moments.searchsorted(times)].sum(), 1)
    events = _mixed(events, ledger, _occurred(ledger, times, cutoffs, FEWEST_CASES / happened, rng))
    expected = events.total(ledger, times, cutoffs)
    share = count / (happened + NEGATIVES * expected.sum())
    own = np.repeat(np.arange(OCCASIONS), rng.poisson(share * NEGATIVES * expected))
    cases = Asked(events.drawn(ledger, cutoffs[own], rng), times[own], cutoffs[own])
    occurred, values = _occurred(ledger, times, cutoffs, share, rng), ledger.values_of(cases)
    dense = not facts and values.mean() > DENSE
    if dense:
        seasons = events.seasons or (Cycle(events.step, 1),)
        events = _blended(replace(events, seasons=seasons), ledger, cases)
        cases = cases.take(cases.cutoffs > events.ready(ledger))
    else:
        cases = (cases.take(values == 0) if facts else cases).joined(occurred)
    drawn = np.arange(len(cases)) < len(cases) - len(occurred) * (not dense)
    parts = (cases.take(slice(at, at + CHUNK)) for at in range(0, len(cases), CHUNK))
    described = [events.described(ledger, part) for part in parts]
    x, base, chance = map(np.concatenate, zip(*described, strict=True))
    values = ledger.values_of(cases)
    del described
    y: Any = (~drawn).astype(int)
    if dense:
        events = _sloped(events, x, base, values, len(ledger.times))
        x, base = events.corrected(x, base)
        # A single series is all level, and leaves the trees nothing to learn.
        ratios = (values / base).clip(1e-9, MOST_RATIO)
        y = ratios / _luck(cases, base, values) if ledger.size > 1 else 1 + 0 * base
    start = float(np.quantile(cases.times, 0.8, method="lower"))
    if not (splits := later_splits(cases.times, [start])) or budget.spent():
        return FittedEvents(events, {}, {})
    rows = min(len(cases), (1 if dense else 3) * len(ledger.times))
    shift = 0 if dense else np.log(NEGATIVES)
    lesson = Lesson("trees", "poisson" if dense else "log_loss", rows, seed, budget)
    forest, z = lesson.learn(x, y, splits)
    assert isinstance(forest, Forest)
    events = replace(events, forest=replace(forest, start=forest.start + shift))
    later = splits[0][1]
    cases, values, drawn = cases.take(later), values[later], drawn[later]
    means = base[later] * np.exp(z + shift)
    means = means / (1 + facts * means)
    # How many cells each case stands for. Of sparse ones, those that were drawn speak for zeros.
    drawing = NEGATIVES * chance[later] * events.total(ledger, cases.times, cases.cutoffs)
    weights = np.where(drawn, (dense | (values == 0)) / drawing, 1 / values.clip(1e-9)) / share
    times, repeats = np.unique(times[times >= start], return_counts=True)
    said = np.bincount(times.searchsorted(cases.times), weights * means, len(times)) / repeats
    track = track_of(times, said, totals[moments.searchsorted(times)], ledger.dated)
    weights /= ledger.size * repeats.sum()
    both = {"": means, "baseline_": events.plain(ledger, cases)}
    if facts:
        found = {
            f"{n}auprc": metrics.average_precision(values, m, weights) for n, m in both.items()
        }
        return FittedEvents(events, found, track)
    found = {
        f"{n}deviance": metrics.poisson_deviance(values, m, weights) * weights.sum()
        for n, m in both.items()
    }
    # Only the drawn cells were chosen without a look at what they held.
    some = np.flatnonzero(drawn)[:: 1 + len(drawn) // 20_000]
    events = _dispersed(events, means[some], values[some], events.gaps(ledger, cases)[some])
    return FittedEvents(events, found, track)


def _dispersed(events: Events, means: Floats, values: Floats, gaps: Floats) -> Events:
    from scipy.optimize import minimize

    def with_(logs: Floats) -> Events:
        return replace(events, dispersion=tuple(np.exp(logs).tolist()))

    def loss(logs: Floats) -> float:
        return -float(with_(logs).counts(means, gaps).logpmf(np.round(values)).clip(-50).mean())

    return with_(
        minimize(
            loss, np.full(3, -3.0), bounds=[(-12, 6)] * 3, options={"maxiter": 25, "eps": 1e-3}
        ).x
    )
