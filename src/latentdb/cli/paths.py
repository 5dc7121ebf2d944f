"""Where results go. A path is checked before the work starts, so that no work is lost."""

import os
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from latentdb.cli.output import FORMATS, remark
from latentdb.errors import Error

Inputs = Iterable[str | Path | None]


def check_output(path: Path, inputs: Inputs) -> None:
    """Refuse a path that cannot be written, or that holds one of the inputs."""
    if path.exists():
        if not path.is_file():
            raise Error(f"Cannot write {path}: it is a folder or a device. Give -o a file name.")
        if any(os.path.isfile(source) and path.samefile(source) for source in inputs if source):
            raise Error(f"{path} is an input, and would be lost. Choose another output file.")
    try:
        TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another with -o.") from None


def check_table_output(path: Path | None, inputs: Inputs) -> None:
    if path is None:
        return
    if path.suffix.lower() not in FORMATS:
        raise Error(f"Cannot tell a format from {path}. End it with one of {', '.join(FORMATS)}.")
    check_output(path, inputs)


def check_model_output(path: Path, inputs: Inputs, *, named: bool = True) -> None:
    """A model replaces only a model, an empty file, or a .ldb file that the user `named`."""
    from latentdb.storage.archive import is_model_file

    check_output(path, inputs)
    if not path.exists() or not path.stat().st_size or (named and path.suffix == ".ldb"):
        return
    if not is_model_file(path):
        raise Error(f"{path} exists and is not a model. Move it, or choose another file with -o.")


def default_model_path(source: str) -> Path:
    """The data's name, in the current folder."""
    if source == "-":
        return Path("model.ldb")
    if "://" in source:
        after_host = source.partition("://")[2].partition("/")[2]
        # An @ past the first slash may be the end of a password.
        name = "" if "@" in after_host else after_host.partition("?")[0]
    else:
        name = Path(source).resolve().name
    return Path(f"{Path(name.removesuffix('.gz')).stem or 'model'}.ldb")


def keep_copy(path: Path) -> None:
    """Keep a model that is about to be replaced unasked, or by a fit that was interrupted."""
    if path.exists():
        names = (path.with_suffix(f".{n}{path.suffix}") for n in count(1))
        copy = next(name for name in names if not name.exists())
        shutil.copy2(path, copy)
        remark(f"Kept the earlier {path} as {copy}.")
