"""CUDA graphs, which launch a step's many small kernels as one."""

import gc
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from latentdb.kernels.devices import Array
from latentdb.kernels.gpu.draws import Random
from latentdb.kernels.gpu.tiles import tf32

Step = Callable[[Sequence[Array], Random], None]


@dataclass
class _Recording:
    inputs: list[Array]
    calls: int = 0
    waits: bool = False
    graph: Any = None


@cache
def _stream() -> Any:
    """The default stream cannot be recorded. cuBLAS keeps a workspace for each, so there is one."""
    return torch.cuda.Stream()


class Replayed:
    """Runs the steps of `sgd` for one objective, with TF32 products.

    For each shape of inputs, the first call compiles and fills caches, the second finds out
    whether the step waits for the host, and if it does not, later ones replay a graph.
    """

    def __init__(self, device: str) -> None:
        self.rng, self.recordings = Random(device, 0), dict[tuple[int, ...], _Recording]()
        self._given: Random | None = None
        self._addresses: list[int] = []

    def bind(self, step: Step, state: Sequence[Array]) -> Step:
        """`step` must depend only on its inputs, on these arrays and on the objective."""
        addresses = [array.data_ptr() for array in state]
        if addresses != self._addresses:
            self._addresses, self.recordings = addresses, {}
        return partial(self._call, step)

    def _call(self, step: Step, inputs: Sequence[Array], rng: Random) -> None:
        if rng is not self._given:
            # A graph draws from the generator that it was recorded with.
            self.rng.generator.set_state(rng.generator.get_state())
            self._given = rng
        shape = tuple(map(len, inputs))
        if shape not in self.recordings:
            own = [array.new_empty(array.shape) for array in inputs]
            self.recordings[shape] = _Recording(own, waits=not inputs[0].is_cuda)
        recording = self.recordings[shape]
        for target, array in zip(recording.inputs, inputs, strict=True):
            target.copy_(array)
        if recording.graph is None:
            run = partial(step, recording.inputs, self.rng)
            with tf32():
                run() if recording.waits else self._prepare(recording, run)
        if recording.graph is not None:
            recording.graph.replay()

    def _prepare(self, recording: _Recording, run: Callable[[], None]) -> None:
        _stream().wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(_stream()):
            if recording.calls == 0:
                run()
            elif recording.calls == 1:
                recording.waits = _waits(run)
            else:
                recording.graph = _record(run, self.rng)
        torch.cuda.current_stream().wait_stream(_stream())
        recording.calls += 1


def _waits(run: Callable[[], None]) -> bool:
    """Run it, and tell whether anything crossed between the host and the card."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(one.message) for one in caught)


def _record(run: Callable[[], None], rng: Random) -> Any:
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    graph.register_generator_state(rng.generator)
    # Freeing an earlier fit's graph would spoil the recording.
    gc.disable()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        run()
    finally:
        if collecting:
            gc.enable()
        graph.capture_end()
    return graph
