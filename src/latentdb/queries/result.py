"""The part of a query that each world answers, and the part that is applied to the merged rows."""

import re
from collections.abc import Collection, Sequence

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyRelation
from sqlglot import exp

from latentdb.errors import Error
from latentdb.queries.engine import Session
from latentdb.queries.statement import POSITION, Statement
from latentdb.queries.syntax import branches, conjuncts, distinct_on, is_grouped, sql

ERRORS = ("standard_error", "error_bound")
SUFFIXES = ("_lower", "_upper", "_listed", "_standard_error")


def is_late(node: exp.Expr) -> bool:
    """Whether it names something that only the result has."""
    return isinstance(node, exp.Column) and not node.table and node.name in ("probability", *ERRORS)


def mentions_result(node: exp.Expr) -> bool:
    return any(map(is_late, node.find_all(exp.Column)))


class Result:
    """Takes `probability`, ORDER BY and LIMIT out of the statement's tree.

    What is left gives the columns c0, c1... A method answers it with SQL for a table of those and
    `probability`, and `frame` applies what was taken out.
    """

    def __init__(self, statement: Statement) -> None:
        self.tree, self.selects = statement.tree, branches(statement.tree)
        for unnamed in statement.unnamed:
            raise Error(
                f"`{sql(unnamed)}` needs a query of listed values alone, without `probability`. "
                "Name the columns instead."
            )
        self._names, items = statement.names(), list(self.selects[0].selects)
        self._aliases = [item.alias_or_name for item in items]
        self.is_distinct = bool(self.tree.args.get("distinct")) and not distinct_on(self.tree)
        order, limit, offset = map(self.tree.args.get, ("order", "limit", "offset"))
        self._ending = " ".join(sql(clause.pop()) for clause in (limit, offset) if clause)
        if not distinct_on(self.tree):  # There the order also chooses the rows.
            self.tree.set("order", None)
        late = [at for at, item in enumerate(items) if mentions_result(item)]
        for select in self.selects:
            _spell_out_groups(select)
            kept = [item for at, item in enumerate(select.selects) if at not in late]
            select.set("expressions", kept or [exp.alias_(exp.true(), "__any")])
        columns = (exp.column(f"c{at}") for at in range(len(items)))
        self._outputs = [
            self._lifted(item.unalias()) if at in late else next(columns)
            for at, item in enumerate(items)
        ]
        self.identity = list(range(self.width))
        """The columns that tell rows apart. Any later ones only serve to filter and order them."""
        conditions = [own for select in self.selects for own in _late_conditions(select)]
        self._conditions = [f"({sql(self._lifted(condition))})" for condition in conditions]
        self._order = [
            own for term in (order or exp.Order()).expressions for own in self._terms(term)
        ]
        is_bare = not conditions and not order and re.fullmatch(r"LIMIT \d+", self._ending)
        self.bare_limit = int(self._ending.split()[1]) if is_bare else None
        """How many rows are wanted, if any of the likeliest will do."""
        if mentions_result(self.tree):
            raise Error(
                "`probability` belongs to the result's rows, so only the outermost SELECT, WHERE "
                "and ORDER BY can use it, outside aggregates. COUNT(*) sums the probabilities."
            )
        for term in (self.tree.args.get("order") or exp.Order()).expressions:
            if term.this.name.startswith(POSITION):
                term.set("this", exp.Literal.number(term.this.name.removeprefix(POSITION)))

    @property
    def width(self) -> int:
        return len(self.selects[0].selects)

    def inner(self) -> str:
        """SQL for one world's rows, to stand in FROM."""
        return f"({sql(self.tree)}) AS __rows({', '.join(f'c{at}' for at in range(self.width))})"

    def add(self, node: exp.Expr) -> int:
        """The position of an expression among the inner columns, which gain it if need be."""
        items = [item.unalias() for item in self.selects[0].selects]
        if node in items:
            return items.index(node)
        if len(self.selects) > 1:
            raise Error(f"After UNION, EXCEPT or INTERSECT, {sql(node)} must be a selected column.")
        self.selects[0].append("expressions", exp.alias_(node, f"__hidden{len(items)}"))
        return len(items)

    def _output(self, node: exp.Expr) -> exp.Expr | None:
        """The result's column that a name or position in ORDER BY means."""
        if not isinstance(node, exp.Column) or node.table:
            return None
        if node.name.startswith(POSITION):
            if not 0 < (at := int(node.name.removeprefix(POSITION))) <= len(self._outputs):
                raise Error(f"There is no column {at}; {len(self._outputs)} are selected.")
            return self._outputs[at - 1]
        for suffix in ("", *SUFFIXES):
            for alias, name, output in zip(self._aliases, self._names, self._outputs, strict=True):
                if node.name in (alias + suffix, name.lower() + suffix):
                    return exp.column(output.name + suffix) if suffix else output
        return None

    def _lifted(self, node: exp.Expr, by_name: bool = False) -> exp.Expr:
        """An expression in terms of the merged rows, which gain what it needs of the inner ones."""

        def lifted(part: exp.Expr) -> exp.Expr:
            if by_name and (output := self._output(part)):
                return output.copy()
            columns = part.find_all(exp.Column)
            is_mixed = any(is_late(own) or (by_name and self._output(own)) for own in columns)
            if is_mixed and not isinstance(part, exp.AggFunc | exp.Query):
                return part
            is_value = isinstance(part, exp.Condition | exp.Subquery)
            is_inner = is_value and part.find(exp.Column, exp.AggFunc)
            return exp.column(f"c{self.add(part)}") if is_inner else part

        return node.transform(lifted)

    def _terms(self, term: exp.Ordered) -> list[str]:
        is_all = isinstance(term.this, exp.Var) and term.this.name.upper() == "ALL"
        keys = self._outputs if is_all else [self._lifted(term.this, by_name=True)]
        return [sql(exp.Ordered(**{**term.args, "this": key.copy()})) for key in keys]

    def from_table(self, session: Session, merged: pa.Table) -> pd.DataFrame:
        """`frame` for rows at hand. The simplest results are sorted without a call of DuckDB."""
        columns = [f"c{at}" for at in range(self.width)]
        errors = [error for error in ERRORS if error in merged.column_names]
        is_bare = self.bare_limit is not None or not (
            self._ending or self._order or self._conditions
        )
        is_text = all(merged[column].type == pa.string() for column in columns)
        if not (is_bare and is_text and list(map(sql, self._outputs)) == columns):
            return self.frame(session, f"FROM {session.add(merged)}", errors)
        rows = merged.sort_by([("probability", "descending"), *((c, "ascending") for c in columns)])
        rows = rows[: self.bare_limit]
        added = ["probability", *(error for error in errors if rows[error].to_numpy().any())]
        rows = rows.select([*columns, *added])
        return rows.rename_columns(unique([*self._names, *added])).to_pandas()

    def frame(self, session: Session, merged: str, columns: Collection[str]) -> pd.DataFrame:
        """`columns` are those that `merged` has beyond the inner ones and `probability`."""
        items = []
        for name, output in zip(self._names, self._outputs, strict=True):
            own = output.name if is_late(output) else sql(output)
            items += [
                (name + end, own + end)
                for end in ("", *SUFFIXES)
                if not end or own + end in columns
            ]
        added = [
            n
            for n in ("probability", *ERRORS)
            if (n, n) not in items and n in ("probability", *columns)
        ]
        items += zip(added, added, strict=True)
        names = unique([name for name, _ in items])
        outputs = ", ".join(f"{item} AS __output{at}" for at, (_, item) in enumerate(items))
        lacking = "".join(f", 0.0 AS {error}" for error in ERRORS if error not in columns)
        order = ", ".join([*self._order, "probability DESC", *(f"c{at}" for at in self.identity)])
        rows = session.select(
            f"SELECT {outputs} FROM (SELECT *{lacking} FROM ({merged})) "
            f"WHERE {' AND '.join(['TRUE', *self._conditions])} ORDER BY {order} {self._ending}"
        )
        frame = to_frame(rows, names)
        for error, name in zip(reversed(added), reversed(names), strict=False):
            if error in ERRORS and not frame[name].to_numpy().any():
                del frame[name]
        return frame


def unique(names: Sequence[str]) -> list[str]:
    """A repeated name gains an underscore."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def to_frame(rows: DuckDBPyRelation, names: Sequence[str]) -> pd.DataFrame:
    """DuckDB's own frame, except that a sum of integers stays an integer."""
    frame = rows.df()
    frame.columns = pd.Index(names)
    for name, kind in zip(names, rows.types, strict=True):
        if kind.id == "hugeint" and not ((column := frame[name]).abs() >= 2**53).any():
            frame[name] = column.astype("Int64" if column.hasnans else "int64")
    return frame


def _spell_out_groups(select: exp.Select) -> None:
    """GROUP BY ALL would take in the columns that are added for our own use."""
    if (group := select.args.get("group")) and group.args.get("all"):
        items = (item.unalias() for item in select.selects if not mentions_result(item))
        keys = [
            i.copy() for i in items if i.find(exp.Column) and not i.find(exp.AggFunc, exp.Window)
        ]
        select.set("group", exp.Group(expressions=keys) if keys else None)


def _late_conditions(select: exp.Select) -> list[exp.Expr]:
    found = []
    for clause in ("where", "having") if is_grouped(select) else ("where",):
        conditions = list(conjuncts(select.args.get(clause)))
        for condition in filter(mentions_result, conditions):
            condition.replace(exp.true())
            found.append(condition)
    return found
