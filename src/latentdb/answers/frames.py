"""Label numbers become labels again, in the frames that users see."""

from collections.abc import Mapping
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.errors import Error
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.missing import shares_used
from latentdb.fitted.quantiles import interval
from latentdb.spelling import free_name
from latentdb.tables import Cells, Domain, Floats, Ints, Table
from latentdb.tables.database import Names
from latentdb.tables.mixed import as_strings, from_pandas


def check_top(top: Any) -> int:
    if not isinstance(top, Integral) or int(top) < 1:
        raise Error(f"top must be a whole number of at least 1, not {top!r}.")
    return int(top)


def check_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise Error(f"The seed must be a whole number of at least 0, not {seed!r}.")
    return int(seed)


def texts(words: Any, numbers: Ints) -> Any:
    """words[numbers] as a column of text, converting as few Python strings as it can."""
    words = np.asarray(words, object)
    if len(numbers) <= len(words):
        return pd.Series(words[numbers], dtype=str).array
    return pd.Series(words, dtype=str).array.take(numbers)


def labelled(table: Table, cells: Cells) -> pd.DataFrame:
    columns = zip(table.keys, table.domains, cells, strict=True)
    return pd.DataFrame({key: texts(domain.labels, at) for key, domain, at in columns})


def with_names(frame: pd.DataFrame, keys: Mapping[str, Domain], names: Names) -> pd.DataFrame:
    """With KEY_name after each key whose labels have names."""
    given = {str(column).strip().casefold(): column for column in reversed(frame.columns)}
    for key, domain in keys.items():
        if domain in names and (column := given.get(key.casefold())) is not None:
            at = list(frame.columns).index(column)
            labels = as_strings(from_pandas(frame.iloc[:, at]))
            numbers = pc.index_in(labels, pa.array(domain.labels, pa.string())).fill_null(-1)
            own = texts(np.append(names[domain], ""), numbers.to_numpy())
            frame.insert(at + 1, free_name(f"{key}_name", frame), own)
    return frame


def beside(keys: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """The key columns, then the given ones under names that no key has."""
    return keys.assign(**{free_name(name, keys): column for name, column in columns.items()})


def answer_columns(
    answerer: Answerer, answers: Floats, merit: Floats, cells: Cells
) -> dict[str, Floats]:
    """The answers, with their predictive interval where they have one."""
    columns: dict[str, Floats] = {answerer.column: answers}
    if answerer.column == "expected" and (ends := interval(answerer, merit, cells)) is not None:
        columns["lower"], columns["upper"] = ends
    return columns


def support(table: Table, cells: Cells, counts: Mapping[Domain, Ints]) -> Ints:
    """How many listed cells have each cell's rarest label."""
    pairs = zip(table.domains, cells, strict=True)
    return reduce(np.minimum, (counts[domain].take(labels) for domain, labels in pairs))


def because(answerer: Answerer, cells: Cells, names: Names) -> list[str]:
    from latentdb.answers.explain import explain

    return explain(answerer, cells, names)


def stating(frame: pd.DataFrame, missing: float | None, *answerers: Answerer) -> pd.DataFrame:
    """The frame, which states `missing` if that had a part in its answers."""
    frame.attrs = shares_used(answerers, missing)
    return frame
