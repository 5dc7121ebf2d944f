"""The recipe that the options ask for, with the likelihood and the penalty where they name none."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Recipe
from latentdb.likelihoods import GammaLog, Gaussian, Likelihood, Softmax, parse_likelihood
from latentdb.models import SUNS, Model
from latentdb.selection.request import Penalty, Request
from latentdb.tables import Database, Table
from latentdb.training.standardizing import is_standardized, standardize

SIGNED = {
    "facts": "bernoulli-logit",
    "counts": "poisson-log",
    "measurements": "gaussian",
    "classes": "multinomial-log",
}
NONNEGATIVE = SIGNED | {"facts": "bernoulli-odds", "counts": "poisson", "classes": "multinomial"}
SQUARED = SIGNED | {"facts": "gaussian", "counts": "gaussian-log1p"}


def _unsigned(request: Request, likelihoods: Iterable[Likelihood | None]) -> bool:
    return any(part and part.nonnegative for part in (request, request.solver, *likelihoods))


def likelihoods_for(database: Database, model: Model, request: Request) -> tuple[Likelihood, ...]:
    """A named likelihood serves every table that it can, and the rest get their kind's."""
    named, alone = request.likelihood, len(database.tables) == 1
    squared, nonnegative = (
        bool(request.solver and request.solver.squared),
        _unsigned(request, [named]),
    )

    def choose(table: Table) -> Likelihood:
        if named and (
            table.kind in named.kinds or not any(t.kind in named.kinds for t in database.tables)
        ):
            return named
        if table.likelihood:
            return parse_likelihood(table.likelihood)
        if table.kind == "measurements" and not alone and len(table):
            return _without_units(table, not nonnegative, squared)
        # Counts add up, so their components are best read as parts that add up too.
        additive = alone and table.kind == "counts" and all(p.name in ADDITIVE for p in model.parts)
        names = SQUARED if squared else NONNEGATIVE if nonnegative or additive else SIGNED
        return parse_likelihood(names[table.kind])

    return tuple(map(choose, database.tables))


ADDITIVE = ("cp", "rescal", "tucker")
LONG_TAIL = 4
SKEWED = 2.0
"""The skewness above which positive numbers are fitted on a log scale."""


def _without_units(table: Table, signed: bool, squared: bool) -> Likelihood:
    """For measurements beside other tables: a loss of about the size of a log-likelihood."""
    size = float(np.abs(table.values).max()) or 1.0
    values, centered = table.values / size, signed and table.unlisted == "unknown"
    mean = float(np.mean(values)) * centered
    deviation = float(np.sqrt(np.mean(np.square(values - mean)))) or 1.0
    skewed = np.mean(((values - mean) / deviation) ** 3) > SKEWED
    if centered and skewed and not squared and values.min() > 0:
        return GammaLog(float(f"{mean * size:.3g}"))
    scale = float(f"{np.sqrt(2) * deviation * size:.3g}")
    return Gaussian(round(mean * size, 2 - math.floor(math.log10(scale))), scale)


def standardizing(table: Table) -> Gaussian:
    """Least squares under which the values' units change nothing."""
    center = 0.0 if table.unlisted == "zero" else np.average(table.values, weights=table.weights)
    deviations = np.abs(table.values - center)
    peak = deviations.max() or 1.0
    scale = peak * math.sqrt(np.average((deviations / peak) ** 2, weights=table.weights)) or 1.0
    return Gaussian(center=float(center), scale=float(scale))


def is_long_tailed(table: Table) -> bool:
    """Whether the values are not negative, and go much farther above their median than below."""
    low, middle, high = np.quantile(table.values, [0.01, 0.5, 0.99])
    return bool(low >= 0 and high - middle > LONG_TAIL * (middle - low))


def default_penalty(database: Database, likelihoods: tuple[Likelihood, ...]) -> Penalty:
    """The fixed default, which docs/fitting.md tabulates."""
    table, likelihood = max(
        zip(database.tables, likelihoods, strict=True), key=lambda pair: len(pair[0])
    )
    if any(isinstance(one, Softmax) for one in likelihoods):
        penalty = 0.02
    elif _scale_free(likelihoods):
        penalty = 0.0
    elif likelihood.nonnegative:
        penalty = 0.01 * _unit(table, likelihood)
    elif table.kind == "facts":
        # A label with few facts would lose its vector to the penalty that suits one with many.
        penalty = float(round(np.clip(math.sqrt(table.count / max(table.shape)) / 2, 1, 3)))
    elif likelihood.logarithmic:
        penalty = 1.0
    else:
        sparse = table.unlisted == "unknown" and table.count < 0.1 * table.size
        penalty = (1.0 if sparse else 0.001) * _unit(table, likelihood)
    return penalty, penalty


def _scale_free(likelihoods: tuple[Likelihood, ...]) -> bool:
    return all(one.normalized and one.nonnegative for one in likelihoods)


def _unit(table: Table, likelihood: Likelihood) -> float:
    """The penalty that would act on these values as 1 does on values of size 1."""
    if table.kind in ("facts", "classes") or not len(table):
        return 1.0
    squares = table.total(lambda own: np.square(likelihood.observations(own)[0], dtype=float).sum())
    size = math.sqrt(squares / table.count) or 1.0
    return float(f"{size ** (likelihood.homogeneity - 2 / max(len(table.keys), 2)):.2g}")


def recipe_for(
    database: Database, model: Model, request: Request, penalty: Penalty | None = None
) -> Recipe:
    likelihoods = likelihoods_for(database, model, request)
    (table, *others), loss = database.tables, likelihoods[0]
    if isinstance(model, SUNS) and loss.logarithmic and table.unlisted == "zero" and not others:
        # A rest that never occurs has only zeros, which a logarithm of 0 would contradict.
        model = replace(model, unseen=model.unseen or float(round(loss.link(1 / table.size))))
    if is_standardized(model):
        if loss.name not in ("gaussian", "huber"):
            raise Error(f"center and scale need gaussian or huber, not {loss}.")
        database = standardize(database, model.with_rank(1)).database
    penalty = (
        penalty or ((1.0, 1.0) if model.direct else None) or default_penalty(database, likelihoods)
    )
    if any(penalty) and _scale_free(likelihoods):
        raise Error(
            "multinomial does not depend on the scale of the scores, so a penalty would shrink "
            "them for ever. Leave it out, or use poisson or multinomial-log."
        )
    return Recipe(
        model, likelihoods, penalty, _unsigned(request, likelihoods), request.prior, request.solver
    )
