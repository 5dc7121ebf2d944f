"""Walking down trees."""

from typing import Any

import numpy as np

from latentdb.kernels.compiling import kernel

BLOCK = 128
"""Rows that go through one tree together, so that both stay in the cache."""


@kernel
def add_leaves(x: Any, roots: Any, nodes: Any, numbers: Any, sums: Any) -> None:
    for start in range(0, len(x), BLOCK):
        for tree in range(len(roots)):
            output = tree % sums.shape[1]
            for row in range(start, min(start + BLOCK, len(x))):
                node = roots[tree]
                while nodes[node, 0] >= 0:
                    value = x[row, nodes[node, 0]]
                    node = nodes[node, 1 + (value > numbers[node]) + 2 * np.isnan(value)]
                sums[row, output] += numbers[node]
