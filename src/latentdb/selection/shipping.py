"""The calibrators of the model that is shipped, from those of its trials."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentdb.fitted import Answerer, Calibrator, Member, answerers
from latentdb.selection.ensembles.combining import Choice
from latentdb.selection.search import Search
from latentdb.tables import Database, Table
from latentdb.training.job import Trained
from latentdb.validation.calibration import FEWEST_ABOVE, calibrated, carried_over
from latentdb.validation.intervals import learn_errors, with_errors
from latentdb.validation.lost_counts import with_lost_counts
from latentdb.validation.missing import missing_share
from latentdb.validation.samples import ValidationSample, with_top

MOST_COMPARED, TOP_COMPARED = 20_000, 5000
"""To compare a refit's scores with its trial's: the unknown cells that are drawn, and the unlisted
ones that are taken from the top of its ranking."""


def shipped_calibrators(
    database: Database,
    members: Sequence[Member],
    final: Trained,
    choice: Choice | None,
    search: Search,
) -> list[Calibrator]:
    found, calibrate = list(final.calibrators), search.request.calibrate
    checked = [False] * len(found)
    if choice:
        tried = list(choice.validation.calibrators)
        if calibrate:
            checked = list(map(bool, choice.validation.metrics))
            tried = with_errors(database, search.holdouts, choice.members, choice.validation)
            tried = with_lost_counts(
                database, tried, search.holdouts, choice.members, choice.validation
            )
        found = [
            replace(trial, scales=own.scales) if known else replace(own, weights=trial.weights)
            for own, trial, known in zip(found, tried, checked, strict=True)
        ]
    found = [replace(one, reranker=one.reranker and one.reranker.averaged()) for one in found]
    for at, answerer in enumerate(answerers(database, members, found)):
        table, numbers = answerer.table, answerer.table.kind in ("counts", "measurements")
        if choice and answerer.calibrator.knots is not None:
            found[at] = _for_facts(answerer, at, choice, search)
        elif table.kind == "facts" and table.unlisted == "unknown" and calibrate:
            found[at] = replace(found[at], knots=_base_rate(table))
        elif numbers and not checked[at] and answerer.likelihood.has_spread:
            found[at] = _from_own_errors(answerer, calibrate)
    return found


def _from_own_errors(answerer: Answerer, calibrate: bool) -> Calibrator:
    """Without held-out cells, the spread of an interval comes from the cells that were fitted."""
    table = answerer.table
    some = ValidationSample.of(table.take(np.arange(0, len(table), math.ceil(len(table) / 2003))))
    own = calibrated([(answerer, some)])
    if not calibrate or table.unlisted == "zero":
        return own
    means = answerer.unseen(some.cells, some.columns)
    return replace(own, errors=learn_errors(table, [(answerer, some, means)]))


def _base_rate(table: Table) -> np.ndarray:
    """One knot, at Jeffreys' estimate, for a table with too few true or false rows to tell more."""
    true = np.average(table.values, weights=table.weights) * len(table)
    return np.array([[0.0], [math.log((true + 0.5) / (len(table) - true + 0.5))]])


def _unseen(shipped: Answerer, at: int, choice: Choice, search: Search) -> ValidationSample:
    """A sample of the cells that neither the first trial nor the refit saw listed."""
    table, validation, held_out = shipped.table, choice.validation, search.holdouts[0].held_out[at]
    if table.unlisted == "unknown":
        cells = table.sample(MOST_COMPARED, np.random.default_rng(search.seed))
        cells = np.ascontiguousarray(cells[:, table.index.find(cells) < 0])
        return ValidationSample(cells, np.zeros(cells.shape[1]), np.ones(cells.shape[1]))
    cases = validation.cases[at]
    zeros = cases.take(np.flatnonzero((cases.values == 0) & (validation.folds[at] == 0)))
    if table.is_sample or _is_kept(shipped, choice):
        return zeros
    # New parameters may have a top of their own, among cells of which the sample has few.
    work = search.last_work / 4 if choice.stacked else search.work
    # The trial's curves do not fit them yet, and no count of them may be cut down.
    raw = shipped.recalibrated(replace(shipped.calibrator, curves=None))
    return with_top(zeros.scored_by(raw), held_out, raw, work, TOP_COMPARED)


def _is_kept(shipped: Answerer, choice: Choice) -> bool:
    """Whether it has the trial's own parameters."""
    return any(shipped.terms[0].values is member.values for member in choice.members[0])


def _for_facts(shipped: Answerer, at: int, choice: Choice, search: Search) -> Calibrator:
    validation, table, own = choice.validation, shipped.table, shipped.calibrator
    cases, training = validation.cases[at], search.holdouts[0].training
    if search.is_unchecked(table):
        return replace(own, knots=None)
    if training.tables[at] is not table and not table.columns:
        unseen = _unseen(shipped, at, choice, search)
        if len(unseen.values) > 10 * FEWEST_ABOVE:
            tried = answerers(training, choice.members[0], validation.calibrators)[at]
            # It reads more facts, and if it was fitted again, has also learnt from more.
            gain = (len(table) / len(tried.table)) ** (1 if _is_kept(shipped, choice) else 2)
            own = carried_over(tried, shipped, unseen, gain)
    if not shipped.uses_missing:
        return own
    share, estimated = missing_share(cases, validation.answers[at])
    return replace(own, missing=share, estimated=estimated)
