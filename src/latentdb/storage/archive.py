"""A zip of NumPy arrays with a JSON manifest, written safely and read with suspicion."""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from latentdb.errors import Error

FilePath = str | os.PathLike[str]
MANIFEST = "latentdb.json"
READ_BYTES = 1 << 20


class Damaged(Exception):
    """What is wrong with a file."""


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise Damaged(fault)


def words(items: Any) -> tuple[str, ...]:
    require(isinstance(items, list) and set(map(type, items)) <= {str}, "a name is not text")
    return tuple(items)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise Error(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    # Not in a temporary folder: on Windows, a file keeps the owner-only rights of one.
    draft = target.with_name(f".latentdb-{os.urandom(8).hex()}")
    try:
        rights = target.stat().st_mode if target.exists() else 0o666
        with open(draft, "xb", opener=partial(os.open, mode=rights)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise Error(f"Cannot write {path}: {reason}. Any earlier file is unchanged.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write(path: FilePath, manifest: Mapping[str, Any]) -> None:
    """Each array in the manifest becomes an entry of its own, and is replaced by its name."""
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A model file cannot hold {value!r}.")
        arrays[name := f"{len(arrays)}.npy"] = value
        return name

    text = json.dumps(manifest, default=plain, indent=1)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
                npy.write_array(entry, stored, version=(1, 0), allow_pickle=False)


def is_model_file(path: FilePath) -> bool:
    """Whether the file starts as a model does: a zip whose first entry is our manifest."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        head = file.read(30 + len(MANIFEST))
    return head.startswith(b"PK\x03\x04") and head[30:] == MANIFEST.encode()


class Archive:
    """Reading an entry to its end checks its CRC."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(file)
        entries = self._zip.infolist()
        # So that no entry, and no set of them, can claim more memory than the file has bytes.
        stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
        require(stored, "it has been compressed")
        claimed = sum(max(entry.file_size, entry.compress_size) for entry in entries)
        require(claimed <= os.fstat(file.fileno()).st_size, "its entries are larger than it is")
        self.manifest = json.loads(self._zip.read(MANIFEST))
        self._unread = {entry.filename for entry in entries}

    def array(self, name: str, dtypes: str, *shape: int | None) -> Any:
        """The entry, which must have one of the types and this shape. None is any length."""
        require(name in self._unread, "an array is absent, or used twice")
        self._unread.remove(name)
        with self._zip.open(name) as entry:
            require(npy.read_magic(entry) == (1, 0), f"{name} is not an array")
            sizes, fortran, dtype = npy.read_array_header_1_0(entry)
            require(dtype.name in dtypes.split() and not fortran, f"{name} has the wrong type")
            fits = len(sizes) == len(shape) and all(
                size >= 0 and wanted in (None, size)
                for size, wanted in zip(sizes, shape, strict=True)
            )
            require(fits, f"{name} has the wrong shape")
            length = math.prod(sizes) * dtype.itemsize
            require(length == self._zip.getinfo(name).file_size - entry.tell(), f"{name} is cut")
            spare = np.empty(length + 64, np.uint8)
            data = spare[-spare.ctypes.data % 64 :][:length]  # Rows start on a cache line.
            for start in range(0, length, READ_BYTES):
                data[start : start + READ_BYTES] = np.frombuffer(entry.read(READ_BYTES), np.uint8)
        array = data.view(dtype).reshape(sizes).astype(dtype.newbyteorder("="), copy=False)
        require(is_finite(array), f"{name} holds a number that is not finite")
        return array


def is_finite(array: Any) -> bool:
    if array.dtype.kind != "f" or not array.size:
        return True
    return bool(np.isfinite(array.min()) and np.isfinite(array.max()))
