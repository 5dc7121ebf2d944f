"""From options to a plan to a fitted model."""

from latentdb.training.fitting import fit
from latentdb.training.unseen import refits

__all__ = ["fit", "refits"]
