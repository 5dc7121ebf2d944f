"""Centring across a key and scaling within one: done to the data, and undone in the member."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from latentdb.errors import Error
from latentdb.fitted.member import Member, Recipe
from latentdb.models import CP, Model
from latentdb.tables import Database, Floats, Table

MOST_CELLS = 1 << 26


@dataclass(frozen=True, eq=False)
class Standardized:
    original: Database
    model: CP
    database: Database
    """With values (x − mean) / spread."""
    statistics: Mapping[str, Floats]
    """The means and the spreads, under the names of their blocks."""

    @property
    def plain(self) -> CP:
        return replace(self.model, center=None, scale=None)

    def undo(self, member: Member) -> Member:
        """From a member that was fitted to `database`, one that answers in the original units."""
        recipe = replace(member.recipe, model=self.model)
        layout, scorers = recipe.bind(self.original)
        dtype, found = np.result_type(*member.values.values()), {**member.values, **self.statistics}
        values = {name: found[name].astype(dtype, copy=False) for name in layout.blocks}
        return replace(member, recipe=recipe, layout=layout, scorers=scorers, values=values)


def is_standardized(model: Model) -> bool:
    return isinstance(model, CP) and bool(model.center or model.scale)


def with_zeros_listed(table: Table) -> Table:
    if table.unlisted == "unknown":
        return table
    if table.size > MOST_CELLS:
        raise Error(f"This would list all {table.size:,} cells of {table.name}: too many.")
    cells = np.hstack([box.cells() for box in table.boxes])
    zeros = cells[:, ~table.mentions(cells)]
    return replace(
        table,
        cells=np.hstack([table.cells, zeros]),
        values=np.pad(table.values, (0, zeros.shape[1])),
        weights=None
        if table.weights is None
        else np.append(table.weights, np.ones(zeros.shape[1])),
        unlisted="unknown",
        types=None,
    )


def standardize(database: Database, model: Model, kept: Mapping[str, Any] = {}) -> Standardized:
    """`kept` are a fitted member's values, whose means and spreads stay as they are."""
    model, (table, *others) = cast(CP, model), database.tables
    if others or table.kind not in ("counts", "measurements"):
        raise Error("center and scale are for one table of measurements or counts.")
    layout, _ = Recipe(model.with_rank(1), (cast(Any, None),), (0, 0)).bind(database)
    table, statistics = with_zeros_listed(table), {}
    values = table.values.astype(float)
    weights = table.row_weights

    def statistic(word: str, places: Any, of: Floats, power: float) -> Floats:
        """For each observation, a power of the mean over those in its place."""
        name = layout.within(model.name).name(table.name, word)
        shape, overall = layout.blocks[name].shape, np.average(of, weights=weights)
        sums, counts = (np.bincount(places, w, math.prod(shape)) for w in (weights * of, weights))
        means = np.divide(sums, counts, out=np.full(len(sums), overall), where=counts > 0)
        # A label whose values never vary has nothing to scale.
        flat = (power < 1) & (means <= 1e-24 * overall)
        statistics[name] = (np.where(flat, overall or 1, means) ** power).reshape(shape)
        if name in kept:
            statistics[name][tuple(map(slice, kept[name].shape))] = kept[name]
        return statistics[name].ravel()[places]

    if model.center:
        key = table.key(model.center)
        fibres = np.ravel_multi_index(np.delete(table.cells, key, 0), np.delete(table.shape, key))
        values = values - statistic("means", fibres, values, 1)
    if model.scale:
        values = values / statistic("spreads", table.cells[table.key(model.scale)], values**2, 0.5)
    table = replace(table, values=values, kind="measurements")
    return Standardized(database, model, Database((table,)), statistics)


def as_fitted(
    database: Database, recipe: Recipe, kept: Mapping[str, Any] = {}
) -> tuple[Database, Recipe]:
    """The data and the recipe that a solver sees."""
    if not is_standardized(recipe.model):
        return database, recipe
    standardized = standardize(database, recipe.model, kept)
    return standardized.database, replace(recipe, model=standardized.plain)
