"""What a solver is: settings, a start and a step. The driver owns the loop."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import ClassVar

from latentdb.kernels import Array, namespace
from latentdb.naming import Named
from latentdb.objectives import Objective


class State(SimpleNamespace):
    """All that a solver remembers, as arrays and numbers, so that it can be saved."""

    vector: Array
    loss: float
    """F at `vector`."""
    iteration: int
    seed: int
    finished: bool
    """Set by a solver that can make no more progress."""


@dataclass(frozen=True)
class Solver(Named):
    tolerance: float = 1e-5
    """Stop when the last `patience` steps together gained less than this share of the loss."""
    early_stopping: bool = field(default=False, kw_only=True)
    """Also stop when the later half of the steps gained nothing on held-out cells."""
    patience: ClassVar[int] = 10
    iterations: ClassVar[int] = 1000
    """The limit when the user sets none."""
    vectors: ClassVar[int] = 3
    """How many copies of the parameters it holds."""
    stochastic: ClassVar[bool] = False
    """Whether a step sees a batch of the cells. Held-out cells then tell it when to stop."""
    samples: ClassVar[bool] = False
    """Whether it can work on a fresh sample of the zeros in each sweep."""
    squared: ClassVar[bool] = False
    """Whether it needs a squared loss."""
    nonnegative: ClassVar[bool] = False
    """Whether it needs parameters without signs."""
    multilinear: ClassVar[bool] = False
    """Whether it needs a multilinear model."""
    constrains: ClassVar[bool] = False
    """Whether it can hold single blocks non-negative or smooth."""
    learns_penalty: ClassVar[bool] = False
    """Whether it learns a prior for each component, under which needless ones vanish."""

    def recover(self, state: State, best: Array) -> bool:
        """After a step that diverged: set out again from the best so far, if that can help."""
        return False

    def warm(self) -> "Solver":
        """The settings for going on from an earlier fit."""
        return self

    def start(self, objective: Objective, state: State) -> None:
        """Set `loss`, and whatever else the steps need."""
        raise NotImplementedError

    def step(self, objective: Objective, state: State) -> None:
        raise NotImplementedError


def copy(array: Array) -> Array:
    return namespace(array).asarray(array, copy=True)
