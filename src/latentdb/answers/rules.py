"""The rules that a model follows in its graph, in words, with how often the data bear them out."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers.frames import check_top
from latentdb.errors import Error
from latentdb.features.graph import Graph, Walker, pairs_of
from latentdb.features.mining import mine
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.scoring import ranges
from latentdb.models.patterns import Patterns, PatternsScorer
from latentdb.spelling import nearest
from latentdb.tables import Cells, Ints, Table
from latentdb.tables.database import Names, shown

LONGEST = 3
SOURCES = 4096
"""The entities from which a rule is followed at a time."""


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


def _weights(answerer: Answerer) -> tuple[Graph, dict[tuple[int, ...], float]]:
    """A rule that several members follow has the sum of their weights."""
    weights: dict[tuple[int, ...], float] = defaultdict(float)
    # The terms for the other pairs of a fact's arguments share the first one's rules.
    terms = [t for t in answerer.terms if isinstance(t.scorer, PatternsScorer)]
    for term in (term for term in terms if term.scorer.number == 0):
        own = term.weight * np.asarray(term.values[term.scorer.weights])[:, 0]
        for rule, weight in zip(_padded(term.scorer.rules), own, strict=True):
            weights[rule] += float(weight)
    if terms:
        return terms[0].scorer.graph, weights
    logging.getLogger("latentdb").info(
        "The model of %s follows no rules, so these were found just now, and have no weight.",
        answerer.table.name,
    )
    graph = Graph(answerer.table)
    return graph, dict.fromkeys(_padded(mine(graph, Patterns().rules)), 0.0)


def _padded(rules: Ints) -> list[tuple[int, ...]]:
    return list(map(tuple, np.pad(rules, ((0, 2 + LONGEST - len(rules)), (0, 0))).T.tolist()))


def _of_table(answerer: Answerer, top: int, relation: int | None, names: Names) -> pd.DataFrame:
    table, (graph, weights) = answerer.table, _weights(answerer)
    wanted = sorted(own for own in weights if relation in (None, own[0] // graph.pairs))
    found = np.array(wanted, np.int32).reshape(-1, 2 + LONGEST).T
    weight = np.array([weights[rule] for rule in wanted], float)
    source, step, end = graph.edges[:, graph.edges[1] % 2 == 0]
    facts, walker = np.stack([source, step // 2, end]), Walker(graph, found)
    support = np.zeros(len(wanted), int)
    for part in ranges(facts.shape[1] * bool(wanted), SOURCES):
        support += np.bincount(walker.match(facts[:, part])[1], minlength=len(wanted))
    # Confidence is costly to count, and decides the order only where there are no weights.
    kept = np.lexsort((-support, -weight * support))[: top if weight.any() else 10 * top]
    named = {domain: shown(domain, names) for domain in table.domains}  # A pair shares its domain.
    table = replace(table, domains=tuple(named[domain] for domain in table.domains))
    columns = {
        "relation": pd.array([_relation(table, found[0, at]) for at in kept], "str"),
        "rule": pd.array([_in_words(table, found[:, at]) for at in kept], "str"),
        "weight": weight[kept],
        "support": support[kept],
        "confidence": support[kept] / np.maximum([_pairs(graph, found[:, at]) for at in kept], 1),
    }
    return pd.DataFrame(columns)


def _pairs(graph: Graph, rule: Cells) -> int:
    """How many pairs of entities meet a rule's condition."""
    walker, ends = Walker(graph, rule[:, None]), np.arange(graph.entities)
    sources = np.unique(graph.edges[0, graph.edges[1] == rule[2]])
    contexts = np.stack(np.broadcast_arrays(sources, rule[0]))
    parts = ranges(len(sources), SOURCES)
    return sum(walker.expand(contexts[:, part], ends).shape[1] for part in parts)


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
