"""Where arrays live, and which kernels serve them."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.extras import require
from latentdb.kernels import machine

Array = Any
"""A NumPy array or a PyTorch tensor."""

_HOST = (np.ndarray, np.generic)
_module = cache(import_module)


def namespace(array: Array) -> Any:
    """The array API for this array."""
    return np if isinstance(array, _HOST) else _module("array_api_compat.torch")


def kernels(array: Array) -> Any:
    """The module whose kernels take this array. Both have the functions of `cpu`."""
    return _module(f"latentdb.kernels.{'cpu' if isinstance(array, _HOST) else 'gpu'}")


def to_host(array: Array) -> np.ndarray[Any, Any]:
    return np.asarray(array) if isinstance(array, _HOST) else array.cpu().numpy()


def like(values: Any, model: Array, dtype: str | None = None) -> Array:
    """`values` on the device of `model`, with its type or the named one."""
    xp = namespace(model)
    return xp.asarray(
        values, dtype=getattr(xp, dtype) if dtype else model.dtype, device=model.device
    )


def contiguous(array: Array) -> Array:
    return np.ascontiguousarray(array) if isinstance(array, _HOST) else array.contiguous()


@dataclass(frozen=True)
class Device:
    """Where a fit runs, and in what precision."""

    torch: str | None = None
    """PyTorch's name for the device; None for NumPy."""
    dtype: str = "float32"

    @classmethod
    def named(cls, name: str, dtype: str = "float32") -> "Device":
        """Under Triton's interpreter, "cuda" runs the GPU's code on tensors in host memory."""
        if name == "cpu":
            return cls(None, dtype)
        if name != "cuda":
            raise Error(f"There is no device {name!r}. Use cpu or cuda.")
        if sys.platform != "linux" and not find_spec("triton"):
            raise Error(
                "The device cuda needs Triton, which is made for Linux. Use the device cpu."
            )
        needed = ("torch", "triton", "array_api_compat")
        torch, *_ = (require(module, "gpu", "The device cuda") for module in needed)
        if os.environ.get("TRITON_INTERPRET") == "1":
            return cls("cpu", dtype)
        if not torch.cuda.is_available():
            raise Error(
                f"PyTorch {torch.__version__} finds no CUDA card. Use the device cpu, or on a "
                'machine with a card install a CUDA build of PyTorch: pip install ".[gpu]"'
            )
        return cls("cuda", dtype)

    @property
    def shard_floats(self) -> int:
        """The numbers that one term may hold: a CPU wants them in cache, a GPU few launches."""
        return 1 << (28 if self.torch else 22)

    def free_memory(self) -> int:
        """In bytes."""
        if self.torch == "cuda":
            cuda = _module("torch").cuda
            return int(cuda.mem_get_info()[0] + cuda.memory_reserved() - cuda.memory_allocated())
        return machine.free_memory()

    def _put(self, values: Any, dtype: str) -> Array:
        array = np.ascontiguousarray(values, dtype)
        return _module("torch").tensor(array, device=self.torch) if self.torch else array

    def floats(self, values: Any) -> Array:
        return None if values is None else self._put(values, self.dtype)

    def ints(self, values: Any) -> Array:
        return self._put(values, "int32")

    def zeros(self, size: int) -> Array:
        """A vector that starts on a cache line."""
        if self.torch:
            torch = _module("torch")
            return torch.zeros(size, dtype=getattr(torch, self.dtype), device=self.torch)
        spare = np.zeros(size + 16, self.dtype)
        return spare[-spare.ctypes.data % 64 // spare.itemsize :][:size]

    def vector(self, values: Any) -> Array:
        """A copy that starts on a cache line."""
        vector = self.zeros(len(values))
        vector[...] = self.floats(values)
        return vector

    def random(self, seed: int) -> Any:
        """A generator on the device, with NumPy's `integers`, `random` and `permutation`."""
        if self.torch:
            return _module("latentdb.kernels.gpu").Random(self.torch, seed)
        return np.random.default_rng(seed)
