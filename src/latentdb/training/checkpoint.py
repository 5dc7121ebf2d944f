"""What a long fit has done so far, kept on disk so that it can go on after being killed.

Each minimization has one record, named by a digest of all that decides its course. A resumed fit
runs again from the top, and takes from the records whatever it has already worked out.
"""

import dataclasses
import hashlib
import json
import logging
import math
import os
import re
import shutil
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Member
from latentdb.kernels import trace
from latentdb.likelihoods import Likelihood
from latentdb.storage.archive import replacing
from latentdb.tables import Database, Domain

log = logging.getLogger("latentdb")

EVERY_SECONDS, WORK_PER_WRITE = 10.0, 20
"""The least time between writes: in seconds, and as a multiple of the time that the last took."""
IDENTITY = "latentdb-fit.json"
RECORD = re.compile(r"latentdb-[0-9a-f]{32}\.npz")

Record = dict[str, Any]
"""Arrays and JSON values."""


def _pieces(value: Any) -> Iterator[Any]:
    """Bytes that tell a value from others. Of a domain only the size counts."""
    if isinstance(value, Domain):
        value = value.name, len(value)
    elif isinstance(value, Likelihood):
        value = str(value), trace(value.loss).digest
    elif isinstance(value, Member):
        value = value.values
    elif hasattr(value, "iloc"):
        value = str(list(value.index)), np.asarray(value, float)
    elif dataclasses.is_dataclass(value):
        fields = [field for field in dataclasses.fields(value) if field.compare]
        value = type(value).__name__, [getattr(value, field.name) for field in fields]
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    elif isinstance(value, Mapping | list | tuple):
        yield f"[{len(value)}".encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _pieces(item)
    else:
        yield f"{value!r},".encode()


def digest(*values: Any) -> str:
    total = hashlib.sha256()
    for piece in _pieces(values):
        total.update(piece)
    return total.hexdigest()[:32]


class Checkpoint:
    """A folder of records. Nothing is written until the fit has run for a while."""

    def __init__(self, folder: Path, database: Database, options: Mapping[str, Any]) -> None:
        """`options` are those that decide the result."""
        self.folder, self._database, self._options = folder, database, options
        self._pending: dict[str, Record] = {}
        self._asked, self._writing = Counter[str](), threading.Lock()
        self._next_write = time.monotonic() + EVERY_SECONDS
        self.claimed = False
        """Whether the records in the folder are this fit's."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A task on a cluster cannot reach the client's disk, and gets None in its place."""
        return type(None), ()

    def _identity(self) -> dict[str, str]:
        labels = [json.dumps(domain.labels.tolist()) for domain in self._database.domains.values()]
        options = {f"option {name}": digest(v) for name, v in self._options.items()}
        data = digest(self._database.tables, labels)
        return {"version of latentdb": version("latentdb"), "data": data, **options}

    def open(self, resume: bool) -> None:
        """Take over the records that are there, or say what becomes of them."""
        found = os.path.isfile(self.folder / IDENTITY)
        if resume and found:
            self._claim()
            log.info("Resuming from %s.", self.folder)
        elif resume:
            log.info("There is no checkpoint at %s, so the fit starts afresh.", self.folder)
        elif found:
            log.warning("Starting again; --resume would continue the fit in %s.", self.folder)

    def _claim(self) -> None:
        try:
            theirs = dict(json.loads((self.folder / IDENTITY).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise Error(
                f"The checkpoint {self.folder} is damaged ({error}). Fit again without --resume."
            ) from None
        if others := [name for name, own in self._identity().items() if theirs.get(name) != own]:
            raise Error(
                f"The checkpoint {self.folder} is of a fit that differs in the "
                f"{' and the '.join(others)}. Repeat that fit's command with --resume, or leave "
                "--resume out to start again."
            )
        self.claimed = True

    def name(self, *deciders: Any) -> str:
        """The name of the next minimization. One that is repeated gets a new name each time."""
        self._asked[first := digest(deciders)] += 1
        return f"latentdb-{digest(first, self._asked[first])}.npz"

    def recall(self, name: str) -> Record | None:
        if not (self.claimed and (self.folder / name).exists()):
            return None
        try:
            with open(self.folder / name, "rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
            return dict(json.loads(arrays.pop("json").tobytes())) | arrays
        except Exception as error:  # The zip, JSON and array parsers each fail in many ways.
            log.warning("%s is damaged (%s), so its work is done again.", self.folder / name, error)
            return None

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next_write

    def keep(self, name: str, record: Record) -> None:
        """Write the record now if a write is due, and otherwise with the next."""
        with self._writing:
            if self._next_write < math.inf:
                self._pending[name] = record
            if self.due:
                self._flush()

    def _flush(self) -> None:
        began = time.monotonic()
        try:
            self._write()
        except (OSError, Error) as error:
            log.warning("Going on without checkpoints, as %s is unusable: %s", self.folder, error)
            self._next_write = math.inf
        else:
            pause = max(EVERY_SECONDS, WORK_PER_WRITE * (time.monotonic() - began))
            self._next_write = time.monotonic() + pause
        self._pending.clear()

    def _write(self) -> None:
        if not self.claimed:
            self.remove()
            self.folder.mkdir(exist_ok=True)
            with replacing(self.folder / IDENTITY) as file:
                file.write(json.dumps(self._identity(), indent=1).encode())
            self.claimed = True
        for name, record in self._pending.items():
            arrays: Record = {k: v for k, v in record.items() if isinstance(v, np.ndarray)}
            rest = {key: value for key, value in record.items() if key not in arrays}
            text = json.dumps(rest, default=lambda value: value.tolist())
            with replacing(self.folder / name) as file:
                np.savez(file, json=np.frombuffer(text.encode(), np.uint8), **arrays)

    def remove(self) -> None:
        """Only a checkpoint's own files, and the folder if nothing else is in it."""
        if not os.path.isfile(self.folder / IDENTITY):
            return
        for path in self.folder.iterdir():
            if RECORD.fullmatch(path.name):
                path.unlink()
            elif path.name.startswith(".latentdb-"):  # A write that was killed halfway.
                shutil.rmtree(path, ignore_errors=True)
        (self.folder / IDENTITY).unlink()
        with suppress(OSError):
            self.folder.rmdir()
