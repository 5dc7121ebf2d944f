"""Single models: time to a quality on held-out cells, and the cost of a step."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import latentdb
from folds import GRID, cross_validate, splits
from harness import SEEDS, Bench, Case, Row, own_row, problem_of, speed_row
from latentdb.metrics import average_precision
from timing import THREADS, fewest_iterations, timed

PAPER_SECONDS = 300


def kinship_logistic(bench: Bench) -> Iterator[Row]:
    """One of ten folds over all cells. As in the paper, a pair's answers get unit length."""
    table = bench.read("kinship/triples").table()
    truth = np.zeros(table.shape, bool)
    truth[tuple(table.cells)] = True
    hidden = np.random.default_rng(0).permutation(truth.size).reshape(truth.shape) % 10 == 0
    database = latentdb.Database((table.take(~hidden[tuple(table.cells)]),))
    case = Case("kinship", database, "rescal+bias", 64, "bernoulli-logit", penalty=1.5)
    cells = np.indices(table.shape, np.int32).reshape(3, -1)

    def auprc(model) -> float:
        chances = np.exp(-np.logaddexp(0, -model.scores(cells).astype(float))).reshape(table.shape)
        chances /= np.linalg.norm(chances, axis=table.relation, keepdims=True)
        return average_precision(truth[hidden], chances[hidden])

    def seconds(seed: int) -> float:
        needed = fewest_iterations(lambda n: auprc(case.fit(seed, n)) >= 0.975, 10, 400)
        return math.inf if needed is None else timed(lambda: case.fit(seed, needed))[0]

    notes = f"it ends at {auprc(case.fit(SEEDS[0])):.4f}"
    work = "kinship, one fold, logistic `rescal+bias` rank 64, to AUPRC 0.975"
    ours = statistics.median(map(seconds, SEEDS))
    yield speed_row(work, "the paper, on its hardware", PAPER_SECONDS, ours, notes)


def ratings(bench: Bench) -> Iterator[Row]:
    """Five folds. cmfrec picks its rank and penalties from a grid, on training rows alone.

    We take its rank and its ten iterations, and pick our penalties in the same way.
    """
    database = bench.read("movietweetings/ratings", keys="user,movie")
    table, problem = database.table(), problem_of(database)
    table = replace(table, cells=problem.cells.astype(np.int32), values=problem.values.astype("f4"))
    peer = bench.peer("cmfrec", "ratings", problem, seed=SEEDS[0])

    def fit(rows: np.ndarray, penalty: float, bias_penalty: float, **options):
        known = latentdb.Database((table.take(rows),))
        return latentdb.fit(
            known, penalty=(penalty, bias_penalty), threads=THREADS, iterations=10, **options
        )

    def scorer(rows: np.ndarray, **options):
        model = fit(rows, calibrate=False, **options)
        return lambda test: model.scores(table.take(test).cells)

    def coverage(train: np.ndarray, test: np.ndarray, **options) -> float:
        held = table.take(test)
        columns = zip(table.keys, table.domains, held.cells, strict=True)
        answers = fit(train, **options).predict(
            pd.DataFrame({k: d.labels[i] for k, d, i in columns})
        )
        return np.mean((answers["lower"] <= held.values) & (held.values <= answers["upper"]))

    for model in ("fm", "cp+bias"):
        grid = [settings for settings in GRID if settings["rank"] == peer["settings"]["rank"]]
        ours = cross_validate(problem.values, partial(scorer, model=model), grid)
        work, notes = f"movietweetings, `{model}`", f"{ours['settings']}; theirs {peer['settings']}"
        yield speed_row(f"{work}: five fits", "cmfrec", peer["seconds"], ours["seconds"], notes)
        errors = f"{peer['rmse']:.4f}", f"{ours['rmse']:.4f}"
        yield Row(f"{work}: RMSE", "cmfrec", *errors, "")
        share = np.mean(
            [coverage(*fold, model=model, **ours["settings"]) for fold in splits(len(table))]
        )
        yield own_row(f"{work}: in the 90% interval", f"{share:.1%}")


def training_step(bench: Bench) -> Iterator[Row]:
    """Ours is a whole iteration, with its update; PyTorch's is the loss and gradient alone."""
    database, rank = bench.read("umls/triples"), 32
    for model, hidden in (("ntn", 4), ("mlp", 64), ("tucker", 0), ("fm", 0)):
        name = f"{model}(hidden={hidden})" if hidden else model
        case = Case("umls", database, name, rank, "bernoulli-logit", penalty=1, solver="lbfgs")
        settings = {"model": model, "rank": rank, "hidden": hidden}
        theirs = bench.peer("torch_step", case.name, case.problem, **settings)["seconds"]
        work = f"umls, `{name}` rank {rank}: a step over all cells"
        yield speed_row(work, "PyTorch", theirs, case.seconds_per_iteration(15))
