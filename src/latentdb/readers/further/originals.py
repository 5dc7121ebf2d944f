"""Data to be handed back: each table verbatim, beside its parsed rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.readers.further.more import asked, sheets_and_forms
from latentdb.readers.records import asked_records
from latentdb.readers.sheet import Sheet
from latentdb.tables import Database, Records
from latentdb.tables.originals import Original, Source


def read_originals(source: Any, database: Database) -> list[Original]:
    """Every table of the source, whether or not the model has it. Rows may be new."""
    unknown = Records("", pa.table({}), (), ())
    return [
        _original(
            sheet, asked(sheet, form, database) if form else asked_records(sheet, unknown, database)
        )
        for sheet, form in sheets_and_forms(source, database)
    ]


def _original(sheet: Sheet, records: Records) -> Original:
    source = sheet.source or Source(lambda: records.rows.select(records.fields))
    whole = sheet.source is None or sheet.kept is None
    places = np.arange(len(records)) if whole else np.asarray(sheet.kept)
    return Original(sheet.name, source.read(), source, records, places)
