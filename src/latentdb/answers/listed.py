"""Answers about values of several columns, as one frame with a row for each value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdb.answers import frames
from latentdb.spelling import free_name
from latentdb.tables import Database, Ints, Records
from latentdb.tables.mixed import as_strings


@dataclass(frozen=True)
class Part:
    """Some values of one column."""

    table: str
    column: str
    keys: pd.DataFrame
    names: Sequence[str] | None
    answers: pd.DataFrame


def listed_values(
    database: Database, records: Records, column: str, rows: Ints, answers: pd.DataFrame
) -> Part:
    """A row with one key has a name. Those with several have KEY_name for each."""
    keys = pd.DataFrame(
        {key: as_strings(records.rows[key].take(rows)).to_pandas() for key in records.keys}
    )
    domains = {k: database.domains[d] for k, d in records.domains.items() if k in records.keys}
    keys, names = frames.with_names(keys, domains, database.names), None
    if len(records.keys) == 1 and keys.shape[1] == 2:
        names = keys.pop(keys.columns[1])
    if records.name_column and database.names:  # A new row brings its own name.
        own = as_strings(records.rows[records.name_column].take(rows)).fill_null("").to_pandas()
        names = own if names is None else names.where(names != "", own)
    return Part(records.name, column, keys, names, answers.reset_index(drop=True))


def together(parts: Sequence[Part], answers: Sequence[str]) -> pd.DataFrame:
    """`table`, the keys of all the tables, `name`, `column`, and then the answers."""
    parts = [part for part in parts if len(part.keys)] or parts[:1]
    sizes = [len(part.keys) for part in parts]
    owners = np.repeat(np.arange(len(parts)), sizes)
    keys = pd.concat([part.keys for part in parts], ignore_index=True)
    columns = {}
    if any(part.names is not None for part in parts):
        names = (
            pd.Series([""] * len(p.keys) if p.names is None else p.names, dtype=str) for p in parts
        )
        columns["name"] = pd.concat(names, ignore_index=True)
    columns["column"] = frames.texts([part.column for part in parts], owners)
    found = pd.concat([part.answers for part in parts], ignore_index=True).reindex(columns=answers)
    frame = frames.beside(keys, columns | dict(found.items()))
    tables = frames.texts([part.table for part in parts], owners)
    frame.insert(0, free_name("table", frame), tables)
    return frame
