"""Boosted trees, grown from histograms and kept as plain arrays."""

from latentdb.trees.forest import Forest
from latentdb.trees.growing import Examples, Growth, Loss, grow

__all__ = ["Examples", "Forest", "Growth", "Loss", "grow"]
