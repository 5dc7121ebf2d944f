"""Whose factors a model shows. `factors`, the pictures and `export` all ask here."""

from numbers import Integral
from typing import Any

import pandas as pd

from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.fitted.factors import Kruskal, Place
from latentdb.fitted.member import Member
from latentdb.tables import Domain, Floats, Table

VANISHED = 1e-6
"""Vectors with no larger entry are what a penalty has left of a factor that was of no use."""


def places_of(model: Ensemble, domain: Domain) -> list[Place]:
    return [
        (at, key)
        for at, table in enumerate(model.database.tables)
        for key, other in enumerate(table.domains)
        if other is domain
    ]


def serving(model: Ensemble, domain: Domain) -> Member:
    """The first member whose vectors for the domain count in answers, or the nearest to that."""
    places = places_of(model, domain)

    def merit(member: Member) -> tuple[bool, ...]:
        matrices = member.factorization.vectors(places)
        counts = any(
            term.values is member.values and term.scorer.vectors(term.p, key)
            for at, key in places
            for term in model.answerers[at].terms
        )
        alive = any(abs(matrix).max(initial=0) > VANISHED for matrix in matrices)
        return alive, counts, bool(matrices)

    return model.components or max(model.members, key=merit)


def shown(model: Ensemble, table: Table | None = None) -> Member | None:
    """The member that serves all the domains of a table, or of the model, if one does."""
    domains = model.database.domains.values() if table is None else table.domains
    first, *others = {serving(model, domain) for domain in domains}
    return None if others else first


def kruskal(model: Ensemble, table: Table) -> Kruskal | None:
    """The table's components, if its factors are those of one CP."""
    forms = (member := shown(model, table)) and member.factorization.kruskals
    return forms[model.database.tables.index(table)] if forms else None


def weights(model: Ensemble) -> Floats | None:
    return member.weights if (member := shown(model)) else None


def factors(model: Ensemble) -> dict[str, pd.DataFrame]:
    if member := shown(model):
        return member.factors
    frames: dict[str, pd.DataFrame] = {}
    for name, domain in model.database.domains.items():
        frames |= serving(model, domain).factorization.frames(name) | frames
    return frames


def member_at(model: Ensemble, number: Any) -> Member:
    if not isinstance(number, Integral) or not 0 <= int(number) < len(model.members):
        known = ", ".join(f"{n} ({one.recipe.model})" for n, one in enumerate(model.members))
        raise Error(f"There is no member {number!r}; choose from {known}.")
    return model.members[int(number)]
