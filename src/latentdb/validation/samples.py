"""The cells on which a fit is judged: held-out ones that are listed, and a sample of the zeros."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from latentdb.answers.search import TopK
from latentdb.features.graph import Graph, pairs_of
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.listing import Mask
from latentdb.fitted.ranks import known_alternatives
from latentdb.fitted.scoring import over_ranges
from latentdb.kernels import threads
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table, distinct
from latentdb.validation.splits import HeldOut, all_cells

MOST_LISTED = 200_000
STRATUM, POOLED = 24_000, 300
"""About how many zeros are kept of the highest scoring, and of each stratum below. A fold of
fewer listed cells than the second number is pooled with others, and gets its share of them."""
STRATUM_RATIO = 8.0
SCANNING_WORK = 1e11
"""How many operations may go into finding the zeros that score high."""
MOST_CONTEXTS, MOST_ENUMERATED = 500_000, 30_000_000
MOST_RANKED, NEGATIVES = 8000, 24
TEMPER = 0.8
HEAVIEST_AT_TOP = 16.0
"""Where a cell would stand for more, most samples have none, and so claim too much."""


@dataclass(frozen=True)
class ValidationSample:
    cells: Cells
    values: Floats
    weights: Floats
    """A cell's own weight, times how many held-out cells it stands for."""
    columns: Mapping[str, Floats] | None = None
    sums: Floats | None = None
    """Those of the fit that is judged, which are dear and serve before and after calibration."""

    def scored_by(self, answerer: Answerer) -> "ValidationSample":
        classes = answerer.table.kind == "classes"
        return self if classes else replace(self, sums=answerer.sums(self.cells, self.columns))

    def scores(self, answerer: Answerer) -> Floats:
        sums = answerer.sums(self.cells, self.columns) if self.sums is None else self.sums
        return answerer.scoring.scaled(sums, answerer.scoring.relations(self.cells))

    @classmethod
    def of(cls, table: Table) -> "ValidationSample":
        return cls(table.cells, table.values.astype(float), table.row_weights, table.columns)

    def with_zeros(self, cells: Cells, weights: Floats) -> "ValidationSample":
        values = np.append(self.values, np.zeros(len(weights)))
        return ValidationSample(
            np.hstack([self.cells, cells]), values, np.append(self.weights, weights)
        )

    def take(self, rows: Ints) -> "ValidationSample":
        columns = self.columns and {name: column[rows] for name, column in self.columns.items()}
        return ValidationSample(
            np.ascontiguousarray(self.cells[:, rows]),
            self.values[rows],
            self.weights[rows],
            columns,
            None if self.sums is None else self.sums[rows],
        )


def validation_sample(
    held_out: HeldOut,
    guide: Answerer,
    seed: int = 0,
    exact: bool = False,
    work: float = SCANNING_WORK,
) -> ValidationSample:
    """Sums over the sample, with its weights, estimate sums over the held-out cells without bias.

    With `exact`, a table that can be enumerated gives just its held-out cells.
    """
    rng, listed = np.random.default_rng(seed), held_out.listed
    found = ValidationSample.of(listed)
    if len(listed) > MOST_LISTED and not exact:
        found = replace(found, weights=found.weights * (len(listed) / MOST_LISTED))
        found = found.take(np.sort(rng.choice(len(listed), MOST_LISTED, replace=False)))
    if not held_out.zeroed:
        return found
    if exact and held_out.among and listed.size <= MOST_ENUMERATED:
        zeros = all_cells(held_out.training, held_out.among)
        stands_for: Floats = np.ones(zeros.shape[1])
    else:
        share = np.clip(len(listed) / POOLED, 0.1, 1) if held_out.among else 1
        groups = _scanned_keys(held_out.training) if is_sampled(guide, work) else {}
        groups = groups or {_scanned_key(held_out.training): None}
        stratum = int(share * STRATUM / len(groups))
        parts = [_stratified(guide, *group, rng, work, stratum) for group in groups.items()]
        zeros, stands_for = map(np.hstack, zip(*parts, strict=True))
        stands_for *= held_out.share * ~held_out.training.mentions(zeros)
    kept = (stands_for > 0) & (listed.index.find(zeros) < 0)
    if held_out.apart:
        kept &= ~held_out.apart(zeros)
    return found.with_zeros(zeros[:, kept], stands_for[kept])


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
    # By the root of their facts, since small relations need their zeros counted too.
    roots = np.sqrt(np.bincount(places[few:], minlength=every.shape[1]))
    draws = (count - few) * roots / roots.sum()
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
    users = np.reshape(Graph.of(table).takes.sum(axis=0), (-1, 2))
    along = np.take(table.ranked_keys, users[:, 1] >= users[:, 0])
    return {int(key): along == key for key in np.unique(along)}


def is_sampled(guide: Answerer, work: float) -> bool:
    """Whether a scan of this work sees only some of the rows of a table's unlisted facts."""
    table = guide.table
    if table.kind != "facts" or table.unlisted != "zero" or table.is_sample:
        return False
    key = _scanned_key(table)
    return guide.scoring.sides(key).cost(table.size / table.shape[key], table.size) > work


def with_top(
    cases: ValidationSample,
    held_out: HeldOut,
    guide: Answerer,
    work: float,
    top: int = 30_000,
    heaviest: float = np.inf,
) -> ValidationSample:
    """A sample that the guide has scored, with all the best cells that a search finds.

    Other zeros that score as high stand for `heaviest` at most, and the other facts there
    count only as far as those zeros can be relied on, so that the odds are not too high.
    """
    assert cases.sums is not None
    table, listed = guide.table, held_out.listed

    def admits(cells: Cells) -> Mask:
        return ~table.mentions(cells) & ~(held_out.apart(cells) if held_out.apart else np.False_)

    z = cases.scores(guide)
    order = np.argsort(-z)
    above = np.minimum(cases.weights / held_out.share, top / 100)[order] * (
        cases.values[order] == 0
    )
    floor = float(z[order[above.cumsum()[:-1].searchsorted(top)]])
    best = TopK(guide, top, None, admits).likeliest(guide.listing.boxes, work, floor)
    at = listed.index.find(best)
    found = ValidationSample.of(listed.take(at[at >= 0]))
    found = found.with_zeros(best[:, at < 0], np.full(np.sum(at < 0), held_out.share))
    found = found.scored_by(guide)
    others = cases.take(np.flatnonzero(CellIndex(best, table.shape).find(cases.cells) < 0))
    high = others.scores(guide) >= (found.scores(guide).min() if best.shape[1] == top else floor)
    weights, zeros = others.weights.copy(), high & (others.values == 0)
    reliable = weights[zeros].clip(max=HEAVIEST_AT_TOP * held_out.share)
    weights[high & ~zeros] *= reliable.sum() / max(weights[zeros].sum(), 1e-9)
    weights[zeros] = weights[zeros].clip(max=heaviest * held_out.share)
    parts = [
        (s.cells, s.values, s.weights, s.sums) for s in (found, replace(others, weights=weights))
    ]
    cells, values, weights, sums = map(np.hstack, zip(*parts, strict=True))
    return ValidationSample(cells, values, weights, None, sums).take(np.flatnonzero(weights))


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
    seeds = rng.integers(2**32, size=-(-len(weights) // step))

    def scan(part: int) -> tuple[Ints, Floats]:
        own, found = np.random.default_rng(seeds[part]), []
        z = block(contexts[:, part * step : (part + 1) * step]).ravel()
        for rate, low, high in zip(rates, floors, np.append(np.inf, floors), strict=False):
            if rate > 1 / STRATUM_RATIO**2:
                at = np.flatnonzero(z > low)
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


def affordable_facts(guide: Answerer, key: int, work: float) -> int:
    """How many held-out facts `negatives` can serve within the work."""
    table = guide.table
    most = max(MOST_RANKED * work / SCANNING_WORK, 1000) * 2 / max(len(table.ranked_keys), 2)
    return int(np.clip(work / guide.scoring.sides(key).cost(1, table.shape[key]), 200, most))


def negatives(
    held_out: HeldOut, guide: Answerer, key: int, seed: int, most: int
) -> tuple[Cells, Floats, int]:
    """Some held-out facts, each followed by a sample of the cells that compete with it in one key.

    With them comes, for each fact, how many negatives each drawn one stands for; and how many
    held-out facts have a label in this key.
    """
    rng, table, listed = np.random.default_rng([seed, key]), held_out.training, held_out.listed
    labels, sides = np.arange(table.shape[key], dtype=np.int32), guide.scoring.sides(key)
    padding = table.domains[key].labels == ""
    usable = (listed.values > 0) & ~padding[listed.cells[key]]
    facts = listed.cells.take(np.sort(rng.permutation(np.flatnonzero(usable))[:most]), axis=1)
    contexts, known = known_alternatives(
        facts, np.hstack([table.cells, listed.cells]), key, table.shape
    )
    points = (np.arange(NEGATIVES) + rng.random((facts.shape[1], 1))) / NEGATIVES

    def draw(part: slice) -> Floats:
        # Tempered, since the second stage may prefer negatives that the guide does not.
        z = sides.block(facts[:, part], labels)
        z[known[contexts[part]].nonzero()] = z[:, padding] = -np.inf
        chances = np.exp(TEMPER * (z - z.max(axis=1, keepdims=True).clip(min=-1e30)))
        sums = chances.cumsum(axis=1, dtype=float)
        totals = sums[:, -1:] + 1e-300
        rows = np.arange(len(z))[:, None]
        at = np.searchsorted((sums / totals + rows).ravel(), points[part] + rows) - rows * len(
            labels
        )
        at = at.clip(0, len(labels) - 1)
        own = chances[rows, at]
        return np.hstack([at, np.where(own > 0, totals / (NEGATIVES * own + 1e-30), 0)])

    step = max(1, (1 << 20) // len(labels))
    drawn, counts = np.hsplit(over_ranges(draw, facts.shape[1], step).reshape(-1, 2 * NEGATIVES), 2)
    cells = facts.repeat(NEGATIVES + 1, axis=1)
    cells[key] = np.column_stack([facts[key], drawn]).ravel()
    allowed = guide.listing.exists(cells) & ~(
        held_out.apart(cells) if held_out.apart else np.False_
    )
    return cells, counts * allowed.reshape(-1, NEGATIVES + 1)[:, 1:], int(usable.sum())
