"""Which columns of a sampled result are averaged over the worlds, and which tell its rows apart."""

from collections.abc import Sequence

from sqlglot import exp

from latentdb.queries import doubts
from latentdb.queries.reach import is_inner
from latentdb.queries.result import Result
from latentdb.queries.statement import Statement
from latentdb.queries.syntax import group_keys, inside, is_grouped, sees_stored

NUMBERS = ("tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double", "decimal")
PICKS = exp.ArgMax, exp.ArgMin, exp.AnyValue, exp.First, exp.Last, exp.Mode, exp.Lag, exp.Lead
"""They return one of their first argument's values, which may be a label."""
SEE_NULLS = exp.Case, exp.If, exp.Is, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Exists, exp.Subquery


class Figures:
    """A figure is a number that is an aggregate, or that is computed from drawn numbers."""

    def __init__(self, statement: Statement, result: Result, types: Sequence[str]) -> None:
        self._statement, self._result = statement, result
        numeric = (at for at, kind in enumerate(types) if kind.lstrip("u") in NUMBERS)
        self.dates = {
            at: kind
            for at, kind in enumerate(types)
            if kind.startswith(("date", "timestamp"))
            and any(map(self._has_drawn_dates, self._items(at)))
        }
        """The types of the columns that are computed from drawn dates."""
        candidates = sorted([*numeric, *self.dates])
        self.all = [at for at in candidates if any(map(self._is_figure, self._items(at)))]
        anywhere = self._has_uncertain_rows(range(result.width))
        self.uncertain = [
            at
            for at in self.all
            if anywhere or any(doubts.drawn_reads(statement, item) for item in self._items(at))
        ]
        self.keeps_listed_rows = not self._has_uncertain_rows(self.all) or self._is_monotone()
        """Whether a row that the listed values give is in every possible world."""

    def _items(self, at: int) -> list[exp.Expr]:
        return [select.selects[at].unalias() for select in self._result.selects]

    def _has_drawn_dates(self, node: exp.Expr) -> bool:
        reads = doubts.drawn_reads(self._statement, node)
        return any(origin.has_drawn_numbers for _, origin in reads)

    def _is_figure(self, node: exp.Expr, seen: frozenset[int] = frozenset()) -> bool:
        clauses = node.parent_select.args if node.parent_select else {}
        if id(node) in seen or node in group_keys(clauses.get("group")):
            return False
        if isinstance(node, exp.Window | exp.Filter) and isinstance(node.this, PICKS):
            node = node.this
        if isinstance(node, PICKS):
            parts = [node.this]
        elif isinstance(node, exp.AggFunc | exp.Window):
            return True
        elif isinstance(node, exp.Select):
            parts = [item.unalias() for item in node.selects]
        elif not isinstance(node, exp.Column):
            parts = list(node.iter_expressions())
        elif origin := self._statement.origin(node):
            return origin.has_drawn_numbers and not (sees_stored(node) or clauses.get("distinct"))
        else:
            parts = self._statement.definitions(node)
        return any(self._is_figure(part, seen | {id(node)}) for part in parts)

    def _drawn_outside(self, columns: Sequence[int]) -> list[exp.Column]:
        own = {id(c) for at in columns for i in self._items(at) for c in i.find_all(exp.Column)}
        return [
            column
            for column, origin in self._statement.reads
            if origin.column in origin.use.blanks and not sees_stored(column)
            if id(column) not in own and column.root() is self._result.tree
        ]

    def _has_uncertain_rows(self, apart_from: Sequence[int]) -> bool:
        return any(use.boxes for use in self._statement.uses) or bool(
            self._drawn_outside(apart_from)
        )

    def _is_monotone(self) -> bool:
        """Whether further facts and filled blanks can only add rows."""
        for column in self._drawn_outside(self.all):
            join = column.find_ancestor(exp.Join)
            if column.find_ancestor(*SEE_NULLS) or (join and not is_inner(join)):
                return False
        labels = (
            i for at in range(self._result.width) if at not in self.all for i in self._items(at)
        )
        is_flat = doubts.is_flat(self._statement, self._result.selects)
        return is_flat and not any(label.find(exp.AggFunc) for label in labels)

    def adds_up(self, at: int) -> bool:
        """Whether it is a plain COUNT or SUM, which is 0 in a world that lacks its group."""
        if any(inside(s, exp.Having, exp.Qualify, exp.Limit) for s in self._result.selects):
            return False
        items = (item.this if isinstance(item, exp.Filter) else item for item in self._items(at))
        return all(isinstance(item, exp.Count | exp.Sum) for item in items)

    def identify(self) -> bool:
        """Choose the columns by which a row is known in every world; returns whether they suffice.

        A group is known by its keys, and a drawn number by the blank that it fills.
        """
        statement, result, (select, *others) = self._statement, self._result, self._result.selects
        shown = [select.selects[at].unalias() for at in self.all if at in result.identity]
        result.identity = [at for at in result.identity if at not in self.all]
        if others or select.args.get("distinct"):
            return not shown
        suffice = not is_grouped(select)
        keys = group_keys(select.args.get("group"))
        for item in shown if suffice else ():
            traced = all(map(statement.origin, item.find_all(exp.Column)))
            if item.find(exp.Query, exp.Window) or not traced:
                suffice = False
                continue
            reads = doubts.drawn_reads(statement, item)
            markers = [doubts.marker(c, origin) for c, origin in reads if origin.has_drawn_numbers]
            is_stored = exp.func("coalesce", *markers).is_(exp.null())
            keys += [*markers, exp.case().when(is_stored, item)]
        result.identity = list(dict.fromkeys([*result.identity, *map(result.add, keys)]))
        return suffice
