"""The command as a user meets it: start-up, the first fit, and the defaults."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import latentdb
from harness import Bench, Row, duration, own_row
from timing import THREADS, once, timed

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
UMLS = EXAMPLES / "umls.tsv"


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


def short_answers(bench: Bench) -> Iterator[Row]:
    """Whole processes, each the median of five, beside one that only imports the libraries."""
    nations, flights = EXAMPLES / "nations.tsv", EXAMPLES / "flights.sqlite"
    commands = {
        "predict": ("nations.ldb", nations),
        "suggest": ("nations.ldb",),
        "query": ("nations.ldb", "SELECT object FROM embassy WHERE subject = 'usa'"),
        "fill": ("flights.ldb", flights, "-o", "filled.sqlite"),
    }
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*arguments: str | Path) -> str:
            command = [sys.executable, *arguments]
            run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
            return duration(statistics.median(once(run)[0] for _ in range(5)))

        for data in (nations, flights):
            latentdb.fit(data, threads=THREADS).save(Path(folder, f"{data.stem}.ldb"))
        for name, arguments in commands.items():
            took = seconds("-m", "latentdb", name, *arguments)
            yield own_row(f"`latentdb {name}` on a small model", took)
        yield own_row("Importing pandas and Numba alone", seconds("-c", "import pandas, numba"))


def umls_evaluate(bench: Bench) -> Iterator[Row]:
    seconds, figures = timed(lambda: latentdb.evaluate(bench.path("umls/triples"), threads=THREADS))
    auprc, error = figures["auprc"], figures["calibration_error"]
    work = "`evaluate` on UMLS with no options"
    yield own_row(f"{work}: AUPRC", f"{auprc:.4f}", duration(seconds))
    yield own_row(f"{work}: calibration error", f"{error:.4f}")
