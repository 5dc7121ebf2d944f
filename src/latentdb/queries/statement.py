"""A parsed SELECT: the tables that it uses, and where each of its columns comes from."""

from dataclasses import dataclass, field

import duckdb
import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.schema import MappingSchema

from latentdb.errors import Error
from latentdb.queries.catalog import Blanks, Catalog, Rows, View
from latentdb.queries.syntax import DIALECT, branches, is_grouped, sees_stored, sql
from latentdb.spelling import quoted
from latentdb.tables import Box, Domain

_normalize = sqlglot.Dialect.get_or_raise(DIALECT).normalize_identifier
OUR_FUNCTIONS = ("all_cells", "true_cells")
ROW_MAKERS = ("unnest", "json_each", "json_tree")
"""With `range` and `generate_series`, the only table functions of DuckDB that a query may call."""
ROLES = "subject", "object"
UNNAMED = exp.Star, exp.Columns, exp.PositionalColumn, exp.TableColumn, exp.Pivot
POSITION = "__position"


@dataclass(eq=False)
class Use:
    """One mention of a table in FROM."""

    node: exp.Table
    view: View
    rows: Rows
    columns: dict[str, str]
    """By its name in this query, each column of the rows, or of the data if it was left out."""
    written: str | None
    """The table's name in the query's text, if that is one plain name."""
    stored: str = ""
    """Where DuckDB holds the rows."""
    read: set[str] = field(default_factory=set)
    """The columns whose values are read, beyond whether they are blank."""
    blanks: dict[str, Blanks] = field(default_factory=dict)
    """Those that the query can reach in the columns that it reads."""
    boxes: list[Box] = field(default_factory=list)
    """The cells that the query can reach, where unlisted facts among them may be true."""

    @property
    def is_uncertain(self) -> bool:
        return bool(self.blanks or self.boxes)

    @property
    def shown(self) -> str:
        return ", ".join(f"{quoted(own)} AS {quoted(name)}" for name, own in self.columns.items())

    def stand_for(self, select: str) -> None:
        self.node.set("this", exp.Var(this=f"({select})"))


@dataclass(frozen=True)
class Origin:
    """The column of a table that a name leads to, through subqueries that only pass it on."""

    use: Use
    column: str
    through: tuple[exp.Expr, ...] = ()

    @property
    def domain(self) -> Domain | None:
        found = (table.domain_of.get(self.column) for table in self.use.view.tables)
        return next((domain for domain in found if domain is not None), None)

    @property
    def has_drawn_numbers(self) -> bool:
        return self.column in self.use.blanks and self.use.blanks[self.column].outcomes is None


class Statement:
    """`tree` has its stars expanded, and each column qualified by its table's alias."""

    def __init__(self, text: str, catalog: Catalog, has_data: bool) -> None:
        self.text, tree = text, _parse(text)
        self.is_rewritten = False
        """Whether the text no longer says what DuckDB must run."""
        self._spelling = {name.name.lower(): name.name for name in tree.find_all(exp.Identifier)}
        self._catalog, self._has_data = catalog, has_data
        self._is_natural = any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
        self.uses = [self._use(node) for node in list(tree.find_all(exp.Table)) if _is_ours(node)]
        self.has_star = any(
            item.is_star for select in branches(tree)[:1] for item in select.selects
        )
        self.tree = self._qualified(tree)
        self._scopes = {id(scope.expression): scope for scope in traverse_scope(self.tree)}
        self.unnamed = [
            n for n in self.tree.find_all(*UNNAMED) if not isinstance(n.parent, exp.Count)
        ]
        """What reads columns without naming them, so that they cannot be traced."""
        for use in self.uses:
            if any(node.parent_select is use.node.parent_select for node in self.unnamed):
                use.read = set(use.columns.values())
        self.reads: list[tuple[exp.Column, Origin]] = []
        for column in self.tree.find_all(exp.Column):
            if not self._passes_on(column) and (origin := self.origin(column)):
                self.reads.append((column, origin))
                origin.use.read |= set() if sees_stored(column) else {origin.column}

    def _use(self, node: exp.Table) -> Use:
        function, name, owner = "", node.name, node.db if node.db.lower() != "main" else ""
        if isinstance(node.this, exp.Anonymous):
            function, arguments = node.this.name.lower(), node.this.expressions
            if len(arguments) != 1 or not isinstance(arguments[0], exp.Column | exp.Literal):
                raise Error(f"{function} takes the name of one table: {function}(ratings).")
            name, owner = arguments[0].name, arguments[0].text("table")
        view = self._catalog.find(name, owner, function)
        rows = self._catalog.rows(view)
        # A key that numbers the rows is no column of the user's, so `*` leaves it out.
        own = rows.values.column_names
        fields = view.records.fields if view.records else own
        columns = {
            column: column
            for column in dict.fromkeys([*fields, *own])
            if column.lower() in self._spelling
            or (column in fields and (column in own or self._has_data or self._is_natural))
        }
        if view.relation is not None:
            columns = self._with_roles(columns, view)
        if not node.alias:
            node.set("alias", exp.TableAlias(this=exp.to_identifier(name, quoted=True)))
        renamed = [*node.alias_column_names, *list(columns)[len(node.alias_column_names) :]]
        self.is_rewritten |= bool(node.alias_column_names)
        node.args["alias"].set("columns", None)
        columns = dict(zip(renamed, columns.values(), strict=False))
        return Use(node, view, rows, columns, None if function or node.db else name)

    def _with_roles(self, columns: dict[str, str], view: View) -> dict[str, str]:
        """A relation's two keys answer to `subject` and `object`, whatever they are called."""
        keys = list(view.keys)
        if len(keys) != 2 or {*ROLES} & {column.lower() for column in columns}:
            return columns
        roles = dict(zip(keys, ROLES, strict=True))
        return {
            name: column
            for column in columns
            for name in [n for n in (column, roles.get(column, "")) if n.lower() in self._spelling]
            or [column]
        }

    def _qualified(self, tree: exp.Query) -> exp.Query:
        _mark(tree)
        schema: dict[str, object] = {}
        for number, use in enumerate(self.uses):
            use.node.set("this", exp.to_identifier(f"__use{number}"))
            use.node.set("db", None)
            names = (_normalize(exp.to_identifier(name)).name for name in use.columns)
            schema[use.node.name] = dict.fromkeys(names, "unknown")
        try:
            tree = qualify(
                tree,
                DIALECT,
                schema=MappingSchema(schema, dialect=DIALECT, normalize=False),
                allow_partial_qualification=True,
                validate_qualify_columns=False,
            )
        except sqlglot.errors.SqlglotError as error:
            raise Error(f"The SQL names something unclear: {error}.") from None
        # USING became COALESCE(left, right), which only a right or full join needs.
        for node in list(tree.find_all(exp.Coalesce)):
            joins = (node.parent_select or tree).args.get("joins") or ()
            if not node.meta_get("written") and all(join.side in ("", "LEFT") for join in joins):
                node.replace(node.this)
        for alias in list(tree.find_all(exp.Alias)):  # DuckDB's error is clearer without `x AS x`.
            if isinstance(alias.this, exp.Column) and alias.this.parts == [alias.args["alias"]]:
                alias.replace(alias.this)
        self._uses = {id(use.node): use for use in self.uses}
        return tree

    def source(self, column: exp.Column) -> Use | Scope | None:
        """The table or subquery that a column belongs to."""
        node: exp.Expr | None = column
        while node and (node := node.find_ancestor(exp.Select)):
            if (scope := self._scopes.get(id(node))) and column.table in dict(scope.references):
                found = scope.sources.get(column.table)
                return found if isinstance(found, Scope) else self._uses.get(id(found))
        return None

    def sources(self, select: exp.Select) -> list[Use | exp.Expr]:
        """The tables in a SELECT's FROM, and for a subquery or WITH clause its definition."""
        scope = self._scopes.get(id(select))
        found = [source for _, source in scope.selected_sources.values()] if scope else []
        return [s.expression if isinstance(s, Scope) else self._uses.get(id(s), s) for s in found]

    def definitions(self, column: exp.Column) -> list[exp.Expr]:
        """What a subquery selects under this column's name, in each of its branches."""
        scope = self.source(column)
        selects = branches(scope.expression) if isinstance(scope, Scope) else []
        names = selects[0].named_selects if selects else []
        at = names.index(column.name) if column.name in names else None
        return [s.selects[at].unalias() for s in selects if at is not None and at < len(s.selects)]

    def origin(self, column: exp.Expr) -> Origin | None:
        if not isinstance(column, exp.Column):
            return None
        if isinstance(use := self.source(column), Use):
            own = (own for name, own in use.columns.items() if name.lower() == column.name.lower())
            return next((Origin(use, name) for name in own), None)
        for inner in self.definitions(column):
            if self._passes_on(inner) and (origin := self.origin(inner)):
                return Origin(origin.use, origin.column, (*origin.through, inner))
        return None

    def _passes_on(self, column: exp.Expr) -> bool:
        """Whether a subquery in FROM or WITH merely hands this column to its users."""
        select = column.parent.parent if isinstance(column.parent, exp.Alias) else None
        if not isinstance(select, exp.Select) or (scope := self._scopes.get(id(select))) is None:
            return False
        merges = select.args.get("distinct") or select.args.get("order") or is_grouped(select)
        return (scope.is_cte or scope.is_derived_table) and not (merges or self.unnamed)

    def keys(self) -> dict[str, Domain]:
        """The result's columns that hold labels."""
        origins = (self.origin(item.unalias()) for item in branches(self.tree)[0].selects)
        found = zip(self.names(), origins, strict=True)
        return {name: own.domain for name, own in found if own and own.domain is not None}

    def names(self) -> list[str]:
        """The result's columns, as the query or else the tables spell them."""
        items = branches(self.tree)[0].selects

        def spelled(item: exp.Expr) -> str:
            name, origin = item.alias_or_name.lower(), self.origin(item.unalias())
            if origin and name in (origin.column.lower(), *ROLES):
                return origin.column
            return self._spelling.get(name, item.alias_or_name)

        names = [i.meta_get("name") or i.unalias().meta_get("name") or spelled(i) for i in items]
        tables = (item.unalias().text("table") for item in items)
        return [
            f"{self._spelling.get(table, table)}.{name}"
            if table and names.count(name) > 1
            else name
            for name, table in zip(names, tables, strict=True)
        ]


def _parse(text: str) -> exp.Query:
    if not isinstance(text, str):
        raise Error(f"The SQL must be text, not {type(text).__name__}.")
    try:
        found = [s for s in sqlglot.parse(text, DIALECT) if s and not isinstance(s, exp.Semicolon)]
    except sqlglot.ParseError as error:
        place = "at line {line}, column {col}, near {highlight!r}"
        where = place.format(**error.errors[0]) if error.errors else f"({error})"
        raise Error(f"The SQL does not parse {where}. Put odd names in double quotes.") from None
    except sqlglot.TokenError:
        raise Error("The SQL does not parse; check that every quote is closed.") from None
    if len(found) != 1:
        raise Error(f"Give one SELECT statement, not {len(found)}.")
    tree = found[0]
    if change := tree.find(exp.DML, exp.DDL, exp.Into):
        raise Error(f"A query can only SELECT, and this has {change.key.upper()}.")
    if not isinstance(tree, exp.Query | exp.Values):
        raise Error(f"A query can only SELECT, and this starts with {text.split()[0].upper()}.")
    while isinstance(tree, exp.Subquery) and tree.is_wrapper:
        tree = tree.this.pop()
    if not isinstance(tree, exp.Select | exp.SetOperation):
        tree = exp.select("*").from_(exp.Subquery(this=tree))
    return tree


def _is_ours(table: exp.Table) -> bool:
    """Whether it names a table of the model, and neither a WITH clause nor a maker of rows."""
    if isinstance(function := table.this, exp.Func):
        name = function.name.lower() if isinstance(function, exp.Anonymous) else ""
        if name not in OUR_FUNCTIONS + ROW_MAKERS and not isinstance(function, exp.GenerateSeries):
            raise Error(
                f"A query can only SELECT from the model's tables, not from {sql(function)}."
            )
        return name in OUR_FUNCTIONS
    node: exp.Expr = table
    while not table.db and (parent := node.parent):
        clause = parent if isinstance(parent, exp.With) else parent.args.get("with_")
        if clause and clause is not node:
            earlier = (
                (node.index or 0) + bool(clause.args.get("recursive")) if clause is parent else None
            )
            if table.name.lower() in (cte.alias.lower() for cte in clause.expressions[:earlier]):
                return False
        node = parent
    return True


def _mark(tree: exp.Query) -> None:
    """Note what qualifying the columns would blur: names, positions and the user's own COALESCE."""
    for node in tree.find_all(exp.Coalesce):
        node.meta["written"] = True
    for exists in tree.find_all(exp.Exists):
        if isinstance(select := exists.this, exp.Select) and select.is_star:
            select.set("expressions", [exp.Literal.number(1)])
    for term in (tree.args.get("order") or exp.Order()).expressions:
        if term.this.is_int:
            term.set("this", exp.column(f"{POSITION}{term.this.name}"))
    items = [item for select in branches(tree)[:1] for item in select.selects if not item.is_star]
    names = [_name(item, short=True) for item in items]
    for item, name in zip(items, names, strict=True):
        item.meta["name"] = name
        if names.count(name) > 1 and not item.alias:
            name = _name(item, short=False)
            item.replace(exp.alias_(item, name, quoted=True)).meta["name"] = name


def _name(item: exp.Expr, short: bool) -> str:
    if isinstance(item, exp.Alias | exp.Column):
        return item.alias_or_name if short else ".".join(part.name for part in item.parts)  # type: ignore[union-attr]
    if short and isinstance(item, exp.Count | exp.Sum):
        return item.key
    return duckdb.SQLExpression(sql(item)).get_name()
