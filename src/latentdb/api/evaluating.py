"""`evaluate`: score the fit on folds, or on a given split."""

import logging
from typing import Any

from latentdb.answers.suggest import label_limits
from latentdb.api.options import number, parse_options, read_for, running
from latentdb.errors import Error
from latentdb.evaluation.folds import cross_validate
from latentdb.evaluation.splits import score_split
from latentdb.spelling import plain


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
    **options: Any,
) -> dict[str, Any]:
    """Cross-validate over cells, or score a `test` file. It takes every option of `fit`.

    `valid` is used to choose, stop and calibrate, and is not trained on. `negatives` and
    `valid_negatives` hold facts known to be false. `where` and `table` score only a part.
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
    with running(settings) as (request, budget, _):
        database = read_for(data, settings)
        only = database.table(table) if table or where else None
        limits = label_limits(only, where) if only is not None and where else {}
        if files:
            found = score_split(database, files, only, limits, request, budget)
        else:
            found = cross_validate(database, folds, only, limits, request, budget)
    if budget.cut_short:
        logging.getLogger("latentdb").info("The fit was cut short, so more time may score better.")
    return plain(found | {"cut_short": budget.cut_short})
