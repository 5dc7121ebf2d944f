"""implicit's ALS. It gives each row's top columns."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import bm25_weight
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from exact import Problem
from peers.common import Figures, serve
from timing import THREADS, once


def run(problem: Problem, *, top: int, bm25: list[float] | None = None, **settings) -> Figures:
    """`bm25` holds K1 and B of implicit's weighting. The rest are settings of its ALS."""
    facts = csr_matrix((np.ones(len(problem.values), "f4"), problem.cells), problem.shape)

    def fit() -> AlternatingLeastSquares:
        with threadpool_limits(1, "blas"):  # As implicit asks, since it has threads of its own.
            model = AlternatingLeastSquares(num_threads=THREADS, random_state=0, **settings)
            weighted = bm25_weight(facts, *bm25).tocsr() if bm25 else facts
            model.fit(weighted, show_progress=False)
        return model

    seconds, model = once(fit)
    ranking, (best, _) = once(lambda: model.recommend(np.arange(facts.shape[0]), facts, N=top))
    return {"seconds": seconds, "ranking": ranking, "best": best.tolist()}


if __name__ == "__main__":
    serve("implicit", run)
