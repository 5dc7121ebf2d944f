"""A matrix factorization with biases in cmfrec, cross-validated."""

from collections.abc import Callable
from itertools import product

from cmfrec import CMF
from scipy.sparse import coo_matrix

from exact import Floats, Problem
from folds import Rows, cross_validate
from peers.common import Figures, serve
from timing import THREADS


def run(problem: Problem, *, ranks: list[int], penalties: list[float], seed: int) -> Figures:
    """The biases have a penalty of their own, chosen as the factors' is."""

    def fit(rows: Rows, rank: int, penalty: float, bias: float) -> Callable[[Rows], Floats]:
        ratings = coo_matrix((problem.values[rows], problem.cells[:, rows]), problem.shape)
        model = CMF(
            k=rank,
            lambda_=[bias, bias, *[penalty] * 4],
            precompute_for_predictions=False,
            random_state=seed,
            nthreads=THREADS,
        ).fit(ratings)
        return lambda test: model.predict(*problem.cells[:, test])

    choices = product(ranks, penalties, (1.0, 2.0, 4.0))
    grid = [{"rank": rank, "penalty": penalty, "bias": bias} for rank, penalty, bias in choices]
    return cross_validate(problem.values, fit, grid)


if __name__ == "__main__":
    serve("cmfrec", run)
