"""Columns, and the certain conditions on them: comparisons joined by AND, OR and NOT."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc
from sqlglot import exp

from latentdb.errors import Error
from latentdb.queries.catalog import Catalog, Lookup, ordinals
from latentdb.queries.logic import Binding, Test, Variable
from latentdb.readers.text.column import strings
from latentdb.readers.text.dates import DATE_LIKE, in_doubt, written_times
from latentdb.spelling import nearest
from latentdb.tables import Domain

Term = Callable[[Binding], Any]
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}


def unsupported(what: str) -> Error:
    return Error(
        f"{what} is not supported. A query may use SELECT [DISTINCT], inner joins, WHERE with "
        "comparisons, [NOT] EXISTS, UNION, COUNT and SUM with GROUP BY, ORDER BY and LIMIT."
    )


def allow(node: exp.Expr, *clauses: str) -> None:
    """Refuse every other clause of the node, so that none is silently ignored."""
    for name, clause in node.args.items():
        if clause and name.rstrip("_") not in clauses:
            first = clause[0] if isinstance(clause, list) else clause
            text = first.sql() if isinstance(first, exp.Expr) else node.sql()
            raise unsupported(f"{name.rstrip('_').upper()} in `{text}`")


def constant(node: exp.Expr) -> str | None:
    """The text of a constant."""
    node = node.unnest()
    if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        return constant(node.this)
    if isinstance(node, exp.Boolean) or node.is_number:
        return node.sql().lower()
    return node.name if node.is_string else None


@dataclass(eq=False)
class Column:
    """A key, with its domain and one variable; or a value, with all its table's variables."""

    name: str
    lookup: Lookup
    domain: Domain | None
    variables: tuple[Variable, ...]

    @cached_property
    def order(self) -> str | None:
        if self.domain is None:
            return "number"
        # A domain that has grown out of sequence has no order of its own, yet holds dates.
        if self.domain.order is None and written_times(strings(self.domain.labels)) is not None:
            return "date"
        return self.domain.order

    def ids(self, binding: Binding) -> Any:
        return binding[self.variables[0]]

    def term(self, catalog: Catalog, order: str | None) -> Term:
        """The column as text, or as numbers in its own order."""
        if self.domain is None:
            return lambda binding: self.lookup.answers([binding[v] for v in self.variables])
        values = catalog.labels
        if order:
            values = catalog.by_id(self.domain, ordinals(self.domain.labels, order), np.nan)
        return lambda binding: values[self.ids(binding)]


@dataclass(frozen=True)
class Conditions:
    catalog: Catalog
    column: Callable[[exp.Expr], Column]

    def test(self, node: exp.Expr) -> Test:
        term = self._term(node)
        variables = (v for name in node.find_all(exp.Column) for v in self.column(name).variables)
        return Test(tuple(dict.fromkeys(variables)), lambda binding: np.asarray(term(binding)))

    def _term(self, node: exp.Expr) -> Term:
        node = node.unnest()
        if isinstance(node, exp.Boolean):
            return lambda binding: node.this
        if isinstance(node, exp.Not):
            term = self._term(node.this)
            return lambda binding: np.logical_not(term(binding))
        if isinstance(node, exp.And | exp.Or):
            terms = [self._term(operand) for operand in node.flatten()]
            return _combined(np.logical_and if isinstance(node, exp.And) else np.logical_or, terms)
        if isinstance(node, exp.Between):
            allow(node, "this", "low", "high")
            ends = (operator.ge, node.args["low"]), (operator.le, node.args["high"])
            return _combined(np.logical_and, [self._compare(node.this, *end) for end in ends])
        if isinstance(node, exp.In) and node.expressions:
            terms = [self._compare(node.this, operator.eq, item) for item in node.expressions]
            return _combined(np.logical_or, terms)
        if type(node) in COMPARISONS:
            return self._compare(node.this, COMPARISONS[type(node)], node.expression)
        place = " inside OR or NOT (...)" if isinstance(node, exp.Exists) else ""
        raise unsupported(f"{node.key.upper()}{place} in `{node.sql()}`")

    def _compare(self, left: exp.Expr, compare: Any, right: exp.Expr) -> Term:
        left, right = left.unnest(), right.unnest()
        sides = [self.column(n) if (text := constant(n)) is None else text for n in (left, right)]
        columns = [side for side in sides if isinstance(side, Column)]
        orders = {column.order for column in columns}
        if not columns:
            orders = {"number" if left.is_number and right.is_number else None}
        order = orders.pop() if len(orders) == 1 else None
        domains = [column.domain for column in columns if column.domain is not None]
        if compare in (operator.eq, operator.ne) and domains and len(domains) == len(columns):
            if len(columns) == 2:
                return lambda binding: compare(columns[0].ids(binding), columns[1].ids(binding))
            (text,) = (side for side in sides if isinstance(side, str))
            equal = self._equal_to(columns[0], domains[0], text)
            return lambda binding: compare(equal[columns[0].ids(binding)], True)
        if order is None and (len(domains) < len(columns) or left.is_number or right.is_number):
            raise Error(f"Cannot compare {left.sql()} with {right.sql()}: only one is a number.")
        if order is None:
            _check_text_order(sides, [left, right])
        a, b = (
            side.term(self.catalog, order) if isinstance(side, Column) else _fixed(side, order)
            for side in sides
        )
        return lambda binding: compare(a(binding), b(binding))

    def _equal_to(self, column: Column, domain: Domain, text: str) -> Any:
        """By id: the label with this spelling or, failing that, the labels with this value."""
        equal = domain.labels == text
        if not equal.any() and column.order:
            equal = ordinals(domain.labels, column.order) == _fixed(text, column.order)(Binding())
        if not equal.any():
            hint = nearest(text, domain.labels) or " Labels are matched as they were read."
            raise Error(f"Column {column.name} has no label {text!r}.{hint}")
        return self.catalog.by_id(domain, equal, False)


def _check_text_order(sides: list[Column | str], nodes: list[exp.Expr]) -> None:
    """Refuse to compare a date as text, unless everything is in one form that sorts as dates do."""
    columns = {s: s.domain.labels for s in sides if isinstance(s, Column) and s.domain}
    constants = [side for side in sides if isinstance(side, str)]
    texts = strings(np.concatenate([np.array(constants, object), *columns.values()]))
    shapes = pc.unique(pc.replace_substring_regex(texts, r"\d", "0")).to_pylist()
    if len(shapes) == 1 and re.fullmatch(r"0000([-/]00){1,2}([T ][0:.]+)?", shapes[0]):
        return
    dated = any(isinstance(node, exp.Cast) for node in nodes) or any(
        DATE_LIKE.fullmatch(side.strip()) if isinstance(side, str) else side.order == "date"
        for side in sides
    )
    for column, labels in columns.items():
        if column.order == "date":
            continue
        if in_doubt(strings(labels)):
            raise Error(
                f"The dates of {column.name} may have their day or their month first, or fit no "
                "one spelling, so they cannot be compared. Write them as 2024-01-31 in the data."
            )
        if dated:
            odd = next((label for label in labels if not DATE_LIKE.fullmatch(label)), labels[0])
            raise Error(
                f"Cannot compare {column.name} with a date: its label {odd!r} is not a date in a "
                "known spelling. Write all its labels as 2024-01-31 in the data."
            )


def _fixed(text: str, order: str | None) -> Term:
    (value,) = ordinals(np.array([text], object), order)
    if order and np.isnan(value):
        example = "12.5" if order == "number" else "'2024-01-31'"
        raise Error(f"Cannot compare a column of {order}s with {text!r}; write one like {example}.")
    return lambda binding: value


def _combined(connective: np.ufunc, terms: list[Term]) -> Term:
    return lambda binding: reduce(connective, (term(binding) for term in terms))
