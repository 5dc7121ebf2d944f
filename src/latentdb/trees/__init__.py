"""Boosted trees: scikit-learn grows them, and they are kept and scored as plain arrays."""

from latentdb.trees.forest import Forest
from latentdb.trees.growing import Examples, Growth, Loss, grow

__all__ = ["Examples", "Forest", "Growth", "Loss", "grow"]
