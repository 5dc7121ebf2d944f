"""Criteria that compare a fact's score with those of the same tuple with one entity replaced."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.likelihoods.base import Likelihood


class Ranking(Likelihood):
    kinds, prefers, logarithmic = ("facts",), "facts", True

    def link(self, mean: float) -> float:
        return 0.0


@dataclass(frozen=True)
class Pairwise(Ranking):
    """`loss` is given m − m′, the lead of a fact over one of its corruptions."""

    corruptions: int = 8
    anywhere: bool | None = None
    """Replace every key at once, so that the scores of different rows and relations compare.
    Unless it is set, a search tries both ways."""

    def __post_init__(self) -> None:
        valid = isinstance(self.corruptions, int) and 1 <= self.corruptions <= 10_000
        self.require(valid, "corruptions must be a whole number from 1 to 10,000")


class Margin(Pairwise):
    name = "margin"

    def loss(self, x: Any, m: Any) -> Any:
        return np.maximum(1 - m, 0)


class BPR(Pairwise):
    name = "bpr"

    def loss(self, x: Any, m: Any) -> Any:
        return np.logaddexp(0, -m)


@dataclass(frozen=True)
class Softmax(Ranking):
    """−m + log Σ e^m′ over all candidates, for each entity key."""

    name = "softmax"
    reciprocals: bool = True
    """Each direction has its own relation parameters."""
    relation_weight: float = 0.0
    """The weight of the same loss over the relation key."""
    negatives: int = 512
    """In a step of `sgd`, a key with more candidates than this draws this many."""

    def loss(self, x: Any, m: Any) -> Any:
        """The fact's own term. The rest depends on all its negatives at once."""
        return -x * m

    def __post_init__(self) -> None:
        self.require(self.relation_weight >= 0, "relation_weight must be at least 0")
        self.require(
            isinstance(self.negatives, int) and self.negatives > 0, "negatives must be at least 1"
        )
