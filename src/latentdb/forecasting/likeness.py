"""What a cell of facts can learn from other cells than its own parts: from labels that are like
its own, and from the habits of its labels."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from latentdb.forecasting.factors import Checkpoints, affinities, label_vectors
from latentdb.forecasting.ledger import Asked, Ledger, Part
from latentdb.tables import Floats

RANK = 32


def _vectors(ledger: Ledger, key: int, known: int, life: float) -> Floats:
    """From the first rows. Each of two keys of one domain is the other's context."""
    cells, times, twins = ledger.cells[:, :known], ledger.times[:known], ledger.twins
    weights = ledger.values[:known] * np.exp2((times - times[-1]) / life)
    if key in twins:
        a, b = cells[list(twins)]
        rows = np.r_[2 * a, 2 * b + 1], np.r_[b, a], np.tile(weights, 2)
    else:
        others = tuple(at for at in range(len(cells)) if at != key)
        rows = ledger.numbered(cells, others), cells[key], weights
    return label_vectors(*rows, ledger.shape[key], RANK)


def suitability(
    ledger: Ledger, asked: Asked, lives: tuple[float, ...], checkpoints: Checkpoints
) -> Iterator[Floats]:
    """For each key and each part without it, how like the label is to those that the part had.

    Along a relation these are soft rules, and along an entity they are walks of two steps.
    """
    stages, ones = list(checkpoints.split(ledger.times, asked.cutoffs)), np.ones(len(ledger.times))
    for part in (one for one in ledger.parts if one.own and {*one.own} == {*one.theirs}):
        history, places = ledger.latest(part, asked)
        for key in (at for at in range(len(ledger.keys)) if at not in part.own):
            found = np.full(len(asked), np.nan)
            like = ledger.twins[0] if key in ledger.twins else key
            for known, at in stages:
                make = partial(_vectors, ledger, like, known, lives[-1])
                vectors = ledger.shared(("vectors", like, known), make)
                own, rows = vectors[asked.cells[key, at]], (ledger.cells[key], ones)
                found[at] = affinities(history, places[at], rows, lives[2], vectors, own)
            yield found


def habits(ledger: Ledger, asked: Asked, lives: tuple[float, ...]) -> Iterator[Floats]:
    """For each of a cell's labels, how much of what it took part in was a repeat or a reply."""
    wholes = [part for part in ledger.parts if len(part.own) == len(ledger.keys)]
    repeated = dict.fromkeys([*wholes, *[Part(ledger.twins, ledger.twins)] * bool(ledger.twins)])

    def means(key: int) -> Floats:
        found, rows = [], Asked(ledger.cells, ledger.times, ledger.times)
        for part in repeated:
            history, places = ledger.latest(part, rows)
            ages = np.nan_to_num(history.ages(places, ledger.times), nan=np.inf)
            found.append(ledger.history((key,)).faded(np.exp2(-ages / lives[2]), lives[-1:])[0])
        return np.hstack(found, dtype=np.float32)

    for key in range(len(ledger.keys)) if len(ledger.keys) > 1 else ():
        places = ledger.latest(Part((key,), (key,)), asked)[1]
        yield ledger.shared(("habits", key), partial(means, key))[places]
