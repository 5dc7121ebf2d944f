"""A weighted sample of a large table's cells, stratified by their scores."""

import math
from functools import partial

import numpy as np

from latentdb.features.graph import pairs_of
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.listing import Mask
from latentdb.kernels import threads
from latentdb.tables import Cells, Floats, Ints, Table, distinct

STRATUM_RATIO = 8.0
MOST_CONTEXTS = 500_000
MOST_COUNTED = 2_000_000
"""So many facts show in which key a relation has more labels."""


def sample_of_cells(
    guide: Answerer, rng: np.random.Generator, work: float, stratum: int
) -> tuple[Cells, Floats]:
    """Cells, of which each stratum has about so many, and weights that add up to all cells."""
    groups = _scanned_keys(guide.table) if is_sampled(guide, work) else {}
    groups = groups or {_scanned_key(guide.table): None}
    parts = [_stratified(guide, *own, rng, work, stratum // len(groups)) for own in groups.items()]
    cells, weights = map(np.hstack, zip(*parts, strict=True))
    return cells, weights


def _contexts(table: Table, key: int, count: int, rng: np.random.Generator) -> tuple[Cells, Floats]:
    """All combinations of the other keys, or a weighted sample that favours the frequent ones."""
    shape = [1 if n == key else size for n, size in enumerate(table.shape)]
    if np.prod(shape, dtype=float) <= count:
        contexts = np.indices(shape, np.int32).reshape(len(shape), -1)
        return contexts, np.ones(contexts.shape[1])
    # Most are those of listed cells. The rest take each label apart, by frequency or uniformly.
    listed = table.cells[:, rng.permutation(len(table))[: 50 * count]]
    listed[key], few = 0, count // 4
    apart, chances = np.zeros((len(shape), few), np.int32), []
    for n, size in enumerate(shape):
        chances.append(0.7 * np.bincount(listed[n], minlength=size) / listed.shape[1] + 0.3 / size)
        apart[n] = rng.choice(size, few, p=chances[n])
    every, places = distinct(np.hstack([apart, listed]), shape)
    # Each relation counts by the root of its facts, since small ones need their zeros counted too.
    facts = np.bincount(places[few:], minlength=every.shape[1])
    relations = 0 * every[0] if table.relation is None else every[table.relation]
    shares = facts**0.75 / np.sqrt(np.bincount(relations, facts**0.75).clip(1e-9))[relations]
    draws = (count - few) * shares / shares.sum()
    chosen = np.union1d(places[:few], np.flatnonzero(rng.random(len(draws)) < draws))
    contexts = every.take(chosen, axis=1)
    by_labels = np.prod([own[at] for own, at in zip(chances, contexts, strict=True)], axis=0)
    # By the chance of being drawn at all, so that a frequent context stands for itself alone.
    certain = draws[chosen].clip(max=1)
    return contexts, 1 / (certain - (1 - certain) * np.expm1(-few * by_labels))


def _scanned_key(table: Table) -> int:
    unpadded = [
        (d.labels != "")[own].all() for d, own in zip(table.domains, table.cells, strict=True)
    ]
    return max(table.entity_keys or (0,), key=lambda n: (unpadded[n], table.shape[n], n))


def _scanned_keys(table: Table) -> dict[int, Mask | None]:
    """For a graph, the relations that are best scanned along each key: the one in which they have
    more labels. A relation of few objects then has all its likely cells in a few rows."""
    if table.relation is None or len(pairs_of(table)) != 1 or table.is_sample:
        return {}
    cells, relation = table.cells[:, :: 1 + len(table) // MOST_COUNTED], table.relation

    def labels(key: int) -> Ints:
        pairs, _ = distinct(cells[[relation, key]], (table.relations, table.shape[key]))
        return np.bincount(pairs[0], minlength=table.relations)

    first, second = map(labels, table.ranked_keys)
    along = np.take(table.ranked_keys, second >= first)
    return {int(key): along == key for key in np.unique(along)}


def is_sampled(guide: Answerer, work: float) -> bool:
    """Whether a scan of this work sees only some of the rows of a table's unlisted facts."""
    table = guide.table
    if table.kind != "facts" or table.unlisted != "zero" or table.is_sample:
        return False
    key = _scanned_key(table)
    return guide.scoring.sides(key).cost(table.size / table.shape[key], table.size) > work


def _stratified(
    guide: Answerer,
    key: int,
    relations: Mask | None,
    rng: np.random.Generator,
    work: float,
    stratum: int,
) -> tuple[Cells, Floats]:
    """Cells with weights that add up to all cells, or to those of some relations, from rows along
    a key. Few zeros score high, and they matter most."""
    table = guide.table
    labels, sides = np.arange(table.shape[key], dtype=np.int32), guide.scoring.sides(key)
    block = partial(sides.block, labels=labels, corrected=False)
    count = int(np.clip(work / sides.cost(1, len(labels)), 500, MOST_CONTEXTS))
    contexts, weights = _contexts(table, key, count, rng)
    if relations is not None:
        chosen = relations[contexts[table.relation]]
        contexts, weights = contexts[:, chosen], weights[chosen]
    if not len(weights):
        return contexts, weights
    size, step = len(weights) * len(labels), max(1, (1 << 21) // len(labels))
    # Each stratum has some times more cells than the one above, and as many are drawn of each.
    if size <= 3 * stratum:
        rates, floors = np.ones(1), np.full(1, -np.inf)
    else:
        strata = 1 + max(round(math.log(size / stratum, STRATUM_RATIO)), 1)
        rates = np.geomspace(1, stratum / size, strata)
        pilot = block(contexts[:, np.sort(rng.permutation(len(weights))[: 2 * step])]).ravel()[::3]
        above = (stratum / rates[:-1] + len(table) * (weights == 1).all()) / size
        floors = np.append(np.quantile(pilot, 1 - above.clip(max=1)), -np.inf)
        floors = floors.astype(pilot.dtype)  # Or each comparison would convert all the scores.
    seeds = rng.integers(2**32, size=-(-len(weights) // step))

    def scan(part: int) -> tuple[Ints, Floats]:
        own, found = np.random.default_rng(seeds[part]), []
        z = block(contexts[:, part * step : (part + 1) * step]).ravel()
        top = np.flatnonzero(z > floors[rates > 1 / STRATUM_RATIO**2].min())
        for rate, low, high in zip(rates, floors, np.append(np.inf, floors), strict=False):
            if rate > 1 / STRATUM_RATIO**2:
                at = top[z[top] > low]
                at = at[own.random(len(at)) < rate]
            else:  # Drawing first spares a pass over all cells.
                at = own.integers(len(z), size=own.poisson(rate * len(z)))
            found.append(at[(z[at] > low) & (z[at] <= high)])
        return np.hstack(found) + part * step * len(labels), rates.repeat(list(map(len, found)))

    at, chances = map(np.concatenate, zip(*threads.each(scan, range(len(seeds))), strict=True))
    # The pilot may have missed contexts in which most labels score high.
    share = min(
        (2 * len(rates) * stratum + 2 * len(table) * (weights == 1).all()) / max(len(at), 1), 1
    )
    kept = rng.random(len(at)) < share
    at, chances = at[kept], chances[kept] * share
    cells = contexts.take(at // len(labels), axis=1)
    cells[key] = at % len(labels)
    return cells, weights[at // len(labels)] / chances * guide.listing.exists(cells)
