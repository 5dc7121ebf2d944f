import pytest

from latentdb.cluster.connection import connected
from latentdb.kernels import threads


@pytest.fixture(scope="package")
def client():
    with threads.limit(3), connected("local") as cluster:
        yield cluster.client
