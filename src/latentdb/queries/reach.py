"""Which rows and cells of each table a query can reach, by the conditions that are certain."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from latentdb.queries.catalog import Catalog
from latentdb.queries.engine import ROW, Session, numbered
from latentdb.queries.source import MAX_ROWS, Source, check_size
from latentdb.queries.statement import Statement, Use
from latentdb.queries.syntax import conjuncts, sees_stored, sql
from latentdb.spelling import quoted
from latentdb.tables import Box, Ints, Table


def is_inner(join: exp.Join) -> bool:
    return not join.side and join.kind in ("", "INNER", "CROSS") and join.method in ("", "NATURAL")


def conditions(use: Use) -> list[exp.Expr] | None:
    """What must hold for a row of the table to matter; None if an outer join keeps it anyway."""
    place, select = use.node.parent, use.node.parent_select
    if select is None or place is None or place.parent is not select:
        return None
    joins = select.args.get("joins") or ()
    odd = any(j.side not in ("", "LEFT") or j.method not in ("", "NATURAL") for j in joins)
    if (
        odd
        or select.args.get("sample")
        or use.node.args.get("sample")
        or use.node.args.get("pivots")
    ):
        return None
    if isinstance(place, exp.Join) and not is_inner(place):
        return list(conjuncts(place.args.get("on")))
    clauses = [select.args.get("where"), *(join.args.get("on") for join in joins if is_inner(join))]
    return [condition for clause in clauses for condition in conjuncts(clause)]


def is_plain(condition: exp.Expr) -> bool:
    """Whether it can be tested apart from its query, with the same outcome each time."""
    return not condition.find(exp.Query, exp.Rand, exp.Uuid, exp.Star, exp.Columns, exp.TableColumn)


def _equated(test: exp.Expr) -> list[tuple[exp.Expr, exp.Expr]]:
    if isinstance(test, exp.EQ):
        return [(test.left, test.right), (test.right, test.left)]
    query = test.args.get("query") if isinstance(test, exp.In) else None
    if query and isinstance(select := query.unnest(), exp.Select):
        return [(test.this, select.selects[0].unalias())]
    return []


class Reach:
    def __init__(
        self,
        statement: Statement,
        catalog: Catalog,
        session: Session,
        sources: Mapping[Table, Source],
    ) -> None:
        self.statement = statement
        self.catalog = catalog
        self.session = session
        self.sources = sources

    def store(self, use: Use) -> str:
        if not use.stored:
            rows = use.rows.values
            use.stored = self.catalog.engine.stored(use.view, lambda: rows)
        return use.stored

    def key_values(self, use: Use, column: str) -> str:
        """SQL for a table of every label of a key, as if it were the table that has the key."""
        domain = use.view.tables[0].domains[use.view.keys[column]]
        labels = self.catalog.labels(domain)
        stored = self.catalog.engine.stored(domain, lambda: pa.table({"label": labels}))
        names = (f"label AS {quoted(name)}" for name, own in use.columns.items() if own == column)
        return f"(SELECT {ROW}, {', '.join(names)} FROM {stored}) AS {quoted(use.node.alias)}"

    def listed(self, use: Use) -> str:
        return f"(SELECT {ROW}, {use.shown} FROM {self.store(use)}) AS {quoted(use.node.alias)}"

    def is_about(self, condition: exp.Expr, use: Use, key: str | None) -> bool:
        """Whether it reads only this key or, with none, only values that the table lists."""

        def allowed(column: exp.Column) -> bool:
            origin = self.statement.origin(column)
            if origin is None or origin.through or origin.use is not use:
                return False
            if origin.column in use.rows.blanks:
                return (
                    sees_stored(column)
                    if key is None
                    else key == origin.column and not sees_stored(column)
                )
            return key in (None, origin.column)

        columns = list(condition.find_all(exp.Column))
        return bool(columns) and all(map(allowed, columns)) and is_plain(condition)

    def _filters(self, use: Use, key: str | None, follow: bool = True) -> list[str]:
        """The table's own conditions, and those that reach it through one join."""
        filters = []
        for condition in conditions(use) or ():
            if self.is_about(condition, use, key):
                filters.append(f"({sql(condition)})")
            elif follow and isinstance(condition, exp.EQ):
                sides = condition.this, condition.expression
                for own, other in (sides, sides[::-1]):
                    if self.is_about(own, use, key) and (values := self._values(other, use)):
                        filters.append(f"{sql(own)} IN ({values})")
        return filters

    def _values(self, column: exp.Expr, beside: Use) -> str | None:
        """SQL for the values that another table's conditions leave in its column."""
        origin = self.statement.origin(column)
        if origin is None or origin.use.node.parent_select is not beside.node.parent_select:
            return None
        use, key = origin.use, None if origin.use.view.kind == "rows" else origin.column
        if (key and key not in use.view.keys) or not self.is_about(column, use, key):
            return None
        if not (filters := self._filters(use, key, follow=False)):
            return None
        table = self.key_values(use, key) if key else self.listed(use)
        return f"SELECT {sql(column)} FROM {table} WHERE {' AND '.join(filters)}"

    def joins(self, use: Use, other: Use) -> Iterator[tuple[int, int]]:
        """Each key that must equal one of another table's for a row to matter, and that key."""

        def key(column: exp.Expr, of: Use) -> int | None:
            own = self.statement.origin(column)
            return (
                of.view.keys.get(own.column) if own and own.use is of and not own.through else None
            )

        domains = [own.view.tables[0].domains for own in (use, other)]
        for pair in (pair for test in conditions(use) or () for pair in _equated(test)):
            own, theirs = key(pair[0], use), key(pair[1], other)
            if own is not None and theirs is not None and domains[0][own] is domains[1][theirs]:
                yield own, theirs

    def _passing(self, table: str, filters: list[str]) -> Ints:
        return np.sort(
            self.session.column(f"SELECT {ROW} FROM {table} WHERE {' AND '.join(filters)}")
        )

    def _key_labels(self, use: Use, column: str) -> Ints | None:
        if not (filters := self._filters(use, column)):
            return None
        labels = self.catalog.labels(use.view.tables[0].domains[use.view.keys[column]])
        for own in conditions(use) or ():
            # The commonest condition of all is not worth a call of DuckDB.
            is_label = (
                isinstance(own, exp.EQ) and own.right.is_string and labels.type == pa.string()
            )
            if is_label and filters == [f"({sql(own)})"] and isinstance(own.this, exp.Column):
                return pc.indices_nonzero(pc.equal(labels, own.expression.name)).to_numpy()
        return self._passing(self.key_values(use, column), filters)

    def labels(self, use: Use) -> dict[int, Ints]:
        """For each key that the query narrows, the numbers of the labels that are left."""
        found = {key: self._key_labels(use, column) for column, key in use.view.keys.items()}
        if use.view.relation is not None and (key := use.view.tables[0].relation) is not None:
            found[key] = np.array([use.view.relation])
        return {key: labels for key, labels in found.items() if labels is not None}

    def _boxes(self, use: Use) -> list[Box]:
        table, limits = use.view.tables[0], self.labels(use)
        boxes = table.boxes
        if table.kind == "classes":  # One cell for each tuple, whichever class it has.
            limits.pop(len(table.keys) - 1, None)
            boxes = tuple(box.contexts(len(table.keys) - 1) for box in boxes)
        return [part for box in boxes if (part := box.within(limits)).size]

    def is_open(self, use: Use) -> bool:
        """Whether it is a table of facts, and some of those may or may not be true."""
        if use.view.kind != "facts":
            return False
        table = use.view.tables[0]
        if not self.sources[table].is_complete or table.blanks.size:
            return True
        false = table.cells[:, (table.values != 1) | (table.weights == 0)]
        return bool(false.size and self.sources[table].answers(false).any())

    def settle(self, use: Use) -> None:
        """Load the table's rows, and find the blanks and unlisted facts within reach."""
        if use.view.kind == "cells":
            boxes, table = self._boxes(use), use.view.tables[0]
            check_size(sum(box.size for box in boxes), MAX_ROWS, "rows")
            cells = np.hstack([table.cells[:, :0], *(box.cells() for box in boxes)])
            keys = cells[:-1] if table.kind == "classes" else cells
            numbers = {
                t: self.sources[t].answers(keys) for t in use.view.tables if t.kind != "classes"
            }
            use.rows = self.catalog.of_cells(use.view, cells, numbers)
            use.stored = self.session.add(numbered(use.rows.values))
        use.stand_for(f"SELECT {use.shown} FROM {self.store(use)}")
        if self.is_open(use):
            use.boxes = self._boxes(use)
        found = {column: blanks for column, blanks in use.rows.blanks.items() if column in use.read}
        filters = self._filters(use, None) if found else []
        rows = self._passing(self.listed(use), filters) if filters else None
        for column, blanks in found.items():
            kept = slice(None) if rows is None else np.isin(blanks.rows, rows)
            is_timed = pa.types.is_temporal(use.rows.values[column].type)
            if is_timed and self.sources[blanks.table].has_exact_dates:
                blanks = replace(blanks, outcomes=None)
            if len(blanks.rows[kept]):
                use.blanks[column] = replace(
                    blanks, rows=blanks.rows[kept], cells=blanks.cells[:, kept]
                )
