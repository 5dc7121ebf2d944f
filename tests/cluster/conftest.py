import pytest

from latentdb.cluster import connected
from latentdb.kernels import threads
from latentdb.training.options import Options


@pytest.fixture(scope="module")
def client():
    with threads.limit(3), connected(Options(cluster="local")) as options:
        yield options.cluster.client
