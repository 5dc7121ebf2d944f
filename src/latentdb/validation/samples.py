"""The cells on which a fit is judged: held-out ones that are listed, and a sample of the zeros."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from latentdb.answers.search import TopK
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.listing import Mask
from latentdb.tables import CellIndex, Cells, Floats, Ints, Table
from latentdb.validation.splits import HeldOut, all_cells
from latentdb.validation.strata import sample_of_cells

MOST_LISTED = 200_000
STRATUM, ZEROS_A_FACT, POOLED = 24_000, 12, 300
"""The most zeros that are kept of the highest scoring, and of each stratum below; and how many a
held-out fact needs. A fold of fewer facts than the last number is pooled, and gets its share."""
SCANNING_WORK = 1e11
"""How many operations may go into finding the zeros that score high."""
MOST_ENUMERATED = 30_000_000
TOP = 30_000
"""The best cells, which are searched for and counted in full."""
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
        enough = ZEROS_A_FACT * len(listed) if held_out.among and share == 1 else STRATUM
        zeros, stands_for = sample_of_cells(guide, rng, work, int(min(share * STRATUM, enough)))
        stands_for *= held_out.share * ~held_out.training.mentions(zeros)
    kept = (stands_for > 0) & (listed.index.find(zeros) < 0)
    if held_out.apart:
        kept &= ~held_out.apart(zeros)
    return found.with_zeros(zeros[:, kept], stands_for[kept])


def among_zeros(cases: ValidationSample, answerer: Answerer) -> ValidationSample:
    """Without the facts that score above all the zeros of their relation."""
    z, relations = cases.scores(answerer), answerer.scoring.relations(cases.cells)
    highest, zeros = np.full(answerer.table.relations, -np.inf), cases.values == 0
    np.maximum.at(highest, relations[zeros], z[zeros])
    return cases.take(np.flatnonzero(z <= highest[relations]))


def found_at_top(cases: ValidationSample, held_out: HeldOut, guide: Answerer) -> float:
    """The held-out facts that the guide puts before the first third of the zeros of its top."""
    ranked = cases.take(np.argsort(-cases.scores(guide)))
    zeros = np.cumsum(ranked.weights * (ranked.values == 0)) / held_out.share
    return float(ranked.weights @ (ranked.values * (zeros <= TOP / 3)))


def with_top(
    cases: ValidationSample,
    held_out: HeldOut,
    guide: Answerer,
    work: float,
    top: int = TOP,
    heaviest: float = np.inf,
) -> ValidationSample:
    """A sample that the guide has scored, with all the best cells that a search finds.

    Other zeros that score as high stand for `heaviest` at most, and the other facts there
    count only as far as their relation's can be relied on, so that the odds are not too high.
    """
    assert cases.sums is not None
    table, listed = guide.table, held_out.listed

    def admits(cells: Cells) -> Mask:
        return ~table.mentions(cells) & ~(held_out.apart(cells) if held_out.apart else np.False_)

    z = cases.scores(guide)
    order = np.argsort(-z)
    counts = np.minimum(cases.weights / held_out.share, top / 100) * (cases.values == 0)
    floor = float(z[order[counts[order].cumsum()[:-1].searchsorted(top)]])
    best = TopK(guide, top, None, admits).likeliest(guide.listing.boxes, work, floor)
    at = listed.index.find(best)
    found = ValidationSample.of(listed.take(at[at >= 0]))
    found = found.with_zeros(best[:, at < 0], np.full(np.count_nonzero(at < 0), held_out.share))
    found = found.scored_by(guide)
    others = cases.take(np.flatnonzero(CellIndex(best, table.shape).find(cases.cells) < 0))
    high = others.scores(guide) >= (found.scores(guide).min() if best.shape[1] == top else floor)
    weights, zeros = others.weights.copy(), high & (others.values == 0)
    reliable = weights[zeros].clip(max=HEAVIEST_AT_TOP * held_out.share)
    relations = guide.scoring.relations(others.cells)
    sure, every = (
        np.bincount(relations[zeros], w, table.relations) for w in (reliable, weights[zeros])
    )
    weights[high & ~zeros] *= (sure / np.maximum(every, 1e-9))[relations[high & ~zeros]]
    weights[zeros] = weights[zeros].clip(max=heaviest * held_out.share)
    parts = [
        (s.cells, s.values, s.weights, s.sums) for s in (found, replace(others, weights=weights))
    ]
    cells, values, weights, sums = map(np.hstack, zip(*parts, strict=True))
    return ValidationSample(cells, values, weights, None, sums).take(np.flatnonzero(weights))
