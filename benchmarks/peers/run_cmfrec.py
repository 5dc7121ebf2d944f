"""A matrix factorization with biases in cmfrec, cross-validated."""

from collections.abc import Callable

from cmfrec import CMF
from scipy.sparse import coo_matrix

from exact import Floats, Problem
from folds import Rows, cross_validate
from peers.common import Figures, serve
from timing import THREADS


def run(problem: Problem, *, seed: int) -> Figures:
    def fit(rows: Rows, rank: int, penalty: float, bias_penalty: float) -> Callable[[Rows], Floats]:
        ratings = coo_matrix((problem.values[rows], problem.cells[:, rows]), problem.shape)
        model = CMF(
            k=rank,
            lambda_=[bias_penalty, bias_penalty, *[penalty] * 4],
            precompute_for_predictions=False,
            random_state=seed,
            nthreads=THREADS,
        ).fit(ratings)
        return lambda test: model.predict(*problem.cells[:, test])

    return cross_validate(problem.values, fit)


if __name__ == "__main__":
    serve("cmfrec", run)
