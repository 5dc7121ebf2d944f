"""Least-squares CP in TensorLy, with a mask where cells are unknown."""

from functools import partial
from itertools import product

from tensorly.decomposition import parafac

from exact import Problem
from peers.common import Figures, serve, time_cp


def run(
    problem: Problem, *, likelihood: str, rank: int, seed: int, goal: float, iterations: int = 500
) -> Figures:
    """The fastest of its starts, with and without line search, to reach the goal."""
    mask = None if problem.complete else problem.dense(1.0)
    decompose = partial(parafac, problem.dense(), rank, random_state=seed, mask=mask)

    def timing(init: str, linesearch: bool) -> Figures:
        # Without a tolerance it skips computing its error, which only the line search needs.
        fit = partial(decompose, init=init, linesearch=linesearch, tol=1e-12 if linesearch else 0)
        return time_cp(problem, likelihood, fit, iterations, goal)

    timings = [timing(*settings) for settings in product(("svd", "random"), (False, True))]
    return min(timings, key=lambda figures: figures["seconds"])


if __name__ == "__main__":
    serve("tensorly", run)
