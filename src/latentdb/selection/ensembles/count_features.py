"""What the second stage knows of a cell beside its scores. Each statistic depends on a few keys."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentdb.fitted.member import Member
from latentdb.fitted.scoring import Scoring, over_ranges, terms_of
from latentdb.models.offsets import Keys
from latentdb.readers.positions import label_ranks
from latentdb.tables import Box, CellIndex, Cells, Floats, Table, distinct

TRUE, FALSE, REVERSED, NEARBY, SCORED = range(5)
"""Sources. From SCORED on, each member has two: its listed negatives, and its unlisted ones."""
REACH = 7
"""How many steps of time a fact is felt for."""
MOST_MARGINS, MOST_ARGUMENTS = 50, 6
NEARBY_COST = 1e5
"""For each fact. With less work, only facts that link the same two entities are felt in time."""
NORMALIZER_COST = 400
"""For each cell. A table with more cells than the work allows does without the normalizers."""


@dataclass(frozen=True, eq=False)
class Margin:
    """Statistics of the label combinations in one margin. Those that it lacks have zeros."""

    keys: Keys
    shape: Sequence[int]
    rows: Cells
    statistics: Floats

    def at(self, cells: Cells) -> Floats:
        index, padded = self._lookup
        return padded[index.find(cells[list(self.keys)])]

    @cached_property
    def _lookup(self) -> tuple[CellIndex, Floats]:
        return CellIndex(self.rows, self.shape), np.pad(self.statistics, ((0, 1), (0, 0)))


def _time(table: Table) -> int | None:
    """An ordered key that is given when facts are predicted."""
    given = (key for key in table.entity_keys if key not in table.ranked_keys or not table.pair)
    return next((key for key in given if table.domains[key].order == "date"), None)


def _arguments(table: Table) -> tuple[int, ...]:
    """The keys that name the same things: subject and object, or the places of a longer fact."""
    return table.ranked_keys[:MOST_ARGUMENTS] if table.pair else ()


def sources(table: Table, members: int, work: float) -> Iterator[tuple[Keys, int]]:
    """The margins of one key, of two and of all but one, with what is worth counting in each."""
    count, time = len(table.keys), _time(table)
    sizes = sorted({size for size in (1, 2, count - 1) if 0 < size < count})
    margins = [keys for size in sizes for keys in itertools.combinations(range(count), size)]
    # Among many arguments, two of them in one relation are a fact in the small.
    pairs = list(itertools.combinations(_arguments(table), 2))
    if len(pairs) > 1 and table.relation is not None:
        margins += [tuple(sorted((table.relation, *pair))) for pair in pairs]
    spreads = len(table) * NEARBY_COST <= work
    for keys in list(dict.fromkeys(margins))[:MOST_MARGINS]:
        yield keys, TRUE
        if not table.values.all():
            yield keys, FALSE
        if keys in pairs or (len(pairs) == 1 and set(pairs[0]) <= set(keys)):
            yield keys, REVERSED
        if time in keys and len(keys) > 1 and (spreads or set(table.pair or ()) <= set(keys)):
            yield keys, NEARBY
        for member in range(members if len(keys) == count - 1 else 0):
            yield keys, SCORED + 2 * member
            contexts = math.prod(table.shape[key] for key in keys)
            if math.prod(table.shape) * NORMALIZER_COST <= work and contexts <= 30 * len(table):
                yield keys, SCORED + 2 * member + 1
    if time is not None:
        yield tuple(range(count)), NEARBY


def counting_work(table: Table, work: float) -> int:
    """How many cells are counted for the margins of one member."""
    return len(table) * sum(2 * REACH if own == NEARBY else 1 for _, own in sources(table, 1, work))


def margin_features(
    table: Table, scorings: Sequence["Directed"], keys: Keys, source: int
) -> Margin:
    shown = True if table.weights is None else table.weights > 0
    cells = table.cells[:, ((table.values > 0) != (source == FALSE)) & shown]
    shape, weights = [table.shape[key] for key in keys], None
    if source >= SCORED:
        member, unlisted = divmod(source - SCORED, 2)
        (key,) = set(range(len(table.keys))) - set(keys)
        scoring = scorings[member].toward(key)
        found = _unlisted(scoring, key) if unlisted else _listed(scoring, cells, keys)
        return Margin(keys, shape, *found)
    if source == REVERSED:
        cells = _in_other_places(cells, _arguments(table), keys)
    if source == NEARBY:
        cells, weights = _spread(cells, table)
    if len(keys) < len(table.keys) - 1:
        # That a place is empty says nothing of the labels beside it.
        filled = np.all([(table.domains[key].labels != "")[cells[key]] for key in keys], axis=0)
        cells, weights = cells[:, filled], None if weights is None else weights[filled]
    rows, places = distinct(cells[list(keys)], shape)
    counts = np.bincount(places, weights, rows.shape[1]).astype(float)
    statistics = [np.log1p(counts), counts / (counts + 1)]
    if source == TRUE and table.relation in keys and len(keys) > 1:
        contexts = math.prod(shape) / table.relations
        statistics += _recurrence(rows[keys.index(table.relation)], counts, contexts)
    return Margin(keys, shape, rows, np.stack(statistics, axis=1))


def _in_other_places(cells: Cells, arguments: Keys, keys: Keys) -> Cells:
    """The facts with each other pair of their arguments in the margin's two places."""
    places, parts = [key for key in keys if key in arguments][:2], []
    for pair in itertools.permutations(arguments, 2):
        if list(pair) != places:
            parts.append(cells.copy())
            parts[-1][places] = cells[list(pair)]
    return np.hstack(parts)


def _spread(cells: Cells, table: Table) -> tuple[Cells, Floats]:
    """Each fact at the times around its own, fading with the distance."""
    time, steps = _time(table), np.r_[-REACH:0, 1 : REACH + 1].astype(np.int32)
    assert time is not None
    shifts = np.tile(steps, cells.shape[1])
    cells = cells.repeat(len(steps), axis=1)
    ranks = label_ranks(table.domains[time])
    moved = ranks[cells[time]] + shifts
    inside = (moved >= 0) & (moved < len(ranks))
    cells[time] = ranks.argsort().take(moved, mode="clip")
    return cells[:, inside], 1 / np.abs(shifts[inside])


def _recurrence(relations: Cells, counts: Floats, contexts: float) -> list[Floats]:
    """What each relation's own facts say of whether a new one joins a context that has some.

    In one where no context has two facts, a context that has its fact is unlikely to get another.
    """
    facts, used = np.bincount(relations, counts), np.bincount(relations)
    alone = np.bincount(relations, counts == 1)
    odds, room = (facts - alone + 1) / (alone + 1), (contexts - used + 1) / (facts + 1)
    return [np.log(odds)[relations], np.log(room)[relations]]


@dataclass(frozen=True)
class Directed:
    """One member's scores in one table, by the direction that is trained to predict a key."""

    member: Member
    at: int

    def toward(self, key: int) -> Scoring:
        scorer = self.member.scorers[self.at]
        terms = list(terms_of(scorer.toward(key), self.member.values))
        return Scoring(scorer.table, terms, None, True)


def _listed(scoring: Scoring, cells: Cells, keys: Keys) -> tuple[Cells, Floats]:
    """log Σ e^m over each context's facts."""
    m = over_ranges(lambda part: scoring.scores(cells[:, part]), cells.shape[1], scoring.chunk)
    rows, places = distinct(cells[list(keys)], [scoring.table.shape[key] for key in keys])
    most = np.full(rows.shape[1], -np.inf)
    np.maximum.at(most, places, m)
    return rows, (most + np.log(np.bincount(places, np.exp(m - most[places]))))[:, None]


def _unlisted(scoring: Scoring, key: int) -> tuple[Cells, Floats]:
    """log Σ e^m over each context's cells that are not listed, and over all its cells."""
    from scipy.sparse import csr_array

    table, sides = scoring.table, scoring.sides(key)
    contexts, size = Box.whole(table.shape).contexts(key).cells(), table.shape[key]
    numbers = np.ravel_multi_index(np.delete(table.cells, key, 0), np.delete(table.shape, key))
    entries = np.ones(len(table), bool), (numbers, table.cells[key])
    listed, labels = csr_array(entries, (contexts.shape[1], size)), np.arange(size, dtype=np.int32)

    def normalizers(part: slice) -> Floats:
        m = sides.block(contexts[:, part], labels)
        most = m.max(axis=1, keepdims=True)
        powers = np.exp(m - most)
        whole = powers.sum(axis=1)
        powers[listed[part].nonzero()] = 0
        return most + np.log(np.stack([powers.sum(axis=1) + 1e-9, whole], axis=1))

    step = max(1, min(scoring.chunk, (1 << 20) // size))
    return np.delete(contexts, key, 0), over_ranges(normalizers, contexts.shape[1], step)
