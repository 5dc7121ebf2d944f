"""CP in pyttb: CP-ALS, CP-APR, and GCP by L-BFGS-B or by Adam."""

import logging

import numpy as np
import pyttb as ttb
from pyttb.gcp.handles import Objectives
from pyttb.gcp.optimizers import LBFGSB, Adam
from pyttb.gcp.samplers import GCPSampler, Samplers

from exact import Problem
from peers.common import Figures, serve, time_cp


class MendedSampler(GCPSampler):
    """pyttb 1.8.6 never draws a zero at index 0 of a mode, and its logit fits then diverge."""

    def gradient_sample(self, data: ttb.sptensor) -> tuple:
        cells, values, weights = super().gradient_sample(data)
        zeros = cells[len(self.crng) :]
        zeros[:] = np.random.random(zeros.shape) * data.shape
        return cells, values, weights


def run(
    problem: Problem,
    *,
    likelihood: str,
    rank: int,
    solver: str,
    seed: int,
    iterations: int = 1000,
    goal: float | None = None,
    dense: bool = False,
    rate: float = 1e-2,
    samples: int = 1000,
    inner: int = 10,
    max_seconds: float = 300,
) -> Figures:
    """`dense` is far faster on small shapes. `rate` and `samples` are Adam's, `inner` CP-APR's."""
    logging.disable(logging.WARNING)  # gcp_opt logs a warning for every gradient.
    if dense or solver == "lbfgs":
        tensor = ttb.tensor(problem.dense())
    else:
        tensor = ttb.sptensor(problem.cells.T.copy(), problem.values[:, None], problem.shape)
    mask = None if problem.complete else ttb.tensor(problem.dense(1.0))
    objective = Objectives[likelihood.upper().replace("-", "_")]
    # With a goal, the search for the fewest iterations does the stopping.
    tolerance = 1e-5 if goal is None else 0.0

    def solve(count: int) -> tuple:
        if solver == "als":
            return ttb.cp_als(tensor, rank, stoptol=tolerance, maxiters=count, printitn=0)
        if solver == "apr":
            limits = {"stoptime": max_seconds, "maxiters": count, "maxinneriters": inner}
            return ttb.cp_apr(tensor, rank, "mu", stoptol=tolerance, printitn=0, **limits)
        if solver == "lbfgs":
            lbfgs = LBFGSB(maxiter=count)
            return ttb.gcp_opt(tensor, rank, objective, lbfgs, mask=mask, printitn=0)
        sampler = MendedSampler(
            tensor, gradient_sampler=Samplers.SEMISTRATIFIED, gradient_samples=samples
        )
        adam = Adam(rate=rate, max_fails=2, max_iters=count, printitn=0)
        return ttb.gcp_opt(tensor, rank, objective, adam, sampler=sampler, printitn=0)

    def fit(count: int) -> tuple:
        np.random.seed(seed)
        model = solve(count)[0]
        return model.weights, model.factor_matrices

    return time_cp(problem, likelihood, fit, iterations, goal)


if __name__ == "__main__":
    serve("pyttb", run)
