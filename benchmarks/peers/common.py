"""What the runners share. Each is `python -m peers.run_NAME PROBLEM.npz SETTINGS_JSON`."""

import json
import math
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NoReturn

import numpy as np

from exact import Problem, cp_loss
from timing import fewest_iterations, timed

Figures = dict[str, Any]


def serve(package: str, run: Callable[..., Figures]) -> NoReturn:
    """Run with the command line's problem and settings, and print one line of JSON."""
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some peers print from C++.
    figures = run(Problem.load(sys.argv[1]), **json.loads(sys.argv[2]))
    print(json.dumps({"version": f"{package} {version(package)}", **figures}), file=answer)
    answer.flush()
    os._exit(0)  # pygenten aborts in a normal exit.


def time_cp(
    problem: Problem,
    likelihood: str,
    fit: Callable[[int], tuple[Any, Any]],
    iterations: int,
    goal: float | None,
) -> Figures:
    """Time `fit(iterations) -> (weights, factors)`, cut to the fewest that reach any `goal`."""
    if goal is not None:
        needed = fewest_iterations(
            lambda n: cp_loss(problem, likelihood, *fit(n)) <= goal, 1, iterations
        )
        if needed is None:
            return {"seconds": math.inf, "loss": cp_loss(problem, likelihood, *fit(iterations))}
        iterations = needed
    seconds, model = timed(lambda: fit(iterations))
    return {"seconds": seconds, "loss": cp_loss(problem, likelihood, *model)}


def split_triples(problem: Problem) -> list[np.ndarray]:
    """The training, validation and test triples (n, 3): the cells of value 0, 1 and 2."""
    return [problem.cells.T[problem.values == part].copy() for part in range(3)]
