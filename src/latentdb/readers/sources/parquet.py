"""Parquet files, and folders of them that are partitioned as `column=label`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet
from latentdb.readers.sources.frames import own_fields, range_index, sheet_of
from latentdb.readers.text.column import untyped
from latentdb.tables.originals import Source

_LOGS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}


@contextmanager
def as_parquet(path: object) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise Error(f"Cannot read {path} as Parquet; write it again. ({error})") from None


def refuse_logged(folder: Path) -> None:
    for pattern, kind in _LOGS.items():
        if any(folder.glob(pattern)):
            raise Error(
                f"{folder} is {kind} table, which keeps the files of rows that were removed. Read "
                "it with its own library and give the frame, or export it as Parquet."
            )


def partitioned(folder: Path) -> Any:
    """The data set, with the columns of all its files. Folders' labels are text: 007 is not 7."""
    import pyarrow.dataset as ds

    found = ds.dataset(folder, format="parquet")
    folders = (part for file in found.files for part in Path(file).relative_to(folder).parts[:-1])
    keys = dict.fromkeys(part.partition("=")[0] for part in folders if "=" in part)
    schemas = [file.physical_schema for file in found.get_fragments()]
    stored = pa.unify_schemas(schemas or [pa.schema([])], promote_options="permissive")
    labels = pa.schema([(key, pa.string()) for key in keys if key not in stored.names])
    schema = pa.schema([*stored, *labels])
    return ds.dataset(
        folder, schema, "parquet", partitioning=ds.partitioning(labels, flavor="hive")
    )


def read_parquet(path: Path, name: str) -> Sheet:
    """One column is unpacked at a time."""
    import pyarrow.parquet as pq

    with as_parquet(path):
        if path.is_dir():
            data = partitioned(path)
            schema, labels, index = data.schema, data.partitioning.schema.names, dict[str, Any]()
        else:
            file = pq.ParquetFile(path)
            schema, labels = file.schema_arrow, []
            index = range_index(schema, file.metadata.num_rows)

        notes = (schema.pandas_metadata or {}).get("columns", [])
        categories = {note["field_name"] for note in notes if note["pandas_type"] == "categorical"}

        def read(columns: list[str] | None) -> pa.Table:
            return data.to_table(columns) if path.is_dir() else pq.read_table(path, columns=columns)

        def column(field: str) -> Any:
            values = index[field] if field in index else read([field]).column(0)
            return values.dictionary_encode() if field in categories else values

        fields = [*index, *own_fields(schema)]
        sheet = sheet_of(name, str(path), fields, map(column, fields))
        spelled = {sheet.column(label): untyped(column(label)) for label in labels}
    pa.default_memory_pool().release_unused()

    def verbatim() -> pa.Table:
        table = read(None)
        for field, numbers in index.items():
            table = table.append_column(
                field, pa.array(np.asarray(numbers))
            ).replace_schema_metadata()
        return table.select([*fields, *(n for n in table.column_names if n not in fields)])

    source = Source(verbatim, ".parquet")
    return replace(sheet, columns={**sheet.columns, **spelled}, paths=(str(path),), source=source)
