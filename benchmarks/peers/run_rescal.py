"""RESCAL by alternating least squares in rescal.py."""

import numpy as np
from rescal.rescal import als
from scipy.sparse import csr_matrix

from exact import Problem, rescal_loss
from peers.common import Figures, serve
from timing import timed


def run(
    problem: Problem, *, rank: int, penalty: float, iterations: int, dtype: str, seed: int
) -> Figures:
    np.float = float  # rescal 0.4 uses this alias, which NumPy has removed.
    np.random.seed(seed)
    subjects, relations, objects = problem.cells
    values, size = problem.values.astype(dtype), problem.shape[0]
    slices = [
        csr_matrix((values[rows], (subjects[rows], objects[rows])), shape=(size, size))
        for rows in (relations == k for k in range(problem.shape[1]))
    ]
    settings = {"lambda_A": penalty, "lambda_R": penalty, "maxIter": iterations}
    seconds, (entities, cores, _, _, times) = timed(
        lambda: als(slices, rank, compute_fit=False, dtype=np.dtype(dtype), **settings)
    )
    loss = rescal_loss(problem, entities, cores)
    return {
        "seconds": seconds,
        "seconds_per_iteration": float(np.median(times)),
        "loss": loss,
        "objective": loss + penalty * float(np.sum(entities**2) + np.sum(np.square(cores))),
    }


if __name__ == "__main__":
    serve("rescal", run)
