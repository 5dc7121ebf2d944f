"""How soon the default fit is good: `python benchmarks/defaults.py DATA_FOLDER`.

Each row is one fit with no options but those that it names, and is scored on cells that the fit did
not see. The script uses only the documented calls, so it also measures earlier versions.
"""

import argparse
import itertools
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import latentdb
from planted import labelled, planted_facts, write_parquet

GRAPHS = ("kinship", "umls", "codex-s", "wn18rr", "fb15k-237", "icews14")
NUMBERS = {"nyc-taxi": "counts", "collegemsg": "counts", "covid-serology": "cells"}
PLANTED = {"planted-2m": (200_000, 2_000_000), "planted-40m": (3_000_000, 40_000_000)}
RELATIONS, RANKED, TOPS = 100, 1000, (200, 2000)


def timed_fit(data: Any, **options: Any) -> tuple[Any, float]:
    """The time leaves out reading."""
    database, began = latentdb.read(data), time.perf_counter()
    return latentdb.fit(database, **options), time.perf_counter() - began


def ranking(found: dict[str, Any]) -> str:
    return f"MRR {found['mrr']:.4f} | {found.get('baseline_mrr', np.nan):.4f}"


def graph(folder: Path, validated: bool, **options: Any) -> tuple[float, str]:
    train, valid, test = (folder / f"{part}.tsv.gz" for part in ("train", "valid", "test"))
    found = latentdb.evaluate(train, valid=valid if validated else None, test=test, **options)
    return found["seconds"], ranking(found)


def numbers(path: Path, **options: Any) -> tuple[float, str]:
    """A tenth of the listed values are left blank, and set beside the mean of the others."""
    rows = pd.read_csv(path, sep="\t")
    *keys, value = rows.columns
    blank = np.random.default_rng(0).random(len(rows)) < 0.1
    model, seconds = timed_fit(rows.assign(**{value: rows[value].mask(blank)}), **options)
    truth, found = rows[value][blank].to_numpy(), model.predict(rows[keys][blank])["expected"]
    mean = rows[value][~blank].mean()
    figures = [f"RMSE {np.sqrt(np.mean((truth - own) ** 2)):.4f}" for own in (found, mean)]
    for at, own in enumerate((found, mean) if value == "count" else ()):
        figures[at] += f", deviance {2 * np.mean(truth * np.log(truth / own) - truth + own):.4f}"
    return seconds, " | ".join(figures)


def planted(entities: int, count: int, **options: Any) -> tuple[float, str]:
    """A tenth of the facts are removed, and some of them are ranked."""
    removed, kept = np.hsplit(planted_facts(entities, RELATIONS, count * 10 // 9), [count // 9])
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(kept, path := Path(folder, "graph.parquet"))
        del kept
        model, seconds = timed_fit(path, missing=0.1, **options)
    figures = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB at most"
    gone, best = labelled(removed).to_pandas(), model.suggest(top=max(TOPS))
    found = best[list(gone)].merge(gone, how="left", indicator=True)["_merge"] == "both"
    for top in TOPS if "probability" in best else ():
        figures += (
            f", the top {top} claim {best.probability[:top].sum():.0f} of {found[:top].sum()}"
        )
    return seconds, f"{figures}, {ranking(latentdb.evaluate(model, test=gone[:RANKED]))}"


def measure(folder: Path, name: str, validated: bool, **options: Any) -> tuple[float, str]:
    if name in GRAPHS:
        return graph(folder / name, validated, **options)
    if name in NUMBERS:
        return numbers(folder / name / f"{NUMBERS[name]}.tsv.gz", **options)
    if name in PLANTED:
        return planted(*PLANTED[name], **options)
    return timed_fit(folder / name / f"{name}.sqlite", **options)[1], " | "


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    names, usual = [*GRAPHS, *NUMBERS, *PLANTED, "f1"], [*GRAPHS[:3], "nyc-taxi", "covid-serology"]
    parser.add_argument("--only", nargs="+", choices=names, default=usual, metavar="NAME")
    parser.add_argument("--seconds", nargs="+", type=float, default=[None], help="time limits")
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--valid", action="store_true", help="give the fit a graph's `valid`")
    given = parser.parse_args()
    print("| Data | Limit, s | Threads | Fit, s | Measured | Baseline |\n" + "|---" * 6 + "|")
    latentdb.fit(Path(__file__).parents[1] / "examples/nations.tsv")  # To load the kernels.
    for name, limit, threads in itertools.product(given.only, given.seconds, given.threads):
        options = {"max_seconds": limit, "threads": threads}
        seconds, figures = measure(given.folder, name, given.valid, **options)
        print(f"| {name} | {limit or ''} | {threads} | {seconds:.1f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
