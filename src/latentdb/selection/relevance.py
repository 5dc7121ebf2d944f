"""Automatic relevance determination: dropping the components that a variational fit let vanish."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from latentdb.fitted.member import Member
from latentdb.models import Factorization, Model
from latentdb.tables import Database, Floats
from latentdb.training.job import Trained

IRRELEVANT = 1e-3
"""A component is gone once its mean square is below this share of the errors'."""


def _squares(member: Member, role: str) -> dict[str, Floats]:
    """The mean square of each column, in the blocks of one role."""
    names = (name for name, block in member.layout.blocks.items() if block.role == role)
    return {n: np.mean(np.square(member.values[n], dtype=float), axis=0) + 1e-60 for n in names}


def _noise(fit: Trained) -> float:
    table = fit.member.scorers[0].table
    return max(fit.loss, 1e-300) / (table.size if table.unlisted == "zero" else len(table))


def _strengths(member: Member) -> Floats:
    return np.prod(list(_squares(member, "entity").values()), axis=0)


def _cut(fit: Trained, model: Model, rank: int) -> Member:
    """The strongest components, each with the same size in every factor."""
    member, squares = fit.member, _squares(fit.member, "entity")
    even = _strengths(member) ** (1 / len(squares))
    kept, values = np.argsort(-even)[:rank], dict(member.values)
    for name, own in squares.items():
        values[name] = (values[name] * np.sqrt(even / own)).astype(values[name].dtype).take(kept, 1)
    member = replace(member, recipe=replace(member.recipe, model=model), values=values)
    return member.over(Database((member.scorers[0].table,)))


def _penalty(member: Member, role: str, noise: float) -> float:
    """The one that comes nearest to the priors that were learnt, for `extend` to go by."""
    squares = np.concatenate([[], *_squares(member, role).values()])
    return float(f"{min(noise / squares.mean(), 1e6):.2g}") if len(squares) else 0.0


def without_irrelevant(fits: Sequence[Trained]) -> list[Trained]:
    """Fits of one recipe, cut to the highest rank that any of them uses."""
    rank = max(1, *(int(np.sum(_strengths(fit.member) > IRRELEVANT * _noise(fit))) for fit in fits))
    parts = fits[0].member.recipe.model.parts
    model = reduce(
        add, (replace(p, rank=rank) if isinstance(p, Factorization) else p for p in parts)
    )
    members = [_cut(fit, model, rank) for fit in fits]
    a, w = (_penalty(members[0], role, _noise(fits[0])) for role in ("entity", "weight"))
    recipe = replace(members[0].recipe, penalty=(a, w or a))
    return [
        replace(fit, member=replace(member, recipe=recipe))
        for fit, member in zip(fits, members, strict=True)
    ]
