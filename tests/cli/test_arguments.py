import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.main import get_command

import latentdb
from latentdb import cli
from latentdb.cli import app
from latentdb.cli.options import conditions
from latentdb.cli.paths import default_model_path

COMMANDS = get_command(app).commands


@pytest.fixture
def calls(monkeypatch):
    """The calls that would have started a fit."""
    calls = []

    def record(data, **options):
        calls.append((data, options))
        raise latentdb.Error("Stopped.")

    for name in ("fit", "evaluate"):
        monkeypatch.setitem(vars(latentdb), name, record)
    return calls


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "latentdb", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "pandas", "scipy", "duckdb", "pyarrow", "rich"}


@pytest.mark.parametrize("name", latentdb.__all__)
def test_every_export_exists(name):
    assert getattr(latentdb, name).__name__ == name


def test_exports_are_listed_alike():
    assert set(latentdb.__all__) == set(latentdb._HOMES) <= set(dir(latentdb))
    assert not hasattr(latentdb, "fitt")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_command_and_option(run, command):
    manual = Path(__file__).parents[2].joinpath("docs/commands.md").read_text()
    assert f"| `{command} " in manual
    options = set(re.findall(r"^  (--[\w-]+)", run(command, "--help").out, re.MULTILINE))
    assert options <= set(re.findall(r"--[\w-]+", manual))


def test_only_typed_options_reach_the_library(run, calls):
    options = "--rank 2,4 --penalty 0 --no-calibrate --bin a=day --bin b=5 --max-seconds 1.5"
    assert run("fit", "a.tsv.gz", *options.split(), status=2).err == "Error: Stopped.\n"
    expected = {"rank": [2, 4], "penalty": 0, "calibrate": False, "bin": ["a=day", "b=5"]}
    expected |= {"max_seconds": 1.5, "checkpoint": Path("a.ldb.checkpoint"), "resume": False}
    assert calls == [(["a.tsv.gz"], expected)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit data.tsv -o data.tsv", "is an input"),
        ("fit data.tsv -o link.ldb", "is an input"),
        ("fit data.tsv -o notes.txt", "not a model"),
        ("fit data.tsv", "not a model"),
        ("fit data.tsv -o nowhere/m.ldb", "Cannot write"),
        ("fit data.tsv -o .", "folder"),
        ("fit data.tsv --rank 2.5", "not a whole number"),
        ("evaluate x.tsv --test data.tsv -o data.tsv", "is an input"),
        ("evaluate x.tsv --where a=@data.tsv -o data.tsv", "is an input"),
        ("evaluate data.tsv -o out.xls", ".parquet"),
        ("evaluate data.tsv --where subject", "COLUMN=LABEL"),
        ("evaluate data.tsv --where subject=@ann", "@@ann"),
        ("predict m.ldb data.tsv -o data.tsv", "is an input"),
    ],
)
def test_mistakes_are_refused_before_fitting(run, calls, arguments, message):
    files = [Path(name) for name in ("data.tsv", "data.ldb", "notes.txt")]
    for file in files:
        file.write_text("mine")
    Path("link.ldb").symlink_to("data.tsv")
    assert message in run(*arguments.split(), status=2).err
    assert not calls
    assert {file.read_text() for file in files} == {"mine"}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("some/family.v2.tsv.gz", "family.v2.ldb"),
        ("tables/", "tables.ldb"),
        ("-", "model.ldb"),
        ("sqlite:///data/shop.sqlite", "shop.ldb"),
        ("postgresql://ann:secret@host/shop?sslmode=require", "shop.ldb"),
        ("postgresql://ann:se/cr?et@host/shop", "model.ldb"),
        ("postgresql://ann:secret@host", "model.ldb"),
    ],
)
def test_a_model_is_named_after_its_data(source, name):
    assert default_model_path(source) == Path(name)


def test_where_gathers_labels(tmp_path):
    (file := tmp_path / "names.txt").write_bytes("\ufeffbé\r\n\r\n 007 \r\n".encode())
    where = ["a=x=1", f"a=@{file}", "b=@@ann"]
    assert conditions(where) == {"a": ["x=1", "bé", "007"], "b": ["@ann"]}


def test_windows_expands_wildcards_and_leaves_passwords_alone(tmp_path, monkeypatch):
    (tmp_path / "a.csv").touch()
    url, received = "postgresql://me:pa$$w%PATH%@host/shop", []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "sys", SimpleNamespace(platform="win32", argv=["", "*.csv", url]))
    monkeypatch.setattr(cli, "app", lambda arguments, **_: received.extend(arguments))
    cli.main()
    assert received == ["a.csv", url]
