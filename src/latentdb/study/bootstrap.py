"""Bands for factors, from fits to resampled data."""

from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdb.components.measures import match
from latentdb.errors import Error
from latentdb.study.subject import Subject
from latentdb.tables import Floats

FEWEST_RESAMPLED = 20
"""Fewer labels than this say too little of how much they vary."""


class Bands(NamedTuple):
    """Frames by key, like those of `factors`."""

    lower: dict[str, pd.DataFrame]
    upper: dict[str, pd.DataFrame]


def _source(shape: Sequence[int], key: int) -> int | None:
    """Whose labels are drawn for a key's bands: the longest other key, or None for the cells.

    Drawing whole labels lets the errors within one sample go together, as they mostly do.
    """
    other = max((at for at in range(len(shape)) if at != key), key=shape.__getitem__)
    return other if shape[other] >= FEWEST_RESAMPLED else None


def _replicates(
    subject: Subject, source: int | None, count: int, rng: np.random.Generator
) -> Iterator[dict[int, Floats]]:
    """Unit factors of every key but the source, in the model's order and with its signs."""
    tensor, (weights, units) = subject.tensor, subject.fit.form
    for _ in range(count):
        start, kept = list(subject.fit.matrices), [k for k in range(len(units)) if k != source]
        if source is None:
            other = tensor.reweighted(rng)
        else:
            labels = np.sort(rng.integers(len(units[source]), size=len(units[source])))
            other, start[source] = tensor.part(source, labels), start[source][labels]
        if other.has_cells:
            found = other.fits(len(weights), tensor.recipe.penalty[0], [start])[0].form[1]
            order, _ = match([units[key] for key in kept], [found[key] for key in kept])
            own = {key: found[key][:, order] for key in kept}
            yield {k: m * np.where((m * units[k]).sum(axis=0) < 0, -1, 1) for k, m in own.items()}


def bootstrap(subject: Subject, count: int, level: float) -> Bands:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise Error(f"level must be between 0 and 1, such as 0.9; not {level!r}.")
    if not isinstance(count, Integral) or count < 2:
        raise Error(f"n must be a whole number of fits, at least 2; not {count!r}.")
    table, rng = subject.database.tables[0], np.random.default_rng(subject.effort.settings.seed)
    if (
        len(table.keys) < 3
        and len(subject.fit.form[0]) > 1
        and not subject.member.recipe.nonnegative
    ):
        raise Error(
            "With two keys, components can be rotated freely, so bands would mean nothing. "
            "Fit with --nonnegative."
        )
    sources, frames = (
        [_source(table.shape, key) for key in range(len(table.keys))],
        subject.member.factors,
    )
    drawn = {own: list(_replicates(subject, own, count, rng)) for own in dict.fromkeys(sources)}
    bands, tails = Bands({}, {}), [(1 - level) / 2, (1 + level) / 2]
    for key, (name, source) in enumerate(zip(table.keys, sources, strict=True)):
        # With this method, a further replicate lies inside with just the stated chance.
        bounds = np.quantile([own[key] for own in drawn[source]], tails, axis=0, method="weibull")
        for side, bound in zip(bands, bounds, strict=True):
            side[name] = pd.DataFrame(bound, frames[name].index)
    return bands
