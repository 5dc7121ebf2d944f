"""The device changes where a fit runs, and nothing else."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import latentdb
from latentdb.errors import Error
from latentdb.fitted import scoring
from latentdb.models.stack import Stack


@pytest.fixture(scope="module")
def facts():
    pairs = [(a, b) for a in range(24) for b in range(24)]
    rows = [(f"e{a}", f"r{k}", f"e{b}") for a, b in pairs for k in (2, 3) if (a + b) % k == 0]
    return pd.DataFrame(rows, columns=["subject", "relation", "object"])


def test_a_model_from_the_device_is_the_cpus_and_loads_without_pytorch(facts, tmp_path):
    options = {"model": "rescal(3)", "solver": "als", "iterations": 3, "calibrate": False}
    theirs, ours = (latentdb.fit(facts, device=name, **options) for name in ("cpu", "cuda"))
    assert ours.summary["loss"] == pytest.approx(theirs.summary["loss"], rel=1e-3)
    ours.save(tmp_path / "model.ldb")
    code = (
        "import sys; sys.modules['torch'] = sys.modules['triton'] = None; import latentdb; "
        "print(len(latentdb.load(sys.argv[1]).suggest(top=3)))"
    )
    command = [sys.executable, "-c", code, tmp_path / "model.ldb"]
    assert subprocess.check_output(command, text=True).strip() == "3"


@pytest.mark.parametrize("model", ["complex(3)", "cp(3)+patterns"])
def test_ranks_and_top_k_on_the_device_are_the_hosts(facts, model, monkeypatch):
    options = {"likelihood": "softmax", "solver": "sgd(batch=500)", "iterations": 1}
    fitted = latentdb.fit(facts, model=model, device="cuda", calibrate=False, **options)
    answerer, results = fitted.answerers[0], []
    cells, sides = answerer.table.cells, answerer.scoring.sides(2)
    for least in (np.inf, 0):
        assert "_resident_v" not in vars(sides)
        monkeypatch.setattr(scoring, "WORTH_A_CARD", least)
        results.append((answerer.ranks(cells, 2, cells[:, ::2]), fitted.suggest(top=5)["score"]))
    assert not isinstance(vars(sides)["_resident_v"], np.ndarray)
    assert_array_equal(results[0][0], results[1][0])
    assert_allclose(results[0][1], results[1][1], rtol=1e-5)


def test_a_stack_is_judged_on_the_device(facts, monkeypatch):
    monkeypatch.setattr(scoring, "WORTH_A_CARD", 0)
    fit = "softmax | 0.01 | sgd(method=adagrad, rate=0.5, batch=500)"
    model, test = Stack((f"patterns+bias | {fit}", f"complex(6) | {fit}")), facts[::4]
    found = latentdb.evaluate(
        facts.drop(test.index), valid=test, test=test, model=model, device="cuda", iterations=3
    )
    assert found["mrr"] > 2 * found["baseline_mrr"]


@pytest.mark.parametrize(("model", "on_card"), [("patterns+bias", False), ("cp(2)+bias", True)])
def test_only_factors_go_to_the_device(facts, model, on_card):
    fitted = latentdb.fit(facts, model=model, device="cuda", iterations=1, calibrate=False)
    assert bool(fitted.answerers[0].scoring.device.torch) == on_card


def test_a_missing_extra_or_card_is_one_clear_error(facts, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(Error, match="finds no CUDA card"):
        latentdb.fit(facts, model="cp(2)", device="cuda")
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(Error, match=r'needs triton.*pip install "\.\[gpu\]"'):
        latentdb.fit(facts, model="cp(2)", device="cuda")
    with pytest.raises(Error, match="Use cpu or cuda"):
        latentdb.fit(facts, model="cp(2)", device="tpu")


@pytest.mark.cuda
def test_auto_learns_on_a_card(facts):
    assert latentdb.evaluate(facts, folds=2, device="cuda", max_seconds=60)["roc_auc"] > 0.9
