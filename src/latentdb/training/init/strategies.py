"""Better starts than random ones.

A random start of CP often ends with two components sharing one cluster while another covers two.
So the initialization fits too many components for a few sweeps, and then drops the least needed.
"""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from latentdb.fitted.member import Member, Recipe
from latentdb.kernels import Array, namespace, to_host
from latentdb.likelihoods import parse_likelihood
from latentdb.models import CP, RESCAL, Bias
from latentdb.models.factored import Factored
from latentdb.objectives import DenseTiles
from latentdb.solvers import Budget, Multiplicative, advance, begin
from latentdb.tables import Database, Floats
from latentdb.training.init.spectral import leading_vectors
from latentdb.training.init.start import start
from latentdb.training.init.trilinear import trilinear
from latentdb.training.plan import Plan, plan

WIDE_SOLVES, WIDE_SWEEPS, NARROW_SWEEPS = 3, 16, 8
MOST_ROUNDS, WORK = 5, 6e9
"""The round is repeated, from the best so far, while all rounds cost fewer operations than this."""
MOST_SPARE, MOST_DIRECT = 16, 32
VANISHED, GENTLE_STEPS, FEW_COMPONENTS = 0.05, 30, 16


def initialization(planned: Plan, seed: int, budget: Budget, most_rounds: int = MOST_ROUNDS) -> Any:
    """An `init` for a fit of one table, where there is one to give."""
    model, (first, *others) = planned.recipe.model, planned.objective.passes
    data_term, least_squares = first.data_term, planned.solver.squared
    if others or first.table.types or len(first.table.keys) < 2:
        return None
    if isinstance(model, RESCAL) and least_squares:
        informative = data_term.zero_weight or data_term.count > 0.1 * first.table.size
        return _spectral(planned, seed) if informative else None
    if _has_large_counts(planned):
        return _from_logarithms(planned, seed, budget)
    if not (isinstance(model, CP) and model == CP(model.rank) and 1 < model.rank <= 256):
        return None
    if least_squares and isinstance(first, DenseTiles):
        *short, second, _ = sorted(first.table.shape)
        direct = math.prod(short) > 1 and model.rank <= min(second, MOST_DIRECT)
        dense = data_term.zero_weight or len(data_term) > 0.3 * first.table.size
        return trilinear(*first.grids, model.rank, seed) if direct and dense else None
    if not data_term.zero_weight:
        return None
    if least_squares and first.closed:
        wide = _plan_at(planned, planned.recipe, model.rank + min(model.rank, MOST_SPARE))
        return pruned(_sweep(wide, start(wide, seed), WIDE_SOLVES, budget)[1], model.rank)
    return _merging(planned, seed, budget, most_rounds) if data_term.likelihood.zero_slope else None


def _has_large_counts(planned: Plan) -> bool:
    """Whether log(1 + count) is near enough to what a sum of products is to fit."""
    data_term, parts = planned.objective.passes[0].data_term, planned.recipe.model.parts
    plain = all(p == Bias() or (isinstance(p, CP) and p == CP(p.rank)) for p in parts)
    whole = not (data_term.table.is_sample or planned.recipe.nonnegative)
    return plain and whole and data_term.likelihood.name == "poisson-log" and data_term.mean > 1


def _from_logarithms(planned: Plan, seed: int, budget: Budget) -> Member:
    """From a random start, the exponential link takes hundreds of steps to get as far."""
    loss = parse_likelihood("gaussian-log1p")
    recipe = replace(planned.recipe, likelihoods=(loss,), solver=None, prior=None)
    own = plan(Database((planned.scorers[0].table,)), recipe, planned.objective.device)
    objective = planned.objective.alongside(own.objective)
    run = begin(objective, own.solver, objective.device.vector(start(own, seed)), seed)
    return own.member(to_host(advance(objective, own.solver, run, budget, WIDE_SWEEPS).best))


def collapsed(planned: Plan, vector: Array) -> bool:
    """Whether a penalized product has shrunk to zero, which is always a local minimum.

    In a CP of few components, each of which is meant to be read, one of them is enough.
    """
    objective, values = planned.objective, planned.layout.views(vector)
    model = planned.recipe.model
    axis = 0 if isinstance(model, CP) and model.rank <= FEW_COMPONENTS else None
    return not objective.nonnegative and any(
        namespace(vector).max(abs(values[name]), axis=axis).min()
        < VANISHED * block.spread * objective.units[name]
        for name, block in planned.layout.blocks.items()
        if block.role == "entity" and block.degree > 2 and objective.penalties[name]
    )


def gentle_start(planned: Plan, seed: int, budget: Budget) -> Array:
    """Parameters that have found their structure under a tenth of the penalty."""
    objective, penalties = planned.objective, planned.objective.penalties
    objective.penalties = {name: rate / 10 for name, rate in penalties.items()}
    try:
        run = begin(objective, planned.solver, objective.device.vector(start(planned, seed)), seed)
        return advance(objective, planned.solver, run, budget, GENTLE_STEPS).best
    finally:
        objective.penalties = penalties


def _spectral(planned: Plan, seed: int) -> dict[str, Floats]:
    data_term, found = planned.objective.passes[0].data_term, {}
    factors = cast(Factored, data_term.scorer).factors
    for name in dict.fromkeys(factors.values()):
        block, keys = planned.layout.blocks[name], [k for k in factors if factors[k] == name]
        found[str(block.domain)] = leading_vectors(
            data_term, keys, block.shape[1], block.degree, seed
        )
    return found


def _plan_at(planned: Plan, recipe: Recipe, rank: int) -> Plan:
    database = Database((planned.scorers[0].table,))
    other = plan(database, replace(recipe, model=CP(rank), prior=None), planned.objective.device)
    return replace(other, objective=planned.objective.alongside(other.objective))


def _sweep(
    planned: Plan, vector: Floats, sweeps: int, budget: Budget
) -> tuple[float, list[Floats]]:
    run = begin(planned.objective, planned.solver, planned.objective.device.vector(vector), 0)
    advance(planned.objective, planned.solver, run, budget, sweeps)
    return run.records[-1], list(planned.layout.views(to_host(run.best)).values())


def _merging(planned: Plan, seed: int, budget: Budget, most_rounds: int) -> list[Floats]:
    """The Poisson loss stands in for the fit's own, since it needs only the listed cells."""
    rank, keys = planned.scorers[0].width, len(planned.scorers[0].table.keys)
    recipe = Recipe(CP(), (parse_likelihood("poisson"),), (0, 0), True, solver=Multiplicative())
    wide = _plan_at(planned, recipe, rank + min(rank, MOST_SPARE))
    cost = wide.objective.cost * keys * (WIDE_SWEEPS + NARROW_SWEEPS)
    rounds = int(np.clip(WORK / cost, 1, most_rounds))
    if rounds == 1:
        return merged(_sweep(wide, start(wide, seed), WIDE_SWEEPS, budget)[1], rank)
    narrow, lowest, best = _plan_at(planned, recipe, rank), np.inf, list[Floats]()
    for attempt in range(rounds):
        vector = start(wide, seed * MOST_ROUNDS + attempt)
        for block, kept in zip(wide.layout.views(vector).values(), best, strict=False):
            block[:, :rank] = kept + 0.03 * kept.mean()
        factors = merged(_sweep(wide, vector, WIDE_SWEEPS, budget)[1], rank)
        loss, factors = _sweep(narrow, start(narrow, seed, factors), NARROW_SWEEPS, budget)
        if loss < lowest:
            lowest, best = loss, factors
    return best


def pruned(factors: list[Floats], rank: int) -> list[Floats]:
    """Drop, one at a time, the component that the others can best stand in for."""
    grams = np.array([factor.T @ factor for factor in factors], float)
    lengths = np.sqrt(np.diagonal(grams, axis1=1, axis2=2)) + 1e-30
    cosines, weights = (
        (grams / lengths[:, None] / lengths[..., None]).prod(axis=0),
        lengths.prod(axis=0),
    )
    inverse, alive = (
        np.linalg.inv(cosines + 1e-6 * np.eye(len(weights))),
        np.ones(len(weights), bool),
    )
    while alive.sum() > rank:
        gone = np.argmin(np.where(alive, weights**2 / inverse.diagonal(), np.inf))
        shares = inverse[gone] / inverse[gone, gone]
        weights, inverse = (
            weights - shares * weights[gone],
            inverse - np.outer(shares, inverse[gone]),
        )
        alive[gone] = False
    scales = np.abs(weights) ** (1 / len(factors)) / lengths
    scales[0] *= np.sign(weights)
    return [(f * scale.astype(f.dtype))[:, alive] for f, scale in zip(factors, scales, strict=True)]


def merged(factors: list[Floats], rank: int) -> list[Floats]:
    """Merge pairs of components, those that lose the least likelihood first, down to `rank`."""
    sums = [np.ones(len(factor), factor.dtype) @ factor for factor in factors]
    mass = np.prod(sums, axis=0, dtype=float) + 1e-30
    shares = [
        np.ascontiguousarray((factor / total).T)
        for factor, total in zip(factors, sums, strict=True)
    ]
    roots = [np.sqrt(share) for share in shares]
    # Bhattacharyya's overlap of two components along each key is about 1 less their divergence.
    overlap, alive = np.array([root @ root.T for root in roots]), np.ones(len(mass), bool)
    while alive.sum() > rank:
        total = mass[:, None] + mass
        entropy = -mass[:, None] * np.log(mass[:, None] / total) - mass * np.log(mass / total)
        cost = entropy * ((1 - overlap).sum(axis=0) - (1 - overlap.prod(axis=0)))
        cost[~np.triu(np.outer(alive, alive), 1)] = np.inf
        kept, gone = np.unravel_index(cost.argmin(), cost.shape)
        for share, root, own in zip(shares, roots, overlap, strict=True):
            share[kept] += float(mass[gone] / total[kept, gone]) * (share[gone] - share[kept])
            root[kept] = np.sqrt(share[kept])
            own[kept] = own[:, kept] = root @ root[kept]
        mass[kept], alive[gone] = total[kept, gone], False
    return [share[alive].T * mass[alive] ** (1 / len(shares)) for share in shares]
