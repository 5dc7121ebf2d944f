"""A sum of trees, as arrays."""

from dataclasses import dataclass

import numpy as np

from latentdb.tables import Floats, Ints

LEAF = -1


@dataclass(frozen=True, eq=False)
class Forest:
    """Tree t adds its leaf's number to output t mod outputs. A round is one tree for each."""

    start: Floats
    """Each output before any tree."""
    roots: Ints
    nodes: Ints
    """Rows of (feature or `LEAF`, the next node if at most the number, if above it, if blank)."""
    numbers: Floats
    """Each node's threshold, or each leaf's value."""

    @property
    def outputs(self) -> int:
        return len(self.start)

    def __call__(self, x: Floats) -> Floats:
        """Shape (rows, outputs), from features of shape (rows, features) with NaN for blanks."""
        from latentdb.kernels.trees import add_leaves

        sums = np.tile(self.start.astype(np.float64), (len(x), 1))
        add_leaves(np.ascontiguousarray(x, np.float32), self.roots, self.nodes, self.numbers, sums)
        return sums

    def after(self, rounds: int) -> "Forest":
        """The first rounds alone."""
        trees = rounds * self.outputs
        end = self.roots[trees] if trees < len(self.roots) else len(self.nodes)
        return Forest(self.start, self.roots[:trees], self.nodes[:end], self.numbers[:end])

    def mapped(self, factor: float, shift: float) -> "Forest":
        """One that gives factor·output + shift."""
        numbers = self.numbers.copy()
        numbers[self.nodes[:, 0] == LEAF] *= factor
        return Forest(factor * self.start + shift, self.roots, self.nodes, numbers)

    def accepts(self, features: int) -> bool:
        """Whether every walk ends at a leaf and stays within bounds. The kernel checks nothing."""
        size = len(self.nodes)
        if not self.outputs or self.nodes.shape != (size, 4) or self.numbers.shape != (size,):
            return False
        splits = np.flatnonzero(self.nodes[:, 0] != LEAF)
        read, children = self.nodes[splits, 0], self.nodes[splits, 1:]
        return bool(
            ((self.roots >= 0) & (self.roots < size)).all()
            and ((read >= 0) & (read < features)).all()
            and ((children > splits[:, None]) & (children < size)).all()
        )
