"""`evaluate`: score the fit on folds, or on a given split."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from latentdb.answers.suggest import label_limits
from latentdb.api.forecasting import served
from latentdb.api.model import load
from latentdb.api.options import number, parse_options, read_for, running
from latentdb.errors import Error
from latentdb.evaluation.folds import cross_validate
from latentdb.evaluation.forecasts import check_test, forecasts_tested
from latentdb.evaluation.rows import tested
from latentdb.evaluation.scoring import Limits, by_title
from latentdb.evaluation.splits import read_valid, score_split
from latentdb.fitted import Ensemble
from latentdb.forecasting import time_columns
from latentdb.readers.sources import is_path
from latentdb.selection.path import learn
from latentdb.spelling import plain
from latentdb.storage.archive import is_model_file
from latentdb.tables import Table

ABOUT = ("model", "likelihood", "penalty", "seconds", "cut_short")


def evaluate(
    data: Any,
    *,
    folds: int = 10,
    test: Any = None,
    valid: Any = None,
    negatives: Any = None,
    valid_negatives: Any = None,
    where: Any = None,
    table: str | None = None,
    rolling: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Cross-validate over cells, or score a `test` file. It takes every option of `fit`.

    In place of the data, a fitted model or its file is scored on `test` as it is.

    `valid` is used to choose, stop and calibrate, and is not trained on. `negatives` and
    `valid_negatives` hold facts known to be false. `where` and `table` score only a part.
    Under `time`, each step of a `rolling` test also sees the test rows before it.
    """
    settings = parse_options(options)
    given = {
        "test": test,
        "valid": valid,
        "negatives": negatives,
        "valid_negatives": valid_negatives,
    }
    files = {name: source for name, source in given.items() if source is not None}
    if files and test is None:
        raise Error(f"{next(iter(files))} is part of a given split, which needs --test too.")
    folds = number("folds", folds, 2, 1000, whole=True)
    if settings.checkpoint is not None or settings.resume:
        raise Error("Only fit keeps checkpoints. Leave checkpoint and resume out.")
    if isinstance(data, Ensemble) or _model_file(data):
        if test is None:
            raise Error("A model is scored on a file that it has not seen. Give --test FILE.")
        for name in options.keys() - {"threads", "seed"}:
            raise Error(f"The model has been fitted already, so {name} has no use. Leave it out.")
        data = data if isinstance(data, Ensemble) else load(_model_file(data))
    with running(settings) as (request, budget, _):
        database = data.database if isinstance(data, Ensemble) else read_for(data, settings)
        check_test(database, files, where, rolling)
        tables = served(data, table) if isinstance(data, Ensemble) else database.tables_of(table)
        targets = [own for name in request.target for own in database.tables_of(name)]
        tables = [own for own in tables if own in targets] or tables
        tables = [database.table(table)] if where else tables
        limits = label_limits(tables[0], where) if where else {}
        if not files:
            found = cross_validate(database, folds, tables, limits, request, budget)
            found["cut_short"] = budget.cut_short
        else:
            if not isinstance(model := data, Ensemble):
                held = None if valid is None else read_valid(valid, database)
                model = learn(database, request, budget, held)
            found = {name: model.summary.get(name) for name in ABOUT}
            if time_columns(database):
                found |= forecasts_tested(model, test, served(model, table), rolling)
            else:
                found |= _tested(model, files, tables, limits, request.settings.seed)
    if found["cut_short"]:
        logging.getLogger("latentdb").info("The fit was cut short, so more time may score better.")
    return plain(found)


def _model_file(data: Any) -> Any:
    (path, *others) = data if isinstance(data, list) and data else [data]
    return not others and is_path(path) and is_model_file(Path(path).expanduser()) and path


def _tested(
    model: Ensemble, files: Mapping[str, Any], tables: list[Table], limits: Limits, seed: int
) -> dict[str, Any]:
    if not limits and (scored := tested(model, files["test"], tables)):
        return by_title(model.database, scored)
    return score_split(model, files, tables[0] if len(tables) == 1 else None, limits, seed)
