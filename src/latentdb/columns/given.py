"""Rows that the fit did not see, beside those that it did."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from latentdb.features.view import View
from latentdb.readers.text.numbers import among
from latentdb.tables import Ints, Records
from latentdb.tables.records import FALSE, TRUE, ForeignKey, comparable, matching_rows


def with_rows(view: View, given: Sequence[Records]) -> tuple[View, dict[str, Ints]]:
    """A view that also holds the given rows, and for each given table where its rows are.

    A row whose key is known replaces the old row, whose values it keeps where it has none.
    """
    records, places = dict(view.records), {}
    for new in given:
        records[new.name], places[new.name] = _merged(records[new.name], new)
    return View(view.database, list(records.values())), places


def _known_rows(old: Records, new: Records) -> Ints:
    key = ForeignKey(old.keys, old.name, old.keys)
    at = matching_rows(new, key, old)
    # A numbered row is an old one only if the reader has found it to be the same.
    for name in new.codes.keys() & set(old.keys):
        at = np.where(new.codes[name] >= 0, at, -1)
    # Where a key repeats, its rows cannot be told apart.
    firsts = matching_rows(old, key, old)
    repeats = np.maximum(*(np.bincount(rows + 1, minlength=len(old) + 1) for rows in (firsts, at)))
    return np.where(repeats[at + 1] == 1, at, -1)


def _as_truths(new: pa.ChunkedArray, old: pa.ChunkedArray) -> pa.ChunkedArray:
    """A file may spell as yes and no what the fitted frame had as booleans."""
    if not (pa.types.is_boolean(old.type) and pa.types.is_string(new.type)):
        return new
    true, false = (among(new.fill_null("").combine_chunks(), words) for words in (TRUE, FALSE))
    return pa.chunked_array([pa.array(true, mask=~(true | false))])


def _merged(old: Records, new: Records) -> tuple[Records, Ints]:
    at = _known_rows(old, new)
    fresh = np.flatnonzero(at < 0)
    order = np.concatenate([np.arange(len(old)), len(old) + fresh])
    columns, codes = {}, {}
    for name in old.rows.column_names:
        rows = order.copy()
        updates = np.flatnonzero((at >= 0) & np.array(new.rows[name].is_valid()))
        rows[at[updates]] = len(old) + updates
        more, before = comparable(_as_truths(new.rows[name], old.rows[name]), old.rows[name])
        columns[name] = pa.chunked_array([*before.chunks, *more.chunks], before.type).take(rows)
        if name in old.codes:
            codes[name] = np.concatenate([old.codes[name], new.codes[name]])[rows]
    at[fresh] = len(old) + np.arange(len(fresh))
    return replace(old, rows=pa.table(columns), codes=codes), at
