"""The further kinds of data and the settings of models, as users give them."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentdb as ldb
from latentdb.autodiff import Parameters, ops
from latentdb.cli import main
from latentdb.models import Batch, Layout, bind, parse_model
from likelihoods.planted import CELLS, agreement, database

KEYS = ["user", "item"]


def pairs(users=12, items=10, **columns):
    user, item = np.indices((users, items)).reshape(2, -1)
    return pd.DataFrame(
        {"user": [f"u{n}" for n in user], "item": [f"i{n}" for n in item]} | columns
    )


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Fits a frame at the command line, and gives the answers for its rows."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main(list(words))
        assert stop.value.code == 0

    def answers(frame, *options, asked=None):
        frame.to_csv("data.csv", index=False)
        (frame if asked is None else asked).to_csv("asked.csv", index=False)
        run("fit", "data.csv", "-o", "model.ldb", "--iterations", "100", *options)
        run("predict", "model.ldb", "asked.csv", "-o", "answers.csv")
        return pd.read_csv("answers.csv")

    return answers


def one_mean(frame, **options):
    """The common mean of a fit that can hardly tell cells apart."""
    model = ldb.fit(frame, keys=KEYS, model="bias", penalty=1e4, calibrate=False, **options)
    cells = np.indices(model.database.table().shape).reshape(2, -1)
    return model.answerer().likelihood.mean(model.scores(cells)).mean()


@pytest.mark.parametrize(
    ("likelihood", "value", "prior", "posterior"),
    [
        ("bernoulli-logit", np.arange(120) % 4 == 0, "beta({}, {})", (0.25 + 2) / (1 + 2 + 4)),
        ("bernoulli-odds", np.arange(120) % 4 == 0, "beta({}, {})", (0.25 + 2) / (1 + 2 + 4)),
        ("poisson-log", 7, "gamma({}, {})", (7 + 2) / (1 + 5)),
        ("poisson", 7, "gamma({}, {})", (7 + 2) / (1 + 5)),
        ("gaussian", 7.5, "gaussian({}, {})", (7.5 + 3 * 5) / (1 + 5)),
    ],
)
@pytest.mark.parametrize("settings", [(3, 5), ("a", "b")], ids=["numbers", "columns"])
def test_a_prior_gives_the_posterior_mode(likelihood, value, prior, posterior, settings):
    options = {"likelihood": likelihood, "prior": prior.format(*settings)}
    assert one_mean(pairs(value=value, a=3, b=5), **options) == pytest.approx(posterior, rel=0.02)


@pytest.mark.parametrize("likelihood", ["multinomial", "multinomial-log"])
def test_a_dirichlet_prior_adds_counts(likelihood):
    frame = pairs(2, 2, count=[9, 1, 9, 1])
    options = {"likelihood": likelihood, "prior": "dirichlet(6)", "penalty": 0}
    expected = ldb.fit(frame, model="cp(1)", **options).predict(frame)["expected"]
    assert expected[0] / expected[1] == pytest.approx((9 + 5) / (1 + 5), rel=0.02)


def test_binomial_trials_from_a_column(command):
    rng = np.random.default_rng(0)
    chance = 1 / (1 + np.exp(-np.add.outer(rng.normal(size=12), rng.normal(size=10)).ravel()))
    shown = rng.integers(20, 400, 120)
    frame = pairs(clicks=rng.binomial(shown, chance), shown=shown)
    options = ["--keys", "user,item", "--value", "clicks", "--unlisted", "unknown"]
    answers = command(frame, *options, "--model", "bias", "--likelihood", "binomial(trials=shown)")
    assert np.abs(answers["expected"] - chance).mean() < 0.02


def test_a_feature_has_its_slope_and_its_interaction(command):
    rng = np.random.default_rng(0)
    price, slopes = rng.normal(size=600), np.repeat(2 + rng.normal(size=20), 30)
    frame = pairs(20, 30, price=price, rating=3 + slopes * price)
    options = ["--keys", "user,item", "--features", "price", "--model", "fm", "--rank", "2"]
    options += ["--no-calibrate", "--iterations", "100"]
    answers = command(frame[frame.index % 7 > 0], *options, asked=frame[::7])
    assert_allclose(answers["expected"], frame["rating"][::7], atol=0.1)


@pytest.mark.parametrize("likelihood", ["multinomial-log", "multinomial"])
def test_classes_are_predicted_for_hidden_tuples(command, likelihood):
    user, item = np.indices((24, 24)).reshape(2, -1)
    frame = pairs(24, 24, value=np.array(["red", "green", "blue", "grey"])[user % 2 * 2 + item % 2])
    options = ["--model", "cp", "--rank", "6", "--likelihood", likelihood, "--starts", "3"]
    answers = command(frame[frame.index % 7 > 0], *options, asked=frame[::7][KEYS])
    assert np.mean(answers["value"].to_numpy() == frame["value"][::7]) > 0.95


def test_several_values_for_one_tuple_each_have_their_likelihood():
    rng = np.random.default_rng(0)
    level = np.outer(rng.uniform(1, 3, 20), rng.uniform(1, 3, 20)).ravel()
    frame = pairs(20, 20, visits=rng.poisson(level), spent=level + rng.normal(0, 0.2, 400))
    kinds = {"visits": "counts", "spent": "measurements"}
    model = ldb.fit(frame, value=list(kinds), kind=kinds, model="cp+bias", rank=2)
    assert [one.likelihood.name for one in model.answerers] == ["poisson-log", "gaussian"]
    for table, column in zip(model.database.tables, kinds, strict=True):
        expected = model.predict(frame[KEYS], table=table.name)["expected"]
        assert np.corrcoef(expected, level)[0, 1] > np.corrcoef(frame[column], level)[0, 1] - 0.02


def test_ranks_for_each_domain(command):
    rng = np.random.default_rng(0)
    sides = [rng.normal(size=shape) for shape in ((2, 3, 4), (8, 2), (7, 3), (6, 4))]
    values = np.einsum("abc,ia,jb,kc->ijk", *sides).ravel()
    cells = dict(zip("xyz", np.indices((8, 7, 6)).reshape(3, -1), strict=True))
    frame = pd.DataFrame(cells | {"value": values})
    answers = command(
        frame, "--model", "tucker({x: 2, y: 3, z: 4})", "--same", "none", "--iterations", "50"
    )
    assert_allclose(answers["expected"], values, atol=0.05)
    assert [ldb.load("model.ldb").factors[key].shape[1] for key in "xyz"] == [2, 3, 4]


@pytest.mark.parametrize("model", ["cp", "rescal", "tucker"])
def test_the_constant_factor_is_one_and_is_fitted_around(model):
    rng = np.random.default_rng(0)
    values = 1 + np.outer(rng.normal(size=9), rng.normal(size=8))
    fitted = ldb.fit(
        values, model=f"{model}(2, constant=true)", calibrate=False, starts=3, iterations=100
    )
    member = fitted.members[0]
    assert (member.scorers[0].vectors(Parameters(member.values), 0).value[:, 0] == 1).all()
    assert_allclose(fitted.scores(np.indices((9, 8)).reshape(2, -1)), values.ravel(), atol=0.02)


@pytest.mark.parametrize("model", ["cp(8)", "rescal(8)", "tucker(8)", "suns-s(8)+bias"])
def test_nonnegative_least_squares(model):
    fitted = ldb.fit(database("measurements"), model=model, nonnegative=True, iterations=200)
    assert all(values.min() >= 0 for values in fitted.parameters.values())
    assert agreement(fitted) > 0.85


@pytest.mark.parametrize("share", [0, 0.2, 0.7])
@pytest.mark.parametrize("unlisted", ["zero", "unknown"])
def test_the_share_of_extra_zeros_is_estimated(share, unlisted):
    rng = np.random.default_rng(0)
    rates = np.outer(rng.uniform(0.5, 3, 50), rng.uniform(0.5, 3, 40)).ravel()
    frame = pairs(50, 40, count=rng.poisson(rates) * (rng.random(2000) >= share))
    known = frame if unlisted == "zero" else frame[frame.index % 7 > 0]
    model = ldb.fit(known, model="cp(1)", likelihood="zero-inflated-poisson", unlisted=unlisted)
    expected = model.predict(frame[KEYS])["expected"]
    assert model.answerer().likelihood.share == pytest.approx(share, abs=0.04)
    assert expected.mean() == pytest.approx((1 - share) * rates.mean(), rel=0.1)
    assert np.corrcoef(expected, rates)[0, 1] > 0.85


def test_an_own_loss_is_fitted_saved_and_loaded(tmp_path):
    def absolute(x, m):
        return np.sqrt((x - m) ** 2 + 1e-4)

    truth = np.outer(np.linspace(1, 2, 15), np.linspace(1, 2, 14))
    values = truth + 30 * (np.random.default_rng(0).random(truth.shape) < 0.03)
    ldb.fit(values, model="cp(1)", likelihood=absolute).save(path := tmp_path / "own.ldb")
    with pytest.raises(ldb.Error, match="your own loss 'absolute'"):
        ldb.load(path)
    scores = ldb.load(path, likelihood=absolute).scores(np.indices(truth.shape).reshape(2, -1))
    assert_allclose(scores, truth.ravel(), atol=0.05)


def test_corruptions_from_anywhere_make_all_cells_comparable():
    table = database("facts").table()
    rare = table.take((table.cells[1] != 2) | (np.arange(len(table)) % 5 == 0))
    for likelihood, apart in (("bpr", False), ("bpr(anywhere=true)", True)):
        model = ldb.fit(ldb.Database((rare,)), model="bias", likelihood=likelihood, calibrate=False)
        levels = model.scores(CELLS).reshape(18, 3, 18).mean(axis=(0, 2))
        assert (levels[0] - levels[2] > 1) == apart


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("counts", {"model": "cp(2)", "likelihood": "poisson", "solver": "als"}),
        ("counts", {"model": "mlp(2)", "likelihood": "gaussian", "solver": "als"}),
        ("counts", {"model": "cp(2)", "likelihood": "poisson-log", "solver": "multiplicative"}),
        ("counts", {"model": "cp(2)", "likelihood": "multinomial", "solver": "sgd"}),
        ("counts", {"model": "complex(2)", "solver": "multiplicative"}),
        ("facts", {"model": "cp(2)", "likelihood": "bpr", "solver": "lbfgs"}),
        ("facts", {"model": "ntn(2)", "likelihood": "softmax", "solver": "multiplicative"}),
    ],
)
def test_a_refusal_names_a_solver_that_works(kind, options):
    with pytest.raises(ldb.Error) as refusal:
        ldb.fit(database(kind), **options)
    advised = re.search(r"--solver (\w+)", str(refusal.value))[1]
    fitted = ldb.fit(database(kind), **options | {"solver": advised}, iterations=5, calibrate=False)
    assert fitted.history[-1][2] < fitted.history[0][2]


def test_a_core_too_large_is_refused_with_a_rank_that_works():
    with pytest.raises(ldb.Error, match=r"Use cp, or a rank of at most 1[56]"):
        ldb.fit(np.ones((2,) * 6), model="rescal", rank=100)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
@pytest.mark.parametrize("name", ["mlp", "ntn"])
@pytest.mark.parametrize("size", [1, 10], ids=["usual", "saturated"])
def test_a_networks_tiles_agree_with_its_cells(name, activation, size):
    table, layout, rng = database("facts").table(), Layout(), np.random.default_rng(0)
    scorer = bind(parse_model(f"{name}(3, activation={activation})"), table, layout)
    values = layout.views(size * rng.normal(size=layout.size))
    batch, weights = Batch(table.cells[:, :20], table.shape), rng.normal(size=20 * 18)
    results = []
    for scores in (
        lambda p: scorer.block(p, batch, 2).reshape(-1),
        lambda p: scorer.scores(p, batch.crossed(2, None)),
    ):
        total = ops.inner(
            scores(Parameters(values, layout.views(g := np.zeros(layout.size)))), weights
        )
        total.backward()
        results.append(np.append(g, total.value))
    assert_allclose(*results, atol=1e-7)
