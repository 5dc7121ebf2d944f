"""Which of the many features and votes are worth a learner's time, judged on a sample of rows.

Each is taken in turn for what it explains of what the others have left, if that is more than the
best of so many would by chance. So a table of noise adds next to nothing.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.columns.inputs import folds_of, tallies
from latentdb.columns.target import Target
from latentdb.features import catalogue
from latentdb.features.relational import Feature, matrix, source
from latentdb.features.vectors import RANK, Factorization
from latentdb.features.view import View, group_numbers
from latentdb.features.votes import Adjacent, LowRank, Mask, Peers, Vote
from latentdb.tables import Floats, Ints

SAMPLE, VOTERS = 4096, 30_000
"""The rows on which features are judged, and groupings."""
BINS = 12
OWN = 64
"""Up to this many, the features of the row's own columns are all kept: they may matter jointly."""
ROUNDS, EACH_ROUND = 5, 8
OUTCOMES = 8
"""More classes than this are judged by random codes of this length."""
LOW_RANK_GAIN = 0.01
"""The share of the squared error that a factor model must save, as it is fitted for every fold."""


def outcomes_of(target: Target, rows: Ints) -> Floats:
    """Centred numbers that stand for the rows' values, such that squared error is a fair loss."""
    if target.is_numeric:
        values = target.numbers[rows]
        found = np.clip(values, *np.quantile(values, [0.002, 0.998], method="nearest"))[:, None]
    else:
        labels, places = np.unique(target.labels[rows], return_inverse=True)
        codes = np.random.default_rng(0).choice([-1.0, 1.0], (len(labels), OUTCOMES))
        few = np.eye(len(labels))[:, len(labels) == 2 :] if len(labels) <= OUTCOMES else None
        found = (codes if few is None else few)[places]
    found = found - found.mean(axis=0)
    return found / (np.abs(found).max() or 1)


def _binned(x: Floats) -> np.ndarray:
    """Shape (features, rows): bins of about equal size, the last for blanks."""
    count = int(np.clip(len(x) ** 0.5 // 4, 3, BINS - 1))
    bins = np.full(x.shape[::-1], BINS - 1, np.uint8)
    for own, values in zip(bins, np.ascontiguousarray(x.T), strict=True):
        known = ~np.isnan(values)
        if len(ordered := np.sort(values[known])):
            edges = np.unique(ordered[np.arange(1, count) * len(ordered) // count])
            # The commonest value may also be the highest.
            side = "right" if edges[0] == ordered[-1] else "left"
            own[known] = edges.searchsorted(values[known], side)  # type: ignore[call-overload]
    return bins


def _standardized(x: Floats) -> Floats:
    """Shape (features, rows): of length 1 or 0, with blanks at the mean and the far ends cut."""
    known = ~np.isnan(x)
    x = np.where(known, x, np.nansum(x, axis=0, dtype=float) / known.sum(axis=0).clip(1))
    x = x.clip(*np.quantile(x, [0.002, 0.998], axis=0, method="nearest"))
    x -= x.mean(axis=0)
    return (x / np.linalg.norm(x, axis=0).clip(1e-9)).T.astype(np.float32, order="C")


def _sample(target: Target, voters: Mask, offered: Sequence[Feature]) -> tuple[Any, ...]:
    """Voters, and their features as bins and standardized. A table's columns share one sample,
    unless it has too few voters."""
    view, rng = target.view, np.random.default_rng(0)

    def drawn(rows: Ints) -> tuple[Any, ...]:
        rows = np.sort(rng.choice(rows, min(SAMPLE, len(rows)), replace=False))
        x = matrix(list(offered), view, rows)
        return rows, _binned(x), _standardized(x)

    if voters.mean() < 0.5:
        return drawn(np.flatnonzero(voters))
    whole = view.shared(("sample", target.table), lambda: drawn(np.arange(len(voters))))
    return tuple(part[..., voters[whole[0]]] for part in whole)


def _significance(bins: np.ndarray, left: Floats) -> tuple[Floats, Floats]:
    """For each feature, by how many standard errors its bins beat chance; and their means."""
    count, rows = bins.shape
    places = (bins.T + BINS * np.arange(count, dtype=np.int32)).ravel()
    shape, starts = (count * BINS, rows), np.arange(rows + 1, dtype=np.int32) * count
    members = sparse.csc_array((np.ones(len(places), np.float32), places, starts), shape)
    given = np.column_stack([np.ones(rows), (left**2).sum(axis=1), left]).astype(np.float32)
    sums = (members @ given).reshape(count, BINS, -1)
    sizes, squares, totals = sums[..., 0], sums[..., 1], sums[..., 2:]
    # A bin's own spread counts where it is larger, or one wild value would pass for a signal.
    noise = np.maximum(squares, sizes * given[:, 1].mean()).clip(1e-30)
    freedom = ((sizes > 0).sum(axis=1) - 1).clip(1)
    ratio = ((totals**2).sum(axis=2) / noise).sum(axis=1) / freedom
    covariance = left.T @ left
    freedom = freedom * (np.trace(covariance) ** 2 / max((covariance**2).sum(), 1e-300) or 1)
    # Wilson and Hilferty's cube root makes χ² about normal.
    scores = (np.cbrt(ratio) - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom)
    return scores, totals / (sizes[..., None] + 2)


def _by_chance(tests: int) -> float:
    return float(np.sqrt(2 * np.log(tests + 2)))


def _stepwise(z: Floats, left: Floats, bar: float) -> Iterator[int]:
    """Forward selection for a linear model. Bins are too coarse to tell an exact relation, such as
    a total of other columns, from a close one."""
    z, left = z - z.mean(axis=1, keepdims=True), left.astype(np.float32)
    lengths, basis = np.einsum("ij,ij->i", z, z) + 1e-4, z[:0]
    for _ in range(min(EACH_ROUND, len(left) // 20)):
        at = int((((z @ left) ** 2).sum(axis=1) / lengths).argmax())
        own = z[at] - (basis @ z[at]) @ basis
        own /= np.linalg.norm(own).clip(1e-9)
        products = own * (left @ (own @ left))
        if products.sum() <= bar * np.linalg.norm(products):
            return
        yield at
        left, basis = left - np.outer(own, own @ left), np.vstack([basis, own])
        lengths = (lengths - (z @ own) ** 2).clip(1e-4)


def choose_features(target: Target, voters: Mask, hurried: bool = False) -> tuple[Feature, ...]:
    """The most telling first. In a hurry, just those that a linear model needs."""
    view, table = target.view, target.table
    own = [feature for _, feature in catalogue.own_features(view, table)]
    offered = [*own, *catalogue.related_features(view, table)]
    reads = view.shared(("reads", table), lambda: [feature.reads(view) for feature in offered])
    usable = np.flatnonzero([(table, target.column) not in places for places in reads])
    if not len(usable):
        return ()
    rows, bins, z = _sample(target, voters, offered)
    left, chosen, bar = outcomes_of(target, rows), dict[int, None](), _by_chance(len(usable))
    straight = usable[list(_stepwise(z[usable], left, bar))]
    if hurried:
        return tuple(offered[at] for at in straight)
    mine = usable[usable < len(own)]
    for turn, among in enumerate([mine, *[usable] * ROUNDS] if len(mine) else [usable] * ROUNDS):
        scores, before = _significance(bins[among], left)[0], len(chosen)
        order = np.argsort(-scores, kind="stable")
        for at in among[order[scores[order] > bar][: 3 * EACH_ROUND]]:
            (score,), (means,) = _significance(bins[at : at + 1], left)
            # The leaders stay even if they say much the same: one may be known where another isn't.
            if len(chosen) - before < (EACH_ROUND if score > bar else 3):
                chosen[at] = None
                left = left - 0.8 * means[bins[at]]
                left -= left.mean(axis=0)
        if turn and len(chosen) == before:
            break
    if len(mine) > OWN:
        mine = mine[
            np.argsort(-_significance(bins[mine], outcomes_of(target, rows))[0])[: OWN // 3]
        ]
    return tuple(offered[at] for at in dict.fromkeys([*chosen, *straight, *mine]))


def _peers_say(groups: Ints, outcomes: Floats) -> Floats:
    """For each row, the shrunk mean of the others in its group."""
    groups = groups + 1
    sums = np.stack([np.bincount(groups, own)[groups] for own in outcomes.T], axis=1)
    return (sums - outcomes) * ((groups > 0) / (np.bincount(groups)[groups] - 0.5))[:, None]


def _agreement(said: Floats, left: Floats) -> tuple[float, float]:
    """The share of what is left that a multiple of `said` explains, and its standard errors."""
    products = (said * left).sum(axis=1)
    total = max(products.sum(), 0)
    share = total**2 / max((said**2).sum() * (left**2).sum(), 1e-300)
    # Peers speak of each other, so each pair counts twice.
    return share, total / np.sqrt(max(2 * (products**2).sum(), 1e-300))


def _orders(view: View, table: str, features: Sequence[Feature]) -> list[Feature]:
    """Dates and the most telling plain numbers, along which a value may change smoothly."""
    telling = [one for one in features if (own := source(one)) and own.form == "number"]
    return list(dict.fromkeys([*catalogue.dates(view, table)[:2], *telling[:2]]))


def choose_votes(
    target: Target, voters: Mask, features: Sequence[Feature], most: int, plain: int
) -> tuple[Vote, ...]:
    """Peers in up to `plain` groups are left to features, unless they nearly decide the value."""
    view, table, place = target.view, target.table, (target.table, target.column)
    rows = np.flatnonzero(voters)
    rows = np.sort(np.random.default_rng(0).choice(rows, min(VOTERS, len(rows)), replace=False))
    outcomes, said = outcomes_of(target, rows), dict[Vote, Floats]()
    ballots = np.zeros((len(voters), 1 + outcomes.shape[1]), np.float32)
    ballots[rows] = np.column_stack([np.ones(len(rows)), outcomes])
    sampled = ballots[:, 0] > 0

    def heard(tally: Floats) -> Floats:
        return tally[:, 1:] / tally[:, :1].clip(1e-30)

    def groups(peers: Peers) -> Ints:
        return group_numbers([Peers(table, (one,)).groups(view)[rows] for one in peers.by])

    def leaders(votes: Sequence[Peers], count: int) -> list[Peers]:
        return sorted(votes, key=lambda vote: -_agreement(said[vote], outcomes)[0])[:count]

    singles = _groupings(target, features)
    said |= {peers: _peers_say(groups(peers), outcomes) for peers in singles}
    first = leaders(singles, 7)
    pairs = [Peers(table, a.by + b.by) for a, b in itertools.combinations(first, 2)]
    said |= {peers: _peers_say(groups(peers), outcomes) for peers in pairs}
    sizes = {peers: np.count_nonzero(np.bincount(groups(peers) + 1)[1:]) for peers in singles}
    orders = [order for order in _orders(view, table, features) if place not in order.reads(view)]
    many = [peers for peers in first if sizes[peers] > catalogue.MOST_LABELS][:3]
    for peers, order, above in itertools.product([*many, Peers(table, ())], orders, (False, True)):
        if peers.by or not plain:
            vote = Adjacent(peers, order, above)
            said[vote] = heard(vote.tally(view, ballots, sampled, rows))
    walks = [vote for vote in catalogue.walks(view, table) if place not in vote.reads(view)]
    sums = tallies(walks, view, lambda mask: ballots * mask[:, None], folds_of(sampled), rows)
    said |= {vote: heard(tally) for vote, tally in zip(walks, sums, strict=True)}
    for peers in [*singles, *pairs]:
        few = max(sizes[Peers(table, (one,))] for one in peers.by) <= plain
        if few and _agreement(said[peers], outcomes)[0] < 0.8:
            del said[peers]
    return tuple(itertools.islice(_in_turn(said, outcomes), most))


def choose_low_rank(target: Target, voters: Mask) -> tuple[LowRank, ...]:
    """The factor model, if any, that adds most to its labels' own means on held-out values."""
    view, best, most = target.view, list[LowRank](), LOW_RANK_GAIN
    for columns in catalogue.pairings(view, target.table, target.column):
        pairs = LowRank(target.table, columns, 0).pairs(view)
        if len(rows := np.flatnonzero(voters & (pairs >= 0).all(axis=0))) < 100:
            continue
        pairs, outcomes = pairs[:, rows], outcomes_of(target, rows)
        values = outcomes[:, outcomes.std(axis=0).argmax()]
        held_out = np.random.default_rng(0).random(len(rows)) < 0.2
        model = Factorization.of(pairs[:, ~held_out], values[~held_out])
        means = [
            (np.bincount(own, values * ~held_out) / (np.bincount(own, ~held_out) + 1))[own]
            for own in (*pairs, group_numbers(list(pairs)))
        ]
        plain = np.column_stack([np.ones(len(rows)), *means])[held_out]
        both = np.column_stack([model(pairs[:, held_out]), values[held_out]])
        said, left = (both - plain @ np.linalg.lstsq(plain, both, rcond=None)[0]).T
        share, significance = _agreement(said[:, None], left[:, None])
        if share > most and significance > _by_chance(catalogue.MOST_PAIRED):
            # A fold has more rows than this fit had, so it may find a further component.
            rank = model.rank + (model.rank > 0)
            best, most = [LowRank(target.table, columns, rank, min(model.rank, RANK))], share
    return tuple(best)


def _groupings(target: Target, features: Sequence[Feature]) -> list[Peers]:
    """In a very wide table, just the columns that have features and those with many classes."""
    view, table = target.view, target.table
    offered = view.shared(("groupings", table), lambda: catalogue.groupings(view, table))
    offered = [one for one in offered if (table, target.column) not in one.reads(view)]
    if len(offered) > OWN // 2:
        telling = [feature.reads(view) for feature in features[: OWN // 4]]
        named = [one for one in offered if catalogue.has_many_labels(view, one)]
        offered = [*named[: OWN // 2], *(one for one in offered if one.reads(view) in telling)]
    return [Peers(table, (one,)) for one in dict.fromkeys(offered)]


def _in_turn(said: dict[Vote, Floats], outcomes: Floats) -> Iterator[Vote]:
    """Each takes only half of what it explains, which leaves room for those that back it up."""
    left, bar = outcomes, min(_by_chance(len(said)), len(outcomes) ** 0.5 / 4)
    while said:
        found = {vote: _agreement(own, left) for vote, own in said.items()}
        said = {vote: own for vote, own in said.items() if found[vote][1] > bar}
        if said:
            own = said.pop(vote := max(said, key=lambda vote: found[vote][0]))
            left = left - 0.5 * own * (own * left).sum() / (own**2).sum()
            yield vote
