"""Near-dependencies: rows that agree in one column nearly always agree in another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentdb.likelihoods import sigmoid
from latentdb.tables import Floats, Ints

MOST = 3
"""Of the columns that decide another, that are used."""
LEAST_GAIN = 0.6
"""The share of the disagreements between random rows that such a column must remove."""
SCREENED = 5_000
SLIP = 0.02
"""The chance that any one witness is itself wrong."""
PECULIAR, MISFITS = 0.01, 0.8
"""The chance that one of a column's groups has ways of its own, and the share of its rows that
then look wrong."""


def _pair_numbers(groups: Ints, values: Ints) -> Ints:
    return groups.astype(np.int64) * (int(values.max(initial=0)) + 1) + values


def _gain(groups: Ints, values: Ints) -> float:
    """About how many rows the others of their group would tell more about than random rows do."""
    known = (groups >= 0) & (values >= 0)
    groups, values = groups[known], values[known]
    others = np.bincount(groups)[groups] - 1
    if (witnessed := others > 0).sum() < 10:
        return 0.0
    _, pairs, sizes = np.unique(
        _pair_numbers(groups, values), return_inverse=True, return_counts=True
    )
    agreement = np.mean((sizes[pairs] - 1)[witnessed] / others[witnessed])
    chance = np.mean((np.bincount(values)[values] - 1)[witnessed]) / (len(values) - 1)
    gain = (agreement - chance) / max(1 - chance, 1e-9)
    return float(gain**4 * witnessed.sum()) if gain >= LEAST_GAIN else 0.0


def deciding(values: Ints, columns: Sequence[Ints]) -> list[int]:
    """The columns that best decide the values, the best last. In all of them -1 is a blank."""
    some = slice(None, None, len(values) // SCREENED + 1)
    gains = np.array([_gain(groups[some], values[some]) for groups in columns])
    return [at for at in np.argsort(gains, kind="stable")[-MOST:].tolist() if gains[at]]


def peculiar(wrong: Floats, groups: Ints) -> Floats:
    """For each row, the chance that it looks wrong only because its whole group does.

    Errors fall on rows one by one. Where the others of a group look wrong too, the fit is at fault.
    """
    rate, groups = np.clip(wrong.mean(), 1e-6, MISFITS / 2), groups + 1
    evidence = wrong * np.log(MISFITS / rate) + (1 - wrong) * np.log((1 - MISFITS) / (1 - rate))
    others = np.bincount(groups, evidence)[groups] - evidence
    prior = np.log(PECULIAR / np.count_nonzero(np.bincount(groups)))
    return (groups > 0) * sigmoid(others + prior)


@dataclass(frozen=True)
class Witnesses:
    """For each row, what the other rows of its group hold."""

    groups: Ints
    values: Ints
    pairs: Ints
    """Each distinct group and value, as one rising number."""
    counts: Ints

    @classmethod
    def of(cls, groups: Ints, values: Ints) -> "Witnesses":
        # A row with no group is alone in one.
        groups = np.where(groups >= 0, groups, groups.max() + 1 + np.arange(len(groups)))
        return cls(groups, values, *np.unique(_pair_numbers(groups, values), return_counts=True))

    @property
    def _span(self) -> int:
        return int(self.values.max()) + 1

    def votes(self, candidates: Ints) -> Ints:
        """For shape (candidates, rows): how many other rows of the group have each, or 0 for -1."""
        asked = self.groups.astype(np.int64) * self._span + candidates
        at = self.pairs[:-1].searchsorted(asked)
        held = (self.pairs[at] == asked) & (candidates >= 0) & (candidates < self._span)
        return np.where(held, self.counts[at] - (candidates == self.values), 0)

    def favourites(self) -> Ints:
        """The commonest value of each row's group other than its own, or -1."""
        groups, values = np.divmod(self.pairs, self._span)
        order = np.lexsort((-self.counts, groups))
        groups, values = np.append(groups[order], -1), np.append(values[order], -1)
        first = groups[:-1].searchsorted(self.groups)
        first += values[first] == self.values
        return np.where(groups[first] == self.groups, values[first], -1)

    def shares(self, votes: Ints, power: float) -> Floats:
        """A power above 1 lets a large majority outweigh a few rows that share a mistake."""
        totals = np.bincount(self.pairs // self._span, self.counts**power)[self.groups]
        own = votes[0]
        return votes**power / np.maximum(totals - (own + 1) ** power + own**power, 1)

    def doubts(self, exceptions: float) -> Floats:
        """The chance that a row's value is not taken from its group, as in a Chinese restaurant."""
        others = np.bincount(self.groups)[self.groups] - 1
        return np.minimum(exceptions / (others + exceptions) + SLIP**others, 1)
