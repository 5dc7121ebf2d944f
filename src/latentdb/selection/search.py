"""Trials: recipes fitted to the same holdouts, and scored on their held-out cells."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from latentdb.answers.search import VAST
from latentdb.fitted import Recipe
from latentdb.kernels import threads
from latentdb.likelihoods import Ranking
from latentdb.selection.constants import (
    KEPT,
    LAST_SCAN_SHARES,
    LAST_SCAN_WORK,
    LEAST_LAST_SCAN,
    SMALL,
    SPEED,
)
from latentdb.selection.relevance import without_irrelevant
from latentdb.selection.request import Request
from latentdb.solvers import Budget
from latentdb.tables import Database, Table
from latentdb.training.job import Job, Trained
from latentdb.training.trainer import train
from latentdb.validation.samples import SCANNING_WORK
from latentdb.validation.scoring import Validation, monitor_for, validate
from latentdb.validation.splits import Holdout


@dataclass(frozen=True)
class Trial:
    fits: tuple[Trained, ...]
    """One for each holdout."""
    validation: Validation
    seconds: float
    warm: "Trial | None" = None
    """The trial that this one went on from."""

    @property
    def lineage(self) -> list["Trial"]:
        return [*self.warm.lineage, self] if self.warm else [self]

    @property
    def loss(self) -> float:
        """Infinite where there is none, so that trials can be sorted."""
        return math.inf if math.isnan(self.validation.loss) else self.validation.loss

    @property
    def merit(self) -> float:
        """What trials of one family are compared by. A ranking is judged by its ranks, if it was
        stopped by them: the loss over all cells is mostly that of rows that it never compares."""
        ranking = any(isinstance(loss, Ranking) for loss in self.recipe.likelihoods)
        if ranking and all(fit.monitored is not None for fit in self.fits):
            return statistics.fmean(fit.monitored or 0 for fit in self.fits)
        return self.loss

    @property
    def trained(self) -> Trained:
        return self.fits[0]

    @property
    def recipe(self) -> Recipe:
        return self.trained.member.recipe


def is_large_graph(database: Database) -> bool:
    """Whether it lists facts, among too many cells for a fit to score them all in each step."""
    facts = all(table.kind == "facts" and table.unlisted == "zero" for table in database.tables)
    return facts and sum(table.size for table in database.tables) > SMALL


@dataclass
class Search:
    holdouts: Sequence[Holdout]
    request: Request
    seconds: float = math.inf
    """The whole fit's limit as it was stated. Plans follow it, not the clock, and so repeat."""
    leaders: list[Trial] = field(default_factory=list)
    """The best few trials, from the best."""
    log: list[dict[str, Any]] = field(default_factory=list)

    @property
    def operations(self) -> float:
        """Those that the whole limit allows."""
        return self.seconds * SPEED * threads.count()

    @property
    def work(self) -> float:
        """The operations that may go into one scan for the cells that a fit is scored on."""
        return min(max(3e8 * self.seconds, 3e9), SCANNING_WORK)

    @property
    def last_work(self) -> float:
        """Those for the scan that calibrates the choice. Few zeros score as high as the top of
        the ranking, which is what users read, so finding them takes a far wider one."""
        share = np.interp(self.operations, *LAST_SCAN_SHARES)
        return max(min(float(share) * self.operations, LAST_SCAN_WORK), self.work)

    @property
    def is_large_graph(self) -> bool:
        return is_large_graph(self.holdouts[0].training)

    @property
    def may_skip_refit(self) -> bool:
        """In a large graph, a refit without time to repeat its trial has a top of its own, which no
        calibration has seen. It ranks no better: rules and counts read all facts anyway."""
        tables = self.holdouts[0].training.tables
        return self.is_large_graph and not self.request.model and all(t.pair for t in tables)

    def is_unchecked(self, table: Table) -> bool:
        """A vast graph's top may be full of cells of the wrong types, too few for a sample to show.
        A search must find them, and a short limit has no time for it."""
        vast = self.may_skip_refit and table.relations > 1 and table.size > VAST
        checked = self.last_work >= LEAST_LAST_SCAN
        return vast and self.request.max_seconds is not None and not checked

    @property
    def side_by_side(self) -> bool:
        settings = self.request.settings
        return settings.executor.can_run_beside(self.holdouts[0].training, settings.device)

    @property
    def seed(self) -> int:
        return self.request.settings.seed

    def job(self, recipe: Recipe, holdout: Holdout) -> Job:
        return Job(holdout.training, recipe, self.request.settings, monitor_for(holdout))

    def trial(
        self, recipe: Recipe, budget: Budget, warm: Trial | None = None, prune: bool = False
    ) -> Trial:
        """Fit and score a recipe. With `prune`, components that have vanished are dropped."""
        began, fits, count = budget.clock(), [], len(self.holdouts)
        for n, holdout in enumerate(self.holdouts):
            own = budget.share(1 / (count - n), f"Trying {recipe.model}")
            fits.append(train(self.job(recipe, holdout), own, warm.fits[n] if warm else None))
        fits = without_irrelevant(fits) if prune else fits
        pairs = zip(self.holdouts, fits, strict=True)
        scored = [(holdout, [fit.member], fit.calibrators) for holdout, fit in pairs]
        trial = Trial(
            tuple(fits), validate(scored, self.seed, self.work), budget.clock() - began, warm
        )
        self.log.append(
            {
                "model": str(trial.recipe.model),
                "likelihood": ", ".join(dict.fromkeys(map(str, trial.recipe.likelihoods))),
                "penalty": trial.recipe.penalty[0],
                "hidden_loss": trial.validation.loss,
            }
        )
        return self.adopt(trial)

    def adopt(self, trial: Trial) -> Trial:
        """Rank a trial. One that a worker made is first bound to the holdouts that are here."""
        if trial.trained.member.scorers[0].table is not self.holdouts[0].training.tables[0]:
            pairs = zip(trial.fits, self.holdouts, strict=True)
            fits = (replace(fit, member=fit.member.over(one.training)) for fit, one in pairs)
            trial = replace(trial, fits=tuple(fits))
        self.leaders = sorted([*self.leaders, trial], key=lambda one: one.loss)[:KEPT]
        return trial
