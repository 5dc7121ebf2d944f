"""CP in GenTen: CP-ALS, and GCP by L-BFGS-B or by Adam. It has no CP-APR and no logit loss."""

import numpy as np
import pygenten as gt
import pyttb as ttb

from exact import Problem
from peers.common import Figures, serve, time_cp

LOSSES = {"bernoulli-odds": "bernoulli", "poisson": "poisson", "gaussian": "gaussian"}
VALUE_SAMPLES = 100_000


def run(
    problem: Problem,
    *,
    likelihood: str,
    rank: int,
    solver: str,
    seed: int,
    iterations: int = 1000,
    rate: float = 1e-2,
    samples: int = 1000,
) -> Figures:
    """For `sgd`, `iterations` counts epochs, and each step draws `samples` from each stratum."""
    tensor = ttb.sptensor(problem.cells.T, problem.values[:, None], problem.shape)
    tensor.subs = np.ascontiguousarray(tensor.subs)
    if solver == "lbfgs":
        tensor = tensor.full()

    def solve(**shared: int) -> tuple:
        if solver == "als":
            return gt.cp_als(tensor, tol=1e-5, **shared)
        if solver == "lbfgs":
            return gt.gcp_opt(tensor, loss_function_type=LOSSES[likelihood], **shared)
        return gt.gcp_sgd(
            tensor,
            loss_function_type=LOSSES[likelihood],
            gcp_seed=seed,
            rate=rate,
            max_fails=2,
            fuse=True,
            sampling_type=gt.SemiStratified,
            num_samples_nonzeros_grad=min(samples, tensor.nnz),
            num_samples_zeros_grad=samples,
            num_samples_nonzeros_value=min(VALUE_SAMPLES, tensor.nnz),
            num_samples_zeros_value=VALUE_SAMPLES,
            **shared,
        )

    def fit(count: int) -> tuple:
        model = solve(rank=rank, seed=seed, maxiters=count, printitn=0)[0]
        return model.weights, model.factor_matrices

    return time_cp(problem, likelihood, fit, iterations, None)


if __name__ == "__main__":
    serve("pygenten", run)
