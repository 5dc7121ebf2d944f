"""How long `fill` takes for a million rows, in each format.

    python benchmarks/fill.py DATA_FOLDER [--only parquet csv sqlite xlsx] [--rows N]

The rows are drawn from diamonds, and a share of every column is made blank. One model is fitted to
them, outside the timing. pandas reads the same file, puts each column's commonest value in its
blanks and writes it again. Both outputs are checked against the input.
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb
from errors import markdown
from timing import once

TABLE = "diamonds"


def read(path):
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            return pd.read_sql(f"SELECT * FROM {TABLE}", database)
    readers = {".parquet": pd.read_parquet, ".csv": pd.read_csv, ".xlsx": pd.read_excel}
    return readers[path.suffix](path)


def write(frame, path):
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database, database:
            frame.to_sql(TABLE, database, index=False)
    elif path.suffix == ".xlsx":
        frame.to_excel(path, sheet_name=TABLE, index=False)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)


def by_pandas(source, output):
    frame = read(source)
    write(frame.fillna({name: frame[name].mode()[0] for name in frame.columns[1:]}), output)


def check(given, filled):
    own = filled[list(given)]
    assert list(filled)[: given.shape[1]] == list(given), "the columns moved"
    assert own.notna().all(axis=None), "blanks are left"
    assert ((own == given) | given.isna()).all(axis=None), "a value changed"


def drawn(folder, rows, share):
    rng, frame = np.random.default_rng(0), pd.read_csv(folder / "diamonds/diamonds.csv.gz")
    frame = frame.sample(rows, replace=True, random_state=0, ignore_index=True)
    frame = frame.mask(rng.random(frame.shape) < share)
    frame.insert(0, "id", np.arange(rows))
    return frame


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["parquet", "csv", "sqlite"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--share", type=float, default=0.01, help="of each column that is blank")
    parser.add_argument("--seconds", type=float, default=60, help="the limit of the fit")
    given = parser.parse_args()
    frame, rows = drawn(given.folder, given.rows, given.share), []
    model = latentdb.fit({TABLE: frame}, max_seconds=given.seconds)
    model.fill(frame[:1000])
    for suffix in given.only:
        with tempfile.TemporaryDirectory() as scratch:
            source, ours, theirs = (Path(scratch, f"{name}.{suffix}") for name in (TABLE, "a", "b"))
            write(frame, source)
            times = [
                once(partial(model.fill, source, details=True, output=ours))[0],
                once(partial(by_pandas, source, theirs))[0],
            ]
            for output in (ours, theirs):
                check(frame, read(output))
        rows.append([f".{suffix}", *(f"{seconds:.1f} s" for seconds in times)])
    title = f"{given.rows:,} rows, {frame.isna().sum().sum():,} blanks"
    print(markdown([title, "fill with details", "pandas, with the commonest value"], rows))


if __name__ == "__main__":
    main()
