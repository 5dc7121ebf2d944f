"""The first Ctrl-C saves the best so far, and loses nothing."""

import signal
from pathlib import Path

import latentdb
from latentdb.solvers.budget import Budget

NATIONS = Path(__file__).parents[2] / "examples" / "nations.tsv"


def test_an_early_ctrl_c_keeps_the_earlier_model_too(run, monkeypatch, request):
    # A process started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    command = ("fit", NATIONS, "--model", "rescal(3)", "-o", "m.ldb")
    run(*command)
    good = Path("m.ldb").read_bytes()

    def press_once(budget, *_):
        if not budget.interrupt.is_set():
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Budget, "report", press_once)
    assert "m.1.ldb" in run(*command, status=130).err
    assert Path("m.1.ldb").read_bytes() == good
    assert latentdb.load("m.ldb").summary["cut_short"] == "interrupted"
