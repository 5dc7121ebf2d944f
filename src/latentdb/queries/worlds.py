"""Any query, answered in many sampled worlds by one lateral join."""

import numpy as np

from latentdb.queries import doubts
from latentdb.queries.draws import DAY_SECONDS, MAX_DRAWN, draw_blanks, draw_facts
from latentdb.queries.figures import Figures
from latentdb.queries.reach import Reach
from latentdb.queries.result import SUFFIXES, Result
from latentdb.queries.source import INTERVAL, MAX_CELLS, NEARLY_ONE, check_size
from latentdb.queries.syntax import is_grouped

WORLDS = 101, 251, 503, 1009, 2003, 4001
"""Primes. A query gets as many as `WORK` allows."""
WORK = 2_000_000
"""Rows read and returned, in all worlds together."""


def sample(reach: Reach, result: Result, merges: bool, seed: int) -> tuple[str, list[str]]:
    """SQL for the merged rows, and the names of its intervals and errors."""
    statement, session = reach.statement, reach.session
    uses = [use for use in statement.uses if use.is_uncertain]
    for use in uses:
        use.stand_for(f"SELECT {doubts.filled(use, {})} FROM {use.stored} AS listed")
    listed = session.select(f"FROM {result.inner()}")
    figures = Figures(statement, result, [kind.id for kind in listed.types])
    merges = figures.identify() and merges
    settled = {use: doubts.settled(reach, use) for use in uses}
    # Where each row of the result comes from one row of one table, only its blanks need worlds.
    is_split = merges and [bool(use.blanks) for use in uses] == [True]
    is_split &= doubts.is_flat(statement, result.selects) and not any(
        map(is_grouped, result.selects)
    )
    if is_split := is_split and len(result.selects) == 1:
        uses[0].stand_for(settled[uses[0]])
        sure, share = result.inner(), len(doubts.blank_rows(uses[0])) / len(uses[0].rows.values)
    else:
        sure, share = "", 1
    returned, read = share * len(listed), share * sum(len(use.rows.values) for use in uses)
    # In a large graph, each further world brings further entities, whose cells must all be read.
    if sum(box.size for use in uses for box in use.boxes) > MAX_CELLS // 10:
        read = WORK
    count = max(n for n in WORLDS if n * (returned + read) <= WORK or n == WORLDS[0])
    check_size(int(returned * count), MAX_DRAWN, "rows in sampled worlds")
    rng = np.random.default_rng(seed)
    drawn = draw_facts(reach, uses, count, rng) | draw_blanks(reach, uses, count, rng)
    for use in uses:
        use.stand_for(drawn[use] if is_split else f"{settled[use]} UNION ALL {drawn[use]}")
    rows = (
        f"FROM range({count + 1}) AS __worlds(__world), LATERAL {doubts.inner(statement, result)}"
    )
    merged = _merged(rows, result, figures, merges, count)
    extras = [f"c{at}{suffix}" for at in figures.uncertain for suffix in SUFFIXES]
    if is_split:
        same = (f"{0 if 'error' in name else name.split('_')[0]} AS {name}" for name in extras)
        sure = (
            f"SELECT {', '.join(['*', '1 AS probability, 0 AS standard_error', *same])} FROM {sure}"
        )
        merged = (
            f"SELECT DISTINCT ON ({', '.join(f'c{at}' for at in result.identity)}) * "
            f"FROM ({merged} UNION ALL BY NAME {sure}) ORDER BY probability DESC, standard_error"
        )
    return merged, ["standard_error", *extras]


def _merged(rows: str, result: Result, figures: Figures, merges: bool, count: int) -> str:
    identity = [f"c{at}" for at in result.identity]
    others = [at for at in range(result.width) if at not in result.identity]
    keys = ", ".join(["__world", *identity])
    if merges:
        least = "".join(f", min(c{at}) AS c{at}" for at in others)
        rows = f"SELECT {keys}, 1 AS copy{least} {rows} GROUP BY {keys}"
    else:  # A world's first copy of a row is matched with the first in each other world, and so on.
        order = f"ORDER BY {', '.join(f'c{at}' for at in others)}" if others else ""
        rows = f"SELECT *, row_number() OVER (PARTITION BY {keys} {order}) AS copy {rows}"
    held = "count(*) FILTER (__world > 0)"
    share = f"(({held} + 1) / {count + 2})"  # Smoothed: what every world held is not thereby sure.
    is_sure = f"count(*) = {count + 1}" if figures.keeps_listed_rows else "FALSE"
    most = f"if(min(__world) = 0, 1, '{NEARLY_ONE}'::DOUBLE)"
    items = [*identity, f"least({held} / {count}, {most}) AS probability"]
    items.append(f"if({is_sure}, 0, sqrt({share} * (1 - {share}) / {count})) AS standard_error")
    for at in others:
        padding = count if figures.adds_up(at) else 0
        if at in figures.uncertain:
            items += _summary(at, padding, figures.dates.get(at))
        else:
            items.append(f"min(c{at}) AS c{at}")
    groups = ", ".join(["copy", *identity])
    return f"SELECT {', '.join(items)} FROM ({rows}) GROUP BY {groups} HAVING {held} > 0"


def _summary(at: int, worlds: int, date_type: str | None) -> list[str]:
    """A figure's mean and spread in the worlds that have it, or in `worlds` with 0 for the rest."""
    number = f"epoch(c{at})" if date_type else f"c{at}::DOUBLE"
    values = f"list_sort(list({number}) FILTER (__world > 0 AND c{at} IS NOT NULL))"
    if worlds:
        values = f"list_resize({values}, {worlds}, 0)"
    # Summed and divided, equal values would not quite give that value back.
    mean = f"if(list_min({values}) = list_max({values}), {values}[1], list_avg({values}))"
    lower, upper = (f"list_aggregate({values}, 'quantile_disc', {level})" for level in INTERVAL)
    listed = f"min(c{at}) FILTER (__world = 0)"
    error = f"list_stddev_pop({values}) / sqrt(len({values}))"
    if date_type:
        unit = DAY_SECONDS if date_type == "date" else 1
        make = "make_timestamptz" if "zone" in date_type else "make_timestamp"
        mean, lower, upper = (
            f"{make}(round({seconds} / {unit})::BIGINT * {unit * 10**6})::{date_type}"
            for seconds in (mean, lower, upper)
        )
        error += f" / {DAY_SECONDS}"
    items = zip((mean, lower, upper, listed, error), ("", *SUFFIXES), strict=True)
    return [f"{item} AS c{at}{suffix}" for item, suffix in items]
