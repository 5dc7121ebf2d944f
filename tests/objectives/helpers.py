"""Small tables built directly, for tests below the readers."""

import numpy as np

from latentdb.tables import Box, Database, Domain, Table


def domain(name, size):
    return Domain(name, np.array([f"{name}{n}" for n in range(size)], dtype=object))


def graph(kind="facts", unlisted="zero", rough=False, typed=False, arity=2, seed=0):
    """A table of relations over entities. A rough one has weights, blanks and a repeated cell."""
    rng = np.random.default_rng(seed)
    entities, relations = domain("entity", 5), domain("relation", 3)
    domains = (entities, relations, entities, *(domain(f"key{n}", 2) for n in range(arity - 2)))
    whole, types = Box.whole([len(d) for d in domains]), None
    if typed:
        limits = [{1: [k], 0: np.arange(k, 5), 2: np.arange(5 - k)} for k in range(3)]
        types = tuple(whole.within(limit) for limit in limits)
    cells = np.concatenate([box.cells() for box in types or [whole]], axis=1)
    cells = cells[:, rng.permutation(cells.shape[1])]
    listed, blanks = cells[:, :24], cells[:, 24 : 28 if rough else 24]
    if rough == "repeats":
        listed = np.concatenate([listed, listed[:, :2]], axis=1)
    count = listed.shape[1]
    values = {
        "facts": np.ones(count) if unlisted == "zero" else rng.integers(2, size=count) * 1.0,
        "counts": rng.integers(1, 4, size=count) * 1.0,
        "measurements": rng.uniform(0.5, 2, count),
        "classes": np.ones(count),
    }[kind]
    table = Table(
        name="data",
        keys=("subject", "relation", "object", *(d.name for d in domains[3:])),
        domains=domains,
        cells=np.ascontiguousarray(listed),
        values=values,
        kind=kind,
        unlisted=unlisted,
        blanks=np.ascontiguousarray(blanks),
        weights=rng.uniform(0.2, 2, count) if rough else None,
        relation=1,
        types=types,
        columns={"age": rng.random(count), "size": rng.random(count)},
    )
    return Database((table,))
