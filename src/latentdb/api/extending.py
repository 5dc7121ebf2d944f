"""`extend`: new observations and new labels join a fitted model, without a full refit."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.api.model import FittedModel
from latentdb.api.options import parse_options, running
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.fitted.member import Calibrator, Member
from latentdb.kernels import Device
from latentdb.models.offsets import Offsets
from latentdb.objectives import DataTerm, Normalized
from latentdb.readers import combine, read_more
from latentdb.selection.ensembles.stacking import refresh
from latentdb.solvers import Budget
from latentdb.tables import Database, Table
from latentdb.training.folding import Change, fold_in

log = logging.getLogger("latentdb")


def extend(
    model: FittedModel,
    data: Any,
    *,
    max_seconds: float | None = None,
    threads: int | None = None,
    seed: int | None = None,
) -> FittedModel:
    """A model that also knows `data`, which has the columns of one or more of the model's tables.

    Only the parameters of new labels, and of old ones that gain many observations, are fitted.
    The given model is not changed. docs/extend.md has the details.
    """
    if not isinstance(model, FittedModel):
        raise Error("extend takes a fitted model first. Open a saved one with latentdb.load.")
    options = parse_options({"max_seconds": max_seconds, "threads": threads, "seed": seed})
    with running(options) as (request, budget, _):
        began, more = budget.clock(), read_more(data, model.database)
        for remark in more.remarks:
            log.info("%s", remark)
        database = combine(model.database, more)
        seed, part = request.settings.seed, model.members[0].recipe.part_of
        factors = _grown(model.factored(), part(more), part(database), budget, seed)
        change = Change.between(model.database, more, database)
        components = model.components and fold_in(model.components, change, budget, seed)
        record = _record(model.database, more, database) | {"seconds": budget.clock() - began}
    log.info(
        "Took in %s rows, with %s new labels.", *(f"{record[n]:,}" for n in ("rows", "labels"))
    )
    summary = model.summary | {"extended": [*model.summary.get("extended", []), record]}
    added = sum(one["rows"] for one in summary["extended"])
    if 2 * added > _row_count(database):
        log.info("Most rows have come since the fit, so a new fit may well do better.")
    # A predictor counts its features afresh from the rows, so it needs no change.
    own = factors.within(database, model.predictors, summary)
    extended = FittedModel(
        database, own.members, own.calibrators, summary, own.history, own.missing, own.predictors
    )
    extended.components = components
    return extended


def _widened(calibrator: Calibrator, table: Table, more: Database) -> Calibrator:
    """The column's range takes in the new values."""
    for new in more.tables:
        if new.name == table.name and calibrator.errors:
            return replace(calibrator, errors=calibrator.errors.admitting(new.values))
    return calibrator


def _grown(
    model: Ensemble, more: Database, database: Database, budget: Budget, seed: int
) -> Ensemble:
    members, calibrators = list(model.members), list(model.calibrators)
    if database.tables:
        change = Change.between(model.database, more, database)
        trained = [one for one in members if not isinstance(one.recipe.model, Offsets)]
        members[: len(trained)] = [
            fold_in(member, change, budget.share(1 / (len(trained) - n), "Extending"), seed)
            for n, member in enumerate(trained)
        ]
        calibrators = [_rescaled(own, members[0], at) for at, own in enumerate(calibrators)]
        calibrators = [
            _widened(*own, more) for own in zip(calibrators, database.tables, strict=True)
        ]
        pairs = zip(calibrators, model.database.tables, database.tables, strict=True)
        calibrators = [_with_new_relations(*own) for own in pairs]
        members = refresh(database, members)
    return Ensemble(database, members, calibrators, model.summary, model.history, model.missing)


def _with_new_relations(calibrator: Calibrator, old: Table, new: Table) -> Calibrator:
    """Nothing of a new relation was held out. It borrows the curve of the one nearest in size, and
    if it is smaller, its odds are lower in proportion."""
    if calibrator.curves is None or new.relation is None or new.relations == old.relations:
        return calibrator
    sizes = np.log(np.bincount(new.cells[new.relation], minlength=new.relations).clip(1))
    known = calibrator.curves.shape[1] - 1
    ratios = sizes[known:, None] - sizes[:known]
    nearest = np.abs(ratios).argmin(axis=1)
    borrowed = calibrator.curves[:, nearest]
    borrowed[1] += np.take_along_axis(ratios, nearest[:, None], axis=1).clip(max=0)
    return replace(calibrator, curves=np.insert(calibrator.curves, [known], borrowed, axis=1))


def _rescaled(calibrator: Calibrator, member: Member, at: int) -> Calibrator:
    """A multinomial's normalizers cover the new cells too."""
    if calibrator.scales is None:
        return calibrator
    device = Device(dtype=np.result_type(*member.values.values()).name)
    data_term = DataTerm(member.scorers[at], member.recipe.likelihoods[at], device)
    return replace(calibrator, scales=Normalized(data_term).scales(member.values))


def _row_count(database: Database) -> int:
    """A row of the user's counts once, however many of its columns are modelled."""
    columns = {name for records in database.stored for name in records.tables.values()}
    others = (table for table in database.tables if table.name not in columns)
    return sum(map(len, database.stored)) + sum(map(len, others))


def _record(old: Database, more: Database, database: Database) -> dict[str, Any]:
    labels = sum(len(domain) - len(old.domains[name]) for name, domain in database.domains.items())
    return {"rows": _row_count(more), "labels": labels}
