"""Times `latentdb.read` on a generated TSV file beside a bare DuckDB scan of it.

python benchmarks/reading.py [--rows 10000000] [--entities 100000] [--repeats 5]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from latentdb.readers import read

KEYS = ("subject", "relation", "object")


def write_facts(path: Path, rows: int, entities: int, relations: int = 100) -> None:
    rng = np.random.default_rng(0)

    def column(prefix: str, size: int) -> pa.Array:
        labels = pa.array([f"{prefix}{number}" for number in range(size)])
        return labels.take(rng.integers(size, size=rows))

    columns = [
        column("entity", entities),
        column("relation", relations),
        column("entity", entities),
    ]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        file.write("\t".join(KEYS).encode() + b"\n")
        pyarrow.csv.write_csv(pa.table(columns, KEYS), file, options)


def scan(path: Path) -> tuple[int, ...]:
    """Counts each column's distinct labels, with the layout given so that nothing is sniffed."""
    counts = ", ".join(f"count(distinct {key})" for key in KEYS)
    source = "read_csv(?, auto_detect=false, delim='\t', quote='', header=true, columns=?)"
    settings = [str(path), dict.fromkeys(KEYS, "VARCHAR")]
    return duckdb.execute(f"select {counts} from {source}", settings).fetchall()[0]


def seconds(work: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    work(path)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--entities", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "facts.tsv")
        write_facts(path, given.rows, given.entities)
        # This first call of each also warms the caches.
        found = tuple(int(np.count_nonzero(np.bincount(key))) for key in read(path).table().cells)
        if found != scan(path):
            raise SystemExit("The two readers count different numbers of labels.")
        times = [(seconds(read, path), seconds(scan, path)) for _ in range(given.repeats)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"{given.rows:,} rows, {given.entities:,} entities, median of {given.repeats} runs")
    print(f"latentdb.read {ours:.2f} s, DuckDB scan {theirs:.2f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
