"""What a column's experts are told about some rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.features.view import View, take
from latentdb.features.votes import Mask, Vote
from latentdb.tables import Floats, Ints

FOLDS = 8
"""A row with a known value hears no votes from its own fold, so that it looks like a blank one."""


def folds_of(voters: Mask) -> Ints:
    """Each row's fold, by a hash of its place; `FOLDS` for those that do not vote."""
    mixed = (np.arange(len(voters), dtype=np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.where(voters, (mixed >> np.uint64(40)).astype(np.int32) % FOLDS, FOLDS)


def tallies(
    votes: Sequence[Vote], view: View, ballots: Callable[[Mask], Any], folds: Ints, rows: Ints
) -> tuple[Any, ...]:
    """Each vote's sums for the rows, out of fold. Column 0 is the weight of the voters."""
    if not votes:
        return ()
    own, parts = take(folds, rows, FOLDS), []
    for fold in np.unique(own) if len(rows) else [FOLDS]:
        voters = (folds != fold) & (folds != FOLDS)
        cast, asked = ballots(voters), rows[own == fold]
        parts.append([vote.tally(view, cast, voters, asked) for vote in votes])
    places = np.argsort(np.argsort(own, kind="stable"))
    stack: Any = sparse.vstack if sparse.issparse(cast) else np.vstack
    return tuple(stack(sums)[places] for sums in zip(*parts, strict=True))


def _compressed(tally: Any) -> Any:
    return tally.tocsr() if sparse.issparse(tally) else tally


def weight_of(tally: Any) -> Floats:
    return tally[:, [0]].toarray()[:, 0] if sparse.issparse(tally) else tally[:, 0]


@dataclass(frozen=True, eq=False)
class Inputs:
    rows: Ints
    features: Floats
    """Shape (rows, features), with NaN for blanks."""
    tallies: tuple[Any, ...]
    folds: Ints
    barred: Ints
    priors: Floats | None = None
    """For classes: their shares among the voters, for a row of each fold."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, at: Any) -> "Inputs":
        own = tuple(tally[at] for tally in self.tallies)
        return Inputs(
            self.rows[at], self.features[at], own, self.folds[at], self.barred[at], self.priors
        )

    @property
    def absent(self) -> Mask:
        """For each row, which features and then which votes it lacks."""
        return np.column_stack(
            [np.isnan(self.features), *(weight_of(t) <= 0 for t in self.tallies)]
        )

    def without(self, absent: Mask) -> "Inputs":
        width = self.features.shape[1]
        if not absent.any():
            return self
        pairs = zip(self.tallies, ~absent[:, width:].T[..., None], strict=True)
        return replace(
            self,
            features=np.where(absent[:, :width], np.nan, self.features),
            tallies=tuple(_compressed(tally * kept) for tally, kept in pairs),
        )

    def mixed(self, chosen: Mask, other: "Inputs") -> "Inputs":
        """With the chosen features and votes, shaped as `absent`, taken from other rows."""
        first, second = self.without(chosen), other.without(~chosen)
        features = np.where(chosen[:, : self.features.shape[1]], other.features, self.features)
        sums = tuple(a + b for a, b in zip(first.tallies, second.tallies, strict=True))
        return replace(self, features=features, tallies=sums)
