"""Run a whole statement: its select list, UNION, aggregates, ORDER BY and LIMIT."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import sqlglot
from sqlglot import exp

from latentdb.errors import Error
from latentdb.queries.catalog import Catalog, named, ordinals
from latentdb.queries.conditions import Column, allow, constant, unsupported
from latentdb.queries.inference import Answers, infer
from latentdb.queries.logic import Binding, Conjunction, Test, Variable, substitute
from latentdb.queries.scope import Scope

BODY = ("expressions", "distinct", "from", "joins", "where")
ENDING = ("order", "limit", "offset")
MEASURES = ("probability", "standard_error", "error_bound")


@dataclass(frozen=True)
class Output:
    """An item of the select list: a column, a constant, an aggregate or the probability."""

    name: str
    node: exp.Expr
    column: Column | None = None

    @property
    def is_probability(self) -> bool:
        return self.column is None and isinstance(self.node, exp.Column)

    @property
    def order(self) -> str | None:
        return None if self.column is None or self.column.domain is None else self.column.order


def run(sql: str, catalog: Catalog, seed: int) -> pd.DataFrame:
    statement = _parse(sql)
    selects = _selects(statement, ENDING)
    scopes = [Scope(select, catalog) for select in selects]
    lists = list(map(_outputs, selects, scopes))
    outputs, scope = lists[0], scopes[0]
    ascending = _ordering(statement, outputs, scope)
    start, count = _count(statement, "offset") or 0, _count(statement, "limit")
    if len(selects) > 1:
        outputs, answers = _union(scopes, lists, seed)
        frame = _frame(outputs, answers, catalog)
    elif selects[0].args.get("group") or any(isinstance(o.node, exp.AggFunc) for o in outputs):
        frame = _aggregate(selects[0], scope, outputs, catalog, seed)
    else:
        columns = [output.column for output in outputs if output.column]
        if selects[0].args.get("distinct"):
            _require_keys(columns, "DISTINCT")
        frame = _frame(outputs, infer(_head(columns), [scope.parts], seed, prune=True), catalog)
    ordered = {o.name: o.column for o in outputs if o.column and o.order}

    def by_value(column: pd.Series) -> Any:
        if (key := ordered.get(column.name)) is None or key.domain is None:
            return column
        # It may take all the labels to tell a date's day from its month.
        labels = np.append(column.to_numpy(object), key.domain.labels)
        return pd.Series(ordinals(labels, key.order)[: len(column)])

    unused = [name for name in MEASURES[1:] if not frame[name].any()]
    frame = frame.sort_values(
        list(ascending), ascending=list(ascending.values()), key=by_value, kind="stable"
    )
    return frame.drop(columns=unused).iloc[start:].iloc[:count].reset_index(drop=True)


def _parse(sql: str) -> exp.Expr:
    try:
        statements = [s for s in sqlglot.parse(sql) if s and not isinstance(s, exp.Semicolon)]
    except sqlglot.ParseError as error:
        place = "at line {line}, column {col}, near {highlight!r}"
        where = place.format(**error.errors[0]) if error.errors else f"({error})"
        raise Error(f"The SQL does not parse {where}. Put odd names in double quotes.") from None
    except sqlglot.TokenError:
        raise Error("The SQL does not parse; check that every quote is closed.") from None
    if len(statements) != 1:
        raise Error(f"Give one SELECT statement, not {len(statements)}.")
    return statements[0]


def _selects(node: exp.Expr, ending: Sequence[str] = ()) -> list[exp.Select]:
    if isinstance(node, exp.Subquery):
        allow(node, "this", *ending)
        return _selects(node.this)
    if isinstance(node, exp.Union):
        if not node.args.get("distinct"):
            raise unsupported("UNION ALL")
        allow(node, "this", "expression", "distinct", *ending)
        return _selects(node.this) + _selects(node.expression)
    if not isinstance(node, exp.Select):
        raise unsupported(node.key.upper())
    allow(node, *BODY, *ending, *(["group"] if ending else []))
    if node.args.get("distinct"):
        allow(node.args["distinct"])
    return [node]


def _outputs(select: exp.Select, scope: Scope) -> list[Output]:
    outputs: list[Output] = []
    for item in select.expressions:
        node = item.unalias().unnest()
        if isinstance(node, exp.Star | exp.Column) and node.is_star:
            allow(node if isinstance(node, exp.Star) else node.this)
            columns = scope.star(node.text("table"))
            outputs += [Output(c.name, exp.column(c.name, alias), c) for alias, c in columns]
        elif isinstance(node, exp.Count | exp.Sum):
            outputs.append(Output(item.alias or node.key, node))
        elif (text := constant(node)) is not None:
            outputs.append(Output(item.alias or text, node))
        elif node.sql().lower().strip('"') == "probability" and not scope.has(node.name):
            outputs.append(Output(item.alias or "probability", node))
        else:
            column = scope.column(node)
            outputs.append(Output(item.alias or node.name, node, column))
    names = [output.name for output in outputs]
    outputs = [replace(o, name=o.node.sql()) if names.count(o.name) > 1 else o for o in outputs]
    names = [o.name for o in outputs if not (o.is_probability and o.name == "probability")]
    names += MEASURES
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise Error(f"The result would have two columns named {repeated}; rename one with AS.")
    return outputs


def _head(columns: Sequence[Column]) -> list[Variable]:
    return list(dict.fromkeys(variable for column in columns for variable in column.variables))


def _determined(column: Column, head: Sequence[Variable]) -> bool:
    return all(variable in head or len(variable.labels) == 1 for variable in column.variables)


def _require_keys(columns: Sequence[Column], clause: str) -> None:
    """Rows are told apart by their keys, so equal values cannot be merged."""
    keys = _head([column for column in columns if column.domain is not None])
    for column in columns:
        if not _determined(column, keys):
            raise Error(
                f"{clause} on the value {column.name} needs its table's keys too: "
                f"add or fix each of {', '.join(column.lookup.table.keys)}."
            )


def _frame(outputs: Sequence[Output], answers: Answers, catalog: Catalog) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for output in outputs:
        if output.column:
            values = output.column.term(catalog, None)(answers.rows)
        else:
            values = answers.probability if output.is_probability else constant(output.node)
        columns[output.name] = np.broadcast_to(values, len(answers.probability))
    return pd.DataFrame(columns | {name: getattr(answers, name) for name in MEASURES})


def _union(
    scopes: Sequence[Scope], lists: Sequence[list[Output]], seed: int
) -> tuple[list[Output], Answers]:
    if len(set(map(len, lists))) > 1:
        raise Error("Each SELECT of a UNION must have the same number of columns.")
    branches: list[Conjunction] = [scope.parts for scope in scopes]
    renamed: list[dict[Variable, Variable]] = [{} for _ in scopes]
    outputs = []
    for items in zip(*lists, strict=True):
        texts = {constant(item.node) for item in items}
        if all(item.is_probability for item in items) or (len(texts) == 1 and None not in texts):
            outputs.append(items[0])
            continue
        columns = [i.column for i in items if i.column and i.column.domain is not None]
        if len(columns) < len(items):
            raise unsupported(f"UNION of values, constants or aggregates ({items[0].name})")
        new = Variable(np.unique(np.concatenate([c.variables[0].labels for c in columns])))
        for at, (old,) in enumerate(column.variables for column in columns):
            if (first := renamed[at].setdefault(old, new)) is new:
                branches[at] = substitute(branches[at], old, new)
            else:
                branches[at] = [*branches[at], _equal(first, new)]
        # Labels of mixed orders sort as text.
        plain = min(columns, key=lambda column: column.order is not None)
        outputs.append(replace(items[0], column=replace(plain, variables=(new,))))
    head = _head([output.column for output in outputs if output.column])
    return outputs, infer(head, branches, seed, prune=True)


def _equal(a: Variable, b: Variable) -> Test:
    return Test((a, b), lambda binding: binding[a] == binding[b])


def _aggregate(
    select: exp.Select, scope: Scope, outputs: list[Output], catalog: Catalog, seed: int
) -> pd.DataFrame:
    """Expectations are linear: each is a sum over rows of probability times weight."""
    if select.args.get("distinct"):
        raise unsupported("SELECT DISTINCT with GROUP BY or aggregates")
    group = select.args.get("group") or exp.Group()
    allow(group, "expressions")
    keys = []
    for node in group.expressions:
        output = _referenced(node, outputs, scope)
        keys.append(output.column if output and output.column else scope.column(node))
    _require_keys(keys, "GROUP BY")
    head = _head(keys)
    for output in outputs:
        if output.column and not _determined(output.column, head):
            raise Error(f"{output.name} is selected beside an aggregate; add it to GROUP BY.")

    def index(answers: Answers) -> pd.Index:
        count = len(answers.probability)
        ids = [np.zeros(count, int), *(answers.rows[v] for v in head if v in answers.rows)]
        return pd.MultiIndex.from_arrays(ids)

    # Without GROUP BY there is one row, in every world.
    groups = Answers(Binding(), np.ones(1), np.zeros(1), np.zeros(1))
    if keys:
        groups = infer(head, [scope.parts], seed, prune=False)
    frame = _frame(outputs, groups, catalog)
    for output in (output for output in outputs if isinstance(output.node, exp.AggFunc)):
        counted, summed = _argument(output.node, scope)
        rows = infer([*head, *counted], [scope.parts], seed, prune=False)
        weight = summed.term(catalog, "number")(rows.rows) if summed else 1.0
        terms = {"mean": weight * rows.probability, "error": abs(weight) * rows.standard_error}
        sums = pd.DataFrame(terms).groupby(index(groups).get_indexer(index(rows))).sum()
        sums = sums.reindex(frame.index, fill_value=0.0)
        frame[output.name] = sums["mean"]
        if sums["error"].any():
            frame[f"{output.name}_standard_error"] = sums["error"]
    return frame


def _argument(node: exp.Expr, scope: Scope) -> tuple[list[Variable], Column | None]:
    """The variables that an aggregate ranges over, and the column that it sums."""
    allow(node, "this", "big_int")
    argument = node.this
    if argument is None:
        raise Error(f"{node.sql()} needs an argument: a column, or * for COUNT.")
    if isinstance(argument, exp.Distinct):
        columns = [scope.column(item) for item in argument.expressions]
        if isinstance(node, exp.Sum) or any(column.domain is None for column in columns):
            raise unsupported(f"`{node.sql()}`")
        return _head(columns), None
    if isinstance(node, exp.Count):
        if not isinstance(argument, exp.Star) and constant(argument) is None:
            scope.column(argument)
        return scope.variables, None
    column = scope.column(argument)
    if column.order != "number":
        raise Error(f"SUM needs numbers, and {column.name} holds other labels; try COUNT.")
    return scope.variables, column


def _referenced(node: exp.Expr, outputs: Sequence[Output], scope: Scope) -> Output | None:
    """The selected item that an ORDER BY or GROUP BY term means."""
    if node.is_int:
        if not 1 <= int(node.sql()) <= len(outputs):
            raise Error(f"There is no column {node.sql()}; {len(outputs)} are selected.")
        return outputs[int(node.sql()) - 1]
    if not isinstance(node, exp.Column):
        return next((o for o in outputs if o.node.sql().lower() == node.sql().lower()), None)
    if not node.table and (matches := named(node.name, ((o.name, o) for o in outputs))):
        return matches[0]
    wanted = scope.column(node)
    alike = (o for o in outputs if o.column and o.column.variables == wanted.variables)
    return next((o for o in alike if o.column and o.column.domain is wanted.domain), None)


def _ordering(statement: exp.Expr, outputs: list[Output], scope: Scope) -> dict[str, bool]:
    """Column names, each with whether it ascends: ORDER BY, then descending probability."""
    ascending: dict[str, bool] = {}
    for term in (statement.args.get("order") or exp.Order()).expressions:
        name = term.this.name.lower()
        if not (isinstance(term.this, exp.Column) and not term.this.table and name in MEASURES):
            if (output := _referenced(term.this, outputs, scope)) is None:
                raise Error(f"ORDER BY {term.this.sql()} needs it among the selected columns.")
            name = output.name
        ascending.setdefault(name, not term.args.get("desc"))
    ascending.setdefault("probability", False)
    return ascending


def _count(statement: exp.Expr, clause: str) -> int | None:
    if (node := statement.args.get(clause)) is None:
        return None
    allow(node, "expression")
    if not node.expression.sql().isdecimal():
        raise Error(f"{clause.upper()} needs a whole number, not {node.expression.sql()}.")
    return int(node.expression.sql())
