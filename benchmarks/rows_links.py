"""Link prediction with `complex`, timed to the filtered test MRR at which a peer ends."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb
from exact import Problem
from harness import SEEDS, Bench, Row, in_new_process, own_row, peak_memory, speed_row
from latentdb.readers import read_cells
from timing import THREADS, fewest_iterations, timed

RANK, MOST_EPOCHS = 100, 30
OPTIONS = {"model": "complex", "rank": RANK, "likelihood": "softmax", "calibrate": False}
PARTS = ("train", "valid", "test")


def split_problem(bench: Bench, folder: str) -> Problem:
    """The three parts over one vocabulary. A cell's value is the number of its part."""
    parts = [
        pd.read_csv(bench.path(f"{folder}/{part}"), sep="\t", dtype=str, na_filter=False)
        for part in PARTS
    ]
    labels = pd.concat(parts).to_numpy()
    ends, entities = pd.factorize(labels[:, [0, 2]].ravel(), sort=True)
    links, relations = pd.factorize(labels[:, 1], sort=True)
    values = np.repeat([0.0, 1.0, 2.0], [len(part) for part in parts])
    shape = (len(entities), len(relations), len(entities))
    return Problem(np.array([ends[0::2], links, ends[1::2]]), values, shape, complete=True)


def race(bench: Bench, folder: str, peers: list[tuple[str, str, dict]]) -> Iterator[Row]:
    """One seed, since a peer's run takes minutes."""
    train, valid, test = (bench.path(f"{folder}/{part}") for part in PARTS)
    database, problem = latentdb.read(train), split_problem(bench, folder)
    options = OPTIONS | {"seed": SEEDS[0], "threads": THREADS}

    @cache
    def mrr(epochs: int) -> float:
        return latentdb.evaluate(train, valid=valid, test=test, iterations=epochs, **options)["mrr"]

    def seconds_to(goal: float) -> tuple[float, str]:
        epochs = fewest_iterations(lambda n: mrr(n) >= goal, 1, MOST_EPOCHS)
        if epochs is None:
            return math.inf, f"ours {mrr(MOST_EPOCHS):.3f} after {MOST_EPOCHS}"
        seconds, _ = timed(lambda: latentdb.fit(database, iterations=epochs, **options))
        return seconds, f"ours {mrr(epochs):.3f} after {epochs}"

    for runner, label, settings in peers:
        run = bench.peer(runner, folder, problem, rank=RANK, seed=SEEDS[0], **settings)
        ours, reached = seconds_to(run["mrr"])
        notes = f"to MRR {run['mrr']:.3f}, theirs after {settings['epochs']} epochs; {reached}"
        work = f"{folder}, `complex` rank {RANK}, `softmax`"
        yield speed_row(work, label, run["seconds"], ours, notes)


def ranking(paths: list[Path]) -> tuple[float, int]:
    """The seconds to rank the last file's facts in both directions, and the peak bytes."""
    model = latentdb.fit(paths[0], iterations=1, threads=THREADS, **OPTIONS)
    answerer, options = model.answerer(), model.database.options
    parts = [read_cells(path, answerer.table, options)[1] for path in paths]
    seen = [cells.compress((cells >= 0).all(axis=0), axis=1) for cells in parts]
    seconds, _ = timed(lambda: [answerer.ranks(seen[-1], key, np.hstack(seen)) for key in (0, 2)])
    return seconds, peak_memory()


def codex_links(bench: Bench) -> Iterator[Row]:
    pykeen = ("pykeen", "PyKEEN", {"epochs": 10, "decay": 1e-5})
    torch = ("torch_complex", "PyTorch", {"epochs": 10, "penalty": 0.02, "batch": 500})
    return race(bench, "codex-s", [pykeen, torch])


def fb15k_links(bench: Bench) -> Iterator[Row]:
    pykeen = ("pykeen", "PyKEEN", {"epochs": 1, "decay": 0.0})
    torch = ("torch_complex", "PyTorch", {"epochs": 1, "penalty": 0.05, "batch": 1000})
    yield from race(bench, "fb15k-237", [pykeen, torch])
    theirs = next(run for run in reversed(bench.runs) if "ranking_seconds" in run)
    ours, peak = in_new_process(ranking, [bench.path(f"fb15k-237/{part}") for part in PARTS])
    work = "fb15k-237, filtered ranks of the test facts"
    yield speed_row(work, "PyKEEN", theirs["ranking_seconds"], ours)
    yield own_row("The same: peak memory, with the fit", f"{peak / 1e9:.2f} GB")


def wn18rr_links(bench: Bench) -> Iterator[Row]:
    pykeen = ("pykeen", "PyKEEN", {"epochs": 2, "decay": 0.0})
    torch = ("torch_complex", "PyTorch", {"epochs": 2, "penalty": 0.1, "batch": 500})
    return race(bench, "wn18rr", [pykeen, torch])
