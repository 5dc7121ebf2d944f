import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from latentdb.errors import Error
from latentdb.kernels import cpu, threads, trace


def logit(x, m):
    return np.logaddexp(0, m) - x * m


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (np.exp, np.linspace(-80, 80, 1001)),
        (np.expm1, np.concatenate([np.linspace(-20, 20, 1001), np.geomspace(1e-20, 1, 99)])),
        (np.log, np.geomspace(1e-30, 1e30, 1001)),
        (np.log1p, np.concatenate([np.linspace(-0.9, 9, 1001), np.geomspace(1e-20, 1e20, 99)])),
    ],
)
def test_float32_series_match_numpy(function, points):
    points = points.astype(np.float32)
    values, _ = cpu.elementwise(trace(lambda x, m: function(m)), points)
    assert_allclose(values, function(points.astype(float)), rtol=1e-6)


def test_logit_slope_at_zero_and_in_the_tails():
    m = np.array([0, -200, 200], np.float32)
    total, slopes = cpu.losses(trace(logit), m)
    assert_allclose(slopes, [0.5, 0, 1])
    assert total == pytest.approx(200 + np.log(2))


def test_untraceable_losses_are_refused():
    with pytest.raises(Error, match=r"numpy\.sin"):
        trace(lambda x, m: np.sin(m))
    with pytest.raises(Error, match="where"):
        trace(lambda x, m: m if x > 0 else -m)


@pytest.mark.parametrize("rank", [1, 7, 16, 37])
def test_products_match_numpy(rank):
    rng = np.random.default_rng(0)
    factors = [rng.random((9, rank), np.float32) for _ in range(3)]
    indices = rng.integers(9, size=(3, 50), dtype=np.int32)
    expected = np.prod([f[i] for f, i in zip(factors, indices, strict=True)], axis=0)
    assert_allclose(cpu.products(factors, indices), expected, rtol=1e-5)
    assert_allclose(cpu.sum_products(factors, indices), expected.sum(1), rtol=1e-5)
    scale, (out, sums) = rng.random(50, np.float32), np.zeros((2, 9, rank), np.float32)
    cpu.add_products(out, indices[0], factors, indices, scale)
    np.add.at(sums, indices[0], scale[:, None] * expected)
    assert_allclose(out, sums, rtol=1e-5)


@pytest.mark.parametrize("shape", [(3, 5), (700, 130), (150, 1100)])
def test_tiles_match_numpy(shape):
    rng = np.random.default_rng(0)
    u, v = (rng.standard_normal((n, 5), np.float32) for n in shape)
    x, w = rng.random((2, *shape), np.float32)
    total, du, dv = cpu.tiles(trace(logit), u, v, x, w, (True, True))
    m = (u @ v.T).astype(float)
    slopes = w * (1 / (1 + np.exp(-m)) - x)
    assert total == pytest.approx((w * logit(x, m)).sum(), rel=1e-6)
    assert_allclose(du, slopes @ v, atol=1e-3)
    assert_allclose(dv, slopes.T @ u, atol=1e-3)


@pytest.mark.parametrize("shape", [(3, 5), (700, 130), (150, 1100)])
def test_tiles_of_a_hidden_layer_match_numpy(shape):
    rng, units = np.random.default_rng(0), 3
    u, v = (rng.standard_normal((n, 5), np.float32) for n in (units * shape[0], shape[1]))
    mix, (x, w) = rng.standard_normal((shape[0], units), np.float32), rng.random((2, *shape), "f")
    tanh = trace(lambda _, a: np.tanh(a))
    total, du, dv, dmix = cpu.layer_tiles(trace(logit), tanh, u, v, mix, x, w)
    hidden = np.tanh((u @ v.T).astype(float)).reshape(shape[0], units, -1)
    m = np.einsum("ih,ihj->ij", mix, hidden)
    slopes = w * (1 / (1 + np.exp(-m)) - x)
    inner = (slopes[:, None] * mix[..., None] * (1 - hidden**2)).reshape(len(u), -1)
    assert total == pytest.approx((w * logit(x, m)).sum(), rel=1e-6)
    assert_allclose(du, inner @ v, atol=1e-3)
    assert_allclose(dv, inner.T @ u, atol=1e-3)
    assert_allclose(dmix, np.einsum("ij,ihj->ih", slopes, hidden), atol=1e-3)


def test_disk_cache_keeps_each_loss_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = (
        "import sys, numpy as np; from latentdb.kernels import elementwise as e, trace\n"
        "for k in map(float, sys.argv[1:]):\n"
        "    m = np.ones(3); loop = e.compiled(trace(lambda x, m: k * m), m.dtype)\n"
        "    print(loop.ctypes(m.ctypes.data, 0, 0, 0, 0, 3), loop.cache_hits)"
    )

    def run(*factors):
        return subprocess.check_output([sys.executable, "-c", script, *factors], text=True).split()

    assert run("2", "3") == ["6.0", "0", "9.0", "0"]
    assert run("3", "5", "2") == ["9.0", "1", "15.0", "0", "6.0", "1"]


def test_threads_keep_order_and_restore_denormals():
    with threads.limit(3):
        assert threads.each(lambda n: (n, threads.count()), range(7)) == [(n, 1) for n in range(7)]
    assert np.float32(1e-38) / np.float32(100) > 0


def test_blas_is_restored_by_the_last_of_two_fits_at_once():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threads.limit():  # Loads SciPy's own BLAS.
        first, second = threads.limit(), threads.limit()
    if not blas_threads():
        pytest.skip("this BLAS has no thread count")
    with ThreadPoolExecutor(1) as passing:  # A thread that sets a count owns it while it lives.
        original = passing.submit(threadpool_limits, 2, "blas").result()
    with ThreadPoolExecutor(1) as other:
        with first:
            other.submit(second.__enter__).result()
        during = blas_threads()
        other.submit(second.__exit__, None, None, None).result()
    assert (during, blas_threads()) == ({1}, {2})
    with original:
        pass
