"""Link prediction on large graphs: `python benchmarks/graphs.py DATA_FOLDER`

Each graph gets one default fit. Its test facts are ranked with and without the second stage's
trees, and then its suggestions are timed.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import latentdb

LIMITS = {"codex-s": None, "wn18rr": 70, "fb15k-237": 150}


def seconds_of(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - began


def row(folder: Path, limit: float | None, validated: bool, keep: Path | None) -> list[str]:
    train, valid, test = (folder / f"{part}.tsv.gz" for part in ("train", "valid", "test"))
    model = latentdb.fit(train, valid=valid if validated else None, max_seconds=limit)
    if keep:
        model.save(keep / f"{folder.name}.ldb")

    def mrr() -> str:
        return f"{latentdb.evaluate(model, valid=valid, test=test)['mrr']:.4f}"

    with_trees, whole = mrr(), seconds_of(model.suggest, top=2000)
    asked = pd.read_csv(train, sep="\t", dtype=str).sample(101, random_state=0).iloc[:, :2]
    one = statistics.median(seconds_of(model.suggest, where) for where in asked.to_dict("records"))
    model.answerer().scoring.reranker = None
    times = f"{model.summary['seconds']:.0f} s", f"{whole:.1f} s", f"{1000 * one:.1f} ms"
    return [folder.name, with_trees, mrr(), *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS), metavar="NAME")
    parser.add_argument("--seconds", type=float, help="another time limit")
    parser.add_argument("--no-valid", action="store_true", help="do not give the fit `valid`")
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    given = parser.parse_args()
    header = ["Graph", "MRR", "Without trees", "Fit", "Top 2,000", "One subject and relation"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in given.only:
        limit = given.seconds or LIMITS[name]
        found = row(given.folder / name, limit, not given.no_valid, given.keep)
        print(f"| {' | '.join(found)} |", flush=True)


if __name__ == "__main__":
    main()
