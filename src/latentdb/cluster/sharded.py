"""The same objective, with the sum over its terms mapped onto workers."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any

from latentdb.cluster.connection import Cluster
from latentdb.cluster.packing import Parcel, pack
from latentdb.cluster.scattered import Scattered
from latentdb.cluster.shard import Partial, Request, Rows, Shard, add, arrive
from latentdb.kernels import Array, threads
from latentdb.objectives import Normalized, Objective, Pass
from latentdb.objectives.data_term import Elsewhere, Listed, Summand
from latentdb.objectives.objective import Weighted

FAN_IN = 4
"""How many partial sums a node of the tree adds up. The client is its root."""


def _run(items: list[Any], n: int, count: int) -> list[Any]:
    """The nth of this many runs of nearly equal length."""
    return items[-(-len(items) * n // count) : -(-len(items) * (n + 1) // count)]


class Sharded(Objective):
    """Terms go to the workers once. Parameters then go out, and sums come back.

    Closed forms, penalties and samples that are redrawn in every step stay with the client. The
    shards and their tree never change, so a lost worker changes no bit of the result.
    """

    def __init__(self, whole: Objective, cluster: Cluster) -> None:
        vars(self).update(vars(whole))
        self.cluster, self.shards = cluster, list[Shard]()
        self.places: dict[Summand, list[tuple[int, int]]] = defaultdict(list)
        """For each term that workers hold, its shards and its place in each."""
        self.held: dict[int, tuple[str, Any]] = {}
        """For each shard that has been sent, its worker and its future."""
        self.rows: dict[int, Mapping[str, Rows]] = {}

    def alongside(self, other: Objective) -> Objective:
        return Sharded(other, self.cluster) if other.passes[0].table.is_sample else other

    def redraw(self, vector: Array, seed: int) -> None:
        """The first call also cuts the terms, which a sampled pass has only once it has drawn."""
        if not self.shards:
            self._deal(vector)
        super().redraw(vector, seed)

    def _lasting(self, one: Pass, vector: Array) -> list[list[Summand]]:
        """A pass's terms that are worth sending, in groups of about equal cost."""
        values = self.layout.views(vector)
        one.redraw(values, 0)
        drawn = {*one.terms, *one.upper} if self.nonnegative else {*one.terms}
        one.redraw(values, 0)
        closed = isinstance(one, Normalized) and one.has_closed_form
        terms = [term for term in one.terms if term in drawn]
        upper = [term for term in (one.upper if self.nonnegative else ()) if term in drawn]
        return [
            [term for term in terms if isinstance(term, Listed)],
            [term for term in terms if not (isinstance(term, Listed) or closed)],
            [term for term in upper if isinstance(term, Listed | Elsewhere)],
            one.prior(),
            one.prior(upper=True) if self.nonnegative else [],
        ]

    def _deal(self, vector: Array) -> None:
        """Each shard takes a run of each group: neighbouring cells share their rows."""
        workers = self.cluster.workers()
        each, count = min(workers.values()), len(workers)
        with threads.limit(each * count):
            groups = [group for one in self.passes for group in self._lasting(one, vector)]
        dealt: list[list[Summand]] = [[] for _ in workers]
        for group in groups:
            cut = [term for term in group if not isinstance(term, Elsewhere)]
            for n, terms in enumerate(dealt):
                own = [term for term in group if isinstance(term, Elsewhere)] + _run(cut, n, count)
                terms += [term for term in own if term not in terms]
        self.shards = [Shard(self.layout, self.device, t, self.cost / count, each) for t in dealt]
        for n, terms in enumerate(dealt):
            for at, term in enumerate(terms):
                self.places[term].append((n, at))

    def _pieces(self, shard: int) -> list[Any]:
        """A shard's run of the pieces of a table that the workers hold."""
        table, count = self.passes[0].table, len(self.shards)
        return _run(table.pieces, shard, count) if isinstance(table, Scattered) else []

    def _send(self, wanted: Collection[int]) -> None:
        """Give each of these shards that no worker holds to the worker with the fewest."""
        self.held = {n: held for n, held in self.held.items() if held[1].status == "finished"}
        if not (missing := [n for n in wanted if n not in self.held or n not in self.rows]):
            return
        client, workers, found = self.cluster.client, self.cluster.workers(), {}
        for n in missing:
            worker = min(workers, key=[address for address, _ in self.held.values()].count)
            arrays = [
                client.scatter(Parcel(array), workers=[worker], hash=False)
                for array in pack(self.shards[n])
            ]
            self.held[n] = worker, self.cluster.submit(worker, arrive, self._pieces(n), *arrays)
            found[n] = self.cluster.submit(worker, attrgetter("rows"), self.held[n][1])
        self.rows |= client.gather(found)

    def _ask(
        self, asked: Mapping[int, Any], vector: Array, names: list[str], loss: bool
    ) -> list[Any]:
        """The futures of the sums that the root of the tree adds up."""
        self._send(asked)
        values, level = self.layout.views(vector), []
        for n, terms in sorted(asked.items()):
            own = {name: block[self.rows[n][name]] for name, block in values.items()}
            worker, shard = self.held[n]
            request = Request(terms, own, names, loss)
            level.append((worker, self.cluster.submit(worker, Shard.answer, shard, request)))
        sizes = {name: len(values[name]) for name in names}
        while len(level) > FAN_IN:
            nodes = [level[first : first + FAN_IN] for first in range(0, len(level), FAN_IN)]
            level = [
                (places[0], self.cluster.submit(places[0], add, sizes, *parts))
                for places, parts in (zip(*node, strict=True) for node in nodes)
            ]
        return [future for _, future in level]

    def _sum(
        self, shared: Weighted, alone: Weighted, vector: Array, names: Collection[str], loss: bool
    ) -> tuple[float, Array]:
        asked, here = defaultdict(list), []
        for weight, term in shared:
            for shard, place in self.places.get(term, ()):
                asked[shard].append((weight, place))
            if term not in self.places:
                here.append((weight, term))

        def attempt() -> tuple[float, Array, list[Partial]]:
            futures = self._ask(asked, vector, list(names), loss)
            total, flat = Objective._sum(self, here, alone, vector, names, loss)
            return total, flat, self.cluster.client.gather(futures)

        total, flat, parts = self.cluster.persistently(attempt)
        blocks = self.layout.views(flat)
        for part in parts:
            total += part.loss
            for name, (rows, gradient) in part.gradients.items():
                blocks[name][rows] += gradient
        return total, flat
