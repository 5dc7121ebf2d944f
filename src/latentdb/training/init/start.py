"""The parameters that a fit starts from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latentdb.autodiff import Parameters
from latentdb.errors import Error
from latentdb.fitted.member import Member
from latentdb.likelihoods import Ranking
from latentdb.models import CP, Batch, Block
from latentdb.models.factored import Factored
from latentdb.objectives import DataTerm
from latentdb.tables import CellIndex, Domain, Floats, Ints
from latentdb.training.plan import Plan

FIRST_SCORES, FIRST_LOGARITHMS, FIRST_RANKINGS = 0.1, 0.4, 0.001
"""The size of signed scores at the start, as a share of the size that the data ask for.

Zero is a local minimum of a penalized product, and too small a start falls into it.
"""


def random_start(plan: Plan, seed: int) -> Floats:
    """On the host. Scores start at the data's mean, since a poor scale can stall a solver."""
    objective, blocks, rng = plan.objective, plan.layout.blocks, np.random.default_rng(seed)
    vector = np.zeros(plan.layout.size, objective.device.dtype)
    values, data_terms = plan.layout.views(vector), [one.data_term for one in objective.passes]
    # Sparse data without signs lie along positive directions, which signed vectors would miss.
    positive = objective.nonnegative or (
        isinstance(plan.recipe.model, CP)
        and all(
            one.likelihood.zero_power == 2 and one.zero_weight and one.x.min() >= 0
            for one in data_terms
        )
    )
    for name, block in blocks.items():
        if positive:
            rng.random(dtype=vector.dtype, out=values[name])
            values[name] += 0.1
            values[name] *= block.spread or 0.01
        elif len(block.shape) > 2:  # Cores are large, and uniform numbers are far quicker to draw.
            rng.random(dtype=vector.dtype, out=values[name])
            values[name] -= 0.5
            values[name] *= block.spread * 12**0.5
        else:
            rng.standard_normal(dtype=vector.dtype, out=values[name])
            values[name] *= block.spread
        values[name][..., ::2] += block.center
    if objective.nonnegative:
        scale = np.exp(np.mean([np.log(_shortfall(one, values, rng)) for one in data_terms]))
    else:
        scale = max(map(_first_scores, data_terms))
    for name, block in blocks.items():
        values[name] *= float(scale ** (1 / block.degree)) if block.degree else 1.0
    for one in () if objective.nonnegative else data_terms:
        # Log-odds, logarithms and ratings lie far from zero; a sparse table's mean is no matter.
        score = _mean_score(one)
        if abs(score) > 0.3 * one.magnitude and (one.likelihood.logarithmic or not one.zero_weight):
            one.scorer.level(values, score)
    return vector


def _first_scores(data_term: DataTerm) -> float:
    if isinstance(data_term.likelihood, Ranking):
        return FIRST_RANKINGS
    return (
        FIRST_LOGARITHMS if data_term.likelihood.logarithmic else FIRST_SCORES * data_term.magnitude
    )


def _mean_score(data_term: DataTerm) -> float:
    """The constant score that fits the table best."""
    if data_term.table.kind == "classes":
        return 0.0 if data_term.likelihood.logarithmic else 1.0
    return data_term.likelihood.link(data_term.mean)


def _shortfall(
    data_term: DataTerm, values: Mapping[str, Floats], rng: np.random.Generator
) -> float:
    """How many times too small the scores are."""
    rows = rng.integers(len(data_term), size=256)
    features = (
        None
        if data_term.features is None
        else data_term.features[rows].astype(data_term.device.dtype)
    )
    batch = Batch(data_term.cells[:, rows], data_term.table.shape, features)
    mean = float(np.abs(data_term.scorer.scores(Parameters(values), batch).value).mean())
    target = 1.0 if data_term.likelihood.logarithmic else _mean_score(data_term)
    return (target if target > 0 else FIRST_SCORES * data_term.magnitude) / (mean or 1)


def carry_over(source: Member, plan: Plan, vector: Floats) -> None:
    """Copy in what a fitted member has of these parameters, matching rows by their meaning."""
    old, new = (
        {domain.name: domain for scorer in scorers for domain in scorer.table.domains}
        for scorers in (source.scorers, plan.scorers)
    )
    for name, target in plan.layout.views(vector).items():
        if name not in source.values or source.values[name].ndim != target.ndim:
            continue
        given = source.values[name]
        rows = _matching_rows(source.layout.blocks[name], plan.layout.blocks[name], old, new)
        corner = [
            slice(min(sizes)) for sizes in zip(given.shape[1:], target.shape[1:], strict=True)
        ]
        _copy_rows(target[(slice(None), *corner)], given[(slice(None), *corner)], rows)


def _copy_rows(target: Floats, source: Floats, rows: Ints) -> None:
    """target[i] = source[rows[i]], except where that is -1."""
    if np.array_equal(rows, np.arange(len(source))):
        target[...] = source
    else:
        target[rows >= 0] = source[rows[rows >= 0]]


def _matching_rows(
    source: Block, target: Block, old: Mapping[str, Domain], new: Mapping[str, Domain]
) -> Ints:
    """For each of the target's rows, the source's row, or -1."""
    if source.rows is not None and target.rows is not None:
        shape = np.hstack([source.rows, target.rows]).max(axis=1, initial=0) + 1
        return CellIndex(source.rows, shape.tolist()).find(target.rows)
    if source.domain and target.domain and old[source.domain] is not new[target.domain]:
        return _positions(old[source.domain].labels, new[target.domain])
    rows = np.arange(target.shape[0])
    return np.where(rows < source.shape[0], rows, -1)


def _positions(labels: Any, domain: Domain) -> Ints:
    import pandas as pd

    return pd.Index(labels).astype(str).get_indexer(domain.labels)


class Factors(NamedTuple):
    weights: Any
    matrices: Any
    """One for each key: by name, or in order."""

    @classmethod
    def of(cls, init: Any) -> "Factors":
        """From a pyttb or TensorLy tensor, a mapping or a list."""
        for attribute in ("factor_matrices", "factors"):
            if hasattr(init, attribute):
                return cls(getattr(init, "weights", None), list(getattr(init, attribute)))
        if isinstance(init, Mapping | list | tuple) and len(init):
            return init if isinstance(init, cls) else cls(None, init)
        raise Error(
            "init must be a fitted model, a pyttb ktensor, or a factor matrix for each key."
        )


def set_factors(init: Any, plan: Plan, vector: Floats) -> None:
    """Copy in a matrix for each key: by name or in order, with rows by label or in order."""
    weights, factors = Factors.of(init)
    scorer, values = plan.scorers[0].parts[0], plan.layout.views(vector)
    table = scorer.table
    if not isinstance(factors, Mapping) and len(factors) != len(table.keys):
        raise Error(
            f"init has {len(factors)} factors, but {table.name} has {len(table.keys)} keys."
        )
    named = factors if isinstance(factors, Mapping) else dict(zip(table.keys, factors, strict=True))
    places = {
        name: key
        for key in (scorer.factors if isinstance(scorer, Factored) else ())
        for name in (table.domains[key].name, table.keys[key])
    }
    for name, factor in named.items():
        if name not in places:
            raise Error(f"init has a factor for {name!r}, but {plan.recipe.model} has none.")
        key, matrix = places[name], np.asarray(factor, vector.dtype)
        target = values[scorer.factors[key]]  # type: ignore[attr-defined]
        labelled = hasattr(factor, "index") and hasattr(factor, "columns")
        rows = _positions(factor.index, table.domains[key]) if labelled else np.arange(len(target))
        if matrix.shape[1:] != target.shape[1:] or not (labelled or len(matrix) == len(target)):
            raise Error(
                f"init's factor for {name!r} has the shape {matrix.shape}, not {target.shape}."
            )
        if (rows < 0).all() or not np.isfinite(matrix).all():
            raise Error(f"init's factor for {name!r} needs finite numbers for the data's labels.")
        if weights is not None:
            matrix = matrix * np.abs(weights) ** (1 / len(named)) * (1 if key else np.sign(weights))
        _copy_rows(target, matrix, rows)


def start(plan: Plan, seed: int, init: Any = None) -> Floats:
    """Whatever `init` leaves out is random."""
    vector = random_start(plan, seed)
    if init is None:
        return vector
    if isinstance(init, Member):
        carry_over(init, plan, vector)
    else:
        set_factors(init, plan, vector)
    if plan.objective.nonnegative:
        if (vector < 0).any():
            raise Error(
                "init has negative entries, but this fit keeps its parameters non-negative."
            )
        # A parameter at exactly zero could never move.
        for block in plan.layout.views(vector).values():
            np.maximum(block, 1e-6 * block.mean() if block.size else 0, out=block)
    return vector
