"""From a recipe to an objective and a solver. What cannot work is refused before anything runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Member, Recipe
from latentdb.kernels import Device, threads
from latentdb.likelihoods import Likelihood, Pairwise, Ranking, Softmax
from latentdb.models import CP, Bias, Layout, Scorer
from latentdb.objectives import (
    ClosedForm,
    DataTerm,
    DenseTiles,
    DrawnFromModel,
    FixedSample,
    Normalized,
    Objective,
    PairwiseStream,
    Pass,
    Sampled,
    SoftmaxPass,
    SoftmaxStream,
    Stream,
    Tiles,
)
from latentdb.solvers import ALS, LBFGS, SGD, Multiplicative, Solver
from latentdb.tables import Cells, Database, Floats, Table
from latentdb.training.standardizing import Standardized, is_standardized, standardize

# Costs are in arithmetic operations; a core does about 10¹¹ a second.
CHEAP_PASS = 5e9
"""An exact pass below this cost is never traded for a sampled one."""
DEAREST_PASS = 2e13
SAMPLING_GAIN = 8
"""Sampling is noisy, so it must be this many times cheaper."""
MOST_DENSE_CELLS = 1 << 27
MOST_IMPORTANCE = 8.0
"""Beyond it, a tiny table would as good as escape the penalty."""


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    layout: Layout
    scorers: tuple[Scorer, ...]
    objective: Objective
    solver: Solver
    standardized: Standardized | None = None
    """Set if all else is about centred or scaled values."""

    def member(self, vector: Floats) -> Member:
        values = self.layout.views(vector)
        member = Member(self.recipe, self.layout, self.scorers, values, self.objective.device)
        return self.standardized.undo(member) if self.standardized else member


def plan(
    database: Database,
    recipe: Recipe,
    device: Device,
    rows: Mapping[str, Cells] | None = None,
    kept: Mapping[str, Floats] = {},
) -> Plan:
    """`rows` are those of blocks that the data would otherwise decide, and `kept` holds means and
    spreads that it would."""
    if is_standardized(recipe.model):
        own = standardize(database, recipe.model, kept)
        inner = plan(own.database, replace(recipe, model=own.plain), device)
        return replace(inner, standardized=own)
    for table, likelihood in zip(database.tables, recipe.likelihoods, strict=True):
        check_likelihood(table, likelihood, recipe)
    layout, scorers = recipe.bind(database, rows)
    if not layout.size:
        raise Error(
            f"{recipe.model} finds nothing that recurs in this data. Use cp, or add it to one."
        )
    data_terms = [
        DataTerm(scorer, likelihood, device, recipe.prior)
        for scorer, likelihood in zip(scorers, recipe.likelihoods, strict=True)
    ]
    streams = [stream_for(one, recipe) for one in data_terms]
    solver = recipe.solver or fastest(recipe, layout, streams)
    if reason := objection(recipe, solver):
        raise Error(reason)
    passes = [choose_pass(stream, solver, recipe.nonnegative) for stream in streams]
    _check_memory(recipe, layout, solver, data_terms)
    # N3 and DURA are paid in the softmax's own terms, in place of the squared norm.
    ranked = all(isinstance(stream, SoftmaxStream) for stream in streams) and _uses_softmax(recipe)
    rates = {"entity": recipe.penalty[0], "weight": recipe.penalty[1], "intercept": 0.0}
    penalties = {
        name: 0.0 if ranked and b.weighted else rates[b.role] for name, b in layout.blocks.items()
    }
    objective = Objective(
        layout,
        passes,
        streams,
        _importances(database, recipe),
        penalties,
        device,
        recipe.nonnegative,
    )
    return Plan(recipe, layout, scorers, objective, solver)


def _uses_softmax(recipe: Recipe) -> bool:
    return any(isinstance(likelihood, Softmax) for likelihood in recipe.likelihoods)


def _importances(database: Database, recipe: Recipe) -> list[float]:
    """Halfway, on a log scale, between each observation and each table counting the same."""
    typical = np.mean([len(table) for table in database.tables])

    def balanced(table: Table, likelihood: Likelihood) -> float:
        weight = min(float(np.sqrt(typical / len(table))), MOST_IMPORTANCE)
        if len(database.tables) == 1 or table.kind != "counts" or likelihood.zero_power == 2:
            return weight
        # A loss of counts grows with them, and large ones would drown the other tables.
        counts = table.values.astype(float)
        return weight / max(float(counts @ counts / max(counts.sum(), 1)), 1)

    pairs = zip(database.tables, recipe.likelihoods, strict=True)
    return [table.importance or balanced(table, likelihood) for table, likelihood in pairs]


def check_likelihood(table: Table, likelihood: Likelihood, recipe: Recipe) -> None:
    if not len(table) or (table.weights is not None and not table.weights.any()):
        raise Error(f"{table.name} has no known cell of weight above zero to learn from.")
    if table.kind not in likelihood.kinds:
        nearest = {"facts": "bernoulli-logit", "counts": "poisson", "classes": "multinomial-log"}
        raise Error(
            f"{likelihood} cannot fit {table.name}, a table of {table.kind}. "
            f"Use {nearest.get(table.kind, 'gaussian')}, or read the table with another --kind."
        )
    if row := table.first_invalid(lambda own: likelihood.valid(own.values)):
        raise Error(
            f"{row} is not {likelihood.support}, as {likelihood} needs. Mend it, or use gaussian."
        )
    if table.unlisted == "zero" and table.count < table.size and not likelihood.valid(np.zeros(1)):
        raise Error(
            f"{likelihood} needs values {likelihood.support}, and the unlisted cells of "
            f"{table.name} count as zero. Use --unlisted unknown."
        )
    if isinstance(likelihood, Ranking) and not (table.values.any() and table.entity_keys):
        raise Error(f"{likelihood} needs true facts about entities. Use bernoulli-logit.")
    if recipe.prior and (recipe.prior.name != likelihood.conjugate or table.kind == "classes"):
        own = likelihood.conjugate if table.kind != "classes" else None
        advice = f"Its prior is {own}." if own else "Leave the prior out."
        raise Error(
            f"{recipe.prior.name} is no conjugate prior of {likelihood} in {table.name}. {advice}"
        )


def objection(recipe: Recipe, solver: Solver) -> str | None:
    """Why this solver cannot fit this recipe, and what can."""
    losses, model = recipe.likelihoods, recipe.model
    if model.constrained and not solver.constrains:
        return f"{solver.name} cannot hold single keys non-negative or smooth. Use --solver lbfgs."
    if recipe.nonnegative and any(part.subtracts for part in model.parts):
        return (
            f"{model} cannot keep its scores non-negative. Use cp or rescal, or a fit with "
            "signs: bernoulli-logit, poisson-log or gaussian, with --solver lbfgs."
        )
    pairwise = [loss for loss in losses if isinstance(loss, Pairwise)]
    if pairwise and not solver.stochastic:
        return f"{pairwise[0]} draws fresh corruptions in every step. Use --solver sgd."
    other = "sgd" if any(isinstance(loss, Ranking) for loss in losses) else "lbfgs"
    if solver.multilinear and not all(part.multilinear for part in model.parts):
        return (
            f"{solver.name} needs a multilinear model, which {model} is not. Use --solver {other}."
        )
    if solver.learns_penalty:
        plain = all(
            isinstance(part, Bias) or (isinstance(part, CP) and not part.tied)
            for part in model.parts
        )
        if not plain or len(losses) > 1 or recipe.prior:
            return "variational fits cp or cp+bias to one table, with no prior. Use --solver als."
    if solver.squared:
        if unsquared := [loss for loss in losses if loss.zero_power != 2]:
            return (
                f"{solver.name} needs a squared loss, not {unsquared[0]}. "
                f"Use --solver {other}, or gaussian."
            )
        if recipe.nonnegative:
            return (
                f"{solver.name} cannot keep parameters non-negative. "
                "Use --solver multiplicative or lbfgs."
            )
    if solver.nonnegative:
        if signed := [loss for loss in losses if not loss.nonnegative and loss.zero_power != 2]:
            return f"multiplicative cannot fit {signed[0]}, which has signs. Use --solver {other}."
        if not recipe.nonnegative:
            return "multiplicative keeps parameters non-negative. Add --nonnegative, or use als."
    return None


def stream_for(data_term: DataTerm, recipe: Recipe) -> Stream:
    likelihood = data_term.likelihood
    if isinstance(likelihood, Pairwise):
        return PairwiseStream(data_term, likelihood)
    if isinstance(likelihood, Softmax) or data_term.table.kind == "classes":
        return SoftmaxStream(data_term, recipe.penalty[0] if _uses_softmax(recipe) else 0.0)
    return Stream(data_term)


def _exact_pass(stream: Stream) -> Pass:
    """The cheapest pass that gives the loss exactly."""
    data_term, table = stream.data_term, stream.table
    if isinstance(stream, SoftmaxStream):
        return SoftmaxPass(stream)
    if data_term.likelihood.normalized:
        return Normalized(data_term)
    closed = data_term.likelihood.zero_power in data_term.scorer.closed_forms
    sparse = (
        (ClosedForm if closed else Tiles)(data_term) if data_term.zero_weight else Pass(data_term)
    )
    dense = DenseTiles(data_term)
    fits = table.size <= MOST_DENSE_CELLS and not table.types and data_term.features is None
    cheaper = fits and not table.is_sample and dense.cost < sparse.cost
    return dense if cheaper and data_term.first.all() else sparse


def _sampled_pass(stream: Stream, nonnegative: bool) -> Pass | None:
    data_term = stream.data_term
    if isinstance(stream, SoftmaxStream) or data_term.likelihood.normalized:
        return None
    bounded = data_term.likelihood.zero_slope and data_term.zero_weight and not data_term.everywhere
    if nonnegative and bounded and data_term.scorer.draws and not data_term.table.types:
        return DrawnFromModel(data_term)
    return Sampled(stream)


def _worth_sampling(stream: Stream, sampled_cost: float) -> bool:
    exact = _exact_pass(stream)
    cost = exact.cost + (exact.tile_cost if stream.data_term.everywhere else 0)
    return cost > max(CHEAP_PASS, SAMPLING_GAIN * sampled_cost)


def choose_pass(stream: Stream, solver: Solver, nonnegative: bool) -> Pass:
    if isinstance(stream, PairwiseStream):
        return FixedSample(stream)
    exact, table, likelihood = _exact_pass(stream), stream.table, stream.data_term.likelihood
    if solver.stochastic:
        if isinstance(exact, Normalized):
            like = "poisson" if likelihood.nonnegative else "poisson-log"
            raise Error(
                f"{likelihood} needs whole relations at once. Use --solver lbfgs, or {like}."
            )
        sample = FixedSample(stream)
        return exact if exact.cost < 2 * sample.cost else sample
    if isinstance(exact, SoftmaxPass) and solver.nonnegative:
        raise Error("multiplicative cannot fit classes. Use --solver lbfgs.")
    sampled = _sampled_pass(stream, nonnegative) if solver.samples else None
    if sampled and _worth_sampling(stream, sampled.cost):
        return sampled
    if exact.cost > DEAREST_PASS:
        advice = (
            "Use poisson-log or softmax" if isinstance(exact, Normalized) else "Use --solver sgd"
        )
        raise Error(
            f"{solver.name} would have to score all {table.size:,} cells of {table.name} "
            f"in every step. {advice}, which samples them."
        )
    return exact


def fastest(recipe: Recipe, layout: Layout, streams: list[Stream]) -> Solver:
    if recipe.model.constrained:
        return LBFGS()
    if _uses_softmax(recipe):
        # Its steps are dear enough to hide Python, and more of them learn more in a pass.
        count = sum(map(len, streams))
        batch = max(1, min(count // 16, int(3 * count**0.5), 2048))
        return SGD(method="adagrad", rate=0.15, batch=batch)
    if any(isinstance(loss, Ranking) for loss in recipe.likelihoods):
        return SGD(method="adagrad")
    exact = [_exact_pass(stream) for stream in streams]
    huge = any(_worth_sampling(one, one.data_term.count * one.cost) for one in streams)
    # A factor that occurs twice in a score has a good step only where Gram matrices give it.
    gram = all(
        s.data_term.uniform and any(2 in p.closed_forms for p in s.scorer.parts) for s in streams
    )
    linear = all(block.uses == 1 for block in layout.blocks.values())
    if not objection(recipe, ALS()) and not huge and (linear or gram):
        return ALS()
    sparse = all(not isinstance(one, DenseTiles | SoftmaxPass) for one in exact)
    if not objection(recipe, Multiplicative()) and sparse:
        return Multiplicative()
    if any(isinstance(one, Normalized) for one in exact):
        return LBFGS()
    networks = not all(part.multilinear for part in recipe.model.parts)
    slow = sum(one.cost for one in exact) > CHEAP_PASS * (1 if networks else 10)
    return SGD() if huge or slow or layout.size > 2e7 else LBFGS()


def _check_memory(
    recipe: Recipe, layout: Layout, solver: Solver, data_terms: list[DataTerm]
) -> None:
    device = data_terms[0].device
    copies = solver.vectors + threads.count() + 2
    cells = sum(len(one) * (8 * len(one.table.keys) + 24) for one in data_terms)
    needed = layout.size * copies * np.dtype(device.dtype).itemsize + cells
    if needed > 1e8 and needed > (free := device.free_memory()):
        smaller = "a lower rank" + (", or --solver sgd" if solver.vectors > SGD.vectors else "")
        raise Error(
            f"{recipe.model} has {layout.size:,} parameters, and {solver.name} would need "
            f"{needed / 1e9:,.1f} GB of the {free / 1e9:,.1f} GB that are free. Use {smaller}."
        )
