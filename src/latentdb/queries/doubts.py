"""What is uncertain in the tables that a query uses: blanks, and facts that are not listed."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from sqlglot import exp

from latentdb.queries.engine import ROW
from latentdb.queries.reach import Reach, conditions, is_inner
from latentdb.queries.result import Result
from latentdb.queries.source import CHUNK, Source, check_size
from latentdb.queries.statement import Origin, Statement, Use
from latentdb.queries.syntax import distinct_on, inside, sees_stored
from latentdb.spelling import quoted
from latentdb.tables import Box, Cells, Floats, Ints, Table, distinct

Places = Mapping[tuple[Use, str], Ints]


def blank_cells(uses: Sequence[Use]) -> Iterator[tuple[Table, Cells, Places]]:
    """Each table's distinct blanks, and which of them each use of a column has."""
    found = {(use, column): blanks for use in uses for column, blanks in use.blanks.items()}
    for table in dict.fromkeys(blanks.table for blanks in found.values()):
        own = {key: blanks.cells for key, blanks in found.items() if blanks.table is table}
        cells, places = distinct(np.hstack(list(own.values())), table.shape)
        ends = np.cumsum([part.shape[1] for part in own.values()])
        yield table, cells, dict(zip(own, np.split(places, ends[:-1]), strict=True))


def blank_rows(use: Use) -> Ints:
    return np.unique(np.concatenate([blanks.rows for blanks in use.blanks.values()]))


def by_table(uses: Sequence[Use]) -> dict[Table, list[Use]]:
    """The uses that reach unlisted facts. Those of one table must see the same ones."""
    found: dict[Table, list[Use]] = {}
    for use in (use for use in uses if use.boxes):
        found.setdefault(use.view.tables[0], []).append(use)
    return found


def unlisted(
    source: Source,
    boxes: Sequence[Box],
    weigh: Callable[[Floats], Floats],
    limits: tuple[int, int],
    done: Sequence[Box] = (),
) -> tuple[Cells, Floats]:
    """The boxes' uncertain cells whose chance gets a weight above 0, and those weights.

    Those in `done` are left out. The limits are on the cells read and on the sum of the weights.
    """
    table, (cells, rows) = source.table, limits
    unique = {tuple(map(bytes, box.labels)): box for box in boxes}
    seen = {tuple(map(bytes, box.labels)) for box in done}
    boxes = [box for labels, box in unique.items() if labels not in seen]
    check_size(sum(box.size for box in boxes), cells, "cells")
    found, total = [table.cells[:, :0]], 0
    weights: list[Floats] = [np.zeros(0)]
    for at, box in enumerate(boxes):
        key = max(table.entity_keys or (0,), key=lambda key: box.shape[key])
        contexts, labels = box.contexts(key), box.labels[key]
        for start in range(0, contexts.size, step := max(CHUNK // len(labels), 1)):
            some = contexts.cells(start, start + step)
            chance = source.answer_block(some, key, labels)
            weight = weigh(np.where(chance < 1, chance, 0))
            context, label = np.nonzero(weight)
            some, new = some[:, context], np.ones(len(label), bool)
            some[key] = labels[label]
            for earlier in (*done, *boxes[:at]):
                new &= ~earlier.contains(some)
            found.append(some[:, new])
            weights.append(weight[context, label][new])
            check_size(total := total + int(np.ceil(weights[-1]).sum()), rows, "rows")
    return np.hstack(found), np.concatenate(weights)


def as_rows(reach: Reach, uses: Sequence[Use], cells: Cells, **extra: Ints) -> dict[Use, str]:
    """SQL for unlisted facts as rows of each use of their table, with further columns."""
    table = uses[0].view.tables[0]
    columns = reach.catalog.labelled(table, cells, range(len(cells)))
    added = reach.session.add(
        pa.table(columns | extra | {"__relation": cells[table.relation or 0]})
    )
    selects = {}
    for use in uses:
        lacking = set(use.columns.values()) - set(use.view.keys)
        nulls = "".join(f", NULL AS {quoted(column)}" for column in lacking)
        where = "" if use.view.relation is None else f"WHERE __relation = {use.view.relation}"
        selects[use] = f"SELECT *{nulls} FROM {added} {where}"
    return selects


def settled(reach: Reach, use: Use) -> str:
    """SQL for the listed rows in which the query reads no blank."""
    rows = f"SELECT {filled(use, {})} FROM {use.stored} AS listed"
    if not use.blanks:
        return rows
    return f"{rows} ANTI JOIN {reach.session.add(pa.table({ROW: blank_rows(use)}))} USING ({ROW})"


def filled(use: Use, values: Mapping[str, str]) -> str:
    """A select list over the rows `listed`, with each blank replaced by its SQL in `values`.

    Such a column gains a marker: the row's number where the value is not the stored one.
    """
    items = []
    for name, column in use.columns.items():
        own = f"listed.{quoted(column)}"
        if column in use.blanks:
            items.append(f"if({own} IS NULL, listed.{ROW}, NULL) AS {quoted(_marker(name))}")
        if value := values.get(column):
            is_number = use.blanks[column].outcomes is None
            own = f"coalesce({own}, {value if is_number else f'cast_to_type({value}, {own})'})"
        items.append(f"{own} AS {quoted(name)}")
    return ", ".join(items)


def _marker(name: str) -> str:
    return f"__blank_{name.lower()}"


def marker(column: exp.Column, origin: Origin) -> exp.Column:
    """A column's marker, which the subqueries between it and its table are made to pass on."""
    for inner in origin.through:
        alias, select = inner.parent, inner.parent_select
        if alias and select and (name := _marker(alias.alias)) not in select.named_selects:
            own = exp.column(_marker(inner.name), inner.text("table"), quoted=True)
            select.append("expressions", exp.alias_(own, name, quoted=True))
    return exp.column(_marker(column.name), column.table, quoted=True)


def _blank_reads(statement: Statement, node: exp.Expr) -> list[tuple[exp.Column, Origin]]:
    """The columns under a node that may have drawn values."""
    origins = ((column, statement.origin(column)) for column in node.find_all(exp.Column))
    return [(column, o) for column, o in origins if o and o.column in o.use.blanks]


def inner(statement: Statement, result: Result) -> str:
    """SQL for one world's rows, where IS NULL, COUNT and COALESCE see no drawn value."""
    swaps = []
    for column, origin in _blank_reads(statement, statement.tree):
        if sees_stored(column):
            is_stored, select = marker(column, origin).is_(exp.null()), column.parent_select
            group = select and select.args.get("group")
            after = not column.find_ancestor(exp.AggFunc, exp.Where, exp.Join, exp.Group)
            if group and after and column in group.expressions:
                group.append("expressions", is_stored.copy())
            swaps.append((column.replace(exp.case().when(is_stored, column)), column))
    text = result.inner()
    for hidden, column in swaps:
        hidden.replace(column)
    return text


def drawn_reads(statement: Statement, node: exp.Expr) -> list[tuple[exp.Column, Origin]]:
    return [read for read in _blank_reads(statement, node) if not sees_stored(read[0])]


def is_flat(statement: Statement, selects: Sequence[exp.Select], outer: bool = False) -> bool:
    """Whether all that is uncertain stands in inner joins of the outermost SELECTs.

    With `outer`, a LEFT JOIN may have blanks too, as long as they do not decide what it matches.
    """
    for use in (use for use in statement.uses if use.is_uncertain):
        if conditions(use) is None or not any(use.node.parent_select is s for s in selects):
            return False
        if isinstance(join := use.node.parent, exp.Join) and not is_inner(join):
            decides = use.boxes or any(own.use is use for _, own in drawn_reads(statement, join))
            if decides or not outer or join.kind not in ("", "OUTER"):
                return False
    return is_union(statement.tree) and not any(
        inside(select, exp.Window, exp.Having, exp.Qualify, exp.Limit, exp.Offset, exp.Fetch)
        or distinct_on(select)
        for select in selects
    )


def is_union(node: exp.Expr) -> bool:
    """Whether it is one SELECT, or a plain UNION of them."""
    if isinstance(node, exp.Select):
        return True
    if any(node.args.get(clause) for clause in ("limit", "offset", "by_name")):
        return False
    if isinstance(node, exp.Union):
        return is_union(node.this) and is_union(node.expression)
    return isinstance(node, exp.Subquery) and is_union(node.this)
