"""Time the GPU path beside plain PyTorch with TF32, and check it against the CPU.

Usage: python benchmarks/gpu.py DATA_FOLDER [--only NAME...]
The folder holds train, valid and test of fb15k-237 and wn18rr, as NAME/PART.tsv.gz.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import triton

import gpu_torch
import latentdb
from latentdb.fitted.member import Recipe
from latentdb.kernels import Device, threads, to_host
from latentdb.kernels.gpu.tiles import tf32
from latentdb.likelihoods import parse_likelihood
from latentdb.models import parse_model
from latentdb.models.stack import Stack
from latentdb.objectives import SoftmaxPass
from latentdb.solvers import begin, parse_solver
from latentdb.tables import Database, Domain, Table
from latentdb.training.init.start import random_start
from latentdb.training.plan import Plan, plan

Row = tuple[str, str, str, str]
"""The case, latentdb's figure, the other side's, and the result."""

RELATIONS = 32
"""The exact loss is over this many of FB15k-237's relations, so that a CPU can check it."""
LISTED_SHAPE, LISTED_CELLS = (50_000, 20_000, 1000, 100), 1 << 24
BATCH = 2048
PATTERNS = (
    "patterns+bias | softmax(reciprocals=False, negatives=128) | 0.05"
    " | sgd(method=adagrad, rate=0.5, tolerance=0.05)"
)
COMPLEX = (
    "complex(1000) | softmax(relation_weight={}, negatives=4096) | {}"
    " | sgd(method=adagrad, batch={})"
)
LINKS = {
    "fb15k-237": Stack((PATTERNS, COMPLEX.format(4, 0.05, 1024))),
    "wn18rr": Stack((PATTERNS, COMPLEX.format(0.05, 0.1, 512))),
}
"""Each graph's model. Ranks, weights and penalties are the published ones of ComplEx
with relation prediction; the patterns are those of `auto`."""
FIT_SECONDS = 120


def seconds(call: Callable[[], Any], repeats: int = 5) -> float:
    """The median, after a call to warm up."""
    times = []
    for _ in range(1 + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def race(name: str, ours: float, theirs: float) -> Row:
    times = (f"{1000 * one:.1f} ms" for one in (ours, theirs))
    return name, *times, f"{theirs / ours:.1f}×"


def planned(database: Database, model: str, loss: str, solver: str, device: str = "cuda") -> Plan:
    penalty = 0.05 if loss.startswith("softmax") else 0.0
    solver = solver and parse_solver(solver)
    recipe = Recipe(parse_model(model), (parse_likelihood(loss),), (penalty,) * 2, solver=solver)
    return plan(database, recipe, Device.named(device))


def agreement(name: str, ours: tuple[float, Any], theirs: tuple[float, Any]) -> Row:
    """Relative errors of a loss, and of its gradient."""
    loss = abs(ours[0] / theirs[0] - 1)
    slope = np.linalg.norm(to_host(ours[1]) - theirs[1]) / np.linalg.norm(theirs[1])
    errors = f"loss {loss:.0e}, gradient {slope:.0e}"
    return name, f"{ours[0]:.7g}", f"{theirs[0]:.7g}", errors


def gradient_race(name: str, case: tuple[Any, ...], baselines: list[Any]) -> Iterator[Row]:
    """PyTorch gets the best of its variants, and must give our loss and gradient."""
    card = planned(*case)
    values = card.layout.views(start := random_start(card, 0))
    for block in values.values():
        block += np.random.default_rng(block.shape).normal(0, 0.3, block.shape)
    vector = card.objective.device.vector(start)
    factors = list(card.layout.views(vector).values())
    ours = seconds(lambda: card.objective(vector))
    with tf32():
        theirs = min(seconds(partial(baseline, factors), 3) for baseline in baselines)
        loss, gradients = baselines[-1](factors)
    own, gradient = card.objective(vector)
    assert abs(loss / own - 1) < 1e-3, (loss, own)
    for block, other in zip(card.layout.views(gradient).values(), gradients, strict=True):
        assert (block - other).norm() < 1e-2 * block.norm()
    yield race(name, ours, theirs)
    with threads.limit(threads.available()):
        host = planned(*case, "cpu").objective
        yield agreement(
            "The same, against the CPU", (own, gradient), host(host.device.vector(start))
        )


@cache
def triples(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "fb15k-237/train.tsv.gz", sep="\t", dtype=str)


def bernoulli(folder: Path) -> Iterator[Row]:
    facts = triples(folder)
    common = facts["relation"].value_counts().index[:RELATIONS]
    database = latentdb.read(facts[facts["relation"].isin(common)])
    table = database.tables[0]
    baseline = partial(gpu_torch.bernoulli, cells=torch.tensor(table.cells).long().cuda())
    for rank in (16, 64):
        name = f"Exact Bernoulli loss and gradient, {table.size:.1e} cells, `cp({rank})`"
        case = database, f"cp({rank})", "bernoulli-logit", "lbfgs"
        variants = [partial(baseline, rows=rows) for rows in (512, 4096, 32768)]
        yield from gradient_race(name, case, variants)


def listed(folder: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    cells = np.stack(
        [rng.integers(size, size=LISTED_CELLS, dtype=np.int32) for size in LISTED_SHAPE]
    )
    domains = tuple(
        Domain(name, np.arange(size).astype(str).astype(object))
        for name, size in zip("abcd", LISTED_SHAPE, strict=True)
    )
    x = rng.standard_normal(LISTED_CELLS)
    table = Table(
        "random", tuple("abcd"), domains, cells, x, "measurements", "unknown", cells[:, :0]
    )
    baseline = partial(
        gpu_torch.listed, cells=torch.tensor(cells).cuda(), x=torch.tensor(x).float().cuda()
    )
    name = f"Loss and gradient of {LISTED_CELLS:,} listed cells, four keys, `cp(16)`"
    case = Database((table,)), "cp(16)", "gaussian", "lbfgs"
    variants = [partial(baseline, rows=1 << n, axis=axis) for n in (17, 20, 24) for axis in (0, 1)]
    yield from gradient_race(name, case, variants)


def epoch_of(card: Plan) -> tuple[Callable[[], None], Any]:
    """An iteration of `sgd`, which includes its estimate of the loss, and the parameters."""
    vector = card.objective.device.vector(random_start(card, 0))
    state = begin(card.objective, card.solver, vector, 0).state

    def epoch() -> None:
        state.iteration += 1
        card.solver.step(card.objective, state)

    return epoch, vector


def epochs(folder: Path) -> Iterator[Row]:
    database, solver = latentdb.read(triples(folder)), f"sgd(method=adagrad, batch={BATCH})"
    table = database.tables[0]
    cells = torch.tensor(table.cells).long().cuda()
    for rank in (100, 1000):
        with tf32():
            baseline = partial(gpu_torch.complex_epoch, cells, table.shape, rank, BATCH, 0.05)
            theirs, mixed = (seconds(baseline(mixed), 3) for mixed in (False, True))
        for loss, note in (
            ("softmax", "our sampled softmax against PyTorch's full one"),
            (f"softmax(negatives={table.shape[0]})", "the full softmax on both sides"),
        ):
            epoch, vector = epoch_of(planned(database, f"complex({rank})", loss, solver))
            name = f"An epoch of `complex({rank})` on FB15k-237, {note}"
            yield race(name, ours := seconds(epoch, 3), theirs)
        yield race("The same, against PyTorch's mixed precision", ours, mixed)
        some, results = Database((table.take(np.arange(0, len(table), 64)),)), []
        for device in ("cuda", "cpu"):
            with threads.limit(1 if device == "cuda" else threads.available()):
                objective = planned(some, f"complex({rank})", "softmax", solver, device).objective
                objective.passes = [SoftmaxPass(objective.streams[0])]
                with tf32():  # As in a step.
                    results.append(objective(objective.device.vector(to_host(vector))))
        yield agreement("The full softmax after that, against the CPU", *results)


def links(name: str, model: Stack | None, folder: Path) -> Iterator[Row]:
    """The time is that of the whole call: reading, compiling, fitting and ranking."""
    train, valid, test = (folder / name / f"{part}.tsv.gz" for part in ("train", "valid", "test"))
    start = time.perf_counter()
    found = latentdb.evaluate(
        train,
        valid=valid,
        test=test,
        device="cuda",
        threads=threads.available(),
        model=model,
        max_seconds=FIT_SECONDS,
    )
    took, kind = time.perf_counter() - start, "a stack" if model else "the default"
    yield f"Filtered test MRR on {name}, {kind}", f"{took:.0f} s", "", f"{found['mrr']:.4f}"


PARTS = {
    "bernoulli": bernoulli,
    "listed": listed,
    "epochs": epochs,
    **{name: partial(links, name, model) for name, model in LINKS.items()},
    "default": partial(links, "fb15k-237", None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    Device.named("cuda")
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}"
    )
    print("\n| | latentdb | Other side | Result |\n|---|---|---|---|")
    with threads.limit(1):
        for name in arguments.only:
            for cells in PARTS[name](arguments.folder):
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
