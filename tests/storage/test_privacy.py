"""What a model file and a report must not tell about the input."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import latentdb as ldb

PEOPLE = pd.DataFrame(
    {
        "id": range(30),
        "name": [f"Announced {n}" for n in range(30)],
        "email": [f"secret{n}@example.org" for n in range(30)],
        "planet": "secret",
        "height": ["tall", *(150 + n / 2 for n in range(29))],
        "town": list("abc") * 10,
    }
)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "secret").mkdir()
    (folder / "people.csv").write_text("A secret title\n\n" + PEOPLE.to_csv(index=False))
    (folder / "types.csv").write_text("entity,type\na,north\nb,north\nc,south\n")
    with closing(sqlite3.connect(folder / "people.sqlite")) as connection:
        PEOPLE.to_sql("people", connection, index=False)
        connection.executescript(f"""create table latin (id integer primary key, word text);
            insert into latin values (1, cast(x'{b"secret".hex()}e9' as text))""")
    return folder


@pytest.mark.parametrize(("file", "names"), [("people.csv", None), ("people.sqlite", "none")])
def test_no_path_skipped_line_or_left_out_column_is_kept(file, names, folder):
    options = {"names": names, "types": folder / "types.csv", "iterations": 2}
    model = ldb.fit(folder / file, model="cp(1)", **options)
    model.save(saved := folder.parent / "model.ldb")
    ldb.report(model, page := folder.parent / "report.html")
    for written in (saved.read_bytes(), page.read_bytes()):
        assert b"suspect value" in written
        assert b"secret" not in written
        assert names is None or b"Announced" not in written
    assert (b"Announced" in saved.read_bytes()) == (names is None)
