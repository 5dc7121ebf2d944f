"""All the rules of one table's model, with their weights, and how often the data bear them out."""

from collections import defaultdict
from weakref import WeakKeyDictionary

import numpy as np

from latentdb.features.graph import Graph, Walker
from latentdb.features.mining import mine
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.scoring import ranges
from latentdb.models.patterns import Patterns, PatternsScorer
from latentdb.tables import Ints

LONGEST = 3
SOURCES = 4096
"""The entities from which a rule is followed at a time."""

_known: WeakKeyDictionary[Answerer, "Rulebook"] = WeakKeyDictionary()


def rulebook(answerer: Answerer) -> "Rulebook":
    if answerer not in _known:
        _known[answerer] = Rulebook(answerer)
    return _known[answerer]


class Rulebook:
    """A rule that several members follow has the sum of their weights. If none follows any, the
    rules are found in the data, and weigh nothing."""

    def __init__(self, answerer: Answerer) -> None:
        weights: dict[tuple[int, ...], float] = defaultdict(float)
        # The terms for the other pairs of a fact's arguments share the first one's rules.
        terms = [t for t in answerer.terms if isinstance(t.scorer, PatternsScorer)]
        for term in (term for term in terms if term.scorer.number == 0):
            own = term.weight * np.asarray(term.values[term.scorer.weights])[:, 0]
            for rule, weight in zip(_padded(term.scorer.rules), own, strict=True):
                weights[rule] += float(weight)
        self.is_followed = bool(terms)
        self.graph = Graph.of(answerer.table)
        if not terms:
            weights = dict.fromkeys(_padded(mine(self.graph, Patterns().rules)), 0.0)
        self.rules = np.array(sorted(weights), np.int32).reshape(-1, 2 + LONGEST).T
        self.weights = np.array([weights[rule] for rule in sorted(weights)], float)
        self.walker = Walker(self.graph, self.rules)
        order = np.argsort(self.graph.edges[1], kind="stable")
        sizes = np.bincount(self.graph.edges[1], minlength=2 * self.graph.relations)
        self._edges = np.split(self.graph.edges[:, order], sizes.cumsum()[:-1], axis=1)
        self._counts: dict[tuple[int, int | None], tuple[int, int]] = {}

    def facts(self, link: int) -> Ints:
        """Columns (source, link, end)."""
        source, step, end = self._edges[2 * link]
        return np.stack([source, step // 2, end])

    def counts(self, at: int, most: int | None = None) -> tuple[int, int]:
        """Of the pairs that meet a rule's condition, how many have its fact, and how many there
        are. With `most`, only the pairs of an even spread of so many entities are counted."""
        if (at, most) not in self._counts:
            head, _, first, *_ = self.rules[:, at]
            walker = Walker(self.graph, self.rules[:, [at]])
            sources, facts = np.unique(self._edges[first][0]), self.facts(head)
            sources = sources[:: 1 + len(sources) // most] if most else sources
            support = walker.match(facts[:, np.isin(facts[0], sources)]).shape[1]
            contexts, ends = np.stack([sources, 0 * sources + head]), np.arange(self.graph.entities)
            parts = ranges(len(sources), SOURCES)
            pairs = sum(walker.expand(contexts[:, part], ends).shape[1] for part in parts)
            self._counts[at, most] = support, pairs
        return self._counts[at, most]


def _padded(rules: Ints) -> list[tuple[int, ...]]:
    return list(map(tuple, np.pad(rules, ((0, 2 + LONGEST - len(rules)), (0, 0))).T.tolist()))
