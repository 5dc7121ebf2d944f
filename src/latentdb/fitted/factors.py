"""One member's vectors with their labels, and CP in its usual form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from latentdb.autodiff import Parameters
from latentdb.fitted.scoring import terms_of
from latentdb.models import Scorer
from latentdb.models.cp import CPScorer
from latentdb.models.factored import Factored
from latentdb.models.rescal import RESCALScorer
from latentdb.tables import Floats, Ints

if TYPE_CHECKING:
    from pandas import DataFrame

Kruskal = tuple[Floats, list[Floats]]
"""Non-negative weights, and a matrix of unit columns for each key."""
Place = tuple[int, int]
"""A table's number, and that of one of its keys."""


def normalized(matrices: Sequence[Floats]) -> Kruskal:
    """The same components in the same order, with their lengths as weights."""
    lengths = np.array([np.linalg.norm(matrix.astype(float), axis=0) for matrix in matrices])
    units: list[Floats] = [
        m / np.where(own, own, 1) for m, own in zip(matrices, lengths, strict=True)
    ]
    return lengths.prod(axis=0), units


@dataclass(frozen=True, eq=False)
class Factors:
    """Those of one member, whose fields these are."""

    scorers: Sequence[Scorer]
    values: Mapping[str, Any]
    fixed_arrangement: Ints | None = None

    def vectors(self, places: Sequence[Place]) -> list[Floats]:
        """The distinct matrices of some keys. A relation that has a core is given its numbers."""
        found: dict[object, Floats] = {}
        for table, key in places:
            for term in terms_of(self.scorers[table], self.values):
                scorer = term.scorer
                if node := scorer.vectors(term.p, key):
                    found[getattr(scorer, "factors", {}).get(key, id(node.value))] = node.value
                elif isinstance(scorer, RESCALScorer):
                    core = self.values[scorer.core]
                    found[scorer.core] = core.reshape(scorer.table.relations, -1)
        return list(found.values())

    @cached_property
    def _fitted(self) -> list[Kruskal]:
        """Each table's CP with the order and signs of the fit, if nothing else has vectors."""
        forms, p = [], Parameters(self.values)
        for whole in self.scorers:
            keys = range(len(whole.table.keys))
            terms = [term.scorer for term in terms_of(whole, self.values)]
            scorer, *others = [t for t in terms if any(t.vectors(p, k) for k in keys)] or [None]
            if others or not isinstance(scorer, CPScorer):
                return []
            sizes, units = normalized([Factored.candidates(scorer, p, key).value for key in keys])
            forms.append(
                (sizes * np.prod([self.values[n][0] for n in scorer.scale], axis=0), units)
            )
        return forms

    @cached_property
    def arrangement(self) -> Ints | None:
        """For CP: a row with the order of its components, then a row of signs for each place.

        The heaviest come first. A column's largest entry is positive, except in the relation key,
        or else the last that may have signs, which takes the component's sign.
        """
        if self.fixed_arrangement is not None or not self._fitted:
            return self.fixed_arrangement
        heft = np.linalg.norm([sizes for sizes, _ in self._fitted], axis=0)
        peaks = (
            unit[np.abs(unit).argmax(axis=0), np.arange(len(heft))]
            for _, units in self._fitted
            for unit in units
        )
        signs = (np.where(peak < 0, -1, 1) for peak in peaks)
        return np.array([np.argsort(-heft, kind="stable"), *signs], np.int32)

    @cached_property
    def kruskals(self) -> list[Kruskal] | None:
        """Each table's CP, with components in one order. None for other models."""
        if self.arrangement is None:
            return None
        (order, *rows), forms = self.arrangement, []
        for scorer, (sizes, units) in zip(self.scorers, self._fitted, strict=True):
            signs, relation = [rows.pop(0) for _ in units], scorer.table.relation
            unsigned = getattr(scorer.parts[0], "unsigned", ())
            free = [key for key in range(len(units)) if key not in unsigned]
            signed = relation if relation in free else (free or [-1])[-1]
            signs[signed] = signs[signed] * np.prod(signs, axis=0) * np.where(sizes < 0, -1, 1)
            arranged = [(unit * own)[:, order] for unit, own in zip(units, signs, strict=True)]
            forms.append((np.abs(sizes)[order], arranged))
        return forms

    @property
    def weights(self) -> Floats | None:
        forms = self.kruskals
        return None if forms is None else np.linalg.norm([sizes for sizes, _ in forms], axis=0)

    def frames(self, domain_name: str | None = None) -> "dict[str, DataFrame]":
        """Of one domain or all: by key, by `table.key` if there are several tables, and by domain
        if its keys share one matrix."""
        import pandas as pd

        frames: dict[str, DataFrame] = {}
        by_domain: dict[str, DataFrame] = {}
        for at, table in enumerate(scorer.table for scorer in self.scorers):
            for key, (name, domain) in enumerate(zip(table.keys, table.domains, strict=True)):
                if domain_name not in (None, domain.name):
                    continue
                forms = self.kruskals
                if not (matrices := [forms[at][1][key]] if forms else self.vectors([(at, key)])):
                    continue
                index = pd.Index(domain.labels, name=name)
                frame = pd.DataFrame(np.concatenate(matrices, axis=1), index, copy=False)
                frames.setdefault(name, frame)
                if len(self.scorers) > 1:
                    frames[f"{table.name}.{name}"] = frame
                sharers = [(at, k) for k, other in enumerate(table.domains) if other is domain]
                if len(self.vectors(sharers)) == len(matrices):
                    by_domain.setdefault(domain.name, frame.rename_axis(domain.name))
        return frames | {name: frame for name, frame in by_domain.items() if name not in frames}
