"""The whole suite runs on all cores. Tests that are asked for by name run in one process."""

import os

import pytest

from latentdb.kernels.machine import cores

MOST_WORKERS = 8


def pytest_xdist_auto_num_workers(config):
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        return 0
    # The workers inherit these. Threads that spin while they wait would take each other's cores.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
    return min(cores(), MOST_WORKERS)
