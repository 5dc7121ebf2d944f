"""A fit that is killed goes on to the result that it would have reached."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import latentdb as ldb
from cluster.samples import assert_same, counts, facts
from latentdb.solvers import Budget
from latentdb.training import checkpoint


class Killed(BaseException):
    pass


@pytest.fixture
def steps(monkeypatch):
    """Writes a checkpoint at every step, counts the steps, and dies at step `fatal`."""

    class Steps:
        taken, fatal = 0, None

    def report(*_):
        Steps.taken += 1
        if Steps.fatal and Steps.taken >= Steps.fatal:
            raise Killed

    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    monkeypatch.setattr(checkpoint.os, "fsync", lambda _: None)
    monkeypatch.setattr(Budget, "report", report)
    return Steps


def kill(steps, at, data, **options):
    steps.taken, steps.fatal = 0, at
    with pytest.raises(Killed):
        ldb.fit(data, **options)
    steps.taken, steps.fatal = 0, None


FITS = {
    "lbfgs": (facts, {"model": "rescal+bias", "rank": 3, "solver": "lbfgs"}),
    "sgd": (facts, {"model": "complex", "rank": 3, "solver": "sgd"}),
    "als": (facts, {"model": "rescal", "rank": 3, "solver": "als", "starts": 2}),
    "multiplicative": (counts, {"model": "tucker", "rank": 2, "likelihood": "multinomial"}),
    "search": (facts, {"model": "rescal", "rank": [2, 3], "penalty": [0.1, 1], "iterations": 5}),
}


@pytest.mark.parametrize("share", [0.3, 0.9])
@pytest.mark.parametrize("name", FITS)
def test_resuming_gives_the_same_model_and_repeats_no_work(name, share, steps, tmp_path):
    make, options = FITS[name]
    # On one thread, so that trials take their steps in one order.
    data, options = (
        make(),
        {"iterations": 12, "threads": 1 if name == "search" else None, **options},
    )
    whole = ldb.fit(data, **options)
    total, options["checkpoint"] = steps.taken, tmp_path / "run"
    kill(steps, at := int(share * total), data, **options)
    assert_same(resumed := ldb.fit(data, resume=True, **options), whole)
    assert steps.taken == total - at + 1
    resumed.save(tmp_path / "model.ldb")
    assert [path.name for path in tmp_path.iterdir()] == ["model.ldb"]


def test_trials_that_ran_side_by_side_are_resumed(steps, tmp_path):
    data, options = facts(), FITS["search"][1] | {"threads": 2}
    whole = ldb.fit(data, **options)
    total, options["checkpoint"] = steps.taken, tmp_path / "run"
    kill(steps, total // 2, data, **options)
    assert_same(ldb.fit(data, resume=True, **options), whole)
    assert steps.taken < 0.6 * total


def test_the_checkpoint_outlives_a_save_that_fails(steps, tmp_path):
    model = ldb.fit(facts(), checkpoint=tmp_path / "run", **PLAIN)
    with pytest.raises(ldb.Error):
        model.save(tmp_path / "absent" / "model.ldb")
    steps.taken = 0
    assert_same(ldb.fit(facts(), checkpoint=tmp_path / "run", resume=True, **PLAIN), model)
    assert steps.taken == 0


PLAIN = {"model": "rescal", "rank": 3, "iterations": 8, "calibrate": False}


def test_other_data_or_options_are_refused_by_name(steps, tmp_path):
    options = PLAIN | {"checkpoint": tmp_path / "run", "resume": True}
    kill(steps, 5, facts(), **options)
    renamed = facts().replace("e1", "e1x")
    for data, other, name in [
        (facts(seed=1), {}, "data"),
        (renamed, {}, "data"),
        (facts(), {"rank": 4}, "option rank"),
        (facts(), {"seed": 1}, "option seed"),
    ]:
        with pytest.raises(ldb.Error, match=f"run is of a fit that differs in the {name}\\."):
            ldb.fit(data, **options | other)
    ldb.fit(facts(), threads=1, **options)
    assert steps.taken == 4


def test_a_time_limit_covers_the_time_before_the_kill(steps, monkeypatch, tmp_path):
    count = Budget.report

    def slowly(budget, *_):
        budget.clock.skipped += 1000
        count()

    monkeypatch.setattr(Budget, "report", slowly)
    options = PLAIN | {"checkpoint": tmp_path, "max_seconds": 5500}
    kill(steps, 4, facts(), **options)
    summary = ldb.fit(facts(), resume=True, **options).summary
    assert (summary["iterations"], summary["stopped_because"]) == (6, "max_seconds")


def test_a_start_from_labelled_factors_is_part_of_the_options(steps, tmp_path):
    factors = ldb.fit(counts(), model="cp", rank=2, iterations=2).factors
    factors = {key: factors[key] for key in ("subject", "object")}
    options = {"iterations": 5, "calibrate": False, "checkpoint": tmp_path, "resume": True}
    kill(steps, 3, counts(), init=factors, **options)
    with pytest.raises(ldb.Error, match="option init"):
        ldb.fit(counts(), init=factors | {"object": 2 * factors["object"]}, **options)
    ldb.fit(counts(), init=factors, **options)
    assert steps.taken == 3


def test_only_its_own_files_are_removed(steps, tmp_path):
    (tmp_path / "notes.npz").write_text("mine")
    ldb.fit(facts(), checkpoint=tmp_path, **PLAIN).save(tmp_path / "model.ldb")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.ldb", "notes.npz"]


def test_a_file_in_the_way_is_left_alone(steps, tmp_path, caplog):
    (path := tmp_path / "run").write_text("mine")
    assert_same(ldb.fit(facts(), checkpoint=path, **PLAIN), ldb.fit(facts(), **PLAIN))
    assert path.read_text() == "mine"
    assert "without checkpoints" in caplog.text


def test_a_damaged_record_is_worked_out_again(steps, tmp_path, caplog):
    kill(steps, 5, facts(), checkpoint=tmp_path, **PLAIN)
    [record] = tmp_path.glob("*.npz")
    record.write_bytes(record.read_bytes()[:-40])
    resumed = ldb.fit(facts(), checkpoint=tmp_path, resume=True, **PLAIN)
    assert_same(resumed, ldb.fit(facts(), **PLAIN))
    assert "is damaged" in caplog.text


def test_a_cheap_fit_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 600)
    monkeypatch.setattr(checkpoint, "replacing", None)
    ldb.fit(facts(), checkpoint=tmp_path / "run", resume=True, **PLAIN)
    assert not list(tmp_path.iterdir())


def test_resume_needs_a_path():
    with pytest.raises(ldb.Error, match="checkpoint="):
        ldb.fit(facts(), resume=True)


def test_the_command_resumes_after_kill_9(tmp_path):
    facts().to_csv(data := tmp_path / "facts.csv", index=False)
    model, folder = tmp_path / "model.ldb", tmp_path / "model.ldb.checkpoint"
    words = ["fit", data, "-o", model, "--model", "cp", "--rank", "3", "--threads", "1"]
    words += ["--solver", "sgd", "--iterations", "6", "--no-calibrate"]
    slowed = (
        "import time; from latentdb import cli, solvers; from latentdb.training import checkpoint;"
        "checkpoint.EVERY_SECONDS = 0;"
        "solvers.Budget.report = lambda self, step, loss: time.sleep(60 * (step > 1)); cli.main()"
    )
    with subprocess.Popen([sys.executable, "-c", slowed, *words]) as process:
        while not list(folder.glob("*.npz")) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    command = [sys.executable, "-m", "latentdb", *words, "--resume"]
    assert "Resuming" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    whole = ldb.fit(
        data, model="cp", rank=3, solver="sgd", iterations=6, calibrate=False, threads=1
    )
    for name, block in ldb.load(model).parameters.items():
        np.testing.assert_array_equal(block, whole.parameters[name])
    assert not folder.exists()
