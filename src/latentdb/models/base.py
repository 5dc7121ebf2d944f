"""What a model is: settings (`Model`) that bind to a table to give scores (`Scorer`)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

from latentdb.autodiff import Node, Parameters, ops
from latentdb.errors import Error
from latentdb.kernels import Array, Formula
from latentdb.models.batch import Batch
from latentdb.models.layout import Layout
from latentdb.naming import Named
from latentdb.tables import Cells, Ints, Table

MAX_RANK = 10_000

Rank = int | Mapping[str, int]
Route = Callable[[Parameters, Batch], Node]
Labels = Array | None
"""Some of a key's label numbers, on the device; None for all of them."""


@dataclass(frozen=True)
class Model(Named):
    """A model's settings. `a + b` is the model whose score is the sum of theirs."""

    multilinear: ClassVar[bool] = True
    """Whether the score is linear in each entity's vector and in each other block."""
    subtracts: ClassVar[bool] = False
    """Whether non-negative parameters can still give a negative score."""
    reads_cells: ClassVar[bool] = False
    """Whether it derives anything from which cells are listed, beside their loss."""
    direct: ClassVar[bool] = False
    """Whether its parameters are worked out from the cells, without an objective or a solver."""

    def bind(self, table: Table, layout: Layout) -> "Scorer":
        """Add this model's blocks for one table to the layout."""
        raise NotImplementedError

    def after(self, others: Sequence["Scorer"], table: Table, layout: Layout) -> "Scorer":
        """`bind`, as the part of a sum that follows these."""
        return self.bind(table, layout)

    @property
    def parts(self) -> tuple["Model", ...]:
        return (self,)

    @property
    def needs_rank(self) -> bool:
        return False

    @property
    def constrained(self) -> bool:
        """Whether some of its blocks are held non-negative or smooth."""
        return False

    def with_rank(self, rank: Rank) -> "Model":
        """This model with the rank filled in wherever none was given."""
        return self

    def __add__(self, other: "Model") -> "Model":
        return Sum((*self.parts, *other.parts))


@dataclass(frozen=True)
class Sum(Model):
    """The parts are fitted jointly, and each has its own parameters."""

    terms: tuple[Model, ...]

    def __str__(self) -> str:
        return "+".join(map(str, self.terms))

    @property
    def parts(self) -> tuple[Model, ...]:
        return self.terms

    @property
    def needs_rank(self) -> bool:
        return any(part.needs_rank for part in self.terms)

    def with_rank(self, rank: Rank) -> Model:
        return Sum(tuple(part.with_rank(rank) for part in self.terms))


@dataclass(frozen=True)
class Factorization(Model):
    """A model with a rank."""

    rank: Any = None
    ranks_may_differ: ClassVar[bool] = False

    def __post_init__(self) -> None:
        several = isinstance(self.rank, Mapping)
        self.require(self.ranks_may_differ or not several, "all domains must have one rank")
        for rank in self.rank.values() if several else [self.rank]:
            valid = rank is None or (isinstance(rank, Integral) and 1 <= int(rank) <= MAX_RANK)
            self.require(valid, f"a rank must be a whole number from 1 to {MAX_RANK:,}")
        if isinstance(self.rank, Integral):
            object.__setattr__(self, "rank", int(self.rank))

    @property
    def needs_rank(self) -> bool:
        return self.rank is None

    def with_rank(self, rank: Rank) -> Model:
        return replace(self, rank=rank) if self.rank is None else self

    def rank_of(self, table: Table, key: int) -> int:
        """A mapping may name the key's domain, or any key of that domain."""
        if not isinstance(self.rank, Mapping):
            return int(self.rank)
        domain = table.domains[key]
        names = [
            domain.name,
            *(k for k, d in zip(table.keys, table.domains, strict=True) if d is domain),
        ]
        for name in names:
            if name in self.rank:
                return int(self.rank[name])
        raise Error(f"{self} gives no rank for {domain.name!r}; add one.")


class Scorer:
    """A model bound to a table. It must give `scores`; all else is a further ability."""

    table: Table
    width: int = 1
    """The length of a side, and so the work of scoring a cell in a tile."""
    cell_floats: int = 1
    """About how many numbers `scores` holds in memory for each cell."""
    lookup_cost: int = 0
    """The further operations that a cell takes when it is first scored."""
    sided: Sequence[int] = ()
    """The keys for which `contexts` and `candidates` work."""
    tiled: bool = False
    """Whether `block` is quick for large tiles even without sides. `width` is then its cost."""
    fused: Sequence[int] = ()
    """Keys without sides for which the CPU's `block_loss` never holds a whole block."""
    closed_forms: Sequence[int] = ()
    """Holds 1 if `sums` works, and 2 if `squares` and `curvature` do."""
    affine: bool = False
    """Whether a block of zeros can leave scores that are not."""
    draws: bool = False
    features: Sequence[str] = ()
    """The columns of the table that a batch must carry."""

    def scores(self, p: Parameters, batch: Batch) -> Node:
        """One score for each cell."""
        raise NotImplementedError

    def routes(self, cells: Cells) -> Sequence[tuple[Ints | None, Route]]:
        """For cells that will be scored many times: groups of them, and the fastest way to each."""
        return [(None, self.scores)]

    def contexts(self, p: Parameters, batch: Batch, key: int) -> Node:
        """U, a row for each cell, whose own label in `key` is ignored. Scores are U·Vᵀ."""
        raise NotImplementedError

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        """V, a row for each label."""
        raise NotImplementedError

    def block(self, p: Parameters, batch: Batch, key: int, labels: Labels = None) -> Node:
        """The scores of each cell (rows) with each label (columns) put in `key`."""
        if key in self.sided:
            return ops.pairs(self.contexts(p, batch, key), self.candidates(p, key, labels))
        return self.scores(p, batch.crossed(key, labels)).reshape(len(batch), -1)

    def block_loss(
        self, p: Parameters, batch: Batch, key: int, labels: Labels, f: Formula, x: Array, w: Array
    ) -> Node:
        """Σ w·f(x, m) over the scores of `block`."""
        if key not in self.sided:
            return ops.loss(f, self.block(p, batch, key, labels), x, w)
        return ops.tile_loss(f, self.contexts(p, batch, key), self.candidates(p, key, labels), x, w)

    def sums(self, p: Parameters, box: Sequence[Labels]) -> Node:
        """Σ m over the cells of a box: one sum for each of its relations."""
        raise NotImplementedError

    def squares(self, p: Parameters, box: Sequence[Labels]) -> Node:
        """Σ m² over the cells of a box."""
        raise NotImplementedError

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        """Half the Gauss-Newton Hessian of Σ m² over all cells, in one block.

        It is the Kronecker product of these matrices, one for each of the block's last axes.
        None are given for a block that is not this scorer's, or has no such form.
        """
        return ()

    def level(self, values: Mapping[str, Array], score: float) -> bool:
        """At a start, on the host: make one component add this to every cell, if the model can."""
        return False

    def draw(self, values: Mapping[str, Array], count: int, seed: int) -> Array:
        """Cells drawn in proportion to their non-negative scores, where `draws` is set."""
        raise NotImplementedError

    def weighted_penalty(self, p: Parameters, batch: Batch) -> Node | None:
        """N3 or DURA, summed over the cells. Ranking criteria pay it in place of ‖θ‖²."""
        return None

    def vectors(self, p: Parameters, key: int) -> Node | None:
        """The latent vector of each of a key's labels, if they have any."""
        return None

    def toward(self, key: int) -> "Scorer":
        """The scorer that is trained to predict this key."""
        return self

    @property
    def parts(self) -> Sequence["Scorer"]:
        """The scorers that this one adds up."""
        return (self,)

    def own_candidates(self, p: Parameters, batch: Batch, key: int) -> Node:
        """The row of V that each cell names."""
        return p.shared((self, batch, key), lambda: self.candidates(p, key, batch.cells[key]))

    def sided_scores(self, p: Parameters, batch: Batch, key: int) -> Node:
        """`scores` from the sides, for a batch whose contexts are needed anyway."""
        return ops.dots(self.contexts(p, batch, key), self.own_candidates(p, batch, key))
