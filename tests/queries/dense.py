"""Sources that hold their answers in an array."""

import numpy as np
from scipy.stats import norm

from latentdb import queries
from latentdb.tables import Database, Domain, Table


def domain(name, labels, order=None):
    return Domain(name, np.array(list(labels), object), order)


def people(count):
    return domain("people", (f"p{n}" for n in range(count)))


def cells(mask):
    return np.ascontiguousarray(np.argwhere(mask).T, np.int32)


class Dense:
    """Chances of 1 are listed, and so are all numbers but those under `blank`, whose sd is 1."""

    is_complete = False

    has_exact_dates = False

    def __init__(self, name, keys, array, kind="facts", blank=False, **options):
        self.array, self.cells_read = np.asarray(array, float), 0
        blanks = np.zeros((len(keys), 0), np.int32)
        if not self.array.flags.c_contiguous:  # A broadcast one is too large to look through.
            listed = blanks
        elif kind in ("facts", "classes"):
            listed = cells(self.array == 1)
            if kind == "classes":
                blanks = cells(self.array.max(axis=-1, keepdims=True) < 1)
        else:
            blank = np.broadcast_to(blank, self.array.shape)
            listed, blanks = cells(~blank), cells(blank)
        domains, values = tuple(keys.values()), self.array[tuple(listed)]
        self.table = Table(
            name, tuple(keys), domains, listed, values, kind, "zero", blanks, **options
        )
        assert self.array.shape == self.table.shape

    def shared_error(self, blanks, groups):
        return None

    def answers(self, cells):
        assert cells.dtype == np.int32 and cells.min(initial=0) >= 0
        self.cells_read += cells.shape[1]
        return self.array[tuple(cells)]

    def answer_block(self, contexts, key, labels):
        assert contexts.dtype == np.int32 and min(contexts.min(), labels.min()) >= 0
        self.cells_read += contexts.shape[1] * len(labels)
        return self.array[
            tuple(labels[None] if k == key else row[:, None] for k, row in enumerate(contexts))
        ]

    means = answers

    def distribution(self, blanks):
        if self.table.kind == "classes":
            return self.array[tuple(blanks[:-1])]
        return norm(self.answers(blanks)).ppf


def triples(entities, **relations):
    """A table of triples from one square matrix for each relation."""
    keys = {"subject": entities, "relation": domain("relation", relations), "object": entities}
    array = np.ascontiguousarray(np.stack(list(relations.values()), axis=1))
    return Dense("triples", keys, array, relation=1)


def asking(sources):
    """A function from SQL to its result."""
    catalog = queries.Catalog(Database(tuple(source.table for source in sources)))
    return lambda sql, seed=0: queries.query(sql, catalog, sources, seed=seed)


def query(sql, sources):
    return asking(sources)(sql)


def chances(frame):
    """A result as a mapping from rows to probabilities."""
    rows = frame.loc[:, :"probability"].itertuples(index=False, name=None)
    result = {row[:-1]: row[-1] for row in rows}
    assert len(result) == len(frame)
    return result
