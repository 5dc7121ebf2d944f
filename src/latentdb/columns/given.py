"""Rows that the fit did not see, beside those that it did."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentdb.features.view import View
from latentdb.readers.records import overlaid
from latentdb.tables import Ints, Records
from latentdb.tables.records import ForeignKey, matching_rows


def with_rows(view: View, given: Sequence[Records]) -> tuple[View, dict[str, Ints]]:
    """A view that also holds the given rows, and for each given table where its rows are.

    A row whose key is known replaces the old row, whose values it keeps where it has none.
    """
    records, places = dict(view.records), {}
    for new in given:
        old = records[new.name]
        at = _known_rows(old, new)
        records[new.name] = replace(overlaid(old, new, at), suspects=old.suspects)
        places[new.name] = np.where(at < 0, len(old) + np.cumsum(at < 0) - 1, at)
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
