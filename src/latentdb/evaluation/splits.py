"""Evaluation on a split that the user made."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb import metrics
from latentdb.answers.suggest import within
from latentdb.errors import Error
from latentdb.evaluation.scoring import Limits, baseline, cell_metrics, rank_metrics
from latentdb.fitted import Answerer, Ensemble
from latentdb.readers import read_more
from latentdb.tables import CellIndex, Cells, Database, Floats, Table
from latentdb.validation.samples import ValidationSample
from latentdb.validation.splits import HeldOut, Holdout

log = logging.getLogger("latentdb")

INVERSE_SHARE = 0.8
"""A relation's test facts are mere inverses if one training relation gives this share of them."""


def _seen(part: Table, table: Table) -> Any:
    """Whether all labels of each observation are the training table's."""
    return (part.cells < np.array(table.shape)[:, None]).all(axis=0)


def _over(part: Table, table: Table) -> Table:
    """The observations without unseen labels, as a table like the training one."""
    kept = part.take(_seen(part, table))
    return replace(kept, domains=table.domains, types=table.types, blanks=table.blanks[:, :0])


def read_valid(source: Any, database: Database) -> Database:
    """The user's own validation cells, without those that have a label which training lacks."""
    tables = read_more(source, database).tables
    return Database(tuple(_over(part, database.table(part.name)) for part in tables))


def _read(source: Any, database: Database, table: Table | None) -> Table:
    more = read_more(source, database)
    return more.table(None if table is None else table.name)


def score_split(
    model: Ensemble, files: Mapping[str, Any], only: Table | None, limits: Limits, seed: int
) -> dict[str, Any]:
    """`files` has test, and may have valid, negatives and valid_negatives."""
    database = model.database
    test = _read(files["test"], database, only)
    table = database.table(test.name)
    parts = {
        name: _read(source, database, table) for name, source in files.items() if name != "test"
    }
    test = test.take(within(test.cells, limits))
    if not _seen(test, table).any():
        raise Error("No test cell is left whose labels all occur in the training data.")
    valid = _over(parts["valid"], table) if "valid" in parts else None
    answerer = model.answerer(table.name)
    held_out = HeldOut(_over(test, table), table, 0.0, zeroed=False)
    ranked = table.kind == "facts" and test.values.all()
    plain = baseline(Holdout(Database((table,)), (held_out,)), seed, calibrate=not ranked)
    unseen = len(test) - len(held_out.listed)
    repeated = int((table.index.find(held_out.listed.cells) >= 0).sum())
    found: dict[str, Any] = {
        "test_cells": len(test),
        "unseen": unseen,
        "also_in_training": repeated,
    }
    if unseen:
        fate = "count as misses" if ranked or table.kind == "classes" else "are left out"
        log.info(
            "%d of %d test cells have a label that training lacks, and %s.", unseen, len(test), fate
        )
    if repeated:
        log.info("%d of %d test cells are in the training data too.", repeated, len(test))
    if not ranked:
        return (
            found
            | _cell_metrics(answerer, held_out, len(test))
            | _prefixed(_cell_metrics(plain, held_out, len(test)))
        )
    true = [
        one.cells[:, one.values > 0] for one in (table, held_out.listed, valid) if one is not None
    ]
    ranks, baseline_ranks = (
        _ranks(one, test, np.concatenate(true, axis=1)) for one in (answerer, plain)
    )
    found |= rank_metrics(ranks[~np.isnan(ranks)]) | _prefixed(
        rank_metrics(baseline_ranks[~np.isnan(ranks)])
    )
    if "negatives" in parts:
        found |= _classification(answerer, test, parts)
    if table.pair:
        found["inverse_share"] = inverse_share(table, held_out.listed)
        if found["inverse_share"] > 0.05:
            log.info(
                "%.0f%% of the test facts are mere inverses of training facts.",
                100 * found["inverse_share"],
            )
    if table.relation is not None:
        found["relations"] = _by_relation(test, ranks)
    return found


def _prefixed(found: Mapping[str, float]) -> dict[str, float]:
    return {f"baseline_{name}": value for name, value in found.items()}


def _cell_metrics(answerer: Answerer, held_out: HeldOut, tested: int) -> dict[str, float]:
    listed = held_out.listed
    found = cell_metrics(answerer, held_out, ValidationSample.of(listed))[0]
    if "accuracy" in found:
        found["accuracy"] *= len(listed) / tested
    return found


def _ranks(answerer: Answerer, test: Table, known: Cells) -> Floats:
    """Shape (ranked keys, test facts): infinite for a miss, and NaN for padding."""
    table, seen = answerer.table, _seen(test, answerer.table)
    ranks = np.full((len(table.ranked_keys), len(test)), np.inf)
    for row, key in zip(ranks, table.ranked_keys, strict=True):
        padding = test.domains[key].labels[test.cells[key]] == ""
        asked = seen & ~padding
        row[padding] = np.nan
        if asked.any():
            row[asked] = answerer.ranks(np.ascontiguousarray(test.cells[:, asked]), key, known)
    return ranks


def _by_relation(test: Table, ranks: Floats) -> dict[str, dict[str, float]]:
    assert test.relation is not None
    relations, found = test.cells[test.relation], {}
    order = np.argsort(relations, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(relations[order])) + 1):
        own = ranks[:, rows]
        name = test.domains[test.relation].labels[relations[rows[0]]]
        found[name] = {"facts": len(rows), **rank_metrics(own[~np.isnan(own)])}
    return found


def _classification(
    answerer: Answerer, test: Table, parts: Mapping[str, Table]
) -> dict[str, float]:
    """True facts against false ones. Each relation's threshold is its best on validation."""
    table = answerer.table

    def cases(true: Table, false: Table) -> tuple[Floats, Floats, Any]:
        cells = np.concatenate([true.cells, false.cells], axis=1)
        seen = np.concatenate([_seen(true, table), _seen(false, table)])
        z = np.full(len(seen), -1e300)
        z[seen] = answerer.scores(np.ascontiguousarray(cells[:, seen]))
        relations = np.zeros(len(z), int) if table.relation is None else cells[table.relation]
        return np.arange(len(z)) < len(true), z, relations  # type: ignore[return-value]

    truth, z, relations = cases(test, parts["negatives"])
    found = {"auprc": metrics.average_precision(truth, z), "roc_auc": metrics.roc_auc(truth, z)}
    if "valid" not in parts or "valid_negatives" not in parts:
        log.info("Accuracy needs thresholds: give --valid and --valid-negatives.")
        return found
    known, scores, groups = cases(parts["valid"], parts["valid_negatives"])
    thresholds = np.full(max(relations.max(), groups.max()) + 1, _threshold(known, scores))
    for group in np.unique(groups):
        thresholds[group] = _threshold(known[groups == group], scores[groups == group])
    return found | {"accuracy": float(np.mean((z > thresholds[relations]) == truth))}


def _threshold(truth: Floats, z: Floats) -> float:
    """The cut, halfway between two scores, with the fewest mistakes."""
    order = np.argsort(z)
    edges = np.r_[-np.inf, z[order], np.inf]
    mistakes = np.r_[0, np.cumsum(2 * truth[order] - 1)] + np.where(np.diff(edges) > 0, 0, np.inf)
    best = int(np.argmin(mistakes))
    return float(edges[best] + edges[best + 1]) / 2


def inverse_share(table: Table, test: Table) -> float:
    """The share of test facts that are training facts backwards, in relations where most are."""
    import pandas as pd

    assert table.pair is not None
    pair = list(table.pair)
    index = CellIndex(test.cells[pair[::-1]], [table.shape[key] for key in pair])

    def frame(one: Table, pairs: Cells) -> Any:
        relation = 0 if one.relation is None else one.cells[one.relation]
        rows = pd.DataFrame({"pair": index.find(pairs), "relation": relation})
        return rows[(rows["pair"] >= 0) & (one.values > 0)].drop_duplicates()

    tested, trained = frame(test, test.cells[pair[::-1]]), frame(table, table.cells[pair])
    matches = tested.merge(trained, on="pair").groupby(["relation_x", "relation_y"]).size()
    most = matches.groupby(level=0).max()
    sizes = tested.groupby("relation").size()[most.index]
    return float(most[most >= INVERSE_SHARE * sizes].sum() / len(tested))
