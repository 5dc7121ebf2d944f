"""The rules that a model follows in its graph, in words, with how often the data bear them out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers.frames import check_top
from latentdb.answers.rulebook import SOURCES, rulebook
from latentdb.errors import Error
from latentdb.features.graph import pairs_of
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.scoring import ranges
from latentdb.spelling import nearest
from latentdb.tables import Ints, Table
from latentdb.tables.database import Names, shown


def rules(answerers: Sequence[Answerer], top: int, relation: Any, names: Names) -> pd.DataFrame:
    top, graphs = check_top(top), [own for own in answerers if own.table.pair]
    graphs = [own for own in graphs if own.table.kind != "classes"]
    if not graphs:
        raise Error(
            "Rules are learnt where two keys of a table name the same things, as in a graph, and "
            "there is no such table here. For a column, `predict --explain` gives the reasons."
        )
    known = {own: _relations(own.table, names) for own in graphs}
    if relation is not None and not any(str(relation) in own for own in known.values()):
        hint = nearest(str(relation), [name for own in known.values() for name in own])
        raise Error(f"There is no relation {str(relation)!r}.{hint}")
    frames = [
        _of_table(own, top, None if relation is None else known[own][str(relation)], names)
        for own in graphs
        if relation is None or str(relation) in known[own]
    ]
    frame = pd.concat(frames, ignore_index=True)
    support = frame["support"]
    order = np.lexsort((-support * frame["confidence"], -support * frame["weight"]))
    return frame.iloc[order[:top]].reset_index(drop=True)


def _relations(table: Table, names: Names) -> dict[str, int]:
    """By name and by label, the number of each."""
    if table.relation is None:
        return {table.name: 0}
    domain = table.domains[table.relation]
    return {own: at for d in (shown(domain, names), domain) for at, own in enumerate(d.labels)}


def _of_table(answerer: Answerer, top: int, relation: int | None, names: Names) -> pd.DataFrame:
    table, book = answerer.table, rulebook(answerer)
    if not book.is_followed:
        logging.getLogger("latentdb").info(
            "The model of %s follows no rules, so these were found just now, and have no weight.",
            table.name,
        )
    heads, support = book.rules[0], np.zeros(len(book.weights), int)
    wanted = np.flatnonzero((heads // book.graph.pairs == relation) | (relation is None))
    for facts in map(book.facts, np.unique(heads[wanted])):
        for part in ranges(facts.shape[1], SOURCES):
            support += np.bincount(book.walker.match(facts[:, part])[1], minlength=len(support))
    # Confidence is costly to count, and decides the order only where there are no weights.
    order = np.lexsort((-support[wanted], -(book.weights * support)[wanted]))
    kept = wanted[order[: top if book.weights[wanted].any() else 10 * top]]
    named = {domain: shown(domain, names) for domain in table.domains}  # A pair shares its domain.
    table = replace(table, domains=tuple(named[domain] for domain in table.domains))
    columns = {
        "relation": pd.array([_relation(table, heads[at]) for at in kept], "str"),
        "rule": pd.array([_in_words(table, book.rules[:, at]) for at in kept], "str"),
        "weight": book.weights[kept],
        "support": support[kept],
        "confidence": support[kept] / np.maximum([book.counts(at)[1] for at in kept], 1),
    }
    return pd.DataFrame(columns)


def _relation(table: Table, link: int) -> str:
    if table.relation is None:
        return table.name
    return str(table.domains[table.relation].labels[link // len(pairs_of(table))])


def _in_words(table: Table, rule: Ints) -> str:
    """Such as `grandparent_of(X, Y) if parent_of(X, A) and parent_of(A, Y)`."""
    pairs, (head, length, *steps) = pairs_of(table), rule.tolist()

    def fact(step: int, ends: Sequence[str]) -> str:
        link, is_reversed = divmod(step, 2)
        named = zip(pairs[link % len(pairs)], ends[:: -1 if is_reversed else 1], strict=True)
        arguments = (f"{table.keys[key]}={end}" if len(pairs) > 1 else end for key, end in named)
        return f"{_relation(table, link)}({', '.join(arguments)})"

    path = ["X", *"AB"[: length - 1], "Y"]
    body = (fact(step, path[at : at + 2]) for at, step in enumerate(steps[:length]))
    return f"{fact(2 * head, 'XY')} if {' and '.join(body)}"
