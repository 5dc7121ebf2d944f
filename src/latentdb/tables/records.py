"""The user's own tables: rows of exact values, beside the cells that the models see."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.tables.cells import CellIndex, Ints

TRUE, FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
WHOLE = r"^-?\d+(\.0+)?$"


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    to: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Records:
    name: str
    rows: pa.Table
    """The keys, foreign keys, modelled columns and name column, in the source's order and types.

    Values are exact and unbinned. A blank is null.
    """
    fields: tuple[str, ...]
    """Every column of the source, in order, with those that were left out."""
    keys: tuple[str, ...]
    """The primary key, declared or found; `row_number` where the rows are numbered."""
    references: tuple[ForeignKey, ...] = ()
    name_column: str | None = None
    tables: Mapping[str | None, str] = field(default_factory=dict)
    """The name of each modelled column's `Table`. Under None is that of the rows as facts."""
    suspects: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """By column and row, stray text that does not fit the column's type. It is null in `rows`."""
    domains: Mapping[str, str] = field(default_factory=dict)
    """The name of the domain of each key and column of classes that a model knows."""
    codes: Mapping[str, Ints] = field(default_factory=dict)
    """For those columns: each row's label number, or -1 if it is blank or unseen."""

    def __len__(self) -> int:
        return self.rows.num_rows


def integers(labels: pa.Array) -> pa.Array | None:
    """The labels as int64, if that loses nothing: neither 007 nor 7.0 is an integer."""
    try:
        labels[:8].cast(pa.int64())  # a cast fails only after its last row
        whole = labels.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return whole if whole.cast(labels.type).equals(labels) else None


def comparable(own: pa.Array, other: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Two columns in one type that holds the values of both."""
    if own.type == other.type:
        return own, other
    kinds = [other.type, own.type]
    if pa.types.is_decimal(own.type) and pa.types.is_decimal(other.type):
        kinds.append(pa.decimal128(38, max(own.type.scale, other.type.scale)))
    for kind in kinds:
        try:
            cast = own.cast(kind), other.cast(kind)
            back = cast[0].cast(own.type), cast[1].cast(other.type)
        except pa.ArrowException:
            continue
        if back[0].equals(own) and back[1].equals(other):
            return cast
    return own.cast(pa.string()), other.cast(pa.string())


def _as_labels(texts: pa.Array) -> pa.Array:
    """Without surrounding spaces, and with 1.0 as 1 if all are whole numbers."""
    texts = pc.utf8_trim_whitespace(texts)
    if all(
        pc.all(pc.match_substring_regex(part, WHOLE)).as_py() is not False
        for part in (texts[:8], texts)
    ):
        return pc.replace_substring_regex(texts, r"\.0+$", "")
    return texts


def matching_rows(child: Records, key: ForeignKey, parent: Records) -> Ints:
    """For each row of `child`, the row of `parent` that the foreign key names, or -1."""
    own, theirs, shape = [], [], []
    for column, to in zip(key.columns, key.to, strict=True):
        pair = comparable(child.rows[column], parent.rows[to])
        if pa.types.is_string(pair[0].type):
            pair = _as_labels(pair[0]), _as_labels(pair[1])
        values = pair[1].unique().drop_null()
        # A blank gets a number that nothing on the other side has.
        own.append(pc.index_in(pair[0], values).fill_null(len(values)).to_numpy())
        theirs.append(pc.index_in(pair[1], values).fill_null(len(values) + 1).to_numpy())
        shape.append(len(values) + 2)
    return CellIndex(np.stack(theirs), shape).find(np.stack(own))
