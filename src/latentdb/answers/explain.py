"""Explanations: the listed cells that count most for an answer, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentdb.answers.rulebook import Rulebook, rulebook
from latentdb.features.graph import best, links
from latentdb.features.implied import CLOSED, implications
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.column import ColumnAnswerer
from latentdb.fitted.scoring import ScoreTerm, ranges
from latentdb.kernels import kernels
from latentdb.models.neighbours import NeighboursScorer
from latentdb.models.patterns import phi
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table, distinct
from latentdb.tables.database import Names, shown

MOST_PATHS, MOST_ANALOGIES, MOST_REASONS = 2, 2, 3
WEIGHED, SLIGHT = 12, 0.1
"""So many of a cell's rules are judged, by weight. One needs this share of the best's merit."""
JUDGED_ON = 500
"""The entities from which a rule's confidence is counted, and the facts of a likeness."""
RELIABLE = 0.25
"""The confidence that a rule needs if the model does not follow it; and the share of facts that
two labels must have in common, for their likeness to be named beside a path."""
FEWEST = 3
"""Fewer facts bear out nothing."""
MIN_LIKENESS, CLEAR_LIKENESS = 0.2, 0.5
"""The cosines below which two labels are not called alike, and are doubtfully so."""
MAX_COMPARED = 2000
"""Where more listed cells than this differ from a cell in one key, an even spread is compared."""
LONGEST_CHAIN = 4
CHUNK = 500

NOTHING = "no pattern or similar listed cell stands out"


@dataclass(frozen=True)
class Reason:
    rows: Sequence[int]
    """The observations that it names."""
    figures: str
    wording: str = "{}"
    """Its first braces stand for the observations."""
    is_doubtful: bool = False


def explain(answerer: Answerer, cells: Cells, names: Names | None = None) -> list[str]:
    """For each cell: what implies it, its best paths, and the listed cells that are most like it.

    For a column with a predictor, it is the columns and related rows that moved the answer.
    """
    if isinstance(answerer, ColumnAnswerer):
        return _of_column(answerer, cells, names or {})
    table = answerer.table
    named = replace(table, domains=tuple(shown(domain, names or {}) for domain in table.domains))
    parts = ranges(cells.shape[1], CHUNK)
    paths = (own for part in parts for own in _paths(answerer, cells[:, part]))
    first = map(list.__add__, _implying(table, named, cells), _adjacent(answerer, cells))
    sorts = first, paths, _analogies(answerer, named, cells)
    return [
        "; ".join(_in_words(named, reason) for reason in _chosen(table, *own)) or NOTHING
        for own in zip(*sorts, strict=True)
    ]


def _chosen(
    table: Table, implying: list[Reason], paths: Iterator[Reason], analogies: list[Reason]
) -> list[Reason]:
    """Paths through the same entities say much the same. A doubtful likeness is a last resort."""

    def entities(reason: Reason) -> set[int]:
        return set(table.cells[:, reason.rows][list(table.ranked_keys)].ravel().tolist())

    chosen = list(implying)
    for path in paths:
        if len(path.rows) == 1 or all(entities(path) != entities(other) for other in chosen):
            chosen.append(path)
        if len(chosen) == MOST_PATHS:
            break
    said = [own.rows for own in chosen]
    clear = [own for own in analogies if not own.is_doubtful and own.rows not in said]
    return (chosen + clear[:MOST_ANALOGIES])[:MOST_REASONS] or analogies[:1]


def _in_words(table: Table, reason: Reason) -> str:
    facts = [_observation(table, row) for row in reason.rows]
    if len(facts) > LONGEST_CHAIN:
        facts[2:-1] = [f"{len(facts) - 3} more steps"]
    return f"{reason.wording.replace('{}', ' and '.join(facts), 1)} [{reason.figures}]"


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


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
    """In quotes, if it could be taken for two."""
    label = str(table.domains[key].labels[number])
    return f'"{label}"' if "," in label or ";" in label else label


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


def _implying(table: Table, named: Table, cells: Cells) -> list[list[Reason]]:
    found: list[list[Reason]] = [[] for _ in cells.T]
    if not (known := implications(table)):
        return found
    triples = links(table, cells, 0)
    places, depths = known.find(triples)
    for at in np.flatnonzero(depths):
        rule, wording = known.rules[places[at]], "implied by {}"
        ends = triples[::-2, at] if rule.step % 2 else triples[::2, at]
        rows = known.graph.witness(np.array([rule.step, *[rule.along] * depths[at]]), *ends)
        if rule.share < CLOSED:  # Only the shape of the data suggests it then.
            own, along = (_relation(named, step // 2) for step in (rule.step, rule.along))
            wording += f", if {own} " + (
                "is transitive" if own == along else f"passes along {along}"
            )
        if rows:
            found[at] = [Reason(rows, f"{_percent(rule.share)} of such facts are listed", wording)]
    return found


def _adjacent(answerer: Answerer, cells: Cells) -> list[list[Reason]]:
    """For a model that follows neighbours along an ordered key."""
    for scorer in (term.scorer for term in answerer.terms):
        if isinstance(scorer, NeighboursScorer):
            why = f"adjacent in {answerer.table.keys[scorer.line.key]}"
            return [[Reason(rows, why)] if rows else [] for rows in scorer.adjacent(cells)]
    return [[] for _ in cells.T]


def _relation(table: Table, number: int) -> str:
    return table.name if table.relation is None else _label(table, table.relation, number)


def _paths(answerer: Answerer, cells: Cells) -> list[Iterator[Reason]]:
    """For each cell, one walk of each rule that speaks for it, from the best."""
    table, count = answerer.table, cells.shape[1]
    has_rules = any(hasattr(term.scorer, "rules") for term in answerer.terms)
    if not table.pair or not (has_rules or table.kind == "facts"):
        return [iter(())] * count
    book = rulebook(answerer)
    triples = np.hstack([links(table, cells, pair) for pair in range(book.graph.pairs)])
    matches = book.walker.match(triples)
    weights = book.weights[matches[1]] * phi(matches[2])
    if book.is_followed:
        kept = best(matches[0] % count, weights, WEIGHED)
        kept = kept[weights[kept] > 0]
    else:
        kept = np.argsort(matches[0] % count, kind="stable")
    owns = np.split(kept, np.searchsorted(matches[0, kept] % count, np.arange(1, count)))
    return [_walks(table, book, triples, matches[:, own], weights[own]) for own in owns]


def _walks(
    table: Table, book: Rulebook, triples: Ints, matches: Ints, weights: Floats
) -> Iterator[Reason]:
    places, rules, walks = matches
    hits, pairs = np.reshape([book.counts(rule, JUDGED_ON) for rule in rules], (-1, 2)).T
    # Rules that say much the same share their weight, so that alone would favour odd ones.
    trust = (hits + 1) / (pairs + 1 + FEWEST) if table.kind == "facts" else 1
    merits = weights * trust if book.is_followed else trust * (trust >= RELIABLE) * (hits >= FEWEST)
    for at in np.argsort(-merits, kind="stable")[: np.sum(merits > SLIGHT * merits.max(initial=0))]:
        _, length, *steps = book.rules[:, rules[at]]
        figures = [f"weight {weights[at]:.2g}"] * book.is_followed
        if table.kind == "facts" and pairs[at]:
            figures.append(f"confidence {_percent(hits[at] / pairs[at])}")
        figures += [f"{walks[at]:,} such paths"] * int(walks[at] > 1)
        rows = book.graph.witness(np.array(steps[:length]), *triples[::2, places[at]])
        yield Reason(rows, ", ".join(figures))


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


def _spread(owners: Ints, places: Ints, most: int) -> Iterator[tuple[slice, Ints, Ints]]:
    """In chunks of the places: up to `most` of the rows that each one owns, beside its number."""
    rows = np.flatnonzero(owners >= 0)
    rows = rows[np.argsort(owners[rows], kind="stable")]
    sizes = np.bincount(owners[rows], minlength=places.max(initial=0) + 1)
    starts = sizes.cumsum() - sizes
    for part in ranges(len(places), CHUNK):
        counts = sizes[places[part]].clip(max=most)
        asked = np.repeat(np.arange(len(counts)), counts)
        turn, own = np.arange(len(asked)) - (counts.cumsum() - counts)[asked], places[part][asked]
        yield part, asked, rows[starts[own] + turn * sizes[own] // counts[asked]]


def _nearest(table: Table, cells: Cells, key: int, vectors: Floats) -> tuple[Ints, Floats]:
    """For each cell, the most alike observation that differs in this key alone, and its cosine."""
    others = [other for other in range(len(cells)) if other != key]
    shape = [table.shape[other] for other in others]
    contexts, places = distinct(cells[others], shape)
    owners = CellIndex(contexts, shape).find(table.cells[others])
    owners[table.row_weights == 0] = -1
    rows, cosines = np.zeros(len(places), np.int64), np.zeros(len(places))
    for part, asked, rivals in _spread(owners, places, MAX_COMPARED):
        labels = [cells[key, part][asked].astype(np.int32), table.cells[key, rivals]]
        likeness = kernels(vectors).sum_products([vectors, vectors], labels)
        likeness[labels[0] == labels[1]] = 0
        top = best(asked, likeness, 1)
        rows[part][asked[top]], cosines[part][asked[top]] = rivals[top], likeness[top]
    return rows, cosines


def _in_common(answerer: Answerer, cells: Cells, key: int, rows: Ints) -> Ints:
    """Of the other facts with each row's label in this key: how many are also listed with the
    cell's label there, and how many were looked at."""
    table, theirs = answerer.table, answerer.table.cells[key, rows]
    is_wanted = np.isin(table.cells[key], theirs) & (table.values * table.row_weights > 0)
    counts = np.zeros((2, len(rows)), int)
    for part, asked, facts in _spread(np.where(is_wanted, table.cells[key], -1), theirs, JUDGED_ON):
        asked, facts = (own[facts != rows[part][asked]] for own in (asked, facts))
        swapped = table.cells.take(facts, axis=1)
        swapped[key] = cells[key, part][asked]
        for count, each in zip(counts, (answerer.listing.known(swapped) > 0, None), strict=True):
            count[part] = np.bincount(asked, each, len(rows[part]))
    return counts


def _analogies(answerer: Answerer, named: Table, cells: Cells) -> list[list[Reason]]:
    """Listed cells that differ from each cell in one key, whose label there is like the cell's."""
    table, rows, cosines = answerer.table, np.zeros(cells.shape, np.int64), np.zeros(cells.shape)
    # Among listed facts, what two labels share can be counted, and checks what the vectors say.
    is_counted = table.kind == "facts" and table.unlisted == "zero"
    shared, counted = counts = np.zeros((2, *cells.shape), int)
    # That another class is like this one is no reason for it.
    for key in range(len(cells) - (table.kind == "classes")):
        if len(table) and (vectors := _directions(answerer.terms, key)) is not None:
            vectors[table.domains[key].labels == ""] = 0
            rows[key], cosines[key] = _nearest(table, cells, key, vectors)
            if is_counted:
                counts[:, key] = _in_common(answerer, cells, key, rows[key])
    merits = shared / (counted + FEWEST) if is_counted else cosines
    is_doubtful = (merits < RELIABLE) | (shared < FEWEST) if is_counted else merits < CLEAR_LIKENESS

    def analogy(key: int, at: int) -> Reason:
        row, figures = int(rows[key, at]), f"likeness {cosines[key, at]:.2f}"
        theirs, own = (_label(named, key, n) for n in (table.cells[key, row], cells[key, at]))
        if counted[key, at] >= FEWEST:
            figures += f", {_percent(shared[key, at] / counted[key, at])} of its facts shared"
        like = (
            "faintly " * bool(is_doubtful[key, at] and cosines[key, at] < CLEAR_LIKENESS) + "like"
        )
        return Reason([row], figures, f"{{}}, where {theirs} is {like} {own}", is_doubtful[key, at])

    return [
        [analogy(key, at) for key in keys if cosines[key, at] >= MIN_LIKENESS]
        for at, keys in enumerate(np.lexsort((-cosines, -merits), axis=0).T.tolist())
    ]
