"""Sampled worlds, as tables that depend on the world's number. World 0 has only what is listed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.queries import doubts, numbers
from latentdb.queries.engine import ROW
from latentdb.queries.reach import Reach
from latentdb.queries.source import CHUNK, MAX_CELLS, Source, check_size, outcome_count
from latentdb.queries.statement import Use
from latentdb.tables import Box, Cells, Floats, Ints, Table

MAX_DRAWN = 50_000_000
DAY_SECONDS = 86_400
WORLD = "__worlds.__world"

Generator = np.random.Generator


def draw_facts(reach: Reach, uses: Sequence[Use], count: int, rng: Generator) -> dict[Use, str]:
    """SQL for the unlisted facts of a world. `count`, the number of worlds, must be a prime."""

    def worlds(chance: Floats) -> Floats:
        """A fact holds in its share of the worlds, rounded up or down at random."""
        return np.floor(count * chance + rng.random(chance.shape))

    selects, drawn = {}, _along_joins(reach, [use for use in uses if use.boxes], worlds)
    for table, own in doubts.by_table(uses).items():
        cells, held = drawn[table]
        cell = np.repeat(np.arange(len(held)), held.astype(int))
        world = np.arange(len(cell)) - (np.cumsum(held) - held).astype(int)[cell]
        # Each fact shuffles the worlds in its own way. After one round, some pairs would be alike.
        for _ in range(3):
            start, stride = rng.integers(count, size=len(held)), rng.integers(1, count, len(held))
            world = rng.permutation(count)[(start[cell] + world * stride[cell]) % count]
        for use, facts in doubts.as_rows(reach, own, cells[:, cell], __drawn=1 + world).items():
            selects[use] = f"SELECT {use.shown} FROM ({facts}) WHERE __drawn = {WORLD}"
    return selects


def _along_joins(
    reach: Reach, uses: Sequence[Use], weigh: Callable[[Floats], Floats]
) -> dict[Table, tuple[Cells, Floats]]:
    """Draw the narrowest use first. One that joins it needs only the labels that some world has."""
    pending = {use: use.boxes for use in uses}
    done: dict[Table, list[Box]] = {}
    drawn: dict[Table, tuple[Cells, Floats]] = {}
    while pending:
        use = min(pending, key=lambda own: sum(box.size for box in pending[own]))
        table, boxes = use.view.tables[0], pending.pop(use)
        earlier, limits = done.setdefault(table, []), (MAX_CELLS, MAX_DRAWN)
        cells, held = doubts.unlisted(reach.sources[table], boxes, weigh, limits, earlier)
        earlier += boxes
        if table in drawn:
            cells, held = np.hstack([drawn[table][0], cells]), np.append(drawn[table][1], held)
        drawn[table] = cells, held
        cells = np.hstack([reach.catalog.true_cells(table), cells])
        inside = np.any([np.zeros(cells.shape[1]), *(box.contains(cells) for box in boxes)], axis=0)
        for other in pending:
            for key, theirs in reach.joins(other, use):
                labels = {key: np.unique(cells[theirs, inside])}
                parts = [box.within(labels) for box in pending[other]]
                pending[other] = [part for part in parts if part.size]
    return drawn


def draw_blanks(reach: Reach, uses: Sequence[Use], count: int, rng: Generator) -> dict[Use, str]:
    """SQL for the rows that have a blank, as a world fills them."""
    drawn: dict[tuple[Use, str], Floats] = {}
    selects = {}
    for table, cells, places in doubts.blank_cells(uses):
        check_size(cells.shape[1] * count, MAX_DRAWN, "drawn values")
        source, jitter = reach.sources[table], rng.random((count, cells.shape[1]))
        # Each blank's draws are stratified: one world has its lowest level, another the next.
        if outcome_count(table):
            strata = rng.permuted(np.tile(np.arange(count)[:, None], cells.shape[1]), axis=0)
            levels = (strata + jitter) / count
            values: Any = _classes(source, cells, levels)
        else:
            quantiles = numbers.centred(numbers.quantiles_of(source, cells), source.means(cells))
            values = quantiles((numbers.strata(reach, places, count, rng) + jitter) / count)
        for (use, column), own in places.items():
            is_date = outcome_count(table) and use.blanks[column].outcomes is None
            drawn[use, column] = (
                source.dates(cells[:, own], levels[:, own]) if is_date else values[:, own]
            )
    for use in (use for use in uses if use.blanks):
        rows, worlds = doubts.blank_rows(use), np.arange(count + 1)
        columns = {ROW: np.tile(rows, len(worlds)), "world": np.repeat(worlds, len(rows))}
        for at, (column, blanks) in enumerate(use.blanks.items()):
            values = np.full((len(worlds), len(rows)), np.nan)
            values[1:, np.searchsorted(rows, blanks.rows)] = drawn[use, column]
            columns[f"v{at}"] = _typed(
                values.ravel(), blanks.outcomes, use.rows.values[column].type
            )
        items = doubts.filled(use, {column: f"drawn.v{at}" for at, column in enumerate(use.blanks)})
        selects[use] = (
            f"SELECT {items} FROM {use.stored} AS listed "
            f"JOIN {reach.session.add(pa.table(columns))} AS drawn USING ({ROW}) "
            f"WHERE drawn.world = {WORLD}"
        )
    return selects


def _typed(values: Floats, outcomes: pa.Array | None, kind: pa.DataType) -> pa.Array:
    if outcomes is None and pa.types.is_temporal(kind):
        seconds = _typed(values * DAY_SECONDS, None, pa.int64())
        return seconds.cast(pa.timestamp("s")).cast(kind, safe=False)
    if outcomes is None and not pa.types.is_integer(kind):
        return pa.array(values, from_pandas=True)
    whole = pa.array(np.rint(values), from_pandas=True).cast(pa.int64(), safe=False)
    return whole if outcomes is None else outcomes.take(whole)


def _classes(source: Source, blanks: Cells, levels: Floats) -> Ints:
    starts = range(0, blanks.shape[1], max(CHUNK // outcome_count(source.table), 1))
    parts = (slice(start, start + starts.step) for start in starts)
    return np.hstack([_outcomes(source.distribution(blanks[:, p]), levels[:, p]) for p in parts])


def _outcomes(chances: Floats, levels: Floats) -> Ints:
    """One search serves all blanks, with each one's distribution in a unit interval of its own."""
    blank, totals = np.arange(len(chances)), chances.cumsum(axis=1)
    ends = totals / totals[:, -1:] + blank[:, None]
    found = np.searchsorted(ends.ravel(), (levels + blank).T, side="right").T
    return np.minimum(found - blank * chances.shape[1], chances.shape[1] - 1)
