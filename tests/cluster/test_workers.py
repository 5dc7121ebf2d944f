"""Fits on real worker processes, on loopback."""

import os
import signal
import socket
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster, get_task_stream

import latentdb as ldb
from cluster.samples import assert_same, counts, facts
from latentdb.cluster import connection, packing, shard, sharded
from latentdb.cluster.connection import Cluster
from latentdb.cluster.executor import as_tasks
from latentdb.cluster.sharded import Sharded
from latentdb.fitted.member import Recipe
from latentdb.kernels import Device, threads
from latentdb.likelihoods import parse_likelihood, parse_prior
from latentdb.models import parse_model
from latentdb.solvers import Budget, parse_solver
from latentdb.training import checkpoint, plan
from latentdb.training.init.start import start
from objectives.helpers import graph


@pytest.fixture(autouse=True)
def small_terms(monkeypatch):
    """Even tiny tables are cut for three workers, whose tree has an inner node."""
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 1)
    monkeypatch.setattr(sharded, "FAN_IN", 2)
    monkeypatch.setattr(packing, "LARGE_BYTES", 4000)


def objectives(client, database, model, likelihood, solver="lbfgs", prior=None):
    """The objective here, the same on the workers, and a point."""
    loss = parse_likelihood(likelihood)
    recipe = Recipe(
        parse_model(model),
        (loss,) * len(database.tables),
        (0.1, 0.2),
        loss.nonnegative,
        prior and parse_prior(prior),
    )
    here, there = (
        plan.plan(database, replace(recipe, solver=parse_solver(solver)), Device()) for _ in "12"
    )
    vector = start(here, 0) + np.random.default_rng(0).random(here.layout.size, np.float32) / 5
    pair = here.objective, Sharded(there.objective, Cluster(client))
    for objective in pair:
        objective.redraw(vector, 7)
    return *pair, vector


def assert_close(found, wanted):
    assert np.abs(found - wanted).max() <= 1e-5 * np.abs(wanted).max()


def assert_agree(here, there, vector):
    with threads.limit(1):
        for found, wanted in zip(there(vector), here(vector), strict=True):
            assert_close(found, wanted)
        for name in here.spans if here.nonnegative else ():
            assert_close(there.upper(vector, name), here.upper(vector, name))
    assert len(there.held) > 1


def sparse(**options):
    return ldb.read(facts(entities=400, count=300), **options)


MODELS = ["cp(3)", "rescal(3)", "tucker(2)", "complex(2)", "fm(2)", "ntn(2)", "mlp(2)"]
MODELS += ["suns-s(2)+bias", "cp(2)+patterns"]


@pytest.mark.parametrize("model", MODELS)
def test_each_model_gives_the_same_loss_and_gradient_on_listed_cells(client, model):
    data = ldb.read(facts(count=300), unlisted="unknown") if "patterns" in model else sparse()
    table = replace(data.tables[0], unlisted="unknown")
    assert_agree(*objectives(client, replace(data, tables=(table,)), model, "gaussian"))


@pytest.mark.parametrize(
    ("name", "data", "likelihood", "prior"),
    [
        ("closed form", sparse, "gaussian", None),
        ("tiles", sparse, "bernoulli-logit", None),
        ("tiles", lambda: graph(rough=True), "bernoulli-logit", "beta(2, 3)"),
        ("closed form", lambda: sparse(kind="counts"), "poisson", None),
        ("normalized", lambda: sparse(kind="counts"), "multinomial", None),
        ("normalized", lambda: graph("counts", typed=True), "multinomial-log", None),
        ("softmax", graph, "softmax", None),
    ],
)
def test_each_pass_gives_the_same_loss_and_gradient(client, name, data, likelihood, prior):
    here, there, vector = objectives(client, data(), "cp(3)", likelihood, prior=prior)
    assert here.passes[0].name == name
    assert_agree(here, there, vector)


def test_tables_that_inform_each_other_give_the_same_loss_and_gradient(client):
    ages = pd.DataFrame({"subject": [f"e{n}" for n in range(400)], "value": np.arange(400) / 400})
    data = ldb.read({"facts": facts(entities=400, count=300), "ages": ages})
    assert_agree(*objectives(client, data, "linked(2)", "gaussian"))


def test_a_sampled_pass_redraws_on_the_client(client, monkeypatch):
    monkeypatch.setattr(plan, "CHEAP_PASS", 0)
    here, there, vector = objectives(client, sparse(), "cp(3)", "bernoulli-odds", "multiplicative")
    assert here.passes[0].redraws
    for objective in (here, there):
        objective.redraw(vector, 8)
    assert_agree(here, there, vector)


def test_a_shard_of_listed_cells_gets_only_its_own_cells_and_rows(client):
    _, there, vector = objectives(client, sparse(), "cp(3)", "gaussian")
    there(vector)
    for n, own in enumerate(there.shards):
        cells = np.hstack([term.batch.cells for (term,) in own.groups])
        assert cells.shape[1] == 100
        np.testing.assert_array_equal(there.rows[n]["cp/subject"], np.unique(cells[0]))
        arrived = shard.arrive([], *map(np.array, packing.pack(own)))
        assert not hasattr(arrived.groups[0][0].scores.__self__.table, "cells")


@pytest.mark.parametrize(
    ("solver", "likelihood"),
    [("lbfgs", "bernoulli-logit"), ("als", "gaussian"), ("multiplicative", "poisson")],
)
def test_solvers_run_unchanged(client, solver, likelihood):
    options = {"model": "rescal", "rank": 2, "iterations": 4, "calibrate": False}
    options |= {"solver": solver, "likelihood": likelihood}
    with get_task_stream(client) as stream:
        there = ldb.fit(facts(), cluster=client, **options)
    assert len({task["worker"] for task in stream.data}) == 3
    assert there.summary["loss"] == pytest.approx(ldb.fit(facts(), **options).summary["loss"], 1e-3)


@pytest.fixture
def whole_fits(client, monkeypatch):
    """Counts the fits that ran as tasks."""
    monkeypatch.undo()
    submit, tasks = client.submit, []
    monkeypatch.setattr(client, "submit", lambda f, *a, **k: tasks.append(f) or submit(f, *a, **k))
    return lambda: sum(task.__name__ == "_task" for task in tasks)


def test_starts_run_as_tasks_and_resume(client, whole_fits, monkeypatch, tmp_path):
    options = {"model": "cp", "rank": 3, "solver": "sgd", "iterations": 3, "starts": 3}
    options |= {"threads": 1, "checkpoint": tmp_path / "run"}
    here = ldb.fit(facts(), **options)
    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    monkeypatch.setattr(checkpoint.Checkpoint, "remove", lambda _: None)
    assert_same(ldb.fit(facts(), cluster=client, **options), here)
    assert (tasks := whole_fits()) >= 3
    assert_same(ldb.fit(facts(), cluster=client, resume=True, **options), here)
    assert whole_fits() == tasks


def test_folds_run_as_tasks(client, whole_fits):
    options = {"model": "cp", "rank": 2, "iterations": 3, "folds": 3, "threads": 1}
    assert ldb.evaluate(counts(), cluster=client, **options) == ldb.evaluate(counts(), **options)
    assert whole_fits() == 3


def test_candidates_run_as_tasks(client, whole_fits):
    options = {"model": "cp", "rank": [2, 3], "penalty": 1, "iterations": 3, "threads": 1}
    options |= {"likelihood": "gaussian", "max_seconds": 600}
    assert_same(ldb.fit(counts(), cluster=client, **options), ldb.fit(counts(), **options))
    assert whole_fits() >= 2


def test_the_default_fit_s_candidates_are_tasks_and_it_chooses_alike(client, whole_fits):
    options = {"iterations": 3, "threads": 1, "max_seconds": 600}
    data = facts(entities=20, count=2500)
    there, here = ldb.fit(data, cluster=client, **options), ldb.fit(data, **options)
    assert whole_fits() >= len(there.summary["members"]) == 3
    assert_same(there, here)
    assert there.members[0].scorers[0].table is there.database.table()


def test_a_task_s_error_reaches_the_user(client):
    with pytest.raises(ldb.Error, match="als needs a squared loss"):
        ldb.fit(
            counts(),
            model="cp",
            rank=2,
            likelihood="poisson",
            solver="als",
            starts=2,
            cluster=client,
        )


def test_a_dask_frame_is_read_like_its_pandas_frame():
    import dask.dataframe

    parted, whole = (ldb.read(f).table() for f in (dask.dataframe.from_pandas(facts(), 3), facts()))
    np.testing.assert_array_equal(parted.cells, whole.cells)


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [one for process in processes for one in process.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    assert not hasattr(client.cluster.scheduler.http_application, "bokeh_application")


def test_a_worker_killed_mid_fit_changes_nothing(client, monkeypatch, caplog):
    options = {"model": "rescal", "rank": 2, "iterations": 5, "calibrate": False, "cluster": client}
    calm, victim = ldb.fit(facts(), **options), min(client.run(os.getpid).values())
    monkeypatch.setattr(
        Budget, "report", lambda _, step, loss: step == 2 and os.kill(victim, signal.SIGKILL)
    )
    assert_same(ldb.fit(facts(), **options), calm)
    assert victim not in client.run(os.getpid).values()


def test_a_task_whose_worker_dies_is_run_again(client, tmp_path):
    def square(n, _):
        if n == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n * n

    assert as_tasks(Cluster(client), square, range(4), Budget()) == [0, 1, 4, 9]


def test_ctrl_c_reaches_running_tasks(client):
    budget = Budget()
    threading.Timer(0.2, budget.interrupt.set).start()
    assert as_tasks(Cluster(client), lambda _, own: own.interrupt.wait(20), [0], budget) == [True]


def test_a_scheduler_that_goes_mid_fit_gives_an_error(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 1)
    private = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **private) as own:
        monkeypatch.setattr(Budget, "report", lambda *_: own.close())
        with pytest.raises(ldb.Error, match="scheduler has gone"):
            # One sharded fit, which the client steps. A task cannot close its own worker in time.
            ldb.fit(facts(), model="rescal", rank=2, calibrate=False, cluster=own.scheduler_address)


def test_an_absent_scheduler_gives_an_error_soon(monkeypatch):
    assert connection.CONNECT_SECONDS <= 5
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address, began = f"tcp://127.0.0.1:{closed.getsockname()[1]}", time.monotonic()
        with pytest.raises(ldb.Error, match=f"No Dask scheduler answers at {address}"):
            ldb.fit(facts(), cluster=address)
    assert time.monotonic() - began < 11


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ldb.Error, match=r'pip install "\.\[cluster\]"'):
        ldb.fit(facts(), cluster="local")
