"""Puts a table's rows in order: unknown values set aside, cells sorted and repeats merged."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentdb.readers.sheet import count
from latentdb.tables import CellIndex, Cells, Ints, Table, distinct, pack


def arrange(table: Table, drop_zeros: bool = False) -> tuple[Table, list[str]]:
    """The finished table, and remarks. A value of NaN or a weight of zero makes a cell unknown.

    `drop_zeros` unlists the zeros that say no more than an unlisted cell does.
    """
    unknown = np.isnan(table.values)
    if table.weights is not None:
        unknown |= table.weights == 0
    blanks = np.concatenate([table.blanks, table.cells[:, unknown]], axis=1)
    table = table.take(~unknown) if unknown.any() else table
    if table.weights is not None and (table.weights == 1).all():
        table = replace(table, weights=None)
    rows = len(table)
    table = _merged(table) if _merges(table) else _sorted(table)
    remarks = [_repeat_remark(table, rows - len(table))] if len(table) < rows else []
    table = replace(table, blanks=_unobserved(blanks, table))
    if drop_zeros and table.unlisted == "zero" and not table.columns:
        telling = table.values != 0
        table = table.take(telling if table.weights is None else telling | (table.weights != 1))
    return table, remarks


def together(parts: Sequence[Table]) -> Table:
    """The observations of tables over the same domains, merged as those of one are."""
    first, weighted = parts[0], any(part.weights is not None for part in parts)
    weights = (part.row_weights for part in parts)
    table = replace(
        first,
        cells=np.concatenate([part.cells for part in parts], axis=1),
        values=np.concatenate([part.values for part in parts]),
        blanks=np.concatenate([part.blanks for part in parts], axis=1),
        weights=np.concatenate(list(weights)) if weighted else None,
        columns={name: np.concatenate([p.columns[name] for p in parts]) for name in first.columns},
    )
    return arrange(table)[0]


def _merges(table: Table) -> bool:
    # No one rule suits further columns: trials add up, but features do not.
    bare = table.kind == "facts" and table.value is None
    return (bare or table.kind == "counts") and not table.columns


def _repeat_remark(table: Table, repeats: int) -> str:
    if table.kind == "facts":
        return f"Merged {count(repeats, 'repeated fact')} of {table.name}."
    return f"Added up {count(repeats, 'repeated cell')} of {table.name}."


def _order(codes: Ints) -> Ints:
    """A stable argsort. Where the row numbers fit below the codes, a plain sort is much faster."""
    bits = len(codes).bit_length()
    if int(codes.max()).bit_length() + bits > 63:
        return np.argsort(codes, kind="stable")
    tagged = codes << bits | np.arange(len(codes))
    tagged.sort()
    return tagged & ((1 << bits) - 1)


def _sorted(table: Table) -> Table:
    codes = pack(table.cells, table.shape)
    return table if (codes[1:] >= codes[:-1]).all() else table.take(_order(codes))


def _firsts(ordered: Ints) -> np.ndarray:
    """Where each run of equal codes begins."""
    firsts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=firsts[1:])
    return firsts


def _merged(table: Table) -> Table:
    """Counts add up. A fact is true if any of its rows is. A cell takes its greatest weight."""
    bits = [(size - 1).bit_length() for size in table.shape]
    plain = table.kind == "facts" and table.weights is None and table.values.all()
    if plain and sum(bits) < 64:
        cells = _distinct_by_bits(table.cells, bits)
        return replace(table, cells=cells, values=np.ones(cells.shape[1], table.values.dtype))
    if table.kind == "counts":
        table = replace(table, values=table.values.astype(np.float64, copy=False))
    table = _sorted(table)
    if (firsts := _firsts(pack(table.cells, table.shape))).all():
        return table
    starts = np.flatnonzero(firsts)
    merge = np.add if table.kind == "counts" else np.maximum
    return replace(
        table,
        cells=table.cells.take(starts, axis=1),
        values=merge.reduceat(table.values, starts),
        weights=None if table.weights is None else np.maximum.reduceat(table.weights, starts),
    )


def _distinct_by_bits(cells: Cells, bits: list[int]) -> Cells:
    """Sorts the cells themselves, each packed in one word, so that no permutation is needed."""
    codes = cells[0].astype(np.int64)
    for row, width in zip(cells[1:], bits[1:], strict=True):
        codes <<= width
        codes |= row
    codes.sort()
    if not (firsts := _firsts(codes)).all():
        codes = codes[firsts]
    found = np.empty((len(cells), len(codes)), np.int32)
    for row, width in zip(found[::-1], bits[::-1], strict=True):
        np.bitwise_and(codes, (1 << width) - 1, out=row, casting="unsafe")
        codes >>= width
    return found


def _unobserved(blanks: Cells, table: Table) -> Cells:
    """The distinct blanks that no observation fills."""
    if not blanks.shape[1]:
        return np.empty(blanks.shape, np.int32)
    keys = len(table.keys) - (table.kind == "classes")
    blanks[keys:] = 0
    blanks, _ = distinct(blanks, table.shape)
    filled = CellIndex(table.cells[:keys], table.shape[:keys]).find(blanks[:keys]) >= 0
    return blanks.compress(~filled, axis=1)
