"""Reads real tables with no options, and checks the roles of their columns and the keys found.

python benchmarks/inputs.py DATA [--only f1,chinook] [--fit]

Each database is also exported as a folder of CSV files, whose keys should be the declared ones.
The expected roles are model-labelled. The status is 1 if a role or a key is wrong.
"""

import argparse
import csv
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import latentdb as ldb

FILES = {
    **{n: f"{n}/{n}.sqlite" for n in ("f1", "northwind", "chinook", "cora", "mutagenesis")},
    "diamonds": "diamonds/diamonds.csv.gz",
    "hospital": "hospital/dirty.csv.gz",
    "beers": "beers/dirty.csv.gz",
}
# For some tables of each: the columns of numbers, those of classes or dates, and those of truths.
ROLES = {
    "f1": {
        "results": ("grid position points laps milliseconds fastestLapSpeed", "positionText", ""),
        "races": ("year round", "circuitId date", ""),
        "drivers": ("", "nationality dob", ""),
    },
    "northwind": {
        "Order Details": ("UnitPrice Quantity Discount", "", ""),
        "Orders": ("Freight", "CustomerID ShipVia OrderDate ShipPostalCode ShipCountry", ""),
        "Products": ("UnitPrice UnitsInStock", "SupplierID CategoryID", "Discontinued"),
    },
    "chinook": {
        "Track": ("Milliseconds Bytes UnitPrice", "AlbumId MediaTypeId GenreId", ""),
        "Invoice": ("Total", "CustomerId InvoiceDate BillingCountry BillingPostalCode", ""),
    },
    "cora": {"paper": ("", "topic", "")},
    "mutagenesis": {
        "atom": ("charge", "molecule_id element atype", ""),
        "bond": ("", "btype", ""),
        "molecule": ("logp lumo", "", "ind1 inda mutagenic"),
    },
    "diamonds": {"diamonds": ("carat depth table price x y z", "cut color clarity", "")},
    "hospital": {"dirty": ("score sample", "provider_number city state zip phone condition", "")},
    "beers": {"dirty": ("abv ibu", "style brewery_id city state", "")},
}
KINDS = ("measurements", "classes", "facts")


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


def roles(database: ldb.Database, name: str) -> tuple[set, set]:
    """The expected and the found kind of each column."""
    expected = {
        (table, column, kind)
        for table, groups in ROLES[name].items()
        for kind, columns in zip(KINDS, groups, strict=True)
        for column in columns.split()
    }
    return expected, {
        (one.name, column, database.table(table).kind)
        for one in database.records
        for column, table in one.tables.items()
    }


def keys(database: ldb.Database) -> tuple[set, set]:
    records = database.records
    foreign = {(one.name, key.columns, key.table) for one in records for key in one.references}
    return {(one.name, one.keys) for one in records}, foreign


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default=",".join(FILES))
    parser.add_argument("--fit", action="store_true", help="also time the default fit of each")
    given, wrong = parser.parse_args(), []
    print("| Data | Roles | Roles, as CSV | Primary keys | Foreign keys | Undeclared keys | Time |")
    print("|---|---|---|---|---|---|---|")
    for name in given.only.split(","):
        path, began = given.data / FILES[name], time.perf_counter()
        database = ldb.fit(path).database if given.fit else ldb.read(path)
        seconds, pairs, extra = time.perf_counter() - began, [roles(database, name)], set()
        if path.suffix == ".sqlite":
            with tempfile.TemporaryDirectory() as folder:
                declared, exported = export(path, Path(folder)), ldb.read(folder)
            pairs += [roles(exported, name), *zip(declared, keys(exported), strict=True)]
            extra = set().union(*keys(exported)) - set().union(*declared)
        wrong += [*extra, *(one for expected, found in pairs for one in expected - found)]
        cells = [f"{len(expected & found)} of {len(expected)}" for expected, found in pairs]
        cells += [len(extra)] if len(cells) > 1 else [""] * 4
        print("|", " | ".join(map(str, [name, *cells, f"{seconds:.2f} s"])), "|", flush=True)
    sys.exit(f"Wrong: {wrong}" if wrong else 0)


if __name__ == "__main__":
    main()
