"""The parameters of a fit: named blocks of one flat vector."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from latentdb.kernels import Array
from latentdb.tables import Cells, Domain, Floats, Table

Role = Literal["entity", "weight", "intercept"]
"""Which penalty a block pays: λ_A, λ_W or none."""


@dataclass(frozen=True, eq=False)
class Block:
    shape: tuple[int, ...]
    role: Role
    spread: float
    """The standard deviation at a random start, for scores of about unit size."""
    degree: int
    """How many blocks, this one included, multiply in a score; 0 if it is no such product."""
    domain: str | None = None
    """The domain whose labels are the rows, if there is one."""
    rows: Cells | None = None
    """Otherwise, where the data decide the rows: what each row stands for, as integers."""
    center: float = 0.0
    """The mean at a random start; for a complex block, that of the real parts."""
    weighted: bool = False
    """Whether `Scorer.weighted_penalty` covers this block."""
    uses: int = 1
    """How many of its rows one score can multiply."""
    stiffness: Floats | None = None
    """For each row, a guess of how sharply the loss curves along it, where that is far above 1."""
    nonnegative: Any = False
    """Whether it stays at or above 0 where other blocks have signs; or a mask of where it does."""
    smooth: tuple[Domain, int] | None = None
    """Each column is a sum of so many splines along these ordered labels."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Layout:
    """Scorers add their blocks here as they are bound; those that give one name share the block."""

    coupled: bool = False
    """Whether there are several tables."""
    saved_rows: Mapping[str, Cells] = field(default_factory=dict)
    """`Block.rows` of a saved model, which need not be worked out again."""
    blocks: dict[str, Block] = field(default_factory=dict)
    part: str = ""
    direction: str = ""
    tables: Sequence[Table] = ()
    """All those of the fit, for a model that reads one table to score another."""
    cache: dict[Hashable, Any] = field(default_factory=dict)
    """Work that the scorers of several tables share."""

    def within(self, part: str) -> "Layout":
        """The same blocks, seen by one part of a sum."""
        return replace(self, part=part)

    def toward(self, direction: str) -> "Layout":
        """The same blocks, but with relation parameters of its own."""
        return replace(self, direction=direction)

    def name(self, *words: str, relational: bool = False) -> str:
        direction = [self.direction] if relational and self.direction else []
        escaped = (word.replace("%", "%25").replace("/", "%2F") for word in (*words, *direction))
        return "/".join([self.part, *escaped])

    def add(self, name: str, block: Block) -> str:
        if name not in self.blocks or block.uses > self.blocks[name].uses:
            self.blocks[name] = block
        return name

    def rows(self, name: str, find: Callable[[], Cells]) -> Cells:
        """The rows of a block that the data decide."""
        known = self.blocks[name].rows if name in self.blocks else self.saved_rows.get(name)
        return find() if known is None else known

    def spans(self) -> dict[str, slice]:
        """Each block's place in the vector. All start on a cache line."""
        spans, start = {}, 0
        for name, block in self.blocks.items():
            spans[name] = slice(start, start + block.size)
            start += -(-block.size // 16) * 16
        return spans

    @property
    def size(self) -> int:
        return sum(-(-block.size // 16) * 16 for block in self.blocks.values())

    def views(self, vector: Array) -> dict[str, Array]:
        spans = self.spans().items()
        return {name: vector[span].reshape(self.blocks[name].shape) for name, span in spans}

    def stiffness(self) -> Floats:
        """`Block.stiffness` for each parameter."""
        vector = np.ones(self.size, np.float32)
        for block, view in zip(self.blocks.values(), self.views(vector).values(), strict=True):
            if block.stiffness is not None:
                view.T[...] = block.stiffness
        return vector
