"""Cross-validation over cells."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb import metrics
from latentdb.answers.suggest import within
from latentdb.errors import Error
from latentdb.evaluation.scoring import Limits, baseline, by_title, cell_metrics, column_baseline
from latentdb.fitted.answerer import Answerer
from latentdb.selection.path import learn
from latentdb.selection.request import Request
from latentdb.solvers import Budget
from latentdb.tables import Database, Floats, Table
from latentdb.validation.samples import SCANNING_WORK, validation_sample
from latentdb.validation.splits import HeldOut, hide

WORK_A_SECOND = 1e9
"""For each second of a fold's limit, the operations that may go into finding its test cells."""


class FoldMetrics:
    """One model's figures on one table, fold by fold."""

    def __init__(self) -> None:
        self.folds: list[dict[str, float]] = []
        self.probable: list[Floats] = []

    @staticmethod
    def pooled(parts: Sequence["FoldMetrics"]) -> "FoldMetrics":
        whole = FoldMetrics()
        whole.folds = [fold for part in parts for fold in part.folds]
        whole.probable = [cases for part in parts for cases in part.probable]
        return whole

    def add(
        self, answerer: Answerer, held_out: HeldOut, limits: Limits, seed: int, work: float
    ) -> None:
        cells = validation_sample(held_out, answerer, seed, exact=True, work=work)
        cells = cells.take(np.flatnonzero(within(cells.cells, limits)))
        found, answers = cell_metrics(answerer, held_out, cells)
        self.folds.append(found)
        if "calibration_error" in found:
            cases = np.stack([cells.values, answers, cells.weights])
            self.probable.append(cases[:, answers > metrics.CALIBRATION_FLOOR])

    def metrics(self, prefix: str = "") -> dict[str, float]:
        found = {}
        for name in dict.fromkeys(name for fold in self.folds for name in fold):
            values = [fold[name] for fold in self.folds if np.isfinite(fold.get(name, np.nan))]
            found[prefix + name] = float(np.mean(values)) if values else np.nan
            if not prefix:
                found[f"{name}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else np.nan
        if self.probable:
            found[f"{prefix}calibration_error"] = metrics.calibration_error(
                *np.hstack(self.probable)
            )
        return found


def cross_validate(
    database: Database,
    folds: int,
    scored_tables: Sequence[Table],
    limits: Limits,
    request: Request,
    budget: Budget,
) -> dict[str, Any]:
    """Everything is chosen and calibrated afresh in each fold, without its cells."""
    chosen = [at for at, table in enumerate(database.tables) if table in scored_tables]
    only = scored_tables[0] if len(scored_tables) == 1 else None
    seed, work = request.settings.seed, SCANNING_WORK
    if request.max_seconds is not None:
        work = min(work, WORK_A_SECOND * request.max_seconds / folds)
        request = replace(request, max_seconds=request.max_seconds / folds)

    def score(fold: int, stage: Budget) -> dict[int, tuple[FoldMetrics, FoldMetrics]]:
        if stage.interrupt.is_set():
            return {}
        split = hide(database, fold, folds, seed, only=only, by_relation=False)
        model = learn(split.training, request, stage, outer=split)
        results = {at: (FoldMetrics(), FoldMetrics()) for at in chosen}
        for at, (own, plain) in results.items():
            own.add(model.answerers[at], split.held_out[at], limits, seed, work)
            usual = column_baseline(model.answerers[at]) or baseline(split.alone(at), seed)
            plain.add(usual, split.held_out[at], limits, seed, work)
        return results

    scored = request.settings.executor.map(score, range(folds), budget, database)
    if budget.interrupt.is_set():
        raise KeyboardInterrupt
    results = {
        at: map(FoldMetrics.pooled, zip(*(f[at] for f in scored), strict=True)) for at in chosen
    }
    tables = {
        database.tables[at]: own.metrics() | plain.metrics("baseline_")
        for at, (own, plain) in results.items()
    }
    if not any(tables.values()):
        raise Error("No cell could be held out and scored. Give more data, or a wider --where.")
    return {"folds": folds} | by_title(database, tables)
