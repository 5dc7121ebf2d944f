"""The features and votes that a table's schema offers, the simplest first."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from latentdb.features.relational import (
    ROW,
    Aggregate,
    Feature,
    Join,
    Parent,
    Siblings,
    Value,
    source,
)
from latentdb.features.vectors import Factor, factors
from latentdb.features.view import View, is_date, is_number
from latentdb.features.votes import Alike, Linked, Vote
from latentdb.tables import Records

DEPTH = 3
"""The most joins in a feature."""
MOST_LABELS = 16
"""Of a column's classes, that get a feature each. Votes speak for the others."""
MOST_RELATED, RELATED_VALUES = 600, 2e7
"""Features that need a join are at most this many, and read about this many values in all."""
FAR = 8
"""The steps of a long walk over links."""
MOST_REGRESSED, MOST_FACTORED = 10_000, 1_000_000
"""The most rows for a regression on likeness, and for the factors of pairs."""
MOST_VALUES = 3
"""A table with more numbers than this is no table of ratings, so they get no factors."""
MOST_PAIRED = 3
"""The columns whose pairs are tried for a factor model of the target."""

Costed = tuple[float, Feature]
"""A feature, after a guess of how unlikely it is to matter: about 1 for each join."""


def _columns(records: Records) -> list[str]:
    """The modelled columns, the keys but for a lone id, and what a link joins."""
    kept = set(records.rows.column_names)
    dated = {name for name in kept if is_date(records.rows[name].type)}
    keys = [name for name in records.codes if (name,) != records.keys or name in dated]
    named = dict.fromkeys([*filter(None, records.tables), *keys])
    return [name for name in named if name in kept]


def _is_quantity(view: View, records: Records, column: str) -> bool:
    """Whether its values are amounts or times, and not names that happen to be numbers."""
    kind = records.rows[column].type
    if view.holds_truths(records.name, column):
        return True
    if not is_number(kind) or any(column in key.columns for key in records.references):
        return False
    if is_date(kind) or column not in records.codes or column in records.keys:
        return True
    return view.database.domains[records.domains[column]].bin is not None


def own_features(view: View, table: str) -> list[Costed]:
    def found() -> Iterator[Costed]:
        records = view.records[table]
        for column in _columns(records):
            if _is_quantity(view, records, column):
                yield 0, Value(table, column)
                if is_date(records.rows[column].type):
                    timed = (view.numbers(table, column) % 1 > 0).any()
                    forms: Any = ("month", "weekday", "hour")[: 2 + timed]
                    yield from ((1, Value(table, column, form)) for form in forms)
            elif column in records.codes:
                counts = np.bincount(records.codes[column] + 1)[1:]
                common = np.argsort(-counts, kind="stable")[:MOST_LABELS]
                common = common[counts[common] >= max(2, counts.sum() / 200)]
                for rank, label in enumerate(common[: 1 if (counts > 0).sum() == 2 else None]):
                    yield 0.2 + rank / 8, Value(table, column, "label", int(label))

    return view.shared(("own", table), lambda: list(found()))


def _related(view: View, table: str, depth: int, came: tuple[str, int] | None) -> Iterator[Costed]:
    """`came` is the foreign key that led here, which is not followed back."""
    for at, key in enumerate(view.records[table].references):
        if (table, at) != came:
            for cost, inner in _within(view, key.table, depth - 1, (table, at)):
                yield cost + 0.6, Parent(table, at, inner)
    for child, at in view.children(table):
        if (child, at) == came:
            continue
        join = Join(table, (ROW,), child, (at,))
        yield 0.5, Aggregate(join, "count")
        yield from ((1.4, Aggregate(join, "mean", one)) for one in _factors(view, child, at))
        for cost, inner in _within(view, child, depth - 1, (child, at)):
            truth = isinstance(inner, Value) and inner.form == "label"
            yield cost + 1, Aggregate(join, "mean", inner)
            others: Any = ["sum"] if truth else ["sum", "max", "min", "spread"]
            yield from ((cost + 1.5, Aggregate(join, other, inner)) for other in others)


def _factors(view: View, table: str, reference: int) -> list[Factor]:
    """Of the pairs that a foreign key makes with each other one."""

    def found() -> list[Factor]:
        records = view.records[table]
        others = {key.columns[0] for key in records.references if len(key.columns) == 1}
        others |= set(records.keys if len(records.keys) > 1 else ())
        others = (others & records.codes.keys()) - set(records.references[reference].columns)
        values = [
            one.column
            for cost, one in own_features(view, table)
            if isinstance(one, Value) and not cost and one.column not in others
            if not is_date(records.rows[one.column].type)
        ]
        kinds = itertools.product(sorted(others), ["", *values * (len(values) <= MOST_VALUES)])
        return [one for pair in kinds for one in factors(view, table, reference, *pair)]

    return (
        view.shared(("factors", table, reference), found)
        if view.length(table) <= MOST_FACTORED
        else []
    )


def _simplest(found: Iterator[Costed] | list[Costed], most: int) -> list[Costed]:
    return sorted(found, key=lambda pair: pair[0])[:most]


def _within(view: View, table: str, depth: int, came: tuple[str, int]) -> list[Costed]:
    def found() -> list[Costed]:
        related = _related(view, table, depth, came) if depth else ()
        return _simplest([*own_features(view, table), *related], MOST_RELATED // 3)

    return view.shared(("within", table, depth, came), found)


def _twins(view: View, table: str) -> Iterator[Costed]:
    """From the rows of other tables that have the same two parents."""

    def pairs(records: Records, choose: Any) -> Iterator[tuple[tuple[int, ...], list[str]]]:
        for ends in choose(range(len(records.references)), 2):
            yield ends, [records.references[end].table for end in ends]

    for own, parents in pairs(view.records[table], itertools.combinations):
        for other in view.records.values():
            for theirs, same in pairs(other, itertools.permutations):
                if same == parents and other.name != table and len(other):
                    join = Join(table, own, other.name, theirs)
                    yield 0.5, Aggregate(join, "count")
                    for cost, inner in own_features(view, other.name):
                        yield 2 * cost + 0.5, Aggregate(join, "mean", inner)


def _siblings(view: View, table: str) -> Iterator[Costed]:
    records = view.records[table]
    numbers = [one for cost, one in own_features(view, table) if not cost]
    for column in _columns(records):
        groups = view.groups(table, column).max(initial=-1) + 1 if column in records.codes else 0
        if MOST_LABELS < groups <= len(records) / 1.5:
            yield 1, Siblings(table, column, "count")
            for at, inner in enumerate(numbers[:MOST_LABELS]):
                statistics: Any = ("mean", "excess", "rank")
                yield from ((1.3 + at / 50, Siblings(table, column, s, inner)) for s in statistics)


def related_features(view: View, table: str) -> list[Feature]:
    def found() -> list[Feature]:
        offered = [
            *_related(view, table, DEPTH, None),
            *_twins(view, table),
            *_siblings(view, table),
        ]
        chosen, allowed = list[Feature](), RELATED_VALUES
        for _, feature in _simplest(offered, MOST_RELATED):
            if (work := _rows_read(view, feature)) <= max(allowed, 0) or len(chosen) < MOST_LABELS:
                chosen.append(feature)
                allowed -= work
        return chosen

    return view.shared(("related", table), found)


def values_read(view: View, table: str) -> int:
    return sum(_rows_read(view, feature) for feature in related_features(view, table))


def _rows_read(view: View, feature: Feature | None) -> int:
    if isinstance(feature, Aggregate):
        return view.length(feature.join.other) + _rows_read(view, feature.inner)
    if isinstance(feature, Siblings):
        return 4 * view.length(feature.table)
    return _rows_read(view, feature.inner) if isinstance(feature, Parent) else 0


def groupings(view: View, table: str, depth: int = 2) -> list[Feature]:
    """The columns whose values repeat, of the row and of its parents."""
    records = view.records[table]
    found: list[Feature] = [
        Value(table, column, "group")
        for column in _columns(records)
        if 1 <= view.groups(table, column).max(initial=0) < 0.9 * len(records)
    ]
    for at, key in enumerate(records.references if depth else ()):
        found += [Parent(table, at, inner) for inner in groupings(view, key.table, depth - 1)]
    return found


def has_many_labels(view: View, grouping: Feature) -> bool:
    """Whether it is a column of classes, some of which have no feature of their own."""
    own = source(grouping)
    assert own
    table, column = own.table, own.column
    return column in view.records[table].codes and view.groups(table, column).max() >= MOST_LABELS


def pairings(view: View, table: str, target: str) -> list[tuple[str, str]]:
    """Pairs of the row's columns that have many labels, each in several rows. Keys come first."""
    records = view.records[table]
    keys = {*records.keys, *(name for key in records.references for name in key.columns)}
    sizes = {
        name: np.count_nonzero(np.bincount(records.codes[name] + 1)[1:] > 1)
        for name in _columns(records)
        if name != target and name in records.codes
    }
    many = [name for name, size in sizes.items() if size > MOST_LABELS]
    many.sort(key=lambda name: (name not in keys, -sizes[name]))
    return list(itertools.combinations(many[:MOST_PAIRED], 2))


def dates(view: View, table: str, depth: int = 1) -> list[Feature]:
    """The row's own, and then its parents'."""
    records = view.records[table]
    own = view.shared(
        ("dates", table), lambda: [c for c in _columns(records) if is_date(records.rows[c].type)]
    )
    found: list[Feature] = [Value(table, column) for column in own]
    for at, key in enumerate(records.references if depth else ()):
        found += [Parent(table, at, inner) for inner in dates(view, key.table, depth - 1)]
    return found


def _is_regressed(view: View, table: str, thing: Value) -> bool:
    """A regression is dearer than a sum, and gains most where the things are many."""
    small = view.length(table) <= MOST_REGRESSED and view.length(thing.table) <= 20 * MOST_REGRESSED
    return small and has_many_labels(view, thing)


def walks(view: View, table: str) -> list[Vote]:
    """The votes that follow links, or compare children."""
    children = view.children(table)
    ends = [(child, (ROW, at)) for child, at in children if child == table]
    ends += [(a, (i, j)) for (a, i), (b, j) in itertools.combinations(children, 2) if a == b]
    near, far = ([Linked(table, *end, steps) for end in ends] for steps in (1, FAR))
    alike = [
        Alike(Join(table, (ROW,), child, (at,)), thing, over, _is_regressed(view, table, thing))
        for child, at in children
        for thing in groupings(view, child, 0)
        if isinstance(thing, Value)
        and thing.column in view.records[child].codes
        and thing.column not in view.records[child].references[at].columns
        for over in [None, *far[:1]]
    ]
    return [*near, *far, *alike]
