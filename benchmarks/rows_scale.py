"""How time and memory grow with the facts, and fall with the threads."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb
from harness import Bench, Case, Row, duration, in_new_process, own_row, peak_memory, speed_row
from planted import labelled, planted_facts, write_parquet
from rows_peers import cp_case, rescal_case
from timing import THREADS, timed

RELATIONS, RANK, HIDDEN, RIVALS = 100, 32, 2000, 200


def write_graph(path: Path, entities: int, facts: int) -> np.ndarray:
    """Write a planted graph, and return further facts that it leaves out."""
    drawn = planted_facts(entities, RELATIONS, facts + HIDDEN)
    write_parquet(drawn[:, HIDDEN:], path)
    return drawn[:, :HIDDEN]


def whole_job(path: Path, hidden: np.ndarray) -> tuple[dict[str, float], int, dict[str, float]]:
    """Seconds for each step, peak bytes, and how well the hidden facts are ranked."""
    clock = [time.perf_counter()]

    def lap() -> float:
        clock.append(time.perf_counter())
        return clock[-1] - clock[-2]

    database = latentdb.read(path)
    laps = {"read": lap()}
    options = {"model": "rescal", "rank": RANK, "likelihood": "gaussian", "iterations": 10}
    model = latentdb.fit(database, threads=THREADS, **options)
    laps["fit"] = lap()
    model.save(path.with_suffix(".ldb"))
    laps["save"] = lap()
    model.suggest(top=10)
    laps["top 10"] = lap()
    return laps, peak_memory(), shares_beaten(model, database, hidden)


def shares_beaten(model, database: latentdb.Database, hidden: np.ndarray) -> dict[str, float]:
    """The share of rival objects that a hidden fact outscores; chance is a half.

    Popular rivals are other facts' objects, so that degrees alone cannot beat them.
    """
    table, rng = database.table(), np.random.default_rng(0)
    columns = zip(table.domains, labelled(hidden).to_pydict().values(), strict=True)
    cells = np.array([pd.Index(d.labels).get_indexer(labels) for d, labels in columns], np.int32)
    unseen = (cells < 0).any(axis=0)
    cells = np.ascontiguousarray(cells[:, ~unseen])
    scores, rivals = np.repeat(model.scores(cells), RIVALS), np.repeat(cells, RIVALS, axis=1)
    shares = {}
    for name, objects in {"uniform": table.shape[2], "popular": table.cells[2]}.items():
        rivals[2] = rng.choice(objects, rivals.shape[1])
        wins = (1 + np.sign(scores - model.scores(rivals))) / 2
        shares[name] = float(wins.sum() / (RIVALS * len(unseen)))  # An unseen entity beats none.
    return shares


def yago(bench: Bench, entities: int = 3_000_000, facts: int = 40_000_000) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.parquet")
        hidden = in_new_process(write_graph, path, entities, facts)
        laps, peak, shares = in_new_process(whole_job, path, hidden)
    work = f"{entities:,} entities and {facts:,} facts, `rescal` rank {RANK}, 10 iterations"
    total, steps = sum(laps.values()), ", ".join(f"{n} {duration(s)}" for n, s in laps.items())
    yield own_row(f"{work}: the whole job", duration(total), steps)
    yield own_row("The same: peak memory", f"{peak / 1e9:.2f} GB")
    for name, share in shares.items():
        work = f"The same: {name} negatives that a held-out fact outscores"
        yield own_row(work, f"{share:.1%}", "chance is 50%")


def sweep_cost(path: Path, warm_up: Path, model: str, likelihood: str) -> tuple[float, int]:
    """Seconds a sweep, and peak bytes beyond those of a process that fitted a tiny graph."""
    Case("", latentdb.read(warm_up), model, RANK, likelihood, 1).fit(0, 2)
    idle = peak_memory()
    seconds = Case("", latentdb.read(path), model, RANK, likelihood, 1).seconds_per_iteration(5)
    return seconds, peak_memory() - idle


def tenfold(bench: Bench, facts: int = 1_000_000) -> Iterator[Row]:
    """The entities grow with the facts."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {n: Path(folder, f"{n}.parquet") for n in (2000, facts, 10 * facts)}
        for count, path in paths.items():
            write_graph(path, count // 10, count)
        tiny, *sized = paths.values()
        for model, likelihood in (("rescal", "gaussian"), ("cp", "bernoulli-odds")):
            small, large = (in_new_process(sweep_cost, p, tiny, model, likelihood) for p in sized)
            slower, larger = np.divide(large, small)
            work = f"{facts:,} facts to ten times that, `{model}` rank {RANK}, `{likelihood}`"
            notes = f"{duration(small[0])} to {duration(large[0])}"
            yield own_row(f"{work}: a sweep", f"{slower:.1f}×", notes)
            notes = f"{small[1] / 1e6:,.0f} MB to {large[1] / 1e6:,.0f} MB"
            yield own_row("The same: memory", f"{larger:.1f}×", notes)


def planted(facts: int) -> latentdb.Database:
    return latentdb.read(labelled(planted_facts(facts // 10, RELATIONS, facts)))


def threads(bench: Bench) -> Iterator[Row]:
    """Large tables first. On small ones an iteration is mostly Python, which one thread runs."""
    large, name = planted(5_000_000), "5 million planted facts"
    for case in (
        Case(name, large, "rescal", RANK, "gaussian", 1),
        Case(name, large, "cp", RANK, "poisson"),
        rescal_case(bench, "fb15k-237/train"),
        cp_case(bench, "nyc-taxi/counts", 10, "poisson"),
        cp_case(bench, "icews14/train", 16, "poisson"),
        cp_case(bench, "collegemsg/counts", 10, "bernoulli-logit"),
    ):
        steps = 5 if case.database is large else 20
        one, two = (case.seconds_per_iteration(steps, count) for count in (1, 2))
        work = f"{case.name}, `{case.model}`, `{case.likelihood}`: an iteration on two threads"
        yield speed_row(work, "one thread", one, two)


def limits(bench: Bench) -> Iterator[Row]:
    """The work of an iteration, against what this machine does in a plain product and a copy."""

    def row(work: str, limit: str, best: float, ours: float, unit: str) -> Row:
        figures = (f"{rate / 1e9:,.0f} {unit}" for rate in (best, ours))
        return Row(work, limit, *figures, f"{ours / best:.0%}")

    square = np.random.default_rng(0).random((3000, 3000), np.float32)
    peak = 2 * 3000**3 / timed(lambda: square @ square)[0]
    case = cp_case(bench, "collegemsg/counts", 64, "bernoulli-logit")
    case.solver, cells = "lbfgs", case.database.table().size
    ours = 6 * 64 * cells / case.seconds_per_iteration(4)
    yield row("collegemsg, exact logit tiles, rank 64", "a float32 product", peak, ours, "GFLOP/s")

    halves = np.ones((THREADS, 2, 1 << 26), np.float32)
    with ThreadPoolExecutor(THREADS) as pool:
        bandwidth = (
            halves.nbytes / timed(lambda: list(pool.map(lambda h: np.copyto(*h), halves)))[0]
        )
    alone = halves.nbytes / timed(lambda: [np.copyto(*half) for half in halves])[0]
    yield row("A copy in memory on one thread", "two threads", bandwidth, alone, "GB/s")
    case = Case("", planted(5_000_000), "cp", RANK, "poisson")
    # For each of three keys: three rows read for a score, then two read and one read and written.
    moved = 3 * 7 * 4 * RANK * len(case.database.table())
    work = f"5 million planted facts, `poisson` rank {RANK}: rows gathered and scattered"
    yield row(work, "a copy in memory", bandwidth, moved / case.seconds_per_iteration(5), "GB/s")
