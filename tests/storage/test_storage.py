"""The model file."""

import errno
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from fitted.handmade import every_cell, fitted, listed, rows, table, triples
from latentdb.api.model import load
from latentdb.errors import Error
from latentdb.likelihoods import Huber
from latentdb.storage.archive import is_model_file
from latentdb.tables import Box, Domain

FIRST_FORMAT = Path(__file__).parent / "formats" / "1.ldb"


@pytest.fixture
def path(tmp_path):
    fitted(triples(), "cp(2)+suns-s(2)+patterns").save(tmp_path / "m.ldb")
    return tmp_path / "m.ldb"


def rewrite(path, change):
    """Let `change` edit the manifest and the entries, and give them valid checksums."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(entries["latentdb.json"])
    change(manifest, entries)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (entries | {"latentdb.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("models", "likelihood", "kind"),
    [
        (["complex(3)+patterns", "suns-o(2)+mlp(2)"], "softmax(negatives=7)", "facts"),
        ("tucker({'entity': 3, 'relation': 2})+ntn(2)", Huber(np.float64(2)), "measurements"),
        ("fm(2)+cp(2, tied=True)", "multinomial", "counts"),
    ],
)
def test_saving_and_loading_change_nothing(tmp_path, models, likelihood, kind):
    data = triples(blanks=3, kind=kind)
    types = tuple(Box.whole(data.shape).within({1: [k]}) for k in range(3))
    data = replace(data, types=types, weights=np.linspace(1, 2, len(data)))
    scales = np.array([1.0, 2, 3]) if kind == "counts" else None
    model = fitted(data, models, likelihood, missing=0.3, scales=scales)
    model.summary |= {"rank": np.int64(3), "hidden": {"data": {"auprc": np.float32(0.5)}}}
    model.save(tmp_path / "m.ldb")
    cells = rows(data, every_cell(model))
    for copy in (load(tmp_path / "m.ldb"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(copy.predict(cells), model.predict(cells), check_exact=True)
        assert_frame_equal(copy.predict(), model.predict(), check_exact=True)
        assert_frame_equal(copy.suggest(), model.suggest(), check_exact=True)
        assert (copy.summary, copy.history) == (model.summary, model.history)
        assert [m.recipe for m in copy.members] == [m.recipe for m in model.members]
    assert os.listdir(tmp_path) == ["m.ldb"]


def test_names_and_shared_domains_survive(tmp_path):
    labels = ["NA", "007", "", "é\t\n\0", "😀", "\udc80"]
    things = Domain("a/b", np.array(labels, object))
    tables = [table({"x": things, "y": things}, [[0], [1]], name=name) for name in "st"]
    fitted(tables).save(tmp_path / "m.ldb")
    first, second = load(tmp_path / "m.ldb").database.tables
    assert list(first.domains[0].labels) == labels and first.domains[0] is second.domains[1]


def test_patterns_without_rules_load(tmp_path):
    model = fitted(triples(facts=2), "patterns")
    model.save(tmp_path / "m.ldb")
    assert listed(load(tmp_path / "m.ldb").suggest()) == listed(model.suggest())


def test_the_first_format_still_opens():
    model = load(FIRST_FORMAT)
    found = model.suggest(top=2)
    assert listed(found) == [("e3", "r1", "e5"), ("e0", "r0", "e5")]
    assert_allclose(found.probability, [0.362713, 0.116788], rtol=1e-4)


def test_the_second_format_opens_and_answers():
    """`formats/make_2.py` made the file, and plants what is expected here."""
    model = load(FIRST_FORMAT.with_name("2.ldb"))
    jazz, rock, length = model.predict(table="track").itertuples()
    assert (jazz.name, jazz.value, rock.value) == ("Song 3", "jazz", "rock")
    assert min(jazz.probability, rock.probability) > 0.9
    assert 300 < length.lower < 320 < length.upper < 340
    new = {"track_id": [500], "album_id": [2], "genre": [None], "seconds": [318.5]}
    assert model.fill({"track": pd.DataFrame(new)})["track"].genre.tolist() == ["folk"]
    entries = model.suggest(table="entry", top=5).astype({"playlist_id": int, "track_id": int})
    assert (entries.playlist_id % 3 == entries.track_id // 10 % 3).all()
    early = "FROM track JOIN album USING (album_id) WHERE released < '2002-01-01' AND live"
    found = model.query(f"SELECT title, COUNT(*) {early} GROUP BY title")
    assert found.to_numpy().tolist() == [["Album 0", 10, 1]]


def test_a_users_loss_is_given_again(tmp_path):
    def absolute(x, m):
        return abs(x - m)

    model = fitted(triples(kind="measurements"), "cp(2)", absolute)
    model.save(tmp_path / "m.ldb")
    with pytest.raises(Error, match="your own loss 'absolute'"):
        load(tmp_path / "m.ldb")
    assert_frame_equal(load(tmp_path / "m.ldb", absolute).suggest(), model.suggest())


def test_foreign_and_absent_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=[1])
    (tmp_path / "pickled").write_bytes(pickle.dumps([1]))
    (tmp_path / "empty").touch()
    for name in ("arrays.npz", "pickled", "empty", "absent", ""):
        assert not is_model_file(tmp_path / name)
        with pytest.raises(Error, match=str(tmp_path / name)):
            load(tmp_path / name)


def test_a_cut_or_altered_file_is_refused_or_unharmed(path):
    whole, model = path.read_bytes(), load(path)
    cells, refused = every_cell(model), 0
    for length in range(50, len(whole), 199):
        path.write_bytes(whole[:length])
        with pytest.raises(Error, match=r"m\.ldb is damaged"):
            load(path)
    places = range(0, len(whole), 23)
    for at in places:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x14]) + whole[at + 1 :])
        try:  # A zip has fields, such as dates, that no checksum covers and nothing reads.
            assert_array_equal(load(path).scores(cells), model.scores(cells))
        except Error as error:
            refused += "m.ldb" in str(error)
    assert refused > 0.8 * len(places)


def swap(*keys, by):
    """An edit of the array that the manifest names at `keys`."""

    def change(manifest, entries):
        for key in keys:
            manifest = manifest[key]
        entries[manifest] = npy(by(np.load(io.BytesIO(entries[manifest]))))

    return change


def claim_a_terabyte(manifest, entries):
    name, file = manifest["domains"][0]["labels"], io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(file, header)
    entries[name] = file.getvalue()


RULES = "members", 0, "rows", "patterns/data/rules"


@pytest.mark.parametrize(
    "change",
    [
        swap("tables", 0, "cells", by=lambda cells: cells + 5),
        swap("tables", 0, "cells", by=lambda cells: cells - 1),
        swap("tables", 0, "values", by=lambda values: values[1:]),
        swap("tables", 0, "values", by=lambda values: values.astype(object)),
        swap("members", 0, "values", "cp/subject", by=lambda a: a[:-1]),
        swap("members", 0, "values", "cp/subject", by=lambda a: a * np.nan),
        swap("members", 0, "values", "cp/subject", by=lambda a: a.astype(float)),
        swap(*RULES, by=lambda rules: rules + 1000),
        swap(*RULES, by=lambda rules: -rules - 5),
        swap("links", 0, "knots", by=lambda knots: -knots),
        claim_a_terabyte,
        lambda manifest, _: manifest["members"][0].update(model="cp(10000)"),
        lambda manifest, _: manifest["members"][0].update(model="cp(print('ran'))"),
        lambda manifest, _: manifest["tables"][0].update(relation=7),
        lambda manifest, _: manifest["links"][0].update(weights=[1, 2]),
        lambda manifest, _: manifest.pop("tables"),
    ],
)
def test_a_consistent_zip_with_wrong_contents_is_refused(path, change, capsys):
    rewrite(path, change)
    tracemalloc.start()
    with pytest.raises(Error, match=r"m\.ldb is damaged"):
        load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and capsys.readouterr().out == ""


def test_a_later_format_asks_for_an_upgrade(path):
    rewrite(path, lambda manifest, _: manifest.update(format=3))
    with pytest.raises(Error, match="Upgrade"):
        load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), fitted(triples())

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Error, match="No space left"):
        patch.setattr(np.lib.format, "write_array", full)
        model.save(path)
    model.parameters["cp/subject"][0, 0] = np.nan
    with pytest.raises(Error, match="diverged"):
        model.save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == ["m.ldb"]


def test_a_kill_during_a_save_leaves_the_old_file(path):
    before = path.read_bytes()
    script = (
        "import os, sys, numpy, latentdb; model = latentdb.load(sys.argv[1]);"
        "numpy.lib.format.write_array = lambda *a, **k: os.kill(os.getpid(), 9);"
        "model.save(sys.argv[2])"
    )
    status = subprocess.run([sys.executable, "-c", script, FIRST_FORMAT, path]).returncode
    assert status == -signal.SIGKILL and path.read_bytes() == before
