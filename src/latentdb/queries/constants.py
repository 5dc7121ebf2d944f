"""Constants that a query compares with columns: how they are spelled, and whether they occur."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from latentdb.errors import Error
from latentdb.queries.catalog import Catalog
from latentdb.queries.engine import Session
from latentdb.queries.statement import Origin, Statement
from latentdb.queries.syntax import sql
from latentdb.readers.text.dates import DATE_LIKE, in_doubt, written_times

EQUALITIES = exp.EQ, exp.NEQ, exp.In
ORDERINGS = exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between
ALIKE = 0.88
"""The Jaro-Winkler similarity from which a value is offered as the one that was meant."""


def check_constants(statement: Statement, catalog: Catalog, session: Session) -> None:
    for column, origin in statement.reads:
        test = column.parent
        if not isinstance(test, EQUALITIES + ORDERINGS):
            continue
        if literals := [node for node in test.iter_expressions() if isinstance(node, exp.Literal)]:
            values = _values(origin, catalog)
            if isinstance(test, EQUALITIES) and (absent := _absent(values, literals)):
                _remark(origin, values, absent, session)
            for literal in literals:
                if (better := _respelled(origin, values, literal)) is not None:
                    literal.replace(better)
                    statement.is_rewritten = True


def _values(origin: Origin, catalog: Catalog) -> pa.Array:
    """Those that the column has, or that an unlisted row or a blank could give it."""
    use, domain = origin.use, origin.domain
    if domain and (
        use.view.kind != "rows" or (origin.column in use.rows.blanks and not domain.bin)
    ):
        return catalog.labels(domain)
    return use.rows.values[origin.column]


def _cast(values: pa.Array | str, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowException):
        return (pa.array([values.strip()]) if isinstance(values, str) else values).cast(kind)
    return None


def _respelled(origin: Origin, values: pa.Array, literal: exp.Literal) -> exp.Expr | None:
    """What to compare with, where DuckDB could not cast the constant or the column."""
    text, is_equality = literal.name, isinstance(literal.parent, EQUALITIES)
    is_date = literal.is_string and DATE_LIKE.fullmatch(text)
    if pa.types.is_string(values.type):
        if is_date and not is_equality and len(values) and in_doubt(values.drop_null().unique()):
            raise Error(
                f"The dates of {origin.column} may have their day or their month first, or fit no "
                "one spelling, so they cannot be compared. Write them as 2024-01-31 in the data."
            )
        if literal.is_number and is_equality and _cast(values, pa.float64()) is None:
            return exp.Literal.string(text)
    if pa.types.is_integer(values.type) and is_equality and _cast(text, pa.float64()) is None:
        return exp.cast(exp.Literal.string("nan"), "double")
    if pa.types.is_temporal(values.type) and is_date and not re.match(r"\d{4}-\d+-\d+", text):
        first = origin.domain.leading if origin.domain else None
        # Without that, it may take the column's own labels to tell the day from the month.
        for labels in ((), origin.domain.labels if origin.domain else ()):
            if (times := written_times(pa.array([text, *labels]), first)) is not None:
                return exp.Literal.string(str(times[0]))
    return None


def _absent(values: pa.Array, literals: Sequence[exp.Literal]) -> list[exp.Literal]:
    """The constants that a column of text or of integers lacks."""
    if pa.types.is_string(values.type):
        wanted = {literal: literal.name for literal in literals if literal.is_string}
    elif pa.types.is_integer(values.type):
        whole = {own: re.fullmatch(r"\s*(-?\d+)(\.0*)?\s*", own.name) for own in literals}
        wanted = {literal: str(int(match[1])) if match else "" for literal, match in whole.items()}
        values = values.cast(pa.string())
    else:
        return []
    found = pc.is_in(values, pa.array(list(wanted.values()), pa.string()))
    present = set(values.filter(found).unique().to_pylist())
    return [literal for literal, text in wanted.items() if text not in present]


def _remark(origin: Origin, values: pa.Array, absent: list[exp.Literal], session: Session) -> None:
    remark = (
        f"{origin.use.view.name}.{origin.column} has no value {', '.join(map(sql, absent[:5]))}"
    )
    remark += f" or {len(absent) - 5:,} more." if len(absent) > 5 else "."
    if pa.types.is_string(values.type):
        likeness = f"jaro_winkler_similarity(lower(value), lower({sql(absent[0])}))"
        alike = f"FROM {session.add(pa.table({'value': values}))} WHERE {likeness} >= {ALIKE}"
        for best in session.column(f"{alike} ORDER BY {likeness} DESC, value LIMIT 1"):
            remark += f" Did you mean {best!r}?"
    logging.getLogger("latentdb").warning("%s", remark)
