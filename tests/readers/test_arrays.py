"""Frames, arrays and tensors."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from latentdb.errors import Error
from latentdb.readers import read

COLUMNS = {"who": ["b", "a", None], "n": [10, 9, 9], "value": [0.5, 2.0, 3.0]}
ROWS = [("a", "9", 2.0), ("b", "10", 0.5)]


@pytest.mark.parametrize(
    "frame",
    [
        COLUMNS,
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).astype({"who": "category", "n": float, "value": "float32"}),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS | {"n": [10, "9", 9.0]}),
        pd.DataFrame(COLUMNS).set_index(["who", "n"])["value"],
        pd.DataFrame(COLUMNS).to_dict("records"),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"who": pl.Categorical}),
        pa.table(COLUMNS),
    ],
)
def test_frames(frame, listed):
    assert listed(read(frame)) == ROWS


def test_parquet_files_parts_and_partitions(tmp_path, listed):
    frame = pd.DataFrame(COLUMNS, index=[5, 3, 9]).dropna()
    frame.to_parquet(tmp_path / "one.parquet")
    frame.to_parquet(tmp_path / "split", partition_cols=["n"])
    (tmp_path / "parts").mkdir()
    frame[:1].to_parquet(tmp_path / "parts/0.parquet")
    frame[1:].to_parquet(tmp_path / "parts/1.parquet")
    for name in ("one.parquet", "parts", "split"):
        table = read(tmp_path / name).table()
        assert (table.name, listed(table)) == (name.removesuffix(".parquet"), ROWS)


def test_an_array_lists_every_cell_and_nan_is_unknown():
    array = np.arange(24.0).reshape(2, 12)
    array[1, 3] = np.nan
    table = read(array).table()
    assert (table.keys, table.kind, table.unlisted) == (
        ("axis0", "axis1"),
        "measurements",
        "unknown",
    )
    assert table.domains[1].labels.tolist() == [str(n) for n in range(12)]
    assert (array[tuple(table.cells)] == table.values).all() and len(table) == 23
    assert table.blanks.tolist() == [[1], [3]]


def test_a_mask_hides_cells(listed):
    array, mask = np.array([[1.0, 1e6]]), np.array([[True, False]])
    for database in (read(array, weight=mask, keys="a,b"), read(np.ma.array(array, mask=~mask))):
        assert listed(database) == [("0", "0", 1)]
        assert database.table().weights is None


def test_an_array_of_truths_lists_the_true_cells(listed):
    array = np.zeros((3, 2, 3), bool)
    array[0, 1, 2] = True
    table = read(array, keys=["subject", "relation", "object"]).table()
    assert (listed(table), table.shape) == ([("0", "1", "2", 1)], (3, 2, 3))
    assert (table.kind, table.unlisted, table.pair, table.relation) == ("facts", "zero", (0, 2), 1)
    with pytest.raises(Error, match="3 axes"):
        read(array, keys="a,b")
    with pytest.raises(Error, match=r"cell \(0, 1\)"):
        read(np.array([[1, -1]]), prefer="counts")


def test_sparse_arrays_and_pyttb_keep_their_shape(tmp_path, listed):
    import pyttb

    sparse = pyttb.sptensor(np.array([[2, 0], [0, 1]]), np.array([[4.0], [2.5]]), (4, 3))
    for source in (sparse, scipy.sparse.csr_array(sparse.full().data)):
        table = read(source).table()
        assert (table.shape, table.unlisted) == ((4, 3), "zero")
        assert listed(table) == [("0", "1", 2.5), ("2", "0", 4)]
    dense = pyttb.tensor(np.arange(24.0).reshape(2, 3, 4))
    assert read(dense).table().values.tolist() == list(range(24))
    for tensor in (sparse, dense):
        pyttb.export_data(tensor, str(tmp_path / "t.txt"))
        direct, saved = read(tensor).table(), read(tmp_path / "t.txt").table()
        assert (saved.shape, saved.values.tolist()) == (direct.shape, direct.values.tolist())
        assert (saved.cells == direct.cells).all()


def test_frostt(write, listed):
    table = read(write("# a comment\n1 1 3 2.0\n2 1 1 5\n", "x.tns")).table()
    assert (listed(table), table.shape) == ([("1", "1", "3", 2), ("2", "1", "1", 5)], (2, 1, 3))
    with pytest.raises(Error, match=r"line 2, .* count from 1"):
        read(write("1 1 2\n0 1 5\n", "x.tns"))
    with pytest.raises(Error, match="limit"):
        read(write("1 9000000000 2\n", "x.tns"))
    with pytest.raises(Error, match="no rows of data"):
        read(write("#\0\0\0\0\n \t\0\0\0\0\0", "x.tns"))


def test_importing_is_light():
    code = "import sys, latentdb.readers; print({'pandas', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_intervals_and_periods_are_spelled_as_pandas_shows_them(listed):
    frame = pd.DataFrame(
        {"age": pd.cut([5], [0, 10]), "month": pd.PeriodIndex(["2020-01"], freq="M")}
    )
    assert listed(read(frame)) == [("(0, 10]", "2020-01", 1)]
