"""Runs the peers and our own fits, and holds the rows of the table."""

import json
import math
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import latentdb
from exact import Problem, cp_loss, rescal_loss
from timing import THREADS, fewest_iterations, timed

SEEDS = (1, 2, 3)
MOST_ITERATIONS = 1000


class Row(NamedTuple):
    work: str
    against: str
    theirs: str
    ours: str
    ratio: str
    notes: str = ""


def duration(seconds: float) -> str:
    if math.isinf(seconds):
        return "not reached"
    return f"{1e3 * seconds:.3g} ms" if seconds < 0.9995 else f"{float(f'{seconds:.3g}'):g} s"


def speed_row(work: str, peer: str, theirs: float, ours: float, notes="") -> Row:
    """The ratio is how many times faster we are."""
    ratio = theirs / ours
    shown = f"{ratio:.1f}×" if 0 < ratio < math.inf else ""
    return Row(work, peer, duration(theirs), duration(ours), shown, notes)


def own_row(work: str, figure: str, notes: str = "") -> Row:
    return Row(work, "", "", figure, "", notes)


def median(runs: list[dict[str, Any]], name: str) -> float:
    return statistics.median(run[name] for run in runs)


@dataclass
class Case:
    """One table and one model, posed alike to us and to the peers."""

    name: str
    database: latentdb.Database
    model: str
    rank: int
    likelihood: str
    penalty: float = 0
    solver: str | None = None
    _finished: dict[int, tuple[Any, float]] = field(default_factory=dict)

    @cached_property
    def problem(self) -> Problem:
        return problem_of(self.database)

    def fit(self, seed: int, iterations: int | None = None, threads: int = THREADS) -> Any:
        return latentdb.fit(
            self.database,
            model=self.model,
            rank=self.rank,
            likelihood=self.likelihood,
            penalty=self.penalty,
            solver=self.solver,
            calibrate=False,
            seed=seed,
            iterations=iterations,
            threads=threads,
        )

    def loss(self, model: Any) -> float:
        if self.model == "rescal":
            return rescal_loss(self.problem, *rescal_factors(model))
        tensor = model.to_pyttb()
        return cp_loss(self.problem, self.likelihood, tensor.weights, tensor.factor_matrices)

    def finished(self, seed: int) -> tuple[Any, float]:
        """A fit left to stop by itself, and its exact loss. It is also the warm-up."""
        if seed not in self._finished:
            model = self.fit(seed)
            self._finished[seed] = model, self.loss(model)
        return self._finished[seed]

    def seconds_to(self, target: float, seed: int) -> float:
        """The time of a whole call, with the fewest iterations whose exact loss is on target."""
        model, final = self.finished(seed)
        if self.likelihood in ("poisson", "bernoulli-odds"):
            # With a limit there is no search for a start, so the fit takes another way.
            final = self.loss(model := self.fit(seed, MOST_ITERATIONS))
        last = model.history[-1][0]
        guess = next((n for n, _, loss in model.history if loss <= target), last)
        if self.penalty:  # The history's loss includes it, and the loss alone need not fall.
            guess = 1
        elif guess == last and final > target:
            return math.inf
        needed = fewest_iterations(
            lambda n: self.loss(self.fit(seed, n)) <= target, max(guess, 1), last
        )
        return math.inf if needed is None else timed(lambda: self.fit(seed, needed))[0]

    def seconds_per_iteration(self, iterations: int, threads: int = THREADS) -> float:
        self.fit(SEEDS[0], 1, threads)
        counts, seconds, _ = np.array(self.fit(SEEDS[0], iterations, threads).history).T
        return float(np.median(np.diff(seconds) / np.diff(counts)))


def problem_of(database: latentdb.Database) -> Problem:
    table = database.table()
    cells, first = np.unique(table.cells, axis=1, return_index=True)
    if len(first) < len(table):
        raise ValueError(f"The peers take distinct cells, and {table.name} repeats some.")
    values = table.values[first].astype(np.float64)
    return Problem(cells.astype(np.int64), values, table.shape, table.unlisted == "zero")


def rescal_factors(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The entities' vectors (entities, r) and the cores (relations, r, r)."""
    entities, cores = sorted(model.parameters.values(), key=np.ndim)
    return entities, cores


@dataclass
class Bench:
    """Where the data and the peers are, and what the peers have answered."""

    data: Path
    python: str
    results: Path
    reusable: dict[str, Any]
    versions: set[str] = field(default_factory=set)
    reused: bool = False
    _done: dict[str, Any] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)

    def path(self, name: str) -> Path:
        return self.data / f"{name}.tsv.gz"

    def read(self, name: str, **options: Any) -> latentdb.Database:
        return latentdb.read(self.path(name), **options)

    def peer(self, runner: str, name: str, problem: Problem, **settings: Any) -> dict[str, Any]:
        """One run of a peer, in a process of its own."""
        arguments = json.dumps(settings, sort_keys=True)
        key = f"{runner} {name} {arguments}"
        self.reused |= key in self.reusable
        figures = (
            self.reusable.get(key) or self._done.get(key) or self._run(runner, problem, arguments)
        )
        self._done[key] = figures
        kept = json.loads(self.results.read_text()) if self.results.exists() else {}
        self.results.write_text(json.dumps(kept | {key: figures}, indent=1))
        self.versions.add(figures["version"])
        self.runs.append(figures)
        return figures

    def _run(self, runner: str, problem: Problem, arguments: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            problem.save(path := Path(folder, "problem.npz"))
            command = [self.python, "-m", f"peers.run_{runner}", path, arguments]
            done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"The {runner} runner failed:\n{done.stderr.decode()[-2000:]}")
        return json.loads(done.stdout)

    def race(self, case: Case, runner: str, label: str, **settings: Any) -> Row:
        """Our median time to the peer's median loss, or to the `goal` that both are given."""
        settings["rank"] = case.rank
        settings |= {"likelihood": case.likelihood} if case.model == "cp" else {}
        runs = [self.peer(runner, case.name, case.problem, seed=s, **settings) for s in SEEDS]
        if not all(math.isfinite(run["loss"]) for run in runs):
            raise RuntimeError(f"{label} diverged on {case.name}; it needs other settings.")
        goal = settings.get("goal", median(runs, "loss"))
        ours = statistics.median(case.seconds_to(goal, seed) for seed in SEEDS)
        finals = ", ".join(f"{case.finished(seed)[1]:,.7g}" for seed in SEEDS)
        work = f"{case.name}, `{case.model}` rank {case.rank}, `{case.likelihood}`"
        notes = f"to loss {goal:,.7g}; ours end at {finals}"
        return speed_row(work, label, median(runs, "seconds"), ours, notes)


def peak_memory() -> int:
    """This process's peak resident bytes. Unlike getrusage's, it leaves out the parent's."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
