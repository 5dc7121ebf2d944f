"""The best cells of some boxes: in bounded memory, and pruned by norms."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from latentdb.answers.leaders import Leaders
from latentdb.answers.narrowing import busy_rows, ruled_cells, typed_boxes
from latentdb.errors import Error
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.listing import Mask
from latentdb.fitted.scoring import ranges
from latentdb.kernels import threads
from latentdb.tables import Box, CellIndex, Cells, Floats, Ints

TILE_CELLS, CONTEXT_FLOATS = 1 << 19, 1 << 20
FEW_CONTEXTS = 64
"""With no more than these, sorting the candidates costs more than pruning saves. Sparse terms
loosen the bounds, so that it then takes more."""
QUICK, SLOW, HOPELESS = 2e10, 2e12, 1e14
"""Work in multiply-adds, of which a core does some tens of billions a second."""
PILOT_CELLS, PILOT_GROUPS, PILOT_CONTEXTS = 1 << 23, 8, 4096
ROUNDING = 1e-4
VAST, NARROWED = 1e9, 5e11
"""A search of more possible facts than the first number is narrowed to about this much work."""
MOST_COUNTED = 300_000
"""So many facts show which rows are busy."""
STAGES, SETTLED = (0.15, 0.25, 0.6), 0.01
"""It is spent in these shares, until one of them changes less than this share of the top."""
BOX_WORK, CELL_WORK, MOST_BOXES = 1.5e8, 64, 200
"""What it costs to set out on a box, and to sift each of its cells; and the boxes that matter."""
RULED_WORK = 3e6
"""Of the work, so much for each cell that rules may propose."""
USUAL_RISES = (2000, 20_000), (1.5, 0.4)
"""There, for a top of so many, a cell is passed over if trees would have to add more than this to
bring it in. A long top has a low floor, which spares the cells that could reach its head."""
BUSY_SHARE, MOST_BUSY = 0.5, 5e10
"""Of the work, and at most, for the rows that hold the most listed facts."""

Scan = Callable[[], Leaders]


@dataclass(frozen=True, eq=False)
class Candidates:
    """A key's labels, farthest from their centre c first.

    With each axis in units of its spread d, u·v ≤ u·c + ‖u·d‖·‖(v − c)/d‖. Centring keeps an
    intercept from loosening the bound.
    """

    labels: Ints
    v: Floats
    radii: Floats
    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, labels: Ints, v: Floats) -> "Candidates":
        parts = ranges(len(v), 1 + CONTEXT_FLOATS // (1 + v.shape[1]))
        centre = v.mean(axis=0, dtype=np.float64).astype(v.dtype)
        squares = sum(np.square(v[part] - centre, dtype=np.float64).sum(axis=0) for part in parts)
        spread = np.sqrt(squares / len(v)).astype(v.dtype)
        units = np.where(spread > 0, spread, 1)
        radii = np.concatenate([_norms((v[part] - centre) / units) for part in parts])
        order = np.argsort(-radii, kind="stable")
        return cls(labels[order], v[order], radii[order], centre, spread)

    def bounds(self, u: Floats) -> tuple[Floats, Floats]:
        """a and b such that u·v ≤ a + b·radius, with room for rounding."""
        weights = np.stack([self.spread, self.centre], axis=1) ** 2
        slope, shift = np.sqrt((u * u) @ weights).T
        return u @ self.centre + ROUNDING * shift, slope * (1 + ROUNDING)


def _norms(rows: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


class BoxSearch:
    """One box, as contexts by candidates for the key that makes that cheapest, or a given one."""

    def __init__(self, search: "TopK", box: Box, key: int | None = None) -> None:
        self.search, self.box, self.answerer = search, box, search.answerer
        table, terms = self.answerer.table, self.answerer.terms
        self.classes = table.kind == "classes"

        def merit(key: int) -> tuple[float, bool, int]:
            unsided = sum(key not in term.scorer.sided and not term.tiled for term in terms)
            share = min(1 + 16 * unsided, 32) * (2 if key == search.per else 1)
            return box.shape[key] / share, key != table.relation, key

        keys = range(len(box.shape)) if key is None else [key]
        self.key = keys[-1] if self.classes else max(keys, key=merit)
        self.sides = self.answerer.scoring.sides(self.key)
        self.tile_cells = TILE_CELLS * (8 if self.sides.sparse else 1)
        self.contexts, self.labels = box.contexts(self.key), box.labels[self.key]
        self.prunes = (
            self.contexts.size > max(FEW_CONTEXTS, 4 * self.sides.v.shape[1] * self.sides.sparse)
            and not self.classes
            and self.key != table.relation
            and all(term.sparse and term.weight > 0 for term in self.sides.rest)
        )

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates.of(self.labels, self.sides.candidates(self.labels))

    def _ceiling(self, contexts: Cells, u: Floats) -> Callable[[Ints, Ints | int], Floats]:
        """The most that some of the contexts can score with the candidates from a position on."""
        scoring = self.answerer.scoring
        (base, slope), relations = self.candidates.bounds(u), scoring.relations(contexts)
        base = base + self.sides.sparse_bounds[relations]
        return lambda rows, position: scoring.scaled(
            self._raised(base[rows] + slope[rows] * self.candidates.radii[position]),
            relations[rows],
        )

    def _raised(self, sums: Floats) -> Floats:
        reranker = self.answerer.scoring.reranker
        return reranker.ceiling(sums, self.search.rise) if reranker else sums

    def _floors(self, leaders: Leaders, contexts: Cells) -> Floats:
        """The least that a cell of each context must score."""
        if leaders.per == self.key:
            return np.full(contexts.shape[1], leaders.floors_of(self.labels).min())
        return leaders.floors_of(leaders.groups(contexts))

    def reach(self, leaders: Leaders, rng: np.random.Generator) -> float:
        """About how many candidates a context must meet."""
        if not self.prunes:
            return len(self.labels)
        count = max(16, min(PILOT_CONTEXTS, self.answerer.scoring.chunk))
        contexts = self.contexts.sample(count, rng)
        ceiling = self._ceiling(contexts, self.sides.u(contexts))
        rows, least = np.arange(count), self._floors(leaders, contexts)
        return sum(
            (part.stop - part.start) * float(np.mean(ceiling(rows, part.start) > least))
            for part in self._columns(1)
        )

    def _columns(self, contexts: int) -> Iterator[slice]:
        """Ranges of candidates; narrow at first where they are sorted, as few contexts go far."""
        start, widest = 0, max(self.sides.tile_columns, self.tile_cells // contexts)
        growth = 32 if self.sides.rest else 1
        while start < len(self.labels):
            width = min(max(32, growth * start), widest) if self.prunes else widest
            yield slice(start, min(start + width, len(self.labels)))
            start += width

    def scans(self, leaders: Leaders, only: Cells | None = None) -> Iterator[Scan]:
        """Of all its contexts, or of `only` some."""
        step = min(self.answerer.scoring.chunk, 1 + CONTEXT_FLOATS // (1 + self.sides.v.shape[1]))
        count, workers = self.contexts.size if only is None else only.shape[1], threads.count()
        if self.sides.cost(count, count * len(self.labels)) > 100 * threads.WORTH_A_THREAD:
            step = min(step, -(-count // workers))
        if leaders.per not in (None, self.key) and not self.prunes:
            # A scan's floors rise only when it sorts its leaders, which it seldom does with many.
            step = min(step, max(256, self.tile_cells // len(self.labels)))
        first = self.answerer.table.relation if leaders.per is None else leaders.per
        if self.prunes:
            _ = self.candidates, self.sides.sparse_bounds  # Once, before the threads need them.

        def scan(start: int) -> Leaders:
            if only is None:
                return self._scan(self.contexts.cells(start, start + step, first), leaders)
            return self._scan(np.ascontiguousarray(only[:, start : start + step]), leaders)

        return (partial(scan, start) for start in range(0, count, step))

    def _scan(self, contexts: Cells, overall: Leaders) -> Leaders:
        leaders = overall.branch(self.labels if overall.per == self.key else None, contexts)
        u, rows = self.sides.u(contexts), np.arange(contexts.shape[1])
        ceiling = self._ceiling(contexts, u) if self.prunes else None
        rescored = self.answerer.scoring.scores if self.answerer.scoring.reranker else None
        for part in self._columns(len(rows)):
            if ceiling:
                labels, v = self.candidates.labels[part], self.candidates.v[part]
                floors = self._floors(leaders, contexts.take(rows, axis=1))
                rows = rows[ceiling(rows, part.start) > floors]
            else:
                labels, v = self.labels[part], self.sides.candidates(self.labels[part])
            if not len(rows):
                break
            for chosen in ranges(len(rows), max(1, self.tile_cells // len(labels))):
                some = contexts.take(rows[chosen], axis=1)
                if self.classes:
                    tile = self.answerer.merit_block(some, self.key, labels)
                else:
                    sums = self.sides.sums(some, u[rows[chosen]], labels, v)
                    tile, some = self._hopes(sums, some, labels, leaders)
                if len(tile):
                    leaders.offer_tile(tile, some, self.key, labels, self.search.admits, rescored)
        return leaders

    def _hopes(
        self, sums: Floats, contexts: Cells, labels: Ints, leaders: Leaders
    ) -> tuple[Floats, Cells]:
        """The most that z can be, for the contexts that may have something to offer."""
        scoring = self.answerer.scoring
        if not scoring.curves or self.sides.by_relation:
            return self.sides.scaled(self._raised(sums), contexts, labels), contexts
        # Curves are dear, and few cells reach their floor.
        relations = scoring.relations(contexts)
        least = scoring.curves.inverse(self._floors(leaders, contexts), relations)
        live = np.flatnonzero(self._raised(sums.max(axis=1)) >= least)
        sums = self._raised(sums[live])
        places = np.flatnonzero(sums >= least[live, None].astype(sums.dtype))
        hopes = np.full(sums.shape, -np.inf)
        hopes.flat[places] = scoring.curves(
            sums.flat[places], relations[live][places // len(labels)]
        )
        return hopes, contexts[:, live]


@dataclass(frozen=True, eq=False)
class TopK:
    """For the `top` admitted cells of most evidence, overall or for each label of key `per`."""

    answerer: Answerer
    top: int
    per: int | None
    admits: Callable[[Cells], Mask]
    rise: float = np.inf
    """The most that any trees are expected to add to a sum."""

    def best(self, boxes: Sequence[Box], limit: float = HOPELESS, exact: bool = True) -> Cells:
        """Raises an error, before much is done, if the work would exceed the limit. Unless it must
        be `exact`, a vast search for facts that pruning does not make short is narrowed."""
        table = self.answerer.table
        facts = table.kind == "facts" and table.unlisted == "zero" and len(table.entity_keys) <= 3
        narrows = facts and not exact and self.per is None and sum(b.size for b in boxes) > VAST
        leaders, enough = Leaders.empty(table.shape, self.top, self.per), min(NARROWED, limit)
        if narrows and self.answerer.scoring.reranker:
            return self.likeliest(boxes, enough)
        with threads.limit():
            if self._cost(boxes, lambda search: len(search.labels)) > min(QUICK, limit):
                work = self._pilot(boxes, leaders)
                if narrows and work > enough:
                    return self.likeliest(boxes, enough)
                self._check(work, boxes, limit)
            self._run(boxes, leaders)
        return leaders.best()[0]

    def likeliest(self, boxes: Sequence[Box], work: float, floor: float = -np.inf) -> Cells:
        """The best of the cells that a rule proposes, that share a row with many facts, or whose
        labels best suit their relation. Knowing a `floor` that they must pass saves time."""
        hasty = replace(self, rise=float(np.interp(self.top, *USUAL_RISES)))
        table = self.answerer.table
        leaders = Leaders.empty(table.shape, self.top, None, floor)
        with threads.limit():
            cost = self._cost(boxes, lambda search: len(search.labels))
            stages: Iterable[Sequence[Box]] = [boxes]
            if cost > work:
                self._offer(ruled_cells(table, boxes, int(work / RULED_WORK)), leaders)
                busy = min(BUSY_SHARE * work, MOST_BUSY)
                hasty._gather(hasty._busy_scans(boxes, busy, leaders), leaders)
                work -= busy
                works = [work * share for share in STAGES] if work > 5 * QUICK else [work]
                # With less, setting out on each relation's boxes would take all of it.
                typed = work > BOX_WORK * min(table.relations, MOST_BOXES)
                stages = typed_boxes(table, boxes, works, self._rough_cost) if typed else []
            for stage, some in enumerate(stages):
                before = CellIndex(leaders.best()[0], table.shape)
                hasty._run(some, leaders)
                if stage and np.sum(before.find(leaders.best()[0]) < 0) < SETTLED * self.top:
                    break
        return leaders.best()[0]

    def _busy_scans(self, boxes: Sequence[Box], work: float, leaders: Leaders) -> Iterator[Scan]:
        table, size = self.answerer.table, sum(box.size for box in boxes)
        for box in boxes:
            keys = [key for key, labels in enumerate(box.shape) if labels > 1]
            facts = table.cells[:, :: 1 + len(table) // MOST_COUNTED]
            facts = facts[:, box.contains(facts)]
            for key in keys:
                search, labels = BoxSearch(self, box, key), box.shape[key]
                each = search.sides.cost(1, labels) + CELL_WORK * labels
                count = int(work * box.size / size / len(keys) / each)
                yield from search.scans(leaders, busy_rows(table, facts, key, count))

    def _rough_cost(self, box: Box) -> float:
        key = max(self.answerer.table.entity_keys, key=box.shape.__getitem__)
        sides = self.answerer.scoring.sides(key)
        return BOX_WORK + sides.cost(box.size / box.shape[key], box.size) + CELL_WORK * box.size

    def _offer(self, cells: Cells, leaders: Leaders) -> None:
        cells = cells[:, self.admits(cells)]
        scores = self.answerer.scores(cells)
        passing = scores > leaders.floors_of(leaders.groups(cells))
        leaders.offer(cells[:, passing], scores[passing])

    def _run(self, boxes: Sequence[Box], leaders: Leaders) -> None:
        scans = (scan for box in boxes for scan in BoxSearch(self, box).scans(leaders))
        self._gather(scans, leaders, min(1 + len(boxes) // 16, 4))

    def _gather(self, scans: Iterator[Scan], leaders: Leaders, each: int = 1) -> None:
        # Threads share their findings only between rounds, so ties always fall the same way.
        while some := list(itertools.islice(scans, each * threads.count())):
            for found in threads.each(lambda scan: scan(), some):
                leaders.offer(*found.best())

    def _cost(self, boxes: Sequence[Box], reach: Callable[[BoxSearch], float]) -> float:
        searches = (BoxSearch(self, box) for box in boxes)
        return sum(s.sides.cost(s.contexts.size, s.contexts.size * reach(s)) for s in searches)

    def _pilot(self, boxes: Sequence[Box], leaders: Leaders) -> float:
        """Search the labels of largest norm, which sets a high floor, and estimate the work left.

        With `per`, a few of its labels stand for all.
        """
        rng, limits = np.random.default_rng(0), {}
        if self.per is not None:
            groups = np.unique(np.concatenate([box.labels[self.per] for box in boxes]))
            limits[self.per] = rng.permutation(groups)[:PILOT_GROUPS]
        trials = [trial for box in boxes if (trial := box.within(limits)).size]
        strengths = [self._strengths(key) for key in range(len(boxes[0].shape))]
        share = min(1.0, QUICK / self._cost(trials, lambda search: len(search.labels)))
        cells = min(PILOT_CELLS, share * sum(trial.size for trial in trials)) / len(trials)
        self._run([_strongest(trial, strengths, cells, self.per) for trial in trials], leaders)
        leaders.best()
        scale = sum(box.size for box in boxes) / sum(trial.size for trial in trials)
        return scale * self._cost(trials, lambda search: search.reach(leaders, rng))

    def _strengths(self, key: int) -> Floats:
        vectors = filter(None, (term.scorer.vectors(term.p, key) for term in self.answerer.terms))
        return sum((_norms(v.value) for v in vectors), np.zeros(self.answerer.table.shape[key]))

    def _check(self, work: float, boxes: Sequence[Box], limit: float) -> None:
        cells = f"{float(sum(box.size for box in boxes)):.1e} cells"
        if work > limit:
            raise Error(
                f"There are {cells} to search, and too few can be ruled out unscored. "
                f"Narrow the search, as in --where {self.answerer.table.keys[0]}=LABEL."
            )
        if work > SLOW:
            logging.getLogger("latentdb").warning(
                "Searching %s, which may take minutes. --where narrows the search.", cells
            )


def _strongest(box: Box, strengths: Sequence[Floats], cells: float, per: int | None) -> Box:
    """A part of about this many cells, with each key's strongest labels and all those of `per`."""
    labels = list(box.labels)
    keys = sorted(range(len(labels)), key=lambda key: (key != per, box.shape[key]))
    for done, key in enumerate(keys):
        count = max(1, round(cells ** (1 / (len(keys) - done))))
        if key != per and count < len(labels[key]):
            chosen = np.argpartition(-strengths[key][labels[key]], count)[:count]
            labels[key] = labels[key][np.sort(chosen)]
        cells /= len(labels[key])
    return Box(tuple(labels))
