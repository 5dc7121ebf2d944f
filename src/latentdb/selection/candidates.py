"""What to try when the options name no model, from the table's kind and size and the time."""

import math
from dataclasses import dataclass

import numpy as np

from latentdb.kernels import threads
from latentdb.likelihoods import Gaussian, Likelihood, Softmax
from latentdb.models import CP, FM, RESCAL, Bias, Complex, Model, Patterns, Roles, Tucker
from latentdb.selection.search import ladder
from latentdb.solvers import SGD, Variational
from latentdb.tables import Database, Table
from latentdb.training.options import Options, Penalty

SMALL = 5_000_000
"""Up to this many cells, a fit can score them all in every step."""
SPEED = 1e11
"""Operations a second on one core. It is not measured, so that one limit gives one plan."""
EPOCHS = 13
"""A softmax gets the highest rank that leaves time for this many passes, at that modest speed."""
NEGATIVES = 512
SPARSE = 8
"""Facts for each entity."""


@dataclass(frozen=True)
class Candidate:
    model: Model
    """Without its rank."""
    rank: int
    """Where the search for a rank begins."""
    likelihood: Likelihood | str | None = None
    penalty: Penalty | None = None
    solver: str | None = None
    tolerance: float | None = 0.003
    """For the fastest solver, if none is named. Held-out cells stop gaining before the loss."""
    share: float = 1.0
    """Of the time, against the other candidates'."""
    moves: int = 12
    """How many other ranks and penalties may be tried."""
    ranks: tuple[int, ...] = ()
    """Those that may be tried; by default a ladder that suits the table."""
    apart: bool = False
    """Whether λ_A and λ_W are searched each on its own."""
    pilot: bool = False
    """Whether fits are so dear that short ones of a low rank must choose the penalty."""


def candidates(database: Database, options: Options, seconds: float) -> list[Candidate]:
    """For the largest table, the most important first. Classes are left to `choose_coupled`."""
    table = max(database.tables, key=len)
    if is_constrained(database, options):
        return [Candidate(RESCAL() if _is_graph(table) else CP(), 10, tolerance=None)]
    if table.kind == "classes":
        return []
    if table.kind == "facts":
        return _for_facts(table, seconds * SPEED * threads.count() ** 0.8)
    return _for_counts(table) if table.kind == "counts" else _for_measurements(table)


def is_constrained(database: Database, options: Options) -> bool:
    """Whether the user has settled a part of the recipe that only some models can follow."""
    named = options.likelihood or options.solver or options.nonnegative or options.prior
    return bool(named) or (len(database.tables) == 1 and bool(database.tables[0].likelihood))


def _is_graph(table: Table) -> bool:
    return bool(table.pair) and len(table.entity_keys) == 2


def _patterns(table: Table) -> Patterns:
    """Where entities have few facts, short paths are scarce and longer ones are cheap."""
    return Patterns(steps=3 if len(table) <= SPARSE * max(table.shape) else 2)


def _for_facts(table: Table, work: float) -> list[Candidate]:
    if len(table.keys) == 1:
        return [Candidate(Bias(), 1)]
    family = RESCAL() if _is_graph(table) else CP()
    summed = family + Bias() + _patterns(table) if table.pair else family + Bias()
    if table.unlisted == "unknown":
        return [
            Candidate(summed, 16, None, (2, 2), share=2, moves=6),
            Candidate(Complex() + Bias(), 16, None, (2, 2), moves=5),
        ]
    # A core as wide as the graph is the graph itself.
    ranks = tuple(ladder([int(1.5 * table.shape[table.pair[0]])] * 2)) if table.pair else ()
    squares = Candidate(family, 128, "gaussian", (5, 5), share=0.3, moves=4, ranks=ranks)
    if table.size <= SMALL:
        logistic = Candidate(summed, 32, None, (5, 5), moves=2)
        found = [logistic, squares, _softmax(table, work / 3)]
        if table.pair and _patterns(table).steps == 3:
            # Under a heavy penalty each rule counts on its own. Fitted together, one that holds
            # where facts are missing for a common cause would become evidence against them.
            heavy = float(f"{len(table):.1g}")
            alone = _patterns(table) + Bias()
            found.append(Candidate(alone, 1, None, (heavy, heavy), share=0.2, moves=0))
        return found
    found = [_softmax(table, 0.6 * work)]
    if table.pair and work > 1e7 * len(table):
        loss = Softmax(reciprocals=False, negatives=128)
        solver = str(SGD(0.05, "adagrad", 0.5))
        found.append(
            Candidate(_patterns(table) + Bias(), 1, loss, (0.05, 0.05), solver, share=0.08, moves=0)
        )
    # Least squares needs dense rows to say anything of.
    dense = len(table) > 5 * max(table.shape) and len(table.entity_keys) == 2
    if dense and work > 1e7 * (len(table) + 10 * sum(table.shape)):
        found.append(Candidate(family, 64, "gaussian", (15, 15), share=0.08, moves=3))
    return found


def _softmax(table: Table, work: float) -> Candidate:
    """At the highest rank that the work allows, and that the labels and memory can use."""
    keys, small = table.ranked_keys, table.size <= SMALL
    relations = table.relations if _is_graph(table) and 1 < table.relations <= NEGATIVES else 0
    scored = sum(min(table.shape[k], NEGATIVES) + relations + 70 * len(table.keys) for k in keys)
    affordable = work / (EPOCHS * 12 * len(table) * scored) - 15
    labels = sorted([max(table.shape)] + [table.shape[key] for key in keys])[-3:][0]
    most = min(affordable, max(0.6 * labels, 32), 5e7 / sum(table.shape), 512)
    rank, relation_weight = 16 * max(1, int(most // 16)), (1.0 if small else 0.25) * bool(relations)
    model = Complex() if len(keys) <= 2 else Roles()
    loss = Softmax(len(keys) <= 2, relation_weight, NEGATIVES)
    solver = SGD(0.02, "adagrad", 0.15, int(np.clip(len(table) // 16, 64, 1000)))
    return Candidate(
        model, rank, loss, (0.01, 0.01), str(solver), moves=2, ranks=(rank,), pilot=not small
    )


def _for_counts(table: Table) -> list[Candidate]:
    if len(table.keys) == 1:
        return [Candidate(CP(), 1, "poisson", (0, 0), moves=0, tolerance=None)]
    # One component is the product of the keys' frequencies: a floor under any blend.
    found = [
        Candidate(CP(), 16, "poisson", (0.1, 0.1), tolerance=3e-4, share=2),
        Candidate(CP(), 1, "poisson", (1e-3, 1e-3), share=0.1, moves=0),
    ]
    return [*found, Candidate(CP() + Bias(), 32, "poisson-log", (6, 6), tolerance=3e-4, share=2)]


def _for_measurements(table: Table) -> list[Candidate]:
    """Values are standardized, so that their units change nothing."""
    center = 0.0 if table.unlisted == "zero" else np.average(table.values, weights=table.weights)
    deviations = np.abs(table.values - center)
    peak = deviations.max() or 1.0
    scale = peak * math.sqrt(np.average((deviations / peak) ** 2, weights=table.weights)) or 1.0
    loss = Gaussian(center=float(center), scale=float(scale))
    if len(table.keys) == 1:
        return [Candidate(Bias(), 1, loss, (0.1, 0.1))]
    # A generous rank, held back by its penalty, finds the way more surely than a low one.
    if table.unlisted == "unknown" and len(table) < 0.1 * table.size:
        found = [Candidate(CP() + Bias(), 10, loss, (9, 3), tolerance=1e-3, apart=True)]
        further = Candidate(FM(), 10, loss, (9, 3), tolerance=1e-3, apart=True)
    else:
        found = [Candidate(CP() + Bias(), 16, loss, (3, 3), tolerance=1e-3, moves=16)]
        # The search begins with a core of no more numbers than there are cells to fit.
        rank = min(16 if len(table.keys) == 3 else 4, round(len(table) ** (1 / len(table.keys))))
        further = Candidate(Tucker() + Bias(), rank, loss, (5, 5), tolerance=1e-3)
    found.append(Candidate(CP() + Bias(), 12, loss, (3, 3), str(Variational(1e-3))))
    return [*found, further] if 3 <= len(table.keys) <= 5 else found
