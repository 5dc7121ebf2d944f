"""Time every call, with its peak memory, on generated graphs of three sizes.

python benchmarks/breadth.py [--facts 3000 100000 1000000] [--commands] [--only "fit cp" ...]

With --commands, the same work goes through the command line, start-up included.
"""

import argparse
import ctypes
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import latentdb
from harness import duration, peak_memory
from planted import labelled, planted_facts

RELATIONS, ASKED = 20, 1000
MODELS = {
    "cp": "bernoulli-odds",
    "rescal": "gaussian",
    "tucker": "gaussian",
    "suns-s": "gaussian",
    "complex": "softmax",
    **dict.fromkeys(["fm", "ntn", "mlp", "bias", "patterns"], "bernoulli-logit"),
}
TWO_STEPS = (
    "SELECT DISTINCT r0.object FROM r0 JOIN r1 ON r0.object = r1.subject "
    "WHERE r0.subject = 'e1' AND r1.object = 'e2'"
)
"""Between two constants, so that the job is in proportion to the entities."""


def write_data(folder: Path, count: int) -> None:
    facts = labelled(planted_facts(count // 500 * 25, RELATIONS, count)).to_pandas()
    newcomers = facts.head(ASKED).assign(subject=[f"new{n // 10}" for n in range(ASKED)])
    for name, rows in {"facts": facts, "test": facts.tail(ASKED), "new": newcomers}.items():
        rows.to_csv(folder / f"{name}.tsv", sep="\t", index=False)
    facts.head(-ASKED).to_csv(folder / "train.tsv", sep="\t", index=False)


def recipe(model: str) -> dict:
    rank = {} if model in ("bias", "patterns") else {"rank": 16}
    return {"model": model, "likelihood": MODELS[model], "iterations": 3, **rank}


def calls(folder: Path) -> dict[str, Callable]:
    database, path = latentdb.read(folder / "facts.tsv"), folder / "model.ldb"
    model = latentdb.fit(database, **recipe("rescal"))
    rows = pd.read_csv(folder / "facts.tsv", sep="\t")
    return {
        "read": lambda: latentdb.read(folder / "facts.tsv"),
        **{
            f"fit {name}": lambda name=name: latentdb.fit(database, **recipe(name))
            for name in MODELS
        },
        "save": lambda: model.save(path),
        "load": lambda: latentdb.load(path),
        "predict": lambda: model.predict(rows),
        "suggest": lambda: model.suggest(),
        "surprises": lambda: model.surprises(),
        "similar": lambda: model.similar("e1"),
        "query": lambda: model.query(TWO_STEPS),
        "extend": lambda: latentdb.extend(model, folder / "new.tsv"),
        "evaluate": lambda: latentdb.evaluate(
            folder / "train.tsv", test=folder / "test.tsv", **recipe("rescal")
        ),
        "sample": lambda: model.sample(),
        "report": lambda: latentdb.report(model, folder / "report.html"),
        "export": lambda: model.export(folder / "factors.npz"),
    }


def commands(folder: Path) -> dict[str, Callable]:
    options = [f"--{name}={value}" for name, value in recipe("rescal").items()]
    arguments = {
        "inspect": ["facts.tsv"],
        "fit": ["facts.tsv", "-o", "model.ldb", *options],
        "predict": ["model.ldb", "facts.tsv"],
        **{name: ["model.ldb"] for name in ("suggest", "surprises", "sample")},
        "similar": ["model.ldb", "e1"],
        "query": ["model.ldb", TWO_STEPS],
        "extend": ["model.ldb", "new.tsv", "-o", "extended.ldb"],
        "evaluate": ["train.tsv", "--test", "test.tsv", *options],
        "report": ["model.ldb", "-o", "report.html"],
        "export": ["model.ldb", "factors.npz"],
    }

    def command(name: str) -> Callable:
        words = [sys.executable, "-m", "latentdb", name, *arguments[name]]
        return lambda: subprocess.run(words, cwd=folder, capture_output=True, check=True)

    return {name: command(name) for name in arguments}


def measure(call: Callable, memory: bool) -> str:
    """The time, and how far the process's peak memory rose above what it held before."""
    ctypes.CDLL(None).malloc_trim(0)  # Or memory that an earlier call freed would hide the rise.
    Path("/proc/self/clear_refs").write_text("5")
    before, began = peak_memory(), time.perf_counter()
    call()
    seconds = duration(time.perf_counter() - began)
    return f"{seconds}, {max(peak_memory() - before, 0) / 1e6:,.0f} MB" if memory else seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, nargs="+", default=[3000, 100_000, 1_000_000])
    parser.add_argument("--commands", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="CALL")
    arguments, table = parser.parse_args(), {}
    # The first size is run twice; its first run fills the compile cache.
    for count in [arguments.facts[0], *arguments.facts]:
        with TemporaryDirectory() as folder:
            write_data(Path(folder), count)
            for name, call in (commands if arguments.commands else calls)(Path(folder)).items():
                if arguments.only and name not in arguments.only:
                    continue
                table.setdefault(name, {})[count] = measure(call, not arguments.commands)
                print(count, name, table[name][count], file=sys.stderr)
    print("| Call |", *(f"{count:,} facts |" for count in arguments.facts))
    print("|---|" + "--:|" * len(arguments.facts))
    for name, figures in table.items():
        print(f"| {name} |", *(f"{figure} |" for figure in figures.values()))


if __name__ == "__main__":
    main()
