"""Models, likelihoods, passes and solvers on tensors agree with the CPU, which its own contract
ties to a brute force."""

import itertools
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentdb.kernels import Device, gpu, kernels, to_host
from latentdb.kernels.gpu.halves import Halved
from latentdb.likelihoods import parse_likelihood
from latentdb.models import batch
from latentdb.objectives import DrawnFromModel, Sampled, sampled
from latentdb.solvers import Budget, advance, begin
from latentdb.training import plan
from objectives.helpers import graph
from objectives.test_contract import (
    ALL_MODELS,
    ELEMENTWISE,
    cubic,
    exact_passes,
    prepare,
    tables_for,
)

DEVICE = Device.named("cuda", "float64")
LIKELIHOODS = [*ELEMENTWISE, cubic]
SIGNED = [one for one in LIKELIHOODS if not parse_likelihood(one).nonnegative]


def agree(database, model, likelihood, passes=exact_passes):
    host, vector = prepare(database, model, likelihood, solver="lbfgs")
    card, _ = prepare(database, model, likelihood, DEVICE, solver="lbfgs")
    for theirs, ours in zip(passes(host), passes(card), strict=True):
        host.objective.passes, card.objective.passes = [theirs], [ours]
        loss, gradient = host.objective(vector)
        value, slope = card.objective(DEVICE.vector(vector))
        assert value == pytest.approx(loss, rel=1e-7), ours.name
        assert_allclose(to_host(slope), gradient, rtol=1e-6, atol=1e-8, err_msg=ours.name)


@pytest.mark.parametrize(("model", "likelihood"), list(zip(ALL_MODELS, itertools.cycle(SIGNED))))
def test_each_model(model, likelihood):
    agree(graph(rough=True, arity=3), model, "gaussian")
    agree(list(tables_for(likelihood))[2], model, likelihood)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_each_likelihood(likelihood):
    agree(next(tables_for(likelihood)), "cp(2)", likelihood)


@pytest.mark.parametrize("model", ["complex(2)", "rescal(2)+bias", "mlp(2)", "cp(2)+patterns"])
@pytest.mark.parametrize("typed", [False, True])
def test_softmax(model, typed):
    database = graph(rough=True, typed=typed)
    agree(database, model, "softmax(relation_weight=0.5)", lambda plan: plan.objective.passes)


@pytest.mark.parametrize("model", ["complex(2)", "rescal(2)+bias"])
def test_softmax_in_float16(model, monkeypatch):
    softmax, calls = import_module("latentdb.kernels.gpu.softmax"), []
    monkeypatch.setattr(softmax, "MANY_SCORES", 0)
    monkeypatch.setattr(softmax, "Halved", lambda a: calls.append(a) or Halved(a))
    case, device = (graph(rough=True), model, "softmax(relation_weight=0.5)"), Device.named("cuda")
    (host, vector), (card, _) = (
        prepare(*case, one, solver="lbfgs") for one in (Device(dtype="float64"), device)
    )
    loss, gradient = host.objective(vector)
    with gpu.tf32():
        value, slope = card.objective(device.vector(vector))
    assert calls and value == pytest.approx(loss, rel=1e-3)
    assert_allclose(to_host(slope), gradient, atol=2e-3 * abs(gradient).max())


def test_many_cells_are_merged(monkeypatch):
    monkeypatch.setattr(batch, "FEW_CELLS", 0)
    agree(graph(rough=True), "rescal(2)", "bernoulli-logit")


@pytest.mark.parametrize("drawn", [False, True])
def test_sampled_passes_estimate_the_loss(drawn):
    planned, vector = prepare(graph(rough=True), "cp(3)", "bernoulli-odds", DEVICE)
    objective, vector = planned.objective, DEVICE.vector(vector)
    loss, stream = objective(vector)[0], objective.streams[0]
    objective.passes = [DrawnFromModel(stream.data_term) if drawn else Sampled(stream)]
    objective.passes[0].draws = 4000
    objective.redraw(vector, 0)
    assert objective(vector)[0] == pytest.approx(loss, rel=0.05)


def minimize(database, model, likelihood, solver, device, iterations):
    planned, vector = prepare(database, model, likelihood, device, solver=solver)
    run = begin(planned.objective, planned.solver, device.vector(vector), 0)
    return advance(planned.objective, planned.solver, run, Budget(), iterations)


@pytest.mark.parametrize(
    ("model", "likelihood", "unlisted", "solver"),
    [
        ("rescal(2)", "gaussian", "zero", "als"),
        ("cp(2)+bias", "gaussian", "unknown", "als"),
        ("cp(2)+bias", "gaussian", "unknown", "variational"),
        ("cp(2)", "poisson", "zero", "multiplicative"),
        ("complex(2)", "bernoulli-logit", "zero", "lbfgs"),
        ("cp(2)", "gaussian", "unknown", "sgd(batch=24)"),
        ("complex(2)", "softmax", "zero", "sgd(method=adagrad, batch=24)"),
    ],
)
def test_solvers_take_the_same_steps(model, likelihood, unlisted, solver):
    case = graph(unlisted=unlisted), model, likelihood, solver
    theirs, ours = (minimize(*case, device, 2) for device in (Device(dtype="float64"), DEVICE))
    assert kernels(ours.best).__name__.endswith("gpu")
    assert ours.state.loss == pytest.approx(theirs.state.loss, rel=1e-6)
    assert_allclose(to_host(ours.state.vector), theirs.state.vector, atol=1e-5)


@pytest.mark.parametrize("likelihood", ["bernoulli-logit", "bpr", "softmax(negatives=3)"])
@pytest.mark.parametrize("typed", [False, True])
def test_steps_that_draw_cells_lower_the_loss(likelihood, typed):
    run = minimize(graph(typed=typed), "cp(2)", likelihood, "sgd(batch=24, rate=0.1)", DEVICE, 3)
    assert np.isfinite(run.state.loss) and run.state.loss < run.history[0][2]


@pytest.mark.parametrize(
    ("model", "likelihood", "solver", "typed"),
    [
        ("suns-s(2)", "bernoulli-logit", "sgd(batch=24)", True),
        ("cp(2)", "bernoulli-odds", "multiplicative", False),
        ("rescal(2)", "bernoulli-odds", "multiplicative", True),
        ("cp(2)+patterns", "bernoulli-logit", "lbfgs(memory=1)", False),
    ],
)
def test_only_scalars_leave_the_device_in_a_step(model, likelihood, solver, typed, monkeypatch):
    monkeypatch.setattr(plan, "_worth_sampling", lambda *_: True)
    monkeypatch.setattr(sampled, "FEWEST_DRAWS", 4)
    planned, vector = prepare(graph(typed=typed), model, likelihood, DEVICE, solver=solver)
    assert planned.objective.passes[0].redraws == (solver == "multiplicative")
    run, sizes = begin(planned.objective, planned.solver, DEVICE.vector(vector), 0), []
    to_cpu = type(run.best).cpu
    monkeypatch.setattr("torch.Tensor.cpu", lambda own: sizes.append(own.numel()) or to_cpu(own))
    advance(planned.objective, planned.solver, run, Budget(), 2)
    assert max(sizes, default=1) == 1
