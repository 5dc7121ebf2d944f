"""One file, in the format that its suffix names. It replaces an earlier one once it is whole."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from latentdb.errors import Error
from latentdb.storage.archive import replacing
from latentdb.tables.mixed import plain
from latentdb.writers.delimited import blocks
from latentdb.writers.sqlite import write_database
from latentdb.writers.workbook import write_workbook

SEPARATORS = {".csv": ",", ".tsv": "\t"}
SQLITE = (".sqlite", ".sqlite3", ".db")
FORMATS = (*SEPARATORS, ".parquet", ".xlsx", *SQLITE)


def check_count(path: Path, names: list[str]) -> None:
    if len(names) > 1 and path.suffix.lower() not in (".xlsx", *SQLITE):
        raise Error(
            f"{path} can hold one table, and there are {len(names)}: {', '.join(names)}. "
            "Write a .sqlite or .xlsx file, or a folder."
        )


def write_tables(tables: Mapping[str, pa.Table], path: Path) -> None:
    check_count(path, list(tables))
    suffix, rows = path.suffix.lower(), next(iter(tables.values()))
    with replacing(path) as file:
        if suffix in SQLITE:
            write_database(tables, file.name)
        elif suffix == ".xlsx":
            write_workbook(tables, file)
        elif suffix == ".parquet":
            import pyarrow.parquet as pq

            columns = list(map(plain, rows.columns))
            pq.write_table(
                pa.table(columns, rows.column_names, metadata=rows.schema.metadata), file
            )
        else:
            file.writelines(blocks(rows, SEPARATORS[suffix]))
