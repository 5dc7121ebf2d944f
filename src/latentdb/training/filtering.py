"""Fitting a graph filter: hidden facts decide how its parts blend."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.kernels import threads
from latentdb.models import Layout
from latentdb.models.filters import EASE, SIDES, Matrix, bent, by_neighbour
from latentdb.solvers import LBFGS, Budget
from latentdb.tables import Database, Floats, Ints
from latentdb.training.filter_parts import Parts, degrees_of, levels_of
from latentdb.training.job import Job, Trained

HIDDEN, MOST_HIDDEN, ZEROS_A_FACT = 0.1, 60_000, 5
"""The share of the facts that the blend is learnt on, their most, and the zeros drawn for each."""
STEPS = 60


@dataclass(frozen=True)
class Blend:
    """m = gain·bent(Σ_groups scale·weights·parts) + offsets·(1, x, y), with a group for the rows'
    neighbours, the columns' and the bands. x and y are the `levels_of` of a cell's row and column,
    and a group's scale is exp(powers·(x, y))."""

    gain: Floats
    offsets: Floats
    powers: Floats
    weights: Floats

    @classmethod
    def of(cls, vector: Floats) -> "Blend":
        gain, offsets, powers, weights = np.split(np.float32(vector), [1, 4, 10])
        return cls(gain, offsets, powers.reshape(3, 2), weights.reshape(3, -1))


USUAL = np.r_[28, 0, 0.4, 0.4, [-0.25] * 6, [0, 0, 0, 0, 50, 10, 0, 20] * 2, [80] * 8]
"""The blend that hidden facts move away from, if there are enough of them."""


def _draw_zeros(
    parts: Parts, count: int, rng: np.random.Generator
) -> tuple[Ints, Callable[[Ints], Floats]]:
    """Places, most of them where neighbours have facts, and a function that tells how often any
    place is drawn on average."""
    drawn, chances, shape = [], [], parts.ones[0].shape
    for side, (ones, found) in enumerate(zip(parts.ones, parts.found, strict=True)):
        weights = np.abs(parts.weights[side][-1])
        masses = np.cumsum(weights * degrees_of(ones)[found], dtype=float)
        links = np.searchsorted(masses, np.sort(rng.random(count * bool(masses[-1]))) * masses[-1])
        near = found.ravel()[links]
        across = ones.indices[rng.integers(ones.indptr[near], ones.indptr[near + 1])]
        drawn.append(np.stack([links // found.shape[1], across])[:: 1 - 2 * side])
        chances.append(by_neighbour(found, weights * (count / (masses[-1] or 1))))
    shares = [(np.diff(ones.indptr) + 1) / (ones.nnz + ones.shape[0]) for ones in parts.ones]
    drawn.append(np.stack([rng.choice(n, count, p=p) for n, p in zip(shape, shares, strict=True)]))

    def rates(places: Ints) -> Floats:
        linked = threads.each(lambda side: parts.through(side, chances[side], places), range(2))
        return sum(linked, count * shares[0][places[0]] * shares[1][places[1]])

    return np.hstack(drawn), rates


def _learn_blend(matrix: Matrix, job: Job, budget: Budget) -> tuple[Floats, list[float]]:
    """From parts that are made without some facts, by the log loss of finding those. With the
    blend comes the loss at each step."""
    from scipy.optimize import minimize

    settings, rng = job.settings, np.random.default_rng(job.settings.seed)
    whole = matrix.sides(matrix.facts)[0]
    places = np.array(whole.nonzero())
    hidden = rng.random(whole.nnz) < min(HIDDEN, MOST_HIDDEN / whole.nnz)
    start = np.r_[USUAL[0], np.log(HIDDEN * whole.nnz / math.prod(whole.shape)), USUAL[2:]]
    if settings.iterations == 0 or budget.spent() or hidden.all() or not hidden.any():
        return start, []
    ones = matrix.sides(matrix.cells(places[:, ~hidden]))
    parts = Parts.of(ones, job.recipe, settings.seed, budget.share(0.8))
    zeros, rates = _draw_zeros(parts, max(ZEROS_A_FACT * hidden.sum() // 3, 1000), rng)
    zeros = zeros[:, whole[zeros[0], zeros[1]] == 0]
    places = np.hstack([places[:, hidden], zeros]).astype(np.int32, order="C")
    true, rate = np.arange(places.shape[1]) < hidden.sum(), rates(places)
    # Cells that are seldom drawn lie far from the top, and count less whether true or not.
    focus = np.minimum(rate / np.median(rate[true]), 1) ** 2
    weights = np.float32(focus / np.where(true, 1, rate))
    features = parts.at(places)
    levels = np.array([np.ones(len(true)), *map(np.take, map(levels_of, ones), places)], np.float32)
    # In these units the loss curves about equally along every axis, and a prior of 1 is weak.
    spreads = np.sqrt(np.square(features[..., true]).mean(axis=2)).ravel()
    units = np.r_[16, np.ones(9), 1 / np.maximum(spreads, 0.01)]

    def loss(step: Floats) -> tuple[float, Floats]:
        blend = Blend.of(start + units * step)
        scales = np.exp(blend.powers @ levels[1:])
        sums = scales * (blend.weights[:, None] @ features)[:, 0]
        total = sums.sum(axis=0)
        curved = bent(total)
        m = blend.gain * curved + blend.offsets @ levels
        softplus = np.maximum(m, 0) + np.log1p(np.exp(-np.abs(m)))
        slope = weights * (np.exp(m - softplus) - true)
        inner = slope * blend.gain * (1 - curved**2) / (16 * (1 + np.abs(total)))
        gradient = np.r_[
            slope @ curved,
            levels @ slope,
            ((sums * inner) @ levels[1:].T).ravel(),
            (features @ (scales * inner)[..., None]).ravel(),
        ]
        value = np.sum(weights * (softplus - true * m), dtype=float)
        return value + step @ step / 2, units * gradient + step

    losses: list[float] = []

    def stepped(intermediate_result: Any) -> None:
        losses.append(float(intermediate_result.fun))
        budget.report(len(losses), losses[-1])
        if budget.spent():
            raise StopIteration

    steps = {"maxiter": settings.iterations or STEPS, "maxcor": 30}
    best = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", callback=stepped, options=steps)
    return start + units * best.x, losses


def _arrays(matrix: Matrix, parts: Parts, blend: Blend) -> Iterator[tuple[tuple[str, ...], Floats]]:
    """The scorers' blocks by the ends of their names, with the blend multiplied in."""
    table, gains = matrix.table, np.zeros(parts.factors[0].shape[1], np.float32)
    for band, weight in zip(parts.bands, blend.weights[2], strict=True):
        gains[band] = weight
    for side, name in enumerate(SIDES):
        scales = np.exp(blend.powers[:, side, None] * levels_of(parts.ones[side]))
        pairs = zip(blend.weights[side].reshape(-1, 2, 1, 1), parts.variants(side), strict=True)
        both: Any = sum(weights * np.array(variant) for weights, variant in pairs)
        forward = both[0] * scales[side, :, None]
        backward = both[1] * scales[side, parts.found[side]]
        yield (name, "links"), np.column_stack([forward, backward, scales[1 - side]])
        shares = np.sqrt(np.abs(gains)) * (np.sign(gains) if side else 1)
        yield (name, "factor"), parts.factors[side] * shares * scales[2, :, None]
    yield ("gain",), blend.gain
    yield ("intercept",), blend.offsets[:1]
    for key, name in enumerate(table.keys):
        counts = np.bincount(matrix.facts[key], minlength=table.shape[key]) + 1.0
        power = blend.offsets[2 if key == matrix.key else 1]
        yield ("bias", name), power * np.log(counts / counts.mean())


def _member(
    database: Database, recipe: Recipe, blends: Sequence[Floats], seed: int, budget: Budget
) -> Member:
    names, rows, values = Layout().within(recipe.model.name), {}, {}
    for n, (table, blend) in enumerate(zip(database.tables, blends, strict=True)):
        matrix, share = Matrix(table), budget.share(1 / (len(blends) - n))
        parts = Parts.of(matrix.sides(matrix.facts), recipe, seed, share)
        for side, found in zip(SIDES, parts.found, strict=True):
            rows[names.name(table.name, side, "links")] = np.asarray(found.T, np.int32)
        for words, array in [*_arrays(matrix, parts, Blend.of(blend)), (("blend",), blend)]:
            values[names.name(table.name, *words)] = np.float32(array)
    layout, scorers = recipe.bind(database, rows)
    arrays = {name: values[name].reshape(block.shape) for name, block in layout.blocks.items()}
    return Member(recipe, layout, scorers, arrays)


def refiltered(member: Member, database: Database, seed: int, budget: Budget) -> Member:
    """The same blend of the parts of other facts."""
    names = Layout().within(member.recipe.model.name)
    blends = [member.values[names.name(table.name, "blend")].ravel() for table in database.tables]
    return _member(database, member.recipe, blends, seed, budget)


def fit_filter(job: Job, budget: Budget, warm: Trained | None = None) -> Trained:
    """A fit that goes on from another keeps its blend, and so its calibration."""
    began, recipe, tables, seed = budget.clock(), job.recipe, job.database.tables, job.settings.seed
    _check(job)
    if warm:
        return replace(warm, member=refiltered(warm.member, job.database, seed, budget))
    stage = budget.share(0.55)
    learnt = [
        _learn_blend(Matrix(table), job, stage.share(1 / (len(tables) - n)))
        for n, table in enumerate(tables)
    ]
    blends, losses = [blend for blend, _ in learnt], learnt[0][1] or [0.0]
    member = _member(job.database, recipe, blends, seed, budget)
    history = [(len(learnt[0][1]), budget.clock() - began, losses[-1])]
    converged = 0 < history[0][0] < (job.settings.iterations or STEPS)
    stopped = budget.spent() or ("converged" if converged else "iterations")
    calibrators = (Calibrator(),) * len(tables)
    return Trained(
        member, calibrators, LBFGS(), losses[-1], False, history, history[0][0], stopped, [], None
    )


def _check(job: Job) -> None:
    recipe = job.recipe
    for table in job.database.tables:
        cast(EASE, recipe.model).check(table)
    plain = all(loss.name == "bernoulli-logit" for loss in recipe.likelihoods)
    if not plain or recipe.solver or recipe.prior or recipe.nonnegative or not recipe.penalty[0]:
        raise Error(
            f"{recipe.model} is worked out directly, under a penalty above 0. "
            "Leave out the likelihood, the solver, the prior and nonnegative."
        )
