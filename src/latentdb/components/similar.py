"""The labels whose vectors point the same way."""

from typing import Any

import numpy as np
import pandas as pd

from latentdb.answers import frames
from latentdb.answers.suggest import unseen_label
from latentdb.components.factors import places_of
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.readers import label_numbers
from latentdb.tables import Database, Domain, Floats
from latentdb.tables.table import domains_by_key


def similar(model: Ensemble, label: Any, top: int, name: str | None) -> pd.DataFrame:
    top, (domain, number) = frames.check_top(top), _find(model.database, label, name)
    places = places_of(model, domain)
    matrices = list(filter(None, (one.factorization.vectors(places) for one in model.members)))
    if not matrices:
        raise Error(f"This model gives {domain.name} no vectors. Fit with --model cp or rescal.")
    cosines = np.mean([_cosines(own, number) for own in matrices], axis=0)
    others = np.flatnonzero((np.arange(len(domain)) != number) & (domain.labels != ""))
    if len(others) > top:
        others = np.sort(others[np.argpartition(-cosines[others], top)[:top]])
    best = others[np.argsort(-cosines[others], kind="stable")]
    labels = pd.DataFrame({domain.name: frames.texts(domain.labels, best)})
    support = model.label_counts[domain][best]
    return frames.beside(labels, {"similarity": cosines[best], "support": support})


def _cosines(matrices: list[Floats], row: int) -> Floats:
    """Of each row with one of them, were the matrices side by side."""
    dots = np.sum([matrix @ matrix[row] for matrix in matrices], axis=0, dtype=np.float64)
    squares = sum((np.einsum("ij,ij->i", m, m) for m in matrices), np.zeros(len(matrices[0])))
    return np.clip(dots / np.maximum(np.sqrt(squares * squares[row]), 1e-300), -1, 1)


def _number(domain: Domain, label: Any) -> int:
    try:
        return int(label_numbers(domain, [label])[0])
    except Error:  # It cannot be binned, so it is some other domain's.
        return -1


def _find(database: Database, label: Any, name: str | None) -> tuple[Domain, int]:
    """The label's domain and number. `name` may be that of a domain or of a key."""
    domains = list(database.domains.values())
    if name is not None:
        keys = domains_by_key(database.tables)
        named = {own.casefold(): domain for own, domain in (keys | database.domains).items()}
        if name.casefold() not in named:
            raise Error(f"There is no domain {name!r}; choose from {', '.join(database.domains)}.")
        domains = [named[name.casefold()]]
    found = [(domain, at) for domain in domains if (at := _number(domain, label)) >= 0]
    if not found:
        raise unseen_label(label, name or "label", domains)
    if len(found) > 1:
        names = ", ".join(domain.name for domain, _ in found)
        raise Error(f"Several domains have {str(label)!r}; choose one with --domain: {names}.")
    return found[0]
