"""Sorting, merging and finding cells, whatever the size of the table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Cells = NDArray[np.int32]
"""Shape (keys, cells): `cells[n]` holds key n's label numbers, contiguously."""


def _pack(cells: Any, shape: Sequence[int], prefixes: dict[int, Ints], learn: bool) -> Ints:
    """Mixed-radix codes. Before a key that would overflow, the codes so far are renumbered."""
    codes, span = np.zeros(len(cells[0]), np.int64), 1
    for key, size in enumerate(shape):
        if span * int(size) >= 2**62:
            if learn:
                prefixes[key] = np.unique(codes)
            # An unknown prefix becomes -1, which keeps its code negative from here on.
            codes, span = _position(prefixes[key], codes), len(prefixes[key])
        codes *= size
        codes += cells[key]
        span *= int(size)
    return codes


def _position(ordered: Ints, codes: Ints) -> NDArray[np.int64]:
    if not len(ordered):
        return np.full(len(codes), -1, np.int64)
    at = np.empty(len(codes), np.intp)
    # In order, the searches share their way through the cache.
    order = np.argsort(codes) if len(ordered) > 4096 else slice(None)
    at[order] = np.searchsorted(ordered[:-1], codes[order])
    return np.where(ordered[at] == codes, at, -1)


def pack(cells: Ints | Sequence[Ints], shape: Sequence[int]) -> Ints:
    """One integer for each cell, in the cells' lexical order. Comparable within one call only."""
    return _pack(cells, shape, {}, learn=True)


def distinct(cells: Cells, shape: Sequence[int]) -> tuple[Cells, Ints]:
    """The distinct cells in lexical order, and where each given cell went."""
    codes, inverse = np.unique(pack(cells, shape), return_inverse=True)
    example = np.empty(len(codes), np.intp)
    example[inverse] = np.arange(len(inverse))
    return cells.take(example, axis=1), inverse


def runs(firsts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Runs of consecutive places, one after another: the run that each is in, and the place."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (firsts + sizes - sizes.cumsum())[owners]


class CellIndex:
    """Finds cells among a fixed set of them."""

    def __init__(self, cells: Ints, shape: Sequence[int]) -> None:
        self._shape = shape
        self._prefixes: dict[int, Ints] = {}
        codes = _pack(cells, shape, self._prefixes, learn=True)
        self._codes, self._order = codes, None
        if (codes[1:] < codes[:-1]).any():
            order = np.argsort(codes, kind="stable")
            self._codes, self._order = codes[order], np.append(order, -1)

    def find(self, cells: Ints) -> Ints:
        """Each cell's first position in the set, or -1."""
        codes = _pack(cells, self._shape, self._prefixes, learn=False)
        found = _position(self._codes, codes)
        return found if self._order is None else self._order[found]
