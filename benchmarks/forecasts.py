"""Forecasts beside their rivals: `python benchmarks/forecasts.py DATA_FOLDER`.

The fits get the data, the time column and a limit. A rival's settings are chosen on the period
before the test.
"""

import argparse
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb
from latentdb.metrics import poisson_deviance, rmse

SEEDS = (0, 1, 2)
RACED = "results qualifying driver_standings constructor_results constructor_standings races"
PUBLISHED = {"dnf": "0.730", "top3": "0.821", "position": "3.762"}


def read(folder: Path, name: str, **options) -> pd.DataFrame:
    return pd.read_csv(folder / f"{name}.tsv.gz", sep="\t", quoting=3, **options)


def row(work: str, ours: float, rival: str, theirs, holds: str, model) -> None:
    seconds = f"{model.summary['seconds']:.0f} s{', cut short' * bool(model.summary['cut_short'])}"
    theirs = theirs if isinstance(theirs, str) else f"{theirs:.4g}"
    print(f"| {work} | {ours:.4g} | {rival} | {theirs} | {holds} | {seconds} |", flush=True)


def f1(folder: Path, options: dict) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        frozen, outcomes = Path(scratch, "f1.sqlite"), Path(scratch, "outcomes.csv")
        frozen.write_bytes((folder / "f1/f1.sqlite").read_bytes())
        with closing(sqlite3.connect(frozen)) as database, database:
            for table in RACED.split():
                later = "SELECT raceId FROM races WHERE date >= '2010-01-01'"
                database.execute(f"DELETE FROM {table} WHERE raceId IN ({later})")
        for task, published in PUBLISHED.items():
            cases = read(folder, f"f1/driver-{task}")
            tested = cases.pop("split") == "test"
            cases[~tested].to_csv(outcomes, index=False)
            given = {"time": ["races.date", "outcomes.date"], "target": "outcomes.target"}
            models = [latentdb.fit([frozen, outcomes], seed=s, **given, **options) for s in SEEDS]
            found = pd.DataFrame(latentdb.evaluate(one, test=cases[tested]) for one in models)
            found = found.mean(numeric_only=True)
            if task == "position":
                name, ours, holds = "MAE", found.mae, f"covers {found.interval_coverage:.0%}"
            else:
                claimed = np.mean([m.predict(cases[tested]).probability.sum() for m in models])
                name, ours = "AUROC", found.roc_auc
                holds = f"claims {claimed:.0f}, finds {cases.target[tested].sum()}"
            row(f"rel-f1 {task}, {name}", ours, "the best published", published, holds, models[0])


def icews14(folder: Path, options: dict) -> None:
    facts = pd.concat(read(folder, f"icews14/{part}") for part in ("train", "valid", "test"))
    test = facts[facts.date >= "2014-12-01"]
    model = latentdb.fit(facts[facts.date < "2014-12-01"], time="date", **options)
    found = latentdb.evaluate(model, test=test, rolling=True, threads=options["threads"])
    holds = f"claims {found['top_claimed']:.0f}, finds {found['top_found']:.0f}"
    row("ICEWS14, rolling, MRR", found["mrr"], "TiRGN, published", "0.440", holds, model)
    began = time.perf_counter()
    latentdb.extend(model, test[test.date == "2014-12-01"])
    print(f"| ICEWS14, one day taken in | | | | | {time.perf_counter() - began:.2f} s |")


def simple_deviance(
    rows: pd.DataFrame, steps: int, period: int, rolling: bool
) -> tuple[str, float]:
    """That of the better of a seasonal and a decayed mean, over all cells of the last steps."""
    first, second, step = (rows.iloc[:, at].to_numpy() for at in range(3))
    pair, pairs = pd.factorize(first * (second.max() + 1) + second)
    counts = np.zeros((len(pairs), step.max() + 1))
    np.add.at(counts, (pair, step), rows["count"])
    ends = np.divmod(pairs, second.max() + 1)
    size = (max(first.max(), second.max()) + 1) ** 2  # Both keys name the same things.

    def deviance(end: int, life: float, period: int, smoothing: float) -> float:
        total = 0.0
        for at in range(end - steps, end):
            known = np.arange(at if rolling else end - steps)
            known = known[(at - known) % period == 0]
            weights = 0.5 ** ((known[-1] - known) / life)
            own = counts[:, known] @ (weights / weights.sum())
            # A pair that has not occurred gets a share of what its labels' totals imply.
            totals = [np.bincount(labels, own) for labels in ends]
            shares = [(one / one.sum() + 0.1 / len(one)) / 1.1 for one in totals]
            implied = own.sum() * shares[0][ends[0]] * shares[1][ends[1]]
            mean = (1 - smoothing) * own + smoothing * implied
            total += poisson_deviance(counts[:, at], mean) * len(mean) + 2 * (
                own.sum() - mean.sum()
            )
        return total / (size * steps)

    settings = [
        (life * period, own, smoothing)
        for own in (1, period)
        for life in (0.25, 0.5, 1, 2, 4, 16)
        for smoothing in (0.01, 0.03, 0.1, 0.3, 0.5)
    ]
    best = min(settings, key=lambda one: deviance(counts.shape[1] - steps, *one))
    return f"a {'seasonal' if best[1] > 1 else 'decayed'} mean", deviance(counts.shape[1], *best)


def counted(name: str, rows, steps: int, period: int, rolling: bool, options: dict) -> None:
    """The first three columns of `rows` count from 0, and the third is the time."""
    column = rows.columns[2]
    later = rows[column] > rows[column].max() - steps
    model = latentdb.fit(rows[~later], time=column, **options)
    found = latentdb.evaluate(model, test=rows[later], rolling=rolling, threads=options["threads"])
    holds = f"claims {found['claimed']:,.0f}, finds {found['found']:,.0f}"
    holds += f"; covers {found['interval_coverage']:.0%}"
    rival = simple_deviance(rows, steps, period, rolling)
    row(f"{name}, deviance", found["deviance"], *rival, holds, model)


def taxi(folder: Path, options: dict) -> None:
    counted("nyc-taxi, the last week", read(folder, "nyc-taxi/counts"), 168, 168, False, options)


def college(folder: Path, options: dict) -> None:
    rows = read(folder, "collegemsg/counts", parse_dates=["day"])
    people = pd.factorize(np.r_[rows.sender, rows.receiver])[0].reshape(2, -1)
    rows = rows.assign(
        sender=people[0], receiver=people[1], day=(rows.day - rows.day.min()).dt.days
    )
    options = options | {"same": "sender,receiver"}
    counted("collegemsg, the last 30 days, rolling", rows, 30, 7, True, options)


def ratings(folder: Path, options: dict) -> None:
    rows = read(folder, "movietweetings/ratings", dtype={"movie": str})
    later = rows.timestamp >= rows.timestamp.quantile(0.9)
    past, test = rows[~later], rows[later]
    model = latentdb.fit(past, time="timestamp", target="rating", **options)
    found = latentdb.evaluate(model, test=test)
    plain = latentdb.fit(past.drop(columns="timestamp"), threads=options["threads"])
    # The fit without time has no answer for a new user or film, which gets the other's mean.
    guesses = plain.predict(test[["user", "movie"]]).expected
    for key in ("movie", "user"):
        sums = (past.rating - past.rating.mean()).groupby(past[key]).agg(["sum", "count"])
        guesses = guesses.fillna(
            past.rating.mean() + test[key].map(sums["sum"] / (sums["count"] + 3))
        )
    theirs = rmse(test.rating.to_numpy(), guesses.fillna(past.rating.mean()).to_numpy())
    holds = f"covers {found['interval_coverage']:.0%}"
    row("movietweetings, the last tenth, RMSE", found["rmse"], "no `time`", theirs, holds, model)


ROWS = {"f1": f1, "icews14": icews14, "taxi": taxi, "college": college, "ratings": ratings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seconds", type=float, default=120, help="the limit of each fit")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    print("| Work | latentdb | Rival | Its figure | Do the answers hold? | Fit |")
    print("|---|--:|---|--:|---|--:|")
    for name in given.only:
        ROWS[name](given.folder, {"max_seconds": given.seconds, "threads": given.threads})


if __name__ == "__main__":
    main()
