"""A table that is fitted many times: from several starts, in parts, and under other weights."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, cast

import numpy as np

from latentdb.answers.frames import check_seed
from latentdb.fitted.factors import Kruskal, normalized
from latentdb.fitted.member import Recipe
from latentdb.kernels import threads, to_host
from latentdb.models import CP
from latentdb.solvers import Budget
from latentdb.solvers.dense import DenseCP, dense_problem
from latentdb.tables import Cells, Database, Domain, Floats, Ints, Table
from latentdb.tables.cells import runs
from latentdb.training.init.start import start as start_from
from latentdb.training.init.strategies import gentle_start, initialization
from latentdb.training.job import Job, Settings
from latentdb.training.minimizing import Start, minimize
from latentdb.training.plan import Plan
from latentdb.training.standardizing import with_zeros_listed

Beginning = int | Sequence[Floats]
"""A seed, or a factor for each key."""

TOLERANCE, ITERATIONS = 3e-5, 400
"""Looser than a single fit's. Starts that reach one minimum agree long before that."""
DENSE_TOLERANCE, SWEEPS, SETTLING = 1e-7, 1000, 30
FEW_GAPS = 0.02
"""Up to this share of blanks, a rough fit can stand in for them while starts find their way."""
STEP_COST = 2e7
"""The operations that take as long as the Python in one step of a solver."""


@dataclass(frozen=True)
class Fit:
    loss: float
    """With the penalty."""
    matrices: list[Floats]

    @cached_property
    def form(self) -> Kruskal:
        return normalized(self.matrices)


def balanced(form: Kruskal) -> list[Floats]:
    weights, units = form
    return [unit * weights ** (1 / len(units)) for unit in units]


def slices(table: Table, key: int, labels: Ints) -> Table:
    """The table of these labels of one key, numbered in turn. They may repeat."""
    old = table.domains[key]

    def gathered(cells: Cells) -> tuple[Ints, Cells]:
        sizes = np.bincount(cells[key], minlength=len(old))
        new, places = runs((sizes.cumsum() - sizes)[labels], sizes[labels])
        rows = np.argsort(cells[key], kind="stable")[places]
        own = np.ascontiguousarray(cells[:, rows])
        own[key] = new
        return rows, own

    (rows, cells), domain = gathered(table.cells), Domain(f"some {old.name}", old.labels[labels])
    domains = (*table.domains[:key], domain, *table.domains[key + 1 :])
    return replace(table.take(rows), cells=cells, blanks=gathered(table.blanks)[1], domains=domains)


@dataclass
class Effort:
    """What further fits may take. Operations are counted, so that one limit gives one result."""

    budget: Budget = field(default_factory=Budget)
    operations: float = np.inf
    settings: Settings = field(default_factory=Settings)

    @property
    def spent(self) -> bool:
        return self.operations <= 0 or bool(self.budget.spent())


@contextmanager
def effort_of(seed: int) -> Iterator[Effort]:
    """That of a whole call, with no limit."""
    with threads.limit():
        yield Effort(settings=Settings(seed=check_seed(seed)))


def _beginning(planned: Plan, seed: int, budget: Budget) -> list[Floats]:
    """Where starts are many, each is less careful than a single fit's."""
    if planned.recipe.likelihoods[0].logarithmic:
        # The penalty of log-odds would pull a component to zero before it had found its place.
        vector = to_host(gentle_start(planned, seed, budget))
    else:
        sparse = planned.objective.passes[0].closed
        init = initialization(planned, seed, budget, most_rounds=1) if sparse else None
        vector = start_from(planned, seed, init)
    return list(planned.layout.views(vector).values())


@dataclass(frozen=True, eq=False)
class Tensor:
    """It is fitted as any table is."""

    table: Table
    recipe: Recipe
    """Of a CP, whose rank and penalty each fit replaces."""
    effort: Effort
    is_quick: ClassVar[bool] = False

    @property
    def has_cells(self) -> bool:
        return bool(self.table.row_weights.any())

    @property
    def step_cost(self) -> float:
        """The operations of one step, at a low rank."""
        return self.job(2, self.recipe.penalty[0]).plan.objective.cost + STEP_COST

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    def job(self, rank: int, penalty: float) -> Job:
        model = replace(cast(CP, self.recipe.model), rank=rank)
        recipe = replace(self.recipe, model=model, penalty=(penalty, penalty))
        return Job(Database((self.table,)), recipe, self.effort.settings)

    def fits(self, rank: int, penalty: float, starts: Sequence[Beginning]) -> list[Fit]:
        """One from each start, as far as the effort goes, and from the best."""
        job, effort, found = self.job(rank, penalty), self.effort, list[Fit]()
        planned, budget = job.plan, effort.budget
        if not (self.recipe.solver or planned.solver.stochastic):
            planned = replace(planned, solver=replace(planned.solver, tolerance=TOLERANCE))
        job = job.but(iterations=effort.settings.iterations or ITERATIONS, checkpoint=None)
        for start in starts:
            if found and effort.spent:
                break
            own = job.but(
                init=_beginning(planned, start, budget) if isinstance(start, int) else start
            )
            outcome = minimize(planned, Start(own), budget)
            effort.operations -= (len(outcome.history) + 30) * (planned.objective.cost + STEP_COST)
            matrices = planned.layout.views(outcome.vector.astype(float)).values()
            found.append(Fit(outcome.figure, list(matrices)))
        return sorted(found, key=lambda fit: fit.loss)

    def part(self, key: int, labels: Ints) -> "Tensor":
        """Only these labels of one key, along which it is then smooth no more."""
        model = cast(CP, self.recipe.model)
        smooth = tuple(own for own in model.smooth if self.table.key(own[0]) != key)
        recipe = replace(self.recipe, model=replace(model, smooth=smooth))
        return replace(self, recipe=recipe, table=slices(self.table, key, labels))

    @cached_property
    def _listed(self) -> Table:
        return with_zeros_listed(self.table)

    def reweighted(self, rng: np.random.Generator) -> "Tensor":
        """Every known cell with a random weight: Rubin's Bayesian bootstrap."""
        table = self._listed
        weights = rng.exponential(size=len(table)) * table.row_weights
        return replace(self, table=replace(table, weights=weights))


@dataclass(frozen=True, eq=False)
class DenseTensor(Tensor):
    """A small one under least squares. Starts find their way in its leading singular vectors."""

    problem: DenseCP
    is_quick = True

    @property
    def has_cells(self) -> bool:
        return self.problem.w is None or bool(self.problem.w.any())

    @property
    def step_cost(self) -> float:
        return self.problem.cost(2)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.problem.x.shape

    def fits(self, rank: int, penalty: float, starts: Sequence[Beginning]) -> list[Fit]:
        whole, budget, work = self.problem, self.effort.budget, list[float]()

        def minimum(problem: DenseCP, start: Beginning, sweeps: int) -> Fit:
            if isinstance(start, int):
                rng, shape = np.random.default_rng(start), problem.x.shape
                size = (problem.squares / problem.x.size / rank) ** (0.5 / len(shape))
                start = [size * rng.standard_normal((n, rank)) for n in shape]
            loss, found, taken = problem.minimum(start, penalty, sweeps, DENSE_TOLERANCE, budget)
            work.append(taken * problem.cost(rank))
            return Fit(loss, found)

        full = whole if any(isinstance(start, int) for start in starts) else None
        if full and whole.w is not None:
            nearly = np.mean(whole.w != 1) < FEW_GAPS
            full = whole.filled(minimum(whole, starts[0], SETTLING).matrices) if nearly else None
        small, bases = full.compressed(2 * rank + 12) if full else (whole, [])

        def fit(start: Beginning) -> Fit:
            if not bases:
                return minimum(whole, start, SWEEPS)
            if not isinstance(start, int):
                start = [basis.T @ own for basis, own in zip(bases, start, strict=True)]
            pairs = zip(bases, minimum(small, start, SWEEPS).matrices, strict=True)
            return minimum(whole, [basis @ own for basis, own in pairs], SETTLING)

        found = sorted(threads.each(fit, starts), key=lambda own: own.loss)
        self.effort.operations -= math.fsum(work)
        return found[:1] if budget.spent() else found  # Unfinished starts say nothing of stability.

    def part(self, key: int, labels: Ints) -> "DenseTensor":
        x, w = self.problem.x, self.problem.w
        return replace(
            self, problem=DenseCP(x.take(labels, key), w if w is None else w.take(labels, key))
        )

    def reweighted(self, rng: np.random.Generator) -> "DenseTensor":
        x, w = self.problem.x, self.problem.w
        weights = rng.exponential(size=x.shape) * (1 if w is None else w)
        return replace(self, problem=DenseCP(x, weights))


def tensor_of(table: Table, recipe: Recipe, effort: Effort) -> Tensor:
    tensor = Tensor(table, recipe, effort)
    planned = tensor.job(2, recipe.penalty[0]).plan
    problem = planned.solver.name == "als" and dense_problem(planned.objective)
    return DenseTensor(table, recipe, effort, problem) if problem else tensor
