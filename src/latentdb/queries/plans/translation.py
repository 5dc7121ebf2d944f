"""A query as logic, if it is a union of joins, [NOT] EXISTS and [NOT] IN over facts and classes."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from sqlglot import exp

from latentdb.queries.doubts import is_union
from latentdb.queries.engine import ROW, numbered
from latentdb.queries.lookup import Lookup
from latentdb.queries.plans.inference import infer
from latentdb.queries.plans.logic import (
    Atom,
    Binding,
    Conjunction,
    Negation,
    Part,
    Test,
    Variable,
    narrow,
    substitute,
)
from latentdb.queries.reach import Reach, conditions, is_inner, is_plain
from latentdb.queries.result import Result
from latentdb.queries.source import Inexact
from latentdb.queries.statement import Use
from latentdb.queries.syntax import conjuncts, distinct_on, inside, sees_stored, sql
from latentdb.tables import Domain

Key = tuple[Use, int]
CLAUSES = {"expressions", "distinct", "from_", "joins", "where", "with_"}
MOST_TESTED = 12_000_000
"""Combinations of labels."""


def plan(reach: Reach, result: Result, merges: bool) -> pa.Table:
    """The merged rows."""
    widths = {len(select.selects) for select in result.selects}
    if not merges or not is_union(result.tree) or widths != {len(result.identity)}:
        raise Inexact
    logic, head, constants = Logic(reach), {}, {}
    branches = [logic.parts(select)[0] for select in result.selects]
    renamed: list[dict[Variable, Variable]] = [{} for _ in branches]
    for at in range(result.width):
        nodes = [select.selects[at].unalias() for select in result.selects]
        if isinstance(nodes[0], exp.Literal | exp.Boolean) and len(set(nodes)) == 1:
            constants[f"c{at}"] = reach.session.select(f"SELECT {sql(nodes[0])}").to_arrow_table()[
                0
            ]
            continue
        keys = list(map(logic.key, nodes))
        variables = [logic.variables[key] for key in keys]
        new = variables[0]
        if len(branches) > 1:
            new = Variable(np.unique(np.concatenate([old.labels for old in variables])))
            for branch, old in enumerate(variables):
                if (first := renamed[branch].setdefault(old, new)) is new:
                    branches[branch] = substitute(branches[branch], old, new)
                else:
                    branches[branch] = [*branches[branch], _equal(first, new)]
        head[f"c{at}"] = new, *logic.values(list(dict.fromkeys(map(_domain, keys))))
    answers = infer(list(dict.fromkeys(variable for variable, *_ in head.values())), branches)
    count = len(answers.probability)
    columns = {name: value.take(np.zeros(count, int)) for name, value in constants.items()}
    for name, (variable, labels, places) in head.items():
        columns[name] = labels.take(places[np.broadcast_to(answers.rows[variable], count)])
    if answers.error_bound.any():
        columns["error_bound"] = answers.error_bound
    return pa.table(columns | {"probability": answers.probability})


def _domain(key: Key) -> Domain:
    return key[0].view.tables[0].domains[key[1]]


def _equal(a: Variable, b: Variable) -> Test:
    return Test((a, b), lambda binding: binding[a] == binding[b])


class Logic:
    def __init__(self, reach: Reach) -> None:
        self._reach, self._numbering = reach, reach.catalog.numbering
        self._lookups = {
            table: Lookup(source, self._numbering, reach.catalog.true_cells)
            for table, source in reach.sources.items()
        }
        self.variables: dict[Key, Variable] = {}

    def key(self, column: exp.Expr) -> Key:
        statement = self._reach.statement
        if isinstance(column, exp.Column) and len(inner := statement.definitions(column)) == 1:
            return self.key(inner[0])
        origin = statement.origin(column)
        if origin is None or origin.column not in origin.use.view.keys or sees_stored(column):
            raise Inexact
        return origin.use, origin.use.view.keys[origin.column]

    def values(self, domains: Sequence[Domain]) -> tuple[pa.Array, np.ndarray]:
        """The domains' labels, and each id's place among them."""
        labels = list(map(self._reach.catalog.labels, domains))
        if len({own.type for own in labels}) > 1:
            raise Inexact
        ids = np.concatenate([self._numbering.ids[domain] for domain in domains])
        places = np.zeros(len(self._numbering.labels), int)
        places[ids] = np.arange(len(ids))
        return pa.concat_arrays(labels), places

    def _flattened(self, select: exp.Expr) -> tuple[list[Use], list[exp.Expr]]:
        """The tables and conditions of a SELECT, with those of the subqueries in its FROM."""
        joins = select.args.get("joins") or ()
        clauses = {name for name, clause in select.args.items() if clause}
        if not (
            isinstance(select, exp.Select) and clauses <= CLAUSES and all(map(is_inner, joins))
        ):
            raise Inexact
        if inside(select, exp.AggFunc, exp.Window) or distinct_on(select):
            raise Inexact
        uses, tests = [], list(conjuncts(select.args.get("where")))
        tests += [test for join in joins for test in conjuncts(join.args.get("on"))]
        for source in self._reach.statement.sources(select):
            if isinstance(source, Use):
                uses.append(source)
            else:
                more, own = self._flattened(source)
                uses, tests = uses + more, tests + own
        if not uses:
            raise Inexact
        return uses, tests

    def parts(
        self, select: exp.Expr, member: exp.Expr | None = None
    ) -> tuple[Conjunction, list[Variable]]:
        """What holds for each row of a SELECT, and the variables that are its own.

        With `member`, only for those whose one column equals that.
        """
        uses, tests = self._flattened(select)
        own = [variable for use in uses for variable in self._add(use)]
        # Conditions on one key have already narrowed its labels.
        tests = [
            c
            for c in tests
            if not any(self._reach.is_about(c, u, k) for u in uses for k in u.view.keys)
        ]
        # Joins come first, because they change the variables that the other parts refer to.
        parts: list[Part] = []
        if member and isinstance(select, exp.Select):
            sides = [member, *(item.unalias() for item in select.selects)]
            # A NULL would make NOT IN unknown.
            if any(self._reach.catalog.labels(_domain(self.key(s))).null_count for s in sides):
                raise Inexact
            if len(sides) > 2 or not self._unify(sides, own, parts):
                raise Inexact
        tests = [
            test
            for test in tests
            if test != exp.true()
            and not (isinstance(test, exp.EQ) and self._unify([test.left, test.right], own, parts))
        ]
        atoms = [self._atom(use) for use in uses]
        for atom in atoms:
            for key, variable in enumerate(atom.variables):
                if variable in own:
                    variable.labels = atom.lookup.possible(key, [v.labels for v in atom.variables])
        for lookup in dict.fromkeys(atom.lookup for atom in atoms):
            lookup.hold([[v.labels for v in a.variables] for a in atoms if a.lookup is lookup])
        inner: list[Variable] = []
        for test in tests:
            negated = isinstance(test, exp.Not)
            positive = test.this.unnest() if negated else test
            if isinstance(positive, exp.Exists):
                more, variables = self.parts(positive.this)
            elif isinstance(positive, exp.In) and (query := positive.args.get("query")):
                more, variables = self.parts(query.unnest(), positive.this)
            else:
                parts.append(self._test(test))
                continue
            parts += [Negation(more, tuple(variables))] if negated else more
            inner += [] if negated else variables
        return narrow([*atoms, *parts], own), own + inner

    def _add(self, use: Use) -> list[Variable]:
        table, *others = use.view.tables
        if (
            others
            or (use, 0) in self.variables  # A WITH clause that is used twice.
            or conditions(use) is None
            or table.kind != {"cells": "classes"}.get(use.view.kind, "facts")
        ):
            raise Inexact
        limits = self._reach.labels(use)
        for key, domain in enumerate(table.domains):
            self.variables[use, key] = Variable(
                self._numbering.ids[domain][limits.get(key, slice(None))]
            )
        return [self.variables[use, key] for key in range(len(table.keys))]

    def _atom(self, use: Use) -> Atom:
        table = use.view.tables[0]
        return Atom(
            self._lookups[table], tuple(self.variables[use, key] for key in range(len(table.keys)))
        )

    def _unify(self, sides: list[exp.Expr], own: list[Variable], parts: list[Part]) -> bool:
        """Make two equated keys one variable, if either belongs to this SELECT."""
        if not all(isinstance(side, exp.Column) for side in sides):
            return False
        keys = list(map(self.key, sides))
        kept, merged = sorted((self.variables[key] for key in keys), key=lambda v: v in own)
        if merged not in own:
            return False
        # Padding is NULL, which equals nothing.
        labels = merged.labels
        if self._reach.catalog.labels(_domain(keys[0])).null_count:
            labels = labels[self._numbering.labels[labels] != ""]
        if kept in own:
            kept.labels = kept.labels[np.isin(kept.labels, labels)]
        elif not np.isin(kept.labels, labels).all():
            parts.append(Test((kept,), lambda binding: np.isin(binding[kept], labels)))
        if kept is not merged:
            own.remove(merged)
            self.variables |= {key: kept for key, v in self.variables.items() if v is merged}
        return True

    def _test(self, condition: exp.Expr) -> Test:
        """Any other condition: DuckDB tries it on every combination of its keys' labels."""
        if not is_plain(condition):
            raise Inexact
        keys = list(map(self.key, condition.find_all(exp.Column)))
        columns = {self.variables[key]: key for key in keys}
        shape = [len(variable.labels) for variable in columns]
        sides = list(condition.iter_expressions())
        if isinstance(condition, exp.NEQ) and len(set(map(_domain, keys))) == 1 and len(shape) == 2:
            are_labels = all(isinstance(side, exp.Column) for side in sides)
            if are_labels and not self._reach.catalog.labels(_domain(keys[0])).null_count:
                a, b = columns
                return Test((a, b), lambda binding: binding[a] != binding[b])
        if math.prod(shape) > MOST_TESTED:
            raise Inexact
        session, tables, places = self._reach.session, {}, {}
        for variable, key in columns.items():
            numbers = self._numbering.numbers(_domain(key))[variable.labels]
            labels = self._reach.catalog.take(_domain(key), numbers)
            tables[variable] = session.add(numbered(pa.table({"label": labels})))
            places[variable] = np.full(len(self._numbering.labels), len(labels))
            places[variable][variable.labels] = np.arange(len(labels))
        copy = exp.paren(condition)
        for column, key in zip(list(copy.find_all(exp.Column)), keys, strict=True):
            column.replace(exp.column("label", tables[self.variables[key]]))
        # The last place of each axis is for labels outside the variable's range.
        passes, cell = np.zeros([size + 1 for size in shape], bool), "0"
        for table, size in zip(tables.values(), passes.shape, strict=True):
            cell = f"({cell}) * {size} + {table}.{ROW}"
        combinations = ", ".join(["(SELECT 1)", *tables.values()])
        passes.flat[session.column(f"SELECT {cell} FROM {combinations} WHERE {sql(copy)}")] = True

        def chance(binding: Binding) -> np.ndarray:
            return passes[tuple(places[variable][binding[variable]] for variable in columns)]

        return Test(tuple(columns), chance)
