"""Models, likelihoods and solvers together, through `fit`."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import latentdb as ldb
from latentdb.likelihoods import LIKELIHOODS, Ranking, parse_likelihood
from latentdb.models import MODELS
from likelihoods.planted import SHAPE, agreement, database

ROOT = Path(__file__).parents[2]
GRID = runpy.run_path(str(ROOT / "scripts" / "grid.py"))
PAGE = (ROOT / "docs" / "models.md").read_text()
SETTINGS = {"binomial": "(trials=20)", "zero-inflated-poisson": "(share=0.1)"}
ENOUGH = {"multiplicative": 100, "sgd": 40}


def fits(model, likelihood, iterations=None):
    """One for each solver that the grid offers."""
    loss = parse_likelihood(likelihood + SETTINGS.get(likelihood, ""))
    data = database(loss.prefers or loss.kinds[0], positive=not loss.valid(np.zeros(1)))
    options = {"model": MODELS[model]().with_rank(9), "likelihood": loss, "calibrate": False}
    if model == "cp":  # Its opening would leave the solver nothing to do.
        options["init"] = [np.random.default_rng(size).random((size, 9)) / 2 for size in SHAPE]
    for solver in GRID["solvers"](model, likelihood):
        passes = iterations or ENOUGH.get(solver, 50)
        fitted = ldb.fit(data, solver=solver, iterations=passes, threads=1, **options)
        losses = [loss for _, _, loss in fitted.history]
        assert min(losses[1:]) < losses[0], (likelihood, solver)
        yield solver, fitted


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_every_likelihood_finds_the_planted_means(likelihood):
    """Main effects alone agree by 0.45. A ranking's scores need not be in proportion to means."""
    least = 0.55 if issubclass(LIKELIHOODS[likelihood], Ranking) else 0.7
    found = {solver: agreement(fitted) for solver, fitted in fits("rescal", likelihood)}
    assert min(found.values()) > least, found


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("likelihood", ["gaussian-log1p", "poisson-log"])
def test_every_model_finds_what_it_can(model, likelihood):
    """The planted means join all three keys, which these three models cannot express."""
    least = 0.25 if model in ("bias", "fm", "patterns") else 0.8
    found = {solver: agreement(fitted) for solver, fitted in fits(model, likelihood)}
    assert min(found.values()) > least, found


@pytest.mark.parametrize("model", MODELS)
def test_the_loss_falls_wherever_the_grid_offers_a_solver(model):
    for likelihood in LIKELIHOODS:
        assert all(np.isfinite(one.summary["loss"]) for _, one in fits(model, likelihood, 3))


def test_the_grid_in_the_docs_is_current():
    assert GRID["page"]() == PAGE, "Run python scripts/grid.py."


def test_the_docs_describe_every_name():
    described = PAGE.partition(GRID["START"])[0]
    assert [name for name in (*MODELS, *LIKELIHOODS) if f"`{name}`" not in described] == []
