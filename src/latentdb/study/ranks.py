"""The study of ranks: which components come back from other starts, and from half of the data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.answers.components import DEGENERATE
from latentdb.components.measures import Deviance, degeneracy, match
from latentdb.study.degeneracy import mended
from latentdb.study.tensors import Fit, Tensor
from latentdb.tables import Floats, Ints

FIGURES = ("explained_variance", "core_consistency", "degeneracy", "stability", "split_half")
STARTS, SPLITS = 10, 3
STABLE = 0.9
"""Starts that reach one minimum agree almost exactly, and others mostly far less."""
REPLICATED = 0.7
"""By Spearman and Brown's formula, halves that agree so far in two keys put each key of the whole
at a congruence of 0.95 with the truth, the usual bar for calling factors equal."""
CONSISTENT = 50.0
"""Below it, interactions between components count for about as much as the components."""
ALIKE, SLIGHT = 0.95, 0.01
"""Where two components have one profile in some key, as doses and times often do, the data hardly
determine the core. It is then waived, if the gain is more than slight and nothing else is amiss."""
PATIENCE, MOST_RANK = 8, 32
"""Too few components may be unstable too, so the study looks this far past a defensible rank."""


@dataclass(frozen=True)
class Finding:
    """What one rank's best fit is worth. A figure is None if it was not worked out."""

    fit: Fit
    penalty: float
    explained_variance: float
    core_consistency: float | None
    degeneracy: float
    stability: float | None
    split_half: float | None = None
    gain: float = 1.0
    """In `explained_variance`, over the rank below."""
    noise: float = 0.0
    """What a component of noise would gain. One that is split in two may pass all other checks."""
    below_holds: bool = True

    @property
    def rank(self) -> int:
        return len(self.fit.form[0])

    @property
    def consistent(self) -> bool:
        return self.core_consistency is None or self.core_consistency >= CONSISTENT

    @property
    def has_twins(self) -> bool:
        return any(np.triu(unit.T @ unit, 1).max() >= ALIKE for unit in self.fit.form[1])

    @property
    def objection(self) -> str | None:
        """Why its components should not be read."""
        waived = self.has_twins and self.gain >= SLIGHT and self.degeneracy >= 0
        waived = waived and self.below_holds
        faults = {
            "within noise": self.gain <= self.noise,
            "degenerate": self.degeneracy < DEGENERATE,
            "inconsistent": not (self.consistent or waived),
            "unstable": self.stability is not None and self.stability < STABLE,
            "not replicated": self.split_half is not None and self.split_half < REPLICATED,
        }
        unchecked = "unchecked" if None in (self.stability, self.split_half) else None
        return ", ".join(name for name, found in faults.items() if found) or unchecked

    def row(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("penalty", *FIGURES)}
        return {"rank": self.rank, **figures, "loss": self.fit.loss, "objection": self.objection}


def _weakest(first: Sequence[Floats], second: Sequence[Floats]) -> float:
    """A mean over components would let many good ones hide one that is noise."""
    return float(match(first, second)[1].min())


class Study:
    def __init__(self, tensor: Tensor, mends: bool) -> None:
        """`mends` lets a penalty grow until no components cancel."""
        self.tensor, self.mends, self.effort = tensor, mends, tensor.effort
        self.deviance = Deviance(tensor.table, tensor.recipe.likelihoods[0])
        self.key = int(np.argmax(tensor.shape))
        """The one whose labels are halved."""

    def _seeds(self, count: int, *purpose: int) -> list[int]:
        rng = np.random.default_rng([self.effort.settings.seed, *purpose])
        return rng.integers(1 << 20, size=count).tolist()

    @cached_property
    def _halves(self) -> list[list[tuple[Ints, Tensor]]]:
        size = self.tensor.shape[self.key]
        orders = (np.random.default_rng(seed).permutation(size) for seed in self._seeds(SPLITS))
        pairs = ([np.sort(order[::2]), np.sort(order[1::2])] for order in orders)
        return [[(own, self.tensor.part(self.key, own)) for own in pair] for pair in pairs]

    def starts(self, rank: int, penalty: float, *known: Fit) -> list[Fit]:
        seeds = self._seeds(max(STARTS, self.effort.settings.starts), rank)
        return self.tensor.fits(rank, penalty, [*(fit.matrices for fit in known), *seeds])

    def stability(self, fit: Fit, fits: Sequence[Fit]) -> float | None:
        """Its agreement with the better half of the other starts, of which the median is taken."""
        if len(fits) < STARTS:
            return None
        others = [other for other in fits if other is not fit][: len(fits) // 2]
        return float(np.median([_weakest(fit.form[1], other.form[1]) for other in others]))

    def split_half(self, fit: Fit, penalty: float) -> float | None:
        """The mean agreement, in the other keys, of fits to halves of the longest key's labels."""
        rank, key, found = len(fit.form[0]), self.key, []
        # The penalty that shrinks a component of half the labels by the same share.
        penalty *= 0.5 ** (1 - 1 / len(fit.matrices))
        for n, pair in enumerate(self._halves):
            if self.effort.spent or not all(half.has_cells for _, half in pair):
                return None
            units = []
            for side, (labels, half) in enumerate(pair):
                warm = [own[labels] if at == key else own for at, own in enumerate(fit.matrices)]
                best = half.fits(rank, penalty, [warm, *self._seeds(1, rank, n, side + 1)])[0]
                units.append([unit for at, unit in enumerate(best.form[1]) if at != key])
            found.append(_weakest(*units))
        return float(np.mean(found))

    def _examine(self, rank: int, below: Finding | None, thorough: bool) -> Finding:
        """Unless `thorough`, components that have failed already are not fitted to halves."""
        penalty, deviance = self.tensor.recipe.penalty[0], self.deviance
        fits = self.starts(rank, penalty)
        if self.mends and degeneracy(fits[0].form[1]) < DEGENERATE:
            fit, penalty = mended(self.tensor, fits[0], penalty)
            fits = self.starts(rank, penalty, fit)
        fit, form = fits[0], fits[0].form
        figures = deviance.explained(form), deviance.core_consistency(form), degeneracy(form[1])
        found = Finding(fit, penalty, *figures, self.stability(fit, fits))
        if below and below.rank == rank - 1:
            gain = found.explained_variance - below.explained_variance
            noise, holds = self._noise(found), not below.objection
            found = replace(found, gain=gain, noise=noise, below_holds=holds)
        if found.stability is None or not (thorough or found.objection == "unchecked"):
            return found
        return replace(found, split_half=self.split_half(fit, penalty))

    def _noise(self, found: Finding) -> float:
        """The best component of pure noise explains at most about σ²·(Σ √size)²."""
        variance = (1 - found.explained_variance) / self.deviance.count
        return max(float(variance * np.sqrt(self.tensor.shape).sum() ** 2), 1e-9)

    def survey(self, ranks: Iterable[int], thorough: bool = True) -> Iterator[Finding]:
        latest = None
        for rank in ranks:
            yield (latest := self._examine(rank, latest, thorough))

    def climb(self) -> tuple[list[Finding], bool]:
        """Ranks from 1 up, and whether they went on until no higher one was likely to hold."""
        found = list[Finding]()
        for latest in self.survey(range(1, MOST_RANK + 1), self.tensor.is_quick):
            found.append(latest)
            if self.effort.spent:
                return found, False
            too_many = all(one.objection and not one.consistent for one in found[-2:])
            far = latest.rank >= defended(found).rank + PATIENCE
            if too_many or far or latest.gain <= latest.noise:
                break
        return found, True


def defended(found: Sequence[Finding]) -> Finding:
    """The largest rank with no objection, or else the first."""
    return next((one for one in reversed(found) if not one.objection), found[0])
