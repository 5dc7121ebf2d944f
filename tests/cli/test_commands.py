"""Every command, on the real library."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import latentdb

NATIONS = Path(__file__).parents[2] / "examples" / "nations.tsv"
QUICK = ("--model", "rescal", "--rank", "4", "--iterations", "10")
KEYS = ["subject", "relation", "object"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "nations.ldb"
    latentdb.fit(NATIONS, model="rescal", rank=4, iterations=10).save(path)
    return path


def column(result, name):
    header, *rows = result.rows
    return [row[header.index(name)] for row in rows]


def test_fit_saves_under_the_name_of_the_data_and_keeps_an_earlier_model(run):
    first = run("fit", NATIONS, *QUICK)
    assert first.rows[0][:4] == [*KEYS, "probability"]
    assert "1,992" in first.err
    assert first.err.count("Fitted rescal(4)") == first.err.count("10%") == 1
    earlier = Path("nations.ldb").read_bytes()
    summary = json.loads(run("fit", NATIONS, *QUICK, "--rank", 2, "--json").out)
    assert summary["rank"] == 2
    assert summary == json.loads(run("inspect", "nations.ldb", "--json").out)
    assert Path("nations.1.ldb").read_bytes() == earlier
    assert len(list(Path().iterdir())) == 2


def test_a_failed_fit_is_one_message_and_spares_the_model(run, model):
    Path("m.ldb").write_bytes(model.read_bytes())
    Path("bad.tsv").write_text("subject\trelation\tobject\na\tr\tb\nc\tr\nd\tr\te\n")
    (message,) = run("fit", "bad.tsv", "-o", "m.ldb", status=2).err.splitlines()
    assert "bad.tsv" in message
    assert Path("m.ldb").read_bytes() == model.read_bytes()


@pytest.mark.parametrize("command", ["fit", "inspect", "suggest"])
def test_a_missing_file_is_named(run, command):
    assert "absent.tsv" in run(command, "absent.tsv", status=2).err


def test_suggest_predict_and_query_agree(run, model):
    where = ("--where", "subject=cuba", "--where", "relation=embassy", "--missing", 0.2)
    suggested = run("suggest", model, *where, "--top", 2)
    assert column(suggested, "subject") == ["cuba", "cuba"]
    assert "20%" in suggested.err
    expected = pytest.approx(list(map(float, column(suggested, "probability"))), rel=1e-4)

    Path("cells.tsv").write_text(suggested.out)
    predicted = run("predict", model, "cells.tsv", "--missing", 0.2)
    assert list(map(float, column(predicted, "probability"))) == expected

    sql = "SELECT object FROM embassy WHERE subject = 'cuba'"
    queried = run("query", model, sql, "--missing", 0.2)
    chances = dict(zip(column(queried, "object"), column(queried, "probability"), strict=True))
    assert [float(chances[label]) for label in column(suggested, "object")] == expected


def test_suggest_per_label_into_a_file(run, model):
    assert run("suggest", model, "--per", "subject", "--top", 1, "-o", "out.json").out == ""
    subjects = [row["subject"] for row in json.loads(Path("out.json").read_text())]
    assert len(set(subjects)) == len(subjects) == 14


def test_surprises_similar_and_sample(run, model):
    assert len(column(run("surprises", model, "--top", 3), "observed")) == 3
    assert len(run("similar", model, "usa", "--top", 3).rows) == 4
    assert len(column(run("rules", model, "--top", 3), "confidence")) == 3
    worlds = [run("sample", model, "--seed", seed).out for seed in (1, 1, 2)]
    assert worlds[0] == worlds[1] != worlds[2]


def test_extend_may_replace_its_own_model(run, model):
    Path("m.ldb").write_bytes(model.read_bytes())
    rows = [KEYS, *(["peru", "embassy", other] for other in ("usa", "uk", "brazil"))]
    Path("new.tsv").write_text("\n".join(map("\t".join, rows)))
    run("extend", "m.ldb", "new.tsv", "-o", "m.ldb")
    suggested = run("suggest", "m.ldb", "--where", "subject=peru", "--top", 1)
    assert column(suggested, "subject") == ["peru"]


def test_evaluate(run):
    figures = json.loads(run("evaluate", NATIONS, *QUICK, "--folds", 2, "--json").out)
    assert figures["roc_auc"] > 0.6
    assert "auprc" in column(run("evaluate", NATIONS, *QUICK, "--folds", 2), "measure")


def test_inspect_writes_a_schema_and_then_reads_by_it(run):
    assert "1,992" in run("inspect", NATIONS).out
    run("inspect", NATIONS, "--schema", "schema.toml")
    assert Path("schema.toml").read_text() == run("inspect", NATIONS, "--schema").out
    edited = "# edited\n" + Path("schema.toml").read_text()
    Path("schema.toml").write_text(edited)
    assert "1,992" in run("inspect", NATIONS, "--schema", "schema.toml").out
    assert Path("schema.toml").read_text() == edited


def test_export(run, model):
    run("export", model, "factors")
    assert any("brazil" in file.read_text() for file in Path("factors").iterdir())


def test_report(run, model):
    run("report", model, "-o", "page.html")
    assert "brazil" in Path("page.html").read_text()


def test_a_closed_pipe_is_quiet(model):
    command = [sys.executable, "-m", "latentdb", "similar", model, "usa"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
