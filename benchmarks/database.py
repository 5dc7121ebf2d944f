"""Measure fits of whole databases, and `extend`, and print a Markdown table.

Usage: python benchmarks/database.py DATA [--only chinook aifb movies extend] [--postgres URL]

`--only extend-auto` repeats `extend` with no model named, which takes several minutes more.
With --postgres, Chinook is copied into a schema of its own there, which is dropped at the end.
"""

import argparse
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import latentdb
from latentdb.readers import read_cells
from timing import once

Row = tuple[str, str, str]
"""What was measured, the result, and what it is compared with."""

JOIN = """
    SELECT DISTINCT a.ArtistId FROM PlaylistTrack p
    JOIN Track_AlbumId t ON p.TrackId = t.TrackId JOIN Album a ON t.AlbumId = a.AlbumId
    WHERE p.PlaylistId = '17'
"""
RECIPE = {"model": "complex", "rank": 128, "likelihood": "softmax"}


def rows_of(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", quoting=3, dtype=str, na_filter=False)


def cells_of(model: Any, frame: pd.DataFrame, table: str | None = None) -> Any:
    return read_cells(frame, model.database.table(table), model.database.options)[1]


def fit_command(source: Any, output: Path) -> tuple[float, Any]:
    command = [sys.executable, "-m", "latentdb", "fit", str(source), "-o", str(output)]
    seconds, done = once(lambda: subprocess.run(command, capture_output=True, text=True))
    if done.returncode:
        sys.exit(done.stderr)
    return seconds, latentdb.load(output)


def hide_in_chinook(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Delete a tenth of the playlists' tracks, and blank a tenth of the genres. Return both."""
    with closing(sqlite3.connect(path)) as connection, connection:
        listed, genres = (
            pd.read_sql(query, connection).sample(frac=0.1, random_state=0)
            for query in ("SELECT * FROM PlaylistTrack", "SELECT TrackId, GenreId FROM Track")
        )
        connection.executemany(
            "DELETE FROM PlaylistTrack WHERE PlaylistId = ? AND TrackId = ?", listed.values.tolist()
        )
        connection.executemany(
            "UPDATE Track SET GenreId = NULL WHERE TrackId = ?", genres[["TrackId"]].values.tolist()
        )
    return listed.astype(str), genres.astype(str)


def playlist_hits(model: Any, hidden: pd.DataFrame) -> tuple[float, float]:
    """hits@10 of the model and of popularity. True tracks are no rivals, and ties share ranks."""
    answerer, cells = model.answerer("PlaylistTrack"), cells_of(model, hidden, "PlaylistTrack")
    cells, table = np.ascontiguousarray(cells[:, (cells >= 0).all(axis=0)]), answerer.table
    true = np.hstack([table.cells, cells])
    rivals = np.tile(np.bincount(table.cells[1], minlength=table.shape[1]), (table.shape[0], 1))
    own = rivals[tuple(cells)][:, None]
    rivals[tuple(true)] = -1
    popular = 1 + ((rivals[cells[0]] > own) + (rivals[cells[0]] == own) / 2).sum(axis=1)
    ranks = answerer.ranks(cells, 1, true)
    return np.sum(ranks <= 10) / len(hidden), np.sum(popular <= 10) / len(hidden)


@contextmanager
def copied_to(address: str, path: Path) -> Iterator[str]:
    """The URL of a copy of a SQLite file on a PostgreSQL server."""
    import sqlalchemy as sa

    schema, tables = f"latentdb_{uuid.uuid4().hex}", sa.MetaData()
    url = sa.make_url(address).set(drivername="postgresql+psycopg")
    url = url.update_query_dict({"options": f"-csearch_path={schema}"})
    source, target = (
        sa.create_engine(u, poolclass=sa.NullPool) for u in (f"sqlite:///{path}", url)
    )
    tables.reflect(source)
    with source.connect() as old, target.begin() as new:
        new.exec_driver_sql(f"CREATE SCHEMA {schema}")
        for table in tables.sorted_tables:
            rows = old.execute(table.select()).mappings().all()
            for column in table.columns:
                column.type = column.type.as_generic()
            table.create(new)
            new.execute(table.insert(), list(map(dict, rows)))
    try:
        yield url.render_as_string(hide_password=False)
    finally:
        with target.begin() as new:
            new.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")


def chinook(data: Path, postgres: str | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copyfile(data / "chinook/chinook.sqlite", f"{folder}/chinook.sqlite"))
        listed, genres = hide_in_chinook(path)
        seconds, model = fit_command(path, path.with_suffix(".ldb"))
        yield "Chinook: `latentdb fit`, no options", f"{seconds:.0f} s", ""
        own, popular = playlist_hits(model, listed)
        yield (
            "Chinook: hits@10 for a playlist's tracks",
            f"{own:.3f}",
            f"the most popular tracks: {popular:.3f}",
        )
        filled = model.predict(table="Track_GenreId").set_index("TrackId")["GenreId"]
        right = filled[genres["TrackId"]].to_numpy() == genres["GenreId"].to_numpy()
        yield "Chinook: accuracy of hidden genres", f"{right.mean():.3f}", ""
        seconds, joined = once(lambda: model.query(JOIN))
        yield "Chinook: a three-table join", f"{len(joined)} rows in {seconds:.2f} s", ""
        if postgres:
            with copied_to(postgres, path) as url:
                other = fit_command(url, path.with_suffix(".copy.ldb"))[1]
            pair = [
                np.concatenate([frame["probability"] for frame in frames])
                for frames in (
                    (
                        m.predict(listed, table="PlaylistTrack").fillna(0),
                        m.predict(table="Track_GenreId"),
                    )
                    for m in (model, other)
                )
            ]
            gap = np.abs(pair[0] - pair[1]).max()
            yield "Chinook: largest difference in probability from PostgreSQL", f"{gap:.2g}", ""


def aifb(data: Path) -> Iterator[Row]:
    files = [data / "aifb/aifb_stripped.nt.gz", data / "aifb/labels_train.tsv.gz"]
    seconds, model = once(lambda: latentdb.fit(files))
    test = rows_of(data / "aifb/labels_test.tsv.gz")
    right = (
        model.predict(test[["person"]], table="labels_train")["affiliation"] == test["affiliation"]
    )
    found = f"{right.mean():.3f} ({right.sum()} of {len(test)}), fitted in {seconds:.0f} s"
    yield "AIFB: accuracy on the test labels", found, ""


def movies(data: Path, seconds: float = 60) -> Iterator[Row]:
    """Both fits have the same time. Films without a rating are known to the joint one alone."""
    ratings = rows_of(data / "movietweetings/ratings.tsv.gz").drop(columns="timestamp")
    test = ratings.sample(frac=0.2, random_state=0)
    train = ratings.drop(test.index)
    test = test[test["user"].isin(train["user"])]
    others = {name: data / f"movietweetings/{name}.tsv.gz" for name in ("genres", "movies")}
    errors = [
        latentdb.fit(tables, max_seconds=seconds)
        .predict(test, table="ratings")["expected"]
        .to_numpy()
        - test["rating"].to_numpy(float)
        for tables in ({"ratings": train, **others}, {"ratings": train})
    ]
    counts = test["movie"].map(train["movie"].value_counts()).fillna(0).to_numpy()
    for name, rows in (("one or two ratings", (counts > 0) & (counts < 3)), ("any", counts > 0)):
        joint, alone = (np.sqrt(np.mean(error[rows] ** 2)) for error in errors)
        found = f"{joint:.3f} on {rows.sum():,}"
        yield f"MovieTweetings: RMSE on films with {name}", found, f"ratings alone: {alone:.3f}"


def mrr(model: Any, facts: pd.DataFrame, true: pd.DataFrame) -> float:
    """Filtered, in both directions. A fact with a label that the model lacks counts as 0."""
    asked, known = (cells_of(model, frame) for frame in (facts, true))
    asked, known = (np.ascontiguousarray(c[:, (c >= 0).all(axis=0)]) for c in (asked, known))
    ranks = np.concatenate([model.answerer().ranks(asked, key, known) for key in (0, 2)])
    return float(np.sum(1 / ranks) / (2 * len(facts)))


def newcomers(data: Path) -> tuple[pd.DataFrame, ...]:
    """CoDEx-S's training facts without 5% of its entities and with them, then its other facts."""
    train, *held = (rows_of(data / f"codex-s/{n}.tsv.gz") for n in ("train", "valid", "test"))
    entities = pd.Series(np.unique(train[["subject", "object"]]))
    new = entities.sample(frac=0.05, random_state=0).tolist()
    return tuple(
        facts[facts[["subject", "object"]].isin(new).any(axis=1) == theirs]
        for facts in (train, pd.concat(held))
        for theirs in (False, True)
    )


def extend(data: Path, name: str, options: dict[str, Any]) -> Iterator[Row]:
    old, new, old_test, new_test = parts = newcomers(data)
    true, first = pd.concat(parts), latentdb.fit(old, **options)
    quick, extended = once(lambda: latentdb.extend(first, new))
    slow, refitted = once(lambda: latentdb.fit(pd.concat([old, new]), **options))
    own, best = (mrr(model, new_test, true) for model in (extended, refitted))
    yield f"{name}: MRR on new entities", f"{own:.3f}", f"a refit: {best:.3f}"
    yield f"{name}: time", f"{quick:.2f} s", f"a refit: {slow:.1f} s"
    before, after = (m.predict(old_test)["probability"] for m in (first, extended))
    moved = f"{(before - after).abs().mean():.4f}, of {before.mean():.3f}"
    yield f"{name}: mean change in the probability of old test facts", moved, ""
    before, after = (mrr(model, old_test, true) for model in (first, extended))
    yield f"{name}: MRR on old entities", f"{after:.3f}", f"before: {before:.3f}"


def main() -> None:
    works = {
        "chinook": lambda: chinook(arguments.data, arguments.postgres),
        "aifb": lambda: aifb(arguments.data),
        "movies": lambda: movies(arguments.data),
        "extend": lambda: extend(arguments.data, "Extending ComplEx on CoDEx-S", RECIPE),
        "extend-auto": lambda: extend(arguments.data, "Extending the default on CoDEx-S", {}),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=works, default=list(works)[:-1])
    parser.add_argument("--postgres", metavar="URL")
    arguments = parser.parse_args()
    print("| Work | Measured | Compared with |\n|---|---|---|")
    for name in arguments.only:
        for row in works[name]():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
