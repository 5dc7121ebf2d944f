"""Fuzz the readers or the model loader: anything but a clear `Error` is a fault.

    pip install atheris
    python scripts/fuzz.py readers -max_total_time=300
    python scripts/fuzz.py loader -max_total_time=300

Further arguments go to libFuzzer. The loader's input is the manifest of an otherwise whole model
file, since a change anywhere else only meets a checksum.
"""

import contextlib
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["latentdb.readers", "latentdb.fitted", "latentdb.naming"]):
    from latentdb import Error
    from latentdb.api.model import load
    from latentdb.readers import describe, read
    from latentdb.storage.archive import MANIFEST

MODEL = Path(__file__).parent.parent / "tests/storage/formats/1.ldb"
FORMS = [
    (".tsv", {}, "subject\trelation\tobject\nann\tknows\tbob\nbob\tknows\tcy\n"),
    (".csv", {"bin": "day=week"}, 'who;day;count\n"a;b";2020-01-05;3\nc;13/01/2020;1\n'),
    (".csv", {}, "Title\n\nrow,column,value,weight\na,x,1.5,1\nb,y,,2\nb,x,-3e4,0\n"),
    (".csv", {"attributes": "age,town"}, "name,age,town\na,31,x\nb,,y\nc,7,x\n"),
    (".tns", {}, "# note\n1 1 2 3.0\n2 3 1 1\n"),
    (".txt", {}, "sptensor\n2\n3 4\n2\n1 1 2.5\n3 4 1\n"),
]


def try_reading(data: bytes, folder: Path) -> None:
    """The first byte picks the suffix and the options."""
    suffix, options, _ = FORMS[data[0] % len(FORMS) if data else 0]
    (path := folder / f"data{suffix}").write_bytes(data[1:])
    describe(read(path, **options))


def try_loading(data: bytes, folder: Path) -> None:
    with zipfile.ZipFile(MODEL) as old, zipfile.ZipFile(path := folder / "model.ldb", "w") as new:
        for name in old.namelist():
            new.writestr(name, data if name == MANIFEST else old.read(name))
    model = load(path)
    for table in model.database.tables:
        model.suggest(table=table.name, top=2)


def main() -> None:
    target = {"readers": try_reading, "loader": try_loading}[sys.argv.pop(1)]
    seeds = [bytes([n]) + text.encode() for n, (*_, text) in enumerate(FORMS)]
    seeds = seeds if target is try_reading else [zipfile.ZipFile(MODEL).read(MANIFEST)]
    with TemporaryDirectory() as corpus, TemporaryDirectory() as scratch:
        for n, seed in enumerate(seeds):
            Path(corpus, str(n)).write_bytes(seed)

        def attempt(data: bytes) -> None:
            with contextlib.suppress(Error):
                target(data, Path(scratch))

        atheris.Setup([*sys.argv, corpus], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
