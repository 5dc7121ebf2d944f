"""Sources that hold their answers in an array."""

import numpy as np

from latentdb.tables import Domain, Table


def domain(name, labels, order=None):
    return Domain(name, np.array(list(labels), object), order)


def people(count):
    return domain("people", (f"p{n}" for n in range(count)))


class Dense:
    def __init__(self, name, keys, array, kind="facts", **options):
        none = np.zeros((len(keys), 0), np.int32)
        self.table = Table(
            name,
            tuple(keys),
            tuple(keys.values()),
            none,
            np.zeros(0),
            kind,
            "zero",
            none,
            **options,
        )
        self.array = np.asarray(array, float)
        self.cells_read = 0
        assert self.array.shape == self.table.shape

    def answers(self, cells):
        assert cells.dtype == np.int32 and cells.min() >= 0
        self.cells_read += cells.shape[1]
        return self.array[tuple(cells)]

    def answer_block(self, contexts, key, labels):
        assert contexts.dtype == np.int32 and min(contexts.min(), labels.min()) >= 0
        self.cells_read += contexts.shape[1] * len(labels)
        return self.array[
            tuple(labels[None] if k == key else row[:, None] for k, row in enumerate(contexts))
        ]


def triples(entities, **relations):
    """A table of triples from one square matrix for each relation."""
    keys = {"subject": entities, "relation": domain("relation", relations), "object": entities}
    return Dense("triples", keys, np.stack(list(relations.values()), axis=1), relation=1)


def chances(frame):
    """A result as a mapping from rows to probabilities."""
    rows = frame.loc[:, :"probability"].itertuples(index=False, name=None)
    result = {row[:-1]: row[-1] for row in rows}
    assert len(result) == len(frame)
    return result
