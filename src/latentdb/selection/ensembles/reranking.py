"""Trees on top of the stacked sum, which learn from held-out facts and their nearest rivals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentdb.features.links import has_link_features, relation_features
from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.listing import Mask
from latentdb.fitted.reranker import CHUNK, Reranker
from latentdb.fitted.scoring import over_ranges
from latentdb.kernels import threads
from latentdb.selection.constants import RERANKING_SHARE, SMALL
from latentdb.selection.search import Search
from latentdb.solvers import Budget
from latentdb.tables import Cells, Floats, Ints, distinct
from latentdb.trees import Forest
from latentdb.trees.growing import Growth, boost
from latentdb.validation.negatives import negatives
from latentdb.validation.regression import ConditionalLogit, regress
from latentdb.validation.samples import ValidationSample
from latentdb.validation.scoring import Fit
from latentdb.validation.splits import HeldOut, fold_of

FEWEST_FACTS = 500
"""With fewer held out, trees learn less than their noise costs."""
LEAST_AFFORDED = 1400
"""With time for fewer, that time is better spent on factors, as trees slow each later stage."""
FACT_WORK = 4e8
"""The operations that take as long as trees spend on one fact and its rivals."""
MOST_RELATIONS = 2000
"""The features keep a number for each two of them."""
FOLDS = 2
BELOW_GATE = 0.05
"""The share of held-out facts whose sums are too low to be worth correcting."""
ABOVE_GATE, ABOVE_GATE_A_FACT = 0.005, 600
"""The most cells that trees may have to score: as a share of all, and for each listed fact."""
WIDEST_ROW, ROWS_TRIED, SLOPES = 6000, 100, (0.0, 0.5, 1.0, 1.5, 2.0)
"""Nine rows in ten pass no more cells than this, which take trees about a tenth of a second. The
gate gets the lowest slope that sees to it, since each costs some accuracy."""
TRUTH_WEIGHT = 0.05
"""Of telling true cells from false ones, beside ranking each fact above its rivals."""
GROWTH = Growth(rounds=400, feature_share=0.5, patience=15)
ROWS_A_LEAF, LEAVES = 6000, (15, 63)
LONGEST_STEP = 2.0
UNBOUND = 0.99
"""The bound on what the trees add leaves this share of the held-out facts' corrections whole."""
WORTHWHILE = 0.01
"""The gain, in nats for each held-out fact, that pays for slower answers."""


class CrossFitted(Reranker):
    """Scores each cell by the forest that did not learn from it, so that it can be judged."""

    def outputs(self, cells: Cells, inputs: Floats) -> Floats:
        folds, found = fold_of(cells, FOLDS, 0), np.empty(len(inputs))
        for fold, forest in enumerate(self.forests):
            found[folds == fold] = forest(inputs[folds == fold])[:, 0]
        return found


@dataclass(frozen=True)
class Choices:
    """In each choice, the true cell competes with the others by the odds e^correction·`odds`."""

    choice: Ints
    """For each cell."""
    odds: Floats
    true: Floats
    rest: Floats
    """For each choice, the odds of the alternatives that trees cannot change."""
    weights: Floats

    def among(self, rows: Ints) -> "Choices":
        kept, choice = np.unique(self.choice[rows], return_inverse=True)
        return Choices(
            choice, self.odds[rows], self.true[rows], self.rest[kept], self.weights[kept]
        )

    @cached_property
    def _cell_weights(self) -> Floats:
        return self.weights[self.choice]

    def slopes(self, corrections: Floats) -> tuple[Floats, Floats]:
        odds = self.odds * np.exp(corrections[0])
        chances = odds / (self.rest + np.bincount(self.choice, odds))[self.choice]
        weights = self._cell_weights
        return weights * (chances - self.true), weights * chances * (1 - chances)

    def loss(self, corrections: Floats) -> float:
        """For each true cell, less a constant."""
        totals = self.rest + np.bincount(self.choice, self.odds * np.exp(corrections[0]))
        truths = self._cell_weights * self.true
        return float(self.weights @ np.log(totals) - truths @ corrections[0]) / max(truths.sum(), 1)


def _intercept(cases: ValidationSample, sums: Floats) -> float:
    """What makes the sums log-odds."""
    shift = np.log(cases.weights @ cases.values) - np.logaddexp.reduce(sums + np.log(cases.weights))
    features = np.column_stack([np.ones(len(sums)), sums + shift])
    truths = ConditionalLogit.of_truths(features, cases.values, cases.weights)
    return float(shift + regress([truths], np.diag([1e-6, 1e12]), np.array([-np.inf, 1]))[0])


def _is_served(held_out: HeldOut) -> bool:
    """Small graphs do without: every cell of theirs is in each step of the factor models' fits."""
    table = held_out.training
    fitting = held_out.zeroed and has_link_features(table) and table.relations <= MOST_RELATIONS
    return fitting and table.size > SMALL and len(held_out.listed) >= FEWEST_FACTS


def _affordable_facts(search: Search) -> float:
    """How many of the held-out facts trees have time to learn from."""
    held_out = sum(len(one.listed) for one in search.holdouts[0].held_out if _is_served(one))
    most = RERANKING_SHARE * search.operations / FACT_WORK
    return min(held_out, most) * (most >= LEAST_AFFORDED and len(search.holdouts) == 1)


def reranking_share(search: Search) -> float:
    """Of the time, what trees will take."""
    return _affordable_facts(search) * FACT_WORK / max(search.operations, 1)


def with_rerankers(
    fit: Fit, samples: Sequence[ValidationSample], search: Search, budget: Budget
) -> tuple[Fit, list[ValidationSample]]:
    """The fit with trees for each large graph that gains by them, and its samples as they score."""
    holdout, members, calibrators = fit
    calibrators, samples = list(calibrators), list(samples)
    served = [at for at, one in enumerate(holdout.held_out) if _is_served(one)]
    facts = np.array([len(holdout.held_out[at].listed) for at in served])
    share = _affordable_facts(search) / max(facts.sum(), 1)
    for at, most in zip(served, (share * facts).astype(int), strict=True):
        if most < FEWEST_FACTS or budget.spent():
            continue
        stacked, cases = answerers(holdout.training, members, calibrators)[at], samples[at]
        assert cases.sums is not None
        gate = _gate(holdout.held_out[at], stacked, cases)
        examples = _examples(holdout.held_out[at], stacked, cases, gate, most, search.seed)
        if found := _grown(*examples, gate, search.seed, budget.share(0.5)):
            calibrators[at] = replace(calibrators[at], reranker=found)
            sums = found.corrected(stacked.table, cases.cells, cases.sums)
            samples[at] = replace(cases, sums=sums)
    return (holdout, members, calibrators), samples


def _gate(held_out: HeldOut, stacked: Answerer, cases: ValidationSample) -> CrossFitted:
    """A reranker that has no trees yet."""
    assert cases.sums is not None
    table, order = held_out.training, np.argsort(-cases.sums)
    most = min(ABOVE_GATE * table.size, ABOVE_GATE_A_FACT * len(table)) * held_out.share
    affordable = cases.sums[order[cases.weights[order].cumsum()[:-1].searchsorted(most)]]
    gate = float(max(np.quantile(cases.sums[cases.values > 0], BELOW_GATE), affordable))
    facts = held_out.listed.cells[:, :: 1 + len(held_out.listed) // ROWS_TRIED]
    labels = np.arange(table.shape[table.ranked_keys[0]], dtype=np.int32)
    rows = [(key, stacked.scoring.sides(key).block(facts, labels)) for key in table.ranked_keys]

    def is_narrow(own: CrossFitted) -> bool:
        passing = [z >= gate + own.raised(table, facts, key)[:, None] for key, z in rows]
        return bool(np.quantile(np.sum(passing, axis=2), 0.9) <= WIDEST_ROW)

    relations = relation_features(table)
    gates = [CrossFitted(relations, gate, slope) for slope in SLOPES]
    return next(filter(is_narrow, gates), gates[-1])


def _examples(
    held_out: HeldOut,
    stacked: Answerer,
    cases: ValidationSample,
    gate: CrossFitted,
    most: int,
    seed: int,
) -> tuple[Cells, Floats, Ints, Choices]:
    """The cells above the gate that trees learn from, their inputs and folds, and their choices."""
    assert cases.sums is not None
    table, intercept = stacked.table, _intercept(cases, cases.sums)
    # Whether a cell is true is a choice between it and nothing, which has the odds 1.
    share = most / len(held_out.listed)
    kept = np.random.default_rng(seed).random(len(cases.sums)) < np.where(cases.values, share, 1)
    cases = cases.take(np.flatnonzero(kept & (cases.sums >= gate.gate)))
    ones, weights = np.ones(len(cases.values)), cases.weights * np.where(cases.values, 1, share)
    parts = [(cases.cells, ones, cases.values, ones.astype(int), ones, TRUTH_WEIGHT * weights)]
    for key in table.ranked_keys:
        cells, counts, _ = negatives(held_out, stacked, key, seed, most)
        facts, rivals = np.ones(len(counts)), counts.shape[1]
        true, counts = (np.c_[facts, own].ravel() for own in (0 * counts, counts))
        parts.append((cells, counts, true, np.full(len(facts), 1 + rivals), 0 * facts, facts))
    cells, counts, true, sizes, rest, weights = map(np.hstack, zip(*parts, strict=True))
    choice = np.arange(len(sizes)).repeat(sizes)
    folds = fold_of(cells[:, sizes.cumsum() - sizes], FOLDS, 0)
    # A strong rival is drawn many times in a row.
    starts = np.flatnonzero(np.r_[True, np.diff(cells).any(axis=0) | (np.diff(choice) > 0)])
    counts = np.add.reduceat(counts, starts)
    rows, counts = starts[counts > 0], counts[counts > 0]
    fair = ~_learnt_by_heart(cells[:, rows], folds[choice[rows]], table.shape)
    rows, counts = rows[fair], counts[fair]
    sums = stacked.sums(cells.take(rows, axis=1))
    odds, low = (
        counts * np.exp(sums + intercept),
        sums < gate.gate + gate.raised(table, cells[:, rows]),
    )
    rest += np.bincount(choice[rows[low]], odds[low], len(rest))
    rows, sums = rows[~low], sums[~low]
    cells = cells.take(rows, axis=1)
    inputs = over_ranges(lambda at: gate.inputs(table, cells[:, at], sums[at]), len(rows), CHUNK)
    choices = Choices(choice[rows], odds[~low], true[rows], rest, weights)
    return cells, inputs, folds[choices.choice], choices


def _learnt_by_heart(cells: Cells, folds: Ints, shape: Sequence[int]) -> Mask:
    """The rivals that recur, where they would teach the forest that is to judge them. It would
    know them for zeros, and so the top of its ranking would seem surer than it is."""
    places = distinct(cells, shape)[1]
    return np.asarray((np.bincount(places)[places] > 1) & (fold_of(cells, FOLDS, 0) != folds))


def _grown(
    cells: Cells,
    inputs: Floats,
    folds: Ints,
    choices: Choices,
    gate: CrossFitted,
    seed: int,
    budget: Budget,
) -> CrossFitted | None:
    """None unless each fold's forest does better than no trees on the other fold."""
    true, threads_at_work = choices.true > 0, threads.count()
    if np.bincount(folds[true], minlength=FOLDS).min() < FEWEST_FACTS / FOLDS:
        return None  # Few facts pass the gate.

    def grown(fold: int) -> tuple[Forest, float]:
        taught, judged = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        training = inputs[taught], choices.among(taught).slopes
        judging = inputs[judged], choices.among(judged).loss
        leaves = int(np.clip(len(taught) // ROWS_A_LEAF, *LEAVES))
        growth, start = replace(GROWTH, leaves=leaves, least_rows=5 * leaves), np.zeros(1)
        stop = budget.share(min(threads_at_work / (FOLDS - fold), 1)).spent
        forest, losses = boost(training, judging, start, LONGEST_STEP, growth, seed, stop)
        return forest.after(int(losses.argmin())), losses[0] - losses.min()

    forests, gains = zip(*threads.each(grown, range(FOLDS)), strict=True)
    if min(gains) < WORTHWHILE:
        return None
    added = replace(gate, forests=forests).outputs(cells[:, true], inputs[true])
    return replace(gate, rise=max(float(np.quantile(added, UNBOUND)), 0.0), forests=forests)
