"""How far each column and each set of related rows moves an answer: Shapley values, by sampling.

Starting from a typical row, the asked row's inputs are put in one source at a time, and a source
is credited with the change that it makes. That is averaged over several rows and orders, so that
two sources which say the same share the credit.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from latentdb.columns.distributions import Numbers
from latentdb.columns.inputs import Inputs
from latentdb.columns.predictor import Predictor
from latentdb.columns.target import Target
from latentdb.features.relational import Aggregate, Feature, Parent, Siblings, Value
from latentdb.features.vectors import Factor
from latentdb.features.votes import Adjacent, Peers, Vote
from latentdb.tables import Floats, Ints

TYPICAL = 12
"""The rows that an answer is compared with, spread over the column's values."""
MOST_SOURCES, RANKING_ROWS = 10, 48
"""Only the sources that matter most on a sample of rows are weighed."""
CHUNK = 256


def origin(part: Feature | Vote | None) -> Hashable:
    """The same for all features and votes that tell of one column of one set of rows."""
    match part:
        case Value(_, column):
            return column
        case Factor(_, column, value=value):
            return (column, value) if value else column
        case Parent(_, reference, inner):
            return reference, origin(inner)
        case Aggregate(join, _, inner):
            return join, origin(inner)
        case Siblings(_, _, "excess", inner):
            return origin(inner)
        case Siblings(_, column, _, inner):
            return "siblings", column, origin(inner)
        case Peers(_, (only,)):
            return origin(only)
        case Adjacent():
            return replace(part, above=False)
    return part


class Reasons:
    def __init__(self, predictor: Predictor, target: Target) -> None:
        self.predictor, self.target = predictor, target
        self.parts: list[Feature | Vote] = [*predictor.features, *predictor.votes]

    def _spread(self, count: int) -> Inputs:
        target, known = self.target, np.flatnonzero(self.target.known)
        known = np.random.default_rng(0).permutation(known)[:10_000]
        values = (target.numbers if target.is_numeric else target.labels)[known]
        ordered = known[np.argsort(values, kind="stable")]
        return self.predictor.inputs(
            target, ordered[(2 * np.arange(count) + 1) * len(known) // (2 * count)]
        )

    def _answers(self, inputs: Inputs, labels: Ints | None) -> Floats:
        answers: Any = self.predictor.answer(inputs)
        return answers.expected if isinstance(answers, Numbers) else answers.chance(labels)

    @cached_property
    def _sample(self) -> tuple[Inputs, Ints | None]:
        inputs = self._spread(RANKING_ROWS)
        return inputs, None if self.target.is_numeric else self.target.labels[inputs.rows]

    @cached_property
    def sources(self) -> list[list[int]]:
        """Each is some places among the `parts`. A source may matter alone, or among the others."""
        groups: dict[Hashable, list[int]] = {}
        for at, part in enumerate(self.parts if self.predictor.experts else ()):
            own = groups.setdefault(origin(part), [])
            own.insert(0 if isinstance(part, Value) and part.form == "number" else len(own), at)
        if len(groups) <= MOST_SOURCES:
            return list(groups.values())
        inputs, labels = self._sample
        others = inputs.take(np.random.default_rng(0).permutation(len(inputs)))
        pairs = [(a, b, self._answers(a, labels)) for a, b in ((inputs, others), (others, inputs))]

        def effect(source: Sequence[int]) -> float:
            chosen = np.tile(np.isin(range(len(self.parts)), source), (len(inputs), 1))
            changes = (self._answers(a.mixed(chosen, b), labels) - was for a, b, was in pairs)
            return float(sum(np.abs(change).sum() for change in changes))

        return sorted(groups.values(), key=effect, reverse=True)[:MOST_SOURCES]

    def weights(self, inputs: Inputs, labels: Ints | None) -> Floats:
        """Shape (rows, sources): in the column's units, or in the chance of each row's label."""
        found = np.zeros((len(inputs), len(self.sources)))
        if not found.size:
            return found
        rng, typical = np.random.default_rng(0), self._spread(TYPICAL)
        orders = [rng.permutation(len(self.sources)) for _ in range(TYPICAL // 2)]
        for number, order in enumerate([*orders, *(order[::-1] for order in orders)]):
            for start in range(0, len(inputs), CHUNK):
                rows = np.arange(start, min(start + CHUNK, len(inputs)))
                steps, own = len(order) + 1, np.tile(rows, len(order) + 1)
                lacking = np.zeros((steps, len(self.parts)), bool)
                for step, source in enumerate(order):
                    lacking[: step + 1, self.sources[source]] = True
                mixed = inputs.take(own).mixed(
                    lacking.repeat(len(rows), 0), typical.take(0 * own + number)
                )
                path = self._answers(mixed, None if labels is None else labels[own])
                found[rows[:, None], order] += np.diff(path.reshape(steps, -1), axis=0).T / TYPICAL
        return found

    def overall(self) -> Floats:
        """Each source's share of all the weight, over a sample of rows."""
        sizes = np.abs(self.weights(*self._sample)).sum(axis=0) if self.sources else np.zeros(0)
        return sizes / (sizes.sum() or 1)
