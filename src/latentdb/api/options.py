"""The options of a fit, checked once."""

import dataclasses
import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from latentdb.api.model import FittedModel, load
from latentdb.cluster.connection import Cluster, connected
from latentdb.cluster.executor import OnCluster
from latentdb.errors import Error
from latentdb.kernels import threads
from latentdb.likelihoods import parse_likelihood, parse_prior
from latentdb.models import CP, FM, Model, Rank, Sum, parse_model
from latentdb.readers import READ_OPTIONS, describe, read
from latentdb.selection.forecasts import read_timed
from latentdb.selection.request import Penalty, Request
from latentdb.solvers import Budget, budget_of, parse_solver
from latentdb.spelling import nearest
from latentdb.tables import Database
from latentdb.training.init.start import Factors
from latentdb.training.job import Settings
from latentdb.training.standardizing import is_standardized

log = logging.getLogger("latentdb")

REQUESTED = [field.name for field in dataclasses.fields(Request) if field.name != "settings"]
SETTINGS = [field.name for field in dataclasses.fields(Settings) if field.compare]
RUNNING = ["threads", "cluster", "checkpoint", "resume"]


@dataclass(frozen=True)
class Options:
    """What a call was given. Only the request goes any further than this package."""

    request: Request
    reading: Mapping[str, Any]
    threads: int | None = None
    cluster: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    resume: bool = False


def number(
    name: str, value: Any, least: float, below: float = math.inf, whole: bool = False
) -> Any:
    kind = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below:g}"
        raise Error(
            f"{name} must be a {'whole ' * whole}number, at least {least:g}{limit}; got {value!r}."
        )
    return int(value) if whole else float(value)  # type: ignore[call-overload]


def _typed(name: str, value: Any, kind: Any, words: str) -> Any:
    if not isinstance(value, kind):
        raise Error(f"{name} must be {words}; got {value!r}.")
    return value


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
    names = ",".join(map(str, np.array(features, object, ndmin=1)))
    parts = tuple(dataclasses.replace(p, features=names) if isinstance(p, FM) else p for p in parts)  # type: ignore[arg-type]
    return parts[0] if len(parts) == 1 else Sum(parts)


def _settle_keys(given: dict[str, Any]) -> None:
    """The options for single keys become settings of the model, which is then CP."""
    own: dict[str, Any] = {
        name: given.pop(name) for name in ("smooth", "center", "scale") if name in given
    }
    if isinstance(given.get("nonnegative"), str | list | tuple):
        own["nonnegative"] = given.pop("nonnegative")
    for name in own.keys() & {"smooth", "nonnegative"}:
        own[name] = own[name].split(",") if isinstance(own[name], str) else own[name]
    if own := {name: value for name, value in own.items() if value not in ([], ())}:
        if not isinstance(model := given["model"] or CP(), CP):
            raise Error(f"{next(iter(own))} for single keys is for plain cp, not {model}.")
        given["model"] = dataclasses.replace(model, **own)
    for part in given["model"].parts if given["model"] else ():
        if is_standardized(part):
            given.setdefault("likelihood", "gaussian")
        if part is not given["model"] and (part.constrained or is_standardized(part)):
            raise Error(f"Settings for single keys are for plain cp, not {given['model']}.")


def _init(given: Any) -> Any:
    given = load(given) if isinstance(given, str | os.PathLike) else given
    return given.members[0] if isinstance(given, FittedModel) else Factors.of(given)


_CHECKS: dict[str, Any] = {
    "likelihood": parse_likelihood,
    "prior": parse_prior,
    "rank": _ranks,
    "penalty": _penalties,
    "solver": parse_solver,
    "init": _init,
    "target": lambda given: tuple(
        _typed("target", one, str, "a column's name, such as 'track.genre', or a list of them")
        for one in (given if isinstance(given, list | tuple) else [given])
    ),
    "time": lambda given: tuple(
        _typed("time", one, str, "a column's name, such as 'orders.date', or a list of them")
        for one in (given if isinstance(given, list | tuple) else [given])
    ),
    "nonnegative": lambda given: bool(
        _typed("nonnegative", given, Integral | np.bool_, "True, False or a list of keys")
    ),
    "calibrate": lambda given: bool(
        _typed("calibrate", given, Integral | np.bool_, "True or False")
    ),
    "device": lambda given: _typed("device", given, str, "cpu or cuda"),
    "checkpoint": lambda given: _typed(
        "checkpoint", given, str | os.PathLike, "the path of a folder"
    ),
    "starts": lambda given: number("starts", given, 1, whole=True),
    "seed": lambda given: number("seed", given, 0, whole=True),
    "iterations": lambda given: number("iterations", given, 0, whole=True),
    "threads": lambda given: number("threads", given, 1, 4096, whole=True),
    "max_seconds": lambda given: (
        given if isinstance(given, float) and given == math.inf else number("max_seconds", given, 0)
    ),
    "missing": lambda given: number("missing", given, 0, 1),
}


def parse_options(keywords: Mapping[str, Any]) -> Options:
    """A keyword that is None was not given."""
    given = {name: value for name, value in keywords.items() if value is not None}
    reading = {name: given.pop(name) for name in READ_OPTIONS if name in given}
    given["model"] = _model(given.get("model"), given.pop("features", None))
    _settle_keys(given)

    def taken(names: Sequence[str]) -> dict[str, Any]:
        return {n: _CHECKS.get(n, lambda v: v)(given.pop(n)) for n in names if n in given}

    request = Request(**taken(REQUESTED), settings=Settings(**taken(SETTINGS)))
    own = taken(RUNNING)
    for name in given:
        known = [*REQUESTED, *SETTINGS, *RUNNING, *READ_OPTIONS]
        raise Error(f"There is no option {name!r}.{nearest(name, known)}")
    if request.rank and request.model and not request.model.needs_rank:
        raise Error(f"{request.model} has no rank left to set. Leave rank out.")
    return Options(request.following_init(), reading, **own)


@contextmanager
def running(options: Options) -> Iterator[tuple[Request, Budget, Cluster | None]]:
    """The request, with the time, the threads and the cluster that a call may use."""
    request, cluster = options.request, None
    with (
        budget_of(request.max_seconds) as budget,
        threads.limit(options.threads),
        ExitStack() as stack,
    ):
        if options.cluster is not None:
            if (device := request.settings.device) != "cpu":
                raise Error(
                    f"A cluster computes on CPUs. Leave out --cluster or --device {device}."
                )
            cluster = stack.enter_context(connected(options.cluster))
            request = request.but(executor=OnCluster(cluster))
        yield request, budget, cluster


def read_for(data: Any, options: Options, read: Callable[..., Database] = read) -> Database:
    """Read the data as the options need it, and say what was read."""
    request, reading = options.request, options.reading
    parts = request.model.parts if request.model else ()
    columns = [name for part in parts if isinstance(part, FM) for name in part.features]
    columns += [
        name for part in (request.likelihood, request.prior) if part for name in part.columns
    ]
    if request.target:
        reading = {**reading, "target": request.target}
    if columns and not isinstance(data, Database):
        reading = {"columns": list(dict.fromkeys(columns)), **reading}
    if request.time:
        database = read_timed(data, reading, request)
    else:
        database = read(data, **reading, prefer=request.likelihood and request.likelihood.prefers)
    if log.isEnabledFor(logging.INFO):
        log.info("%s", describe(database))
    return database
