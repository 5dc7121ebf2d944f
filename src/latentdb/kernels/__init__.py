"""The few hot loops, for the CPU and the GPU. Numba and Triton are imported on first use."""

from latentdb.kernels.devices import Array, Device, contiguous, kernels, like, namespace, to_host
from latentdb.kernels.formula import Formula, trace

__all__ = [
    "Array",
    "Device",
    "Formula",
    "contiguous",
    "kernels",
    "like",
    "namespace",
    "to_host",
    "trace",
]
