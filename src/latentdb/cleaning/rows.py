"""All the values of one of the user's tables, judged together."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from latentdb.answers.values import class_values, like_column
from latentdb.cleaning.channel import Column, Verdicts, judge
from latentdb.cleaning.dependencies import deciding, peculiar
from latentdb.columns import Classes, Numbers, Predictor, Target
from latentdb.columns.checking import out_of_fold
from latentdb.features.view import View, is_date
from latentdb.kernels import threads
from latentdb.likelihoods import sigmoid
from latentdb.tables import Floats, Ints, Records
from latentdb.tables.mixed import as_strings, put, single
from latentdb.tables.records import matching_rows

SECONDS = 1.0
"""How hard the fits of one column try."""
SUSPECT = 0.25
"""The odds of being wrong from which a value may be blamed for the rest of its row."""
SWAPPED = 0.5
"""A column is taken to have at least this many swapped classes for each error of a typical one."""
FEW_EDITS = 5
"""Fewer misspellings than this say nothing about those of other columns."""
FIGURE = re.compile(r"[-+<>≤≥]?[\w.]*\d[\w.+]*")
"""The part of a stray word that may be a number. A bound such as <5 or 100+ stays none."""
UNJUDGED = Verdicts(np.zeros(0), np.zeros(0))


@dataclass(frozen=True, eq=False)
class Checked:
    """One column's values, stray words included, with what is believed of each."""

    target: Target
    rows: Ints
    column: Column
    predictor: Predictor
    fit: Classes | Numbers
    verdicts: Verdicts = UNJUDGED

    def spread(self, values: Any, blank: Any) -> Any:
        """For all rows of the table."""
        whole = np.full(len(self.target.records), blank, np.asarray(values).dtype)
        whole[self.rows] = values
        return whole

    def observed(self, at: Ints) -> list[Any]:
        """Some of the values. Classes are text, as labels are everywhere."""
        records, rows = self.target.records, self.rows[at]
        strays = records.suspects.get(self.target.column, {})
        values = self.shown(records.rows[self.target.column].take(rows))
        return [strays.get(*pair) for pair in zip(rows.tolist(), values, strict=True)]

    def shown(self, values: Any) -> list[Any]:
        return (as_strings(values) if self.target.cells.kind == "classes" else values).to_pylist()

    def tails(self) -> Floats:
        """The chance of a value as extreme as each, or of a class that is no likelier."""
        fit, codes = self.fit, self.column.codes
        if isinstance(fit, Classes):
            own, named = fit.chance(codes), fit.chances[:, :-1]
            return (named.sum(axis=1, where=named <= own[:, None]) + fit.chances[:, -1]).clip(0, 1)
        x = self.target.numbers[self.rows]
        half = 0.5 if fit.whole else 0.0
        return np.nan_to_num(2 * np.minimum(fit.cdf(x + half), fit.sf(x - half))).clip(0, 1)

    def likely(self, at: Ints) -> pa.Array:
        """For some of the values, in the column's type."""
        target, found = self.target, self.verdicts.likely[at]
        own = single(target.records.rows[target.column])
        if target.is_numeric:
            return like_column(found, own)
        return class_values(own, target.labels, found)


def _checked(target: Target, seed: int) -> Checked:
    return with_fit(target, *out_of_fold(target, SECONDS, seed=seed))


def with_fit(target: Target, rows: Ints, fit: Any, predictor: Predictor) -> Checked:
    """Some values, beside what was expected of them without a look at each."""
    strays, own = target.records.suspects.get(target.column, {}), target.records.rows[target.column]
    if not target.is_numeric:
        # An id that names a row of another table is not misspelt, however like a commoner one.
        spelt = target.cells.kind == "classes" and not _always_joins(target)
        labels = target.cells.domains[-1].labels if spelt else ()
        return Checked(target, rows, Column(target.labels[rows], labels), predictor, fit)
    column = _numbers(target.numbers[rows], list(strays.values()), own)
    if strays:
        rows = np.append(rows, more := np.array(list(strays)))
        fit = type(fit).joined([fit, predictor.distribution(target.view, more)])
    return Checked(target, rows, column, predictor, fit)


def _always_joins(target: Target) -> bool:
    records = target.records
    return any(
        (matching_rows(records, key, target.view.records[key.table]) >= 0)[target.known].all()
        for key in records.references
        if key.columns == (target.column,) and key.table in target.view.records
    )


def _numbers(values: Floats, strays: list[str], like: Any) -> Column:
    """The values and then the stray words. A word such as "12 oxnces" is judged by its figure."""
    numbers, amounts = np.unique(values), not is_date(like.type)
    if not strays:
        return Column(numbers.searchsorted(values), (), numbers, amounts)
    distinct, places = np.unique(strays, return_inverse=True)
    words = [((amounts and FIGURE.search(word)) or [str(word)])[0] for word in distinct]
    figures = pd.to_numeric(pd.Series(words), errors="coerce").to_numpy(float)
    usable = amounts & (figures >= numbers[0]) & (figures <= numbers[-1])
    numbers = np.union1d(numbers, figures[usable])
    texts = as_strings(like_column(numbers, like)).to_pylist()
    for word, figure, is_number in zip(words, figures, usable, strict=True):
        texts.append(texts[numbers.searchsorted(figure)] if is_number else word)
    codes = np.append(numbers.searchsorted(values), len(numbers) + places)
    return Column(codes, texts, numbers, amounts)


def _typed_alike(found: Sequence[Checked]) -> list[Checked]:
    """Each column learns which slips are usual from the others too."""
    edits = threads.each(lambda own: own.column.spelling.edits, found)
    usual = sum(edits, Counter[int]())
    return [
        replace(own, column=replace(own.column, elsewhere=usual - made))
        if (usual - made).total() >= FEW_EDITS
        else own
        for own, made in zip(found, edits, strict=True)
    ]


def _judged(own: Checked, groups: Mapping[str, Ints], least: float = 0.0) -> Checked:
    others = [one[own.rows] for name, one in groups.items() if name != own.target.column]
    chosen = deciding(groups[own.target.column][own.rows], others)
    verdicts = judge(own.column, own.fit, [others[at] for at in chosen], least)
    wrong, strays = verdicts.probability, own.column.strays[own.column.codes]
    excused = np.max([0 * wrong, *(peculiar(wrong, one) for one in others)], axis=0) * ~strays
    odds = verdicts.odds * (1 - excused).clip(1e-6) / (1 + verdicts.odds * excused)
    return replace(own, verdicts=replace(verdicts, odds=odds))


def _misspelt(own: Checked) -> Any:
    column = own.column
    return ((column.spelling.real < 0.5) | column.strays)[column.codes]


def _groups(view: View, records: Records, columns: Sequence[Checked]) -> dict[str, Ints]:
    """The columns that rows may agree in. A misspelt value agrees with none."""
    keys = (name for key in records.references for name in key.columns)
    groups = {name: view.groups(records.name, name) for name in (*records.keys, *keys)}
    for own in columns:
        groups[own.target.column] = own.spread(np.where(_misspelt(own), -1, own.column.codes), -1)
    return groups


def with_likely(view: View, name: str, changes: Sequence[tuple[Checked, Ints]]) -> View:
    records = view.records[name]
    rows, codes = records.rows, dict(records.codes)
    for own, at in changes:
        column = own.target.column
        values = put(rows[column], own.rows[at], own.likely(at))
        rows = rows.set_column(rows.column_names.index(column), column, values)
        if column in codes and not own.target.is_numeric:
            codes[column] = codes[column].copy()
            codes[column][own.rows[at]] = own.verdicts.likely[at]
    tables = view.records | {name: replace(records, rows=rows, codes=codes)}
    return View(view.database, list(tables.values()))


def _asked_again(own: Checked, view: View, changed: Any) -> Checked:
    """With the fit's opinion of the rows whose other values have changed."""
    at, order = np.flatnonzero(changed[own.rows]), np.arange(len(own.rows))
    order[at] = len(order) + np.arange(len(at))
    parts: Any = [own.fit, own.predictor.distribution(view, own.rows[at])]
    return replace(own, fit=type(own.fit).joined(parts).take(order))


def _supposing(
    view: View, found: Sequence[Checked], mended: Any, names: Iterable[str]
) -> list[Checked]:
    """The verdicts once some values, of shape (columns, rows), have given way to likely ones."""
    table = found[0].target.table
    places = [np.flatnonzero(own[one.rows]) for own, one in zip(mended, found, strict=True)]
    view = with_likely(view, table, list(zip(found, places, strict=True)))
    groups, changes = {name: view.groups(table, name) for name in names}, mended.sum(axis=0)
    least = SWAPPED * float(np.median([own.verdicts.probability.mean() for own in found]))

    def again(at: int) -> Checked:
        return _judged(_asked_again(found[at], view, changes > mended[at]), groups, least)

    return threads.each(again, range(len(found)))


def _evidence(found: Sequence[Checked], blamed: Any) -> Floats:
    """For each row, the log-pseudolikelihood of its values if the blamed one is wrong."""
    total = np.zeros(blamed.shape[1])
    for own, wrong in zip(found, blamed, strict=True):
        chances = own.verdicts.chance * np.where(wrong[own.rows], own.verdicts.probability, 1)
        total[own.rows] += np.log(chances.clip(1e-300)) * ~own.column.strays[own.column.codes]
    return total


def _either(first: Checked, second: Checked, weights: Floats) -> Checked:
    """`weights` are the chances, by row, of what the second supposes."""
    a, b, weights = first.verdicts, second.verdicts, weights[first.rows]
    wrong = (1 - weights) * a.probability, weights * b.probability
    right = (1 - weights) / (1 + a.odds) + weights / (1 + b.odds)
    likely = np.where(wrong[1] > wrong[0], b.likely, a.likely)
    return replace(first, verdicts=Verdicts((wrong[0] + wrong[1]) / right, likely))


def check(view: View, name: str, columns: Sequence[str], seed: int = 0) -> list[Checked]:
    """Each value's verdict.

    One wrong value makes the others in its row look wrong. So each of a row's two chief suspects
    is mended in turn, beside its misspellings, and the others are judged again. The suspects then
    share the blame by how well the row hangs together without each.
    """
    found = threads.each(lambda column: _checked(Target(view, name, column), seed), columns)
    found = _typed_alike(found)
    groups = _groups(view, view.records[name], found)
    found = threads.each(lambda own: _judged(own, groups), found)
    odds = np.stack([own.spread(own.verdicts.odds, 0) for own in found])
    if len(found) == 1 or not (odds > SUSPECT).any():
        return found
    misspelt = np.stack([own.spread(_misspelt(own), False) for own in found]) & (odds > 1)
    odds[misspelt] = 0
    ranks = np.argsort(np.argsort(-odds, axis=0), axis=0)
    chief = (ranks == 0) & (odds > SUSPECT)
    other = (ranks == 1) & (odds > SUSPECT / 10) & chief.any(axis=0)
    first = _supposing(view, found, misspelt | chief, groups)
    if not other.any():
        return first
    second = _supposing(view, found, misspelt | other, groups)
    weights = other.any(axis=0) * sigmoid(_evidence(second, other) - _evidence(first, chief))
    return [_either(*pair, weights) for pair in zip(first, second, strict=True)]
