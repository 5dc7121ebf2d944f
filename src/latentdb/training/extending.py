"""`extend`: new observations and new labels join a fitted model, without a full refit."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.fitted import FittedModel
from latentdb.fitted.member import Link, Member
from latentdb.kernels import Device
from latentdb.kernels.threads import limit as thread_limit
from latentdb.models.offsets import Offsets
from latentdb.objectives import Evidence, Normalized
from latentdb.readers import combine, read_more
from latentdb.solvers import budget_of
from latentdb.tables import Database
from latentdb.training.folding import Change, fold_in
from latentdb.training.options import parse_options
from latentdb.training.stacking import refresh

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
    options, _ = parse_options({"max_seconds": max_seconds, "threads": threads, "seed": seed})
    with budget_of(options.max_seconds) as budget, thread_limit(options.threads):
        began, more = budget.clock(), read_more(data, model.database)
        for remark in more.remarks:
            log.info("%s", remark)
        database = combine(model.database, more)
        change = Change.between(model.database, more, database)
        trained = [one for one in model.members if not isinstance(one.recipe.model, Offsets)]
        members = [
            fold_in(member, change, budget.share(1 / (len(trained) - n), "Extending"), options.seed)
            for n, member in enumerate(trained)
        ]
        links = [_rescaled(link, members[0], at) for at, link in enumerate(model.links)]
        members = refresh(database, [*members, *model.members[len(trained) :]])
        record = _record(model.database, more, database) | {"seconds": budget.clock() - began}
    log.info(
        "Took in %s rows, with %s new labels.", *(f"{record[n]:,}" for n in ("rows", "labels"))
    )
    summary = model.summary | {"extended": [*model.summary.get("extended", []), record]}
    added = sum(one["rows"] for one in summary["extended"])
    if 2 * added > sum(map(len, database.tables)):
        log.info("Most rows have come since the fit, so a new fit may well do better.")
    return FittedModel(database, members, links, summary, model.history, model.missing)


def _rescaled(link: Link, member: Member, at: int) -> Link:
    """A multinomial's normalizers cover the new cells too."""
    if link.scales is None:
        return link
    device = Device(dtype=np.result_type(*member.values.values()).name)
    evidence = Evidence(member.scorers[at], member.recipe.likelihoods[at], device)
    return replace(link, scales=Normalized(evidence).scales(member.values))


def _record(old: Database, more: Database, database: Database) -> dict[str, Any]:
    labels = sum(len(domain) - len(old.domains[name]) for name, domain in database.domains.items())
    return {"rows": sum(map(len, more.tables)), "labels": labels}
