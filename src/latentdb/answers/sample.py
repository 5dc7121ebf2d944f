"""A possible world."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from latentdb.answers import frames
from latentdb.answers.thinning import BATCH, Proposal, Thinning
from latentdb.answers.values import written
from latentdb.errors import Error
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.column import ColumnAnswerer
from latentdb.fitted.listing import Mask
from latentdb.fitted.quantiles import draw, is_discrete
from latentdb.fitted.scoring import Columns, columns_at, crossed, ranges
from latentdb.tables import Box, Cells, Floats, distinct, pack

ENUMERABLE = 30_000_000
"""The most cells that are each drawn in turn."""
MAX_FILLED = 5_000_000
"""The most cells of a table whose unlisted cells are unknown for all of them to get a row."""

Generator = np.random.Generator


def sample(answerer: Answerer, missing: float | None, seed: int) -> pd.DataFrame:
    table, rng = answerer.table, np.random.default_rng(frames.check_seed(seed))
    if answerer.column != "probability" and answerer.own_distribution(np.zeros(0)) is None:
        way = "without --no-calibrate" if table.kind == "facts" else "with another --likelihood"
        raise Error(f"{answerer.likelihood} gives no distribution to draw from. Fit again {way}.")
    if table.kind in ("counts", "measurements"):
        cells, values = _values(answerer, rng)
        return frames.beside(frames.labelled(table, cells), {table.value_name: values})
    if isinstance(answerer, ColumnAnswerer) and answerer.is_binned:
        rows = answerer.rows(cells := _tuples(answerer)[0])
        drawn = answerer.given_or(rows, answerer.for_rows(rows).rvs(len(rows), rng))
        dates = {table.keys[-1]: written(drawn, answerer.target)}
        return frames.labelled(table, cells).assign(**dates)
    cells = _classes(answerer, rng) if table.kind == "classes" else _facts(answerer, missing, rng)
    frame = frames.labelled(table, distinct(cells, table.shape)[0])
    return frames.stating(frame, missing, answerer)


def _tiles(answerer: Answerer) -> Iterator[tuple[Cells, Floats]]:
    """Every cell, with its z."""
    for box in answerer.listing.boxes:
        key = len(box.shape) - 1
        contexts, labels = box.contexts(key), box.labels[key]
        step = max(1, min(answerer.scoring.chunk, BATCH // len(labels)))
        for part in ranges(contexts.size, step):
            some = contexts.cells(part.start, part.stop)
            z = answerer.merit_block(some, key, labels)
            yield crossed(some, key, labels), z.astype(np.float64).ravel()


def _events(
    answerer: Answerer,
    chance: Callable[[Floats, Cells], Floats],
    admits: Callable[[Cells], Mask],
    rng: Generator,
) -> Cells:
    """Each admitted cell, independently, with the chance that its z gives it. Some may repeat."""
    table, found = answerer.table, [answerer.table.cells[:, :0]]
    if table.size <= ENUMERABLE:
        for cells, z in _tiles(answerer):
            cells = cells[:, rng.random(len(z)) < chance(z, cells)]
            found.append(cells[:, admits(cells)])
        return np.concatenate(found, axis=1)
    boxes = answerer.listing.boxes
    examples = table.cells[:, :: 1 + len(table) // (4 * BATCH)]
    for box in boxes:
        proposal = Proposal(box, _inside(examples, box, table.relation), rng)
        thinning = Thinning(proposal, lambda cells: chance(answerer.scores(cells), cells), admits)
        found.append(thinning.events(1 / len(boxes)))
    return np.concatenate(found, axis=1)


def _inside(cells: Cells, box: Box, relation: int | None) -> Cells:
    if relation is not None:  # The quick test first.
        cells = cells[:, np.isin(cells[relation], box.labels[relation])]
    return cells[:, box.contains(cells)]


def _above_zero(answerer: Answerer, rng: Generator) -> Cells:
    """The cells that are not zero, when all are drawn afresh from the likelihood."""

    def chance(z: Floats, cells: Cells) -> Floats:
        if answerer.table.kind == "facts" and answerer.likelihood.prefers != "counts":
            return answerer.likelihood.mean(z)
        return np.asarray(answerer.distribution(z, cells).sf(0))

    return _events(answerer, chance, lambda cells: np.ones(cells.shape[1], bool), rng)


def _facts(answerer: Answerer, missing: float | None, rng: Generator) -> Cells:
    if answerer.column == "score":
        return _above_zero(answerer, rng)
    table, listing = answerer.table, answerer.listing

    def unmentioned(cells: Cells) -> Mask:
        return np.isnan(listing.known(cells)) & ~listing.is_blank(cells)

    drawn = _events(answerer, lambda z, _: answerer.unlisted(z, missing), unmentioned, rng)
    listed = distinct(table.cells, table.shape)[0]
    listed = listed[:, rng.random(listed.shape[1]) < listing.known(listed)]
    chances = answerer.answers(listing.blanks, missing)
    blanks = listing.blanks[:, rng.random(len(chances)) < chances]
    return np.concatenate([listed, blanks, drawn], axis=1)


def _filled(answerer: Answerer, boxes: list[Box]) -> tuple[Cells, Columns]:
    """The cells that get a row: all of the boxes', or if that is too many, those of the data."""
    table = answerer.table
    if any(term.scorer.features for term in answerer.terms):
        return table.cells, table.columns
    if sum(box.size for box in boxes) <= MAX_FILLED:
        return np.concatenate([box.cells() for box in boxes], axis=1), None
    logging.getLogger("latentdb").warning(
        "%s has too many cells to give each a value, so only listed ones are drawn.", table.name
    )
    return distinct(np.concatenate([table.cells, table.blanks], axis=1), table.shape)[0], None


def _values(answerer: Answerer, rng: Generator) -> tuple[Cells, Floats]:
    table = answerer.table
    if table.unlisted == "unknown" or (
        table.size > ENUMERABLE
        and not is_discrete(answerer.distribution(np.zeros(0), table.cells[:, :0]))
    ):
        cells, columns = _filled(answerer, answerer.listing.boxes)
        z = answerer.scores(cells, columns)
        return cells, draw(answerer.distribution(z, cells), len(z), rng)
    if table.size > ENUMERABLE:
        cells = distinct(_above_zero(answerer, rng), table.shape)[0]
        distribution = answerer.distribution(answerer.scores(cells), cells)
        # A level within the tail above zero, kept clear of 1, where a count is infinite.
        levels = 1 - np.maximum(rng.random(cells.shape[1]) * distribution.sf(0), 1e-15)
        return cells, np.maximum(distribution.ppf(levels), 1)
    found, values = [table.cells[:, :0]], [np.zeros(0)]
    for cells, z in _tiles(answerer):
        drawn = draw(answerer.distribution(z, cells), len(z), rng)
        found.append(cells[:, drawn != 0])
        values.append(drawn[drawn != 0])
    return np.concatenate(found, axis=1), np.concatenate(values)


def _tuples(answerer: Answerer) -> tuple[Cells, Columns]:
    """One cell for each tuple that has a class."""
    table, key = answerer.table, len(answerer.table.keys) - 1
    cells, columns = _filled(answerer, [box.contexts(key) for box in answerer.listing.boxes])
    rows = np.unique(pack(cells[:-1], table.shape[:-1]), return_index=True)[1]
    return cells.take(rows, axis=1), columns_at(columns, rows)


def _classes(answerer: Answerer, rng: Generator) -> Cells:
    """One class for each tuple."""
    table, (tuples, columns) = answerer.table, _tuples(answerer)
    key, classes = len(table.keys) - 1, np.arange(table.shape[-1], dtype=np.int32)
    for part in ranges(tuples.shape[1], answerer.tuples_at_once):
        chances = np.exp(answerer.class_logs(tuples[:, part], columns_at(columns, part)))
        shares = answerer.listing.known(crossed(tuples[:, part], key, classes))
        shares = shares.reshape(chances.shape)
        totals = np.where(np.isnan(shares), chances, shares).cumsum(axis=1)
        tuples[key, part] = (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(axis=1)
    return tuples
