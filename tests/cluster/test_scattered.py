"""Tables that the workers read and hold, while the client sees a sample."""

import os
import signal
from dataclasses import replace

import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from cluster.samples import assert_same, facts
from latentdb.api import fitting
from latentdb.api.options import parse_options
from latentdb.cluster import reading
from latentdb.cluster.connection import Cluster
from latentdb.cluster.executor import OnCluster
from latentdb.cluster.reading import read_on_workers
from latentdb.cluster.scattered import Scattered
from latentdb.kernels import Device, threads
from latentdb.readers import describe, partitions
from latentdb.selection.candidates import candidates
from latentdb.solvers import Budget
from latentdb.training import checkpoint, plan
from latentdb.training.init.start import start

SAMPLE = 300


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(reading, "SAMPLE_ROWS", SAMPLE)
    monkeypatch.setattr(reading, "PIECES_PER_WORKER", 2)
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 1500)


def rows(kind):
    """With repeats, rare labels, and for values also blanks and weights."""
    frame, rng = facts(entities=200, count=4000), np.random.default_rng(0)
    frame = pd.concat([frame, frame[:200]], ignore_index=True)
    frame.loc[4100, "object"], frame.loc[4101, "subject"] = "rare", None
    if kind == "facts":
        return frame
    values = np.where(rng.random(len(frame)) < 0.02, np.nan, rng.poisson(3, len(frame)))
    if kind == "counts":
        return frame.assign(count=values)
    return frame.assign(value=values / 3, weight=rng.integers(3, size=len(frame)) / 2)


def written(frame, folder):
    for n, part in enumerate([frame[:1000], frame[1000:]]):
        part.to_parquet(folder / f"part{n}.parquet", row_group_size=700)
    return folder


def assert_same_table(found, wanted):
    for name in ("name", "keys", "kind", "unlisted", "relation", "value"):
        assert getattr(found, name) == getattr(wanted, name)
    for name in ("cells", "values", "weights", "blanks"):
        np.testing.assert_array_equal(getattr(found, name), getattr(wanted, name))
    for own, other in zip(found.domains, wanted.domains, strict=True):
        assert (own.name, own.labels.tolist()) == (other.name, other.labels.tolist())


def assert_read_alike(client, source, **options):
    there, here = read_on_workers(Cluster(client), source, **options), ldb.read(source, **options)
    table = there.table()
    assert isinstance(table, Scattered)
    assert len(table) < table.count / 2
    assert_same_table(table.on_disk, here.table())
    assert there.options == here.options
    assert describe(there).splitlines()[0] == describe(here).splitlines()[0]
    return there, here


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("facts", {"model": "rescal", "likelihood": "gaussian"}),
        ("facts", {"model": "cp", "likelihood": "bernoulli-logit", "solver": "lbfgs"}),
        ("counts", {"model": "cp", "likelihood": "poisson"}),
        ("measurements", {"model": "cp+bias"}),
    ],
)
def test_the_table_loss_and_gradient_are_those_of_one_process(client, tmp_path, kind, options):
    there, here = assert_read_alike(client, written(rows(kind), tmp_path))
    settings = parse_options(options | {"rank": 3}).request
    recipes = [candidates(one, settings, 0)[0].recipe for one in (there, here)]
    assert recipes[0] == recipes[1]
    apart = OnCluster(Cluster(client)).spread(plan.plan(there, recipes[0], Device()), Budget())
    whole = plan.plan(here, recipes[1], Device())
    vector = start(whole, 0) + np.random.default_rng(0).random(whole.layout.size, np.float32) / 5
    apart.objective.redraw(vector, 0)
    with threads.limit(1):
        for found, wanted in zip(apart.objective(vector), whole.objective(vector), strict=True):
            assert np.abs(found - wanted).max() <= 1e-5 * np.abs(wanted).max()
    for name in ("count", "gaps", "uniform", "squares", "mean", "magnitude"):
        found, wanted = (getattr(one.objective.passes[0].data_term, name) for one in (apart, whole))
        assert found == pytest.approx(wanted)


def test_a_dask_frame_and_a_partitioned_folder_are_read_alike(client, tmp_path):
    assert_read_alike(client, dask.dataframe.from_pandas(rows("facts"), 3))
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(4200) * 7, "min")
    rows("counts").assign(day=days).to_parquet(tmp_path, partition_cols=["relation"])
    assert_read_alike(client, tmp_path, bin="day=week", keys="subject,relation,day")


def test_one_rare_value_decides_the_kind_as_it_does_in_one_process(client, tmp_path):
    frame = facts(count=4000).assign(value=1.0)
    frame.loc[3333, "value"] = 0
    there, _ = assert_read_alike(client, written(frame, tmp_path))
    assert there.table().unlisted == "unknown"


def test_a_bad_value_is_named_with_its_file_and_row(client, tmp_path):
    frame = facts(count=4000).assign(count=np.arange(4000.0))
    frame.loc[3500, "count"] += 0.5
    with pytest.raises(ldb.Error, match=r"part1.parquet, row 2501, column 'count'.*whole"):
        ldb.fit(written(frame, tmp_path), model="cp", rank=2, cluster=client)


@pytest.fixture
def learnt_from(monkeypatch):
    """The tables that fits were given."""
    tables, learn = [], fitting.learn
    monkeypatch.setattr(
        fitting, "learn", lambda d, *a, **k: tables.append(d.table()) or learn(d, *a, **k)
    )
    return tables


def test_a_calibrated_fit_is_as_good_and_its_model_is_whole(client, tmp_path, learnt_from):
    options = {"model": "rescal", "rank": 4, "likelihood": "gaussian", "iterations": 8}
    (folder := tmp_path / "facts").mkdir()
    there, here = (
        ldb.fit(written(rows("facts"), folder), cluster=c, **options) for c in (client, None)
    )
    assert learnt_from[0].is_sample
    assert there.summary["loss"] == pytest.approx(here.summary["loss"], 0.01)
    held_out = [model.summary["hidden"]["facts"]["log_loss"] for model in (there, here)]
    assert held_out[0] == pytest.approx(held_out[1], 0.05)
    there.save(tmp_path / "model.ldb")
    loaded = ldb.load(tmp_path / "model.ldb")
    assert_same_table(loaded.database.table(), here.database.table())
    assert (loaded.predict(rows("facts").dropna())["probability"] == 1).all()


def test_hidden_cells_leave_the_pieces(client, tmp_path):
    table = read_on_workers(Cluster(client), written(rows("facts"), tmp_path)).table()
    held_out = table.hide(5, 0)
    assert held_out.training.count + len(held_out.listed) == table.count
    assert table.mentions(held_out.listed.cells).all()
    assert not held_out.training.mentions(held_out.listed.cells).any()
    assert 0.15 < len(held_out.listed) / table.count < 0.25


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"model": "cp+patterns"}])
def test_a_fit_that_needs_the_cells_gets_them_all(client, tmp_path, learnt_from, options):
    options = {"model": "cp", "rank": 2, "iterations": 1, "calibrate": False} | options
    ldb.fit(written(rows("facts"), tmp_path), cluster=client, **options)
    assert_same_table(learnt_from[0], ldb.read(tmp_path).table())


def test_a_checkpoint_tells_tables_with_one_sample_apart(client, tmp_path):
    table = read_on_workers(Cluster(client), written(rows("counts"), tmp_path)).table()
    again = read_on_workers(Cluster(client), tmp_path).table()
    assert checkpoint.digest(table) == checkpoint.digest(again)
    other = read_on_workers(
        Cluster(client), written(rows("counts").fillna({"count": 1}), tmp_path)
    ).table()
    assert checkpoint.digest(table) != checkpoint.digest(replace(table, checksum=other.checksum))


def test_a_killed_worker_s_cells_are_read_again(client, tmp_path, monkeypatch):
    options = {"model": "rescal", "rank": 2, "likelihood": "gaussian", "iterations": 4}
    options |= {"calibrate": False, "cluster": client}
    calm = ldb.fit(written(rows("facts"), tmp_path), **options)
    victim = min(client.run(os.getpid).values())
    monkeypatch.setattr(
        Budget, "report", lambda _, step, loss: step == 2 and os.kill(victim, signal.SIGKILL)
    )
    assert_same(ldb.fit(tmp_path, **options), calm)
    assert victim not in client.run(os.getpid).values()
