"""BetaE's test queries on NELL995, asked as SQL; and GraIL's graphs of new entities, by `extend`.

Usage: python benchmarks/paths.py DATA [--only nell995 grail-fb-v1 grail-wn-v1] [--model FILE]
"""

import argparse
import gzip
import json
import logging
import resource
import time
from collections import defaultdict
from itertools import count, product
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb
from database import cells_of, rows_of

UNION, NOT = [-1], -2
PUBLISHED = "GNN-QE has a mean MRR of 0.289 on the types without negation."
INDUCTIVE = {"grail-fb-v1": 0.486, "grail-wn-v1": 0.727}
"""The best published MRRs."""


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


def ask(model, cases: list[dict]) -> pd.DataFrame:
    """`bound` is the median, over the first ten new answers, of the error bound's share of them."""
    entities = 1 + max(int(e[1:]) for e in model.database.tables[0].domains[0].labels)
    found = []
    for case in cases:
        sql, start = as_sql(case["query"]), time.perf_counter()
        answers = model.query(sql)
        seconds = time.perf_counter() - start
        new = answers[answers["probability"] < 1].head(10)
        rank = reciprocal_rank(answers, case, max(entities, 1 + max(case["hard"])))
        found.append((rank, seconds, (new.get("error_bound", 0) / new["probability"]).median()))
    return pd.DataFrame(found, columns=["mrr", "seconds", "bound"])


def nell(options: argparse.Namespace) -> None:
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
            if case["type"] in (options.types or [case["type"]]):
                cases[case["type"]].append(case)
    model.query("SELECT object FROM r0 WHERE subject = 'e0'")  # It loads the libraries.
    print("| Type | MRR | Median time | Longest | Bound over probability |\n|---|---|---|---|---|")
    found = {}
    for kind, own in cases.items():
        found[kind] = rows = ask(model, own[: options.queries])
        times = f"{rows.seconds.median():.2f} s | {rows.seconds.max():.2f} s"
        print(
            f"| {kind} | {rows.mrr.mean():.3f} | {times} | {rows.bound.median():.2g} |", flush=True
        )
    for name, negated in (("without", False), ("with", True)):
        if own := [rows.mrr.mean() for kind, rows in found.items() if ("n" in kind) == negated]:
            print(f"Mean MRR of {len(own)} types {name} negation: {np.mean(own):.3f}.")
    seconds = pd.concat(found.values()).seconds
    print(f"{PUBLISHED} Median {seconds.median():.3f} s, longest {seconds.max():.2f} s.")
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB.")


def inductive(folder: Path) -> float:
    """The filtered MRR in both directions, among the entities of the new graph."""
    train, valid, *new = (
        rows_of(folder / f"{part}.tsv.gz")
        for part in ("train", "valid", "new", "new_valid", "new_test")
    )
    model = latentdb.extend(latentdb.fit(train, valid=valid), new[0])
    asked, true = cells_of(model, new[-1]), cells_of(model, pd.concat(new))
    asked, true = (cells[:, (cells >= 0).all(axis=0)] for cells in (asked, true))
    entities, total = np.unique(true[::2]), 0.0
    for key, cell in product((0, 2), asked.T):
        fellows = true[key, (np.delete(cell == true.T, key, axis=1)).all(axis=1)]
        rivals = np.tile(cell[:, None], 1 + len(others := np.setdiff1d(entities, fellows)))
        rivals[key, 1:] = others
        own = (scores := model.scores(rivals))[0]
        total += 1 / (np.sum(scores > own) + (1 + np.sum(scores == own)) / 2)
    return total / (2 * len(new[-1]))  # A fact with a label that the model lacks counts as 0.


if __name__ == "__main__":
    works = ["nell995", *INDUCTIVE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=works, default=works)
    parser.add_argument("--model", type=Path, help="NELL995's is saved there, or read from there.")
    parser.add_argument("--seconds", type=float, default=100, help="The limit of its fit.")
    parser.add_argument("--queries", type=int, default=50, help="Of each type; there are 300.")
    parser.add_argument("--types", nargs="+", help="Of queries, such as 2p and pin.")
    options = parser.parse_args()
    logging.getLogger("latentdb").setLevel(logging.ERROR)
    for name in options.only:
        if name in INDUCTIVE:
            found = inductive(options.data / name)
            print(f"{name}: MRR {found:.3f}. The best published is {INDUCTIVE[name]}.", flush=True)
        else:
            nell(options)
