"""Bands for factors, from fits to resampled data."""

from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdb.answers.components import DEGENERATE
from latentdb.components.measures import degeneracy, match
from latentdb.errors import Error
from latentdb.study.ranks import STABLE
from latentdb.study.subject import Subject
from latentdb.study.tensors import Fit
from latentdb.tables import Floats

FEWEST_RESAMPLED = 20
"""Fewer labels than this say too little of how much they vary."""
WEAKER = 0.03
"""Of the penalty: enough to keep a fit finite, and too little to bias it."""

Units = dict[int, Floats]
"""Factors with unit columns, by key."""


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


def _aligned(found: Sequence[Floats], units: Sequence[Floats], keys: Sequence[int]) -> Units:
    order, _ = match([units[key] for key in keys], [found[key] for key in keys])
    own = {key: found[key][:, order] for key in keys}
    return {k: m * np.where((m * units[k]).sum(axis=0) < 0, -1, 1) for k, m in own.items()}


def _unshrunk(subject: Subject) -> tuple[Fit, float]:
    """The fit under a much weaker penalty, and that, if its components are still the same.

    A penalty biases factors, and bands around the biased ones would miss the truth.
    """
    fit, penalty = subject.fit, subject.tensor.recipe.penalty[0]
    (freer,) = subject.tensor.fits(len(fit.form[0]), WEAKER * penalty, [fit.matrices])
    units = freer.form[1]
    same = match(fit.form[1], units)[1].min() > STABLE and degeneracy(units) > DEGENERATE
    return (freer, WEAKER * penalty) if same else (fit, penalty)


def _replicates(
    subject: Subject, fit: Fit, penalty: float, source: int | None, rng: np.random.Generator
) -> Iterator[Units]:
    """Unit factors of every key but the source, in the model's order and with its signs."""
    tensor, (weights, units) = subject.tensor, subject.fit.form
    while True:
        start, kept = list(fit.matrices), [key for key in range(len(units)) if key != source]
        if source is None:
            other = tensor.reweighted(rng)
        else:
            labels = np.sort(rng.integers(len(units[source]), size=len(units[source])))
            other, start[source] = tensor.part(source, labels), start[source][labels]
        if other.has_cells:
            yield _aligned(other.fits(len(weights), penalty, [start])[0].form[1], units, kept)


def _widening(draws: float, rank: int, tail: float) -> float:
    """A bootstrap of few things is too narrow, as a normal interval is beside Student's."""
    from scipy.special import ndtri, stdtrit

    freedom = max(draws - rank, 2)
    return float(np.sqrt((freedom + rank) / freedom) * stdtrit(freedom, tail) / ndtri(tail))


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
    sources = [_source(table.shape, key) for key in range(len(table.keys))]
    (fit, penalty), (weights, units) = _unshrunk(subject), subject.fit.form
    drawn = {
        source: list(islice(_replicates(subject, fit, penalty, source, rng), count))
        for source in dict.fromkeys(sources)
    }
    centres, frames = _aligned(fit.form[1], units, range(len(units))), subject.member.factors
    known = table.size if table.unlisted == "zero" else len(table)
    bands, tails = Bands({}, {}), [(1 - level) / 2, (1 + level) / 2]
    for key, (name, source) in enumerate(zip(table.keys, sources, strict=True)):
        replicates = np.array([own[key] for own in drawn[source]])
        # With this method, a further replicate lies inside with just the stated chance.
        spread = np.quantile(replicates - replicates.mean(axis=0), tails, axis=0, method="weibull")
        draws = known / table.shape[key] if source is None else table.shape[source]
        lower, upper = centres[key] + _widening(draws, len(weights), tails[1]) * spread
        floor = 0 if min(replicates.min(), units[key].min()) >= 0 else -1
        for side, bound in zip(
            bands, (np.fmin(lower, units[key]), np.fmax(upper, units[key])), strict=True
        ):
            side[name] = pd.DataFrame(bound.clip(floor, 1), frames[name].index)
    return bands
