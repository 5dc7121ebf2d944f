"""The experiments of Krompaß, Jiang, Nickel and Tresp: their data, their folds and their figure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import latentdb
from latentdb.likelihoods import Ranking
from latentdb.metrics import average_precision

FOLDS = WORLDS = 10
FILES = {"Nations": "nations/relations", "Kinship": "kinship/triples", "UMLS": "umls/triples"}
PENALTIES = (0.1, 0.25, 0.5, 1, 1.5, 2.5, 4, 6, 10, 15, 25, 40, 60, 100, 150)
GENERATOR = {"model": "rescal(32)+bias", "penalty": 2.5, "iterations": 200}

Grid = NDArray[Any]
"""One number for each cell, of shape (subjects, relations, objects)."""
Settings = dict[str, Any]
"""Options of `latentdb.fit`, and perhaps a skew."""


def options_of(settings: Settings) -> Settings:
    """A skew s gives λ_A = λ/s and λ_W = λ·s², which cost RESCAL as λ does but SUNS as λ·√s."""
    options = dict(settings)
    if skew := options.pop("skew", None):
        options["penalty"] = options["penalty"] / skew, options["penalty"] * skew**2
    return options


def choose(starts: Sequence[Settings], judge: Callable[[Settings], float]) -> Settings:
    """From each start, walk up or else down `PENALTIES` while the figure rises; take the best."""

    def walk(start: Settings) -> tuple[float, Settings]:
        best = judge(start), start
        if not start["penalty"]:
            return best
        at = PENALTIES.index(start["penalty"])
        for penalties in (PENALTIES[at + 1 :], PENALTIES[:at][::-1]):
            for penalty in penalties:
                settings = start | {"penalty": penalty}
                if (figure := judge(settings)) <= best[0]:
                    break
                best = figure, settings
            if best[1] is not start:
                break
        return best

    return max(map(walk, starts), key=lambda pair: pair[0])[1]


@dataclass
class Graph:
    """One of the three data sets, as dense arrays."""

    name: str
    folder: Path
    threads: int | None = None

    @cached_property
    def table(self) -> Any:
        return latentdb.read(self.folder / f"{FILES[self.name]}.tsv.gz").table()

    @cached_property
    def truth(self) -> Grid:
        truth = np.zeros(self.table.shape, np.float32)
        truth[tuple(self.table.cells)] = self.table.values
        return truth

    @cached_property
    def known(self) -> Grid:
        known = np.ones(self.table.shape, bool)
        known[tuple(self.table.blanks)] = False
        return known

    def _tenths(self, seed: int) -> Grid:
        order = np.random.default_rng(seed).permutation(self.truth.size)
        return order.reshape(self.truth.shape) % FOLDS

    @cached_property
    def folds(self) -> list[Grid]:
        tenths = self._tenths(0)
        return [tenths == fold for fold in range(FOLDS)]

    @cached_property
    def inner(self) -> Grid:
        """The cells that settings are chosen on: a tenth of every fold, which no test scores."""
        return self._tenths(1) == 0

    def database(self, values: Grid) -> latentdb.Database:
        """A cell without a value is a zero, unless the data set calls it unknown."""
        listed = (values > 0) & self.known
        table = replace(
            self.table,
            cells=np.array(np.nonzero(listed), np.int32),
            values=values[listed].astype(np.float32),
            kind="counts" if values.max() > 1 else "facts",
            unlisted="zero",
        )
        return latentdb.Database((table,))

    def fit(self, values: Grid, settings: Settings) -> latentdb.FittedModel:
        options = {"calibrate": False, "threads": self.threads} | options_of(settings)
        return latentdb.fit(self.database(values), **options)

    def means(self, model: latentdb.FittedModel) -> Grid:
        """The fitted mean of every cell. A ranking criterion has none, and gives e^score."""
        scores = model.scores(np.indices(self.truth.shape, np.int32).reshape(3, -1))
        likelihood = model.answerer().likelihood
        mean = np.exp if isinstance(likelihood, Ranking) else likelihood.mean
        return mean(scores).reshape(self.truth.shape)

    def scaled(self, means: Grid) -> Grid:
        """In Kinship a pair has one term, so its predictions get unit length."""
        if self.name != "Kinship":
            return means
        return means / (np.linalg.norm(means, axis=self.table.relation, keepdims=True) + 1e-300)

    def auprc(self, means: Grid, cells: Grid, truth: Grid | None = None) -> float:
        cells, truth = cells & self.known, self.truth if truth is None else truth
        return average_precision(truth[cells], means[cells])

    def inner_auprc(self, settings: Settings) -> float:
        model = self.fit(self.truth * ~self.inner, settings)
        return self.auprc(self.scaled(self.means(model)), self.inner)

    def test(self, settings: Settings) -> dict[str, float]:
        """Each fold is fitted from its own random start, with its cells set to zero."""
        scaled, raw = [], []
        for seed, fold in enumerate(self.folds):
            means = self.means(self.fit(self.truth * ~fold, settings | {"seed": seed}))
            scaled.append(self.auprc(self.scaled(means), fold & ~self.inner))
            raw.append(self.auprc(means, fold & ~self.inner))
        return {"auprc": np.mean(scaled), "sd": np.std(scaled, ddof=1), "raw": np.mean(raw)}


@dataclass
class Worlds:
    """Ten worlds drawn from a Bernoulli model of a graph. Their cells are independent."""

    graph: Graph

    @cached_property
    def chances(self) -> Grid:
        return self.graph.means(self.graph.fit(self.graph.truth, GENERATOR))

    @cached_property
    def drawn(self) -> Grid:
        return np.random.default_rng(0).random((WORLDS, *self.chances.shape)) < self.chances

    def auprc(self, means: Grid, world: int = WORLDS - 1) -> float:
        return self.graph.auprc(means, self.graph.known, self.drawn[world])

    def predicting(self, world: int, settings: Settings) -> float:
        """The figure on one world, of a fit to the counts of those before it."""
        settings = settings | {"likelihood": settings["likelihood"].format(trials=world)}
        model = self.graph.fit(self.drawn[:world].sum(axis=0), settings)
        return self.auprc(self.graph.means(model), world)

    def inner_auprc(self, settings: Settings) -> float:
        return self.predicting(WORLDS - 2, settings)

    def test(self, settings: Settings) -> dict[str, float]:
        return {"auprc": self.predicting(WORLDS - 1, settings)}
