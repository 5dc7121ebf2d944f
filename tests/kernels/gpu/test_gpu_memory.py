"""Tiles fit the shared memory of small cards. Compiling for a card needs none at hand."""

import os
import subprocess
import sys
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
import triton
from numpy.testing import assert_allclose
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from latentdb.kernels import Device, cpu, to_host, trace

tiles = import_module("latentdb.kernels.gpu.tiles")
LOGIT = trace(lambda x, m: np.logaddexp(0, m) - x * m)
SHARED_BYTES = {75: 64 << 10, 86: 99 << 10}
"""What a block may have on a T4, and on an RTX 30."""


class StandIn:
    """Takes a kernel's place."""

    def __init__(self, launch):
        self.launch = launch

    def __getitem__(self, grid):
        return partial(self.launch, grid)


def compile_for(card, kernel, accepted, grid, *arguments, **options):
    """What a launch does before it runs anything."""
    given = dict(zip(kernel.arg_names, arguments, strict=True))
    fixed = {
        p.name: given[p.name] for p in kernel.params if p.is_constexpr or given[p.name] is None
    }
    pointers = {name: f"*fp{8 * a.itemsize}" for name, a in given.items() if torch.is_tensor(a)}
    types = {name: "constexpr" if name in fixed else pointers.get(name, "i32") for name in given}
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    source = ASTSource(kernel, types, fixed, aligned)
    needed = triton.compile(source, GPUTarget("cuda", card, 32), options).metadata.shared
    if needed > SHARED_BYTES[card]:
        raise triton.OutOfResources(needed, SHARED_BYTES[card], "shared memory")
    accepted.append(fixed["M"])


@pytest.mark.parametrize("card", SHARED_BYTES)
def test_every_rank_finds_a_tile_that_fits(card, tmp_path):
    compiling = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    compiling |= {"DISABLE_PTXAS_OPT": "1"}  # Shared memory is laid out before that.
    printed = subprocess.check_output([sys.executable, __file__, str(card)], env=compiling)
    assert printed.split() == [b"64"] * 3


@pytest.mark.parametrize(("rank", "tallest"), [(100, 64), (100, 32), (40, 32)])
def test_smaller_tiles_give_the_same_sums(rank, tallest, monkeypatch):
    def launch(grid, *arguments, kernel=tiles._zeros, **options):
        if (height := arguments[kernel.arg_names.index("M")]) > tallest:
            raise triton.OutOfResources(height, tallest, "shared memory")
        kernel[grid](*arguments, **options)

    monkeypatch.setattr(tiles, "_zeros", StandIn(launch))
    rng = np.random.default_rng(0)
    u, v = (rng.standard_normal((size, rank), np.float32) * rank**-0.25 for size in (70, 40))
    found = tiles._fused(LOGIT, *map(Device.named("cuda").floats, (u, v)), (True, True))
    for ours, theirs in zip(found, cpu.tiles(LOGIT, u, v, None, None, (True, True)), strict=True):
        assert_allclose(to_host(ours), theirs, atol=1e-3 * np.abs(theirs).max())


if __name__ == "__main__":
    heights = []
    tiles._zeros = StandIn(partial(compile_for, int(sys.argv[1]), tiles._zeros, heights))
    tiles._prepare = StandIn(lambda *_: None)
    for rank in (64, 128):
        tiles._fused(LOGIT, torch.zeros(9, rank), torch.zeros(9, rank), (True, True))
    print(*heights)
