"""Exports SQLite databases as folders of CSV files, and compares the keys found with theirs.

python benchmarks/keys.py DATA [--only f1,chinook]
"""

import argparse
import csv
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import latentdb as ldb

NAMES = ("f1", "chinook", "northwind", "cora", "mutagenesis")


def export(path: Path, folder: Path) -> tuple[set, set]:
    """Writes each table that has rows, and gives the declared primary and foreign keys."""
    primary, foreign = set(), set()
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
        ask = connection.execute
        for (name,) in ask("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            cursor = ask(f'SELECT * FROM "{name}"')
            if name.startswith("sqlite_") or not (rows := cursor.fetchall()):
                continue
            with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerow(column[0] for column in cursor.description)
                plain = ([v.hex() if isinstance(v, bytes) else v for v in row] for row in rows)
                csv.writer(file).writerows(plain)
            key = ask("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name])
            primary.add((name, tuple(column for (column,) in key)))
            links = (
                'SELECT group_concat("from"), "table" FROM pragma_foreign_key_list(?) GROUP BY id'
            )
            foreign |= {(name, tuple(own.split(",")), to) for own, to in ask(links, [name])}
    return primary, foreign


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default=",".join(NAMES))
    given = parser.parse_args()
    print("| Database | Primary keys found | Foreign keys found | Found but not declared |")
    print("|---|---|---|---|")
    for name in given.only.split(","):
        with tempfile.TemporaryDirectory() as folder:
            primary, foreign = export(given.data / name / f"{name}.sqlite", Path(folder))
            records = ldb.read(folder).records
        keys = {(one.name, one.keys) for one in records}
        links = {(one.name, key.columns, key.table) for one in records for key in one.references}
        extra = sorted(f"{key[0]}.{','.join(key[1])}" for key in keys - primary | links - foreign)
        print(
            f"| {name} | {len(keys & primary)} of {len(primary)} | "
            f"{len(links & foreign)} of {len(foreign)} | {', '.join(extra) or 'None'} |"
        )


if __name__ == "__main__":
    main()
