"""The options of a fit, checked once."""

import dataclasses
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from latentdb.api.model import FittedModel, load
from latentdb.errors import Error
from latentdb.likelihoods import parse_likelihood, parse_prior
from latentdb.models import FM, Model, Rank, Sum, parse_model
from latentdb.readers import READ_OPTIONS, describe, read
from latentdb.solvers import parse_solver
from latentdb.spelling import nearest
from latentdb.tables import Database
from latentdb.training.options import Options, Penalty, number

log = logging.getLogger("latentdb")


def _ranks(given: Any) -> tuple[Rank, ...]:
    several = hasattr(given, "__iter__") and not isinstance(given, str | Mapping)
    ranks = list(given) if several else [given]
    return tuple(r if isinstance(r, Mapping) else number("rank", r, 1, whole=True) for r in ranks)


def _penalties(given: Any) -> tuple[Penalty, ...]:
    """A tuple of two is (λ_A, λ_W); any other sequence holds values to compare."""

    def is_pair(value: Any) -> bool:
        return isinstance(value, tuple) and len(value) == 2

    several = hasattr(given, "__iter__") and not isinstance(given, str) and not is_pair(given)
    pairs = [
        value if is_pair(value) else (value, value) for value in (given if several else [given])
    ]
    return tuple((number("penalty", a, 0), number("penalty", w, 0)) for a, w in pairs)


def _model(given: Any, features: str | Sequence[str] | None) -> Model | None:
    if isinstance(given, str):
        given = None if given.strip().lower() == "auto" else parse_model(given)
    if isinstance(given, type) and issubclass(given, Model):
        given = given()
    if not isinstance(given, Model | None):
        raise Error(f"A model is a name, or an object such as latentdb.CP(10), not {given!r}.")
    if not features:
        return given
    parts = (given or FM()).parts
    if not any(isinstance(part, FM) for part in parts):
        raise Error(f"{given} has no use for features. Use --model fm.")
    names = features if isinstance(features, str) else ",".join(features)
    parts = tuple(dataclasses.replace(p, features=names) if isinstance(p, FM) else p for p in parts)  # type: ignore[arg-type]
    return parts[0] if len(parts) == 1 else Sum(parts)


def _init(given: Any) -> Any:
    given = load(given) if isinstance(given, str | os.PathLike) else given
    return given.members[0] if isinstance(given, FittedModel) else given


_CHECKS: dict[str, Any] = {
    "likelihood": parse_likelihood,
    "prior": parse_prior,
    "rank": _ranks,
    "penalty": _penalties,
    "solver": lambda given: str(parse_solver(str(given))),
    "init": _init,
    "starts": lambda given: number("starts", given, 1, whole=True),
    "seed": lambda given: number("seed", given, 0, whole=True),
    "iterations": lambda given: number("iterations", given, 0, whole=True),
    "threads": lambda given: number("threads", given, 1, 4096, whole=True),
    "max_seconds": lambda given: given if given == math.inf else number("max_seconds", given, 0),
    "missing": lambda given: number("missing", given, 0, 1),
}


def parse_options(keywords: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options of the fit, and those of reading. A keyword that is None was not given."""
    given = {name: value for name, value in keywords.items() if value is not None}
    reading = {name: given.pop(name) for name in READ_OPTIONS if name in given}
    given["model"] = _model(given.get("model"), given.pop("features", None))
    known = [field.name for field in dataclasses.fields(Options)]
    for name in given.keys() - known:
        raise Error(f"There is no option {name!r}.{nearest(name, [*known, *READ_OPTIONS])}")
    options = Options(
        **{name: _CHECKS.get(name, lambda v: v)(value) for name, value in given.items()}
    )
    if options.rank and options.model and not options.model.needs_rank:
        raise Error(f"{options.model} has no rank left to set. Leave rank out.")
    return options, reading


def read_for(
    data: Any, options: Options, reading: Mapping[str, Any], read: Callable[..., Database] = read
) -> Database:
    """Read the data as the options need it, and say what was read."""
    if options.columns and not isinstance(data, Database):
        reading = {"columns": list(dict.fromkeys(options.columns)), **reading}
    database = read(
        data, **reading, prefer=options.likelihood.prefers if options.likelihood else None
    )
    if log.isEnabledFor(logging.INFO):
        log.info("%s", describe(database))
    return database
