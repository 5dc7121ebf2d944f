"""Regenerate the tables of "Probabilistic Latent-Factor Database Models", ours beside the paper's.

Each part is printed as Markdown, and replaces its own block of docs/papers.md.
"""

import argparse
import json
import math
import platform
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import latentdb
from harness import duration
from papers_columns import TABLE_1, TABLE_2, TABLE_3, Column
from papers_protocol import FILES, WORLDS, Graph, Settings, Worlds, choose
from timing import THREADS, fewest_iterations, timed

PAGE = Path(__file__).parent.parent / "docs" / "papers.md"
NONZERO = 1e-3
"""A coefficient counts as non-zero above this share of the largest in its array."""


@dataclass
class Run:
    """Every finished result is saved at once, so that a run can be resumed."""

    graphs: dict[str, Graph]
    path: Path
    results: dict[str, Any]

    def once(self, key: str, work: Callable[[], Any]) -> Any:
        if key not in self.results:
            self.results[key] = work()
            self.path.write_text(json.dumps(self.results, indent=1))
            print(key[:60], self.results[key], file=sys.stderr, flush=True)
        return self.results[key]

    def settings(self, graph: Graph, column: Column, task: Graph | Worlds) -> Settings:
        starts = column.starts(graph)
        key = f"{graph.name} {type(task).__name__} choice {starts}"
        return self.once(key, lambda: choose(starts, task.inner_auprc))

    def test(self, graph: Graph, settings: Settings, task: Graph | Worlds) -> dict[str, Any]:
        key = f"{graph.name} {type(task).__name__} test {settings}"
        return settings | self.once(key, lambda: task.test(settings))

    def row(self, graph: Graph, columns: Sequence[Column], task: Graph | Worlds) -> list[Any]:
        return [self.test(graph, self.settings(graph, one, task), task) for one in columns]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def figure(value: float) -> str:
    return f"{value:.3f}".removeprefix("0")


def described(settings: Settings) -> str:
    skew = f", skew {settings['skew']}" if "skew" in settings else ""
    return f"`{settings['model']}`, λ = {settings['penalty']:g}{skew}"


def with_settings(columns: Sequence[Column], rows: list[list[str]], cells: dict[str, Any]) -> str:
    """A table of figures, then the model and the penalty that each cell chose."""
    chosen = [
        [column.title, f"`{column.likelihood.format(trials=WORLDS - 1)}`", str(column.iterations)]
        + [described(row[n]) for row in cells.values()]
        for n, column in enumerate(columns)
    ]
    figures = markdown(["AUPRC", *(column.title for column in columns)], rows)
    return f"{figures}\n\n{markdown(['Settings', 'Likelihood', 'Iterations', *cells], chosen)}"


def cross_validated(run: Run, columns: Sequence[Column]) -> str:
    cells, rows = {name: run.row(g, columns, g) for name, g in run.graphs.items()}, []
    for name, ours in cells.items():
        paper = [column.reported(run.graphs[name]) for column in columns]
        shown = [f"{figure(cell['auprc'])} ± {figure(cell['sd'])}" for cell in ours]
        rows += [[f"{name}, paper", *map(figure, paper)], [f"{name}, ours", *shown]]
        if name == "Kinship":
            rows.append([f"{name}, ours unscaled", *(figure(cell["raw"]) for cell in ours)])
    return with_settings(columns, rows, cells)


def table_2(run: Run) -> str:
    cells, rows = {}, []
    for name, graph in run.graphs.items():
        worlds = Worlds(graph)
        cells[name], best = run.row(graph, TABLE_2, worlds), worlds.auprc(worlds.chances)
        rows += [
            [f"{name}, paper", *(figure(column.reported(graph)) for column in TABLE_2)],
            [f"{name}, ours (generator {figure(best)})"]
            + [figure(cell["auprc"]) for cell in cells[name]],
        ]
    return with_settings(TABLE_2, rows, cells)


def sparsity(run: Run) -> str:
    graph, rows = run.graphs["Kinship"], []
    for column in TABLE_1[1:3]:
        settings = run.settings(graph, column, graph)
        for iterations in (column.iterations, None):
            model = graph.fit(graph.truth, settings | {"iterations": iterations})
            arrays = sorted(model.parameters.values(), key=np.ndim)
            kept = [(array > NONZERO * array.max()).ravel() for array in arrays]
            shares = (f"{np.mean(part):.1%}" for part in (*kept, np.concatenate(kept)))
            rows.append([column.title, str(model.summary["iterations"]), *shares])
    return markdown(["Column", "Iterations", "Entity vectors", "Cores", "All"], rows)


def times(run: Run) -> str:
    """A whole `fit` call on the first fold, cut to the fewest iterations that reach the goal."""
    graph = run.graphs["Kinship"]
    database, scored = graph.database(graph.truth * ~graph.folds[0]), graph.folds[0] & ~graph.inner

    def row(column: Column) -> list[str]:
        settings, goal = run.settings(graph, column, graph), column.reported(graph) - 0.01

        def fit(iterations: int) -> latentdb.FittedModel:
            limited = settings | {"iterations": iterations}
            return latentdb.fit(database, calibrate=False, threads=THREADS, **limited)

        def reaches(iterations: int) -> bool:
            return graph.auprc(graph.scaled(graph.means(fit(iterations))), scored) >= goal

        needed = fewest_iterations(reaches, 1, 4 * column.iterations)
        seconds = math.inf if needed is None else timed(lambda: fit(needed))[0]
        ratio, paper = column.seconds / seconds, duration(column.seconds)
        ours = str(needed or ""), duration(seconds), f"{ratio:,.0f}×"
        return [column.title, figure(goal), paper, *ours]

    header = ["Column", "To AUPRC", "Paper", "Iterations", "Ours", "Ratio"]
    return f"{markdown(header, map(row, TABLE_1))}\n\nOurs: {THREADS} threads of {processor()}."


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()


def other_models(run: Run) -> str:
    graph, rows = run.graphs["UMLS"], []
    for name in ("ntn", "mlp", "tucker", "fm"):
        cell = run.test(graph, {"model": f"{name}(32)", "iterations": 150}, graph)
        shown = f"{figure(cell['auprc'])} ± {figure(cell['sd'])}"
        rows.append([f"`{cell['model']}`", shown])
    return markdown(["Model", "AUPRC"], rows)


def surprises(run: Run) -> str:
    graph = run.graphs["UMLS"]

    def found(model: str, seed: int) -> int:
        rng, values, table = np.random.default_rng(seed), graph.truth.copy(), graph.table
        false = rng.choice(np.flatnonzero(values == 0), 50, replace=False)
        values.flat[false] = 1
        places = zip(table.domains, np.unravel_index(false, table.shape), strict=True)
        planted = set(zip(*(domain.labels[at] for domain, at in places), strict=True))
        data = graph.database(values)
        fitted = latentdb.fit(data, model=model, threads=graph.threads)
        top = fitted.surprises(100)[list(table.keys)].itertuples(index=False, name=None)
        return len(planted.intersection(top))

    def row(model: str) -> list[str]:
        counts = run.once(f"surprises {model}", lambda: [found(model, seed) for seed in range(3)])
        return [f"`{model}`", ", ".join(map(str, counts))]

    rows = [row(model) for model in ("auto", "rescal(32)+bias")]
    return markdown(["Model", "False facts in the top 100, in three draws"], rows)


PARTS: dict[str, Callable[[Run], str]] = {
    "table1": lambda run: cross_validated(run, TABLE_1),
    "table2": table_2,
    "table3": lambda run: cross_validated(run, TABLE_3),
    "sparsity": sparsity,
    "models": other_models,
    "surprises": surprises,
    "times": times,
}


def replace_block(page: Path, name: str, text: str) -> None:
    before, start, rest = page.read_text().partition(f"<!-- {name} -->\n")
    page.write_text(f"{before}{start}{text}\n{rest[rest.index('<!-- end -->') :]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with nations/, kinship/ and umls/")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--save", type=Path, default=Path("papers-results.json"))
    parser.add_argument("--resume", action="store_true", help="keep what --save already holds")
    parser.add_argument("--threads", type=int, help="for all parts but times; all cores")
    given = parser.parse_args()
    saved = json.loads(given.save.read_text()) if given.resume and given.save.exists() else {}
    run = Run({name: Graph(name, given.data, given.threads) for name in FILES}, given.save, saved)
    for name in given.only:
        text = PARTS[name](run)
        print(f"## {name}\n\n{text}\n", flush=True)
        replace_block(PAGE, name, text)


if __name__ == "__main__":
    main()
