"""The report's tables of figures, as frames."""

from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers.suggest import suggest
from latentdb.answers.summary import METRICS, beside_baseline
from latentdb.answers.wording import main_reasons
from latentdb.api.model import PREVIEW_WORK, FittedModel
from latentdb.errors import Error
from latentdb.fitted.column import ColumnAnswerer
from latentdb.reporting.canvas import short
from latentdb.reporting.loadings import largest
from latentdb.tables import Domain, Table, distinct

MOST_RELATIONS, TOP_CELLS, NARROWED = 300, 10, 20
MOST_EXPLAINED = 60
CLAIMED, FOUND = "claimed_top_", "found_top_"
WORDS = METRICS | {"log_loss": "log loss", "mae": "MAE"}


def worded(frame: pd.DataFrame) -> pd.DataFrame:
    """With the summary's names as words, and without the columns that are empty."""
    frame = frame.dropna(axis="columns", how="all")
    return frame.rename(columns=lambda name: WORDS.get(name, name.replace("_", " ")))


def what_was_read(model: FittedModel) -> pd.DataFrame:
    def row(table: Table) -> dict[str, Any]:
        sizes = zip(table.keys, table.domains, strict=True)
        return {
            "table": model.database.title(table),
            "kind": table.kind,
            "keys": " × ".join(f"{key} ({len(domain):,})" for key, domain in sizes),
            "listed": len(table),
            "blank": table.blanks.shape[1],
            "unlisted": "false"
            if (table.kind, table.unlisted) == ("facts", "zero")
            else ""
            if table.kind == "classes"
            else table.unlisted,
        }

    frame = pd.DataFrame(map(row, model.database.tables))
    return frame.drop(columns=[name for name in ("blank", "unlisted") if not frame[name].any()])


def first_labels(model: FittedModel) -> pd.DataFrame:
    def row(domain: Domain) -> dict[str, Any]:
        some = ", ".join(short(label) for label in domain.labels[:5] if label)
        return {"domain": domain.name, "labels": some + ", …" * (len(domain) > 5)}

    return pd.DataFrame(map(row, model.database.domains.values()))


def on_held_out_cells(model: FittedModel) -> pd.DataFrame:
    def row(table: Table) -> dict[str, Any]:
        metrics = hidden[table.name]
        own = (name for name in metrics if not name.startswith(("baseline_", CLAIMED, FOUND)))
        figures = {name: beside_baseline(table, metrics, name) or metrics[name] for name in own}
        return {"table": model.database.title(table)} | figures

    hidden = model.summary.get("hidden", {})
    return worded(pd.DataFrame(row(t) for t in model.database.tables if t.name in hidden))


def claimed_and_found(model: FittedModel) -> pd.DataFrame:
    """For tables of facts, how many of the likeliest held-out cells should be true, and are."""
    hidden, tables = model.summary.get("hidden", {}), model.database.tables
    rows = [
        (model.database.title(table), int(top), claimed, hidden[table.name][FOUND + top])
        for table in tables
        for name, claimed in hidden.get(table.name, {}).items()
        if (top := name.removeprefix(CLAIMED)) != name
    ]
    frame = pd.DataFrame(rows, columns=["table", "top", "claimed", "found"])
    return frame if len(tables) > 1 else frame.drop(columns="table")


def reasons(model: FittedModel) -> pd.DataFrame:
    """What the answers of the first columns mostly rest on."""

    def row(answerer: ColumnAnswerer) -> dict[str, str]:
        shares = main_reasons(answerer.predictor, answerer.target, model.database.names)
        listed = "; ".join(f"{title} ({share:.0%})" for title, share in shares.items())
        return {"column": model.database.title(answerer.table), "rests on": listed}

    own = [
        one for one in model.answerers if isinstance(one, ColumnAnswerer) and one.predictor.experts
    ]
    return pd.DataFrame(map(row, own[:MOST_EXPLAINED]))


def relations(model: FittedModel, table: Table) -> pd.DataFrame:
    """The most listed relations, with whatever the summary knows of each on held-out cells."""
    assert table.relation is not None
    own, size = table.cells[table.relation], table.relations
    listed = np.bincount(own, minlength=size)
    shown = largest(listed, MOST_RELATIONS)
    labels = table.domains[table.relation].labels[shown]
    frame = pd.DataFrame({"relation": labels, "listed": listed[shown]})
    for key in table.entity_keys:
        pairs = distinct(table.cells[[table.relation, key]], (size, table.shape[key]))[0]
        frame[f"distinct {table.keys[key]}"] = np.bincount(pairs[0], minlength=size)[shown]
    totals = np.bincount(own, table.values, size)[shown]
    if table.kind == "facts" and not table.values.all():
        frame["true"] = totals.round().astype(int)
    elif table.kind in ("counts", "measurements"):
        frame["mean"] = totals / np.where(listed[shown], listed[shown], np.nan)
    figures = model.summary.get("relations", {}).get(table.name, {})
    hidden = worded(pd.DataFrame([figures.get(label, {}) for label in labels]))
    return frame.join(hidden.rename(columns={name: f"{name} (held-out)" for name in frame}))


def has_gaps(table: Table) -> bool:
    """Whether the table has fewer observations than places for them."""
    return len(table) * (table.shape[-1] if table.kind == "classes" else 1) < table.size


def suggestions(model: FittedModel, table: Table) -> tuple[pd.DataFrame, str]:
    """The top cells, and a remark if the search had to be narrowed or left out to be quick."""
    known = model.answerer(table.name), model.label_counts, model.missing, model.database.names
    try:
        return suggest(*known, top=TOP_CELLS, limit=PREVIEW_WORK), ""
    except Error as error:
        problem = str(error)
    key, domain = table.keys[0], table.domains[0]
    where = {key: domain.labels[largest(model.label_counts[domain], NARROWED)]}
    try:
        frame = suggest(*known, where, top=TOP_CELLS, limit=PREVIEW_WORK)
    except Error:
        return pd.DataFrame(), f"Left out; use latentdb suggest. {problem}"
    return frame, f"Only the {len(where[key])} most listed labels of {key} were searched."


def surprises(model: FittedModel, table: Table) -> tuple[pd.DataFrame, str]:
    try:
        return model.surprises(TOP_CELLS, table=table.name), ""
    except Error as error:
        return pd.DataFrame(), str(error)
