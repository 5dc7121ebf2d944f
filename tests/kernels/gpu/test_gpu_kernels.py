"""Each Triton kernel gives what its CPU twin does."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentdb.kernels import Device, cpu, gpu, to_host, trace
from latentdb.kernels.gpu import rows as gpu_rows

gpu_tiles = importlib.import_module("latentdb.kernels.gpu.tiles")  # A function has its name.
LOGIT = trace(lambda x, m: np.logaddexp(0, m) - x * m)


@pytest.fixture(params=["float32", "float64"])
def device(request):
    return Device.named("cuda", request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def on(device, value):
    if isinstance(value, list | tuple):
        return tuple(on(device, part) for part in value)
    if not isinstance(value, np.ndarray):
        return value
    return (device.floats if value.dtype.kind == "f" else device.ints)(value.copy())


def same(actual, expected, tolerance):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            same(*pair, tolerance)
    elif isinstance(expected, np.ndarray | np.generic) and expected.size:
        assert_allclose(to_host(actual), expected, rtol=0, atol=tolerance * abs(expected).max())


def check(name, device, *arguments, tolerance=None):
    """Compares the results, and whatever the kernel did to its arguments."""
    ours, theirs = on(device, arguments), on(Device(dtype=device.dtype), arguments)
    tolerance = tolerance or (2e-5 if device.dtype == "float32" else 1e-11)
    same(getattr(gpu, name)(*ours), getattr(cpu, name)(*theirs), tolerance)
    same(ours, theirs, tolerance)


@pytest.mark.parametrize(("rank", "count"), [(1, 1), (7, 300), (16, 300), (1100, 5)])
def test_gather_and_scatter(device, rng, rank, count, monkeypatch):
    monkeypatch.setattr(gpu_rows, "CROWDED", 100)
    factors = [rng.standard_normal((size, rank)) / 2 for size in (3, 40, 9)]
    indices = [rng.integers(len(factor), size=count) for factor in factors]
    x, w = rng.random((2, count))
    check("products", device, factors, indices)
    check("sum_products", device, factors, indices)
    check("add_products", device, factors[0], indices[0], factors[1:], indices[1:], w)

    outs = on(device, [np.zeros((3, rank)), None, np.ones((9, rank))])
    total = gpu.listed(LOGIT, *on(device, (factors, indices, x, w)), outs, 0.5)
    rows = [factor[index] for factor, index in zip(factors, indices, strict=True)]
    loss, slopes = cpu.losses(LOGIT, np.prod(rows, axis=0).sum(axis=1), x, w)
    first, last = np.zeros((3, rank)), np.ones((9, rank))
    np.add.at(first, indices[0], 0.5 * slopes[:, None] * rows[1] * rows[2])
    np.add.at(last, indices[2], 0.5 * slopes[:, None] * rows[0] * rows[1])
    same((total, *outs), (loss, first, None, last), 2e-5)


def test_products_by_group(device, rng):
    groups, matrices = np.sort(rng.choice([0, 2, 3, 6], 90)), rng.standard_normal((7, 35, 5))
    x, y = rng.standard_normal((90, 35)), rng.standard_normal((90, 5))
    check("grouped_product", device, x, matrices, groups)
    check("grouped_product", device, y, matrices, groups, True)
    check("add_grouped_outer", device, matrices, x, y, groups)


@pytest.mark.parametrize("name", ["log1p", "expm1"])
def test_tiny_arguments_keep_their_digits(device, name):
    function, sizes = getattr(np, name), np.geomspace(1e-30, 0.9, 2000)
    m = np.r_[sizes, -sizes, np.linspace(-0.5, 20, 2000)].astype(device.dtype)
    values, _ = gpu.elementwise(trace(lambda _, a: function(a)), device.floats(m))
    assert_allclose(to_host(values), function(m), rtol=1e-5 if m.itemsize == 4 else 1e-14)


def test_complex_numbers(device, rng):
    a, b = rng.standard_normal((2, 70, 18))
    check("complex_product", device, a, b, False)
    check("complex_product", device, a, b, True)
    check("complex_cubes", device, a)


def test_tiles_in_bands(device, rng, monkeypatch):
    monkeypatch.setattr(gpu_tiles, "TILE_CELLS", 500)
    u, v = rng.standard_normal((50, 5)), rng.standard_normal((30, 5))
    check("tiles", device, LOGIT, u, v, *rng.random((2, 50, 30)), (True, True))


@pytest.mark.parametrize("rank", [5, 32, 64, 100, 130])
@pytest.mark.parametrize("wanted", [(True, True), (False, True), (False, False)])
def test_fused_tiles(rng, rank, wanted, monkeypatch):
    monkeypatch.setattr(gpu_tiles, "MANY_CELLS", 0)
    monkeypatch.setattr(gpu_tiles, "PROGRAMS", 4)
    u, v = (rng.standard_normal((size, rank)) * rank**-0.25 for size in (140, 75))
    check("tiles", Device.named("cuda"), LOGIT, u, v, None, None, wanted, tolerance=1e-3)


@pytest.mark.parametrize("width", [1, 5, 2100, 17000])
def test_softmax(device, rng, width):
    u, v = 5 * rng.standard_normal((9, 4)), rng.standard_normal((width, 4))
    offsets = np.where(rng.random(width) < 0.2, -np.inf, rng.random(width))
    rest = rng.standard_normal(9), offsets, rng.integers(-1, width, size=9), rng.random(9)
    check("softmax", device, u @ v.T, *rest)


@pytest.mark.parametrize(("rank", "size"), [(5, 1.0), (300, 1e-9), (64, 1e9)])
def test_a_softmax_in_float16_is_as_good_as_tf32_at_any_scale(rng, rank, size):
    device = Device.named("cuda")
    u, v = (rng.standard_normal((count, rank)) * rank**-0.25 for count in (70, 130))
    u, v, w = u * size, v / size, size * rng.random(70)
    rest = rng.standard_normal(70), rng.random(130), rng.integers(-1, 130, size=70), w
    loss, slopes, own_slopes = cpu.softmax(*on(Device(dtype="float64"), (u @ v.T, *rest)))
    gradients = slopes @ v, slopes.T @ u, own_slopes
    outs = on(device, gradients)
    total = gpu.halved_softmax(*on(device, ((u, v, rest[0]), *rest[1:])), outs, 2.0)
    same((total, *outs), (loss, *(3 * one for one in gradients)), 1e-3)


@pytest.mark.parametrize(("momentum", "nonnegative"), [(0, 0), (0.9, 1)])
def test_descent_moves_a_repeated_row_once(device, rng, momentum, nonnegative):
    values, gradient, means, squares = rng.random((4, 50, 6))
    moments = means if momentum else means[:0], squares, rng.integers(5, size=50)
    settings, rows = np.array([0.1, momentum, 0.99, 0.02, nonnegative]), rng.integers(40, size=200)
    check("descend_rows", device, values, (gradient,), moments, rows, np.array([7]), settings)
