"""Splitting a column's known rows, and making them lack what the rows to be filled may lack."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.columns.encoding import Encoding
from latentdb.columns.inputs import Inputs
from latentdb.columns.predictor import ClassPredictor, NumberPredictor, Predictor
from latentdb.columns.target import Target
from latentdb.features.relational import source
from latentdb.features.votes import LowRank, Mask
from latentdb.tables import Floats, Ints

ENOUGH_HELD_OUT, MOST_HELD_OUT, MOST_FOLDS = 2000, 10_000, 5
"""Folds are fitted until they hold out about the first number of rows."""
MOST_ROWS = 300_000
"""That a fold is trained on. All known rows vote."""
SETUP_ROWS = 1000
"""What a fold costs whatever its size, in rows."""
DEPRIVED, MOST_DEPRIVED = (0.15, 3.0), 1000
"""The shares of training and held-out rows that come again with less to go by, and the most."""
FEWEST_RUNS, MOST_IN_RUNS = 100, 0.9
"""Into which the known rows are cut, and the share of them that may be held out as runs."""

Split = tuple[Ints, Ints]
"""Training rows, and held-out ones."""


@dataclass(frozen=True, eq=False)
class Fold:
    predictor: Predictor
    training: Inputs
    held_out: Inputs
    typical: Mask
    """Which held-out rows lack what the blank ones do."""
    deprived: Inputs
    """Some held-out rows again, with less to go by."""
    outcomes: Any
    """For every row of the table: its value in standard units, or its class's output."""
    seed: int

    @cached_property
    def examples(self) -> tuple[tuple[Floats, Any], ...]:
        both = self.training, self.held_out
        return tuple((self.predictor.design(own), self.outcomes[own.rows]) for own in both)

    @cached_property
    def encoded(self) -> tuple[Encoding, Floats, Floats]:
        """For linear models and networks: the encoding, and the inputs of both sets of examples."""
        (x, _), (held_out, _) = self.examples
        encoding = Encoding.of(x)
        return encoding, encoding(x), encoding(held_out)

    def without_vectors(self, score: bool) -> "Fold":
        """Those of the factor model, which is the first vote. Its `score` may go too."""
        vote, *others = self.predictor.votes
        assert isinstance(vote, LowRank)
        kept = [replace(vote, entries=0)] * score

        def narrowed(inputs: Inputs) -> Inputs:
            first, *rest = inputs.tallies
            scores = first[:, : first.shape[1] - 2 * vote.entries]
            return replace(inputs, tallies=(*[scores] * score, *rest))

        return replace(
            self,
            predictor=replace(self.predictor, votes=(*kept, *others)),
            training=narrowed(self.training),
            held_out=narrowed(self.held_out),
            deprived=narrowed(self.deprived),
        )

    @property
    def skewed(self) -> NumberPredictor | None:
        own = self.predictor
        return own if isinstance(own, NumberPredictor) and own.skewed else None

    @property
    def classes(self) -> int:
        return int(self.outcomes.max()) + 1 if isinstance(self.predictor, ClassPredictor) else 0


def typical_of(folds: Sequence[Fold]) -> Mask:
    """The held-out rows on which figures and intervals are measured."""
    typical = np.concatenate([fold.typical for fold in folds])
    return typical | (not typical.any())


def _fold_size(rows: int) -> int:
    return min(math.ceil(rows / (MOST_FOLDS if rows <= ENOUGH_HELD_OUT else 10)), MOST_HELD_OUT)


def fold_count(rows: int) -> int:
    wanted = min(ENOUGH_HELD_OUT, rows) / max(_fold_size(rows), 1)
    return int(np.clip(math.ceil(wanted - 0.5 * (rows > ENOUGH_HELD_OUT)), 1, MOST_FOLDS))


def shuffled(known: Mask, first: Ints | None, rng: np.random.Generator) -> Ints:
    """The known rows, in the order in which they are held out: any of `first` before the others.

    But if the blanks come in runs, as when a sensor fails, so do these: a row in a long gap has
    less to go by than one whose neighbours are known.
    """
    rows = np.flatnonzero(known)
    lengths = np.diff(rows, prepend=-1, append=len(known)) - 1
    long = lengths[is_long_gap(lengths, len(rows), np.mean(lengths > 0))]
    if not len(long) or len(rows) < 2 * FEWEST_RUNS:
        rows = rng.permutation(rows)
        return rows if first is None else rows[np.argsort(~np.isin(rows, first), kind="stable")]
    runs = np.arange(len(rows)) // int(min(long @ long / long.sum(), len(rows) / FEWEST_RUNS))
    whole = rng.random(runs[-1] + 1) < min(long.sum() / lengths.sum(), MOST_IN_RUNS)
    turns = np.where(whole[runs], rng.random(len(whole))[runs], rng.random(len(rows)))
    return rows[turns.argsort(kind="stable")]


def is_long_gap(lengths: Any, known: int, missing: Any) -> Any:
    """Whether values that go missing one by one, at this rate, would hardly ever leave it."""
    return (lengths >= 3) & (known * missing**lengths < 0.01)


def splits_of(rows: Ints, work: float) -> list[Split]:
    """With about `work` training rows in all."""
    size = _fold_size(len(rows))
    count = max(1, min(fold_count(len(rows)), round(work / (len(rows) + SETUP_ROWS))))
    most = int(np.clip(work, ENOUGH_HELD_OUT, MOST_ROWS))
    parts = [slice(at * size, (at + 1) * size) for at in range(count)]
    return [(np.delete(rows, part)[:most], rows[part][: most // 2]) for part in parts]


def _real_gaps(predictor: Predictor, target: Target, known: Inputs) -> tuple[Mask | None, Mask]:
    """For some rows where the column is really blank, what they lack far more often than others;
    and for those that lack anything that most others have, all of that.

    A lap's speed is no help in filling its time if the two are always blank together.
    """
    blank = np.flatnonzero(~target.known)
    if not len(blank):
        return None, known.absent[:0]
    absent = predictor.inputs(target, blank[:: 1 + len(blank) // 1000]).absent
    usual = known.absent.mean(axis=0)
    noise = np.sqrt((usual * (1 - usual) + 0.01) / len(absent))
    gaps = absent & (absent.mean(axis=0) - usual > np.maximum(0.1, 4 * noise))
    rare = absent & (usual < 0.5)
    return gaps if gaps.any() else None, rare[rare[:, : len(predictor.features)].any(axis=1)]


def _likely_gaps(
    predictor: Predictor, target: Target, count: int, real: Mask, rng: np.random.Generator
) -> Mask:
    """What rows yet to come may lack: some of their columns, or any siblings and children. Some
    lack what a `real` one does, since columns that stand in for each other often go together."""
    parts = [*predictor.features, *predictor.votes]
    reads = [part.reads(target.view) for part in parts]
    columns = sorted({place for own in reads for place in own if place[0] == target.table})
    needs = np.array([[place in own for own in reads] for place in columns], np.float32)
    blank = rng.random((count, len(columns))) < max(0.1, 1 / (1 + len(columns)))
    gaps = blank @ needs.reshape(len(columns), len(parts)) > 0
    counted = [source(one) is None for one in predictor.features] + [True] * len(predictor.votes)
    gaps |= np.array(counted, bool) & (rng.random((count, 1)) < 0.4)
    if len(real):
        gaps[::3] = rng.choice(real, len(gaps[::3]))
    return gaps


def folds_for(
    predictor: Predictor,
    target: Target,
    voters: Mask,
    splits: Sequence[Split],
    seed: int,
) -> Iterator[Fold]:
    """Half of the rows get the gaps of the blank ones, and a few come again with further gaps."""
    outcomes, rng = predictor.outcomes(target), np.random.default_rng(seed)
    for at, split in enumerate(splits):
        shown = voters.copy()
        shown[split[1]] = False
        counts = [
            min(share * len(rows), MOST_DEPRIVED / n)
            for share, rows, n in zip(DEPRIVED, split, (1, len(splits)), strict=True)
        ]
        again = [np.resize(rows, int(n)) for rows, n in zip(split, counts, strict=True)]
        parts = again[0], *split, again[1]
        first, training, held_out, _ = np.cumsum([len(rows) for rows in parts])
        inputs = predictor.inputs(target, np.concatenate(parts), shown)
        if not at:
            usual, real = _real_gaps(predictor, target, inputs)
        gaps = np.zeros((len(inputs), len(predictor.features) + len(predictor.votes)), bool)
        typical = np.ones(len(inputs), bool) if usual is None else rng.random(len(inputs)) < 0.5
        if usual is not None:
            gaps[typical] = rng.choice(usual, typical.sum())
        spare = np.r_[:first, held_out : len(inputs)]
        gaps[spare] |= _likely_gaps(predictor, target, len(spare), real, rng)
        inputs, held = inputs.without(gaps), slice(training, held_out)
        yield Fold(
            predictor,
            inputs.take(rng.permutation(training)),
            inputs.take(held),
            typical[held],
            inputs.take(slice(held_out, None)),
            outcomes,
            seed + at,
        )
