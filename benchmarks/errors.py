"""How well `surprises` finds and mends wrong values.

    python benchmarks/errors.py DATA_FOLDER [--only hospital clean diamonds f1 health-insurance]

hospital has real typos and their corrections, and `clean` counts false alarms in corrected tables.
In the others, errors are planted in 0.5% of each column. Their rival is LightGBM, which predicts
each column from the others and from the rows that foreign keys name, out of fold, and ranks the
values by their tail probability.
"""

import argparse
import shutil
import sqlite3
import string
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import latentdb
from timing import once

SHARE, PLAIN = 0.005, 0.01
UNITS = (2.20462, 1 / 2.54, 1.609344, 0.3048, 5.0, 1 / 7.3)
"""Pounds, inches, kilometres and metres; and two that latentdb does not know."""


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def f1_score(right, claimed, true):
    return f"{2 * right / (claimed + true):.3f}"


def voted(dirty):
    """The rival: each value gives way to a majority, among the rows that agree in the one other
    column that does so most often."""
    mended = dirty.copy()
    for column in dirty:
        votes = []
        for other in dirty.columns.drop(column):
            groups = dirty.groupby(other)[column]
            size, best = groups.transform("size"), groups.transform(lambda x: x.mode().iloc[0])
            majority = 2 * (best == dirty[column]).groupby(dirty[other]).transform("sum") > size
            agreement = ((best == dirty[column]) & (size > 2)).mean()
            votes.append((agreement, best.where(majority & (size > 2), dirty[column])))
        agreement, vote = max(votes, key=lambda pair: pair[0])
        mended[column] = vote if agreement > 0.8 else dirty[column]
    return mended


def hospital(folder, threads):
    path = folder / "hospital/dirty.csv.gz"
    dirty, clean = (
        pd.read_csv(one, dtype=str, na_filter=False)
        for one in (path, path.with_name("clean.csv.gz"))
    )

    def repair():
        with tempfile.TemporaryDirectory() as scratch:
            model = latentdb.fit(path, threads=threads)
            model.fill(path, repair=0.5, details=True, output=(out := Path(scratch, "out.csv")))
            return pd.read_csv(out, dtype=str, na_filter=False)

    def row(name, seconds, mended, flagged):
        wrong = dirty.to_numpy() != clean.to_numpy()
        right = flagged & wrong & (mended.to_numpy() == clean.to_numpy())
        scores = (f1_score(n.sum(), flagged.sum(), wrong.sum()) for n in (flagged & wrong, right))
        return [name, flagged.sum(), *scores, f"{seconds:.1f} s"]

    seconds, ours = once(repair)
    flags = ours.reindex(columns=dirty.columns + "_error_probability", fill_value="") != ""
    their_seconds, theirs = once(lambda: voted(dirty))
    rows = [
        row("latentdb: fit, then repair at 0.5", seconds, ours[dirty.columns], flags.to_numpy()),
        row(
            "A vote by the best single column", their_seconds, theirs, (theirs != dirty).to_numpy()
        ),
    ]
    return markdown(["hospital", "Flagged", "Detection F1", "Repair F1", "Time"], rows)


def false_alarms(folder, threads):
    rows = []
    for name in ("hospital", "beers"):
        model = latentdb.fit(folder / name / "clean.csv.gz", threads=threads, max_seconds=2)
        chances = model.surprises(10**6)["error_probability"]
        rows.append([name, len(chances), (chances >= 0.5).sum(), (chances >= 0.9).sum()])
    return markdown(["Corrected table", "Values", "At 0.5 or more", "At 0.9 or more"], rows)


def misspelt(word, rng):
    at, letter = rng.integers(len(word)), rng.choice(list(string.ascii_lowercase))
    ways = [letter, "", letter + word[at]]
    slips = [word[:at] + way + word[at + 1 :] for way in ways]
    slips.append(word[:at] + word[at : at + 2][::-1] + word[at + 2 :])
    return str(rng.choice([slip for slip in slips if slip.strip() and slip != word]))


def planted(frame, classes, numbers, seed):
    """The frame with errors, and the kind of each by row and column."""
    rng, frame, kinds = np.random.default_rng(seed), frame.copy(), {}
    for column in (*classes, *numbers):
        known = frame[column].dropna()
        usable = known.index[known != 0] if column in numbers else known.index
        whole, unit = column in numbers and (known % 1 == 0).all(), rng.choice(UNITS)
        values = frame[column].astype(object)
        for turn, row in enumerate(rng.choice(usable, round(SHARE * len(known)), replace=False)):
            old = known[row]
            if column in numbers:
                kind, factor = ("another unit", unit) if turn % 2 else ("ten times", 10)
                values[row] = round(old * factor, None if whole else 2)
            elif turn % 2 and isinstance(old, str):
                kind, values[row] = "typo", misspelt(old, rng)
            else:
                kind, values[row] = "swapped", rng.choice(known[known != old].to_numpy())
            if values[row] != old:
                kinds[row, column] = kind
        frame[column] = values.infer_objects()
    return frame, pd.Series(kinds)


def rival_tails(frame, classes, numbers, threads):
    import lightgbm

    text = [name for name in frame if name in classes or frame[name].dtype.kind not in "if"]
    frame, tails = frame.astype(dict.fromkeys(text, "category")), {}
    settings = {"verbose": -1, "num_threads": threads, "lambda_l2": 1}
    for column in (*classes, *numbers):
        known = frame[frame[column].notna()]
        x, y = known.drop(columns=column), known[column]
        found, folds = np.zeros(len(y)), np.random.default_rng(0).integers(3, size=len(y))
        if column in classes:
            # Classes of under 20 rows are one class, whose chance they share.
            sizes = y.map(y.value_counts()).to_numpy(int)
            y = pd.factorize(np.where(sizes >= 20, y.cat.codes, -1))[0]
            task = {"objective": "multiclass", "num_class": y.max() + 1, "max_delta_step": 1}
        else:
            y, task = y.to_numpy(float), {"objective": "regression"}
        for fold in range(3):
            asked = folds == fold
            trees = lightgbm.train(settings | task, lightgbm.Dataset(x[~asked], y[~asked]), 100)
            answers = trees.predict(x[asked], num_threads=threads)
            if column in classes:
                own = answers[np.arange(len(answers)), y[asked], None]
                found[asked] = answers.sum(axis=1, where=answers <= own)
            else:
                found[asked] = y[asked] - answers
        if column in numbers:
            ranks = pd.Series(found).rank().to_numpy() / (len(found) + 1)
            found = 2 * np.minimum(ranks, 1 - ranks)
        else:
            found *= np.where(sizes >= 20, 1, sizes / max((sizes < 20).sum(), 1))
        tails[column] = pd.Series(found, known.index)
    return pd.DataFrame(tails).stack().dropna()


def compared(name, source, table, key, joined, kinds, classes, numbers, threads):
    """`joined` is the rival's table, whose index is the key."""
    length = 2 * len(kinds)

    def listed():
        return latentdb.fit(source, threads=threads, max_seconds=10).surprises(length, table=table)

    seconds, ours = once(listed)
    places = pd.MultiIndex.from_arrays([ours[key].astype(int), ours["column"]])
    their_seconds, tails = once(lambda: rival_tails(joined, classes, numbers, threads))
    plain = kinds.index[tails[kinds.index] < PLAIN]
    theirs, hits = tails.nsmallest(length).index, places.isin(kinds.index)
    sure = ours["error_probability"] >= 0.9
    return [
        [
            *(name, len(kinds), "latentdb", f"{plain.isin(places).mean():.0%}", hits.sum()),
            *(f"{ours['error_probability'].sum():.0f}", f"{hits[sure].sum()} of {sure.sum()}"),
            f"{seconds:.0f} s",
        ],
        [
            *(
                "",
                "",
                "LightGBM",
                f"{plain.isin(theirs).mean():.0%}",
                theirs.isin(kinds.index).sum(),
            ),
            *("", "", f"{their_seconds:.0f} s"),
        ],
    ]


def wide(path, threads, seed):
    frame = pd.read_csv(path)
    frame.index += 1
    classes = [name for name in frame if frame[name].dtype.kind not in "if"]
    numbers = [name for name in frame if name not in classes]
    dirty, kinds = planted(frame, classes, numbers, seed)
    source = {"rows": dirty.rename_axis("id")}
    return compared(path.parent.name, source, "rows", "id", dirty, kinds, classes, numbers, threads)


def f1(folder, threads, seed):
    classes = ["constructorId", "statusId", "positionText"]
    numbers = [
        "grid",
        "position",
        "points",
        "laps",
        "milliseconds",
        "fastestLap",
        "fastestLapSpeed",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(folder / "f1/f1.sqlite", path := Path(scratch, "f1.sqlite"))
        with closing(sqlite3.connect(path)) as database, database:
            results, races, drivers = (
                pd.read_sql(f"SELECT * FROM {name}", database, index_col=f"{name[:-1]}Id")
                for name in ("results", "races", "drivers")
            )
            dirty, kinds = planted(results, classes, numbers, seed)
            for row, column in kinds.index:
                value = np.array(dirty.at[row, column]).item()
                database.execute(
                    f"UPDATE results SET {column} = ? WHERE resultId = ?", (value, int(row))
                )
        joined = dirty.drop(columns=["time", "fastestLapTime"])
        joined = joined.join(races[["year", "round", "circuitId"]], "raceId")
        joined = joined.join(drivers["nationality"], "driverId")
        return compared("f1", path, "results", "resultId", joined, kinds, classes, numbers, threads)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["hospital", "clean", "diamonds", "f1"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    folder, settings = given.folder, (given.threads, given.seed)
    if "hospital" in given.only:
        print(hospital(folder, given.threads), end="\n\n", flush=True)
    if "clean" in given.only:
        print(false_alarms(folder, given.threads), end="\n\n", flush=True)
    runs = {
        "diamonds": lambda: wide(folder / "diamonds/diamonds.csv.gz", *settings),
        "health-insurance": lambda: wide(folder / "health-insurance/wives.csv.gz", *settings),
        "f1": lambda: f1(folder, *settings),
    }
    if rows := [row for name, run in runs.items() if name in given.only for row in run()]:
        header = ["Data", "Planted", "Method", "Plain errors listed", "All errors listed"]
        print(
            markdown([*header, "Sum of probabilities", "Planted among those at 0.9", "Time"], rows)
        )
        print(
            f"\nA list is twice as long as the errors. The rival gives a plain one under {PLAIN}."
        )


if __name__ == "__main__":
    main()
