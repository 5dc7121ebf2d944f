"""How good the default answers are: `python benchmarks/accuracy.py DATA_FOLDER`.

It prints a Markdown table. Nothing is passed to latentdb but the split, a time limit, and how to
read the data.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import latentdb
from papers_protocol import Graph

Row = tuple[str, float]
"""What was measured, and the figure."""


class Accuracy:
    def __init__(self, folder: Path, seconds: float | None, threads: int | None) -> None:
        self.folder, self.seconds, self.threads = folder, seconds, threads

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.tsv.gz"

    def frame(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.path(name), sep="\t", quoting=3, dtype=str, na_filter=False)

    def folds(self, names: list[str], table: str | None = None) -> Iterator[Row]:
        data = [self.path(name) for name in names]
        found = latentdb.evaluate(data, folds=10, table=table, threads=self.threads)
        yield "10-fold AUPRC", found["auprc"]
        yield "calibration error", found["calibration_error"]

    def one_fit(self, name: str) -> Iterator[Row]:
        # The first fit in a process may have to compile.
        latentdb.fit(self.path(name), iterations=1, threads=self.threads)
        began = time.perf_counter()
        latentdb.fit(self.path(name), threads=self.threads)
        yield "seconds for a default fit", time.perf_counter() - began

    def named(self, what: str, **options: Any) -> Iterator[Row]:
        """One fold of UMLS under the paper's protocol, with whatever is not named left open."""
        graph = Graph("UMLS", self.folder, self.threads)
        model = graph.fit(graph.truth * ~graph.folds[0], options)
        yield f"AUPRC of {what}", graph.auprc(graph.means(model), graph.folds[0])

    def named_models(self) -> Iterator[Row]:
        for loss in ("poisson", "multinomial", "bpr"):
            yield from self.named(f"rescal, {loss}", model="rescal", likelihood=loss, max_seconds=6)
        yield from self.named("suns-s(32)", model="suns-s(32)", likelihood="bernoulli-logit")

    def noisy_ratings(self) -> Iterator[Row]:
        """Ratings that are biases and noise, so that any component is one too many."""
        ratios = []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            user, film = np.divmod(rng.choice(500 * 300, 10_000, replace=False), 300)
            biases = rng.normal(0, 0.5, 500)[user] + rng.normal(0, 0.5, 300)[film]
            rows = pd.DataFrame({"user": user, "film": film, "rating": rng.normal(3 + biases)})
            run = partial(latentdb.evaluate, rows, keys="user,film", folds=3, threads=self.threads)
            ratios.append(run(model="cp+bias")["rmse"] / run(model="bias")["rmse"])
        yield "RMSE of cp+bias ÷ that of bias, the worst of five tables", max(ratios)

    def split(self, name: str, seconds: float, **more: Any) -> dict[str, Any]:
        train, valid, test = (self.path(f"{name}/{part}") for part in ("train", "valid", "test"))
        limits = {"max_seconds": min(seconds, self.seconds or seconds), "threads": self.threads}
        return latentdb.evaluate(train, valid=valid, test=test, **limits, **more)

    def links(self, name: str, seconds: float) -> Iterator[Row]:
        yield "MRR", self.split(name, seconds)["mrr"]

    def codex(self) -> Iterator[Row]:
        false = {
            "negatives": self.path("codex-s/test_negatives"),
            "valid_negatives": self.path("codex-s/valid_negatives"),
        }
        found = self.split("codex-s", 300, **false)
        yield "MRR", found["mrr"]
        yield "accuracy on hard negatives", found["accuracy"]

    def countries(self, name: str) -> Iterator[Row]:
        """Each test country is scored with every region."""
        valid, test = self.frame(f"{name}/valid"), self.frame(f"{name}/test")
        regions = pd.concat([valid, test])[["object"]].drop_duplicates()
        pairs = test[["subject", "relation"]].merge(regions, how="cross")
        false = pd.concat([pairs, test, test]).drop_duplicates(keep=False)
        yield "AUPRC", self.split(name, 60, negatives=false)["auprc"]

    def numbers(
        self, name: str, figure: str, grid: list[dict[str, Any]], **reading: Any
    ) -> Iterator[Row]:
        """The grid's best is picked on the test folds themselves, which favours it."""
        database = latentdb.read(self.path(name), **reading)
        run = partial(latentdb.evaluate, database, folds=3, threads=self.threads)
        yield f"3-fold {figure}", run(max_seconds=self.seconds)[figure]
        best = min(run(**named)[figure] for named in grid)
        yield f"3-fold {figure} of the best of {len(grid)} named models", best


def grid(models: list[str], ranks: list[int], penalties: list[Any], **fixed: Any) -> list[dict]:
    return [
        {"model": model, "rank": rank, "penalty": penalty, **fixed}
        for model in models
        for rank in ranks
        for penalty in penalties
    ]


def works(a: Accuracy) -> dict[str, Callable[[], Iterator[Row]]]:
    nations = ["nations/relations", "nations/attributes"]
    counts = grid(["cp"], [1, 4, 16, 32], [0.01, 1], likelihood="poisson")
    counts += grid(["cp+bias"], [16], [1, 10], likelihood="poisson-log")
    serology = grid(["cp", "tucker"], [4, 10, 32], [0.3, 3])
    ratings = grid(["cp+bias"], [2, 8], [(15, 2), (30, 2), (60, 2)])
    return {
        "kinship-folds": partial(a.folds, ["kinship/triples"]),
        "umls-folds": partial(a.folds, ["umls/triples"]),
        "nations-folds": partial(a.folds, nations, "relations"),
        "umls-named": a.named_models,
        "noisy-ratings": a.noisy_ratings,
        "kinship-fit": partial(a.one_fit, "kinship/triples"),
        "umls-fit": partial(a.one_fit, "umls/triples"),
        "kinship": partial(a.links, "kinship", 60),
        "umls": partial(a.links, "umls", 60),
        "nations": partial(a.links, "nations", 60),
        "countries-s1": partial(a.countries, "countries-s1"),
        "countries-s2": partial(a.countries, "countries-s2"),
        "countries-s3": partial(a.countries, "countries-s3"),
        "codex-s": a.codex,
        "icews14": partial(a.links, "icews14", 1200),
        "jf17k": partial(a.links, "jf17k", 1200),
        "collegemsg": partial(a.numbers, "collegemsg/counts", "deviance", counts),
        "nyc-taxi": partial(a.numbers, "nyc-taxi/counts", "deviance", counts),
        "covid-serology": partial(a.numbers, "covid-serology/cells", "rmse", serology),
        "movietweetings": partial(
            a.numbers, "movietweetings/ratings", "rmse", ratings, keys=["user", "movie"]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(works(Accuracy(Path(), None, None)))
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="WORK")
    parser.add_argument("--seconds", type=float, help="a shorter limit for splits and numbers")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    chosen = works(Accuracy(given.folder, given.seconds, given.threads))
    print("| Work | Figure | Measured | Seconds |\n|---|---|---|---|")
    for name in given.only:
        began = time.perf_counter()
        rows = list(chosen[name]())
        seconds = time.perf_counter() - began
        for what, figure in rows:
            fields = name, what, f"{figure:.4g}", f"{seconds:.0f}"
            print(f"| {' | '.join(fields)} |", flush=True)


if __name__ == "__main__":
    main()
