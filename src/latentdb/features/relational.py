"""What can be said of a row: its values, and those of its parents, children and siblings.

A feature is a small description that a model file can hold. Its values come from a `View`, so
they follow the data when rows are added.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from latentdb.features.vectors import Factor
from latentdb.features.view import View, group_numbers, take
from latentdb.tables import Floats, Ints

Place = tuple[str, str]
"""A table and one of its columns."""
ROW = -1
"""In place of a foreign key: the row itself."""


@dataclass(frozen=True)
class Value:
    """One of the row's own columns."""

    table: str
    column: str
    form: Literal["number", "month", "weekday", "hour", "group", "label"] = "number"
    """A `group` numbers the distinct values, and `label` tells whether the class is that one."""
    label: int = 0

    def reads(self, view: View) -> set[Place]:
        return {(self.table, self.column)}

    def of(self, view: View, rows: Ints) -> Floats:
        if self.form in ("group", "label"):
            grouped = self.form == "group"
            records = view.records[self.table]
            codes = view.groups(self.table, self.column) if grouped else records.codes[self.column]
            codes = take(codes, rows, -1)
            return np.where(codes < 0, np.nan, codes if grouped else codes == self.label)
        numbers = take(view.numbers(self.table, self.column), rows)
        if self.form == "month":
            return numbers % 365.2425 // (365.2425 / 12) + 1
        if self.form == "weekday":  # 1970 began on a Thursday.
            return (np.floor(numbers) + 3) % 7
        return numbers % 1 * 24 if self.form == "hour" else numbers


@dataclass(frozen=True)
class Join:
    """Rows of two tables match where these foreign keys of theirs, or `ROW`, name the same rows."""

    table: str
    own: tuple[int, ...]
    other: str
    theirs: tuple[int, ...]

    def reads(self, view: View) -> set[Place]:
        return {
            place
            for table, references in ((self.table, self.own), (self.other, self.theirs))
            for key in (view.records[table].references[at] for at in references if at != ROW)
            for place in [*((table, c) for c in key.columns), *((key.table, c) for c in key.to)]
        }

    def groups(self, view: View) -> tuple[Ints, Ints, int]:
        """For each side's rows a number that matching rows share, or -1; and how many there are."""

        def ends(table: str, at: int) -> Ints:
            return np.arange(view.length(table)) if at == ROW else view.parents(table, at)

        def numbered() -> tuple[Ints, Ints, int]:
            pairs = zip(self.own, self.theirs, strict=True)
            both = group_numbers(
                [np.r_[ends(self.table, a), ends(self.other, b)] for a, b in pairs]
            )
            length = view.length(self.table)
            return both[:length], both[length:], int(both.max(initial=-1)) + 1

        return view.shared(self, numbered)


@dataclass(frozen=True)
class Parent:
    """A feature of the row that a foreign key refers to."""

    table: str
    reference: int
    inner: "Feature"

    def reads(self, view: View) -> set[Place]:
        join = Join(self.table, (self.reference,), self.inner.table, (ROW,))
        return join.reads(view) | self.inner.reads(view)

    def of(self, view: View, rows: Ints) -> Floats:
        return self.inner.of(view, take(view.parents(self.table, self.reference), rows, -1))


@dataclass(frozen=True)
class Aggregate:
    """A statistic of the matching rows of another table. Without such rows it is blank."""

    join: Join
    statistic: Literal["count", "mean", "sum", "min", "max", "spread"]
    inner: "Feature | None" = None

    @property
    def table(self) -> str:
        return self.join.table

    def reads(self, view: View) -> set[Place]:
        return self.join.reads(view) | (self.inner.reads(view) if self.inner else set())

    def of(self, view: View, rows: Ints) -> Floats:
        own = take(self.join.groups(view)[0], rows, -1)
        return take(view.shared(self, lambda: self._by_group(view)), own)

    def _by_group(self, view: View) -> Floats:
        _, groups, size = self.join.groups(view)
        values = everywhere(self.inner, view) if self.inner else np.ones(len(groups))
        known = (groups >= 0) & ~np.isnan(values)
        groups, values = groups[known], values[known]
        counts = np.bincount(groups, minlength=size).astype(float)
        counts[counts == 0] = np.nan
        if self.statistic in ("min", "max"):
            least = self.statistic == "min"
            found = np.full(size, np.inf if least else -np.inf)
            (np.minimum if least else np.maximum).at(found, groups, values)
            return np.where(counts > 0, found, np.nan)
        means = np.bincount(groups, values, size) / counts
        if self.statistic == "spread":
            return np.sqrt(np.bincount(groups, (values - means[groups]) ** 2, size) / counts)
        return means if self.statistic == "mean" else means * counts


@dataclass(frozen=True)
class Siblings:
    """The other rows of the table with the same value in a column, such as a foreign key."""

    table: str
    column: str
    statistic: Literal["count", "mean", "excess", "rank"]
    """The `excess` is the row's value less their mean, and the `rank` how many of them are less."""
    inner: "Feature | None" = None

    def reads(self, view: View) -> set[Place]:
        return {(self.table, self.column)} | (self.inner.reads(view) if self.inner else set())

    def of(self, view: View, rows: Ints) -> Floats:
        return take(view.shared(self, lambda: self._by_row(view).astype(np.float32)), rows)

    def _by_row(self, view: View) -> Floats:
        groups = view.groups(self.table, self.column)
        values = everywhere(self.inner, view) if self.inner else np.ones(len(groups))
        known = (groups >= 0) & ~np.isnan(values)
        if self.statistic == "rank":
            places = np.unique(values[known], return_inverse=True)[1]
            starts = groups[known].astype(np.int64) * len(groups)
            ordered, ranks = np.sort(starts + places), np.full(len(groups), np.nan)
            ranks[known] = ordered.searchsorted(starts + places) - ordered.searchsorted(starts)
            return ranks
        own, size = np.where(known, values, 0), groups.max(initial=0) + 1
        others = take(np.bincount(groups[known], minlength=size).astype(float), groups) - known
        if self.statistic == "count":
            return others
        sums = take(np.bincount(groups[known], own[known], size).astype(float), groups) - own
        means = sums / np.where(others > 0, others, np.nan)
        return means if self.statistic == "mean" else values - means


Feature = Value | Parent | Aggregate | Siblings | Factor


def source(feature: Feature) -> Value | None:
    """The column of the row or of an ancestor that it is, unless it sums up several rows."""
    while isinstance(feature, Parent):
        feature = feature.inner
    return feature if isinstance(feature, Value) else None


def everywhere(feature: Feature, view: View) -> Floats:
    return feature.of(view, np.arange(view.length(feature.table)))


def matrix(features: "tuple[Feature, ...] | list[Feature]", view: View, rows: Ints) -> Floats:
    """Shape (rows, features), as float32 with NaN for blanks."""
    values = np.empty((len(features), len(rows)), np.float32)
    for at, feature in enumerate(features):
        values[at] = np.clip(feature.of(view, rows), -1e30, 1e30)
    return np.ascontiguousarray(values.T)
