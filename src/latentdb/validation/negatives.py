"""The cells that compete with held-out facts in a ranking."""

import numpy as np

from latentdb.fitted.answerer import Answerer
from latentdb.fitted.ranks import known_alternatives
from latentdb.fitted.scoring import over_ranges
from latentdb.tables import Cells, Floats
from latentdb.validation.samples import SCANNING_WORK
from latentdb.validation.splits import HeldOut

MOST_RANKED, NEGATIVES = 8000, 24
TEMPER = 0.8
DRAWING_WORK = 150
"""For each cell of a row, beside scoring it."""


def affordable_facts(guide: Answerer, key: int, work: float) -> int:
    """How many held-out facts `negatives` can serve within the work."""
    table = guide.table
    most = max(MOST_RANKED * work / SCANNING_WORK, 1000) * 2 / max(len(table.ranked_keys), 2)
    each = guide.scoring.sides(key).cost(1, table.shape[key]) + DRAWING_WORK * table.shape[key]
    return int(np.clip(work / each, 200, most))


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
