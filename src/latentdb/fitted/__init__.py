"""A fitted model's members, and how their scores become answers."""

from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.ensemble import Ensemble, check_missing
from latentdb.fitted.member import Calibrator, Member, Recipe

__all__ = ["Answerer", "Calibrator", "Ensemble", "Member", "Recipe", "answerers", "check_missing"]
