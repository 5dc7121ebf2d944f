"""BetaE's test queries on NELL995, asked as SQL.

Usage: python benchmarks/paths.py DATA [--model FILE] [--seconds 120] [--queries 50] [--only 2p 3p]
"""

import argparse
import gzip
import json
import logging
import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb

UNION, NOT = [-1], -2
PUBLISHED = "GNN-QE has a mean MRR of 0.289 on the types without negation."


def as_sql(query: list) -> str:
    aliases = (f"t{n}" for n in count())

    def ways(node: list) -> list[tuple[list[str], list[str], str]]:
        """For each branch of a union: its tables, its conditions, and the column of its answers."""
        if node[-1] == UNION:
            return [way for branch in node[:-1] for way in ways(branch)]
        if not all(isinstance(step, int) for step in node[1]):
            return [intersection(node)]
        found = [([], [], f"'e{node[0]}'")] if isinstance(node[0], int) else ways(node[0])
        for step in node[1]:
            found = [onward(way, step) for way in found]
        return found

    def onward(way: tuple[list[str], list[str], str], step: int):
        (tables, conditions, end), alias = way, next(aliases)
        start, other = ("object", "subject") if step % 2 else ("subject", "object")
        joined = [*conditions, f"{alias}.{start} = {end}"]
        return [*tables, f"r{step // 2} {alias}"], joined, f"{alias}.{other}"

    def intersection(branches: list):
        first, *others = sorted(branches, key=lambda branch: branch[1][-1] == NOT)
        [(tables, conditions, end)] = ways(first)
        for start, steps in others:
            [(more, own, other)] = ways([start, [step for step in steps if step != NOT]])
            own = [*own, f"{other} = {end}"]
            if steps[-1] == NOT:
                more, own = [], [f"NOT EXISTS (SELECT 1 {clauses(more, own)})"]
            tables, conditions = tables + more, conditions + own
        return tables, conditions, end

    def clauses(tables: list[str], conditions: list[str]) -> str:
        return f"FROM {', '.join(tables)} WHERE {' AND '.join(conditions)}"

    return " UNION ".join(f"SELECT {end} AS answer {clauses(*way)}" for *way, end in ways(query))


def reciprocal_rank(answers: pd.DataFrame, case: dict, entities: int) -> float:
    """Each hard answer is ranked among all that are no answer. Ties share their mean rank."""
    chance = np.zeros(entities)
    chance[answers["answer"].str[1:].astype(int)] = answers["probability"]
    others = np.sort(np.delete(chance, case["easy"] + case["hard"]))
    below, not_above = (others.searchsorted(chance[case["hard"]], s) for s in ("left", "right"))
    return float(np.mean(1 / (1 + len(others) - (below + not_above) / 2)))


def rows(model, cases: dict[str, list[dict]]) -> Iterator[tuple[str, float, list, list]]:
    entities = 1 + max(int(e[1:]) for e in model.database.tables[0].domains[0].labels)
    for kind, own in cases.items():
        ranks, times, bounds = [], [], []
        for case in own:
            sql, start = as_sql(case["query"]), CLOCK()
            answers = model.query(sql)
            times.append(CLOCK() - start)
            ranks.append(reciprocal_rank(answers, case, max(entities, 1 + max(case["hard"]))))
            new = answers[answers["probability"] < 1].head(10)
            bounds.append(new["error_bound"].max() if "error_bound" in new else 0)
        yield kind, statistics.mean(ranks), times, bounds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, help="Saved there after the fit, or read from there.")
    parser.add_argument("--seconds", type=float, default=120, help="The fit's limit.")
    parser.add_argument("--queries", type=int, default=50, help="Of each type; there are 300.")
    parser.add_argument("--only", nargs="+", help="Types, such as 2p and pin.")
    parser.add_argument("--cpu-time", action="store_true", help="For a busy machine.")
    options = parser.parse_args()
    CLOCK = time.process_time if options.cpu_time else time.perf_counter
    logging.getLogger("latentdb").setLevel(logging.ERROR)
    folder = options.data / "nell995"
    if options.model and options.model.exists():
        model = latentdb.load(options.model)
    else:
        parts = [folder / f"{part}.tsv.gz" for part in ("train", "valid")]
        model = latentdb.fit(parts, max_seconds=options.seconds)
        if options.model:
            model.save(options.model)
    cases = defaultdict(list)
    with gzip.open(folder / "queries.jsonl.gz") as lines:
        for case in map(json.loads, lines):
            if case["type"] in (options.only or [case["type"]]):
                cases[case["type"]].append(case)
    model.query("SELECT object FROM r0 WHERE subject = 'e0'")  # It loads the libraries.
    print("| Type | MRR | Median time | Longest | Median error bound |\n|---|---|---|---|---|")
    found, every = {}, []
    for kind, mrr, times, bounds in rows(
        model, {k: v[: options.queries] for k, v in cases.items()}
    ):
        found[kind], every = mrr, every + times
        figures = f"{statistics.median(times):.2f} s | {max(times):.2f} s"
        print(f"| {kind} | {mrr:.3f} | {figures} | {np.nanmedian(bounds):.2f} |", flush=True)
    for name, negated in (("without", False), ("with", True)):
        if own := [mrr for kind, mrr in found.items() if ("n" in kind) == negated]:
            print(f"Mean MRR of {len(own)} types {name} negation: {statistics.mean(own):.3f}.")
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{PUBLISHED} Median {statistics.median(every):.2f} s, longest {max(every):.2f} s.")
    print(f"Peak memory {memory:.1f} GB.")
