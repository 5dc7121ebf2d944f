"""Translate the FROM and WHERE of one SELECT into a conjunction."""

from collections.abc import Iterator

from sqlglot import exp

from latentdb.errors import Error
from latentdb.queries.catalog import Catalog, Lookup, named
from latentdb.queries.conditions import Column, Conditions, allow, constant, unsupported
from latentdb.queries.logic import Atom, Negation, Part, Test, Variable, narrow


class Scope:
    """A SELECT's columns, its own variables, and the parts that hold for each of its rows."""

    def __init__(self, select: exp.Expr, catalog: Catalog, outer: "Scope | None" = None):
        self._catalog, self._outer = catalog, outer
        self._tables: list[tuple[Lookup, list[Column]]] = []
        self._names: list[tuple[str, str, Column]] = []
        """Table alias, name and column, for all that SQL can name."""
        self._shadowed: list[Column] = []
        """The right-hand columns of USING, which need their table's name."""
        self.variables: list[Variable] = []

        if (start := select.args.get("from_")) is None:
            raise unsupported("SELECT without FROM")
        self._add_table(start.this)
        conditions = [c for join in select.args.get("joins") or () for c in self._add_join(join)]
        if where := select.args.get("where"):
            conditions += _conjuncts(where.this)
        # Joins come first, because they change the variables that the other parts refer to.
        conditions = [condition for condition in conditions if not self._unify(condition)]
        parts = [_membership(*table) for table in self._tables]
        self._existential: list[Variable] = []
        parts += [part for condition in conditions for part in self._parts(condition)]
        self.parts = narrow(parts, self.variables)
        for lookup, keys in self._tables:
            variables = [key.variables[0] for key in keys]
            for key, variable in enumerate(variables):
                if variable in self.variables:
                    variable.labels = lookup.possible(key, [v.labels for v in variables])

    def column(self, node: exp.Expr) -> Column:
        node = node.unnest()
        if not isinstance(node, exp.Column) or node.is_star:
            raise unsupported(f"{node.key.upper()} in `{node.sql()}`")
        allow(node, "this", "table")
        scope: Scope | None = self
        while scope:
            visible = scope._visible(node.table)
            if matches := named(node.name, visible):
                if len(matches) > 1:
                    raise Error(f"Column {node.sql()} is ambiguous; write TABLE.{node.name}.")
                return matches[0]
            scope = None if node.table and visible else scope._outer
        names = ", ".join(f"{alias}.{name}" for alias, name, _ in self._names)
        hint = (
            "ORDER BY can use it" if node.name == "probability" else "labels take 'single quotes'"
        )
        raise Error(f"There is no column {node.sql()} ({hint}). The columns are: {names}.")

    def has(self, name: str) -> bool:
        return bool(named(name, self._visible("")))

    def star(self, table: str) -> list[tuple[str, Column]]:
        """What `*` or `table.*` selects, each with its table's alias."""
        visible = [column for _, column in self._visible(table)]
        if not visible:
            raise Error(f"There is no table {table!r} in FROM; add it, or use its alias.")
        return [(alias, c) for alias, name, c in self._names if c in visible and name == c.name]

    def _visible(self, table: str) -> list[tuple[str, Column]]:
        if table:
            return named(table, ((alias, (name, column)) for alias, name, column in self._names))
        return [(name, column) for _, name, column in self._names if column not in self._shadowed]

    def _add_table(self, node: exp.Expr) -> str:
        if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier):
            raise unsupported(f"A subquery or function in FROM, `{node.sql()}`,")
        allow(node, "this", "db", "alias")
        if node.args.get("alias"):
            allow(node.args["alias"], "this")
        alias = node.alias_or_name
        if any(alias == other for other, _, _ in self._names):
            raise Error(f"{alias} occurs twice in FROM; give each an alias: {alias} a, {alias} b.")
        lookup, relation = self._catalog.find(node.name, node.db)
        table = lookup.table
        variables = [Variable(self._catalog.ids[domain]) for domain in table.domains]
        columns = [
            Column(name, lookup, domain, (variable,))
            for name, domain, variable in zip(table.keys, table.domains, variables, strict=True)
        ]
        self.variables += variables
        self._tables.append((lookup, columns))
        if relation is not None and table.relation is not None:
            variables[table.relation].labels = variables[table.relation].labels[[relation]]
            columns = [columns[key] for key in table.entity_keys]
        names = [(column.name, column) for column in columns]
        roles = ("subject", "object")
        if relation is not None and len(columns) == 2 and not any(named(r, names) for r in roles):
            names += zip(roles, columns, strict=True)
        if table.kind in ("counts", "measurements"):
            value = Column(table.value or "value", lookup, None, tuple(variables))
            names.append((value.name, value))
        self._names += [(alias, name, column) for name, column in names]
        return alias

    def _add_join(self, join: exp.Join) -> list[exp.Expr]:
        if join.side or join.method or join.kind not in ("", "INNER", "CROSS"):
            raise unsupported(" ".join(filter(None, [join.method, join.side, join.kind, "JOIN"])))
        allow(join, "this", "on", "using", "kind")
        shared = [(n.name, self.column(exp.column(n.name))) for n in join.args.get("using") or ()]
        alias = self._add_table(join.this)
        conditions = list(_conjuncts(join.args["on"])) if join.args.get("on") else []
        for name, left in shared:
            owner = next(owner for owner, _, column in self._names if column is left)
            conditions.append(exp.column(name, owner).eq(exp.column(name, alias)))
            self._shadowed.append(self.column(exp.column(name, alias)))
        return conditions

    def _unify(self, condition: exp.Expr) -> bool:
        """Make two equated keys one variable, if either belongs to this SELECT."""
        sides = [side for side in condition.iter_expressions() if isinstance(side, exp.Column)]
        if not isinstance(condition, exp.EQ) or len(sides) < 2:
            return False
        keys = [c.variables[0] for c in map(self.column, sides) if c.domain is not None]
        keys.sort(key=lambda variable: variable in self.variables)
        if len(keys) < 2 or keys[1] not in self.variables:
            return False
        kept, merged = keys
        if kept is not merged:
            self.variables.remove(merged)
            for _, _, column in self._names:
                column.variables = tuple(kept if v is merged else v for v in column.variables)
        return True

    def _parts(self, condition: exp.Expr) -> list[Part]:
        negated = isinstance(condition, exp.Not)
        exists = condition.this.unnest() if negated else condition
        if not isinstance(exists, exp.Exists):
            return [Conditions(self._catalog, self.column).test(condition)]
        select = exists.this.unnest()
        if not isinstance(select, exp.Select):
            raise unsupported(f"{select.key.upper()} inside EXISTS")
        allow(select, "expressions", "distinct", "from", "joins", "where")
        inner = Scope(select, self._catalog, self)
        for item in select.expressions:
            if not item.is_star and constant(item.unalias()) is None:
                inner.column(item.unalias())
        own = inner.variables + inner._existential
        if negated:
            return [Negation(inner.parts, tuple(own))]
        self._existential += own
        return list(inner.parts)


def _conjuncts(node: exp.Expr) -> Iterator[exp.Expr]:
    node = node.unnest()
    if isinstance(node, exp.And):
        for operand in node.flatten():
            yield from _conjuncts(operand)
    else:
        yield node


def _membership(lookup: Lookup, keys: list[Column]) -> Part:
    """That the keys are a row of their table. Rows of counts and measurements are certain."""
    variables = tuple(key.variables[0] for key in keys)
    if lookup.table.kind in ("facts", "classes"):
        return Atom(lookup, variables)
    return Test(variables, lambda binding: lookup.exists([binding[v] for v in variables]))
