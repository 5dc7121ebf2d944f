"""Scores for further labels of one key, with everything else as it was fitted."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from latentdb.errors import Error
from latentdb.readers import read_more
from latentdb.study.subject import Subject
from latentdb.study.tensors import slices
from latentdb.tables import Database, Domain, Table
from latentdb.training.folding import Change, fold_in


def _key(old: Table, more: Table, name: str | None) -> int:
    """The named key, or the one with new labels, or the one of whose labels the data have least."""
    used = [np.unique(labels) for labels in np.hstack([more.cells, more.blanks])]
    grown = [key for key, own in enumerate(used) if own[-1] >= old.shape[key]]
    shares = [len(own) / size for own, size in zip(used, old.shape, strict=True)]
    key = old.key(name) if name is not None else grown[0] if grown else int(np.argmin(shares))
    for other in set(grown) - {key}:
        raise Error(
            f"Only one key can have new labels, but beside those of {old.keys[key]}, "
            f"{old.keys[other]} has {more.domains[other].labels[used[other][-1]]!r}. Use `extend`."
        )
    return key


def project(subject: Subject, data: Any, name: str | None) -> pd.DataFrame:
    member, (old,) = subject.member, subject.database.tables
    (more,) = read_more(data, subject.database).tables
    key = _key(old, more, name)
    labels, size = pd.unique(more.cells[key]), old.shape[key]
    if not len(labels):
        raise Error("The data have no known value to project.")
    # They follow the old labels under names that none can have, so a known one starts afresh too.
    names = np.array([f"\0{n}" for n in range(len(labels))], object)
    domain = Domain("\0", np.append(old.domains[key].labels, names), old.domains[key].order)
    table, shift = slices(more, key, labels), size * (np.arange(len(old.keys)) == key)[:, None]
    table = replace(
        table,
        cells=(table.cells + shift).astype(np.int32),
        blanks=(table.blanks + shift).astype(np.int32),
        domains=(*old.domains[:key], domain, *old.domains[key + 1 :]),
    )
    free = {own.name: (np.arange(len(own)) >= size) & (own is domain) for own in table.domains}
    effort = subject.effort
    change = Change(Database((table,)), free, free)
    folded = fold_in(member, change, effort.budget, effort.settings.seed, exact=True)
    fitted = folded.factorization.vectors([(0, key)])[0][:, member.factorization.arrangement[0]]  # type: ignore[index]
    units = member.factors[old.keys[key]].to_numpy()
    scales = (units * fitted[:size]).sum(axis=0) / np.fmax(
        np.square(fitted[:size]).sum(axis=0), 1e-300
    )
    index = pd.Index(more.domains[key].labels[labels], name=old.keys[key])
    return pd.DataFrame(fitted[size:] * scales, index)
