"""The columns that the model left out, from data that is given with the query."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from latentdb.errors import Error
from latentdb.queries.catalog import one_type
from latentdb.queries.engine import Session, numbered
from latentdb.queries.statement import Statement, Use
from latentdb.tables import Records

Data = Callable[[], Sequence[Records]]


def add_left_out(statement: Statement, use: Use, data: Data | None, session: Session) -> None:
    records, kept = use.view.records, use.rows.values.column_names
    if records is None:
        return
    read = use.read | {origin.column for _, origin in statement.reads if origin.use is use}
    lacking = [own for own in use.columns.values() if own not in kept]
    wanted = [own for own in lacking if own in read]
    if wanted and data is None:
        raise Error(
            f"The model left out {records.name}.{wanted[0]}, so it has no values for it. "
            "Give the data too, with --data DATA (in Python, data=)."
        )
    unseen = ", ".join(field for field in records.fields if field not in use.columns.values())
    if unseen and statement.has_star and len(read) == len(use.columns):
        remark = "The model left out %s of %s. Give --data DATA to see them."
        logging.getLogger("latentdb").warning(remark, unseen, records.name)
    if not lacking:
        return
    columns = dict.fromkeys(lacking, pa.nulls(len(records)))
    if wanted and data:
        given = next((own for own in data() if own.name == records.name), None)
        if given is None or not set(wanted) <= set(given.rows.column_names):
            raise Error(f"The data has no table {records.name} with {', '.join(wanted)}.")
        rows = _same_rows(records, given)
        columns |= {own: one_type(given.rows[own]).take(rows) for own in wanted}
    values = pa.table([*use.rows.values.columns, *columns.values()], [*kept, *columns])
    use.rows, use.stored = replace(use.rows, values=values), session.add(numbered(values))


def _same_rows(records: Records, given: Records) -> pa.Array:
    """Each row's place in the given data. Rows that repeat a key are paired in their order."""

    if all(records.rows[key].equals(given.rows[key]) for key in records.keys):
        return pa.array(np.arange(len(records)))

    def index(own: Records) -> pd.MultiIndex:
        keys = pa.table({key: one_type(own.rows[key]) for key in records.keys}).to_pandas()
        repeats = keys.groupby(list(keys), dropna=False).cumcount()
        return pd.MultiIndex.from_arrays([*(keys[key] for key in keys), repeats])

    rows = index(given).get_indexer(index(records))
    if lost := int(np.sum(rows < 0)):
        raise Error(
            f"The data lacks {lost:,} of the model's rows of {records.name}. "
            "Give the data that was fitted."
        )
    return pa.array(rows)
