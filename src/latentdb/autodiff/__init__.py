"""Reverse-mode differentiation over our own kernels, for NumPy and PyTorch arrays alike."""

from latentdb.autodiff import ops
from latentdb.autodiff.node import Node, Parameters, leaf

__all__ = ["Node", "Parameters", "leaf", "ops"]
