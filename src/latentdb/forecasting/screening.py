"""The streams that a table's schema offers, and those that are worth a learner's time."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from latentdb.columns import Target
from latentdb.columns.screening import outcomes_of
from latentdb.features import catalogue
from latentdb.features.relational import ROW, Feature, Join, Parent, Place, Value, matrix, source
from latentdb.features.view import View, group_numbers
from latentdb.features.votes import Peers
from latentdb.forecasting.cycles import cycles
from latentdb.forecasting.factors import Checkpoints
from latentdb.forecasting.outlook import Design
from latentdb.forecasting.streams import Cycle, Past, Series, Stream, reads
from latentdb.forecasting.timeline import is_dated, is_timed, time_columns
from latentdb.tables import Floats

MOST_GIVEN, MOST_SERIES, MOST_STREAMS = 64, 6, 12
MOST_OFFERED = 150


def _given(view: View, table: str, depth: int = 2) -> list[tuple[float, Feature]]:
    """The columns of a row and of its ancestors, each after its cost."""
    # A series speaks for one of many labels, and follows it as it changes.
    own = catalogue.own_features(view, table)
    found = [
        (cost, one)
        for cost, one in own
        if not (
            isinstance(one, Value) and one.form == "label" and catalogue.has_many_labels(view, one)
        )
    ]
    for at, key in enumerate(view.records[table].references if depth else ()):
        above = _given(view, key.table, depth - 1)
        found += [(cost + 0.6, Parent(table, at, inner)) for cost, inner in above]
    return found


def _values(view: View, table: str) -> Iterator[tuple[float, Value]]:
    records = view.records[table]
    keys = {*records.keys, time_columns(view.database).get(table)}
    for cost, one in catalogue.own_features(view, table):
        if isinstance(one, Value) and one.column not in keys:
            common = one.form == "label" and np.mean(records.codes[one.column] == one.label) > 0.1
            if common or one.form == "number":
                yield cost, one


def _joins(view: View, table: str) -> Iterator[Join]:
    """To the rows of other tables with a time that have the same parent, or are the row's own."""
    ends = [
        (ROW, table),
        *((at, key.table) for at, key in enumerate(view.records[table].references)),
    ]
    for at, parent in ends:
        for other, theirs in view.children(parent):
            if other != table and is_timed(view, other):
                yield Join(table, (at,), other, (theirs,))


def _standard(block: Floats) -> Floats:
    """Centred columns, in which a blank is the mean and wild values are cut."""
    known = ~np.isnan(block)
    centres = np.nansum(block, axis=0) / known.sum(axis=0).clip(1)
    found = np.where(known, block - centres, 0).astype(float)
    return np.clip(found / (found.std(axis=0) + 1e-12 * (np.abs(centres) + 1e-18)), -5, 5)


def _slopes(block: Floats, left: Floats) -> Floats:
    gram = block.T @ block + (0.05 * len(block) + 1) * np.eye(block.shape[1])
    return np.linalg.solve(gram, block.T @ left)


def _lasting(block: Floats, left: Floats) -> float:
    """What a fit to the earlier half of the cases explains of the later, and the other way round.

    That which held only in its own day, such as the name of a team, explains nothing.
    """
    half = len(block) // 2
    early, late = ((block[part], left[part]) for part in (slice(half), slice(half, None)))
    found = 0.0
    for own, (x, y) in ((early, late), (late, early)):
        said = x @ _slopes(*own)
        found += float(np.sum(said * (y - said / 4)))
    return found / float(np.sum(left**2) + 1e-300)


def _in_turn(
    blocks: Sequence[Floats], left: Floats, rows: int, most: int
) -> tuple[list[int], Floats]:
    """Each takes a third of what it explains, for as long as that is more than chance would."""
    waiting, chosen = dict(enumerate(blocks)), list[int]()
    while waiting and len(chosen) < most:
        shares = {at: _lasting(own, left) for at, own in waiting.items()}
        waiting = {at: own for at, own in waiting.items() if shares[at] * rows > 4}
        if waiting:
            chosen.append(max(waiting, key=shares.__getitem__))
            own = waiting.pop(chosen[-1])
            left = left - own @ _slopes(own, left) / 3
    return chosen, left


def _is_broad(view: View, grouping: Feature) -> bool:
    """A parent's column must join many parents. A surname says no more than the person does."""
    own = source(grouping)
    assert own
    return grouping is own or 4 * view.groups(own.table, own.column).max() < view.length(own.table)


def has_many_classes(target: Target) -> bool:
    return not target.is_numeric and target.size != 2


def _series(
    past: Past, barred: Collection[Place], seasons: Sequence[Cycle], y: Floats
) -> list[Series]:
    """The whole table, and then those whose earlier rows say most about the target."""
    target, view, rows = past.target, past.view, len(np.unique(past.cases.rows))
    blocks: dict[Series, Floats] = {}

    def best(offered: Sequence[Series], most: int) -> list[Series]:
        for series in offered:
            if series in blocks:
                continue
            if has_many_classes(target):
                own = target.labels[past.cases.rows]
                same = np.mean([past.last_labels(series, back) == own for back in range(3)])
                blocks[series] = np.array(same)
            else:
                blocks[series] = _standard(past.block(Stream(series, "target")))
        if has_many_classes(target):
            return sorted(offered, key=lambda one: -blocks[one])[: most - 1]
        return [offered[at] for at in _in_turn([blocks[one] for one in offered], y, rows, most)[0]]

    everyone = Series(Peers(target.table, ()))
    groupings = [
        g
        for g in catalogue.groupings(view, target.table, 1)
        if g.reads(view).isdisjoint(barred) and _is_broad(view, g)
    ]
    singles = best([Series(Peers(target.table, (one,))) for one in groupings[:MOST_GIVEN]], 5)
    ways = [one.peers.by for one in singles]
    joint = [a + b for a, b in itertools.combinations(ways[:4], 2)] + [sum(ways[:3], ())]
    # Columns that decide one another give the same groups, of which one is enough.
    distinct: dict[int, Series] = {}
    for one in [*singles, *(Series(Peers(target.table, by)) for by in joint if by)]:
        groups = one.peers.groups(view)
        distinct.setdefault(hash(np.sort(np.bincount(groups + 1)).tobytes().lstrip(b"\0")), one)
    found = best(list(distinct.values()), 4)
    seasonal = [Series(one.peers, cycle) for one in [*found[:2], everyone] for cycle in seasons]
    return list(dict.fromkeys([everyone, *best([*found, *seasonal], MOST_SERIES), *found[:1]]))


def _pairs(past: Past, series: Sequence[Series]) -> Iterator[Stream]:
    """A factor model for the two best columns, if neither decides the other."""
    singles = [one for one in series if len(one.peers.by) == 1 and not one.cycle][:2]
    if len(singles) == 2 and not has_many_classes(past.target):
        groups = [one.peers.groups(past.view) for one in singles]
        if group_numbers(groups).max() > 2 * max(map(np.max, groups)):
            checkpoints = Checkpoints.over(past.times(past.target.table))
            yield Stream(singles[0], "factors", None, singles[1], checkpoints)


def screened(past: Past, lacking: Collection[Place]) -> tuple[Design, list[Series]]:
    """Judged on the cases of `past`, which should be recent, and none of them held out."""
    target, view, cases = past.target, past.view, past.cases
    table, rows = target.table, len(np.unique(cases.rows))
    barred = {*lacking, (table, target.column), *time_columns(view.database).items()}
    y = outcomes_of(target, cases.rows)
    if not has_many_classes(target):  # Whatever drifts would seem to explain a level that does.
        level = _standard(past.level[:, None])
        y = y - level @ _slopes(level, y)
    times = past.times(table)
    earlier = times <= cases.times.max()
    seasons = tuple(
        Cycle(*one) for one in cycles(times[earlier], past.outcomes[earlier], is_dated(view, table))
    )
    series = _series(past, barred, seasons, y)
    streams = [Stream(one, "count" if has_many_classes(target) else "target") for one in series]
    streams += [Stream(one, "count") for one in series if one.peers.by and not one.cycle]
    if not has_many_classes(target):
        said = np.hstack([_standard(past.block(one)) for one in streams])
        y = y - 0.5 * said @ _slopes(said, y)

    offered = [
        (cost + 0.3 * n, Stream(own, "value", value))
        for n, own in enumerate(s for s in series if not s.cycle)
        for cost, value in _values(view, table)
        if value.column != target.column
    ]
    offered += [(0, one) for one in _pairs(past, series)]
    for join in _joins(view, table):
        offered += [(0, Stream(join, "count"))]
        offered += [(cost, Stream(join, "value", one)) for cost, one in _values(view, join.other)]
    usable = [
        one
        for _, one in sorted(offered, key=lambda pair: pair[0])
        if reads(one, past).isdisjoint(barred) and (past.history(one)[1] >= 0).any()
    ][:MOST_OFFERED]
    chosen, left = _in_turn([_standard(past.block(one)) for one in usable], y, rows, MOST_STREAMS)
    streams += [usable[at] for at in chosen]
    streams += [Stream(one.rows, "count") for one in streams if isinstance(one.rows, Join)]

    given = [(cost, one) for cost, one in _given(view, table) if one.reads(view).isdisjoint(barred)]
    features = tuple(one for _, one in sorted(given, key=lambda pair: pair[0]))[: 8 * MOST_GIVEN]
    values = _standard(past.given(features, ())) if features else np.zeros((len(cases), 0))
    # A column that merely follows the time, such as a serial number, has new values later.
    follows = np.abs(
        _standard(matrix(features, view, cases.rows)).T @ _standard(cases.times[:, None])
    )[:, 0] > 0.9 * len(cases)
    telling = _in_turn(list(values.T[:, :, None]), left, rows, MOST_STREAMS)[0]
    own = [at for at, one in enumerate(features) if isinstance(one, Value)]
    kept = [features[at] for at in dict.fromkeys([*telling, *own]) if not follows[at]]
    design = Design(
        past.lives, past.step, tuple(kept[:MOST_GIVEN]), seasons, tuple(dict.fromkeys(streams))
    )
    return design, series
