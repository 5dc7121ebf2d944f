"""The GPU's code runs on a card if there is one, and otherwise under Triton's interpreter."""

import os
from importlib.util import find_spec

import pytest

from latentdb.kernels import threads

INSTALLED = all(map(find_spec, ("torch", "triton", "array_api_compat")))
collect_ignore_glob = [] if INSTALLED else ["test_*.py"]
if INSTALLED:
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def one_host_thread(request):
    if request.node.get_closest_marker("cuda") and os.environ.get("TRITON_INTERPRET") == "1":
        pytest.skip("needs a CUDA card")
    with threads.limit(1):
        yield
