"""Between pandas frames and Arrow's tables."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from latentdb.tables.mixed import from_pandas, plain

if TYPE_CHECKING:
    from pandas import DataFrame


def from_frame(frame: "DataFrame") -> pa.Table:
    columns = [from_pandas(column) for _, column in frame.items()]
    return pa.table(columns, list(map(str, frame.columns)))


def to_series(column: Any) -> Any:
    """Integers and truths with blanks keep their type, and mixed values each their own."""
    import pandas as pd

    if pa.types.is_union(column.type):
        numbers = plain(column)
        if not pa.types.is_floating(numbers.type):
            return pd.Series(column.to_pylist(), dtype=object)
        column = numbers
    if column.null_count and (pa.types.is_integer(column.type) or column.type == pa.bool_()):
        name = str(column.type).replace("bool", "boolean").replace("int", "Int").replace("u", "U")
        return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(name))
    return column.to_pandas(date_as_object=False)


def to_frame(rows: pa.Table) -> "DataFrame":
    import pandas as pd

    if rows.schema.pandas_metadata:  # It has the index and the types of the frame that it was.
        return rows.to_pandas()
    return pd.DataFrame(dict(enumerate(map(to_series, rows.columns)))).set_axis(
        rows.column_names, axis=1
    )
