"""From SQL to its result, by the first method that covers it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import pandas as pd

from latentdb.queries import derivations, doubts, worlds
from latentdb.queries.catalog import Catalog
from latentdb.queries.constants import check_constants
from latentdb.queries.engine import Session
from latentdb.queries.left_out import add_left_out
from latentdb.queries.plans.translation import plan
from latentdb.queries.reach import Reach
from latentdb.queries.result import Result, mentions_result, to_frame, unique
from latentdb.queries.source import Inexact, Source, TooLarge
from latentdb.queries.statement import Statement
from latentdb.queries.syntax import branches, is_grouped

MANY_BLANKS = 1000
"""With more, a bare LIMIT is first tried on the rows that have none."""


def query(
    sql: str, catalog: Catalog, sources: Sequence[Source], data: object = None, seed: int = 0
) -> pd.DataFrame:
    """The rows that a SELECT may return, each with its `probability`.

    `attrs["keys"]` has the domain of each column that holds labels.
    """
    with catalog.engine.session() as session:
        statement = Statement(sql, catalog, data is not None)
        read = None if data is None else cache(lambda: catalog.given(data))
        for use in statement.uses:
            add_left_out(statement, use, read, session)
        check_constants(statement, catalog, session)
        keys = statement.keys()
        frame = _answer(Reach(statement, catalog, session, {s.table: s for s in sources}), seed)
    frame.attrs["keys"] = keys
    return frame


def _answer(reach: Reach, seed: int) -> pd.DataFrame:
    statement, session, uses = reach.statement, reach.session, reach.statement.uses
    is_plain = not any(map(is_grouped, branches(statement.tree)))
    merges = is_plain and {use.view.kind for use in uses} == {"facts"} and not statement.unnamed
    result = None
    # Safe plans read cells as they need them, so they come before any table is made.
    if all(use.view.kind != "rows" for use in uses) and any(map(reach.is_open, uses)):
        result = Result(statement)
        with suppress(Inexact, TooLarge):
            return result.from_table(session, plan(reach, result, merges or result.is_distinct))
    for use in uses:
        reach.settle(use)
    uncertain = [use for use in uses if use.is_uncertain]
    if not (uncertain or result or merges) and _runs_as_written(statement):
        return _as_written(statement, session)
    result = result or Result(statement)
    blanks = sum(len(own.rows) for use in uses for own in use.blanks.values())
    merges = merges or result.is_distinct or blanks > 0
    if not uncertain:
        return _once(result, session, merges)
    is_flat = is_plain and doubts.is_flat(statement, result.selects)
    if is_flat and result.bare_limit is not None and blanks > MANY_BLANKS:
        for use in uncertain:
            use.stand_for(doubts.settled(reach, use))
        if len(frame := _once(result, session, merges)) == result.bare_limit:
            return frame
    with suppress(Inexact, TooLarge):
        return result.frame(session, derivations.derive(reach, result, merges), ())
    return result.frame(session, *worlds.sample(reach, result, merges, seed))


def _once(result: Result, session: Session, merges: bool) -> pd.DataFrame:
    hidden = [at for at in range(result.width) if merges and at not in result.identity]
    items = (f"min(c{at}) AS c{at}" if at in hidden else f"c{at}" for at in range(result.width))
    rows = f"SELECT {', '.join(items)}, 1::DOUBLE AS probability FROM {result.inner()}"
    return result.frame(session, f"{rows} GROUP BY ALL" if merges else rows, ())


def _runs_as_written(statement: Statement) -> bool:
    """Whether each table's name in the text can stand for one set of rows."""
    meanings = {((use.written or "").lower(), use.stored) for use in statement.uses}
    names = {name for name, _ in meanings}
    is_plain = "" not in names and len(names) == len(meanings)
    return is_plain and not statement.is_rewritten and not mentions_result(statement.tree)


def _as_written(statement: Statement, session: Session) -> pd.DataFrame:
    for name, use in {use.written or "": use for use in statement.uses}.items():
        session.define(name, f"SELECT {use.shown} FROM {use.stored}")
    rows = session.select(statement.text)
    own = rows.columns if statement.has_star or statement.unnamed else statement.names()
    *names, chance = unique([*own, "probability"])
    return to_frame(rows, names).assign(**{chance: 1.0})
