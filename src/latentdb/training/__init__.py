"""From options to a plan to a fitted model."""

from latentdb.training.extending import extend
from latentdb.training.fitting import fit
from latentdb.training.unseen import refits

__all__ = ["extend", "fit", "refits"]
