"""Where the missing facts of a vast table are to be sought: within learnt types, and by rules."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from latentdb.answers.leaders import places
from latentdb.features.graph import Graph, Walker, is_sparse, pairs_of, shared
from latentdb.features.links import shared_roles
from latentdb.tables import Box, Cells, Floats, Ints, Table, distinct

TIERS, TIER_RATIO = 4, 8.0
"""A key's labels are put into so many tiers, each this many times less fitting than the last."""
MOST_COMBINATIONS = 64
"""Of tiers, for one relation."""
MOST_FACTS, MOST_LABELS = 2_000_000, 200_000
"""Types are learnt from so many facts, for a key's busiest labels. No search gets past those."""
RULES, CONFIDENCE = 8, 0.05
"""A relation proposes cells by so many rules of each kind, each at least this often right."""


class Types:
    """How well each label suits each key of each relation.

    A label's roles are the places in which it is listed. It suits a place in which it is listed
    itself, or in which the other holders of its roles are.
    """

    def __init__(self, table: Table) -> None:
        from scipy.sparse import csr_array, diags_array, hstack

        true = table.cells[:, table.values > 0][:, :: 1 + len(table) // MOST_FACTS]
        relations = 0 * true[0] if table.relation is None else true[table.relation]
        self.table, self.counts, self.likeness = table, {}, {}
        for key in table.entity_keys:
            entries = np.ones(len(relations), np.float32), (relations, true[key])
            self.counts[key] = csr_array(entries, (table.relations, table.shape[key]))
        for key, domain in ((key, table.domains[key]) for key in table.entity_keys):
            alike = [own.T for k, own in self.counts.items() if table.domains[k] is domain]
            roles = hstack(alike, "csr").sign()
            shares = shared_roles(self.counts[key].sign(), roles)
            self.likeness[key] = diags_array(1 / roles.sum(axis=1).clip(1)) @ roles, shares

    def shares(self, relation: int, key: int) -> Floats:
        """Each label's expected number of the relation's facts."""
        (roles, shares), own = self.likeness[key], self.counts[key][[relation]].toarray()[0]
        usual = roles @ shares[[relation]].toarray()[0]
        expected: Floats = (own + usual * own.sum() / max(usual.sum(), 1e-9)) / 2
        return expected

    def busiest(self, box: Box) -> Box:
        for key, counts in self.counts.items():
            labels = box.labels[key]
            order = np.argsort(-counts.sum(axis=0)[labels], kind="stable")
            box = _along(box, key, np.sort(labels[order[:MOST_LABELS]]))
        return box

    def tiers(self, relation: int, key: int, labels: Cells) -> list[tuple[float, Cells]]:
        """The labels in groups, from the most fitting, each with its labels' mean share."""
        shares = self.shares(relation, key)
        shares = shares[labels] / max(shares.sum(), 1e-9) + 1e-12
        # About the level of the labels that hold most of the facts.
        steps = np.log(shares @ shares / shares.sum() / shares) / np.log(TIER_RATIO)
        tiers = np.ceil(steps).clip(0, TIERS - 1)
        return [(shares[tiers == n].mean(), labels[tiers == n]) for n in np.unique(tiers)]


def _parts(types: Types, box: Box) -> Iterator[tuple[float, Box]]:
    """The box as smaller ones of one relation each, with the facts that a cell of each expects."""
    table, box = types.table, types.busiest(box)
    sizes = types.counts[table.entity_keys[0]].sum(axis=1)
    for relation in [0] if table.relation is None else box.labels[table.relation]:
        parts: list[tuple[float, tuple[Cells, ...]]] = [(float(sizes[relation]), ())]
        for key, labels in enumerate(box.labels):
            alone = [(1.0, labels[labels == relation])]
            own = alone if key == table.relation else types.tiers(relation, key, labels)
            parts = [(a * b, (*before, tier)) for a, before in parts for b, tier in own]
            parts = sorted(parts, key=lambda part: -part[0])[:MOST_COMBINATIONS]
        yield from ((density, Box(labels)) for density, labels in parts)


def typed_boxes(
    table: Table, boxes: Sequence[Box], works: Sequence[float], cost: Callable[[Box], float]
) -> Iterator[list[Box]]:
    """For each amount of work, the parts of the boxes that are left and promise most for it."""
    types, key = Types(table), int(np.argmax(table.shape))
    parts = [(part, density) for box in boxes for density, part in _parts(types, box)]
    priced = [(part, cost(part), density * part.size) for part, density in parts]
    left = [(part, work) for part, work, _ in sorted(priced, key=lambda one: one[2] / one[1])]
    for room in works:
        # Parts that differ only in their longest key are searched as one.
        merged, whole = defaultdict[Any, list[Box]](list), room
        while left and room > 0:
            part, work = left.pop()
            labels = part.labels[key]
            if work / len(labels) > 2 * whole:  # Not even one label's cells are within reach.
                continue
            count = math.ceil(len(labels) * min(room / work, 1))
            if count < len(labels):
                left.append((_along(part, key, labels[count:]), work - room))
            others = (id(own) for at, own in enumerate(part.labels) if at != key)
            merged[tuple(others)].append(_along(part, key, labels[:count]))
            room -= work
        yield [
            _along(some[0], key, np.sort(np.hstack([one.labels[key] for one in some])))
            for some in merged.values()
        ]


def _along(box: Box, key: int, labels: Cells) -> Box:
    return Box((*box.labels[:key], labels, *box.labels[key + 1 :]))


def busy_rows(table: Table, facts: Cells, key: int, count: int) -> Cells:
    """So many of the facts' contexts along a key: those with the most facts, and of each relation
    about as the root of its size."""
    contexts = facts.copy()
    contexts[key] = 0
    rows, at = distinct(contexts, table.shape)
    merits = np.bincount(at) + np.random.default_rng(0).random(rows.shape[1])
    relations = 0 * rows[0] if table.relation is None else rows[table.relation]
    order = np.lexsort((-merits, relations))
    turns = (places(relations[order]) + 0.5) / np.sqrt(np.bincount(relations, merits))[
        relations[order]
    ]
    return rows[:, np.sort(order[np.argsort(turns)[:count]])]


def ruled_cells(table: Table, boxes: Sequence[Box], most: int) -> Cells:
    """At most so many cells of the boxes, of those that the surest rules give.

    Under a further key, such as a date, they are listed cells with another relation, or reversed.
    """
    from latentdb.features.mining import mine

    # Finding rules takes as long as scoring a cell for every hundredth fact.
    if len(pairs_of(table)) != 1 or most < len(table) / 100:
        return table.cells[:, :0]
    graph, further = Graph.of(table), len(table.entity_keys) > 2
    longest = 1 if further or most < len(table) / 2 else 3 if is_sparse(table) else 2
    rules = shared(table, (mine, longest), lambda: mine(graph, RULES, longest, CONFIDENCE))
    if table.relation is not None:
        rules = rules[:, np.isin(rules[0], np.hstack([b.labels[table.relation] for b in boxes]))]
    cells, used = _by_one_step(table, rules) if further else _by_walks(table, graph, rules)
    listed = table.index.find(cells) >= 0
    confidence = np.bincount(used, listed) / (np.bincount(used) + 1)
    wanted = np.flatnonzero(~listed & _inside(cells, boxes, table))
    cells, at = distinct(cells.take(wanted, axis=1), table.shape)
    surest = np.zeros(cells.shape[1])
    np.maximum.at(surest, at, confidence[used[wanted]])
    return cells.take(np.sort(np.argsort(-surest, kind="stable")[:most]), axis=1)


def _inside(cells: Cells, boxes: Sequence[Box], table: Table) -> Any:
    inside, key = np.zeros(cells.shape[1], bool), table.relation or 0
    for box in boxes:
        near = np.flatnonzero(np.isin(cells[key], box.labels[key]))
        inside[near] |= box.contains(cells[:, near])
    return inside


def _by_walks(table: Table, graph: Graph, rules: Cells) -> tuple[Cells, Ints]:
    """The cells in which each rule holds, and the rule of each."""
    from scipy.sparse import csr_array

    shape = 2 * graph.relations, graph.relations
    firsts = csr_array((np.ones(rules.shape[1]), (rules[2], rules[0])), shape)
    contexts = np.stack((graph.takes @ firsts).nonzero())
    places, used, _ = Walker(graph, rules).expand(contexts, np.arange(graph.entities))
    rows, objects = np.divmod(places, graph.entities)
    cells = np.empty((len(table.keys), len(rows)), np.int32)
    if table.relation is not None:
        cells[table.relation] = contexts[1, rows]
    cells[list(table.pair or ())] = contexts[0, rows], objects
    return cells, used


def _by_one_step(table: Table, rules: Cells) -> tuple[Cells, Ints]:
    parts, pair = [table.cells[:, :0]], list(table.pair or ())
    relations = 0 * table.cells[0] if table.relation is None else table.cells[table.relation]
    for head, _, step in rules.T:
        parts.append(cells := table.cells[:, relations == step // 2])
        cells[pair] = cells[pair[:: -1 if step % 2 else 1]]
        if table.relation is not None:
            cells[table.relation] = head
    return np.hstack(parts), np.arange(rules.shape[1]).repeat([p.shape[1] for p in parts[1:]])
