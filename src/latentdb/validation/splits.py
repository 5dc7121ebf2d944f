"""Hiding cells from a fit, in the way that the cells to be predicted are absent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentdb.tables import Cells, Database, Ints, Table, distinct
from latentdb.validation.gaps import Runs, runs_of
from latentdb.validation.mirrors import Mirrors

Selection = Callable[[Cells], Any]
"""Tells of each cell whether it is among some."""

MOST_MASKED = 2_000_000
"""Counts are held out by masking, unless that adds more blanks than this and than they list."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The cells that are held out of one table."""

    listed: Table
    """The observations among them."""
    training: Table
    share: float
    """Their share of all cells."""
    zeroed: bool
    """Whether the fit took them for unlisted zeros, and so any unlisted zero could be one."""
    among: Selection | None = None
    """Which cells they are, where that is known of the unlisted ones too."""
    apart: Selection | None = None
    """Cells that an outer test has held out, and that are therefore not known to be zero."""


@dataclass(frozen=True, eq=False)
class Holdout:
    training: Database
    held_out: tuple[HeldOut, ...]

    def alone(self, at: int) -> "Holdout":
        """The split of one table."""
        return Holdout(Database(self.training.tables[at : at + 1]), self.held_out[at : at + 1])


def fold_of(cells: Cells, folds: int, seed: int) -> Ints:
    """By a hash, which costs nothing for unlisted cells and keeps a cell's repeats together."""
    mixed = np.full(cells.shape[1], hash((seed, folds)) % 2**64, np.uint64)
    for labels in cells:
        mixed += labels.astype(np.uint64)
        for shift in (31, 27):
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(shift)
    return ((mixed >> np.uint64(33)) % np.uint64(folds)).astype(np.int32)


def _in_runs(cells: Cells, runs: Runs) -> Cells:
    """Half of the runs along a key count as one cell each, and so are held out whole."""
    firsts = cells.copy()
    firsts[runs.key] -= cells[runs.key] % runs.length
    return np.where(fold_of(firsts, 2, seed=-1) == 0, firsts, cells)


def all_cells(table: Table, among: Selection) -> Cells:
    """The selected ones of all cells that the table does not list."""
    parts = [table.blanks[:, :0]]
    for box in table.boxes:
        for start in range(0, box.size, 1 << 20):
            cells = box.cells(start, start + (1 << 20))
            parts.append(cells[:, among(cells)])
    cells = np.concatenate(parts, axis=1)
    return np.ascontiguousarray(cells[:, ~table.mentions(cells)])


def _keep_labels(database: Database, held_out: list[Any]) -> None:
    """Give back an observation for each label that would otherwise have none."""
    seen = {name: np.zeros(len(domain), bool) for name, domain in database.domains.items()}

    def note(table: Table, rows: Any) -> None:
        for domain, labels in zip(table.domains, table.cells[:, rows], strict=True):
            seen[domain.name][labels] = True

    for table, rows in zip(database.tables, held_out, strict=True):
        note(table, ~rows)
    for table, rows in zip(database.tables, held_out, strict=True):
        for domain, labels in zip(table.domains, table.cells, strict=True):
            stranded = np.flatnonzero(rows & ~seen[domain.name][labels])
            if len(stranded):
                chosen = stranded[np.unique(labels[stranded], return_index=True)[1]]
                # A cell goes back with all its repeats.
                given = stranded[np.isin(table.index.find(table.cells[:, stranded]), chosen)]
                rows[given] = False
                note(table, given)


def hide(
    database: Database,
    fold: int,
    folds: int,
    seed: int,
    outer: Holdout | None = None,
    only: Table | None = None,
    least: int = 0,
    by_relation: bool = True,
) -> Holdout:
    """Hide one fold of all cells, of all tables or of `only` one.

    `outer` is the split that gave this database, if one did. A table that would hide fewer than
    `least` cases has fewer and larger folds, down to three. A fact's mirror image is held out with
    it; without `by_relation`, only where the whole table is mirrored.
    """

    def parts(table: Table) -> int:
        false = np.count_nonzero(table.values == 0) if table.kind == "facts" else 0
        cases = (
            min(false, len(table) - false) if table.unlisted == "unknown" and false else len(table)
        )
        return min(folds, max(int(cases) // least, 3)) if least else folds

    def selection(table: Table) -> Selection:
        keys, own = (
            len(table.keys) - (table.kind == "classes"),
            fold if only in (None, table) else -1,
        )
        # An entity's attributes are held out independently, so each is scored given the others.
        salt = 1000 * database.tables.index(table) if keys == 1 else 0
        if only is None and (runs := runs_of(table)):
            return lambda cells: fold_of(_in_runs(cells, runs), parts(table), seed) == own
        mirrors, count = Mirrors.of(table), parts(table)
        if mirrors and (by_relation or mirrors.whole):
            return lambda cells: fold_of(mirrors.as_one(cells), count, seed) == own
        return lambda cells: fold_of(cells[:keys], count, seed + salt) == own

    selections = list(map(selection, database.tables))
    rows = [among(table.cells) for among, table in zip(selections, database.tables, strict=True)]
    rows = [own & ~own.all() for own in rows]  # No table is left empty.
    # The share of facts that was drawn tells what they stand for better than the one aimed at.
    shares = [
        own.mean() if table.kind == "facts" and own.any() else (fold < parts(table)) / parts(table)
        for table, own in zip(database.tables, rows, strict=True)
    ]
    _keep_labels(database, rows)
    apart = (
        [one.among if one.zeroed else None for one in outer.held_out]
        if outer
        else [None] * len(rows)
    )
    held_out = tuple(map(_split, database.tables, rows, shares, selections, apart))
    return Holdout(replace(database, tables=tuple(one.training for one in held_out)), held_out)


def _split(
    table: Table, rows: Any, share: float, among: Selection, apart: Selection | None
) -> HeldOut:
    listed, training = table.take(rows), table.take(~rows)
    masked = table.kind != "facts" and table.size * share <= max(MOST_MASKED, 2 * len(table))
    if table.unlisted == "zero" and masked:
        zeros = all_cells(table, among)
        listed = _with_zeros(listed, zeros)
        blanks = np.concatenate([table.blanks, distinct(listed.cells, table.shape)[0]], axis=1)
        training = replace(training, blanks=blanks)
    return HeldOut(listed, training, share, table.unlisted == "zero" and not masked, among, apart)


def _with_zeros(table: Table, zeros: Cells) -> Table:
    count = zeros.shape[1]
    return replace(
        table,
        cells=np.concatenate([table.cells, zeros], axis=1),
        values=np.append(table.values, np.zeros(count)),
        weights=None if table.weights is None else np.append(table.weights, np.ones(count)),
        columns={},
    )


def given_holdout(training: Database, held: Database) -> Holdout:
    """A split that the user made. Both are over the same domains."""
    held_out, given = [], {table.name: table for table in held.tables}
    for table in training.tables:
        listed = given.get(table.name, table.take(np.arange(0)))
        if table.unlisted == "zero":
            listed = listed.take(table.index.find(listed.cells) < 0)
        share = len(listed) / (len(listed) + len(table))
        held_out.append(HeldOut(listed, table, share, table.unlisted == "zero"))
    return Holdout(training, tuple(held_out))
