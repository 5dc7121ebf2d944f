"""F and its gradient: listed cells, closed forms, tiles, samples and ranking."""

from latentdb.objectives.data_term import DataTerm
from latentdb.objectives.exact import ClosedForm, DenseTiles, Pass, Tiles
from latentdb.objectives.multinomial import Normalized
from latentdb.objectives.objective import Objective
from latentdb.objectives.ranking import PairwiseStream, SoftmaxPass, SoftmaxStream
from latentdb.objectives.sampled import DrawnFromModel, FixedSample, Sampled
from latentdb.objectives.streams import Stream

__all__ = [
    "ClosedForm",
    "DataTerm",
    "DenseTiles",
    "DrawnFromModel",
    "FixedSample",
    "Normalized",
    "Objective",
    "PairwiseStream",
    "Pass",
    "Sampled",
    "SoftmaxPass",
    "SoftmaxStream",
    "Stream",
    "Tiles",
]
