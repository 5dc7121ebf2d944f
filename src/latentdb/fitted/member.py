"""What a fit hands over: members with their parameters, and what their scores mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from latentdb.fitted.errors import Errors
from latentdb.fitted.factors import Factors
from latentdb.fitted.reranker import Reranker
from latentdb.kernels import Device
from latentdb.likelihoods import Likelihood, Prior, Softmax
from latentdb.models import Layout, Model, Scorer, bind
from latentdb.solvers import Solver
from latentdb.tables import Cells, Database, Floats, Ints, Table

if TYPE_CHECKING:
    from pandas import DataFrame


class Unmodelled(Scorer):
    """Holds the place of a table that a member has nothing to say about."""

    def __init__(self, table: Table) -> None:
        self.table = table


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the objective of one fit, and the solver that minimizes it."""

    model: Model
    likelihoods: tuple[Likelihood, ...]
    """One for each table."""
    penalty: tuple[float, float]
    """λ_A and λ_W."""
    nonnegative: bool = False
    prior: Prior | None = None
    solver: Solver | None = None
    """None for the fastest that applies."""
    tables: tuple[str, ...] | None = None
    """The names of those that it models, where a database also has others."""

    def part_of(self, database: Database) -> Database:
        return database if self.tables is None else database.only(self.tables)

    def bind(
        self, database: Database, saved_rows: Mapping[str, Cells] | None = None
    ) -> tuple[Layout, tuple[Scorer, ...]]:
        """The layout of the parameters, and each table's scorer."""
        own = self.part_of(database).tables
        layout = Layout(len(own) > 1, saved_rows or {}, tables=own)
        scorers = {
            table: bind(self.model, table, layout, isinstance(loss, Softmax) and loss.reciprocals)
            for table, loss in zip(own, self.likelihoods, strict=True)
        }
        return layout, tuple(scorers.get(table) or Unmodelled(table) for table in database.tables)


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted recipe. `values` are NumPy arrays, named and shaped as in the layout."""

    recipe: Recipe
    layout: Layout
    scorers: tuple[Scorer, ...]
    values: Mapping[str, Any]
    device: Device = field(default_factory=Device)
    """Where it was fitted, and takes its large products. A model file does not keep it."""
    arrangement: Ints | None = None
    """The order and signs of CP's components, once `extend` has fixed them. See `Factors`."""

    @property
    def factorization(self) -> Factors:
        return Factors(self.scorers, self.values, self.arrangement)

    @property
    def factors(self) -> "dict[str, DataFrame]":
        """Labels by components, for each key and domain. CP's columns have unit length."""
        return self.factorization.frames()

    @property
    def weights(self) -> Floats | None:
        """The sizes of CP's components. None for other models."""
        return self.factorization.weights

    def __repr__(self) -> str:
        return f"Member({self.recipe.model})"

    def within(self, database: Database) -> "Member":
        """The same member, as one of a database that has further tables."""
        own = {scorer.table.name: scorer for scorer in self.scorers}
        scorers = tuple(own.get(table.name) or Unmodelled(table) for table in database.tables)
        return replace(self, recipe=replace(self.recipe, tables=tuple(own)), scorers=scorers)

    def alone(self) -> "Member":
        """The reverse of `within`."""
        if self.recipe.tables is None:
            return self
        scorers = tuple(one for one in self.scorers if not isinstance(one, Unmodelled))
        return replace(self, recipe=replace(self.recipe, tables=None), scorers=scorers)

    def over(self, database: Database) -> "Member":
        """The same parameters, bound to a database of the same tables and labels."""
        blocks = self.layout.blocks.items()
        rows = {name: block.rows for name, block in blocks if block.rows is not None}
        layout, scorers = self.recipe.bind(database, rows)
        return replace(self, layout=layout, scorers=scorers)


@dataclass(frozen=True, eq=False)
class Calibrator:
    """How one table's scores become answers. The likelihood is the first member's.

    z = Σ_i weights[i]·m_i over the members. Under a multinomial, z is first multiplied by its
    relation's entry of `scales` (or under `multinomial-log`, has the logarithm of that added).
    """

    weights: tuple[float, ...] = (1.0,)
    """One for each member, or one for each of the members' terms (see `terms_of`)."""
    scales: Floats | None = None
    """For each relation, its total count over Σ f(0, m). Classes are normalized by tuple."""
    knots: Floats | None = None
    """Calibration: a row of rising z, and a row of rising log-odds that an unseen cell is true.

    Straight lines join the knots and continue past the ends. Under a non-negative likelihood
    the first row is log(z + ξ). None for facts that are not calibrated.
    """
    spread: float = 0.0
    """See `Likelihood.spread`. It serves where there are no `errors`."""
    temperature: float = 1.0
    """For classes: the factor on z (on log z, under a non-negative likelihood) before softmax."""
    errors: Errors | None = None
    """For counts and measurements: their bounds, and their distribution about the mean."""
    curves: Floats | None = None
    """Shape (2, relations + 1, knots). Each relation's own `knots`, which turn its sums into z.

    The last are those of the whole table.
    """
    reranker: Reranker | None = None
    """For a large graph. It corrects the sums before the curves apply."""
    missing: float = 0.1
    """The share of true facts that are unlisted, where the user gives none."""
    estimated: bool = False
    """Whether the data showed that share. Otherwise it is assumed."""
    sharpness: float = 6.0
    """How late the probability of an unlisted fact bends away from proportion to its odds."""
