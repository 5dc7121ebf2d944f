"""The command as a user meets it: start-up, the first fit, and the defaults."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import latentdb
from harness import Bench, Row, duration, own_row
from timing import THREADS, timed

UMLS = Path(__file__).resolve().parent.parent / "examples" / "umls.tsv"


def startup(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        empty_cache = os.environ | {"NUMBA_CACHE_DIR": folder}

        def seconds(*arguments: str | Path) -> float:
            command = [sys.executable, "-m", "latentdb", *arguments]
            options = {"cwd": folder, "env": empty_cache, "check": True, "capture_output": True}
            return timed(lambda: subprocess.run(command, **options))[0]

        helping = seconds("--help")
        yield own_row("`latentdb --help`", duration(helping))

        first, second = (seconds("fit", UMLS, "-o", "umls.ldb") for _ in range(2))
        extra = first - second
        work = "The first ever `fit`, less the second"
        yield own_row(work, duration(extra), f"the first: {duration(first)}")
        yield own_row("`fit` of UMLS with no options", duration(second))

        Path(folder, "cells.tsv").write_text("\n".join(UMLS.read_text().split("\n")[:101]))
        _, asking = (seconds("predict", "umls.ldb", "cells.tsv") for _ in range(2))
        yield own_row("`predict`, 100 cells of UMLS", duration(asking))


def umls_evaluate(bench: Bench) -> Iterator[Row]:
    seconds, figures = timed(lambda: latentdb.evaluate(bench.path("umls/triples"), threads=THREADS))
    auprc, error = figures["auprc"], figures["calibration_error"]
    work = "`evaluate` on UMLS with no options"
    yield own_row(f"{work}: AUPRC", f"{auprc:.4f}", duration(seconds))
    yield own_row(f"{work}: calibration error", f"{error:.4f}")
