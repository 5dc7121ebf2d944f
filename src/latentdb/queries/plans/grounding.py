"""Enumerate the values of variables that a conjunction leaves possible, within limits."""

from collections.abc import Sequence

import numpy as np

from latentdb.queries.plans.logic import Binding, Conjunction, Negation, Variable
from latentdb.queries.source import CHUNK, MAX_ROWS, TooLarge, check_size
from latentdb.tables import Ints


def ground(
    parts: Conjunction, variables: Sequence[Variable], rows: Binding, count: int, max_cells: int
) -> tuple[Binding, Ints]:
    """Extend `count` rows by the variables. Returns the new rows, and the origin of each.

    A row is dropped as soon as an atom or a test rules it out, so certain data stays sparse.
    """
    origin = np.arange(count)
    checks = [part for part in parts if not isinstance(part, Negation)]
    pending = [variable for variable in dict.fromkeys(variables) if not rows.binds(variable)]
    while pending:
        decides = {v: [part for part in checks if rows.free([part]) == [v]] for v in pending}
        variable = min(pending, key=lambda v: (not decides[v], len(v.labels)))
        pending.remove(variable)
        labels, count = variable.labels, len(origin)
        check_size(count * len(labels), max_cells, "cells")
        found = [np.zeros((2, 0), np.intp)]
        step = max(CHUNK // max(len(labels), 1), 1)
        for start in range(0, count, step):
            stop = min(start + step, count)
            chunk = Binding({v: ids[start:stop, None] for v, ids in rows.items()})
            possible = np.ones((stop - start, len(labels)), bool)
            for part in decides[variable]:
                possible &= part.chance(chunk.plus(variable, labels)) > 0
            row, label = np.nonzero(possible)
            found.append(np.stack([row + start, label]))
            if (total := sum(pairs.shape[1] for pairs in found)) > MAX_ROWS:
                raise TooLarge(total * count // stop, MAX_ROWS, "rows")
        row, label = np.concatenate(found, axis=1)
        rows = rows.take(row).plus(variable, labels[label])
        origin = origin[row]
    return rows, origin
