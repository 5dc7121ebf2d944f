"""Conjugate priors, as virtual data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdb.naming import Named
from latentdb.tables import Floats, Table

Setting = float | str
"""A number, which reaches every cell, or the name of a column, which reaches the listed ones."""


@dataclass(frozen=True)
class Prior(Named):
    """A cell pays w·f(s/w, m) more, for a virtual weight w and a virtual sum of values s."""

    def _virtual(self, *settings: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        return [setting for setting in vars(self).values() if isinstance(setting, str)]

    def virtual(self, table: Table) -> tuple[Floats, Floats]:
        """w and s: one of each for every observation if a column is named, else for every cell."""
        settings = vars(self).values()
        weight, total = self._virtual(*(map(table.column, settings) if self.columns else settings))
        weight, total = np.broadcast_arrays(weight * 1.0, total * 1.0)
        return weight, total

    def _at_least(self, floor: float, *settings: Any) -> None:
        self.require(all(np.all(s >= floor) for s in settings), f"a setting is below {floor}")


@dataclass(frozen=True)
class BetaPrior(Prior):
    """α − 1 more successes and β − 1 more failures."""

    name = "beta"
    alpha: Setting
    beta: Setting

    def _virtual(self, *settings: Any) -> tuple[Any, Any]:
        alpha, beta = settings
        self._at_least(1, alpha, beta)
        return alpha + beta - 2, alpha - 1


@dataclass(frozen=True)
class GammaPrior(Prior):
    """α − 1 more counts in β more exposure."""

    name = "gamma"
    alpha: Setting
    beta: Setting

    def _virtual(self, *settings: Any) -> tuple[Any, Any]:
        alpha, beta = settings
        self._at_least(1, alpha)
        self._at_least(0, beta)
        return beta, alpha - 1


@dataclass(frozen=True)
class DirichletPrior(Prior):
    """α − 1 more counts."""

    name = "dirichlet"
    alpha: Setting

    def _virtual(self, *settings: Any) -> tuple[Any, Any]:
        self._at_least(1, *settings)
        return 0, settings[0] - 1


@dataclass(frozen=True)
class GaussianPrior(Prior):
    """strength·(center − m)² more loss."""

    name = "gaussian"
    center: Setting
    strength: Setting

    def _virtual(self, *settings: Any) -> tuple[Any, Any]:
        center, strength = settings
        self._at_least(0, strength)
        return strength, strength * center
