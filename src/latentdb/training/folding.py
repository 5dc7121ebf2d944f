"""Fitting some labels' parameters, on the cells that they are in, while the rest stay fixed."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from latentdb.fitted.member import Member
from latentdb.fitted.scoring import terms_of
from latentdb.kernels import Device
from latentdb.likelihoods import Ranking, Softmax
from latentdb.models import Block, Layout
from latentdb.models.suns import SUNSScorer
from latentdb.objectives import DataTerm, FixedSample, Objective
from latentdb.solvers import LBFGS, Budget, advance, begin
from latentdb.tables import Cells, Database, Floats, Ints, Table
from latentdb.training.filtering import refiltered
from latentdb.training.init.start import carry_over
from latentdb.training.job import device_for
from latentdb.training.plan import Plan, choose_pass, fastest, plan, stream_for

Mask = NDArray[np.bool_]

GROWTH = 0.3
"""An old label is fitted again if it gains at least this share of the observations that it had."""
STEPS, TOLERANCE = 60, 1e-3
PASSES, NEGATIVES, BATCH = 4, 256, 256
"""Those of `sgd`. Beside fixed vectors a few negatives are enough."""
OTHERS = 3
"""For each observation of a free label, this many others teach it where it does not belong."""
FROZEN = 1e30
"""A sum of squared gradients so large that `sgd` never moves the parameter."""


def _listings(table: Table) -> dict[str, Ints]:
    """For each of a table's domains, how often it lists each label."""
    counts: dict[str, Any] = {}
    for domain, labels in zip(table.domains, table.cells, strict=True):
        counts[domain.name] = counts.get(domain.name, 0) + np.bincount(
            labels, minlength=len(domain)
        )
    return counts


@dataclass(frozen=True)
class Change:
    """A database that has grown, with masks over the labels of each domain."""

    database: Database
    new: Mapping[str, Mask]
    free: Mapping[str, Mask]
    """The labels whose parameters are fitted."""

    @classmethod
    def between(cls, old: Database, more: Database, database: Database) -> "Change":
        sizes = {name: len(domain) for name, domain in database.domains.items()}
        new = {name: np.arange(size) >= len(old.domains[name]) for name, size in sizes.items()}
        free = {name: np.zeros(size, bool) for name, size in sizes.items()}
        for table in more.tables:
            before, after = _listings(old.table(table.name)), _listings(database.table(table.name))
            for name, given in _listings(table).items():
                had = np.pad(before[name], (0, sizes[name] - len(before[name])))
                # A repeated fact adds nothing, whereas a repeated count does.
                gained = given if table.kind == "counts" else after[name] - had
                free[name] |= gained >= np.maximum(GROWTH * had, 1)
        return cls(database, new, free)

    def concerned(self, table: Table) -> list[Mask]:
        """For each key, the free labels. A new one that the table does not list is unknown to it,
        and so is not taught that all its cells there are zero.
        """
        listed = _listings(table)
        return [
            self.free[d.name] & ((listed[d.name] > 0) | ~self.new[d.name]) for d in table.domains
        ]


def _touching(cells: Cells, masks: list[Mask]) -> Mask:
    return np.any([mask[labels] for mask, labels in zip(masks, cells, strict=True)], axis=0)


def _cells_of(table: Table, free: list[Mask]) -> Table:
    """The part of a table whose cells, listed or not, hold a free label."""
    part = replace(
        table.take(_touching(table.cells, free)),
        blanks=table.blanks[:, _touching(table.blanks, free)],
    )
    if table.unlisted == "unknown":
        return part
    boxes = [
        box.within({n: np.flatnonzero(free[n] if n == key else ~free[n]) for n in range(key + 1)})
        for key in range(len(free))
        for box in table.boxes
    ]
    return replace(part, types=tuple(box for box in boxes if box.size))


def _rankings_of(table: Table, free: list[Mask], rng: np.random.Generator) -> Table:
    """The observations of free labels, and a weighted sample of those where they are negatives."""
    own = _touching(table.cells, free)
    share = min(OTHERS * max(own.sum(), BATCH) / max((~own).sum(), 1), 1)
    if not any(free[key].any() for key in table.ranked_keys):
        return table.take(own)
    weights = np.where(own, 1, 1 / share) * table.row_weights
    return replace(table, weights=weights).take(own | (rng.random(len(own)) < share))


def _local(planned: Plan, change: Change, whole: bool, seed: int) -> tuple[Objective, Any]:
    """The terms of the objective that the free labels' parameters are in, and a solver for them."""
    recipe, full, rng = planned.recipe, planned.objective, np.random.default_rng(seed)
    streams, importances = [], []
    for scorer, loss, weight in zip(
        planned.scorers, recipe.likelihoods, full.importances, strict=True
    ):
        table, free, part = scorer.table, change.concerned(scorer.table), copy(scorer)
        if table.kind == "classes" or isinstance(loss, Ranking):
            part.table = _rankings_of(table, free, rng)
        elif not (whole or loss.normalized):
            part.table = _cells_of(table, free)
        if len(part.table):
            if isinstance(loss, Softmax):
                loss = replace(loss, negatives=min(loss.negatives, NEGATIVES))
            streams.append(stream_for(DataTerm(part, loss, full.device, recipe.prior), recipe))
            importances.append(weight)
    solver: Any = fastest(recipe, planned.layout, streams)
    if solver.stochastic:
        solver = replace(solver, batch=int(np.clip(sum(map(len, streams)) // 32, 1, 8 * BATCH)))
        passes: list[Any] = [_Glimpse(stream) for stream in streams]
    else:
        solver = LBFGS(TOLERANCE)
        passes = [choose_pass(stream, solver, recipe.nonnegative) for stream in streams]
    parts = full.layout, passes, streams, importances, full.penalties, full.device, full.nonnegative
    return Objective(*parts), solver


class _Glimpse(FixedSample):
    """Enough of the loss to see it diverge."""

    BATCH, MOST = 128, 1


class _Restricted:
    """An objective as a function of its free parameters alone, as far as L-BFGS uses one."""

    def __init__(self, objective: Objective, vector: Floats, free: Mask) -> None:
        self.objective, self.vector, self.places = objective, vector, np.flatnonzero(free)
        self.names = [name for name, span in objective.spans.items() if free[span].any()]
        unsigned = np.zeros(len(vector), bool)
        for name, span in objective.spans.items():
            unsigned[span] = objective.layout.blocks[name].nonnegative
        block = Block((len(self.places), 1), "entity", 0, 0, nonnegative=unsigned[free, None])
        self.layout = Layout(blocks={"free": block})
        self.rates = np.zeros(len(vector), vector.dtype)
        for name, span in objective.spans.items():
            self.rates[span] = objective.penalties[name]
        self.rates = self.rates[self.places]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.objective, name)

    def redraw(self, point: Floats, seed: int) -> None:
        """Its passes are exact."""

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        own = self.vector[self.places] = point[: len(self.places)]
        loss, gradient = self.objective.data(self.vector, self.names)
        slope = np.zeros_like(point)
        slope[: len(own)] = gradient[self.places] + 2 * self.rates * own
        return loss + float(self.rates * own @ own), slope


def _minimize(
    objective: Objective,
    solver: Any,
    steps: int,
    vector: Floats,
    free: Mask,
    budget: Budget,
    seed: int,
) -> Floats:
    """The free parameters at the end."""
    if solver.stochastic:
        run = begin(objective, solver, vector.copy(), seed)
        run.state.squares[~free] = FROZEN
        # A small table has few steps in a pass, and needs more passes.
        passes = PASSES * (1 if sum(map(len, objective.streams)) > 8 * BATCH else 5)
        advance(objective, solver, run, budget, passes)
        return (run.best if run.stopped_because == "diverged" else run.state.vector)[free]
    restricted = cast(Objective, _Restricted(objective, vector.copy(), free))
    point = np.pad(vector[free], (0, restricted.layout.size - free.sum()))
    run = begin(restricted, solver, point, seed)
    return advance(restricted, solver, run, budget, steps).best[: free.sum()]


def _start(member: Member, planned: Plan, change: Change, seed: int) -> tuple[Floats, Mask]:
    """The old parameters, with a new label's at the mean of the others; and which are free."""
    layout, rng = planned.layout, np.random.default_rng(seed)
    vector = np.zeros(layout.size, planned.objective.device.dtype)
    free = np.zeros(layout.size, bool)
    values, masks = layout.views(vector), layout.views(free)
    for block in values.values():
        block[...] = np.nan
    carry_over(member, planned, vector)
    for name, block in layout.blocks.items():
        if not block.size:
            continue
        own, mask = (views[name].reshape(block.shape[0], -1) for views in (values, masks))
        new = np.isnan(own[:, 0])
        mask[...] = (change.free[block.domain] if block.domain else new)[:, None]
        old, moving = own[~new] if not new.all() else np.zeros_like(own), new & mask[:, 0]
        own[new] = old.mean(axis=0)
        # New labels that meet only each other would otherwise stay alike.
        noise = 0.1 * old.std(axis=0) * rng.standard_normal((moving.sum(), own.shape[1]))
        own[moving] += np.abs(noise) if planned.objective.nonnegative else noise
        if planned.objective.nonnegative:  # A parameter at exactly zero could never move.
            own[mask] = np.maximum(own[mask], 0.01 * old.mean())
    return vector, free


def fold_in(
    member: Member, change: Change, budget: Budget, seed: int, exact: bool = False
) -> Member:
    """The member, over the grown database. With `exact`, free labels go all the way."""
    recipe, database, blocks = member.recipe, change.database, member.layout.blocks
    if recipe.model.direct:
        return refiltered(member, database, seed, budget)
    # Rules and traits stay as they were chosen. SUNS needs a vector for each new pair, though,
    # and that vector is in the cells of old labels too.
    terms = [term.scorer for scorer in member.scorers for term in terms_of(scorer, member.values)]
    pairs: Collection[str] = {term.rest for term in terms if isinstance(term, SUNSScorer)}
    kept = {
        n: block.rows for n, block in blocks.items() if block.rows is not None and n not in pairs
    }
    device = Device(dtype="float64") if exact else device_for(database, recipe)
    planned = plan(database, replace(recipe, solver=None), device, kept, member.values)
    vector, free = _start(member, planned, change, seed)
    if free.any():
        objective, solver = _local(planned, change, bool(pairs), seed)
        solver, steps = (replace(solver, tolerance=0.0), 10 * STEPS) if exact else (solver, STEPS)
        vector[free] = _minimize(objective, solver, steps, vector, free, budget, seed)
    return replace(planned.member(vector), arrangement=member.factorization.arrangement)
