"""Draws of blank numbers that are fit to be added up.

A sum of many blanks is far more precise than one of them, so two things matter that one blank's
interval hides: that each has the right mean, and that a model errs alike within a group.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from sqlglot import exp

from latentdb.queries.engine import ROW
from latentdb.queries.reach import Reach, conditions, is_plain
from latentdb.queries.source import INTERVAL, Source
from latentdb.queries.statement import Use
from latentdb.queries.syntax import group_keys, sql
from latentdb.tables import Cells, Floats, Ints

EDGES = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2
"""Of the bins of levels over which a mean is summed. They crowd in the tails."""
LEVELS = (EDGES[1:, None] + EDGES[:-1, None]) / 2
POWERS = np.geomspace(4, 1 / 4, 17)
MOST_JUDGED, MOST_OF_A_GROUP = 4000, 400
"""The listed rows whose errors show how alike a group's are."""
WILD = 5
"""An error counts as at most this many standard deviations."""

Quantiles = Callable[[Floats], Floats]


def quantiles_of(source: Source, blanks: Cells) -> Quantiles:
    """A column of whole numbers gets whole ones, though pandas stores it as floats."""
    quantiles = source.distribution(blanks)
    return quantiles if np.any(source.table.values % 1) else lambda at: np.rint(quantiles(at))


def centred(quantiles: Quantiles, means: Floats) -> Quantiles:
    """With the levels inside the 90% interval bent so that each blank has its expected value.

    A distribution that is made of held-out errors, or cut to a range, need not have that mean.
    """
    values = quantiles(np.broadcast_to(LEVELS, (len(LEVELS), len(means))))
    reached = np.diff(_bent(EDGES, 1 / POWERS[:, None])) @ values
    above = (reached < means).sum(axis=0).clip(1, len(POWERS) - 1)
    low, high = (np.take_along_axis(reached, at[None], 0)[0] for at in (above - 1, above))
    part = np.divide(means - low, high - low, out=np.ones(len(means)), where=high > low).clip(0, 1)
    powers = POWERS[above - 1] ** (1 - part) * POWERS[above] ** part
    return lambda levels: quantiles(_bent(levels, powers))


def _bent(levels: Floats, powers: Floats) -> Floats:
    low, high = INTERVAL
    inside = levels.clip(low, high)
    return levels - inside + low + (high - low) * ((inside - low) / (high - low)) ** powers


def strata(
    reach: Reach, places: Mapping[tuple[Use, str], Ints], count: int, rng: np.random.Generator
) -> Ints:
    """Shape (worlds, blanks): each blank's rank in each world, by a Gaussian copula."""
    scores = rng.standard_normal((1 + max(map(np.max, places.values())), count), np.float32)
    if reach.statement.tree.find(exp.AggFunc):
        left = np.ones(len(scores), bool)
        for (use, column), own in places.items():
            group, share = _sharing(reach, use, column, rng)
            common = rng.standard_normal((group.max() + 1, count), np.float32)
            at, first = np.unique(own, return_index=True)
            at, first = at[left[at]], first[left[at]]
            share = share[first, None]
            scores[at] = np.sqrt(1 - share) * scores[at] + np.sqrt(share) * common[group[first]]
            left[at] = False
    ranks = np.empty(scores.shape, np.int32)
    np.put_along_axis(ranks, scores.argsort(axis=1), np.arange(count), axis=1)
    return ranks.T


def _sharing(reach: Reach, use: Use, column: str, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Each blank's group, and the share of its error's variance that the group has in common.

    The mean of a group is known no better than from its own listed rows. If those rows err alike
    too, the model has missed something about the group.
    """
    blanks, values = use.blanks[column], use.rows.values[column]
    groups, listed = _groups(reach, use, column), values.is_valid().to_numpy()
    own, group = np.unique(groups[blanks.rows], return_inverse=True)
    if (shared := reach.sources[blanks.table].shared_error(blanks.cells, group)) is not None:
        return group, shared
    sizes = np.bincount(groups)[own] * listed.mean()
    assert blanks.every is not None
    telling = np.isin(groups, own[np.bincount(group) > 1]) & (blanks.every >= 0).all(axis=0)
    rows = _some_of_each(np.flatnonzero(listed & telling), groups, rng)
    judged = blanks.every[:, rows], groups[rows], groups.max() + 1
    missed = _missed(reach.sources[blanks.table], *judged)[own[group]]
    return group, missed + (1 - missed) / sizes[group].clip(min=2)


def _groups(reach: Reach, use: Use, column: str) -> Ints:
    """A number for each row of the table, which is equal for those that are added up together."""
    tests = (c for c in conditions(use) or () if _is_beside(reach, c, use, column))
    keys = [*_keys(reach, use, column), exp.and_(exp.true(), *tests)]
    number = f"dense_rank() OVER (ORDER BY {', '.join(f'try({sql(key)})' for key in keys)})"
    return reach.session.column(f"SELECT {number} FROM {reach.listed(use)} ORDER BY {ROW}")


def _is_beside(reach: Reach, node: exp.Expr, use: Use, column: str) -> bool:
    """Whether it reads only other columns of the same row."""
    origins = [reach.statement.origin(own) for own in node.find_all(exp.Column)]
    beside = (o and o.use is use and not o.through and o.column != column for o in origins)
    return bool(origins) and all(beside) and is_plain(node)


def _keys(reach: Reach, use: Use, column: str) -> Iterator[exp.Expr]:
    """The query's group keys. The joining columns stand in for those of other tables."""
    statement = reach.statement

    def own_columns(node: exp.Expr) -> Iterator[exp.Expr]:
        names = {own: name for name, own in use.columns.items() if own != column}
        for origin in filter(None, map(statement.origin, node.find_all(exp.Column))):
            if origin.use is use and origin.column in names:
                yield exp.column(names[origin.column], quoted=True)

    keys = [key for group in statement.tree.find_all(exp.Group) for key in group_keys(group)]
    for window in statement.tree.find_all(exp.Window):
        keys += window.args.get("partition_by") or ()
    is_joined = False
    for key in keys:
        if _is_beside(reach, key, use, column):
            yield key
        else:
            yield from own_columns(key)
            origins = map(statement.origin, key.find_all(exp.Column))
            is_joined |= any(origin is None or origin.use is not use for origin in origins)
    for test in statement.tree.find_all(exp.EQ):
        sides = [statement.origin(side) for side in test.iter_expressions()]
        is_correlated = len({id(side.use.node.parent_select) for side in sides if side}) > 1
        if all(sides) and (is_joined or is_correlated):
            yield from own_columns(test)


def _some_of_each(rows: Ints, groups: Ints, rng: np.random.Generator) -> Ints:
    """A sample of whole groups, or of many rows of each large one."""
    rows = rng.permutation(rows)
    shuffled = rng.permutation(groups.max() + 1)[groups[rows]]
    order = np.argsort(shuffled, kind="stable")
    place = np.arange(len(rows)) - shuffled[order].searchsorted(shuffled[order])
    return rows[order[place < MOST_OF_A_GROUP]][:MOST_JUDGED]


def _missed(source: Source, cells: Cells, groups: Ints, count: int) -> Floats:
    """For each group, the square of the error that its cells share, given the listed ones' errors.

    The correlation within all groups is the variance of a normal prior on that error.
    """
    sizes = np.bincount(groups, minlength=count)
    if sizes.max(initial=0) < 2:
        return np.zeros(count)
    table, means = source.table, source.means(cells)
    values = source.distribution(cells)(np.broadcast_to(LEVELS, (len(LEVELS), len(means))))
    spread = np.sqrt(np.diff(EDGES) @ (values - means) ** 2)
    errors = table.values[table.index.find(cells)] - means
    errors = np.nan_to_num(errors / spread.clip(1e-300)).clip(-WILD, WILD)
    # Each row counts once, however many pairs it is in.
    totals = np.bincount(groups, errors, count)
    others = (totals[groups] - errors) / (sizes[groups] - 1).clip(1)
    prior = np.clip(errors @ others / np.count_nonzero(sizes[groups] > 1), 0, 0.999)
    gain = prior / (1 - prior + sizes * prior)
    return np.minimum((gain * totals) ** 2 + gain * (1 - prior), 1)
