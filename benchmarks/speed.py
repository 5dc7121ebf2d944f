"""Time latentdb beside its peers, on two threads, and print a Markdown table of ratios."""

import argparse
import json
import os
import platform
import shutil
import sys
import traceback
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

from timing import THREADS


def settle_environment() -> None:
    """Give both sides the same threads, and let OpenBLAS pick its best kernels. NumPy reads
    these once, so this comes before it is imported."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    for name in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{name}_NUM_THREADS"] = str(THREADS)


def benchmarks() -> dict[str, Callable]:
    import rows_commands as commands
    import rows_links as links
    import rows_models as models
    import rows_peers as peers
    import rows_scale as scale

    functions = [
        *(peers.kinship_odds, peers.kinship_minimum),
        *(peers.kinship_logit, peers.taxi_poisson, peers.amino),
        *(peers.kinship_rescal, models.kinship_logistic, commands.startup, commands.umls_evaluate),
        commands.short_answers,
        *(peers.college_odds, peers.college_logit, peers.icews_poisson, peers.icews_gaussian),
        *(
            peers.count_minima,
            peers.fb15k_rescal,
            scale.threads,
            scale.limits,
            scale.tenfold,
            scale.yago,
        ),
        *(models.ratings, models.training_step),
        *(links.codex_links, links.fb15k_links, links.wn18rr_links),
    ]
    return {function.__name__.replace("_", "-"): function for function in functions}


def parse(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(names)}.")
    parser.add_argument("data", type=Path, help="a folder that holds a folder for each data set")
    parser.add_argument(
        "--peers",
        default=sys.executable,
        metavar="PYTHON",
        help="an interpreter with benchmarks/peers/requirements.txt installed",
    )
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument(
        "--save",
        type=Path,
        default=Path("peer-results.json"),
        metavar="FILE",
        help="where the peers' results are kept (default: %(default)s)",
    )
    parser.add_argument("--reuse", type=Path, metavar="FILE", help="results kept by an earlier run")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    if not (python := shutil.which(arguments.peers)):
        parser.error(f"{arguments.peers} is not a program")
    arguments.peers = os.path.abspath(python)
    return arguments


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    settle_environment()
    from harness import Bench, Row

    available = benchmarks()
    arguments = parse(list(available))
    reusable = json.loads(arguments.reuse.read_text()) if arguments.reuse else {}
    bench = Bench(arguments.data, arguments.peers, arguments.save, reusable)
    print_row(name.capitalize() for name in Row._fields)
    print("|---|---|--:|--:|--:|---|")
    failed = []
    for name in arguments.only:
        try:
            for row in available[name](bench):
                print_row(row)
        except Exception:  # One failure should not waste a long run.
            traceback.print_exc()
            failed.append(name)

    ours = [f"{name} {version(name)}" for name in ("latentdb", "numpy", "scipy", "numba")]
    versions = ", ".join([f"Python {platform.python_version()}", *ours, *sorted(bench.versions)])
    print(f"\n{processor()}, {THREADS} threads. {versions}.")
    if bench.reused:
        print(f"Some peers' figures were reused from {arguments.reuse}, not measured in this run.")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
