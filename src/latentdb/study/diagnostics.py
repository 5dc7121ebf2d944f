"""All that is known of how well a fitted CP's components hold."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from latentdb.components.measures import Deviance, degeneracy, leverage
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.spelling import printable
from latentdb.study.ranks import FIGURES, Study
from latentdb.study.subject import Subject
from latentdb.study.tensors import Effort, effort_of

QUICK_WORK = 5e6
"""With more cells times components, starts and halves take more than a few seconds."""
LARGEST_WORK = 1e9
"""With more rows times components, even the figures that take no fit are left to be asked for."""


def at_a_glance(model: Ensemble) -> dict[str, Any]:
    """For `inspect` and the report: what is quick to find, and nothing where none applies."""
    with effort_of(0) as effort:
        try:
            subject = Subject.of(model, "diagnostics", effort)
        except Error:
            return {}
        table, rank = model.database.tables[0], len(subject.fit.form[0])
        if len(table) * rank > LARGEST_WORK:
            return {}
        quick = len(table.keys) > 2 and rank <= 16 and table.size * rank <= QUICK_WORK
        return diagnostics(model, None, quick, effort)


def in_words(found: dict[str, Any]) -> Iterator[str]:
    known = (name for name in FIGURES if found[name] is not None)
    figures = ", ".join(f"{name.replace('_', ' ')} {found[name]:.4g}" for name in known)
    yield f"Diagnostics of rank {found['rank']}: {figures}."
    for name in ("residual", "leverage"):
        tops = found["labels"].loc[found["labels"].groupby("key", sort=False)[name].idxmax()]
        named = (f"{row['key']} {row['label']} ({row[name]:.2g})" for _, row in tops.iterrows())
        yield printable(f"Largest {name}: {', '.join(named)}.")
    if not (study := found["ranks"]).empty:
        figures = study[["rank", *FIGURES]].astype(dict.fromkeys(FIGURES, float))
        shown = figures.assign(objection=study["objection"])
        yield shown.to_string(index=False, na_rep="", float_format="{:.4g}".format)


def _checked(ranks: Any) -> list[int]:
    listed = list(ranks) if isinstance(ranks, Iterable) else [ranks]
    if not listed or not all(isinstance(rank, Integral) and int(rank) > 0 for rank in listed):
        raise Error(f"ranks must be whole numbers from 1, such as range(1, 9); not {ranks!r}.")
    return sorted(set(map(int, listed)))


def diagnostics(model: Ensemble, ranks: Any, refit: bool, effort: Effort) -> dict[str, Any]:
    subject, record = Subject.of(model, "diagnostics", effort), model.summary.get("components", {})
    (database, recipe), fit = subject.as_fitted, subject.fit
    table, (weights, units) = database.tables[0], fit.form
    deviance, penalty = Deviance(table, recipe.likelihoods[0]), recipe.penalty[0]
    rows = [] if "extended" in model.summary else record.get("ranks", [])
    own: dict[str, Any] = next((row for row in rows if row["rank"] == len(weights)), {})
    stability, split_half = own.get("stability"), own.get("split_half")
    if refit and None in (stability, split_half):
        study = Study(subject.tensor, mends=False)
        stability = study.stability(fit, study.starts(len(weights), penalty))
        split_half = study.split_half(fit, penalty)
    if ranks is not None:
        # Other ranks set out from the penalty as it was before this one's was raised.
        first = record.get("default_penalty")
        recipe = replace(recipe, penalty=(first, first)) if first else recipe
        study = Study(replace(subject.tensor, recipe=recipe), mends=bool(first))
        rows = [found.row() for found in study.survey(_checked(ranks))]
    residuals = deviance.by_label(fit.form)
    total = float(residuals[0].sum())
    labels = {
        "key": np.repeat(table.keys, table.shape),
        "label": np.concatenate([domain.labels for domain in table.domains]),
        "residual": np.concatenate(residuals) / (total or 1),
        "leverage": np.concatenate([leverage(unit) for unit in units]),
    }
    return {
        "rank": len(weights),
        "explained_variance": 1 - total / (deviance.total or np.inf),
        "core_consistency": deviance.core_consistency(fit.form),
        "degeneracy": degeneracy(units),
        "stability": stability,
        "split_half": split_half,
        "labels": pd.DataFrame(labels),
        "ranks": pd.DataFrame(rows).fillna({"objection": ""}),
    }
