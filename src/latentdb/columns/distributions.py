"""What is believed of a column's value in each of some rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from latentdb.features.view import take
from latentdb.tables import Floats, Ints

INTERVAL = 0.05, 0.95


@dataclass(frozen=True, eq=False)
class _ByRow:
    by_row: ClassVar[tuple[str, ...]]

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, rows: Any) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self.by_row})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        whole = {name: np.concatenate([getattr(p, name) for p in parts]) for name in cls.by_row}
        return replace(parts[0], **whole)


@dataclass(frozen=True, eq=False)
class Numbers(_ByRow):
    """value = expected + scale·error, within the column's range. Dates count days since 1970.

    `ppf`, `cdf`, `sf` and `rvs` are as SciPy's. The errors are those of held-out values, so the
    intervals are conformal; past the largest, the tail falls as the square of the distance.
    """

    expected: Floats
    scale: Floats
    errors: Floats
    """A row of rising errors, and a row of the chance of falling below each."""
    least: float
    most: float
    whole: bool = False
    """Whether the column holds whole numbers, as draws then do."""

    by_row = "expected", "scale"

    def interval(self) -> list[Floats]:
        """The ends of the 90% interval."""
        return [self.ppf(level) for level in INTERVAL]

    def ppf(self, level: Any) -> Floats:
        errors, levels = self.errors
        level = np.clip(level, 1e-12, 1 - 1e-12)
        below = np.sqrt(np.maximum(levels[0] / level, 1)) - 1
        above = np.sqrt(np.maximum((1 - levels[-1]) / (1 - level), 1)) - 1
        error = np.interp(level, levels, errors) + self._reach * (above - below)
        return np.clip(self.expected + self.scale * error, self.least, self.most)

    def cdf(self, values: Any) -> Floats:
        """Of the value before it is held to the range, so that one outside it has a chance too."""
        return self._below((values - self.expected) / self.scale, *self.errors)

    def sf(self, values: Any) -> Floats:
        errors, levels = self.errors[:, ::-1]
        return self._below((self.expected - values) / self.scale, -errors, 1 - levels)

    def rvs(self, size: int, random_state: np.random.Generator) -> Floats:
        drawn = self.ppf(random_state.random(size))
        return np.round(drawn) if self.whole else drawn

    @property
    def _reach(self) -> float:
        return max(float(np.ptp(self.errors[0])) / 4, 1e-9)

    def _below(self, error: Floats, errors: Floats, levels: Floats) -> Floats:
        before, after = (
            1 + gap.clip(0) / self._reach for gap in (errors[0] - error, error - errors[-1])
        )
        inside = np.interp(error, errors, levels)
        return np.where(after > 1, 1 - (1 - inside) / after**2, inside / before**2)


@dataclass(frozen=True, eq=False)
class Classes(_ByRow):
    """A chance for each label number of the column's domain; a truth's are 0 and 1.

    Each row names its likeliest labels. The others share what is left in proportion to `prior`.
    """

    labels: Ints
    """Shape (rows, slots). An unused slot is -1."""
    chances: Floats
    """Shape (rows, slots + 1). The last is that of all other labels together."""
    barred: Ints
    """A label that the row cannot have, such as itself for its manager, or -1."""
    prior: Floats

    by_row = "labels", "chances", "barred"

    def best(self) -> tuple[Ints, Floats]:
        """Each row's likeliest label, and its chance."""
        at = np.arange(len(self)), self.chances[:, :-1].argmax(axis=1)
        return self.labels[at], self.chances[at]

    def _factors(self) -> Floats:
        """The chance of a label without a slot, over its prior."""
        left = 1 - take(self.prior, self.labels, 0).sum(axis=1) - take(self.prior, self.barred, 0)
        return self.chances[:, -1] / np.maximum(left, 1e-300)

    def chance(self, labels: Ints) -> Floats:
        """That of one label for each row."""
        slotted = (self.labels == labels[:, None]) & (self.labels >= 0)
        others = np.where(labels == self.barred, 0, self._factors() * take(self.prior, labels, 0))
        return np.where(slotted.any(axis=1), (self.chances[:, :-1] * slotted).sum(axis=1), others)

    def dense(self) -> Floats:
        """Shape (rows, labels)."""
        rows = np.arange(len(self))[:, None]
        chances = np.outer(self._factors(), np.append(self.prior, 0))
        chances[rows, self.barred[:, None]] = 0
        chances[rows, self.labels] = self.chances[:, :-1]
        return chances[:, :-1]


Distribution = Numbers | Classes
