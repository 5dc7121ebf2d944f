"""Every model, likelihood and pass: the loss equals a brute force, and the gradient its slope."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from latentdb.autodiff import Parameters
from latentdb.errors import Error
from latentdb.fitted.member import Recipe
from latentdb.kernels import Device, threads, to_host
from latentdb.likelihoods import LIKELIHOODS, XI, Ranking, parse_likelihood, parse_prior
from latentdb.models import MODELS, Batch, Factorization, parse_model
from latentdb.objectives import (
    ClosedForm,
    DenseTiles,
    DrawnFromModel,
    Normalized,
    Pass,
    Sampled,
    Tiles,
)
from latentdb.solvers import parse_solver
from latentdb.training.init.start import random_start
from latentdb.training.plan import plan
from objectives.helpers import graph

EXACT = Device(dtype="float64")
ALL_MODELS = [
    *(f"{name}(2)" if issubclass(kind, Factorization) else name for name, kind in MODELS.items()),
    "cp(3, tied=True, constant=True)",
    "rescal(3, constant=True)",
    "tucker({'entity': 3, 'relation': 2, 'key0': 2})",
    "ntn(2, activation='tanh')",
    "rescal(2)+bias",
    "rescal(2)+suns-s(2)+suns-p(2)+patterns",
]
SETTINGS = {"binomial": "(trials=4)", "negative-binomial": "(r=3)", "huber": "(threshold=0.7)"}
ELEMENTWISE = [
    n + SETTINGS.get(n, "") for n, k in LIKELIHOODS.items() if not issubclass(k, Ranking)
]


def cubic(x, m):
    return np.abs(x - m) ** 3


def prepare(database, model, likelihood, device=EXACT, solver=None, **recipe):
    recipe["solver"] = solver and parse_solver(solver)
    likelihood = parse_likelihood(likelihood)
    recipe = Recipe(parse_model(model), (likelihood,), (0.3, 0.2), likelihood.nonnegative, **recipe)
    planned = plan(database, recipe, device)
    vector, rng = random_start(planned, 0), np.random.default_rng(1)
    vector += rng.uniform(
        0 if recipe.nonnegative else -0.5, 0.1 if recipe.nonnegative else 0.5, len(vector)
    )
    return planned, vector


def all_scores(planned, vector, scorer=None):
    """Of every cell, ruled out or not, in the table's shape."""
    scorer = scorer or planned.scorers[0]
    shape = scorer.table.shape
    batch = Batch(np.indices(shape, np.int32).reshape(len(shape), -1), shape)
    return scorer.scores(Parameters(planned.layout.views(vector)), batch).value.reshape(shape)


def brute_force(planned, vector):
    table, likelihood = planned.scorers[0].table, planned.recipe.likelihoods[0]
    m, (x, w, zero_weight) = all_scores(planned, vector), likelihood.observations(table)
    w, listed = np.ones(len(x)) if w is None else w, tuple(table.cells)
    exists = np.zeros(table.shape, bool)
    for box in table.boxes:
        exists[tuple(box.cells())] = True
    zeros = exists & (table.unlisted == "zero")
    zeros[listed] = zeros[tuple(table.blanks)] = False
    if not likelihood.normalized:
        return w @ likelihood.loss(x, m[listed]) + zero_weight * likelihood.loss(0, m[zeros]).sum()
    zeros[listed] = True
    rates = m if likelihood.nonnegative else np.exp(m)
    totals = (rates * zeros).sum(axis=tuple(table.entity_keys))
    return -(w * x) @ np.log((rates[listed] + XI * likelihood.nonnegative) / totals[table.cells[1]])


def exact_passes(planned):
    data_term = planned.objective.passes[0].data_term
    if data_term.likelihood.normalized:
        return [Normalized(data_term)]
    kinds = [Tiles if data_term.zero_weight else Pass]
    if data_term.zero_weight and data_term.likelihood.zero_power in data_term.scorer.closed_forms:
        kinds.append(ClosedForm)
    if not data_term.table.types and data_term.first.all():
        kinds.append(DenseTiles)
    return [kind(data_term) for kind in kinds]


def check_gradient(objective, vector):
    loss, gradient = objective(vector)
    gradient, rng = gradient.copy(), np.random.default_rng(2)
    for name, span in objective.spans.items():
        direction = np.zeros_like(vector)
        direction[span] = 1e-6 * vector[span] * rng.standard_normal(span.stop - span.start)
        slope = (objective(vector + direction)[0] - objective(vector - direction)[0]) / 2
        assert gradient @ direction == pytest.approx(
            slope, rel=1e-4, abs=1e-13 * (100 + abs(loss))
        ), name
        assert_allclose(objective(vector, [name])[1][span], gradient[span], atol=1e-9)


def tables_for(likelihood):
    likelihood = parse_likelihood(likelihood)
    kind = likelihood.prefers or "measurements"
    for unlisted in ("zero", "unknown") if likelihood.valid(np.zeros(1)) else ("unknown",):
        yield graph(kind, unlisted)
        yield graph(kind, unlisted, rough=True, arity=3)
        yield graph(kind, unlisted, rough="repeats", typed=True)


@pytest.mark.parametrize("model", ALL_MODELS)
def test_every_likelihood_and_pass(model):
    subtracts = any(part.subtracts for part in parse_model(model).parts)
    for likelihood in [*ELEMENTWISE, cubic]:
        for database in tables_for(likelihood):
            if subtracts and parse_likelihood(likelihood).nonnegative:
                with pytest.raises(Error, match="cannot keep its scores non-negative"):
                    prepare(database, model, likelihood)
                continue
            planned, vector = prepare(database, model, likelihood, solver="lbfgs")
            for one in exact_passes(planned):
                planned.objective.passes = [one]
                expected = pytest.approx(brute_force(planned, vector), rel=1e-6)
                assert planned.objective.data(vector)[0] == expected, (likelihood, one.name)
                check_gradient(planned.objective, vector)


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize("arity", [2, 3])
def test_blocks_agree_with_scores(model, arity):
    planned, vector = prepare(graph(arity=arity), model, "gaussian")
    scorer, m = planned.scorers[0], all_scores(planned, vector)
    cells, p = scorer.table.cells, Parameters(planned.layout.views(vector))
    for key, labels in itertools.product(range(m.ndim), (None, np.array([1, 0], np.int32))):
        expected = np.moveaxis(m, key, -1)[tuple(np.delete(cells, key, axis=0))]
        block = scorer.block(p, Batch(cells, m.shape), key, labels).value
        assert_allclose(block, expected if labels is None else expected[:, labels], atol=1e-12)


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


def as_complex(a):
    return a[:, ::2] + 1j * a[:, 1::2]


FORMULAS = {
    "cp(2)": lambda s, k, o: np.einsum("sj,kj,oj->sko", s, k, o),
    "rescal(2)": lambda a, w: np.einsum("si,kij,oj->sko", a, w, a),
    "tucker(2)": lambda a, k, w: np.einsum("si,kt,tij,oj->sko", a, k, w, a),
    "complex(2)": lambda a, w: (
        np.einsum("sj,kj,oj->sko", as_complex(a), as_complex(w), as_complex(a).conj()).real
    ),
    "bias": lambda b, s, k, o: b + s[:, None] + k + o.T,
    "fm(2)": lambda b, bs, bk, bo, s, k, o: (
        FORMULAS["bias"](b, bs, bk, bo) + (s @ k.T)[:, :, None] + (s @ o.T)[:, None] + k @ o.T
    ),
    "ntn(2)": lambda a, w, u: np.einsum(
        "kh,skoh->sko", u, sigmoid(np.einsum("si,kihj,oj->skoh", a, w, a))
    ),
    "mlp(2)": lambda a, vs, k, vk, vo, b, u: (
        sigmoid((a @ vs)[:, None, None] + (k @ vk)[:, None] + a @ vo + b) @ u[:, 0]
    ),
}


@pytest.mark.parametrize("model", FORMULAS)
def test_scores_are_the_published_formula(model):
    planned, vector = prepare(graph(), model, "gaussian")
    expected = FORMULAS[model](*planned.layout.views(vector).values())
    assert_allclose(all_scores(planned, vector), expected, atol=1e-12)


def test_fm_from_pairs_of_labels(monkeypatch):
    monkeypatch.setattr("latentdb.models.fm.RECURRENCE", 0.1)
    monkeypatch.setattr("latentdb.kernels.cpu.tiles", None)
    for database in list(tables_for("bernoulli-logit"))[:3]:
        planned, vector = prepare(database, "fm(2)", "bernoulli-logit")
        for one in exact_passes(planned):
            planned.objective.passes = [one]
            assert planned.objective.data(vector)[0] == pytest.approx(brute_force(planned, vector))
            check_gradient(planned.objective, vector)


def test_fm_features():
    database = graph("measurements", "unknown")
    planned, vector = prepare(database, "fm(2, features=(age, size))", "gaussian")
    table, values = database.tables[0], planned.layout.views(vector)
    inputs = [values[f"fm/{key}"][table.cells[n]] for n, key in enumerate(table.keys)]
    inputs += [z[:, None] * values[f"fm/data/vector/{name}"] for name, z in table.columns.items()]
    m = sum((a * b).sum(axis=1) for a, b in itertools.combinations(inputs, 2))
    m += sum(values[f"fm/data/bias/{key}"][table.cells[n], 0] for n, key in enumerate(table.keys))
    m += sum(z * values[f"fm/data/slope/{name}"][0] for name, z in table.columns.items())
    expected = ((table.values - m - values["fm/data/intercept"][0]) ** 2).sum()
    assert planned.objective.data(vector)[0] == pytest.approx(expected)
    check_gradient(planned.objective, vector)


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize("typed", [False, True])
def test_softmax(model, typed):
    database = graph(rough=True, typed=typed)
    planned, vector = prepare(database, model, "softmax(relation_weight=0.5)", solver="lbfgs")
    check_gradient(planned.objective, vector)
    planned.objective.streams[0].penalty, table, expected = 0, database.tables[0], 0
    for key in table.entity_keys:
        m = all_scores(planned, vector, planned.scorers[0].toward(key))
        for cell, w in zip(table.cells.T, table.weights, strict=True):
            rivals = m[(*cell[:key], table.boxes[cell[1] * typed].labels[key], *cell[key + 1 :])]
            expected += w * (logsumexp(rivals) - m[tuple(cell)])
            expected += 0.5 * w * (logsumexp(m[cell[0], :, cell[2]]) - m[tuple(cell)])
    assert planned.objective.data(vector)[0] == pytest.approx(expected)


@pytest.mark.parametrize("likelihood", ["multinomial", "multinomial-log"])
def test_classes(likelihood):
    database = graph("classes", "unknown", rough=True)
    planned, vector = prepare(database, "cp(2)", likelihood)
    m, table = all_scores(planned, vector), database.tables[0]
    rates = m + XI if likelihood == "multinomial" else np.exp(m)
    chances = (rates / rates.sum(axis=2, keepdims=True))[tuple(table.cells)]
    assert planned.objective.data(vector)[0] == pytest.approx(-table.weights @ np.log(chances))
    check_gradient(planned.objective, vector)


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize("criterion", ["margin", "bpr"])
def test_pairwise_criteria_average_over_corruptions_that_are_not_facts(model, criterion):
    database = graph(typed=criterion == "bpr")
    planned, vector = prepare(database, model, f"{criterion}(corruptions=500)")
    m, table, expected = all_scores(planned, vector), database.tables[0], 0
    true = np.zeros(m.shape, bool)
    true[tuple(table.cells)] = True
    for cell, key in itertools.product(table.cells.T, table.entity_keys):
        box = table.boxes[cell[1] if table.types else 0]
        rivals = (*cell[:key], box.labels[key], *cell[key + 1 :])
        losses = planned.recipe.likelihoods[0].loss(0, m[tuple(cell)] - m[rivals])
        expected += 500 * np.mean(losses * ~true[rivals])
    assert planned.objective.data(vector)[0] == pytest.approx(expected, rel=0.03)
    if criterion == "bpr":
        check_gradient(planned.objective, vector)


@pytest.mark.parametrize("likelihood", ["bernoulli-odds", "bernoulli-logit", "poisson-log"])
@pytest.mark.parametrize("typed", [False, True])
def test_sampled_passes_are_unbiased(likelihood, typed):
    planned, vector = prepare(graph(rough=True, typed=typed), "cp(3)", likelihood)
    objective = planned.objective
    loss, gradient = objective(vector)
    gradient, stream = gradient.copy(), objective.streams[0]
    drawn = (
        [DrawnFromModel(stream.data_term)] if likelihood == "bernoulli-odds" and not typed else []
    )
    for one in [Sampled(stream), *drawn]:
        objective.passes, estimates = [one], []
        for seed in range(10):
            objective.redraw(vector, seed)
            value, slope = objective(vector)
            estimates.append(np.append(slope, value))
        assert_allclose(np.mean(estimates, axis=0), np.append(gradient, loss), rtol=0.02, atol=0.05)


def test_cells_are_drawn_evenly_from_boxes_that_are_not_relations():
    """As `extend` makes them, for the cells of its new labels."""
    database = graph()
    (whole,) = database.table().boxes
    boxes = whole.within({0: [4]}), whole.within({0: [0, 1], 2: [4]})
    database = replace(database, tables=(replace(database.table(), types=boxes),))
    stream = prepare(database, "cp(3)", "bernoulli-logit")[0].objective.streams[0]
    cells, weights = stream.cells_for(1.0, 100_000, np.random.default_rng(0))
    found, wanted = np.zeros((2, *whole.shape))
    np.add.at(found, tuple(cells), weights)
    for box in boxes:
        wanted[np.ix_(*box.labels)] = 1
    assert_allclose(found, wanted, rtol=0.1)


@pytest.mark.parametrize(
    ("likelihood", "prior", "extra"),
    [
        ("bernoulli-logit", "beta(3, 2)", lambda m: -2 * np.log(sigmoid(m)) - np.log(sigmoid(-m))),
        ("poisson", "gamma(3, 0.5)", lambda m: -2 * np.log(m + XI) + 0.5 * m),
        ("gaussian", "gaussian(2, 0.5)", lambda m: 0.5 * (2 - m) ** 2),
        (
            "multinomial-log",
            "dirichlet(3)",
            lambda m: -2 * (m - logsumexp(m, (0, 2), keepdims=True)),
        ),
    ],
)
def test_a_prior_reaches_every_cell(likelihood, prior, extra):
    planned, vector = prepare(
        graph(), "cp(2)", likelihood, prior=parse_prior(prior), solver="lbfgs"
    )
    expected = brute_force(planned, vector) + extra(all_scores(planned, vector)).sum()
    assert planned.objective.data(vector)[0] == pytest.approx(expected, rel=1e-5)
    check_gradient(planned.objective, vector)


def test_a_prior_from_columns_reaches_the_listed_cells():
    database, prior = graph("measurements"), parse_prior("gaussian(age, size)")
    planned, vector = prepare(database, "cp(2)", "gaussian", prior=prior)
    table = database.tables[0]
    errors = table.columns["age"] - all_scores(planned, vector)[tuple(table.cells)]
    expected = brute_force(planned, vector) + table.columns["size"] @ errors**2
    assert planned.objective.data(vector)[0] == pytest.approx(expected)


@pytest.mark.parametrize("model", ALL_MODELS)
def test_float32_and_threads_agree_with_float64(model, monkeypatch):
    planned, vector = prepare(graph(rough=True), model, "bernoulli-logit")
    loss, gradient = planned.objective(vector)
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 1)
    with threads.limit(3):
        single, _ = prepare(graph(rough=True), model, "bernoulli-logit", Device())
        value, slope = single.objective(vector.astype(np.float32))
    assert slope.dtype == np.float32
    assert value == pytest.approx(loss, rel=1e-5)
    assert_allclose(to_host(slope), gradient, rtol=1e-3, atol=1e-4)


def test_a_large_core_is_applied_on_either_side(monkeypatch):
    monkeypatch.setattr("latentdb.models.rescal.LARGE_CORE", 1)
    planned, vector = prepare(graph(typed=True), "rescal(3)", "gaussian")
    assert all(len(rows) for rows, _ in planned.scorers[0].routes(planned.scorers[0].table.cells))
    assert planned.objective.data(vector)[0] == pytest.approx(brute_force(planned, vector))
    check_gradient(planned.objective, vector)


def test_more_cells_than_an_integer_holds():
    table = graph().tables[0]
    entities = replace(table.domains[0], labels=np.arange(60_000).astype(str).astype(object))
    diagonal = np.tile(np.arange(60_000, dtype=np.int32), (5, 1))
    table = replace(
        table, keys=tuple("abcde"), domains=(entities,) * 5, cells=diagonal, blanks=diagonal[:, :0],
        values=np.ones(60_000), relation=None, columns={},
    )  # fmt: skip
    planned, vector = prepare(replace(graph(), tables=(table,)), "cp(1)", "poisson")
    vector[:] = 1e-4
    assert table.size == 60_000**5 > 2**63
    expected = 6.0**5 - 60_000 * np.log(1e-20 + XI)
    assert planned.objective.data(vector)[0] == pytest.approx(expected)
