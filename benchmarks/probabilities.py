"""Do the probabilities hold? `python benchmarks/probabilities.py DATA_FOLDER`

A random share of each graph's facts is removed before the fit. Among the top suggestions, the sum
of the probabilities (claimed) then stands beside the number of removed facts (found).
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import latentdb

TOPS = (20, 200, 1000, 2000, 20_000)
COMPLETE = ("umls", "kinship")
LARGE = ("codex-s", "wn18rr", "fb15k-237", "nell995", "icews14", "gowalla")


def facts(folder: Path) -> pd.DataFrame:
    """All of a graph's parts, pooled."""
    parts = ["triples"] if folder.name in COMPLETE else ["train", "valid", "test"]
    files = [file for part in parts if (file := folder / f"{part}.tsv.gz").exists()]
    frames = (pd.read_csv(f, sep="\t", quoting=3, dtype=str, na_filter=False) for f in files)
    return pd.concat(frames).drop_duplicates()


def random_graph(density: float, mirrored: bool) -> pd.DataFrame:
    linked = np.random.default_rng(0).random((300, 300)) < density
    linked = np.triu(linked, 1) | np.triu(linked, 1).T if mirrored else linked
    return "n" + pd.DataFrame(np.argwhere(linked), columns=["subject", "object"]).astype(str)


def hub() -> pd.DataFrame:
    """One entity linked to 20,000 others, which have three sparse relations at random."""
    rng, others = np.random.default_rng(0), np.arange(1, 20_001)
    parts = [pd.DataFrame({"subject": 0, "relation": "has", "object": others})]
    for relation in "abc":
        subjects, objects = rng.choice(others, (2, 5000))
        parts.append(pd.DataFrame({"subject": subjects, "relation": relation, "object": objects}))
    return "n" + pd.concat(parts).drop_duplicates().astype(str)


def rows(
    name: str,
    whole: pd.DataFrame,
    share: float,
    seed: int,
    by_relation: bool = True,
    **options: Any,
) -> Iterator[list]:
    removed = np.random.default_rng(seed).random(len(whole)) < share
    began = time.perf_counter()
    model = latentdb.fit(whole[~removed], **options)
    seconds, summary = f"{time.perf_counter() - began:.0f}", model.summary
    if "missing" not in summary:
        yield [name, f"{share:.0%}", "scores only", seconds, *[""] * len(TOPS)]
        return

    def claims(**where: str) -> list[str]:
        best = model.suggest(where, top=TOPS[-1])
        found = best[list(whole)].merge(whole[removed], how="left", indicator=True)["_merge"]
        return [f"{best.probability[:n].sum():.0f} / {(found[:n] == 'both').sum()}" for n in TOPS]

    used = f"{summary['missing']:g}, {summary['missing_is']}"
    yield [name, f"{share:.0%}", used, seconds, *claims()]
    if by_relation and name in LARGE and "relation" in whole:
        for relation in whole.relation.value_counts().index[:5]:
            yield [f"Its relation {relation}", "", "", "", *claims(relation=relation)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    names = [*COMPLETE, "random", "hub", *LARGE]
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument(
        "--seconds", nargs="+", type=float, default=[None], help="limits; from 30, by relation too"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the facts that are removed")
    parser.add_argument("--estimate", action="store_true", help="give no graph its `missing`")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    header = ["Graph", "Removed", "`missing`", "Fit, s", *(f"Top {n:,}" for n in TOPS)]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in given.only:
        if name == "random":
            kinds = {"sparse": (0.02, False), "dense": (0.5, False), "undirected": (0.05, True)}
            works = [(f"Random, {n}", random_graph(*kind), 0.0, None) for n, kind in kinds.items()]
        else:
            whole = hub() if name == "hub" else facts(given.folder / name)
            shares = (0, 0.1, 0.3, 0.5) if name in COMPLETE else (0.1,)
            estimate = given.estimate or name in COMPLETE
            works = [(name, whole, share, None if estimate else share) for share in shares]
        for title, whole, share, missing in works:
            for limit in given.seconds:
                options = {"missing": missing, "max_seconds": limit, "threads": given.threads}
                for row in rows(title, whole, share, given.seed, (limit or 30) >= 30, **options):
                    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
