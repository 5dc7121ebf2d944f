"""The object users hold: predictions, top-k, filtered ranks, queries and the model file."""

from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.archive import is_model_file
from latentdb.fitted.member import Link, Member, Recipe
from latentdb.fitted.model import FittedModel, check_missing
from latentdb.fitted.storage import load

__all__ = [
    "Answerer",
    "FittedModel",
    "Link",
    "Member",
    "Recipe",
    "answerers",
    "check_missing",
    "is_model_file",
    "load",
]
