"""One outlook's path: draw cases with gaps, screen, learn on the earlier, test on the later."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentdb.columns import Classes, Numbers, Target
from latentdb.columns.blending import least_errors
from latentdb.columns.fitting import baseline, metrics_of
from latentdb.columns.network import softmax
from latentdb.columns.spread import knots_of, learn_spread
from latentdb.features.votes import Mask
from latentdb.forecasting.cases import (
    FEWEST_ROWS,
    can_learn,
    cases_for,
    drawn,
    known_times,
    starts_of,
    too_little,
)
from latentdb.forecasting.history import half_lives, last_before
from latentdb.forecasting.learners import Lesson, Split, later_splits
from latentdb.forecasting.outlook import ClassOutlook, Guess, NumberOutlook, Outlook, Question
from latentdb.forecasting.screening import has_many_classes, screened
from latentdb.forecasting.streams import Cases, Past, Series
from latentdb.forecasting.timeline import is_dated, is_timed, step_of
from latentdb.forecasting.wording import moment
from latentdb.solvers import Budget
from latentdb.tables import Floats
from latentdb.trees import Loss

SCREENED = 6000
MOST_COMMON = 10
POINTS = 60
FAR = 1e300


def _lead(target: Target, times: Floats) -> float:
    past = Past(target, Cases(*np.zeros((4, 0))), (), 1.0)
    timed = (name for name in target.view.records if is_timed(target.view, name))
    latest = max(np.fmax.reduce(past.times(name), initial=-FAR) for name in timed)
    return float(latest - np.nanmax(times))


@dataclass(frozen=True, eq=False)
class _Course:
    """What all of an outlook's learners share."""

    past: Past
    splits: Sequence[Split]
    seed: int
    budget: Budget

    @property
    def later(self) -> Any:
        return np.concatenate([np.flatnonzero(later) for _, later in self.splits])

    def lesson(self, kind: Any, loss: Loss, share: float) -> Lesson:
        rows = len(np.unique(self.past.cases.rows))
        return Lesson(kind, loss, rows, self.seed, self.budget.share(share))


@dataclass(frozen=True, eq=False)
class FittedOutlook:
    outlook: Outlook
    metrics: dict[str, float]
    """On the held-out cases."""
    track: dict[str, list[Any]]
    """Over those cases' times, the mean forecast beside what happened; empty for many classes."""


def fit_outlook(
    target: Target, question: Question, seconds: float, budget: Budget, seed: int
) -> FittedOutlook:
    """`seconds` of one core decide how much is tried."""
    times, rng = known_times(target), np.random.default_rng(seed)
    if not can_learn(target):
        raise too_little(target)
    known, span = ~np.isnan(times), float(np.nanmax(times) - np.nanmin(times))
    step = max(step_of(times), span / 2000)
    count = cases_for(int(known.sum()), seconds) // (3 if has_many_classes(target) else 1)
    cases = drawn(times, count, question.horizon, step, _lead(target, times), rng)
    starts = starts_of(cases.times, int(known.sum()))
    splits, lives = later_splits(cases.times, starts), half_lives(step, span)
    if not splits:
        raise too_little(target)
    earlier = np.flatnonzero(splits[len(splits) // 2][0])
    sample = cases.take(earlier[:: 1 + len(earlier) // SCREENED])
    design, series = screened(Past(target, sample, lives, step), question.lacking)
    course = _Course(design.past(target, cases), splits, seed, budget)
    tested = cases.take(course.later)
    gaps = tested.times - last_before(times, tested.own_cutoffs)
    shared: dict[str, Any] = {"question": question, "design": design, "reach": float(gaps.max())}
    some = tested.take(slice(None, None, 1 + len(tested) // SCREENED))
    newcomers = design.newcomers(design.of(design.past(target, some)))
    shared["met_newcomers"] = len(np.unique(some.rows[newcomers])) >= FEWEST_ROWS
    outlook: Outlook
    answers: Numbers | Classes
    if target.is_numeric:
        outlook, answers = _numbers(shared, course, known)
    else:
        outlook, answers = _classes(shared, course, series)
    found = metrics_of(answers, target, tested.rows)
    plain = _unaided(target, times < starts[0], len(tested))
    found |= {f"baseline_{n}": value for n, value in metrics_of(plain, target, tested.rows).items()}
    return FittedOutlook(outlook, found, _track(course.past, tested, answers))


def _track(past: Past, tested: Cases, answers: Numbers | Classes) -> dict[str, list[Any]]:
    if has_many_classes(past.target):
        return {}
    ones = np.ones(len(tested), int)
    said = answers.expected if isinstance(answers, Numbers) else answers.chance(ones)
    dated = is_dated(past.view, past.target.table)
    return track_of(tested.times, said, past.outcomes[tested.rows], dated)


def track_of(times: Floats, said: Floats, happened: Floats, dated: bool) -> dict[str, list[Any]]:
    """The means of some forecasts and of what happened, at up to `POINTS` times."""
    moments, ranks = np.unique(times, return_inverse=True)
    points = ranks * min(POINTS, len(moments)) // len(moments)
    lines = {"time": times, "forecast": said, "happened": happened}
    means = {name: np.bincount(points, own) / np.bincount(points) for name, own in lines.items()}
    shown = [moment(time, dated) if dated else time for time in means["time"].tolist()]
    return {name: own.tolist() for name, own in means.items()} | {"time": shown}


def _unaided(target: Target, voters: Mask, count: int) -> Any:
    plain = baseline(target, voters)
    return plain.answer(plain.inputs(target, np.full(count, -1), voters))


def _limits(values: Floats) -> tuple[float, float]:
    """The future may set records, unless the column has often stopped at the same value."""
    least, most = values.min(), values.max()
    firm = [(values == end).sum() >= max(3, len(values) / 500) for end in (least, most)]
    return float(least if firm[0] else 0 if least >= 0 else -FAR), float(most if firm[1] else FAR)


def _numbers(shared: dict[str, Any], course: _Course, known: Mask) -> tuple[Outlook, Numbers]:
    target, rows, later = course.past.target, course.past.cases.rows, course.later
    x, y, plain = shared["design"].of(course.past), target.numbers[rows], baseline(target, known)
    y = np.clip(y, *plain.fences)  # type: ignore[attr-defined]
    outlook = NumberOutlook(
        **shared,
        centre=float(y.mean()),
        unit=float(y.std()) or 1.0,
        limits=_limits(target.numbers[known]),
        whole=plain.whole,  # type: ignore[attr-defined]
        anchor=0,
        errors=np.zeros(0),
    )
    earlier = course.splits[-1][0]
    outlook = min(
        (replace(outlook, anchor=at) for at in outlook.design.levels),
        key=lambda one: np.abs(one.anchored(x) - y)[earlier].mean(),
    )
    guesses = [Guess(None, "relative")]
    opinions = [outlook.opinion(guesses[0], x[later])]
    lessons: list[Any] = [
        ("linear", "relative"),
        ("trees", "plain"),
        ("trees", "relative"),
        ("linear", "plain"),
    ]
    for at, (kind, frame) in enumerate(lessons):
        if course.budget.spent() or not np.ptp(y):
            break
        ratios = kind == "trees" and outlook.amounts and (frame == "relative" or y.std() > y.mean())
        guess = Guess(None, frame, bool(ratios))
        own, origin, unit = outlook.framed(guess, x)
        lesson = course.lesson(
            kind, "poisson" if ratios else "squared_error", min(1, 2 / (len(lessons) - at))
        )
        learner, z = lesson.learn(own, (y - origin) / unit + 1e-9, course.splits)
        guesses.append(replace(guess, learner=learner))
        opinions.append(outlook.opinion(guess, x[later], z))
    said, x, y = np.column_stack(opinions), x[later], y[later]
    outlook = _with_power(outlook, np.median(said, axis=1), x, y)
    weights = _blend(
        (said - y[:, None]) / np.sqrt(outlook.typical(np.median(said, axis=1), x))[:, None]
    )
    weighed = (replace(one, weight=float(w)) for one, w in zip(guesses, weights, strict=True))
    outlook = replace(outlook, guesses=tuple(one for one in weighed if one.weight))
    said = said[:, weights > 0]
    expected = said @ outlook.weights
    typical = outlook.typical(expected, x)
    errors = (target.numbers[rows[later]] - expected) / typical
    times, past = course.past.cases.times[later], course.past
    gaps = times - past.frontier(target.table)[later]
    outlook = _with_drift(replace(outlook, tested=float(np.ptp(times)) + past.step), errors, gaps)
    errors /= (widening := outlook.widening(gaps))
    # Rows that are near in time share their luck, so each half has whole periods.
    odd = np.unique(times, return_inverse=True)[1]
    odd = odd * 4 // (odd.max() + 1) % 2 == 1
    spread, scale = learn_spread(outlook.doubts(x, said, gaps), errors, odd, course.budget)
    outlook = replace(outlook, spread=spread, errors=knots_of(errors / scale))
    return outlook, outlook.numbers(expected, typical * widening * scale)


def _with_drift(outlook: NumberOutlook, errors: Floats, gaps: Floats) -> NumberOutlook:
    """That which makes the errors likeliest. Long gaps overlap one another, and so count less."""
    weights = 1 / (gaps + outlook.tested / 50)

    def misfit(own: NumberOutlook) -> float:
        sizes = own.widening(gaps)
        mean = np.average(np.abs(errors) / sizes, weights=weights)
        return float(np.log(mean + 1e-12) + np.average(np.log(sizes), weights=weights))

    drifts = np.append(0, np.geomspace(0.03 * outlook.design.step / gaps.max(), 10, 40))
    return min((replace(outlook, drift=drift) for drift in drifts.tolist()), key=misfit)


def _with_power(outlook: NumberOutlook, expected: Floats, x: Floats, y: Floats) -> NumberOutlook:
    """That which makes the errors likeliest, if they follow Laplace's distribution."""

    def misfit(own: NumberOutlook) -> float:
        typical = own.typical(expected, x)
        return float(
            np.log(np.abs((y - expected) / typical).mean() + 1e-12) + np.log(typical).mean()
        )

    powers = (0.0, 0.5, 1.0) if outlook.amounts else (0.0,)
    return min((replace(outlook, power=power) for power in powers), key=misfit)


def _blend(errors: Floats) -> Floats:
    """Weights that add up to 1. One period says little about which of two like guesses is the
    better, so those that come near the best share half of the weight equally."""
    sizes = np.linalg.norm(errors, axis=0)
    near = sizes <= 1.05 * sizes.min()
    weights = least_errors(errors) + near / near.sum()
    weights *= weights > 0.04
    return weights / weights.sum()


def _classes(
    shared: dict[str, Any], course: _Course, series: Sequence[Series]
) -> tuple[Outlook, Classes]:
    from scipy.optimize import minimize

    past, later = course.past, course.later
    target, labels = past.target, past.target.labels[past.cases.rows]
    # The prior must not know the held-out labels, or it would flatter the rare ones.
    counts = np.bincount(labels[course.splits[-1][0]], minlength=target.size)
    counts = counts + 0.02 * counts.sum() / target.size
    many = has_many_classes(target)
    common = np.argsort(-counts, kind="stable")[:MOST_COMMON] if many else np.arange(2)
    outlook = ClassOutlook(
        **shared,
        common=common.astype(np.int32),
        prior=counts / counts.sum(),
        series=tuple(series) * many,
    )
    slots, x = outlook.examples(past)
    prior, true = outlook.priors(slots, target.size), slots == labels[:, None]
    true = np.column_stack([true, ~true.any(axis=1)])
    y: Any = labels
    splits = course.splits
    if many:
        possible, y = (prior > 0).ravel(), true.ravel().astype(int)
        each = prior.shape[1]
        splits = [(a.repeat(each) & possible, b.repeat(each) & possible) for a, b in splits]
        splits, x, y = [(a[possible], b[possible]) for a, b in splits], x[possible], y[possible]
    guesses, opinions, prior = [Guess(None)], [0 * prior[later]], prior[later]
    for kind, share in (("linear", 0.4), ("trees", 1)):
        if course.budget.spent():
            break
        learner, z = course.lesson(kind, "log_loss", share).learn(x, y, splits)
        if many:
            z, said = np.zeros(prior.shape), z
            z[prior > 0] = said
        guesses.append(Guess(learner))
        opinions.append(outlook.opinion(z, prior))
    said, truth = np.array(opinions), true[later]
    rows = len(np.unique(past.cases.rows[later]))
    even = np.full(len(said), 1 / max(len(said) - 1, 1))

    def loss(weights: Floats) -> float:
        """A few rows' worth of belief keeps the weights near equal."""
        chances = softmax(np.log(prior + 1e-300) + np.tensordot(weights, said, 1))
        return float(
            -np.log(chances[truth] + 1e-12).mean() + 5 / rows * np.sum((weights - even) ** 2)
        )

    weights = minimize(loss, even, bounds=[(0, 2)] * len(said), options={"maxiter": 20}).x
    weighed = (replace(one, weight=float(w)) for one, w in zip(guesses, weights, strict=True))
    outlook = replace(outlook, guesses=tuple(weighed))
    return outlook, outlook.classes(slots[later], said, target.size)
