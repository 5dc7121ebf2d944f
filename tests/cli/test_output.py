import csv
import json
import os
import sys

import numpy as np
import pandas as pd
import pytest

from latentdb.cli.output import remark, show_metrics, show_table, write
from latentdb.errors import Error
from latentdb.writers import delimited

LABELS = [
    "007",
    "NA",
    "null",
    "é 名",
    "a,b",
    '5" disk',
    '"quoted"',
    "tab\there",
    "two\nlines",
    "-5",
]
FORMULAS = ["=1+1", "+44 20", "-a", "@SUM(A1)"]


def answers(labels):
    return pd.DataFrame({"label": labels, "probability": np.linspace(1e-30, 1, len(labels))})


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".json", ".CSV"])
def test_labels_and_numbers_come_back_as_they_went_in(tmp_path, suffix):
    frame = answers(LABELS if suffix.lower() == ".csv" else LABELS + FORMULAS)
    show_table(frame, path := tmp_path / f"out{suffix}")
    if suffix == ".parquet":
        rows = pd.read_parquet(path).to_dict("records")
    elif suffix == ".json":
        rows = json.loads(path.read_bytes())
    else:
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t" if suffix == ".tsv" else ","))
    assert [row["label"] for row in rows] == list(frame["label"])
    assert [float(row["probability"]) for row in rows] == list(frame["probability"])


def test_a_formula_stays_text_in_csv(tmp_path):
    show_table(pd.DataFrame({"=name": FORMULAS, "score": -1.5}), path := tmp_path / "out.csv")
    assert path.read_text().splitlines() == ["'=name,score", *(f"'{f},-1.5" for f in FORMULAS)]


def test_a_pipe_gets_tsv_with_empty_fields_for_no_answer(capsys):
    frame = pd.DataFrame(
        {
            "name": pd.Categorical(['"Al" Smith', None]),
            "p": np.float32([0.1, np.nan]),
            "support": pd.array([3, None], "Int64"),
        }
    )
    frame.attrs["missing"] = 0.07
    show_table(frame)
    out, err = capsys.readouterr()
    assert out == 'name\tp\tsupport\n"Al" Smith\t0.1\t3\n\t\t\n'
    assert " 7% " in err


def test_long_and_empty_tables(capsys, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_ROWS", 2)
    frame = pd.concat(
        [pd.DataFrame({"a": ["x"], "b": pd.array([n], "int64[pyarrow]")}) for n in range(3)]
    )
    show_table(frame)
    show_table(frame[:0])
    assert capsys.readouterr().out == "a\tb\nx\t0\nx\t1\nx\t2\na\tb\n"


def test_a_terminal_gets_aligned_text_and_no_control_codes(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show_table(pd.DataFrame({"who": ["[red]x", "\x1b[2J", "名前"], "p": [0.123456, 12345.6, None]}))
    remark("No label \x1b]0;title\x07.")
    out, err = capsys.readouterr()
    assert out.splitlines() == ["who           p", "[red]x   0.1235", r"\x1b[2J   12346", "名前"]
    assert err == "No label \\x1b]0;title\\x07.\n"


def test_a_terminal_gets_each_figure_beside_its_baseline(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    figures = {"folds": 3, "tables": {"a.b": {"rmse": 1.5, "baseline_rmse": 4.0}}}
    show_metrics(figures, None, as_json=False)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows == [
        ["measure", "value", "baseline"],
        ["folds", "3"],
        ["tables.a.b.rmse", "1.500", "4"],
    ]


def test_figures_are_strict_json_or_a_flat_table(capsys, tmp_path):
    figures = {"auprc": np.float32(0.5), "sd": float("nan"), "by": {"a": {"n": np.int64(2)}}}
    show_metrics(figures, None, as_json=True)
    assert capsys.readouterr().out == '{"auprc": 0.5, "sd": null, "by": {"a": {"n": 2}}}\n'
    show_metrics(figures, None, as_json=False)
    assert capsys.readouterr().out == "measure\tvalue\nauprc\t0.5\nsd\t\nby.a.n\t2\n"
    show_metrics(figures | {"model": "cp"}, path := tmp_path / "out.parquet", as_json=False)
    assert pd.read_parquet(path).loc[0, ["auprc", "model"]].tolist() == [0.5, "cp"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out.tsv").write_text("old")

    def dump(file):
        file.write(b"half")
        raise OSError("disk full")

    with pytest.raises(Error, match="disk full"):
        write(path, dump)
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["out.tsv"]


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (path := tmp_path / "out.tsv").touch(mode=0o600)
    (calibrator := tmp_path / "link.tsv").symlink_to(path)
    write(calibrator, lambda file: file.write(b"new"))
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("earlier", [None, 0o600])
def test_a_draft_has_the_rights_that_its_file_will_have(tmp_path, earlier):
    """On Windows those are inherited from the folder where it is made."""
    (usual := tmp_path / "usual").touch(earlier or 0o666)
    path, drafts = usual if earlier else tmp_path / "out.tsv", []
    write(
        path, lambda file: drafts.append((os.path.dirname(file.name), os.stat(file.name).st_mode))
    )
    assert drafts == [(str(tmp_path), usual.stat().st_mode)]
    assert path.stat().st_mode == usual.stat().st_mode
