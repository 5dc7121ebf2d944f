"""SQL on real databases beside DuckDB, and how often the intervals of aggregates hold.

Usage: python benchmarks/sql.py DATA [--only northwind chinook f1 intervals]
"""

import argparse
import logging
import random
import re
import sqlite3
import statistics
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import sqlglot

import latentdb
from timing import timed

DATABASES = ("northwind", "chinook", "f1")
RANDOM_QUERIES = 60
TYPES = {
    "INT": "BIGINT",
    "DATETIME": "TIMESTAMP",
    "DATE": "DATE",
    "CHAR|TEXT": "VARCHAR",
    "BLOB": "BLOB",
    "": "DOUBLE",
}
BLANKED = {
    "diamonds/diamonds.csv.gz": ("price", ["color", "clarity", "cut, color", "round(carat, 1)"]),
    "health-insurance/wives.csv.gz": (
        "whrswk",
        ["education, region", "race, kidslt6, hhi", "round(experience)"],
    ),
    "chinook/chinook.sqlite Track": ("Milliseconds", ["GenreId", "AlbumId"]),
    "northwind/northwind.sqlite Orders": (
        "Freight",
        ["CustomerID", "ShipCountry", "EmployeeID, ShipVia"],
    ),
    "f1/f1.sqlite results": ("laps", ["raceId", "driverId", "constructorId"]),
}
"""For each table, the column to blank and the ways to group its rows."""
MOST_ROWS = 10_000
SEEDS = 1, 2, 3, 4


def opened(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True))


def in_duckdb(path: Path) -> tuple[duckdb.DuckDBPyConnection, list[tuple[str, str, str, str]]]:
    """The database with its declared types, read without latentdb, and its foreign keys."""
    peer, keys = duckdb.connect(), []
    with opened(path) as source:
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in source.execute(tables).fetchall():
            fields = source.execute(f'PRAGMA table_info("{table}")').fetchall()
            columns, casts = {}, []
            for _, name, declared, *_ in fields:
                kind = next(TYPES[key] for key in TYPES if re.search(key, declared.upper()))
                columns[name] = pa.array(
                    v for (v,) in source.execute(f'SELECT "{name}" FROM "{table}" NOT INDEXED')
                )
                casts.append(f'"{name}"::{kind} AS "{name}"')
            peer.from_arrow(pa.table(columns)).project(", ".join(casts)).create(f'"{table}"')
            own = source.execute(f'PRAGMA foreign_key_list("{table}")')
            keys += [(table, column, parent, to or column) for _, _, parent, column, to, *_ in own]
    return peer, keys


def written_queries(name: str) -> list[str]:
    text = Path(__file__).with_name("sql_queries.sql").read_text()
    return text.split(f"-- {name}\n")[1].split("\n\n")[0].splitlines()


def random_queries(peer, keys, rng: random.Random) -> Iterator[str]:
    """Joins along foreign keys, with filters, groups and windows over columns without nulls."""

    def full_columns(table: str) -> dict[str, str]:
        rows = peer.table(f'"{table}"')
        counts = rows.aggregate("COUNT(*), COUNT(COLUMNS(*))").fetchall()[0]
        found = zip(rows.columns, map(str, rows.types), counts[1:], strict=True)
        return {name: kind for name, kind, n in found if n == counts[0] > 0 and kind != "BLOB"}

    full = {table: full_columns(table) for key in keys for table in (key[0], key[2])}
    keys = [key for key in keys if key[1] in full[key[0]] and key[0] != key[2]]
    while True:
        tables = [rng.choice(keys)[0]]
        source = f'"{tables[0]}" t0'
        for _ in range(rng.randrange(3)):
            if onward := [key for key in keys if key[0] in tables and key[2] not in tables]:
                child, column, parent, to = rng.choice(onward)
                join, alias = rng.choice(["", "LEFT", "RIGHT", "FULL"]), f"t{len(tables)}"
                on = f't{tables.index(child)}."{column}" = {alias}."{to}"'
                source += f' {join} JOIN "{parent}" {alias} ON {on}'
                tables.append(parent)
        columns = {
            f't{at}."{c}"': (t, c, kind)
            for at, t in enumerate(tables)
            for c, kind in full[t].items()
        }
        a, b, tested = rng.choices(list(columns), k=3)
        number = rng.choice(
            [c for c, (*_, kind) in columns.items() if kind in ("BIGINT", "DOUBLE")] or ["1"]
        )
        table, column, _ = columns[tested]
        values = peer.sql(
            f'SELECT DISTINCT "{column}"::VARCHAR FROM "{table}" ORDER BY 1'
        ).fetchall()
        value = rng.choice(values)[0].replace("'", "''")
        rows = f"FROM {source} WHERE {tested} {rng.choice(['=', '<>', '<', '>='])} '{value}'"
        # A query of a link table alone merges equal rows.
        is_links = all((t, c) in (key[:2] for key in keys) for t, c, _ in columns.values())
        select = "SELECT DISTINCT" if is_links else "SELECT"
        yield rng.choice([
            f"{select} {a}, {b}, {number} * 2 {rows}",
            f"SELECT DISTINCT {a}, {b} {rows} ORDER BY ALL LIMIT 20",
            f"SELECT {a}, COUNT(*), SUM({number}), AVG({number}), MAX({b}) {rows} GROUP BY 1",
            f"SELECT {a} {rows} GROUP BY 1 HAVING COUNT(DISTINCT {b}) > 1",
            f"{select} {a}, dense_rank() OVER (PARTITION BY {b} ORDER BY {number}) {rows}",
            f"SELECT COUNT(*), MIN(x) FROM (SELECT {a} AS x {rows} "
            f"EXCEPT SELECT {a} {rows} AND {number} > 9)",
        ])  # fmt: skip


def are_equal(ours: pd.DataFrame, theirs: pd.DataFrame, ordered: bool) -> bool:
    """The same rows, each certain. Sums of decimals may differ in their last bits."""

    def comparable(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("number", "timedelta"), float))
        order = (
            frame.round(dict.fromkeys(frame.select_dtypes(float), 6)).sort_values(list(frame)).index
        )
        return (frame if ordered else frame.loc[order]).reset_index(drop=True)

    try:
        rows = ours.drop(columns="probability")
        pd.testing.assert_frame_equal(
            comparable(rows), comparable(theirs), check_dtype=False, rtol=1e-9
        )
    except AssertionError:
        return False
    return bool((ours["probability"] == 1).all())


def beside_duckdb(data: Path, name: str) -> Iterator[tuple[str, ...]]:
    path = data / name / f"{name}.sqlite"
    model = latentdb.fit(path, model="bias", iterations=1, calibrate=False)
    peer, keys = in_duckdb(path)
    generated = random_queries(peer, keys, random.Random(0))
    sets = {
        "written": written_queries(name),
        "random": [next(generated) for _ in range(RANDOM_QUERIES)],
    }
    for kind, queries in sets.items():
        equal, times = 0, []
        for sql in queries:
            their_seconds, theirs = timed(lambda sql=sql: peer.sql(sql).df())
            seconds, ours = timed(lambda sql=sql: model.query(sql, data=path, missing=0))
            ordered = bool(sqlglot.parse_one(sql, dialect="duckdb").args.get("order"))
            equal += (same := are_equal(ours, theirs, ordered))
            times.append((their_seconds, seconds))
            if not same or seconds > 2 * their_seconds + 0.02:
                logging.error("%s: %s", f"{1e3 * seconds:.0f} ms" if same else "Differs", sql)
        medians = (f"{1e3 * statistics.median(own):.1f} ms" for own in zip(*times, strict=True))
        quick = sum(ours <= 2 * theirs + 0.02 for theirs, ours in times)
        yield name, f"{len(queries)} {kind}", str(equal), *medians, str(quick)


def imputed(given: pd.DataFrame, column: str, rng: np.random.Generator) -> np.ndarray:
    """The rival's worlds: LightGBM's prediction plus a held-out error, drawn for each blank."""
    x = given.drop(columns=column)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    y, known = given[column].to_numpy(), np.flatnonzero(given[column].notna())
    errors, guesses = [], []
    for held in np.array_split(rng.permutation(known), 5):
        rows = np.setdiff1d(known, held)
        trees = lightgbm.train({"verbose": -1}, lightgbm.Dataset(x.iloc[rows], y[rows]))
        guesses.append(trees.predict(x))
        errors.append(y[held] - guesses[-1][held])
    drawn = np.mean(guesses, axis=0)[:, None] + rng.choice(np.concatenate(errors), (len(y), 400))
    return np.where(np.isnan(y)[:, None], drawn, y[:, None])


def covered(truth: pd.DataFrame, column: str, groupings: list[str], seed: int):
    """A fifth of one column is blanked. For each group that has a blank, which intervals hold."""
    rng = np.random.default_rng(seed)
    truth = truth.sample(min(len(truth), MOST_ROWS), random_state=seed, ignore_index=True)
    blank = rng.random(len(truth)) < 0.2
    given = truth.assign(**{column: truth[column].mask(blank)})
    model = latentdb.fit({"t": given}, target=column, max_seconds=60)
    worlds, peer = pd.DataFrame(imputed(given, column, rng)), duckdb.connect()
    peer.register("t", truth.assign(blank=blank))
    for keys in groupings:
        name = f"concat_ws('/', {keys}) AS name"
        select = f"SELECT {name}, SUM({column}) AS sum, AVG({column}) AS avg FROM t GROUP BY 1"
        true = peer.sql(f"{select} HAVING bool_or(blank)").df().set_index("name")
        found = model.query(select, data={"t": given}).set_index("name").loc[true.index]
        sums = worlds.groupby(peer.sql(f"SELECT {name} FROM t").df()["name"]).sum().loc[true.index]
        ends = {n: (true[n], found[f"{n}_lower"], found[f"{n}_upper"]) for n in true}
        ends["rival"] = true["sum"], sums.quantile(0.05, axis=1), sums.quantile(0.95, axis=1)
        held = {n: own.between(low - 1e-6, high + 1e-6) for n, (own, low, high) in ends.items()}
        yield pd.DataFrame(held).assign(keys=keys)


def intervals(data: Path) -> Iterator[tuple[str, ...]]:
    for source, (column, groupings) in BLANKED.items():
        file, _, table = source.partition(" ")
        if table:
            with opened(data / file) as database:
                truth = pd.read_sql(f"SELECT * FROM {table}", database).dropna(axis=1)
        else:
            truth = pd.read_csv(data / file)
        held = pd.concat(part for seed in SEEDS for part in covered(truth, column, groupings, seed))
        for keys, own in held.groupby("keys", sort=False):
            shares = (f"{own[name].mean():.0%}" for name in ("sum", "avg", "rival"))
            yield f"{Path(file).parent}: {column}", keys, str(len(own)), *shares


def show(header: tuple[str, ...], rows: Iterator[tuple[str, ...]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=[*DATABASES, "intervals"], default=[*DATABASES, "intervals"]
    )
    options = parser.parse_args()
    logging.getLogger("latentdb").setLevel(logging.ERROR)
    if names := [name for name in options.only if name in DATABASES]:
        header = (
            "Database",
            "Queries",
            "Equal to DuckDB's",
            "DuckDB, median",
            "latentdb, median",
            "Within twice DuckDB's time and 20 ms",
        )
        show(header, (row for name in names for row in beside_duckdb(options.data, name)))
    if "intervals" in options.only:
        show(
            (
                "Column",
                "Grouped by",
                "Groups",
                "SUM in its interval",
                "AVG in its interval",
                "SUM by LightGBM's imputations",
            ),
            intervals(options.data),
        )
