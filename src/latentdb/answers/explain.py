"""Explanations: the listed cells that count most for an answer, in words."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentdb.features.graph import best
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.column import ColumnAnswerer
from latentdb.fitted.scoring import ScoreTerm, ranges
from latentdb.kernels import kernels
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table, distinct
from latentdb.tables.database import Names, shown

PATTERNS, ANALOGIES = 2, 2
"""The most reasons of each sort in one explanation."""
MIN_LIKENESS = 0.2
"""The cosine below which two labels are not called alike."""
MAX_COMPARED = 2000
"""Where more listed cells than this differ from a cell in one key, an even spread is compared."""
CHUNK = 500

NOTHING = "no pattern or similar listed cell stands out"


def explain(answerer: Answerer, cells: Cells, names: Names | None = None) -> list[str]:
    """For each cell, its strongest patterns and then the listed cells that are most like it.

    For a column with a predictor, it is the columns and related rows that moved the answer.
    """
    if isinstance(answerer, ColumnAnswerer):
        return _of_column(answerer, cells, names or {})
    table, terms = answerer.table, answerer.terms
    table = replace(table, domains=tuple(shown(domain, names or {}) for domain in table.domains))
    analogies, texts = _analogies(table, terms, cells), []
    for part in ranges(cells.shape[1], CHUNK):
        found = zip(_patterns(table, terms, cells[:, part]), analogies[part], strict=True)
        for patterns, alike in found:
            further = [f"{listed}, where {why}" for listed, why in alike if listed not in patterns]
            texts.append("; ".join(patterns + further) or NOTHING)
    return texts


def _of_column(answerer: ColumnAnswerer, cells: Cells, names: Names) -> list[str]:
    """Where the factor model has a good part in an answer, its reasons follow."""
    from latentdb.answers.wording import row_reasons

    rows, predictor = answerer.rows(cells), answerer.predictor
    labels = cells[-1] if answerer.table.kind == "classes" else np.ones_like(rows)
    own = np.flatnonzero(~answerer.left_to_factors(rows) & (predictor.factor_weight < 1))
    texts = [list[str]() for _ in rows]
    for at, text in zip(
        own, row_reasons(predictor, answerer.target, rows[own], labels[own], names), strict=True
    ):
        texts[at].append(text)
    theirs = np.flatnonzero(answerer.left_to_factors(rows) | (predictor.factor_weight >= 0.3))
    if answerer.factors and len(theirs):
        for at, text in zip(
            theirs, explain(answerer.factors, cells.take(theirs, axis=1), names), strict=True
        ):
            texts[at] += [text] if text != NOTHING or not texts[at] else []
    return ["; ".join(parts) for parts in texts]


def _label(table: Table, key: int, number: int) -> str:
    return str(table.domains[key].labels[number])


def _name(table: Table, cell: Sequence[int]) -> str:
    """Such as `parent_of(ann, bob)`, or with a class, `colour(crow) = black`."""
    labels = {key: _label(table, key, number) for key, number in enumerate(cell)}
    outcome = f" = {labels.pop(len(cell) - 1)}" if table.kind == "classes" else ""
    relation = table.name if table.relation is None else labels.pop(table.relation)
    # An empty label is padding.
    return f"{relation}({', '.join(filter(None, labels.values()))}){outcome}"


def _observation(table: Table, row: int) -> str:
    name, value = _name(table, table.cells[:, row].tolist()), table.values[row]
    if table.kind in ("facts", "classes"):
        return name if value > 0 else f"not {name}"
    return f"{name} = {value:.7g}"


def _patterns(table: Table, terms: Sequence[ScoreTerm], cells: Cells) -> list[list[str]]:
    """The patterns that add most to each score. One that several terms use is added up."""
    totals = [defaultdict[tuple[tuple[int, ...], ...], float](float) for _ in cells.T]
    for term in terms:
        if hasattr(term.scorer, "describe"):
            name = term.scorer.weights
            weighted = {name: term.weight * term.values[name]}
            described = term.scorer.describe(weighted, cells, 3 * PATTERNS)
            for total, found in zip(totals, described, strict=True):
                for amount, listed in found:
                    total[tuple(listed)] += amount
    return [
        [
            " and ".join(_name(table, cell) for cell in listed)
            for listed in sorted(total, key=total.__getitem__, reverse=True)[:PATTERNS]
            if total[listed] > 0
        ]
        for total in totals
    ]


def _directions(terms: Sequence[ScoreTerm], key: int) -> Floats | None:
    """A row for each label, such that a dot product is the terms' weighted mean cosine."""
    found = [
        (node.value, abs(term.weight))
        for term in terms
        if term.weight and (node := term.scorer.vectors(term.p, key))
    ]
    total = sum(weight for _, weight in found)
    scaled = [
        rows * ((weight / total) ** 0.5 / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-15))
        for rows, weight in found
    ]
    return np.hstack(scaled, dtype=np.float32) if scaled else None


def _nearest(table: Table, cells: Cells, key: int, vectors: Floats) -> tuple[Ints, Floats]:
    """For each cell, the most alike observation that differs in this key alone, and its cosine."""
    others = [other for other in range(len(cells)) if other != key]
    shape = [table.shape[other] for other in others]
    contexts, places = distinct(cells[others], shape)
    # One pass over the table sorts its observations by the contexts that were asked about.
    owners = CellIndex(contexts, shape).find(table.cells[others])
    usable = (owners >= 0) & (True if table.weights is None else table.weights > 0)
    listed = np.flatnonzero(usable)
    listed = listed[np.argsort(owners[listed], kind="stable")]
    sizes = np.bincount(owners[listed], minlength=contexts.shape[1])
    starts = sizes.cumsum() - sizes
    rows, cosines = np.zeros(len(places), np.int64), np.zeros(len(places))
    for start in range(0, len(places), CHUNK):
        counts = sizes[places[start : start + CHUNK]].clip(max=MAX_COMPARED)
        asked = np.repeat(np.arange(len(counts)), counts)
        turn = np.arange(len(asked)) - (counts.cumsum() - counts)[asked]
        context = places[start + asked]
        rivals = listed[starts[context] + turn * sizes[context] // counts[asked]]
        labels = [cells[key, start + asked].astype(np.int32), table.cells[key, rivals]]
        likeness = kernels(vectors).sum_products([vectors, vectors], labels)
        likeness[labels[0] == labels[1]] = 0
        top = best(asked, likeness, 1)
        rows[start + asked[top]], cosines[start + asked[top]] = rivals[top], likeness[top]
    return rows, cosines


def _analogies(
    table: Table, terms: Sequence[ScoreTerm], cells: Cells
) -> list[list[tuple[str, str]]]:
    """Listed cells that differ from each cell in one key, each with the likeness of its label."""
    rows, cosines = np.zeros(cells.shape, np.int64), np.zeros(cells.shape)
    # That another class is like this one is no reason for it.
    for key in range(len(cells) - (table.kind == "classes")):
        if (vectors := _directions(terms, key)) is not None:
            vectors[table.domains[key].labels == ""] = 0
            rows[key], cosines[key] = _nearest(table, cells, key, vectors)

    def analogy(key: int, at: int) -> tuple[str, str]:
        row = rows[key, at]
        theirs, own = (_label(table, key, n) for n in (table.cells[key, row], cells[key, at]))
        return _observation(table, row), f"{theirs} is like {own}"

    closest = np.argsort(-cosines, axis=0, kind="stable")[:ANALOGIES].T.tolist()
    return [
        [analogy(key, at) for key in keys if cosines[key, at] >= MIN_LIKENESS]
        for at, keys in enumerate(closest)
    ]
