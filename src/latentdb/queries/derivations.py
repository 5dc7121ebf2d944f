"""Exact probabilities from one run over every possible row.

A derivation is one row of the joins, with the unlisted facts and classes that it needs.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from latentdb.queries import doubts
from latentdb.queries.engine import ROW
from latentdb.queries.reach import Reach
from latentdb.queries.result import Result
from latentdb.queries.source import MAX_ROWS, NEARLY_ONE, Inexact, check_size, outcome_count
from latentdb.queries.statement import Use
from latentdb.queries.syntax import is_grouped
from latentdb.spelling import quoted
from latentdb.tables import Floats, Ints, distinct

Slots = dict[Use, list[str]]
"""The columns that hold the outcomes which each row of a use needs."""
CERTAIN = 0
"""The number of the outcome, and of the event, that listed values have."""


class Outcomes:
    """Numbers each possible fact and class. Those of one event exclude each other."""

    def __init__(self) -> None:
        self.event, self.chance = np.array([CERTAIN]), np.ones(1)

    def add(self, chances: Floats) -> Ints:
        """The numbers for chances of shape (events, outcomes)."""
        numbers = len(self.event) + np.arange(chances.size).reshape(chances.shape)
        self.event = np.append(self.event, np.repeat(numbers[:, 0], chances.shape[1]))
        self.chance = np.append(self.chance, chances)
        return numbers


def derive(reach: Reach, result: Result, merges: bool) -> str:
    """SQL for the merged rows."""
    statement, selects = reach.statement, result.selects
    uses = [use for use in statement.uses if use.is_uncertain]
    if any(blanks.outcomes is None for use in uses for blanks in use.blanks.values()):
        raise Inexact
    if not doubts.is_flat(statement, selects, outer=True) or any(map(is_grouped, selects)):
        raise Inexact
    if not merges and any(
        n.args.get("distinct") for n in (*selects, *result.tree.find_all(exp.Union))
    ):
        raise Inexact
    outcomes, columns = Outcomes(), [f"c{at}" for at in range(result.width)]
    slots = _possible_facts(reach, uses, outcomes) | _possible_values(reach, uses, outcomes)
    inner, added = _with_outcomes(reach, result, slots)
    identity = ", ".join(columns[at] for at in result.identity)
    number = f"dense_rank() OVER (ORDER BY {identity})" if merges else "row_number() OVER ()"
    select = f"SELECT *, {number} - 1 AS number FROM (FROM {inner} LIMIT {MAX_ROWS + 1})"
    rows = reach.session.select(select).to_arrow_table()
    check_size(len(rows), MAX_ROWS, "rows")
    numbers, needed = rows["number"].to_numpy(), np.stack([rows[c].to_numpy() for c in added])
    possible = _consistent(needed, outcomes)
    chance = _probabilities(numbers[possible], needed[:, possible], outcomes)[numbers[possible]]
    table = reach.session.add(rows.filter(possible).append_column("probability", pa.array(chance)))
    items = ", ".join(f"min({column}) AS {column}" for column in [*columns, "probability"])
    return f"SELECT {items} FROM {table} WHERE probability > 0 GROUP BY number"


def _with_outcomes(reach: Reach, result: Result, slots: Slots) -> tuple[str, list[str]]:
    """SQL for the derivations, and its last columns, which hold the outcomes that they need."""
    needs = [
        [
            f"{quoted(u.node.alias)}.{slot}"
            for u in slots
            if u.node.parent_select is s
            for slot in slots[u]
        ]
        for s in result.selects
    ]
    start, width = result.width, max(map(len, needs))
    for select, own in zip(result.selects, needs, strict=True):
        for slot in own + ["NULL"] * (width - len(own)):
            select.append("expressions", exp.Var(this=f"coalesce({slot}, {CERTAIN})"))
    inner = doubts.inner(reach.statement, result)
    for select in result.selects:
        select.set("expressions", select.selects[:start])
    return inner, [f"c{at}" for at in range(start, start + width)]


def _possible_facts(reach: Reach, uses: Sequence[Use], outcomes: Outcomes) -> Slots:
    slots = {}
    for table, own in doubts.by_table(uses).items():
        boxes, limits = [box for use in own for box in use.boxes], (MAX_ROWS, MAX_ROWS)
        cells, chance = doubts.unlisted(reach.sources[table], boxes, np.asarray, limits)
        numbers = outcomes.add(chance[:, None])[:, 0]
        for use, facts in doubts.as_rows(reach, own, cells, __outcome=numbers).items():
            listed = f"SELECT {use.shown}, {CERTAIN} AS __outcome FROM {use.stored}"
            use.stand_for(f"{listed} UNION ALL SELECT {use.shown}, __outcome FROM ({facts})")
            slots[use] = ["__outcome"]
    return slots


def _possible_values(reach: Reach, uses: Sequence[Use], outcomes: Outcomes) -> Slots:
    added: dict[Use, dict[str, str]] = {use: {} for use in uses if use.blanks}
    for table, cells, places in doubts.blank_cells(uses):
        check_size(cells.shape[1] * outcome_count(table), MAX_ROWS, "rows")
        chances = reach.sources[table].distribution(cells)
        numbers = outcomes.add(chances)
        for (use, column), own in places.items():
            blanks, (at, outcome) = use.blanks[column], np.nonzero(chances[own])
            rows = blanks.rows[at], pc.take(blanks.outcomes, outcome), numbers[own[at], outcome]
            added[use][column] = reach.session.add(pa.table(rows, [ROW, "value", "outcome"]))
    for use, tables in added.items():
        items = doubts.filled(use, {column: f"{table}.value" for column, table in tables.items()})
        items += "".join(f", {table}.outcome AS {table}" for table in tables.values())
        joins = "".join(f" LEFT JOIN {table} USING ({ROW})" for table in tables.values())
        use.stand_for(f"SELECT {items} FROM {use.stored} AS listed{joins}")
    return {use: list(tables.values()) for use, tables in added.items()}


def _consistent(needed: Ints, outcomes: Outcomes) -> Ints:
    """Whether a derivation needs no two outcomes of one event."""
    possible = np.ones(needed.shape[1], bool)
    for a, b in combinations(needed, 2):
        possible &= (a == b) | (outcomes.event[a] != outcomes.event[b])
    return possible


def _probabilities(rows: Ints, needed: Ints, outcomes: Outcomes) -> Floats:
    """For each row, the chance that one of its derivations has all the outcomes that it needs.

    Derivations over the same events exclude each other, and those that share none are independent.
    """
    count, size = int(rows.max(initial=-1)) + 1, len(outcomes.event)
    is_sure = np.bincount(rows, (needed == CERTAIN).all(axis=0), count) > 0
    kept = ~is_sure[rows]
    needed = np.sort(needed[:, kept], axis=0)
    needed[1:][needed[1:] == needed[:-1]] = CERTAIN
    shape = (count, *[size] * len(needed))
    ways = distinct(np.vstack([rows[kept], np.sort(needed, axis=0)]), shape)[0]
    groups, group = distinct(np.vstack([ways[0], outcomes.event[ways[1:]]]), shape)
    pairs = (groups[0].astype(np.int64) * size + groups[1:])[groups[1:] != CERTAIN]
    if len(np.unique(pairs)) < len(pairs):
        raise Inexact
    chance = np.bincount(group, outcomes.chance[ways[1:]].prod(axis=0), groups.shape[1])
    with np.errstate(divide="ignore"):
        log_none = np.bincount(groups[0], np.log1p(-np.minimum(chance, 1)), count)
    return np.where(is_sure, 1, np.minimum(-np.expm1(log_none), NEARLY_ONE))
