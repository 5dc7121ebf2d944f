"""Questions about the parts of a parsed query."""

from collections.abc import Iterator

from sqlglot import exp

DIALECT = "duckdb"


def sql(node: exp.Expr) -> str:
    return node.sql(DIALECT)


def conjuncts(node: exp.Expr | None) -> Iterator[exp.Expr]:
    if isinstance(node, exp.Where | exp.Having | exp.Paren):
        yield from conjuncts(node.this)
    elif isinstance(node, exp.And):
        for operand in node.flatten(unnest=False):
            yield from conjuncts(operand)
    elif node is not None:
        yield node


def branches(node: exp.Expr) -> list[exp.Select]:
    """The SELECTs that set operations combine."""
    if isinstance(node, exp.SetOperation):
        return branches(node.this) + branches(node.expression)
    return [node] if isinstance(node, exp.Select) else branches(node.this) if node.this else []


def inside(node: exp.Expr, *kinds: type[exp.Expr]) -> list[exp.Expr]:
    """The nodes of these kinds, apart from those in subqueries."""
    found = node.walk(prune=lambda other: other is not node and isinstance(other, exp.Query))
    return [other for other in found if isinstance(other, kinds)]


def distinct_on(select: exp.Expr) -> bool:
    distinct = select.args.get("distinct")
    return isinstance(distinct, exp.Distinct) and bool(distinct.args.get("on"))


def is_grouped(select: exp.Select) -> bool:
    aggregates = inside(select, exp.AggFunc)
    windowed = (
        isinstance(node.find_ancestor(exp.Window, exp.Select), exp.Window) for node in aggregates
    )
    return bool(select.args.get("group")) or not all(windowed)


def group_keys(node: exp.Expr | None) -> list[exp.Expr]:
    if isinstance(
        node, exp.Group | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple | exp.Paren
    ):
        return [key for part in node.iter_expressions() for key in group_keys(part)]
    return [] if node is None else [node]


def sees_stored(column: exp.Expr) -> bool:
    """Whether it is under IS NULL, COUNT or COALESCE, which do not see a blank's drawn value."""
    node = column.parent
    if isinstance(node, exp.Count):
        return True
    while not isinstance(node, exp.Predicate | exp.AggFunc | exp.Case | exp.If | exp.Query | None):
        if node.meta_get("written"):
            return True
        node = node.parent
    return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
