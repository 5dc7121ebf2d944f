"""A search among the many local minima of a small non-negative CP, under the Poisson loss.

Each round forgets a few components, fits plenty of new ones beside the rest, and merges them all
down to the rank. A worse result is accepted too, less and less often, so the search cannot stick.
"""

import math

import numpy as np

from latentdb.kernels import kernels, threads
from latentdb.models import CP
from latentdb.solvers import Budget, Solver
from latentdb.solvers.sweeps import MOMENTUM_STEP, MOST_MOMENTUM
from latentdb.tables import Floats, Ints
from latentdb.training.init.strategies import merged
from latentdb.training.plan import Plan

QUICK = 1e8
"""The most operations in a pass of a fit that is worth the search."""
CHAINS, WIDE_SWEEPS, NARROW_SWEEPS = 2, 14, 3
FEWEST_ROUNDS, MOST_ROUNDS, WORK = 16, 80, 4.5e7
"""A chain's rounds, times the numbers that a sweep gathers, come to about this."""
MOST_FORGOTTEN, LAST_HEAT = 6, 0.3
"""The heat falls from 1. It is the share of these components that a round forgets, and how far
from the best loss so far towards the worst it may end and be accepted."""


def is_worth_annealing(planned: Plan) -> bool:
    """Whether this is a quick fit of sparse parts to their minimum, of which there are many."""
    model, (first, *others) = planned.recipe.model, planned.objective.passes
    parts = isinstance(model, CP) and model == CP(model.rank) and 1 < model.rank <= 256
    parts = parts and bool(first.data_term.likelihood.zero_slope) and len(first.table.keys) > 1
    thorough = planned.solver.tolerance <= Solver.tolerance
    cost = max(planned.objective.cost, len(first.data_term) * first.data_term.cell_cost)
    quick = cost < QUICK and planned.objective.exact and not first.table.is_sample
    return parts and not others and thorough and quick and first.data_term.uniform


def annealed(planned: Plan, seed: int, budget: Budget) -> list[Floats]:
    """The factors with the lowest loss that any chain has met."""
    data_term, rank = planned.objective.passes[0].data_term, planned.scorers[0].width
    counts = data_term.x * data_term.weights
    # On the scale at which float32 and the kernel's floors serve any counts.
    unit = float(counts.mean(dtype=float)) or 1.0
    x, cells = (counts / unit).astype(np.float32), tuple(np.ascontiguousarray(data_term.cells))
    wide = min(3 * rank, _filled(rank + 8))
    affordable = np.clip(WORK / (len(x) * len(cells) * _filled(wide)), FEWEST_ROUNDS, MOST_ROUNDS)
    rounds = min(int(affordable), 2 * rank**2)
    level = (len(x) / data_term.table.size / wide) ** (1 / len(cells)) / 0.6

    def chain(rng: np.random.Generator) -> tuple[float, list[Floats]]:
        current, best, losses = list[Floats](), list[Floats](), list[float]()
        for heat in np.linspace(1, LAST_HEAT, rounds):
            if best and budget.spent():
                break
            factors = [level * (rng.random((size, wide)) + 0.1) for size in data_term.table.shape]
            kept = rng.permutation(rank)[math.ceil(heat * min(MOST_FORGOTTEN, rank - 1)) :]
            for factor, old in zip(factors, current, strict=False):
                factor[:, : len(kept)] = old[:, kept] + 0.03 * old.mean()
            factors = merged(_swept(factors, cells, x, WIDE_SWEEPS), rank)
            factors = _swept(factors, cells, x, NARROW_SWEEPS)
            losses.append(-float(x @ np.log(kernels(x).sum_products(factors, cells))))
            above = losses[-1] - min(losses)
            current = factors if above <= heat * np.ptp(losses) else current
            best = best if above else factors
        return min(losses), best

    chains = threads.each(chain, np.random.default_rng(seed).spawn(CHAINS))
    best = min(chains, key=lambda one: one[0])[1]
    return [factor * (unit / data_term.zero_weight) ** (1 / len(best)) for factor in best]


def _filled(rank: int) -> int:
    """The components that cost the kernel no more than these."""
    from latentdb.kernels.lanes import LANES

    return -(-rank // LANES) * LANES


def _swept(factors: list[Floats], cells: tuple[Ints, ...], x: Floats, sweeps: int) -> list[Floats]:
    """The last sweep has no momentum, so that the scores add up to the counts."""
    from latentdb.kernels.poisson_cp import sweep

    rank = factors[0].shape[1]
    padded = tuple(np.zeros((len(own), _filled(rank)), np.float32) for own in factors)
    for target, factor in zip(padded, factors, strict=True):
        target[:, :rank] = factor
    momenta = np.minimum(np.arange(sweeps, dtype=np.float32) * MOMENTUM_STEP, MOST_MOMENTUM)
    momenta[-1] = 0
    totals = np.array([own.sum(axis=0) for own in factors], np.float32)
    sweep(padded, tuple(map(np.copy, padded)), cells, x, totals, momenta, np.empty_like(x))
    return [np.ascontiguousarray(own[:, :rank]) for own in padded]
