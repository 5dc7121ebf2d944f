"""What only a card can show: recorded steps, and kernels at full size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernels.gpu.test_gpu_contract import DEVICE, minimize
from latentdb.kernels import to_host
from latentdb.kernels.gpu import graphs as gpu_graphs
from objectives.helpers import graph

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("model", "likelihood", "recorded"),
    [
        ("complex(4)", "softmax(negatives=3, relation_weight=1)", True),
        ("rescal(3)+bias", "bernoulli-logit", True),
        ("cp(3)", "bpr", True),
        ("mlp(3)", "poisson-log", True),
        ("suns-s(2)", "bernoulli-logit", True),
        ("cp(2)+patterns", "bernoulli-logit", False),
    ],
)
def test_recorded_steps_are_the_plain_steps(model, likelihood, recorded, monkeypatch):
    case, record, graphs = (
        (graph(), model, likelihood, "sgd(batch=5)", DEVICE, 5),
        gpu_graphs._record,
        [],
    )
    monkeypatch.setattr(gpu_graphs, "_record", lambda *given: graphs.append(1) or record(*given))
    replayed = minimize(*case)
    # One graph for batches of five, and one for the batch of four.
    assert len(graphs) == 2 * recorded
    monkeypatch.setattr(gpu_graphs, "_waits", lambda run: run() or True)
    plain = minimize(*case)
    assert np.isfinite(plain.state.loss)
    assert_allclose(to_host(replayed.state.vector), to_host(plain.state.vector), atol=1e-6)
