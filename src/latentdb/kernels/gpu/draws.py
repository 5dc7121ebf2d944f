"""Random draws on the device."""

from collections.abc import Sequence
from typing import Any

import torch

from latentdb.kernels.devices import Array


class Random:
    """The part of NumPy's generator that fits use."""

    def __init__(self, device: str, seed: int) -> None:
        self.generator = torch.Generator(device).manual_seed(seed % 2**64)
        self._source: dict[str, Any] = {"generator": self.generator, "device": device}

    def integers(self, high: int, size: int) -> Array:
        return torch.randint(high, (size,), **self._source)

    def random(self, size: int) -> Array:
        return torch.rand(size, **self._source)

    def permutation(self, count: int) -> Array:
        return torch.randperm(count, **self._source)


def draw_cells(factors: Sequence[Array], scales: Sequence[Array], count: int, seed: int) -> Array:
    rng = Random(factors[0].device, seed)
    totals = [factor.sum(0, dtype=torch.float64) for factor in (*factors, *scales)]
    mass = torch.stack(totals).prod(0).cumsum(0)
    points = (torch.arange(count, device=mass.device) + rng.random(1).double()) / count
    components = torch.searchsorted(mass[:-1], points * mass[-1], right=True)

    def rows(factor: Array, total: Array) -> Array:
        # Column j's shares add up from j to j + 1, so that one search serves all columns.
        shares = torch.where(total > 0, factor / total, 1 / len(factor)).T.flatten().cumsum(0)
        at = torch.searchsorted(shares, components + rng.random(count).double(), right=True)
        return (at - components * len(factor)).clip(0, len(factor) - 1).int()

    return torch.stack([rows(*pair) for pair in zip(factors, totals, strict=False)])
