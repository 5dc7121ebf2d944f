"""Labels without any known value, such as a new shop or a day on which nothing was recorded.

A fit leaves their parameters arbitrary, so those of other labels stand in. To see what that costs,
every label is held out whole: it is given a stand-in too, and judged on its held-out cells.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from latentdb.fitted import Answerer, Calibrator, Member, answerers
from latentdb.fitted.errors import Errors
from latentdb.fitted.gaps import Gaps
from latentdb.fitted.listing import Mask
from latentdb.models.neighbours import NeighboursScorer
from latentdb.tables import Cells, Database, Domain, Floats, Ints
from latentdb.validation.intervals import Tested, learn_errors, tested_cases
from latentdb.validation.scoring import Validation
from latentdb.validation.splits import Holdout

Rows = Callable[[Floats], Floats]
"""From a matrix with a row for each label, the rows of their stand-ins."""


@dataclass(frozen=True)
class StandIn:
    shipped: Rows
    """For the unknown labels."""
    trial: Rows
    """For the known ones, as if they were unknown."""
    remoteness: Floats
    """That of each known label in the trial, or NaN where it could not take part."""
    hidden: Ints | None = None
    """How many labels before each, and after it, the trial takes for unknown too."""


def with_stand_ins(
    database: Database,
    members: Sequence[Member],
    calibrators: Sequence[Calibrator],
    holdouts: Sequence[Holdout],
    tried: Sequence[Sequence[Member]],
    validation: Validation,
) -> tuple[list[Member], list[Calibrator]]:
    """`tried` has each holdout's members. Only a table on its own has no other source of help."""
    (table, *others), errors = database.tables, calibrators[0].errors
    blocks = [block for member in members for block in member.layout.blocks.values()]
    tangled = any(block.rows is not None or block.smooth for block in blocks)
    if others or tangled or not errors or calibrators[0].scales is not None or table.columns:
        return list(members), list(calibrators)
    support, learnt = answerers(database, members, calibrators)[0].support, {}
    for key in errors.untested:
        domain, unknown = table.domains[key], support.unknown[key]
        if not unknown.any() or (~unknown).sum() < 2 or table.domains.count(domain) > 1:
            continue
        trials = []
        for stand_in in _stand_ins(domain, unknown):
            swapped = [[_swapped(one, domain, stand_in.trial) for one in own] for own in tried]
            tested = tested_cases(holdouts, swapped, validation, 0)
            trials.append((stand_in, [_answered(one, key, stand_in) for one in tested]))
        stand_in, tested = min(trials, key=lambda one: _mean_error(one[1]))
        members = [_swapped(one, domain, stand_in.shipped, unknown) for one in members]
        if own := _learn(database, tested, key, stand_in.remoteness):
            learnt[key] = own
    return list(members), [replace(calibrators[0], errors=replace(errors, stand_ins=learnt))]


def _stand_ins(domain: Domain, unknown: Mask) -> list[StandIn]:
    """The average label; and along an ordered key, the nearest known one on each side."""
    known = ~unknown[:, None]

    def average(rows: Floats) -> Floats:
        return ((known * rows).sum(axis=0) - known * rows) / (known.sum() - known)

    if domain.order:
        gaps = Gaps.around(domain, unknown)
        # Each known label is put as far from its neighbours as one of the unknown ones is.
        like = np.random.default_rng(0).choice(np.flatnonzero(unknown), len(domain))
        trial = Gaps.around(domain, unknown, gaps.distances[:, like])
        possible = (np.isinf(trial.distances) == np.isinf(gaps.distances[:, like])).all(axis=0)
        nearest = np.where(np.isinf(trial.distances), [[-1], [len(domain)]], trial.neighbours)
        hidden = np.abs(nearest - np.arange(len(domain))) - 1
        apart = np.where(possible, trial.remoteness, np.nan), hidden
        if (possible & ~unknown).any():
            return [StandIn(average, average, *apart), StandIn(gaps.bridged, trial.bridged, *apart)]
    return [StandIn(average, average, np.zeros(len(domain)))]


def _swapped(member: Member, domain: Domain, stand_in: Rows, only: Mask | None = None) -> Member:
    values = dict(member.values)
    for name, block in member.layout.blocks.items():
        if block.domain == domain.name:
            rows = values[name].reshape(len(domain), -1)
            new = stand_in(rows) if only is None else np.where(only[:, None], stand_in(rows), rows)
            values[name] = new.astype(rows.dtype).reshape(block.shape)
    return replace(member, values=values)


def _answered(tested: Tested, key: int, stand_in: StandIn) -> Tested:
    """A model of neighbours must not read those that an unknown label would lack."""
    answerer, cases, _ = tested
    cases = cases.take(np.flatnonzero(np.isfinite(stand_in.remoteness[cases.cells[key]])))
    with ExitStack() as stack:
        for scorer in (term.scorer for term in answerer.terms):
            if isinstance(scorer, NeighboursScorer) and scorer.line.key == key:
                stack.enter_context(scorer.line.hiding(stand_in.hidden))
        return answerer, cases, answerer.unseen(cases.cells)


def _mean_error(tested: Sequence[Tested]) -> float:
    errors, weights = np.hstack(
        [[np.abs(m - cases.values), cases.weights] for _, cases, m in tested]
    )
    return float(errors @ weights / weights.sum()) if weights.any() else np.inf


def _learn(
    database: Database, tested: Sequence[Tested], key: int, remoteness: Floats
) -> Errors | None:
    def features(answerer: Answerer, cells: Cells) -> Floats:
        found = np.zeros((len(cells), 3, cells.shape[1]))
        found[key, 2] = remoteness[cells[key]]
        return found

    return learn_errors(database.tables[0], tested, features)
