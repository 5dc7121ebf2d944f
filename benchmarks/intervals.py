"""Whether 90% intervals hold: `python benchmarks/intervals.py DATA_FOLDER`. It needs LightGBM.

A tenth of the cells are set aside, and the default fit sees the rest. The peer is conformalized
quantile regression (Romano, Patterson and Candès, 2019) with LightGBM, on out-of-fold statistics of
each label and each pair of labels. Both sides' intervals for counts are cut to whole numbers. For a
column of a table, the peer has the row's number, its other columns, and those of joined rows.
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import latentdb
from columns import Problem
from latentdb.fitted.quantiles import interval
from latentdb.metrics import rmse
from latentdb.tables import Table, pack
from latentdb.validation.samples import ValidationSample, validation_sample
from latentdb.validation.splits import hide

DATA = {
    "nyc-taxi": ("counts", {}),
    "collegemsg": ("counts", {}),
    "covid-serology": ("cells", {}),
    "movietweetings": ("ratings", {"keys": ["user", "movie"]}),
}
COLUMNS = {"diamonds": "price", "f1": "results.grid"}
F1 = """
    SELECT results.*, year, round, circuitId, qualifying.position AS qualified FROM results
    JOIN races USING (raceId) LEFT JOIN qualifying USING (raceId, driverId)
    GROUP BY resultId ORDER BY results.rowid
"""
SEED, FOLDS, MOST_ROWS = 7, 5, 300_000


def statistics(known: ValidationSample, cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The number, mean and deviation of the known values that share some keys with each cell."""
    x, w, keys, columns = known.values, known.weights, range(len(shape)), [*cells]
    for group in (list(group) for size in keys[1:] for group in combinations(keys, size)):
        both = pack(np.hstack([known.cells[group], cells[group]]), [shape[key] for key in group])
        theirs, ours = np.split(pd.factorize(both)[0], [len(x)])
        listed, count, total, squares = (
            np.bincount(theirs, values, len(both))[ours] for values in (x != 0, w, w * x, w * x * x)
        )
        mean = total / np.where(count > 0, count, np.nan)
        columns += [listed, count, mean, np.sqrt(np.abs(squares / (count + 1e-9) - mean**2))]
    return np.stack(columns, axis=1, dtype=np.float32)


def peer(known: ValidationSample, cells: np.ndarray, shape: tuple[int, ...], threads: int) -> list:
    rng = np.random.default_rng(SEED)
    folds, parts = rng.integers(2 * FOLDS, size=len(known.values)), []
    for fold in range(2 * FOLDS):
        own = known.take(rng.permutation(np.flatnonzero(folds == fold))[: MOST_ROWS // FOLDS // 2])
        others = known.take(np.flatnonzero(folds != fold))
        parts.append((statistics(others, own.cells, shape), own.values, own.weights))
    span = known.values.min(), known.values.max()
    return list(np.clip(conformalized(parts, statistics(known, cells, shape), threads), *span))


def conformalized(parts: list[tuple], asked: np.ndarray, threads: int) -> list:
    """Each part has features, values and weights. One stops the trees early, and another widens
    or narrows their interval to 90%."""
    (checked, x, w), stopping = parts[:2]
    training, ends = [np.concatenate(part) for part in zip(*parts[2:], strict=True)], []
    for level in (0.05, 0.95):
        settings = {"objective": "quantile", "alpha": level, "num_threads": threads, "verbose": -1}
        sets = [lightgbm.Dataset(a, b, weight=c) for a, b, c in (training, stopping)]
        stop = lightgbm.early_stopping(20, verbose=False)
        trees = lightgbm.train(settings, sets[0], 300, sets[1:], callbacks=[stop])
        ends.append([trees.predict(rows, num_threads=threads) for rows in (checked, asked)])
    misses = np.maximum(ends[0][0] - x, x - ends[1][0])
    margin = np.quantile(misses, 0.9, weights=w, method="inverted_cdf")
    return [ends[0][1] - margin, ends[1][1] + margin]


def every_known(table: Table) -> ValidationSample:
    """The listed cells, and a weighted sample of the unlisted zeros."""
    listed = ValidationSample.of(table)
    if table.unlisted == "unknown":
        return listed
    drawn = table.sample(count := min(table.size, 1_000_000), np.random.default_rng(SEED))
    zeros = drawn[:, ~table.mentions(drawn)]
    return ValidationSample(
        np.hstack([listed.cells, zeros]),
        np.append(listed.values, np.zeros(zeros.shape[1])),
        np.append(listed.weights, np.full(zeros.shape[1], table.size / count)),
    )


def fifths(by: np.ndarray, inside: np.ndarray, weights: np.ndarray) -> str:
    """The lowest and the highest coverage of five equal parts. Ties fall at random."""
    order = np.lexsort((np.random.default_rng(SEED).random(len(by)), by))
    parts = (5 * (weights[order].cumsum() - weights[order] / 2) / weights.sum()).astype(int)
    shares = np.bincount(parts, (inside * weights)[order]) / np.bincount(parts, weights[order])
    return f"{np.nanmin(shares):.1%} to {np.nanmax(shares):.1%}"


def compare(
    title: str, ours: np.ndarray, theirs: np.ndarray, x: np.ndarray, weights: np.ndarray, *by
) -> None:
    for side, (lower, upper) in {"latentdb": ours, "LightGBM": theirs}.items():
        inside = (lower <= x) & (x <= upper)
        width = np.average(np.maximum(upper - lower, 0), weights=weights)
        # Gneiting and Raftery's (2007) interval score, which a narrow interval that misses loses.
        misses = np.maximum(lower - x, 0) + np.maximum(x - upper, 0)
        score = width + 20 * np.average(misses, weights=weights)
        parts = ("" if own is None else fifths(own, inside, weights) for own in by)
        fields = title, side, f"{np.average(inside, weights=weights):.1%}", *parts
        print(f"| {' | '.join(fields)} | {width:.4g} | {score:.4g} |", flush=True)


def measure_column(name: str, folder: Path, scratch: Path, options: dict) -> None:
    """In f1, a row's support is the number of its driver's results."""
    rng, (table, _, column) = np.random.default_rng(SEED), COLUMNS[name].rpartition(".")
    if table:
        problem = Problem.of(folder / name / f"{name}.sqlite", scratch)
        problem.blank(table, column, rng)
        with closing(sqlite3.connect(problem.path)) as db:
            frame = pd.read_sql(F1, db)
    else:
        problem, table = Problem({name: pd.read_csv(folder / name / f"{name}.csv.gz")}), name
        problem.blank(table, column, rng)
        frame = problem.tables[name]
    rows, true = problem.rows(table, column), problem.truth[table, column].to_numpy(float)
    source = problem.path or frame
    answers = latentdb.fit(source, target=COLUMNS[name], **options).predict(table=COLUMNS[name])
    assert len(answers) == len(rows), "The column must have no blanks of its own."

    x, others = frame[column].to_numpy(float), frame.drop(columns=column).reset_index()
    for text in others.select_dtypes(exclude="number"):  # Trees split classes best in this order.
        values = frame.groupby(text)[column]
        others[text] = values.transform("mean").where(values.transform("size") > 50)
    features = others.to_numpy(np.float32)
    folds = np.array_split(rng.permutation(np.flatnonzero(~np.isnan(x))), 2 * FOLDS)
    parts = [(features[own], x[own], np.ones(len(own))) for own in folds]
    theirs = conformalized(parts, features[rows], options["threads"])
    sides = answers[["lower", "upper"]].to_numpy().T, np.clip(theirs, np.nanmin(x), np.nanmax(x))
    support = frame.groupby("driverId").transform("size").to_numpy()[rows] if problem.path else None
    by = answers["expected"].to_numpy(), support
    compare(f"{name}: {column}", *sides, true, np.ones(len(rows)), *by)


def measure(name: str, folder: Path, options: dict) -> list[str]:
    """Prints the rows about intervals, and returns the row about outliers."""
    file, reading = DATA[name]
    split = hide(latentdb.read(folder / name / f"{file}.tsv.gz", **reading), 0, 10, SEED)
    (table,), model = split.training.tables, latentdb.fit(split.training, **options)
    answerer = model.answerer()
    test = validation_sample(split.held_out[0], answerer, SEED)
    z = answerer.scores(test.cells)
    ours = interval(answerer, z, test.cells)
    theirs = peer(every_known(table), test.cells, table.shape, options["threads"])
    groups = {name: np.ones(len(z), bool)}
    if table.kind == "counts":
        theirs = np.ceil(theirs[0] - 1e-6), np.floor(theirs[1] + 1e-6)
        likely = answerer.distribution(z, test.cells).sf(0) > 0.1
        found = f"{np.count_nonzero(test.values[likely]):,} are not"
        groups[f"The same, {likely.sum():,} cells over 0.1 likely not to be zero; {found}"] = likely
    counts = zip(table.domains, test.cells, strict=True)
    support = np.min([model.label_counts[domain][labels] for domain, labels in counts], axis=0)
    for title, rows in groups.items():
        sides = (np.array(ends)[:, rows] for ends in (ours, theirs))
        compare(title, *sides, test.values[rows], test.weights[rows], z[rows], support[rows])

    # One value in a thousand has its decimal point three places out, or is a code such as 9999.
    rng, values = np.random.default_rng(SEED), table.values.copy()
    wrong = rng.choice(len(table), len(table) // 1000, replace=False)
    values[wrong] = np.where(rng.random(len(wrong)) < 0.5, 9999, 1000 * values[wrong])
    spoilt = latentdb.fit(latentdb.Database((replace(table, values=values),)), **options)
    before, after = (
        rmse(test.values, one.answerer().unseen(test.cells), test.weights)
        for one in (model, spoilt)
    )
    return [name, f"{before:.4g}", f"{after:.4g}", f"{after / before - 1:+.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    parser.add_argument("--only", nargs="+", choices=DATA | COLUMNS, default=[*DATA, *COLUMNS])
    parser.add_argument("--seconds", type=float, default=25, help="the limit of each fit")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    options = {"max_seconds": given.seconds, "threads": given.threads}
    print("| Data | Method | Covered | In each fifth by size | By support | Mean width | Score |")
    print("|---|---|--:|--:|--:|--:|--:|")
    rows = [measure(name, given.folder, options) for name in given.only if name in DATA]
    with tempfile.TemporaryDirectory() as scratch:
        for name in filter(COLUMNS.__contains__, given.only):
            measure_column(name, given.folder, Path(scratch), options)
    print("\n| Data | RMSE | With one gross outlier in 1,000 | Change |\n|---|--:|--:|--:|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
