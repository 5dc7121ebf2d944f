"""Time two-step queries: against ProbLog on Kinship, and from a constant on FB15k-237.

Usage: python benchmarks/queries.py DATA [kinship] [fb15k-237]
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from problog import get_evaluatable
from problog.engine import DefaultEngine
from problog.logic import Term
from problog.program import PrologString

import latentdb

KEYS = ["subject", "relation", "object"]


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def facts(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)[KEYS]


def two_steps(start: str, first: str, second: str) -> str:
    first, second = (name.replace('"', '""') for name in (first, second))
    start = start.replace("'", "''")
    return (
        f'SELECT b.object FROM "{first}" a JOIN "{second}" b ON a.object = b.subject '
        f"WHERE a.subject = '{start}'"
    )


def problog_answers(lines: list[str], people: list[str]) -> dict[str, float]:
    """One parse, then one circuit for each answer, which is far faster than one for all."""
    engine = DefaultEngine()
    program = engine.prepare(PrologString("\n".join(lines)))
    answers = {}
    for person in people:
        grounded = engine.ground_all(program, queries=[Term("q", Term(person))])
        answers[person] = sum(get_evaluatable().create_from(grounded).evaluate().values())
    return answers


def kinship(folder: Path) -> dict[str, Any]:
    """The commonest relation twice, from the first subject that has it."""
    path = folder / "train.tsv.gz"
    listed, model = facts(path), latentdb.fit(path, model="complex", rank=32)
    relation = listed["relation"].mode()[0]
    start = listed["subject"][listed["relation"] == relation].iloc[0]
    people = sorted({*listed["subject"], *listed["object"]})
    cells = pd.MultiIndex.from_product([people, [relation], people], names=KEYS)
    cells = cells.to_frame(index=False)
    cells["probability"] = model.predict(cells)["probability"].to_numpy()
    lines = [f"{p:.17g}::r({s},{o})." for s, _, o, p in cells.itertuples(index=False)]
    lines.append(f"q(Z) :- r({start},Y), r(Y,Z).")

    runs = [timed(model.query, two_steps(start, relation, relation)) for _ in range(5)]
    ours = runs[0][0].set_index("object")["probability"]
    theirs, their_seconds = timed(problog_answers, lines, people)
    seconds = statistics.median(seconds for _, seconds in runs)
    return {
        "first_seconds": runs[0][1],
        "seconds": seconds,
        "problog_seconds": their_seconds,
        "speedup": their_seconds / seconds,
        "largest_difference": ours.sub(pd.Series(theirs), fill_value=0).abs().max(),
    }


def fb15k_237(folder: Path) -> dict[str, Any]:
    """The starts and relations of twenty random two-step paths."""
    path = folder / "train.tsv.gz"
    listed = facts(path)
    model = latentdb.fit(path, model="complex", rank=100, likelihood="softmax", max_seconds=60)
    firsts = listed[listed["object"].isin(listed["subject"])].sample(20, random_state=0)
    seconds, bounds = [], []
    for start, first, middle in firsts.itertuples(index=False):
        second = listed["relation"][listed["subject"] == middle].sample(random_state=0).item()
        frame, took = timed(model.query, two_steps(start, first, second))
        seconds.append(took)
        bounds.append(frame["error_bound"].max() if "error_bound" in frame else 0.0)
    return {
        "median_seconds": statistics.median(seconds),
        "largest_seconds": max(seconds),
        "median_error_bound": statistics.median(bounds),
        "largest_error_bound": max(bounds),
    }


if __name__ == "__main__":
    benchmarks = {"kinship": kinship, "fb15k-237": fb15k_237}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(benchmarks))
    options = parser.parse_args()
    for name in options.names:
        print(json.dumps({"data": name} | benchmarks[name](options.data / name)), flush=True)
