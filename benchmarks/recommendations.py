"""The top 20 for every user, beside implicit's ALS.

    python benchmarks/recommendations.py DATA_FOLDER [--peers PYTHON] [--only gowalla race ...]

`gowalla` is the default fit on the usual split. `race` is the time that a filter needs for the
recall of implicit's best ALS, for which PYTHON must have peers/requirements-recommendations.txt.
`movietweetings`, `cora` and `playlists` hide a fifth of the facts at random.
"""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb
from errors import markdown
from exact import Problem
from harness import Bench, duration, in_new_process, peak_memory
from timing import THREADS, once

TOP = 20
ALS = {"factors": 512, "bm25": [1.2, 0.75], "alpha": 10, "regularization": 200, "iterations": 5}
"""The best of those tried on a tenth of Gowalla's training facts, up to this rank."""
RUNGS = [
    ("filter(128, neighbours=32)", 0),
    ("filter(256, neighbours=32)", 0),
    ("filter(256)", None),
]
"""Models and the steps of their blend, from the quickest. The first with ALS's recall counts."""
LIMITS = {"gowalla": 55, "cora": 12}
LINKS = {
    "cora": ("cora/cora.sqlite", "SELECT paper, word FROM content"),
    "playlists": ("chinook/chinook.sqlite", "SELECT PlaylistId, TrackId FROM PlaylistTrack"),
}


def split(folder, name):
    """Training and test facts, as frames of two columns."""
    if name == "gowalla":
        files = (folder / f"gowalla/{part}.tsv.gz" for part in ("train", "test"))
        return [pd.read_csv(file, sep="\t", dtype=str) for file in files]
    if name == "movietweetings":
        path = folder / "movietweetings/ratings.tsv.gz"
        facts = pd.read_csv(path, sep="\t", dtype=str, usecols=["user", "movie"])
    else:
        file, query = LINKS[name]
        with closing(sqlite3.connect(folder / file)) as database:
            facts = pd.read_sql(query, database)
    facts = facts.astype(str).radd([f"{column} " for column in facts])
    hidden = np.random.default_rng(0).random(len(facts)) < 0.2
    train, test = facts[~hidden], facts[hidden]
    return train, test[np.all([test[column].isin(train[column]) for column in facts], axis=0)]


def quality(best, test):
    """Recall and NDCG, as means over the test's users. `best` has each user's top in order."""
    user = test.columns[0]
    best = best[list(test)].astype(str).assign(turn=best.groupby(user, observed=True).cumcount())
    discounts, sizes = 1 / np.log2(np.arange(TOP) + 2), test.groupby(user).size()
    hits = best.merge(test)
    sizes = sizes[hits[user]].to_numpy()
    gains = discounts[hits.turn] / discounts.cumsum()[np.minimum(sizes, TOP) - 1]
    return np.array([np.sum(1 / sizes), gains.sum()]) / test[user].nunique()


def ours(folder, name, options):
    train, test = split(folder, name)
    small = train[:3000]
    latentdb.fit(small, model="filter(2)").suggest(per=small.columns[0])  # Loads the kernels.
    database = latentdb.read(train)
    seconds, model = once(lambda: latentdb.fit(database, threads=THREADS, **options))
    ranking, best = once(lambda: model.suggest(top=TOP, per=train.columns[0]))
    members = " + ".join(str(member.recipe.model) for member in model.members)
    return members, *quality(best, test), seconds, ranking, peak_memory()


def theirs(bench, name):
    train, test = split(bench.data, name)
    codes, labels = zip(*(pd.factorize(train[column]) for column in train), strict=True)
    problem = Problem(np.array(codes), np.ones(len(train)), tuple(map(len, labels)), True)
    run = bench._run("implicit", problem, pd.Series({"top": TOP, **ALS}, dtype=object).to_json())
    best = zip(train, (labels[0].repeat(TOP), labels[1][np.ravel(run["best"])]), strict=True)
    label = f"{run['version']}, ALS of rank {ALS['factors']}"
    return label, *quality(pd.DataFrame(dict(best)), test), run["seconds"], run["ranking"], 0


def row(name, model, recall, ndcg, seconds, ranking, memory):
    times = duration(seconds), duration(ranking)
    return [
        name,
        model,
        f"{recall:.4f}",
        f"{ndcg:.4f}",
        *times,
        f"{memory / 1e9:.1f} GB" * (memory > 0),
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", help="a Python that has implicit")
    names = ["gowalla", "race", "movietweetings", "cora", "playlists"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    given, rows, note = parser.parse_args(), [], ""
    for name in given.only:
        if name != "race":
            options = {"max_seconds": LIMITS.get(name, 20)}
            rows.append(row(name, *in_new_process(ours, given.folder, name, options)))
        elif given.peers:
            peer = theirs(Bench(given.folder, given.peers, Path(), {}), "gowalla")
            for model, steps in RUNGS:
                options = {"model": model, "iterations": steps, "calibrate": False}
                if (own := in_new_process(ours, given.folder, "gowalla", options))[1] >= peer[1]:
                    break
            rows += [row("gowalla", *peer), row("gowalla", *own)]
            speed = f"{peer[3] / own[3]:.1f} times as fast" if own[1] >= peer[1] else "not at all"
            note = f"A filter reaches the recall of ALS {speed}."
    columns = [
        "Data",
        "Model",
        f"Recall@{TOP}",
        f"NDCG@{TOP}",
        "Fit",
        f"Top {TOP} for all",
        "Memory",
    ]
    print(markdown(columns, rows), note, sep="\n\n")


if __name__ == "__main__":
    main()
