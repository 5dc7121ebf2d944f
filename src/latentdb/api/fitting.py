"""`fit`: read the data, and take it along the path to a model."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from latentdb.api.model import FittedModel
from latentdb.api.options import REQUESTED, SETTINGS, Options, parse_options, read_for, running
from latentdb.cluster.connection import Cluster
from latentdb.cluster.reading import read_on_workers
from latentdb.cluster.scattered import Scattered
from latentdb.errors import Error
from latentdb.evaluation.rows import tested
from latentdb.evaluation.splits import read_valid
from latentdb.selection.candidates import candidates
from latentdb.selection.path import learn
from latentdb.selection.request import Request
from latentdb.tables import Database
from latentdb.training.checkpoint import Checkpoint
from latentdb.training.job import Job
from latentdb.validation.calibration import FEWEST_CASES

log = logging.getLogger("latentdb")


def fit(data: Any, *, valid: Any = None, **options: Any) -> FittedModel:
    """Learn a model of anything that `latentdb.read` reads, or of a `Database`.

    With no options it chooses the model, its rank and its penalty, and calibrates its answers.
    docs/fitting.md describes the options: model, likelihood, rank, penalty, solver, nonnegative,
    smooth, center, scale, features, target, time, prior, init, starts, seed, iterations,
    max_seconds, calibrate, missing, threads, device, cluster, checkpoint and resume. Those of
    `latentdb.read` are taken too. `valid` holds cells that choose, stop and calibrate the fit, and
    are not trained on.
    """
    given = parse_options(options)
    with running(given) as (request, budget, cluster):
        database, whole = _read(data, given, cluster)
        checkpoint = _checkpoint(database, given)
        held = None if valid is None else read_valid(valid, database)
        found = learn(database, request.but(checkpoint=checkpoint), budget, held, to_read=True)
        members = found.members if database is whole else [m.over(whole) for m in found.members]
    model = FittedModel(
        whole,
        members,
        found.calibrators,
        found.summary,
        found.history,
        found.missing,
        found.predictors,
    )
    model.components = found.components
    if valid is not None:
        _score_columns(model, valid)
    if not budget.interrupt.is_set():
        model.after_saving = checkpoint.remove if checkpoint else None
    elif checkpoint and checkpoint.claimed:
        log.info("Kept %s, from which --resume continues.", checkpoint.folder)
    for answerer in model.answerers:
        if request.calibrate and answerer.column == "score":
            log.info(
                "%s gets scores, not probabilities: those need %d true and %d false held-out "
                "cells, and in a vast graph a longer --max-seconds.",
                *(answerer.table.name, FEWEST_CASES, FEWEST_CASES),
            )
    if "repeat_with" in model.summary:
        log.info("To fit this choice without the search: %s", model.summary["repeat_with"])
    return model


def _score_columns(model: FittedModel, valid: Any) -> None:
    """A column's predictor is tuned on folds of its own, so `valid` is a true test of it."""
    tables = [model.database.table(name) for name in model.summary.get("columns", ())]
    if scored := tested(model, valid, tables):
        model.summary["hidden"] |= {table.name: own for table, own in scored.items()}
        names = ", ".join(map(model.database.title, scored))
        log.info("The held-out values are those of valid for %s.", names)


def _checkpoint(database: Database, options: Options) -> Checkpoint | None:
    if options.checkpoint is None:
        if options.resume:
            raise Error("resume needs the checkpoint= path that the killed fit was given.")
        return None
    given = vars(options.request) | vars(options.request.settings)
    deciding = {name: given[name] for name in (*REQUESTED, *SETTINGS)}
    checkpoint = Checkpoint(Path(options.checkpoint).expanduser(), database, deciding)
    checkpoint.open(options.resume)
    return checkpoint


def _read(data: Any, options: Options, cluster: Cluster | None) -> tuple[Database, Database]:
    """The database to fit, and the one for the model to hold. They differ if workers hold cells."""
    # A search needs all the cells wherever it runs, so only a named model can do without.
    if not (cluster and options.request.model):
        return (database := read_for(data, options)), database
    database = read_for(data, options, partial(read_on_workers, cluster))
    if not isinstance(table := database.tables[0], Scattered):
        return database, database
    whole = replace(database, tables=(table.on_disk,))
    if _only_adds_up(database, options.request):
        return database, whole
    cluster.remark(
        "This fit needs all the cells on this machine. They stay on the workers under one --rank, "
        "an elementwise likelihood, and --solver lbfgs, als or multiplicative."
    )
    return whole, whole


def _only_adds_up(database: Database, request: Request) -> bool:
    """Whether the fit asks nothing of the cells but sums over them."""
    assert request.model
    first, *others = candidates(database, request, 0)
    parts = (*request.model.parts, *first.recipe.model.parts)
    if others or first.moves or any(part.reads_cells for part in parts):
        return False
    planned = Job(database, first.recipe, request.settings).plan
    solver = planned.solver
    return not (solver.stochastic or solver.learns_penalty) and planned.objective.passes[0].adds_up
