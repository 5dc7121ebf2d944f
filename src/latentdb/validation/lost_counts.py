"""Blanks in a table of counts that has no row for a zero.

There a row may itself show that something was counted, so that only its number is lost. Or the rows
may mark cells that nobody observed, which can be zero. Where the blanks lie tells which.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentdb.fitted import Answerer, Calibrator, Member
from latentdb.fitted.errors import AboveZero
from latentdb.tables import Database, Floats, Table, distinct
from latentdb.validation.intervals import FEWEST_CASES, Tested, learn_errors, tested_cases
from latentdb.validation.scoring import Validation
from latentdb.validation.splits import Holdout

MOST_JUDGED = 20_000
NEARLY_ALL = 0.8
"""The share of blanks that must seem to be lost counts. A model misses some of those."""
CASES_FOR_A_KNOT, MOST_KNOTS = 100, 12


def with_lost_counts(
    database: Database,
    calibrators: Sequence[Calibrator],
    holdouts: Sequence[Holdout],
    members: Sequence[Sequence[Member]],
    validation: Validation,
) -> list[Calibrator]:
    """The calibrators, with `Errors.above_zero` where blanks are lost counts."""
    found = list(calibrators)
    for at, (table, own) in enumerate(zip(database.tables, calibrators, strict=True)):
        rows_are_events = table.unlisted == "zero" and table.blanks.size and table.values.all()
        if own.errors and own.errors.counts and rows_are_events and not table.columns:
            tested = tested_cases(holdouts, members, validation, at)
            if _lie_like_rows(table, tested[0][0].recalibrated(own)) and not _in_blocks(table):
                found[at] = replace(
                    own, errors=replace(own.errors, above_zero=_learnt(table, tested))
                )
    return found


def _learnt(table: Table, tested: Sequence[Tested]) -> AboveZero | None:
    """From the held-out counts that are not zero."""
    tested = [
        (own, cases.take(rows := np.flatnonzero(cases.values)), means[rows])
        for own, cases, means in tested
    ]
    x, means = np.hstack([[cases.values, means] for _, cases, means in tested])
    if len(x) < FEWEST_CASES:
        return None
    excess = _excess(means, x)
    errors = learn_errors(table, [(*one[:2], AboveZero.raised(one[2], excess)) for one in tested])
    return AboveZero(excess, replace(errors, untested=())) if errors else None


def _excess(means: Floats, x: Floats) -> Floats:
    knots = int(np.clip(len(x) // CASES_FOR_A_KNOT, 1, MOST_KNOTS))
    bins = np.array_split(means.argsort(), knots)
    return np.array([[means[own].mean(), (x - means)[own].mean()] for own in bins]).T.copy()


def _in_blocks(table: Table) -> bool:
    """Whether, along some key, blanks have more blanks beside them than counts."""
    count, cells = table.blanks.shape[1], np.hstack([table.blanks, table.cells])

    def crowded(key: int) -> bool:
        lines = distinct(np.delete(cells, key, axis=0), np.delete(table.shape, key).tolist())[1]
        blank, every = (np.bincount(own)[lines[:count]] for own in (lines[:count], lines))
        return bool((blank - 1).sum() > (every - blank).sum())

    return len(cells) < 2 or any(map(crowded, range(len(cells))))


def _lie_like_rows(table: Table, trial: Answerer) -> bool:
    """A lost count lies at a cell in proportion to its chance not to be zero, and an unobserved
    cell anywhere. The likelihood of their mixture is concave, so its slope tells where it peaks."""
    cells = table.blanks[:, :: 1 + table.blanks.shape[1] // MOST_JUDGED].copy()
    ratios = trial.distribution(trial.scores(cells), cells).sf(0) * table.size / len(table)
    return bool(np.sum((ratios - 1) / (1 + NEARLY_ALL * (ratios - 1))) > 0)
