"""Whole fits: planted factors come back, and the faults of fitting are met."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import latentdb as ldb
from latentdb.kernels import Device
from latentdb.solvers import Budget
from latentdb.training.init.start import random_start
from latentdb.training.plan import plan

KINSHIP = os.path.join(os.path.dirname(__file__), "../../examples/kinship.tsv")


def planted(shape, rank, seed=0, draw="standard_normal"):
    rng = np.random.default_rng(seed)
    factors = [getattr(rng, draw)(size=(size, rank)) for size in shape]
    letters = "abcdef"[: len(shape)]
    return np.einsum(",".join(f"{n}r" for n in letters) + f"->{letters}", *factors), factors


def scores(model):
    shape = model.database.table().shape
    return model.scores(np.indices(shape, np.int32).reshape(len(shape), -1)).reshape(shape)


def error(model, truth):
    return np.linalg.norm(scores(model) - truth) / np.linalg.norm(truth)


def fit(data, **options):
    return ldb.fit(data, **{"model": "cp", "penalty": 0, "calibrate": False} | options)


@pytest.mark.parametrize("solver", ["als", "lbfgs", "sgd"])
def test_planted_cp_factors_are_recovered(solver):
    truth, factors = planted((20, 15, 10), 3)
    model = fit(truth, rank=3, solver=solver, starts=3)
    assert error(model, truth) < (0.02 if solver == "sgd" else 1e-3)
    found = model.factors["axis0"].to_numpy()
    cosines = np.abs(found.T @ (factors[0] / np.linalg.norm(factors[0], axis=0)))
    assert (cosines.max(axis=0) > 0.999).all()


@pytest.mark.parametrize("solver", ["multiplicative", "lbfgs"])
@pytest.mark.parametrize("likelihood", ["poisson", "gaussian"])
def test_planted_rates_are_recovered(solver, likelihood):
    rates = 30 * planted((20, 15, 10), 3, draw="exponential")[0]
    counts = np.random.default_rng(1).poisson(rates)
    model = fit(counts, rank=3, likelihood=likelihood, solver=solver, nonnegative=True)
    assert error(model, rates) < 0.03


@pytest.mark.parametrize(
    ("likelihood", "chance"),
    [
        ("bernoulli-odds", lambda m: m / (1 + m)),
        ("bernoulli-logit", lambda m: 1 / (1 + np.exp(-m))),
    ],
)
def test_planted_probabilities_are_recovered(likelihood, chance):
    truth = planted((50, 40, 30), 2, draw="exponential" if "odds" in likelihood else "normal")[0]
    facts = np.random.default_rng(1).random(truth.shape) < chance(truth)
    model = fit(facts, rank=2, likelihood=likelihood, starts=2)
    assert np.abs(chance(scores(model)) - chance(truth)).mean() < 0.03


@pytest.mark.parametrize("model", ["rescal(4)", "tucker(4)", "rescal(5, constant=True)"])
@pytest.mark.parametrize("unknown", [0, 0.4])
def test_als_recovers_a_planted_rescal(model, unknown):
    rng = np.random.default_rng(0)
    entities, cores = rng.standard_normal((30, 4)), rng.standard_normal((3, 4, 4))
    truth = np.einsum("si,kij,oj->sko", entities, cores, entities)
    data = np.where(rng.random(truth.shape) < unknown, np.nan, truth)
    keys = ["subject", "relation", "object"]
    fitted = fit(data, keys=keys, model=model, solver="als", penalty=1e-3, starts=2)
    assert error(fitted, truth) < 0.01


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 4, 5, 6)])
def test_higher_arity(shape):
    truth = planted(shape, 1)[0]
    assert error(fit(truth, rank=1), truth) < 1e-4


@pytest.mark.parametrize("shape", [(6, 30, 20), (15, 3, 12, 4)])
def test_a_dense_table_of_low_rank_is_solved_by_its_opening(shape):
    truth = planted(shape, 3)[0]
    assert error(fit(truth, rank=3, iterations=0), truth) < 0.01


def test_blanks_are_unknown_and_the_loss_is_that_of_the_known_cells():
    truth = planted((12, 10, 8), 1, draw="exponential")[0]
    blank = np.random.default_rng(0).random(truth.shape) < 0.2
    assert error(ldb.fit(np.where(blank, np.nan, truth), model="cp", rank=1), truth) < 1e-2
    noisy = truth + np.random.default_rng(1).standard_normal(truth.shape)
    model = fit(np.where(blank, np.nan, noisy), rank=1)
    assert model.summary["loss"] == pytest.approx(
        ((noisy - scores(model))[~blank] ** 2).sum(), rel=1e-4
    )


@pytest.mark.parametrize("solver", ["als", "lbfgs", "sgd"])
def test_masked_values_do_not_leak(solver):
    truth = planted((12, 10, 8), 2)[0]
    known = np.random.default_rng(0).random(truth.shape) < 0.7
    first, second = (
        fit(np.where(known, truth, hidden), weight=known, rank=2, solver=solver, iterations=20)
        for hidden in (0, 1e12)
    )
    assert_array_equal(scores(first), scores(second))


def test_lbfgs_reaches_scipys_minimum():
    counts = np.random.default_rng(0).poisson(3 * planted((9, 8, 7), 2, draw="exponential")[0])
    model = fit(counts, rank=2, likelihood="poisson", solver="lbfgs(tolerance=1e-8)", penalty=0.1)
    planned = plan(model.database, model.members[0].recipe, Device(dtype="float64"))

    def objective(vector):
        loss, gradient = planned.objective(vector)
        return loss, gradient.copy()

    start = random_start(planned, 0)
    bounds, options = [(1e-12, None)] * len(start), {"ftol": 1e-13}
    reference = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    assert model.history[-1][2] == pytest.approx(reference.fun, rel=1e-4)


@pytest.mark.parametrize("model", ["cp", "rescal", "tucker"])
def test_rank_above_size(model):
    assert_allclose(scores(fit(np.eye(10), model=model, rank=15)), np.eye(10), atol=0.02)


def test_no_penalty_and_many_iterations_stay_finite():
    model = fit(np.eye(10, dtype=bool), rank=10, solver="lbfgs(tolerance=0)", iterations=2000)
    assert np.isfinite(scores(model)).all()


def test_a_fit_that_collapses_to_zero_is_run_again(monkeypatch):
    monkeypatch.setattr("latentdb.training.init.start.FIRST_LOGARITHMS", 1e-3)
    groups = np.arange(30) % 3
    facts = (groups[:, None] == groups)[:, None] ^ np.array([False, True])[:, None]
    model = fit(facts, rank=3, penalty=3, keys="subject,relation,object", model="rescal+bias")
    assert ((scores(model) > 0) == facts).all()


def test_a_huge_rate_fails_with_advice():
    counts = np.random.default_rng(0).poisson(3, (10, 10, 10))
    with pytest.raises(ldb.Error, match="lower the rate"):
        fit(counts, rank=2, likelihood="poisson-log", solver=ldb.SGD(rate=1e12))


@pytest.mark.parametrize("scale", [1e-40, 1e-5, 1e8, 1e40])
def test_units_do_not_matter(scale):
    truth = scale * planted((8, 7, 6), 2)[0]
    assert error(ldb.fit(truth, model="cp", rank=2, starts=2), truth) < 1e-2


def test_values_that_overflow_are_refused():
    with pytest.raises(ldb.Error, match="Rescale"):
        fit(1e200 * planted((4, 4), 1)[0], rank=1)


def test_one_seed_gives_one_result_in_two_processes():
    script = (
        "import latentdb as ldb\n"
        "for model, likelihood in [('cp', 'bernoulli-odds'), ('rescal', 'gaussian'),"
        " ('complex', 'softmax'), ('rescal', 'bernoulli-logit')]:\n"
        f"    fitted = ldb.fit({KINSHIP!r}, model=model, likelihood=likelihood, rank=4,"
        " iterations=3, seed=7, threads=2)\n"
        "    print(fitted.suggest(top=3).to_csv())"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second
    losses = {fit(KINSHIP, rank=4, iterations=3, seed=seed).summary["loss"] for seed in (1, 2)}
    assert len(losses) == 2


def test_false_then_absent_then_true():
    rng = np.random.default_rng(0)
    rows = [(f"a{a}", f"b{b}", rng.random() < 0.5) for a in range(6) for b in range(6)][1:]

    def score(*more):
        frame = pd.DataFrame([*rows, *more], columns=["a", "b", "value"])
        return scores(fit(frame, rank=3, penalty=0.3, starts=3))[0, 0]

    assert score(("a0", "b0", False)) < score() < score(("a0", "b0", True))


def test_the_heavier_row_pulls_harder():
    rows = [("a", "x", 1.0, 10), ("a", "x", 12.0, 1), ("a", "y", 2.0, 1), ("b", "y", 2.0, 1)]
    model = fit(pd.DataFrame(rows, columns=["row", "column", "value", "weight"]), rank=1)
    assert scores(model)[0, 0] == pytest.approx(2, rel=0.01)


def test_a_value_outside_the_loss_is_named():
    frame = pd.DataFrame({"a": list("xxy"), "b": list("pqp"), "value": [1.5, -1, 2]})
    assert np.isfinite(fit(frame, rank=1).summary["loss"])
    with pytest.raises(ldb.Error, match="-1 at a=x, b=q is not above 0"):
        fit(frame, rank=1, likelihood="gamma")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"likelihood": "poisson", "solver": "als"}, "--solver lbfgs"),
        ({"likelihood": "bpr", "solver": "lbfgs"}, "--solver sgd"),
        ({"likelihood": "bernoulli-logit", "solver": "multiplicative"}, "--solver lbfgs"),
        ({"model": "mlp", "solver": "als"}, "--solver lbfgs"),
        ({"model": "rescl"}, "Did you mean 'rescal'"),
        ({"rank": 0}, "at least 1"),
        ({"rank": 10**6}, "from 1 to 10,000"),
        ({"penalty": -1}, "at least 0"),
        ({"likelihood": "multinomial", "penalty": 1}, "use poisson"),
        ({"ranks": 3}, "Did you mean 'rank'"),
        ({"prior": "gamma(2, 1)"}, "Its prior is beta"),
    ],
)
def test_what_cannot_work_is_refused_with_what_can(options, advice):
    with pytest.raises(ldb.Error, match=advice):
        fit(KINSHIP, **{"rank": 2} | options)


def test_a_fit_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(Device, "free_memory", lambda _: 10**9)
    with pytest.raises(ldb.Error, match=r"GB .* lower rank"):
        fit(KINSHIP, model="rescal", rank=4000)
    with pytest.raises(ldb.Error, match="Use cp"):
        fit(np.ones((2,) * 6), model="rescal", rank=100)


def test_init_continues_from_a_model_a_ktensor_or_factors():
    truth = planted((9, 8, 7), 2)[0]
    model = fit(truth, rank=2, starts=2)
    weighted = dict(model.factors) | {"axis0": (model.factors["axis0"] * model.weights)[::-1]}
    for init in (model, model.to_pyttb(), weighted):
        assert error(ldb.fit(truth, init=init, iterations=0, calibrate=False), truth) < 1e-3


def test_the_best_of_several_starts_is_kept():
    model = fit(KINSHIP, rank=5, starts=3, iterations=10)
    assert len(set(model.summary["starts"])) == 3
    assert model.summary["loss"] == pytest.approx(min(model.summary["starts"]), rel=1e-5)


ENDLESS = {"rank": 30, "solver": "sgd(tolerance=-1)", "iterations": 10**9}


def test_max_seconds_keeps_the_best_so_far():
    model = fit(KINSHIP, max_seconds=0.5, **ENDLESS)
    assert model.summary["stopped_because"] == "max_seconds"


def test_the_first_ctrl_c_keeps_the_best_so_far(request, monkeypatch):
    # A process started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    presses = [signal.SIGINT]
    monkeypatch.setattr(
        Budget,
        "report",
        lambda _, step, loss: step == 3 and presses and signal.raise_signal(presses.pop()),
    )
    model = fit(KINSHIP, **ENDLESS | {"calibrate": True, "max_seconds": 120})
    assert model.summary["stopped_because"] == "interrupted"
    assert "probability" in model.suggest()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("likelihood", ["bernoulli-odds", "bernoulli-logit", "poisson", "gaussian"])
def test_a_huge_sparse_table_is_fitted_from_its_listed_cells(likelihood):
    rng = np.random.default_rng(0)
    group = rng.integers(4, size=20_000)
    cells = {key: 4 * rng.zipf(1.3, len(group)).clip(max=10**5) + group for key in "abc"}
    database = ldb.read(pd.DataFrame(cells), keys="a,b,c", same="none")
    table = database.table()
    model = fit(database, rank=6, likelihood=likelihood, iterations=15)
    assert table.size > 10**10
    assert model.summary["loss_is_exact"] == (likelihood in ("poisson", "gaussian"))
    mixed = np.stack([rng.permutation(labels) for labels in table.cells])
    assert (model.scores(table.cells) > model.scores(mixed)).mean() > 0.6


def test_a_quick_fit_of_counts_searches_for_a_better_minimum():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({key: rng.zipf(1.5, 3000).clip(max=200) for key in "abc"})
    data = ldb.read(cells, keys="a,b,c", kind="counts", same="none")

    def losses(**options):
        return [fit(data, rank=5, seed=seed, **options).summary["loss"] for seed in range(3)]

    searched, single = losses(), losses(iterations=1000)
    assert max(searched) < max(single)
    assert sum(searched) < sum(single)


def test_sgd_gives_a_mean_that_is_better_than_its_last_step(monkeypatch):
    truth, _ = planted((12, 12, 12), 2)
    noisy = truth + np.random.default_rng(1).normal(size=truth.shape)
    options = {"rank": 2, "solver": "sgd(method=adagrad, rate=1, batch=8)", "iterations": 5}
    averaged = fit(noisy, **options).summary["loss"]
    monkeypatch.setattr("latentdb.solvers.sgd.RECENCY", 1e12)
    assert averaged < fit(noisy, **options).summary["loss"]


def test_a_pass_of_sgd_that_is_cut_short_keeps_its_steps():
    truth, _ = planted((12, 12, 12), 2)
    history = fit(truth, rank=2, solver="sgd(batch=8)", max_seconds=0).history
    assert history[1][2] != history[0][2]


def test_early_stopping_keeps_a_fit_from_learning_the_noise():
    truth, _ = planted((20, 15, 10), 2)
    rng = np.random.default_rng(0)
    noisy, held_out = truth + rng.normal(size=truth.shape), rng.random(truth.shape) < 0.3
    options = {"rank": 10, "valid": np.where(held_out, noisy, np.nan)}
    early, late = (
        fit(np.where(held_out, np.nan, noisy), solver=f"lbfgs(early_stopping={stop})", **options)
        for stop in (True, False)
    )
    assert early.summary["stopped_because"] == "no gain on held-out cells"
    assert error(early, truth) < 0.8 * error(late, truth)


def test_large_counts_start_from_their_logarithms(monkeypatch):
    logs = 4 + planted((20, 15, 10), 2)[0] / 4
    counts = np.random.default_rng(0).poisson(np.exp(logs))
    options = {"model": "cp(2)+bias", "likelihood": "poisson-log", "penalty": 0.1, "iterations": 1}
    started = error(fit(counts, **options), logs)
    monkeypatch.setattr("latentdb.training.init.strategies._has_large_counts", lambda _: False)
    assert started < error(fit(counts, **options), logs) / 2
