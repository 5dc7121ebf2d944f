"""What to try: the models that the request names, or those that suit the data and the time."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np

from latentdb.features.graph import is_sparse
from latentdb.kernels import threads
from latentdb.likelihoods import GammaLog, Likelihood, Pairwise, Softmax, parse_likelihood
from latentdb.models import (
    CP,
    FM,
    RESCAL,
    Bias,
    Complex,
    Factorization,
    Filter,
    Linked,
    Model,
    Patterns,
    Roles,
    Tucker,
)
from latentdb.models.filters import can_filter
from latentdb.models.stack import Stack
from latentdb.selection.constants import (
    EPOCHS,
    FEW_COUNTS,
    FEW_NEGATIVES,
    FILTER_FLOATS,
    FILTER_RANK,
    FILTER_WORK,
    FILTERED_FACTS,
    LEAST_FOR_RULES,
    LOWEST_RANK,
    MOST_CONVERGED,
    NEGATIVES,
    PILOT_RANK,
    SMALL,
    SPEED,
    TOLERANCE,
    WELL_STACKED,
)
from latentdb.selection.defaults import is_long_tailed, recipe_for, standardizing
from latentdb.selection.ordered import neighbours_for
from latentdb.selection.recipes import recipes_of
from latentdb.selection.request import Penalty, Request
from latentdb.selection.tuner import Candidate
from latentdb.solvers import LBFGS, SGD, Solver, Variational
from latentdb.tables import Database, Table


@dataclass(frozen=True)
class Guess:
    """A candidate, before the request has had its say."""

    model: Model
    """Without its rank."""
    rank: int
    """Where the search for a rank begins."""
    likelihood: Likelihood | str | None = None
    penalty: Penalty | None = None
    solver: Solver | None = None
    tolerance: float | None = TOLERANCE
    share: float = 1.0
    moves: int = 12
    ranks: Sequence[int] = ()
    """Those that may be tried; by default a ladder that suits the table."""
    apart: bool = False
    pilot: bool = False
    early_stopping: bool = False


def candidates(database: Database, request: Request, seconds: float) -> list[Candidate]:
    """The most important first."""
    if isinstance(request.model, Stack):
        return [Candidate(recipe) for recipe in recipes_of(request.model, database, request)]
    guesses = _named(database, request) if request.model else _automatic(database, request, seconds)
    # A rank or a penalty means something else to each model.
    if (request.rank or request.penalty) and not request.model:
        guesses = guesses[:1]
    return [one for guess in guesses for one in _settled(guess, database, request)]


def is_constrained(database: Database, request: Request) -> bool:
    """Whether the user has settled a part of the recipe that only some models can follow."""
    named = request.likelihood or request.solver or request.nonnegative or request.prior
    return bool(named) or (len(database.tables) == 1 and bool(database.tables[0].likelihood))


def ladder(sizes: Sequence[int]) -> list[int]:
    """The ranks worth trying for keys with these numbers of labels."""
    most = max(4, math.prod(sorted(sizes)[:-1]))
    return [rank for rank in (1, 2, 3, 4, 6, 10, 16, 32, 64, 128, 256) if rank <= most]


def _settled(guess: Guess, database: Database, request: Request) -> list[Candidate]:
    """One candidate with what the request leaves open, or one for each setting that it lists."""
    own = replace(request, solver=request.solver or guess.solver)
    if guess.likelihood:
        own = replace(own, likelihood=parse_likelihood(guess.likelihood))
    model = guess.model.with_rank(request.rank[0]) if request.rank else guess.model
    recipe = recipe_for(database, model, own, next(iter(request.penalty), guess.penalty))
    if (
        len(request.rank) > 1
        or len(request.penalty) > 1
        or (request.model and (request.rank or not request.model.needs_rank))
    ):
        grid = itertools.product(request.rank or [guess.rank], request.penalty or [recipe.penalty])
        return [
            Candidate(recipe_for(database, guess.model.with_rank(rank), own, penalty))
            for rank, penalty in grid
        ]
    largest, learnt = max(database.tables, key=len), own.solver and own.solver.learns_penalty
    # Where needless components vanish, it is enough to offer plenty.
    offered = (12, 36, 108) if learnt else guess.ranks or ladder(largest.shape)
    first = min(guess.rank, 1.5 * len(largest) ** 0.5)
    ranks = offered if model.needs_rank else offered[:1]
    nearest = 0 if learnt else np.abs(np.log(np.array(ranks) / first)).argmin()
    penalties = 0 if request.penalty or learnt or not any(recipe.penalty) else 1 + guess.apart
    search = guess.moves, guess.tolerance, guess.share, guess.pilot, guess.early_stopping
    return [Candidate(recipe, ranks, int(nearest), penalties, *search)]


def _named(database: Database, request: Request) -> list[Guess]:
    """The model; and where its rank is open, the ways in which the request can also be met."""
    model, loss, table = request.model, request.likelihood, max(database.tables, key=len)
    assert model
    if model.direct:
        return [_filter(table, model)]
    ranked = [part for part in model.parts if isinstance(part, Factorization)]
    plain = [part for part in model.parts if part not in ranked]
    # A generous rank, held back by its penalty, finds the way more surely than a low one.
    sparse = table.kind == "facts" or table.unlisted == "zero"
    guess = Guess(model, 32) if sparse else Guess(model, 10, tolerance=None)
    if not model.needs_rank or request.rank or len(request.penalty) > 1:
        return [guess]
    first = recipe_for(database, model, request)
    if sparse and first.nonnegative:
        # Their fixed penalty is a slight one, which spares components. They also need more of
        # those, since none can take back what another adds, if a penalty can hold them in check.
        penalty = 100 * first.penalty[0], 100 * first.penalty[1]
        guess = replace(guess, rank=guess.rank * (1 + any(penalty)), penalty=penalty)
    found = [replace(guess, apart=bool(plain) and table.kind != "facts")]
    if isinstance(loss, Pairwise) and loss.anywhere is None:
        found.insert(0, replace(found[0], likelihood=replace(loss, anywhere=True), share=3))
    if plain and not (request.solver and request.solver.learns_penalty):  # This is rank 0.
        found.append(replace(guess, model=reduce(operator.add, plain), share=0.2))
    return found


def _automatic(database: Database, request: Request, seconds: float) -> list[Guess]:
    """For the largest table, and before them `linked` for several tables or for classes."""
    table, constrained = max(database.tables, key=len), is_constrained(database, request)
    found = []
    if len(database.tables) > 1 or table.kind == "classes":
        found = [_coupled(database, request)]
        # Tables that all hold facts can share the candidates of the largest, too.
        if constrained or any(other.kind != "facts" for other in database.tables):
            return found
    if constrained:
        return _named(database, replace(request, model=RESCAL() if _is_graph(table) else CP()))
    along = _along(table) if len(database.tables) == 1 else []
    if table.kind == "facts":
        work = seconds * SPEED * threads.count() ** 0.8
        found += _for_facts(table, work) + along
        filtered = _is_matrix(table) and all(map(can_filter, database.tables))
        filtered = filtered and work >= FILTER_WORK * len(table)
        if request.rank or request.penalty or not filtered:
            return found
        # A softmax that has no time for a useful rank would only take the filter's.
        starved = [one for one in found if getattr(one.likelihood, "negatives", 0) == FEW_NEGATIVES]
        neighbours = int(np.clip(FILTER_FLOATS // 4 // sum(table.shape), 8, Filter.neighbours))
        kept = [one for one in found if one not in starved]
        return [*kept, _filter(table, Filter(neighbours=neighbours))]
    found = _for_counts(table) if table.kind == "counts" else _for_measurements(table)
    return [replace(one, early_stopping=True) for one in found] + along


def _along(table: Table) -> list[Guess]:
    """For a table whose cells resemble their neighbours along an ordered key."""
    cells = table.size if table.unlisted == "zero" else len(table)
    if table.kind != "facts" and cells > FEW_COUNTS:
        return []
    loss = standardizing(table) if table.kind == "measurements" else None
    if not (parts := neighbours_for(table, loss)):
        return []
    if table.kind == "facts":
        return [Guess(sum(parts, Bias()), 1, None, (1, 1), SGD(), share=0.3, moves=0)]
    model = sum(parts, CP() + Bias() if len(table.keys) > 1 else Bias())
    return [Guess(model, 4, loss or "poisson-log", (3, 3), LBFGS(3e-4), moves=4)]


def _coupled(database: Database, request: Request) -> Guess:
    # A table of n labels by many has at most n components, and a rank is two of them.
    most = max(sorted([2, *table.shape])[-2] for table in database.tables)
    ranks = [rank for rank in (2, 6, 16, 32, 64) if rank <= max(most, 2)]
    if recipe_for(database, Linked(), request).nonnegative:  # The scores of `linked` subtract.
        return Guess(CP(), 16, ranks=ranks, moves=4)
    penalty = None if request.likelihood else (1.5, 1.5)
    large = sum(table.count for table in database.tables) > MOST_CONVERGED
    return Guess(Linked(), 16, None, penalty, share=1.5, moves=4, ranks=ranks, early_stopping=large)


def _is_graph(table: Table) -> bool:
    return bool(table.pair) and len(table.entity_keys) == 2


def _is_matrix(table: Table) -> bool:
    """Many facts that link two kinds of thing. Within one kind, `patterns` follows the walks."""
    return len(table.entity_keys) == 2 and not table.pair and len(table) >= FILTERED_FACTS


def _patterns(table: Table) -> Patterns:
    return Patterns(steps=3 if is_sparse(table) else 2)


def _for_facts(table: Table, work: float) -> list[Guess]:
    if len(table.keys) == 1:
        return [Guess(Bias(), 1)]
    family = RESCAL() if _is_graph(table) else CP()
    summed = family + Bias()
    if table.pair and work > LEAST_FOR_RULES:
        summed += _patterns(table)
    if table.unlisted == "unknown":
        return [
            Guess(summed, 16, None, (2, 2), share=2, moves=6),
            Guess(Complex() + Bias(), 16, None, (2, 2), moves=5),
        ]
    if table.size > SMALL:
        return _for_large_graph(table, family, work)
    # A core as wide as the graph is the graph itself.
    ranks = tuple(ladder([int(1.5 * table.shape[table.pair[0]])] * 2)) if table.pair else ()
    squares = Guess(family, 128, "gaussian", (5, 5), share=0.3, moves=4, ranks=ranks)
    logistic, softmax = Guess(summed, 32, None, (5, 5), moves=2), _softmax(table, work / 3)
    if len(table) >= WELL_STACKED and not is_sparse(table):
        # The second stage makes up for penalties that are off, unless they leave nothing.
        hasty = replace(cast(SGD, softmax.solver), tolerance=0.15, rate=0.4, early_stopping=True)
        softmax = replace(softmax, penalty=(0.005, 0.005), solver=hasty, moves=0)
        logistic = replace(logistic, penalty=(3, 3), tolerance=0.01, moves=0)
        squares = replace(squares, rank=64, moves=2)
    found = [logistic, softmax, squares]
    if table.pair and is_sparse(table):
        # Under a heavy penalty each rule counts on its own. Fitted together, one that holds
        # where facts are missing for a common cause would become evidence against them.
        heavy = float(f"{len(table):.1g}")
        found.append(Guess(_patterns(table) + Bias(), 1, None, (heavy, heavy), share=0.2, moves=0))
    return found


def _for_large_graph(table: Table, family: Model, work: float) -> list[Guess]:
    # Least squares needs dense rows to say anything of.
    dense = len(table) > 5 * max(table.shape) and len(table.entity_keys) == 2
    if dense and _affordable_rank(table, 0.6 * work, FEW_NEGATIVES, 0) < LOWEST_RANK / 2:
        # It takes a few sweeps, in which a softmax would hardly leave its random start.
        return [Guess(family, PILOT_RANK, "gaussian", moves=0)]
    found = [_softmax(table, 0.6 * work)]
    # Rules are sought among all pairs of relations, and then slow each later stage.
    if table.pair and work > 2 * LEAST_FOR_RULES + 1e7 * (1 + table.relations / 50) * len(table):
        loss = Softmax(reciprocals=False, negatives=FEW_NEGATIVES)
        solver = SGD(0.05, "adagrad", 0.5)
        found.append(
            Guess(_patterns(table) + Bias(), 1, loss, (0.05, 0.05), solver, share=0.08, moves=0)
        )
    if dense and work > LEAST_FOR_RULES + 1e7 * (len(table) + 10 * sum(table.shape)):
        found.append(Guess(family, 64, "gaussian", (15, 15), share=0.08, moves=3))
    return found


def _filter(table: Table, model: Model) -> Guess:
    """Its blend makes up for a rank or a penalty that is off, so neither is searched for."""
    shortest = min(table.shape[key] for key in table.entity_keys or (0,))
    rank = max(1, min(FILTER_RANK, shortest // 4, FILTER_FLOATS // sum(table.shape)))
    return Guess(model, rank, tolerance=None, moves=0, ranks=(rank,))


def _affordable_rank(table: Table, work: float, negatives: int, relations: int) -> float:
    """For a softmax that compares each fact with so many cells along each key, and relations."""
    sizes = (min(table.shape[key], negatives) for key in table.ranked_keys)
    scored = sum(size + relations + 70 * len(table.keys) for size in sizes)
    return work / (EPOCHS * 12 * len(table) * scored) - 15


def _softmax(table: Table, work: float) -> Guess:
    """At the highest rank that the work allows, and that the labels and memory can use."""
    keys, small = table.ranked_keys, table.size <= SMALL
    relations = table.relations if _is_graph(table) and 1 < table.relations <= NEGATIVES else 0
    # At a low rank the exponentials take most of the time, so fewer cells are compared.
    hurried = not small and _affordable_rank(table, work, NEGATIVES, relations) < PILOT_RANK
    negatives, relations = (FEW_NEGATIVES, 0) if hurried else (NEGATIVES, relations)
    labels = sorted([max(table.shape)] + [table.shape[key] for key in keys])[-3:][0]
    useful = max(min(0.6 * labels, max(math.sqrt(len(table)), 64)), 32)
    affordable = _affordable_rank(table, work, negatives, relations)
    most = min(affordable, useful, 5e7 / sum(table.shape), 512)
    rank = LOWEST_RANK * max(1, int(most // LOWEST_RANK))
    relation_weight = (1.0 if small else 0.25) * bool(relations)
    model = Complex() if len(keys) <= 2 else Roles()
    loss = Softmax(len(keys) <= 2, relation_weight, negatives)
    batch = int(np.clip(len(table) // 16, 64, 1000))
    solver = SGD(0.02 if small else 0.005, "adagrad", 0.15, batch, early_stopping=not small)
    guess = Guess(model, rank, loss, (0.01, 0.01), solver, moves=2, ranks=(rank,), pilot=not small)
    # Comparing penalties would take as long as a fit of a low rank. A further key shrinks scores
    # as a heavier penalty does, by how much only a comparison tells.
    enough, penalty = (8, 0.04) if len(table.entity_keys) == 2 else (3, 0.015)
    brief = not small and rank < enough * PILOT_RANK
    return replace(guess, penalty=(penalty, penalty), moves=0) if brief else guess


def _for_counts(table: Table) -> list[Guess]:
    if len(table.keys) == 1:
        return [Guess(CP(), 1, "poisson", (0, 0), moves=0, tolerance=None)]
    # One component is the product of the keys' frequencies: a floor under any blend.
    found = [
        Guess(CP(), 16, "poisson", (0.1, 0.1), tolerance=3e-4, share=2),
        Guess(CP(), 1, "poisson", (1e-3, 1e-3), share=0.1, moves=0),
    ]
    found.append(Guess(CP() + Bias(), 32, "poisson-log", (6, 6), tolerance=3e-4, share=2))
    # Poisson trusts large counts too much where they vary widely. With many, that costs little.
    known = len(table) if table.unlisted == "unknown" else table.size
    if known <= FEW_COUNTS and np.mean(table.values) > 2:
        found.append(Guess(CP(), 4, "negative-binomial", (0.1, 0.1), tolerance=3e-4, moves=6))
    return found


def _for_measurements(table: Table) -> list[Guess]:
    loss = standardizing(table)
    if len(table.keys) == 1:
        return [Guess(Bias(), 1, loss, (0.1, 0.1))]
    # A generous rank, held back by its penalty, finds the way more surely than a low one.
    if table.unlisted == "unknown" and len(table) < 0.1 * table.size:
        found = [Guess(CP() + Bias(), 10, loss, (9, 3), tolerance=1e-3, apart=True)]
        further = Guess(FM(), 10, loss, (9, 3), tolerance=1e-3, apart=True)
    else:
        found = [Guess(CP() + Bias(), 16, loss, (3, 3), tolerance=1e-3, moves=16)]
        # The search begins with a core of no more numbers than there are cells to fit.
        rank = min(16 if len(table.keys) == 3 else 4, round(len(table) ** (1 / len(table.keys))))
        further = Guess(Tucker() + Bias(), rank, loss, (5, 5), tolerance=1e-3)
    found.append(Guess(CP() + Bias(), 12, loss, (3, 3), Variational(1e-3, early_stopping=True)))
    if table.unlisted == "unknown" and table.values.min() > 0 and is_long_tailed(table):
        relative = GammaLog(float(f"{np.median(table.values):.3g}"))
        found.append(Guess(CP() + Bias(), 6, relative, (1, 1), tolerance=1e-3))
    return [*found, further] if 3 <= len(table.keys) <= 5 else found
