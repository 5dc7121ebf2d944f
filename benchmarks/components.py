"""Diagnostics, the choice of rank, bands and projection, beside TensorLy and TLViz.

python benchmarks/components.py DATA_FOLDER [--only NAME ...]

It needs `pip install tlviz==0.1.1`, and `amino-acids/cells`, `covid-serology/cells` and
`nyc-taxi/counts` as .tsv.gz files in the data folder.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tensorly
from tensorly.decomposition import parafac
from threadpoolctl import threadpool_limits
from tlviz import factor_tools, model_evaluation, outliers

import latentdb
from latentdb.components.measures import match
from latentdb.study.ranks import SPLITS, STARTS
from latentdb.study.tensors import SWEEPS
from timing import THREADS, fewest_iterations, once, timed

Row = tuple[str, str, str]
"""The work, the peer's figure, and ours."""

REAL = {"amino-acids": 3, "covid-serology": 2}
SHAPE = (40, 30, 20)
PLANTED_SEEDS = 2


def cells(folder: Path, name: str) -> pd.DataFrame:
    file = "counts" if name == "nyc-taxi" else "cells"
    return pd.read_csv(folder / name / f"{file}.tsv.gz", sep="\t")


def dense(folder: Path, name: str) -> np.ndarray:
    frame = cells(folder, name)
    codes = tuple(pd.factorize(frame[key])[0] for key in frame.columns[:3])
    x = np.zeros([own.max() + 1 for own in codes])
    x[codes] = frame.iloc[:, 3]
    return x


def cp(data: object, **options: object) -> latentdb.FittedModel:
    return latentdb.fit(data, model="cp", calibrate=False, threads=THREADS, **options)


def planted(likelihood: str, rank: int, seed: int, shape=SHAPE) -> tuple[np.ndarray, list]:
    """Noise of half the signal's deviation; a mean count of 2; or log-odds of deviation 3."""
    rng = np.random.default_rng([rank, seed, len(likelihood)])
    draw = partial(rng.gamma, 0.5) if likelihood == "poisson" else rng.standard_normal
    factors = [draw(size=(size, rank)) for size in shape]
    m = np.einsum("ir,jr,kr->ijk", *factors)
    if likelihood == "gaussian":
        return m + 0.5 * m.std() * rng.standard_normal(shape), factors
    if likelihood == "poisson":
        return rng.poisson(2 * m / m.mean()), factors
    return 3 * m / m.std() + rng.logistic(size=shape) > 0, factors


def tlviz(folder: Path) -> Iterator[Row]:
    gaps: dict[str, float] = {}
    for name, rank in [*REAL.items(), ("covid-serology", 4)]:
        x = dense(folder, name)
        model, other = cp(x, rank=rank), cp(x, rank=rank, iterations=3, seed=1)
        found, own, theirs = (
            model.diagnostics(refit=False),
            model.to_tensorly(),
            other.to_tensorly(),
        )
        found |= dict(found["labels"][["residual", "leverage"]])
        found["factor match score"] = match(own.factors, theirs.factors)[1].mean()
        slabs = (outliers.compute_slabwise_sse(own.to_tensor(), x, mode=key) for key in range(3))
        peer = {
            "explained_variance": model_evaluation.fit(own, x),
            "core_consistency": model_evaluation.core_consistency(own, x),
            "degeneracy": factor_tools.degeneracy_score(own),
            "residual": np.concatenate(list(slabs)),
            "leverage": np.concatenate([outliers.compute_leverage(one) for one in own.factors]),
            "factor match score": factor_tools.factor_match_score(own, theirs, False),
        }
        for figure, value in peer.items():
            gaps[figure] = max(gaps.get(figure, 0), np.max(np.abs(found[figure] - value)))
    for figure, gap in gaps.items():
        yield f"`{figure}`, on the same factors", "TLViz", f"differs by at most {gap:.0e}"


def real_ranks(folder: Path, names: tuple[str, ...]) -> Iterator[Row]:
    for name in names:
        database = latentdb.read(cells(folder, name))
        ranks = [cp(database, seed=seed).summary["rank"] for seed in range(5)]
        yield f"The rank chosen on {name}, under five seeds", "", ", ".join(map(str, ranks))


def planted_ranks(_: Path, likelihood: str) -> Iterator[Row]:
    cases = [(rank, seed) for rank in range(2, 9) for seed in range(PLANTED_SEEDS)]
    fits = (cp(planted(likelihood, *case)[0], likelihood=likelihood) for case in cases)
    pairs = [(rank, fit.summary["rank"]) for (rank, _), fit in zip(cases, fits, strict=True)]
    wrong = [f"{found} for {rank}" for rank, found in pairs if found != rank]
    right = f"right in {len(cases) - len(wrong)} of {len(cases)}"
    yield f"Planted ranks 2 to 8, {likelihood}", "", "; ".join([right, *wrong])


def peer_study(x: np.ndarray, iterations: int) -> list[float]:
    """The same fits and figures as ours. Returns each rank's share explained."""
    fit = partial(parafac, n_iter_max=iterations, linesearch=True, init="random")
    rng, key, explained = np.random.default_rng(0), int(np.argmax(x.shape)), []
    orders = [rng.permutation(x.shape[key]) for _ in range(SPLITS)]
    for rank in range(1, 9):
        fits = [fit(x, rank, random_state=seed) for seed in range(STARTS)]
        best = max(fits, key=lambda one: model_evaluation.fit(one, x))
        explained.append(model_evaluation.fit(best, x))
        model_evaluation.core_consistency(best, x)
        factor_tools.degeneracy_score(best)
        for other in fits:
            factor_tools.factor_match_score(best, other, False)
        for seed, order in enumerate(orders):
            pair = []
            for labels in (order[::2], order[1::2]):
                half = x.take(labels, key)
                warm = [m[labels] if n == key else m.copy() for n, m in enumerate(best.factors)]
                own = fit(half, rank, init=(None, warm)), fit(half, rank, random_state=seed)
                pair.append(max(own, key=partial(model_evaluation.fit, dataset=half)))
            factor_tools.factor_match_score(*pair, False, skip_mode=key)
    return explained


def study(folder: Path) -> Iterator[Row]:
    for name in REAL:
        x = dense(folder, name)
        cp(x, rank=1).diagnostics()  # It loads the compiled code.
        ours, found = timed(lambda x=x: cp(x, rank=1, penalty=0).diagnostics(range(1, 9))["ranks"])
        for iterations in (SWEEPS, 100):  # Our limit, and TensorLy's default.
            theirs, explained = once(partial(peer_study, x, iterations))
            errors = (1 - found["explained_variance"]) / (1 - np.array(explained))
            yield (
                f"A study of ranks 1 to 8 on {name}",
                f"TensorLy and TLViz, at most {iterations:,} sweeps: {theirs:.1f} s",
                f"{ours:.2f} s ({theirs / ours:.1f}×); {errors.min():.3f} to {errors.max():.3f} "
                "of its squared error",
            )


def bands(_: Path) -> Iterator[Row]:
    cases = [("gaussian", SHAPE, 10), ("gaussian", (15, 12, 10), 10), ("gaussian", (100, 6, 8), 10)]
    for likelihood, shape, count in [*cases, ("poisson", SHAPE, 2), ("bernoulli-logit", SHAPE, 2)]:
        inside = []
        for seed in range(count):
            x, truth = planted(likelihood, 3, seed, shape)
            model = cp(x, rank=3, likelihood=likelihood, starts=3)
            (lower, upper), own = model.bootstrap(100), model.to_tensorly().factors
            truth = [matrix / np.linalg.norm(matrix, axis=0) for matrix in truth]
            order = match(own, truth)[0]
            for key, true, fitted in zip(lower, truth, own, strict=True):
                true = true[:, order] * np.sign((true[:, order] * fitted).sum(axis=0))
                inside += list(((lower[key] <= true) & (true <= upper[key])).to_numpy().ravel())
        size = " × ".join(map(str, shape))
        yield f"90% bands, planted {likelihood} of {size}", "", f"cover {np.mean(inside):.1%}"


def project(folder: Path) -> Iterator[Row]:
    for name, rank in REAL.items():
        frame = cells(folder, name)
        model = cp(frame, rank=rank)
        before, scores = model.factors, model.project(frame, "sample")
        gap = (scores - before["sample"]).abs().max(axis=None) / scores.abs().max(axis=None)
        moved = sum(not own.equals(model.factors[key]) for key, own in before.items())
        work = f"`project` of the training samples of {name}"
        yield work, "", f"within {gap:.0e} of the largest score; {moved} factors move"


def gaps(folder: Path) -> Iterator[Row]:
    """Each side stops once it is within 0.01% of TensorLy's loss after 500 sweeps. Our time
    includes reading, and further starts where the first ends in a worse minimum."""
    x = dense(folder, "covid-serology")
    known = np.random.default_rng(0).random(x.shape) >= 0.3
    blanked, zeroed = np.where(known, x, np.nan), x * known

    def loss(tensor: object) -> float:
        return float(np.square(known * (x - tensorly.cp_to_tensor(tensor))).sum())

    def seconds(fit: Callable[[int], object], goal: float, most: int) -> float:
        needed = fewest_iterations(lambda count: loss(fit(count)) <= goal, 1, most)
        return timed(partial(fit, needed))[0] if needed else np.inf

    def peer(rank: int, search: bool, count: int) -> object:
        settings = {"linesearch": search, "tol": 1e-12 * search, "random_state": 0}
        return parafac(zeroed, rank, count, mask=known, **settings)

    def own(rank: int, option: str, count: int) -> object:
        return cp(blanked, rank=rank, penalty=0, **{option: count}).to_tensorly()

    for rank in range(2, 7):
        goal = 1.0001 * loss(peer(rank, False, 500))
        theirs = min(seconds(partial(peer, rank, search), goal, 500) for search in (False, True))
        ours, note = seconds(partial(own, rank, "iterations"), goal, 500), ""
        if ours == np.inf:
            ours, note = seconds(partial(own, rank, "starts"), goal, 20), ", from several starts"
        yield (
            f"CP of rank {rank} on covid-serology with 30% blank, to TensorLy's loss",
            f"TensorLy: {theirs:.3f} s",
            f"{ours:.3f} s ({theirs / ours:.1f}×){note}",
        )


ROWS: dict[str, Callable[[Path], Iterator[Row]]] = {
    "tlviz": tlviz,
    "ranks": partial(real_ranks, names=tuple(REAL)),
    "taxi": partial(real_ranks, names=("nyc-taxi",)),
    "gaussian": partial(planted_ranks, likelihood="gaussian"),
    "poisson": partial(planted_ranks, likelihood="poisson"),
    "bernoulli": partial(planted_ranks, likelihood="bernoulli-logit"),
    "study": study,
    "bands": bands,
    "project": project,
    "gaps": gaps,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="tensorly|tlviz")
    print("| Work | Peer | latentdb |\n|---|---|---|")
    with threadpool_limits(THREADS):
        for name in arguments.only:
            for row in ROWS[name](arguments.data):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
