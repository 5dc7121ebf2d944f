"""Factorizations, timed to the loss at which a peer ends."""

import statistics
from collections.abc import Iterator
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd

import latentdb
from harness import SEEDS, Bench, Case, Row, median, own_row, speed_row
from timing import once, timed


def cp_case(bench: Bench, file: str, rank: int, likelihood: str) -> Case:
    """Each key has its own labels, as the peers' modes do."""
    kind = "facts" if likelihood.startswith("bernoulli") else "counts"
    return Case(
        file.split("/")[0], bench.read(file, kind=kind, same="none"), "cp", rank, likelihood
    )


def kinship_odds(bench: Bench) -> Iterator[Row]:
    case = cp_case(bench, "kinship/triples", 7, "bernoulli-odds")
    yield bench.race(case, "pyttb", "pyttb, L-BFGS-B", solver="lbfgs")
    # GenTen's SGD ends both sooner and lower than its L-BFGS-B.
    yield bench.race(case, "genten", "GenTen, SGD", solver="sgd")
    losses = [case.finished(seed)[1] for seed in range(1, 11)]
    spread = max(losses) / min(losses) - 1
    notes = f"losses {min(losses):,.0f} to {max(losses):,.0f}"
    work = "kinship, ten starts: the worst loss over the best"
    yield own_row(work, f"+{spread:.1%}", notes)


def kinship_minimum(bench: Bench) -> Iterator[Row]:
    """Whole fits from ten seeds: the median time of each side, and our worst loss by their best."""
    case, seeds = cp_case(bench, "kinship/triples", 7, "bernoulli-odds"), range(1, 11)
    settings = {"solver": "lbfgs", "rank": case.rank, "likelihood": case.likelihood}
    runs = [bench.peer("pyttb", case.name, case.problem, seed=s, **settings) for s in seeds]
    theirs, ours = min(run["loss"] for run in runs), max(case.finished(s)[1] for s in seeds)
    seconds = statistics.median(once(partial(case.fit, seed))[0] for seed in seeds)
    work = "kinship, `cp` rank 7, `bernoulli-odds`, a whole fit"
    notes = f"our worst loss of ten is {ours:,.0f}, {ours / theirs - 1:+.1%} from its best"
    yield speed_row(work, "pyttb, L-BFGS-B", median(runs, "seconds"), seconds, notes)


def kinship_logit(bench: Bench) -> Iterator[Row]:
    case = cp_case(bench, "kinship/triples", 7, "bernoulli-logit")
    yield bench.race(case, "pyttb", "pyttb, L-BFGS-B", solver="lbfgs")


def taxi_poisson(bench: Bench) -> Iterator[Row]:
    case = cp_case(bench, "nyc-taxi/counts", 10, "poisson")
    lbfgs = {"solver": "lbfgs", "iterations": 300}
    yield bench.race(case, "pyttb", "pyttb, 300 steps of L-BFGS-B", **lbfgs)
    apr = {"solver": "apr", "dense": True, "max_seconds": 15}
    yield bench.race(case, "pyttb", "pyttb, 15 s of CP-APR", **apr)
    yield bench.race(case, "genten", "GenTen, 40 epochs of SGD", solver="sgd", iterations=40)


def amino(bench: Bench) -> Iterator[Row]:
    """Both sides stop as soon as they fit 99.9% of the known cells' squared norm."""
    table = bench.read("amino-acids/cells", same="none").table()
    half = table.take(np.random.default_rng(0).random(len(table)) < 0.5)
    amounts = pd.read_csv(bench.path("amino-acids/concentrations"), sep="\t")
    amounts = amounts.pivot(index="sample", columns="amino_acid", values="value")
    for name, known, solver in (
        ("amino-acids", table, "als"),
        ("half of amino-acids", half, "lbfgs"),
    ):
        case = Case(name, latentdb.Database((known,)), "cp", 3, "gaussian")
        goal = round(0.001 * float(case.problem.values @ case.problem.values))
        yield bench.race(case, "tensorly", "TensorLy", goal=goal)
        label = "pyttb, CP-ALS" if solver == "als" else "pyttb, L-BFGS-B"
        yield bench.race(case, "pyttb", label, goal=goal, solver=solver, dense=True)

        found = case.finished(SEEDS[0])[0].factors["sample"].loc[amounts.index]
        matches = np.abs(np.corrcoef(found.T, amounts.T)[:3, 3:])
        worst = max(matches[range(3), order].min() for order in permutations(range(3)))
        work = f"{name}: the lowest correlation of a factor with its concentrations"
        yield own_row(work, f"{worst:.4f}")


def rescal_case(bench: Bench, file: str) -> Case:
    return Case(file.split("/")[0], bench.read(file), "rescal", 100, "gaussian", penalty=5)


def kinship_rescal(bench: Bench) -> Iterator[Row]:
    case = rescal_case(bench, "kinship/triples")
    for dtype in ("float64", "float32"):
        settings = {"penalty": case.penalty, "iterations": 10, "dtype": dtype}
        yield bench.race(case, "rescal", f"rescal.py, {dtype}", **settings)
        # The residual rises again as the penalty falls, so their sum is the stricter goal.
        runs = bench.runs[-len(SEEDS) :]
        goal, history = median(runs, "objective"), case.finished(SEEDS[0])[0].history
        needed = next(n for n, _, objective in history if objective <= goal)
        ours = timed(lambda n=needed: case.fit(SEEDS[0], n))[0]
        work, theirs = "The same, to its loss with the penalty", median(runs, "seconds")
        yield speed_row(work, f"rescal.py, {dtype}", theirs, ours, f"to {goal:,.1f}")


def fb15k_rescal(bench: Bench) -> Iterator[Row]:
    case = rescal_case(bench, "fb15k-237/train")
    ours = case.seconds_per_iteration(10)
    work = "fb15k-237, `rescal` rank 100, one iteration of ALS"
    for dtype in ("float64", "float32"):
        settings = {"rank": case.rank, "penalty": case.penalty, "iterations": 3, "dtype": dtype}
        run = bench.peer("rescal", case.name, case.problem, seed=SEEDS[0], **settings)
        notes = f"loss after 3: {run['loss']:,.0f}, ours {case.loss(case.fit(SEEDS[0], 3)):,.0f}"
        yield speed_row(work, f"rescal.py, {dtype}", run["seconds_per_iteration"], ours, notes)


def college_odds(bench: Bench) -> Iterator[Row]:
    case = cp_case(bench, "collegemsg/counts", 10, "bernoulli-odds")
    yield bench.race(case, "genten", "GenTen, SGD", solver="sgd")


def college_logit(bench: Bench) -> Iterator[Row]:
    case = cp_case(bench, "collegemsg/counts", 10, "bernoulli-logit")
    yield bench.race(case, "pyttb", "pyttb, SGD", solver="sgd", rate=0.03, iterations=30)


def icews_poisson(bench: Bench) -> Iterator[Row]:
    case = cp_case(bench, "icews14/train", 16, "poisson")
    yield bench.race(case, "pyttb", "pyttb, 15 s of CP-APR", solver="apr", max_seconds=15)


def count_minima(bench: Bench) -> Iterator[Row]:
    """The worst of our single starts, beside CP-APR's median."""
    tables = ("collegemsg/counts", 10, {}), ("icews14/train", 16, {})
    for file, rank, more in (*tables, ("nyc-taxi/counts", 10, {"dense": True})):
        case = cp_case(bench, file, rank, "poisson")
        settings = {"solver": "apr", "max_seconds": 15, "rank": rank, "likelihood": "poisson"}
        runs = [
            bench.peer("pyttb", case.name, case.problem, seed=s, **settings, **more) for s in SEEDS
        ]
        theirs, ours = median(runs, "loss"), max(case.finished(seed)[1] for seed in range(1, 6))
        work = f"{case.name}, `poisson` rank {rank}: the worst loss of five single starts"
        figures = (f"{loss:,.0f}" for loss in (theirs, ours))
        yield Row(work, "pyttb, 15 s of CP-APR", *figures, "")


def icews_gaussian(bench: Bench) -> Iterator[Row]:
    case = cp_case(bench, "icews14/train", 16, "gaussian")
    yield bench.race(case, "genten", "GenTen, CP-ALS", solver="als")
