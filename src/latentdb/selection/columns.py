"""Dividing a database between predictors of single columns and the factor model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentdb.columns import Predictor, Target, predictable
from latentdb.columns.fitting import FittedColumn, Rival, baseline
from latentdb.columns.schedule import fit_columns, seconds_for
from latentdb.errors import Error
from latentdb.features.view import View
from latentdb.fitted import Answerer, Ensemble, Member, Recipe
from latentdb.fitted.column import factors_of, row_keys, rows_of
from latentdb.models import Bias
from latentdb.selection.candidates import is_constrained
from latentdb.selection.constants import (
    ASSISTING_SHARE,
    BASE_SECONDS,
    COLUMNS_MARGIN,
    FACTS_A_SECOND,
    LEAST_FOR_FACTORS,
    MOST_ATTRIBUTES,
    MOST_SECONDS,
    ROWS_A_SECOND,
    UNWANTED_ITERATIONS,
)
from latentdb.selection.request import Request
from latentdb.solvers import Budget
from latentdb.spelling import nearest, plain
from latentdb.tables import Database
from latentdb.validation.splits import HeldOut, Holdout

Checked = Mapping[str, tuple[HeldOut, Answerer]]
"""By table: its held-out cells, and the factor model that had not seen them."""


def default_seconds(rows: int, graph: bool = False) -> float:
    """A large `graph` uses all the time that it gets, and so gets less."""
    if graph:
        return float(f"{min(max(BASE_SECONDS, rows / FACTS_A_SECOND), MOST_SECONDS):.2g}")
    return float(f"{min(BASE_SECONDS + rows / ROWS_A_SECOND, MOST_SECONDS):.1g}")


@dataclass(frozen=True)
class Division:
    database: Database
    columns: Mapping[str, Target]
    """By their tables' names: all that get a predictor."""
    wanted: Sequence[str]
    """The tables that the time goes to."""
    factored: Database
    """What the factor model is fitted to. It may have no tables."""

    @classmethod
    def of(cls, database: Database, request: Request) -> "Division":
        names = [table.name for table in database.tables]
        named = (
            request.model or request.rank or request.penalty or is_constrained(database, request)
        )
        if named and request.target:
            raise Error("target chooses its own models. Leave out the options that name one.")
        wanted = [name for text in request.target for name in _named(database, text)] or names
        if not (found := {} if named else predictable(database)):
            return cls(database, {}, wanted, database)
        view = View(database)
        columns = {name: Target(view, one.name, column) for name, (one, column) in found.items()}
        # Factors can win where rows pair things up and say little else. The columns of those
        # things then inform them.
        widths = Counter(columns[name].table for name in wanted if name in columns)
        paired = [
            table
            for table in database.tables
            if table.name not in columns
            or (
                table.name in wanted
                and len(row_keys(table)) > 1
                and widths[columns[table.name].table] <= MOST_ATTRIBUTES
            )
        ]
        domains = {domain for table in paired if table.name in wanted for domain in table.domains}
        counts, chosen = Counter[Any](), set(paired)
        for table in sorted(database.tables, key=lambda one: one.name not in wanted):
            if table not in chosen and len(row_keys(table)) == 1 and table.domains[0] in domains:
                counts[table.domains[0]] += 1
                chosen |= {table} if counts[table.domains[0]] <= MOST_ATTRIBUTES else set()
        factored = database.only([table.name for table in chosen])
        return cls(database, columns, list(dict.fromkeys(wanted)), factored)

    @property
    def targets(self) -> list[Target]:
        return [self.columns[name] for name in self.wanted if name in self.columns]

    @property
    def _paired_rows(self) -> int:
        """The user's rows that need the factor model, as they have few columns to go by."""
        rows, widths = Counter[str](), Counter(one.table for one in self.columns.values())
        for table in self.factored.tables:
            if widths[owner := self.database.owner(table)[0]] <= MOST_ATTRIBUTES:
                rows |= Counter({owner: table.count})
        return rows.total()

    @property
    def _wants_factors(self) -> bool:
        return any(table.name in self.wanted for table in self.factored.tables)

    @property
    def enough_seconds(self) -> float:
        """For a default limit. Factors search for as long as they may, so it must not count the
        values of wide tables, which are not theirs."""
        if not self._wants_factors:
            return math.inf
        for_columns = max(BASE_SECONDS, 2 * COLUMNS_MARGIN * seconds_for(self.targets))
        return default_seconds(self._paired_rows) + round(for_columns, -1)

    def for_factors(self, request: Request, seconds: float) -> tuple[Request, float]:
        """The factor model's request, and its share of the time."""
        if not self._wants_factors:
            brief = replace(request, model=Bias(), penalty=((1.0, 1.0),))
            return brief.but(iterations=UNWANTED_ITERATIONS), 0.2
        needed = COLUMNS_MARGIN * seconds_for(self.targets) / max(seconds, 1e-9)
        share = max(1 - needed, LEAST_FOR_FACTORS)
        if len(self.targets) == len(self.wanted) < len(self.database.tables):
            share = min(share, max(needed, ASSISTING_SHARE))
        elif request.max_seconds is None:
            share = min(share, default_seconds(self._paired_rows) / seconds)
        return replace(request, max_seconds=share * seconds), share

    def narrowed(self, split: Holdout | None) -> Holdout | None:
        if split is None:
            return None
        kept = [table.name for table in self.factored.tables]
        held_out = tuple(one for one in split.held_out if one.training.name in kept)
        return Holdout(split.training.only(kept), held_out)

    def joined(
        self,
        factors: Ensemble | None,
        checked: Checked,
        request: Request,
        seconds: float,
        budget: Budget,
        others: Mapping[str, Predictor] | None = None,
    ) -> Ensemble:
        """Fit the columns, and make one model of them, the factors and any `others`."""
        rivals = {
            name: rival
            for name, pair in checked.items()
            if name in self.columns and (rival := _rival(self.columns[name], *pair))
        }
        fits = fit_columns(self.targets, seconds, budget, request.settings.seed, rivals)
        predictors = dict(others or {}) | {
            name: fits[name].predictor if name in fits else baseline(target)
            for name, target in self.columns.items()
        }
        factors = factors or _no_factors(self.factored, request)
        summary = factors.summary | _summary(factors.summary, fits, self.columns)
        summary |= {"targets": list(self.wanted)} if request.target else {}
        summary.pop("repeat_with", None)  # Naming a model would turn the predictors off.
        return factors.within(self.database, predictors, summary)


def _named(database: Database, text: str) -> list[str]:
    """The tables of cells that TABLE.COLUMN names, or a table's or a column's name alone."""
    try:
        found = database.tables_of(text)
    except Error:
        titles = [database.title(table) for table in database.tables]
        hint = nearest(text, titles) or f" Choose among {', '.join(titles[:20])}."
        raise Error(f"target names {text!r}, which is not a modelled column.{hint}") from None
    if len({database.owner(table)[0] for table in found}) > 1:
        titles = [database.title(table) for table in found]
        raise Error(f"Several tables have a column {text!r}; choose among {', '.join(titles)}.")
    return [table.name for table in found]


def _rival(target: Target, held_out: HeldOut, answerer: Answerer) -> Rival | None:
    rows = rows_of(target)(held_out.listed.cells)
    among = np.isin(np.arange(len(target.known)), rows)
    factors = factors_of(answerer, target, among)
    return factors and Rival(np.flatnonzero(among), factors)


def _no_factors(database: Database, request: Request) -> Ensemble:
    recipe = Recipe(Bias(), (), (0.0, 0.0))
    summary = dict.fromkeys(("likelihood", "solver", "rank", "penalty", "loss", "stopped_because"))
    summary |= {"model": "columns", "iterations": 0}
    return Ensemble(
        database, [Member(recipe, *recipe.bind(database), {})], [], summary, [], request.missing
    )


def _summary(
    before: Mapping[str, Any], fits: Mapping[str, FittedColumn], columns: Mapping[str, Target]
) -> dict[str, Any]:
    """The factor model's figures for a column give way to those of its predictor."""
    found: dict[str, Any] = {
        part: {name: own for name, own in before.get(part, {}).items() if name not in columns}
        for part in ("hidden", "curves", "relations")
    }
    found["hidden"] |= {name: fit.metrics for name, fit in fits.items() if fit.metrics}
    found["columns"] = {name: fit.predictor.weights for name, fit in fits.items()}
    return plain(found)
